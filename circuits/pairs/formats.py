"""CSV, TSV, JSON and JSON Lines, told apart by content, as records with their row numbers."""

import csv
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple, TextIO

from circuits.errors import InputError
from circuits.pairs import columns

_DELIMITERS = ",\t;|"
_TITLE_LINES = 50
# Numbers stay as they were written, so that 1.50 is not read as 1.5.
_JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


class Record(NamedTuple):
    row: int
    """The line that it starts on or, in a JSON list, its place from 1."""
    values: Mapping[str, Any]
    names: Mapping[str, str]
    """Like `values`, by role: the column that the value came from."""


def read_records(file: TextIO, name: str, chosen: Mapping[str, str]) -> Iterator[Record]:
    start = file.read(4096).lstrip()
    file.seek(0)
    if not start:
        raise InputError(f"{name} is empty")
    if re.match(r'\{\s*["\'}]|\[\s*[\[\]{"]', start):
        return mapped_records(_json_objects(file, name), name, chosen)
    return _table_records(file, name, chosen)


def mapped_records(
    objects: Iterable[tuple[int, Any]], name: str, chosen: Mapping[str, str]
) -> Iterator[Record]:
    header, names = None, {}
    for row, found in objects:
        if not isinstance(found, Mapping):
            raise InputError(f"{name}, row {row}: expected an object with the pair's columns")
        if not found:
            continue
        if list(found) != header:
            header = list(found)
            indices = columns.resolve(list(map(str, header)), chosen, f"{name}, row {row}")
            names = {role: header[index] for role, index in indices.items()}
        yield Record(row, {role: found[key] for role, key in names.items()}, names)


def _json_objects(file: TextIO, name: str) -> Iterator[tuple[int, Any]]:
    lines = ((row, line) for row, line in enumerate(file, 1) if line.strip())
    first = [line for _, line in islice(lines, 2)]
    file.seek(0)
    if len(first) == 2 and first[0].strip().endswith("}") and first[0].lstrip().startswith("{"):
        for row, line in enumerate(file, 1):
            if line.strip():
                yield row, _parse(line.rstrip(), name, row)
        return
    document = _parse(file.read(), name, 1)
    if isinstance(document, dict):
        lists = [k for k, v in document.items() if isinstance(v, list) and v and type(v[0]) is dict]
        if len(lists) > 1 and "prompts" not in lists:
            raise InputError(f"{name} holds several lists ({', '.join(lists[:5])}); keep one")
        document = document["prompts" if "prompts" in lists else lists[0]] if lists else [document]
    yield from enumerate(document, 1)


def _parse(text: str, name: str, first_line: int) -> Any:
    try:
        return _JSON.decode(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(f"{name}, line {line}: not valid JSON ({error.msg})") from None
    except RecursionError:
        raise InputError(f"{name}: its JSON is nested too deeply") from None


def _table_records(file: TextIO, name: str, chosen: Mapping[str, str]) -> Iterator[Record]:
    top = list(islice(file, _TITLE_LINES))
    above, delimiter, header = _find_header(top, chosen)
    if not all(columns.candidates(header, chosen).values()):
        for row in (i for i, line in enumerate(top, 1) if re.match(r"\s*(\[\s*$|\[?\s*\{)", line)):
            raise InputError(
                f"{name}: JSON seems to start at line {row}; remove the text around it"
            )
    spaced = _typed_with_spaces(top[above:], delimiter)
    rows = [_cells(line, delimiter) for line in top[above + 1 :] if line.strip()]
    if rows and all(
        cells[0] == str(i) and len(cells) == len(header) + 1 for i, cells in enumerate(rows, 1)
    ):
        header = ["", *header]  # R numbers the rows in a column that has no name
    indices = columns.resolve(header, chosen, name)
    names = {role: header[index] for role, index in indices.items()}
    named = max(i for i, column in enumerate(header) if column.strip()) + 1

    def read(quoting: Any = csv.QUOTE_MINIMAL) -> Any:
        file.seek(0)
        lines = islice(file, above + 1, None)
        return csv.reader(
            lines, delimiter=delimiter, skipinitialspace=spaced, quoting=quoting, strict=True
        )

    # Tab-separated text is often written with no quoting, and its quotes are then plain text.
    reader = read(csv.QUOTE_NONE) if delimiter == "\t" and not _parses(read()) else read()
    row = above + 2
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells) and cells != header:
                if "".join(cells[named:]).strip() or len(cells) <= max(indices.values()):
                    raise InputError(
                        f"{name}, row {row}: {len(cells)} cells under a header of {named}; "
                        f"a prompt that holds {delimiter!r} needs double quotes around it"
                    )
                yield Record(row, {role: cells[index] for role, index in indices.items()}, names)
            row = above + 2 + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{name}, row {row}: its double quotes must enclose a whole cell ({error})"
        ) from None


def _parses(reader: Iterable[list[str]]) -> bool:
    try:
        deque(reader, maxlen=0)
    except csv.Error:
        return False
    return True


def _find_header(lines: list[str], chosen: Mapping[str, str]) -> tuple[int, str, list[str]]:
    """The first line, and the delimiter, that give the most of the columns that are needed."""

    def merit(option: tuple[int, str, list[str]]) -> tuple[int, bool]:
        return sum(map(bool, columns.candidates(option[2], chosen).values())), len(option[2]) > 1

    options = [
        (number, delimiter, _cells(line, delimiter))
        for number, line in enumerate(lines)
        for delimiter in _DELIMITERS
    ]
    return max(options, key=merit)


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:10_000].rstrip("\n")], delimiter=delimiter), [])


def _typed_with_spaces(lines: list[str], delimiter: str) -> bool:
    """Whether a space follows every delimiter, as in `a, b, c`, and so is no part of the text."""
    header, *rows = (re.sub(r'"[^"]*"', '"', line).rstrip().split(delimiter) for line in lines)
    starts = {cell[:1] for cells in (header, *rows) for cell in cells[1:]}
    return any(name[:1] == " " for name in header[1:]) and starts <= {"", " ", '"'}
