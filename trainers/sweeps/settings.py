"""The sweep's flags. This imports nothing heavy."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from circuits.support.errors import InputError, require_range, unknown_name
from trainers.sweeps.grid import GridCell

TABLE = "runs.csv"
PRESETS = Path(__file__).parent / "presets"


@dataclass(frozen=True)
class SweepSettings:
    """Train a grid of runs. The same command resumes it, and skips the runs that are finished."""

    out: Path
    """The folder for runs.csv and a run folder for each cell."""
    preset: str | None = None
    """quick, cpu, paper or positions."""
    grid: Path | None = None
    """Your own grid, as a TOML file, in place of a preset."""
    only: tuple[str, ...] = ()
    """Train just the runs whose names match one of these patterns, such as 'decay*'."""
    workers: int | None = None
    """Local runs at once, on one thread each. Unset: one for each GPU, or else for each core."""
    scheduler: str | None = None
    """The address of a Dask scheduler, whose workers must see --out under the same path."""
    device: str = "auto"
    """cpu or cuda. auto takes a GPU wherever a worker has one."""
    dry_run: bool = False
    """Check the grid, list the runs with their cost, and train nothing."""

    def __post_init__(self) -> None:
        if (self.preset is None) == (self.grid is None):
            raise InputError("give either --preset or --grid")
        if self.device not in ("auto", "cpu", "cuda"):
            raise unknown_name("device", self.device, ["auto", "cpu", "cuda"])
        if self.workers is not None:
            require_range("--workers", self.workers, 1, 1024)
            if self.scheduler:
                raise InputError("--workers is for local runs; a --scheduler has its own")

    def grid_file(self) -> Path:
        known = {path.stem: path for path in PRESETS.glob("*.toml")}
        if self.grid is None and self.preset not in known:
            raise unknown_name("preset", str(self.preset), known)
        return self.grid or known[str(self.preset)]

    def chosen(self, cells: Sequence[GridCell]) -> list[GridCell]:
        for pattern in self.only:
            if not any(fnmatchcase(cell.name, pattern) for cell in cells):
                raise InputError(f"--only {pattern} matches no run; --dry-run lists their names")
        return [c for c in cells if any(fnmatchcase(c.name, p) for p in self.only or "*")]
