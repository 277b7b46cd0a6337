"""CSV and TSV: find the header and the delimiter, and check that each row fits them."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, TextIO

from circuits.pairs import columns
from circuits.pairs.records import MAX_CELL, FileRow, rewind
from circuits.pairs.shifts import rejoined_prompt
from circuits.support.errors import InputError

_DELIMITERS = ",\t;|"
_TITLE_LINES = 50
_SNIFFED = 10_000
"""How much of a line is looked at to find the table's shape."""
_MAX_LINE = 10_000_000


class _FileLines:
    """A file's lines from its start, which remembers the latest."""

    def __init__(self, file: TextIO, name: str) -> None:
        self._file, self._name, self.latest = file, name, ""

    def __iter__(self) -> Iterator[str]:
        rewind(self._file)
        for number, line in enumerate(iter(partial(self._file.readline, _MAX_LINE + 1), ""), 1):
            if len(line) > _MAX_LINE:
                raise InputError(
                    f"{self._name}, row {number}: over the limit of {_MAX_LINE:,} characters in "
                    f"a line, and {MAX_CELL:,} in a cell"
                )
            self.latest = line
            yield line


def table_records(file: TextIO, name: str, chosen: Mapping[str, str]) -> Iterator[FileRow]:
    lines = _FileLines(file, name)
    top = [line[:_SNIFFED] for line in islice(lines, _TITLE_LINES)]
    above, delimiter, header = _find_header(top, chosen)
    if not all(columns.candidates(header, chosen).values()):
        for row, line in enumerate(top, 1):
            if re.match(r"\[$|\[?\s*\{", line.strip()):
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
    layout = _Layout(header, indices, delimiter)

    def read(quoting: Any = csv.QUOTE_MINIMAL) -> Any:
        body = islice(lines, above + 1, None)
        return csv.reader(
            body, delimiter=delimiter, skipinitialspace=spaced, quoting=quoting, strict=True
        )

    # Tab-separated text is often written with no quoting, and its quotes are then plain text.
    reader = read(csv.QUOTE_NONE) if delimiter == "\t" and not _parses(read()) else read()
    row = above + 2
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells) and cells != header:
                if fault := layout.fault(cells, lines.latest):
                    raise InputError(f"{name}, row {row}: {fault}")
                cells += [""] * (len(header) - len(cells))
                yield FileRow(row, {role: cells[index] for role, index in indices.items()}, names)
            row = above + 2 + reader.line_num
    except csv.Error as error:
        cause = f"its double quotes must enclose a whole cell ({error})"
        if "field limit" in str(error):
            cause = f"a cell is over the limit of {MAX_CELL:,} characters"
            if above + 1 + reader.line_num > row:
                cause += "; it runs over many lines, so a double quote may never be closed"
        raise InputError(f"{name}, row {row}: {cause}") from None


class _Layout:
    """Where a table's columns are, and so which rows cannot be right."""

    def __init__(self, header: list[str], indices: Mapping[str, int], delimiter: str) -> None:
        self._delimiter = delimiter
        self._named = max(i for i, column in enumerate(header) if column.strip()) + 1
        self._needed = {indices[role]: header[indices[role]].strip() for role in columns.ROLES}
        self._width = max(self._needed) + 1
        self._prompts = sorted([indices["clean"], indices["corrupt"]])
        self._opening_quote = re.compile(rf'(?:^|{re.escape(delimiter)}) ?"')

    def fault(self, cells: list[str], line: str) -> str | None:
        remedy = f"a prompt that holds {self._delimiter!r} needs double quotes around it"
        counted = f"{len(cells)} cell{'s' * (len(cells) > 1)} under a header of {self._named}"
        if "\0" in "".join(cells):
            return "holds a zero byte, as no text does"
        if "".join(cells[self._named :]).strip():
            return f"{counted}; {remedy}"
        if len(cells) < self._width:
            lacking = ", ".join(name for i, name in self._needed.items() if i >= len(cells))
            return f"{counted}, so nothing under {lacking}"
        spare = max(i for i, cell in enumerate(cells, 1) if cell.strip()) - self._width
        # With both prompts in quotes, their author has said where they end.
        if spare > 0 and len(self._opening_quote.findall(line)) < 2:
            whole = rejoined_prompt(cells, self._prompts, spare, self._delimiter)
            if whole is not None:
                return f"{whole[:60]!r} seems to be split over several cells; {remedy}"
        return None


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
    return next(csv.reader([line.rstrip("\n")], delimiter=delimiter), [])


def _typed_with_spaces(lines: list[str], delimiter: str) -> bool:
    """Whether a space follows every delimiter, as in `a, b, c`, and so is no part of the text."""
    header, *rows = (re.sub(r'"[^"]*"?', '"', line).rstrip().split(delimiter) for line in lines)
    starts = {cell[:1] for cells in (header, *rows) for cell in cells[1:]}
    return any(name[:1] == " " for name in header[1:]) and starts <= {"", " ", '"'}
