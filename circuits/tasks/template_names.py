"""Which values of `--task` mean a template file."""

from pathlib import Path

from circuits.artifacts import ARTIFACTS

SHIPPED = ("agreement", "greater-than", "ioi")


def is_template(task: str) -> bool:
    return task in SHIPPED or task.lower().endswith(".toml")


def template_path(task: str) -> Path:
    return ARTIFACTS / f"{task}.toml" if task in SHIPPED else Path(task).expanduser()
