"""What a run folder says of its training. Public as `circuits.load_run`."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from circuits.support.errors import InputError


@dataclass(frozen=True)
class RunRecord:
    folder: Path
    settings: dict[str, Any]
    """The task's, the architecture's and the optimiser's, by their names in `config.json`."""
    command: str
    """The command that began the run."""
    summary: dict[str, Any]
    """The contents of `summary.json`."""
    metrics: list[dict[str, Any]]
    """The lines of `metrics.jsonl`, one for each evaluation."""


def load_run(folder: str | os.PathLike[str]) -> RunRecord:
    """Read the settings, learning curves and summary of a finished training run.

    Args:
        folder: What `trainers.train` wrote. Its weights are not needed.
    """
    # It brings torch, which `--help` should not wait for.
    from circuits.runs.folder import RunConfig, read_metrics, read_summary

    path = Path(folder).expanduser()
    if (config := RunConfig.read(path)) is None:
        raise InputError(f"{path} is not a run folder")
    stored = json.loads(config.to_bytes())
    settings = {"task": config.task, **stored["task_settings"], **stored["architecture"]}
    summary, metrics = read_summary(path), read_metrics(path)
    return RunRecord(path, settings | stored["training"], config.command, summary, metrics)
