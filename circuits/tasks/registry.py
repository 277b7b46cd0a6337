"""Tasks by name. A new task is one file and one entry here."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, get_type_hints

from circuits.support.errors import InputError, unknown_name
from circuits.support.typed_values import checked, flag_name
from circuits.tasks.addition import Addition
from circuits.tasks.base import Task
from circuits.tasks.counter import Counter
from circuits.tasks.dyck import Dyck
from circuits.tasks.encoding import Encoding
from circuits.tasks.induction import Induction
from circuits.tasks.modular import Modular
from circuits.tasks.parity import Parity
from circuits.tasks.task_file import file_and_class, is_task_file
from circuits.tasks.template_names import SHIPPED, is_template

TASKS: dict[str, type[Task]] = {
    task.name: task for task in (Addition, Counter, Dyck, Induction, Modular, Parity)
}


def task_class(name: str) -> type[Task]:
    if is_template(name):
        raise InputError(
            f"{name} is a template file, which only a scan, a circuit search or a comparison "
            "takes, and only for a model with a tokenizer"
        )
    if name not in TASKS:
        known = [*TASKS, *SHIPPED]
        hint = f"Choose from {', '.join(known)}, or give your own as FILE.toml or FILE.py:Class."
        raise unknown_name("task", name, known, hint)
    return TASKS[name]


def require_task(name: str) -> None:
    """Refuse a value of `--task` that is neither built in nor in a file. This runs no file."""
    (file_and_class if is_task_file(name) else task_class)(name)


def option_names(task: type[Task]) -> set[str]:
    return {field.name for field in fields(task) if field.init} - {"encoding"}


def make_task(name: str, encoding: Encoding, options: Mapping[str, Any]) -> Task:
    task = task_class(name)
    for option in sorted(set(options) - option_names(task)):
        raise InputError(f"{flag_name(option)} does not apply to the {name} task")
    if encoding.chat and task.scored_within_prompt:
        raise InputError(f"--chat does not apply to the {name} task, which has no question to ask")
    kinds = get_type_hints(task)
    return task(encoding, **{k: checked(flag_name(k), v, kinds[k]) for k, v in options.items()})
