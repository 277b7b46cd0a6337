"""How a task declares one of its settings."""

from dataclasses import field
from typing import Any


def setting(default: Any, help: str, *, probes_only: bool = False) -> Any:
    """A field of a task's dataclass, which becomes a flag of every command that takes a task.

    `help` is a phrase with no full stop. The trainer has no flag for a `probes_only` setting.
    """
    return field(default=default, metadata={"help": help, "probes_only": probes_only})
