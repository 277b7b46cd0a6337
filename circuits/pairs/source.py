"""Prompt pairs as text, from a file or from Python, one row at a time."""

import ast
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from circuits.errors import InputError
from circuits.pairs.columns import holds_ids, plain
from circuits.pairs.decoding import detect_encoding
from circuits.pairs.formats import Record, mapped_records, read_records

MAX_ROWS, MAX_BYTES = 250_000, 200_000_000
_STRING = "|".join(rf"{quote}(?:[^{quote}\\]|\\.)*{quote}" for quote in "'\"")


class TextPair(NamedTuple):
    row: int
    clean: str
    corrupt: str
    answers: tuple[str, ...]
    wrong_answers: tuple[str, ...]
    id_column: str | None
    """The name of an answer column, if that name says that it holds token ids."""


class PairSource:
    """Reads everything once on creation, so that a bad row is refused before a model is loaded."""

    def __init__(
        self,
        source: Path | Iterable[Mapping[str, Any]],
        chosen: Mapping[str, str] | None = None,
        *,
        encoding: str | None = None,
        group_by: str | None = None,
    ) -> None:
        self.group_by = group_by
        self._chosen = chosen or {}
        self._source = source if isinstance(source, Path) else list(source)
        self.name = str(source) if isinstance(source, Path) else "pairs"
        if isinstance(source, Path):
            try:
                if not source.is_file():
                    raise InputError(f"--pairs {source} is not a file")
                if source.stat().st_size > MAX_BYTES:
                    raise InputError(f"{source} is over the limit of {MAX_BYTES // 10**6} MB")
                self._encoding = encoding or detect_encoding(source)
            except OSError as error:
                raise InputError(f"cannot read {source}: {error.strerror}") from error
        self.rows = 0
        for _ in self:
            self.rows += 1
            if self.rows > MAX_ROWS:
                raise InputError(f"{self.name} is over the limit of {MAX_ROWS:,} rows")
        if not self.rows:
            raise InputError(f"{self.name} has no rows")

    def __iter__(self) -> Iterator[TextPair]:
        if isinstance(self._source, Path):
            with self._source.open(encoding=self._encoding) as file:
                yield from map(self._pair, read_records(file, self.name, self._chosen))
        else:
            records = mapped_records(enumerate(self._source, 1), self.name, self._chosen)
            yield from map(self._pair, records)

    def _pair(self, record: Record) -> TextPair:
        def text(role: str, value: Any) -> str:
            if value is None or value != value:  # null, or a DataFrame's NaN
                return ""
            where = f"{self.name}, row {record.row}: {record.names[role].strip()}"
            if isinstance(value, bool) or not isinstance(value, str | int):
                raise InputError(f"{where} must be text, not {type(value).__name__}")
            try:
                return str(value).encode().decode()
            except UnicodeError:
                raise InputError(f"{where} holds half of a surrogate pair") from None

        def answers(role: str) -> tuple[str, ...]:
            value, name = _plain(record.values[role]), record.names[role]
            if isinstance(value, str) and (plain(name).endswith("s") or holds_ids(name)):
                value = _as_list(value, f"{self.name}, row {record.row}: {name.strip()}")
            members = value if isinstance(value, list | tuple) else [value]
            return tuple(dict.fromkeys(filter(None, (text(role, each) for each in members))))

        names = (record.names[role].strip() for role in ("answer", "wrong_answer"))
        clean, corrupt = (text(role, _plain(record.values[role])) for role in ("clean", "corrupt"))
        sides = answers("answer"), answers("wrong_answer")
        return TextPair(record.row, clean, corrupt, *sides, next(filter(holds_ids, names), None))


def _plain(value: Any) -> Any:
    """NumPy's arrays and scalars, as a DataFrame holds them, become Python's."""
    return value.tolist() if hasattr(value, "tolist") else value


def _as_list(cell: str, where: str) -> Any:
    """A cell that holds a list, as JSON or as pandas writes one. Anything else stays text."""
    if not re.fullmatch(r"\s*\[.*\]\s*", cell, re.DOTALL):
        return cell
    # Python would join the strings of ['a' 'b'], which is how NumPy prints an array.
    listed = re.sub(rf"({_STRING})(\s+(?=['\"]))?", lambda m: m[1] + "," * bool(m[2]), cell.strip())
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(listed)
    raise InputError(f'{where} looks like a list, but is not one; write it as [" a", " b"]')
