"""Runs on this machine, each in a process of its own, so that one's death spares the others."""

import multiprocessing
import os
import signal
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from multiprocessing.connection import Connection, wait
from typing import Any

import torch

from circuits.support.devices import pick_device
from circuits.support.memory import machine_memory
from trainers.sweeps.grid import GridCell
from trainers.sweeps.jobs import ATTEMPTS, Job, train_cell

TICK_SECONDS = 2


class Processes:
    def __init__(self, workers: int | None, device: str, jobs: Sequence[Job]) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        gpus = torch.cuda.device_count() if pick_device(device).type == "cuda" else 0
        self.size = workers or gpus or cores or 1
        if not gpus:  # no more at once than would fit, should the largest runs meet
            together = accumulate(sorted((job.peak_bytes for job in jobs), reverse=True))
            if (fitting := bisect_right(list(together), machine_memory())) < len(jobs):
                self.size = max(1, min(self.size, fitting))

    def run(self, cells: Sequence[GridCell], device: str) -> Iterator[dict[str, str | None]]:
        """Every few seconds, yields the runs that have ended, each with its error or None."""
        context = process_context()
        queue, tries = deque(cells), Counter[str]()
        running: dict[Any, tuple[Any, GridCell]] = {}
        try:
            while queue or running:
                while queue and len(running) < self.size:
                    cell, (answer, child) = queue.popleft(), context.Pipe(duplex=False)
                    process = context.Process(target=_work, args=(cell, device, child))
                    process.start()
                    child.close()
                    running[answer] = process, cell
                    tries[cell.name] += 1
                ended: dict[str, str | None] = {}
                ready: list[Any] = wait(list(running), TICK_SECONDS)
                for answer in ready:
                    process, cell = running.pop(answer)
                    try:
                        ended[cell.name] = answer.recv()
                    except EOFError:
                        if tries[cell.name] < ATTEMPTS:
                            queue.appendleft(cell)
                        else:
                            ended[cell.name] = f"its process was killed {ATTEMPTS} times"
                    process.join()
                yield ended
        finally:
            for process, _ in running.values():
                process.terminate()  # it saves a checkpoint first
            for process, _ in running.values():
                process.join()


def process_context() -> Any:
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])  # so that the libraries are imported once
    return context


def _work(cell: GridCell, device: str, answer: Connection) -> None:
    def stop_if_orphaned() -> None:
        parent = multiprocessing.parent_process()
        if parent is not None and not parent.is_alive():
            signal.raise_signal(signal.SIGTERM)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt, BrokenPipeError):
        answer.send(train_cell(cell, device, stop_if_orphaned))
