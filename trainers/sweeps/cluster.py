"""Runs on a Dask cluster. Results come back through a disk that the workers share with us."""

import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from circuits.errors import Failure, InputError, first_line
from trainers.sweeps.grid import Cell
from trainers.sweeps.jobs import train_cell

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

    def run(self, cells: Sequence[Cell], device: str) -> Iterator[dict[str, str | None]]:
        """Every few seconds, yields the runs that have ended, each with its error or None.

        Dask hands a dead worker's run to another, which resumes it from its last checkpoint.
        """
        with self._client as client, tempfile.NamedTemporaryFile(dir=self._out, prefix=".") as file:
            marker = Path(file.name)
            seen = client.run(Path.exists, marker)
            if not all(seen.values()):
                raise InputError(_NO_DISK.format(self._out))
            if not seen:
                print("waiting for the cluster's first worker", file=sys.stderr)
            futures = {
                cell.name: client.submit(_work, cell, device, marker, pure=False, priority=-rank)
                for rank, cell in enumerate(cells)
            }
            while futures:
                time.sleep(TICK_SECONDS)
                if client.status != "running":
                    raise Failure("lost the scheduler; the same command resumes")
                ended = {}
                for name in [name for name, future in futures.items() if future.done()]:
                    try:
                        ended[name] = futures.pop(name).result()
                    except Exception as error:  # killed too often, or not installed there
                        ended[name] = f"{type(error).__name__}: {first_line(error)}"
                yield ended


def _work(cell: Cell, device: str, marker: Path) -> str | None:
    """The marker is there for as long as the sweep that asked for this run is."""

    def stop_if_abandoned() -> None:
        if not marker.exists():
            raise Failure("the sweep was stopped")

    if not marker.exists():
        return _NO_DISK.format(marker.parent)
    return train_cell(cell, device, stop_if_abandoned)
