"""The tasks' settings as flags, collected from the dataclasses in the registry.

A command's flags inherit from `TaskFlags`, and call `super().__post_init__()` if they have checks
of their own. This imports no torch, so `--help` answers at once.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import Field, dataclass, field, fields, make_dataclass
from types import NoneType
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

import tyro

from circuits.support.typed_values import alternatives, check_fields
from circuits.tasks.base import Task
from circuits.tasks.registry import TASKS, option_names

TASK_NAMES = ", ".join(TASKS) + ", or your own as FILE.py:Class"
"""For the help of `--task`."""


def flags_of(tasks: Iterable[type[Task]], training: bool = False) -> type:
    """A frozen dataclass with a keyword for each setting of these tasks, None until it is given.

    Tasks that share a setting's name share its flag. With `training`, the settings that only
    matter to the probes are left out.
    """
    kinds: dict[str, Any] = {}
    helps = defaultdict(list)
    for task in tasks:
        annotations = get_type_hints(task)
        for setting in fields(task):
            if setting.name not in option_names(task):
                continue
            if training and setting.metadata.get("probes_only"):
                continue
            (kind,) = set(alternatives(annotations[setting.name])) - {NoneType}
            if kinds.setdefault(setting.name, kind) != kind:
                raise TypeError(f"{task.name} and another task give {setting.name} different types")
            helps[setting.name].append(_help(task, setting))
    optional = [
        (
            name,
            Annotated[kind | None, tyro.conf.arg(help=" ".join(helps[name]))],
            field(default=None),
        )
        for name, kind in kinds.items()
    ]
    namespace = {
        "__module__": __name__,
        "__doc__": "Settings of the tasks.",
        "__post_init__": lambda self: check_fields(self, kinds),
    }
    title = "TrainingTaskFlags" if training else "TaskFlags"
    return make_dataclass(title, optional, namespace=namespace, frozen=True, kw_only=True)


def _help(task: type[Task], setting: Field) -> str:
    text = f"{task.name}: {setting.metadata.get('help', setting.name.replace('_', ' '))}."
    default = setting.default
    if isinstance(default, bool):
        default = "yes" if default else "no"
    return f"{text} Unset: {default}." if isinstance(default, str | int | float) else text


if TYPE_CHECKING:  # A type checker cannot follow a class that is put together at run time.

    @dataclass(frozen=True)
    class TaskFlags:
        def __post_init__(self) -> None: ...

    @dataclass(frozen=True)
    class TrainingTaskFlags:
        def __post_init__(self) -> None: ...

else:
    TaskFlags = flags_of(TASKS.values())
    TrainingTaskFlags = flags_of(TASKS.values(), training=True)


def task_options(flags: Any) -> dict[str, Any]:
    """The task settings that were given among a command's flags."""
    names = sorted(setting.name for setting in fields(TaskFlags))
    return {name: value for name in names if (value := getattr(flags, name, None)) is not None}
