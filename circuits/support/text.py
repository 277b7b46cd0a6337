"""Keep text that came from a user or a model from acting on a terminal or a spreadsheet."""

import csv
import io
import sys
from collections.abc import Iterable, Mapping, Sequence
from numbers import Number
from typing import Any


def printable(text: str) -> str:
    """Show control characters, escape codes and newlines as Python would write them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(*lines: str) -> None:
    """Print each as one line of plain text, whatever it holds."""
    print(*map(printable, lines), sep="\n", flush=True)


def note(*lines: str) -> None:
    """Like `say`, on stderr: for progress, notes and errors."""
    print(*map(printable, lines), sep="\n", file=sys.stderr, flush=True)


def csv_text(
    rows: Sequence[Mapping[str, Any]], columns: Iterable[str] = (), line_end: str = "\r\n"
) -> str:
    """A CSV file in which no cell is a formula. Without `columns`, it has every key of the rows."""
    names = list(columns or dict.fromkeys(key for row in rows for key in row))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator=line_end)
    writer.writerow(map(csv_cell, names))
    writer.writerows([csv_cell(row.get(name)) for name in names] for row in rows)
    return text.getvalue()


def csv_cell(value: Any) -> Any:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front."""
    if value is None or isinstance(value, Number):
        return value
    text = printable(str(value))
    return "'" + text if text.lstrip().startswith(tuple("=+-@")) else text
