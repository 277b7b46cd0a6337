"""How much memory there is, and what to say when it is too little. This does not import torch."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from circuits.support.errors import Failure, InputError

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")
"""PyTorch's words on a GPU, on a CPU and on Windows's CPU. Only CUDA has an error class for it."""
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
"""By the controller that Linux names: none under cgroup v2, and `memory` under v1."""


def machine_memory() -> int:
    """In bytes: all of this machine's memory, or a container's or Slurm job's limit if lower."""
    limits = [psutil.virtual_memory().total]
    for file in _limit_files():
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            limits.append(int(file.read_text()))
    return min(limits)


def _limit_files() -> Iterator[Path]:
    """Of this process's control group and of all above it, where Slurm puts a job's limit."""
    with suppress(OSError):  # only Linux has control groups
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controller, place = line.split(":", 2)
            if file := _LIMIT_FILES.get(controller):
                own = Path(place.lstrip("/"))
                yield from (_CGROUPS / controller / group / file for group in (own, *own.parents))


def free_memory() -> int:
    """In bytes: what this process can take without swapping or passing a container's limit."""
    unused = machine_memory() - psutil.Process().memory_info().rss
    return max(0, min(psutil.virtual_memory().available, unused))


def is_out_of_memory(error: BaseException) -> bool:
    said = isinstance(error, RuntimeError) and any(words in str(error) for words in _OUT_OF_MEMORY)
    return said or isinstance(error, MemoryError)


@contextmanager
def one_line_if_out_of_memory() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise Failure(
            "out of memory; try --dtype bfloat16, shorter prompts or a device with more memory"
        ) from error


def require_memory(needed: int, what: str, advice: str, gpu_memory: int | None = None) -> None:
    """`needed` bytes must fit this machine, or a GPU if its memory is given."""
    limit = machine_memory() if gpu_memory is None else gpu_memory
    if needed > limit:
        owner = "this machine" if gpu_memory is None else "the GPU"
        raise InputError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {owner} has "
            f"{limit / 1e9:,.1f} GB; {advice}"
        )
