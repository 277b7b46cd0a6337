"""Runs on a Dask cluster. Results come back through a disk that the workers share with us."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from circuits.support.errors import Failure, InputError, first_line
from circuits.support.text import note
from trainers.sweeps.grid import GridCell
from trainers.sweeps.jobs import ATTEMPTS, ONE_AT_A_TIME, train_cell
from trainers.sweeps.ledger import Ledger, open_ledger

TICK_SECONDS, CONNECT_SECONDS = 1, 10
_NO_DISK = "a worker cannot see {}; --out must be on a shared disk, under one path everywhere"


class Cluster:
    def __init__(self, address: str, out: Path) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise InputError(
                "--scheduler needs Dask: pip install 'circuit-probes[cluster]'"
            ) from None
        try:
            self._client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach --scheduler {address}: {first_line(error)}") from None
        self._out = out.absolute()
        self.size = max(1, len(self._client.nthreads()))

    def run(self, cells: Sequence[GridCell], device: str) -> Iterator[dict[str, str | None]]:
        """Every few seconds, yields the runs that have ended, each with its error or None.

        Dask hands a dead worker's run to another, which resumes it from its last checkpoint.
        """
        from distributed import KilledWorker

        with self._client as client, open_ledger(self._out) as ledger:
            seen = client.run(ledger.is_open)
            if not all(seen.values()):
                raise InputError(_NO_DISK.format(self._out))
            if not seen:
                note("waiting for the cluster's first worker")

            def submit(rank: int, starts: int = 0) -> tuple[Any, int]:
                """The run's future, with the number of `starts` in the ledger at the time."""
                work = _work, cells[rank], device, ledger
                return client.submit(*work, pure=False, priority=-rank), starts

            blamed_in_vain = Counter[int]()
            submitted = {rank: submit(rank) for rank in range(len(cells))}
            while submitted:
                time.sleep(TICK_SECONDS)
                if client.status != "running":
                    raise Failure("lost the scheduler; the same command resumes")
                ended = {}
                for rank in [rank for rank, (future, _) in submitted.items() if future.done()]:
                    future, starts = submitted.pop(rank)
                    try:
                        ended[cells[rank].name] = future.result()
                    except Exception as error:
                        # Dask blames every run that a dead worker had been given, started or not.
                        # If nothing at all starts, time after time, no try will end otherwise.
                        idle = ledger.starts() == starts
                        blamed_in_vain[rank] = blamed_in_vain[rank] + 1 if idle else 0
                        if isinstance(error, KilledWorker) and blamed_in_vain[rank] < ATTEMPTS:
                            submitted[rank] = submit(rank, ledger.starts())
                        else:  # this package is not installed there, say
                            ended[cells[rank].name] = f"{type(error).__name__}: {first_line(error)}"
                yield ended


def _work(cell: GridCell, device: str, ledger: Ledger) -> str | None:
    def stop_if_abandoned() -> None:
        if not ledger.is_open():
            raise Failure("the sweep was stopped")

    # A run that waits here for another thread has not started, so no death is held against it.
    with ONE_AT_A_TIME:
        if not ledger.is_open():
            return _NO_DISK.format(ledger.folder.parent)
        if ledger.deaths(cell.name) >= ATTEMPTS:
            return f"its worker was killed {ATTEMPTS} times"
        with ledger.attempt(cell.name):
            return train_cell(cell, device, stop_if_abandoned)
