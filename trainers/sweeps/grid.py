"""From a TOML file to the cells of a grid."""

import math
import re
import reprlib
import shlex
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, fields
from itertools import product
from pathlib import Path
from typing import Any

from circuits.pairs.decoding import decoding_of
from circuits.support.errors import InputError, first_line, unknown_name
from circuits.support.typed_values import checked
from circuits.tasks.task_file import file_and_class, is_task_file
from trainers.settings import TrainSettings

FORMAT = 1
MAX_CELLS = 10_000
_KEYS = {f.name: f.type for f in fields(TrainSettings) if f.name not in ("out", "device")}
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){32}""")
"""A key with dozens of dots. tomllib's time and memory grow with the square of their number."""


@dataclass(frozen=True)
class GridCell:
    name: str
    group: str
    settings: TrainSettings
    command: str
    """What trains this run on its own, from the sweep's folder."""


def read_grid(path: Path, out: Path) -> list[GridCell]:
    document = _document(path)
    try:
        cells = list(_cells(document, out.absolute(), path.parent))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    seen: set[str] = set()
    for cell in cells:
        if cell.name.lower() in seen:
            raise InputError(f"{path}: two runs are named {cell.name}")
        seen.add(cell.name.lower())
    return cells


def _document(path: Path) -> dict[str, Any]:
    try:
        if not path.is_file():
            raise InputError(f"--grid {path} is not a file")
        text = _text_of(path)
        if _DEEP_KEY.search(text):
            raise RecursionError
        return tomllib.loads(text)
    except RecursionError:
        raise InputError(f"cannot read {path} as TOML: it is nested too deeply") from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path} as TOML: {first_line(error)}") from error


def _text_of(path: Path) -> str:
    try:
        return path.read_text(encoding=decoding_of(path).encoding).removeprefix("\ufeff")
    except InputError:  # whose remedy is for pair files
        raise InputError(f"cannot read {path} as text; save it as UTF-8") from None


def _cells(document: dict[str, Any], out: Path, beside: Path) -> Iterator[GridCell]:
    for key in sorted(set(document) - {"format", "defaults", "grid"}):
        raise InputError(f"{key!r} is out of place; settings go under [defaults] or [[grid]]")
    if document.get("format", FORMAT) != FORMAT:
        found = reprlib.repr(document["format"])
        raise InputError(f"it has format {found}; this release reads {FORMAT}")
    defaults = checked("[defaults]", document.get("defaults", {}), dict)
    if not (groups := document.get("grid")):
        raise InputError("it needs one or more [[grid]] tables")
    groups = checked("[[grid]]", [groups] if isinstance(groups, dict) else groups, list[dict])
    total = 0
    for number, group in enumerate(groups, 1):
        table = _spelt(defaults) | _spelt(group)
        name = table.pop("name", f"grid{number}")
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9-]{0,39}", name):
            shown = reprlib.repr(name)
            raise InputError(f"the name {shown} must be up to 40 letters, digits and hyphens")
        if "task" not in table:
            raise InputError(f"{name} has no task")
        axes = {key: _values(name, key, value) for key, value in table.items()}
        axes["task"] = [_located(task, beside) for task in axes["task"]]
        if (total := total + math.prod(map(len, axes.values()))) > MAX_CELLS:
            raise InputError(f"it has more than {MAX_CELLS:,} runs")
        varied = [key for key in axes if isinstance(table[key], list) and key != "seed"]
        for values in product(*axes.values()):
            chosen = dict(zip(axes, values, strict=True))
            named = chosen | {"task": chosen["task"].rpartition(":")[2]}
            parts = [f"{key.replace('_', '-')}={_text(named[key])}" for key in varied]
            run = "_".join([name, *parts, f"seed={chosen.get('seed', 0)}"])
            flags = [x for k, v in chosen.items() for x in (f"--{k.replace('_', '-')}", _text(v))]
            command = shlex.join(["python", "-m", "trainers.train", *flags, "--out", run])
            yield GridCell(run, name, TrainSettings(out=out / run, **chosen), command)


def _located(task: str, beside: Path) -> str:
    """A task's file is looked for beside the grid, and then in the working directory.

    It gets its whole path, since a worker may run in another directory.
    """
    if not is_task_file(task):
        return task
    near = beside / task
    path, name = file_and_class(str(near) if Path(str(near).rpartition(":")[0]).is_file() else task)
    return f"{path.absolute()}:{name}"


def _spelt(table: dict[str, Any]) -> dict[str, Any]:
    """A key may be spelt like its flag."""
    return {key.replace("-", "_"): value for key, value in table.items()}


def _values(group: str, key: str, given: Any) -> list[Any]:
    if key not in _KEYS:
        hint = "A grid takes the flags of trainers.train, except --out and --device."
        raise unknown_name(f"setting in {group},", key, _KEYS, hint)
    values = given if isinstance(given, list) else [given]
    if not values:
        raise InputError(f"{key} in {group} is an empty list")
    return [checked(f"{key} in {group}", value, _KEYS[key]) for value in values]


def _text(value: Any) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
