"""Refuse work that cannot fit in memory, before any of it is allocated."""

from contextlib import suppress
from pathlib import Path

import psutil

from circuits.errors import InputError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def machine_memory() -> int:
    """In bytes: all of this machine's memory, or a container's limit if that is lower."""
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # there is no such file, or it says "max"
        return min(total, int(_CONTAINER_LIMIT.read_text()))
    return total


def require_memory(needed: int, what: str, advice: str, gpu_memory: int | None = None) -> None:
    """`needed` bytes must fit this machine, or a GPU if its memory is given."""
    limit = machine_memory() if gpu_memory is None else gpu_memory
    if needed > limit:
        owner = "this machine" if gpu_memory is None else "the GPU"
        raise InputError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {owner} has "
            f"{limit / 1e9:,.1f} GB; {advice}"
        )
