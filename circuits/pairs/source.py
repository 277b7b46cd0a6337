"""Prompt pairs as text, from a file or from Python, one row at a time."""

import ast
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from circuits.pairs.columns import CONDITION, SPAN, holds_ids, plain
from circuits.pairs.decoding import Decoding, decoding_of
from circuits.pairs.formats import read_records
from circuits.pairs.records import MAX_CELL, FileRow, mapped_records
from circuits.pairs.spans import Range
from circuits.support.errors import InputError

MAX_ROWS, MAX_BYTES, MAX_ANSWERS = 250_000, 200_000_000, 10_000
BLANK = "(blank)"
"""The condition of a row that has nothing in the column that `--group-by` names."""
# A string that is never closed matches too. Otherwise each quote in it would start a new search.
_STRING = "|".join(rf"{quote}(?:[^{quote}\\]|\\.)*+{quote}?" for quote in "'\"")


class TextPair(NamedTuple):
    row: int
    clean: str
    corrupt: str
    answers: tuple[str, ...]
    wrong_answers: tuple[str, ...]
    id_column: str | None
    """The name of an answer column, if that name says that it holds token ids."""
    condition: str | None
    spans: Mapping[str, str]
    """By name, the text of each span that this row gives."""
    ranges: Mapping[str, Range] = {}
    """Spans whose characters in the clean prompt are already known."""
    values: tuple[Mapping[str, str], Mapping[str, str]] = ({}, {})
    """The variables of the clean and the corrupt prompt, if a template made them."""

    def require_few_answers(self) -> None:
        if (count := max(len(self.answers), len(self.wrong_answers))) > MAX_ANSWERS:
            raise InputError(f"it has {count:,} answers on one side; the limit is {MAX_ANSWERS:,}")


class PairSource:
    """Reads everything once on creation, so that a bad row is refused before a model is loaded.

    `chosen` names the column for any of the four roles, `encoding` is the file's, and `group_by`
    names the column that holds each pair's condition.
    """

    def __init__(
        self,
        source: Path | Iterable[Mapping[str, Any]],
        chosen: Mapping[str, str] | None = None,
        *,
        encoding: str | None = None,
        group_by: str | None = None,
    ) -> None:
        self.group_by = group_by
        self._chosen = dict(chosen or {}) | ({} if group_by is None else {CONDITION: group_by})
        self._source = source if isinstance(source, Path) else list(source)
        self.name = str(source) if isinstance(source, Path) else "pairs"
        self.decoding: Decoding | None = None
        if isinstance(source, Path):
            try:
                if not source.is_file():
                    raise InputError(f"--pairs {source} is not a file")
                if source.stat().st_size > MAX_BYTES:
                    raise InputError(f"{source} is over the limit of {MAX_BYTES // 10**6} MB")
                self.decoding = decoding_of(source, encoding)
            except OSError as error:
                raise InputError(f"cannot read {source}: {error.strerror}") from error
        elif encoding is not None:
            raise InputError("an encoding applies only to pairs that are read from a file")
        try:
            self.rows = sum(1 for _ in islice(self, MAX_ROWS + 1))
        except InputError as error:
            raise InputError(f"{error}{self.encoding_doubt()}") from None
        except UnicodeError as error:  # as from --encoding utf-16 with no byte-order mark
            raise InputError(f"cannot read {source} with --encoding {encoding}: {error}") from None
        if self.rows > MAX_ROWS:
            raise InputError(f"{self.name} is over the limit of {MAX_ROWS:,} rows")
        if not self.rows:
            raise InputError(f"{self.name} has no rows")

    def encoding_doubt(self) -> str:
        """To end an error with, since a wrong guess at the encoding may be its true cause."""
        if self.decoding is None or not self.decoding.assumed:
            return ""
        return f" (read as {self.decoding.encoding}; if that is wrong, use --encoding)"

    def __iter__(self) -> Iterator[TextPair]:
        if isinstance(self._source, Path):
            assert self.decoding is not None
            with self._source.open(encoding=self.decoding.encoding) as file:
                yield from map(self._pair, read_records(file, self.name, self._chosen))
        else:
            records = mapped_records(enumerate(self._source, 1), self.name, self._chosen)
            yield from map(self._pair, records)

    def _pair(self, record: FileRow) -> TextPair:
        values = {role: _plain(value) for role, value in record.values.items()}

        def where(role: str) -> str:
            return f"{self.name}, row {record.row}: {record.names[role].strip()}"

        def require_short(role: str, length: int) -> None:
            if length > MAX_CELL:
                raise InputError(f"{where(role)} is over the limit of {MAX_CELL:,} characters")

        def text(role: str, value: Any) -> str:
            if _is_missing(value):
                return ""
            if isinstance(value, bool) or not isinstance(value, str | int):
                raise InputError(f"{where(role)} must be text, not {type(value).__name__}")
            require_short(role, len(str(value)))
            try:
                return str(value).encode().decode()
            except UnicodeError:
                raise InputError(f"{where(role)} holds half of a surrogate pair") from None

        def answers(role: str) -> tuple[str, ...]:
            value, name = values[role], record.names[role]
            if isinstance(value, str) and (plain(name).endswith("s") or holds_ids(name)):
                value = _as_list(text(role, value), where(role))
            members = value if isinstance(value, list | tuple) else [value]
            texts = tuple(dict.fromkeys(filter(None, (text(role, each) for each in members))))
            require_short(role, sum(map(len, texts)))
            return texts

        condition = None
        if CONDITION in values:
            value = values[CONDITION]
            as_text = isinstance(value, bool | float) and not _is_missing(value)
            condition = text(CONDITION, json.dumps(value) if as_text else value).strip() or BLANK
        # A column may have a name like span_start for reasons of its own, and hold anything.
        spans = {
            role.removeprefix(SPAN): str(value)
            for role, value in values.items()
            if role.startswith(SPAN) and not _is_missing(value) and str(value).strip()
        }
        names = (record.names[role].strip() for role in ("answer", "wrong_answer"))
        clean, corrupt = (text(role, values[role]) for role in ("clean", "corrupt"))
        sides = answers("answer"), answers("wrong_answer")
        id_column = next(filter(holds_ids, names), None)
        pair = TextPair(record.row, clean, corrupt, *sides, id_column, condition, spans)
        try:
            pair.require_few_answers()
        except InputError as error:
            raise InputError(f"{self.name}, row {record.row}: {error}") from None
        return pair


def _is_missing(value: Any) -> bool:
    """JSON's null, or what a DataFrame has in an empty cell."""
    return value is None or (isinstance(value, float) and value != value)


def _plain(value: Any) -> Any:
    """NumPy's arrays and scalars, as a DataFrame holds them, become Python's."""
    return value.tolist() if hasattr(value, "tolist") else value


def _as_list(cell: str, where: str) -> Any:
    """A cell that holds a list, as JSON or as pandas writes one. Anything else stays text."""
    if not (cell.lstrip().startswith("[") and cell.rstrip().endswith("]")):
        return cell
    # Python would join the strings of ['a' 'b'], which is how NumPy prints an array.
    listed = re.sub(rf"({_STRING})(\s+(?=['\"]))?", lambda m: m[1] + "," * bool(m[2]), cell.strip())
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(listed)
    raise InputError(f'{where} looks like a list, but is not one; write it as [" a", " b"]')
