"""`--help`: a command's flags in groups with plain titles, and then an example."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import Field, fields, is_dataclass, make_dataclass
from typing import Annotated, Any, get_type_hints

import tyro
from tyro._docstrings import get_field_docstring

from circuits.console import COMMANDS, PROGRAM

Flag = tuple[str, Any, Field]


def print_help(module: str, flags: type) -> None:
    """tyro makes a box of each nested dataclass, so it is shown a regrouped copy of the flags."""
    name = next((k for k, command in COMMANDS.items() if command.module == module), None)
    groups: dict[str, list[Flag]] = defaultdict(list)
    descriptions: dict[str, str] = {}
    for title, description, flag in _flags(flags, "", COMMANDS[name].groups if name else {}):
        groups[title].append(flag)
        descriptions[title] = description
    boxes = [(title, _dataclass(members, descriptions[title])) for title, members in groups.items()]
    with suppress(SystemExit):
        tyro.cli(
            _dataclass(boxes, flags.__doc__ or ""),
            prog=f"{PROGRAM} {name}" if name else module,
            args=["--help"],
            config=(tyro.conf.DisallowNone, tyro.conf.OmitArgPrefixes),
        )
    if name:
        print(f"\nIt also runs as python -m {module}.\n\nExample:")
        print(f"  {PROGRAM} {name} {COMMANDS[name].example}")


def _flags(group: type, title: str, firsts: Mapping[str, str]) -> Iterator[tuple[str, str, Flag]]:
    """Each flag, after its group's title and description."""
    types, starts = get_type_hints(group, include_extras=True), {v: k for k, v in firsts.items()}
    description = (group.__doc__ or "") * bool(title)
    for each in fields(group):
        kind, title = types[each.name], starts.get(each.name, title)
        if isinstance(kind, type) and is_dataclass(kind):
            yield from _flags(kind, each.name, {})
            continue
        if text := get_field_docstring(group, each.name, ()):
            kind = Annotated[kind, tyro.conf.arg(help=" ".join(text.split()))]
        yield title or "main", description, (each.name, kind, copy(each))


def _dataclass(members: list[Any], description: str) -> type:
    text = " ".join(description.split()) or " "
    return make_dataclass("Flags", members, kw_only=True, namespace={"__doc__": text})
