"""`runs.csv`: one row for each run, with its settings and its final metrics."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from circuits.support.errors import InputError
from circuits.support.files import set_aside, write_files
from circuits.support.text import csv_text
from trainers.sweeps.jobs import Job
from trainers.sweeps.settings import TABLE

FORMAT = 1
_ERROR = "error: "
_DRAWS = ("uniform", "stratified")
_RESULTS = (
    *("parameters", "loss", "weight_norm"),
    *(f"{part}_{draw}" for part in ("train", "held_out") for draw in _DRAWS),
    *("dynamics", "fitted_at", "learned_at", "error", "format"),
)


def write_table(out: Path, jobs: Sequence[Job], errors: Mapping[str, str]) -> None:
    write_files(out, {TABLE: _table(jobs, errors)})


def make_room(out: Path, grid: Path, jobs: Sequence[Job]) -> None:
    """Move aside a file of the table's name, unless it is just these runs' table."""
    path = out / TABLE
    if path.exists() and path.samefile(grid):
        raise InputError(f"--grid {grid} is where the table would go; choose another --out")
    set_aside(path, _table(jobs, recorded_errors(out)))


def _table(jobs: Sequence[Job], errors: Mapping[str, str]) -> bytes:
    rows = [_row(job, errors.get(job.name)) for job in jobs]
    settings = dict.fromkeys(key for row in rows for key in row if key not in _RESULTS)
    return csv_text(rows, [*settings, *_RESULTS], "\n").encode()


def recorded_errors(out: Path) -> dict[str, str]:
    """The causes in an earlier table. One that cannot be read has none, and is written anew."""
    try:
        with (out / TABLE).open(newline="", encoding="utf-8-sig") as file:
            rows = [row for row in csv.DictReader(file) if row.get("error")]
        return {row["run"]: row["error"].removeprefix(_ERROR) for row in rows}
    except (OSError, ValueError, KeyError, csv.Error):
        return {}


def _row(job: Job, error: str | None) -> dict[str, Any]:
    config, summary = job.config, job.summary()
    shape = asdict(config.architecture)
    row = {
        "run": job.name,
        "group": job.cell.group,
        "status": "done" if summary else "failed" if error else "unfinished",
        "task": config.task,
        "arch": shape["kind"],
        **{key: shape[key] for key in ("width", "layers", "heads", "positions")},
        **{key: value for key, value in config.task_settings.items() if key != "target_bit"},
        **config.training,
        "error": error and _ERROR + error,
        "format": FORMAT,
    }
    if summary:
        final, dynamics = summary["final"], summary["dynamics"]
        row |= {"parameters": summary["parameters"], "dynamics": dynamics["class"]}
        row |= {key: final[key] for key in ("loss", "weight_norm")}
        row |= {key: dynamics[key] for key in ("fitted_at", "learned_at")}
        for part in ("train", "held_out"):
            row |= {f"{part}_{draw}": (final[part] or {}).get(draw) for draw in _DRAWS}
    return row
