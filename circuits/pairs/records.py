"""One row of a pair file, whatever its format, and how nested objects become such rows."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TextIO

from circuits.pairs import columns
from circuits.support.errors import InputError

MAX_CELL = 131_072
"""In characters. This is the limit of Python's CSV reader, and we hold every format to it."""
_LONGEST_PATH = 200


class FileRow(NamedTuple):
    row: int
    """The line that it starts on or, in a JSON list, its place from 1."""
    values: Mapping[str, Any]
    names: Mapping[str, str]
    """Like `values`, by role: the column that the value came from."""


def rewind(file: TextIO) -> None:
    """Go to the start of the text, which is after any byte-order mark."""
    file.seek(0)
    if file.read(1) != "\ufeff":
        file.seek(0)


def mapped_records(
    objects: Iterable[tuple[int, Any]], name: str, chosen: Mapping[str, str]
) -> Iterator[FileRow]:
    """Records from numbered dictionaries. A nested value's column has a dotted name."""
    header, names = None, {}
    for row, found in objects:
        if not isinstance(found, Mapping):
            raise InputError(f"{name}, row {row}: expected an object with the pair's columns")
        if not found:
            continue
        cells = dict(_flattened(found.items(), "", list(chosen.values())))
        if list(cells) != header:
            header = list(cells)
            indices = columns.resolve(header, chosen, f"{name}, row {row}")
            names = {role: header[index] for role, index in indices.items()}
        yield FileRow(row, {role: cells[key] for role, key in names.items()}, names)


def _flattened(
    members: Iterable[tuple[Any, Any]], prefix: str, chosen: list[str]
) -> Iterator[tuple[str, Any]]:
    for key, value in members:
        path = f"{prefix}{key}"
        if isinstance(value, Mapping) and value and len(path) < _LONGEST_PATH:
            yield from _flattened(value.items(), f"{path}.", chosen)
            continue
        yield path, value
        # A list is a set of answers, unless a flag reaches into it, as `choices.0` does.
        if isinstance(value, list | tuple) and any(c.startswith(f"{path}.") for c in chosen):
            yield from _flattened(enumerate(value), f"{path}.", chosen)
