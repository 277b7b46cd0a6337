"""What a cluster's workers and their sweep tell each other through the shared disk.

A killed worker cannot report, so each try at a run is written down before it starts.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

_OPEN = "open"


@dataclass(frozen=True)
class Ledger:
    """A folder with an empty file `RUN/TRY.started` for each try, renamed when the try ends."""

    folder: Path

    def is_open(self) -> bool:
        """False once the sweep has stopped, and on a machine that cannot see its disk."""
        return (self.folder / _OPEN).exists()

    @contextmanager
    def attempt(self, run: str) -> Iterator[None]:
        (self.folder / run).mkdir(exist_ok=True)
        entry = self.folder / run / f"{uuid4().hex}.started"
        entry.touch()
        yield
        with suppress(FileNotFoundError):  # the sweep has stopped meanwhile
            entry.rename(entry.with_suffix(".ended"))

    def deaths(self, run: str) -> int:
        """How many tries at this run never ended."""
        return len(list((self.folder / run).glob("*.started")))

    def starts(self) -> int:
        """How many tries there have been, at any run."""
        return len(list(self.folder.glob("*/*")))


@contextmanager
def open_ledger(out: Path) -> Iterator[Ledger]:
    with tempfile.TemporaryDirectory(dir=out, prefix=".", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        folder.chmod(out.stat().st_mode)  # for workers that run as another user
        (folder / _OPEN).touch()
        yield Ledger(folder)
