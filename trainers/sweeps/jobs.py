"""One cell of a grid: checking it beforehand, and training it in a worker."""

import getpass
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from circuits.runs.folder import SUMMARY, RunConfig, read_metrics, read_summary
from circuits.support.allocator import tune_memory
from circuits.support.devices import pick_device
from circuits.support.errors import Failure, InputError, first_line
from circuits.tasks.base import Task
from trainers.data import Data, DataSplit, make_data
from trainers.folder import claim
from trainers.footprint import peak_bytes, require_room
from trainers.plan import make_plan
from trainers.run import train
from trainers.sweeps.grid import GridCell

ATTEMPTS = 3
"""A run counts as failed once this many workers have died while training it."""
ONE_AT_A_TIME = threading.RLock()
"""Initialisation uses PyTorch's global generator, which a worker's threads would share."""


@dataclass(frozen=True)
class Job:
    cell: GridCell
    config: RunConfig
    parameters: int
    peak_bytes: int
    """The memory that it is expected to take on a CPU."""

    @property
    def name(self) -> str:
        return self.cell.name

    @property
    def steps(self) -> int:
        return self.config.training["steps"]

    @property
    def finished(self) -> bool:
        return self.summary() is not None

    def summary(self) -> dict[str, Any] | None:
        """None also for a damaged one, which resuming the run writes anew."""
        try:
            summary = read_summary(self.cell.settings.out)
        except InputError:
            return None
        return summary if summary["final"]["step"] == self.steps else None

    def step(self) -> int:
        """That of the latest evaluation."""
        try:
            return read_metrics(self.cell.settings.out)[-1]["step"]
        except InputError:
            return 0


def check_cells(cells: Sequence[GridCell], here: Collection[str], device: str) -> list[Job]:
    """Refuse whatever a trainer would. `here` names the runs that are wanted on this machine."""
    chosen = pick_device(device) if here else None
    latest: dict[str, Data] = {}

    def data_for(named: str, task: Task, split: DataSplit) -> Data:
        """Neighbours in a grid mostly have the same data, which takes longest to check."""
        if (key := repr((named, task.settings(), split))) not in latest:
            latest.clear()
            latest[key] = make_data(task, split)
        return latest[key]

    jobs = []
    for cell in cells:
        try:
            plan = make_plan(
                cell.settings, cell.command, data_for=partial(data_for, cell.settings.task)
            )
            unfinished = not (cell.settings.out / SUMMARY).exists()
            if chosen and cell.name in here and unfinished:
                require_room(plan, chosen)
        except InputError as error:
            raise InputError(f"run {cell.name}: {error}") from None
        config = claim(cell.settings.out, plan.config)
        jobs.append(Job(cell, config, plan.parameters, peak_bytes(plan)))
    return jobs


def train_cell(
    cell: GridCell, device: str, on_step: Callable[[], None] = lambda: None
) -> str | None:
    """Train or resume on one thread, so that results do not depend on the worker's size.

    Returns why it failed, or None.
    """
    tune_memory()
    try:
        with ONE_AT_A_TIME, _own_device(device) as chosen:
            torch.set_num_threads(1)
            train(make_plan(cell.settings, cell.command), chosen, on_step=on_step)
    except (InputError, Failure, OSError) as error:
        return str(error)
    except Exception as error:  # out of memory, say; the other runs go on
        return f"{type(error).__name__}: {first_line(error)}"
    return None


@contextmanager
def _own_device(name: str) -> Iterator[torch.device]:
    if pick_device(name).type == "cpu":
        yield torch.device("cpu")
        return
    gpus = range(torch.cuda.device_count())
    with first_free([str(torch.cuda.get_device_properties(i).uuid) for i in gpus]) as index:
        try:
            yield torch.device("cuda", index)
        finally:
            torch.cuda.empty_cache()


@contextmanager
def first_free(gpus: Sequence[str]) -> Iterator[int]:
    """Wait for a GPU that none of this user's runs on this machine holds. Yields its index."""
    prefix = Path(tempfile.gettempdir()) / f"circuit-probes-{getpass.getuser()}"
    while True:
        for index, gpu in enumerate(gpus):
            try:
                lock = FileLock(f"{prefix}-{gpu}.lock").acquire(blocking=False)
            except Timeout:
                continue
            with lock:
                yield index
            return
        time.sleep(1)
