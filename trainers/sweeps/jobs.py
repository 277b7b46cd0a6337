"""One cell of a grid: checking it beforehand, and training it in a worker."""

import getpass
import json
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from circuits.devices import move, pick_device
from circuits.errors import Failure, InputError, first_line
from circuits.models.architecture import parameter_count
from circuits.runs import RunConfig, read_metrics
from trainers.folder import claim, open_run
from trainers.loop import Trainer
from trainers.plan import make_plan
from trainers.settings import FILES
from trainers.summary import finish
from trainers.sweeps.grid import Cell

_ONE_AT_A_TIME = threading.Lock()
"""Initialisation uses PyTorch's global generator, which a worker's threads would share."""


@dataclass(frozen=True)
class Job:
    cell: Cell
    config: RunConfig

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
            summary = json.loads((self.cell.settings.out / FILES[1]).read_bytes())
            return summary if summary["final"]["step"] == self.steps else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def step(self) -> int:
        """That of the latest evaluation."""
        try:
            return read_metrics(self.cell.settings.out)[-1]["step"]
        except InputError:
            return 0


def check_cells(cells: Sequence[Cell], device: str, here: bool) -> list[Job]:
    """Refuse whatever a trainer would. `here` says that the runs will be on this machine."""
    if here:
        pick_device(device)
    jobs = []
    for cell in cells:
        try:
            config = make_plan(cell.settings, cell.command).config
        except InputError as error:
            raise InputError(f"run {cell.name}: {error}") from None
        jobs.append(Job(cell, claim(cell.settings.out, config)))
    return jobs


def train_cell(cell: Cell, device: str, on_step: Callable[[], None] = lambda: None) -> str | None:
    """Train or resume on one thread, so that results do not depend on the worker's size.

    Returns why it failed, or None.
    """
    try:
        with _ONE_AT_A_TIME, _own_device(device) as chosen:
            torch.set_num_threads(1)
            plan = make_plan(cell.settings, cell.command)
            model = move(plan.config.architecture.build(cell.settings.seed), chosen).train()
            with open_run(cell.settings.out, plan.config) as folder:
                trainer = Trainer(plan, model, folder)
                trainer.run(lambda step, metrics: on_step())
                finish(plan, trainer.metrics, parameter_count(model))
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
