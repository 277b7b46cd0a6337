"""Texts with slots in braces, and what they read once each slot has a value."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from string import Formatter
from typing import NamedTuple, Self

from circuits.support.errors import InputError

TEXT = "text"
"""The field that `{slot}` alone stands for."""
COMPARISONS = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "!=": operator.ne,
}
MEMBER = ""
"""In a filling: which of a comparison's values is being written."""

Filling = Mapping[str, int]
"""For each slot, where its value stands in its list."""
Pools = Mapping[str, Sequence[int]]
"""For each slot, the values that may be drawn."""


class Hole(NamedTuple):
    """What stands between two braces."""

    slot: str
    field: str = TEXT
    comparison: str = ""

    @property
    def variable(self) -> str:
        return self.slot if self.field == TEXT else f"{self.slot}.{self.field}"

    @property
    def key(self) -> str:
        """Under which a filling has the value to write here."""
        return MEMBER if self.comparison else self.slot


@dataclass(frozen=True)
class Pattern:
    written: str
    parts: tuple[str | Hole, ...]

    @classmethod
    def parse(cls, written: str) -> Self:
        advice = "write {slot} or {slot.field}, and double a brace that is text"
        try:
            parsed = list(Formatter().parse(written))
        except ValueError:
            raise InputError(f"{written!r} has an unmatched brace; {advice}") from None
        parts: list[str | Hole] = []
        for literal, name, comparison, conversion in parsed:
            parts += [literal] * bool(literal)
            if name is None:
                continue
            if not name or conversion or (comparison and comparison not in COMPARISONS):
                raise InputError(f"{written!r} has braces that name no slot; {advice}")
            slot, dot, field = name.partition(".")
            parts.append(Hole(slot, field if dot else TEXT, comparison or ""))
        return cls(written, tuple(parts))

    @property
    def holes(self) -> list[Hole]:
        return [part for part in self.parts if isinstance(part, Hole)]


Value = Mapping[str, Pattern]
"""A slot's value, by field."""


class Occurrence(NamedTuple):
    hole: Hole
    start: int
    end: int


class Written(NamedTuple):
    text: str
    occurrences: list[Occurrence]
    """Of every hole, at any depth. Those that hold no other are in the text's order."""


@dataclass(frozen=True)
class Slots:
    values: Mapping[str, Sequence[Value]]

    def word(self, slot: str, index: int) -> str:
        """A value's text as the file has it."""
        return self.values[slot][index][TEXT].written

    def inside(self, hole: Hole) -> list[Hole]:
        """The holes that any of its values holds."""
        held = (each for value in self.values[hole.slot] for each in value[hole.field].holes)
        return list(dict.fromkeys(held))

    def reached(self, holes: Sequence[Hole]) -> list[Hole]:
        """These holes, and all that they can hold at any depth."""
        found = list(dict.fromkeys(holes))
        for hole in found:
            found += [each for each in self.inside(hole) if each not in found]
        return found

    def write(self, pattern: Pattern, filling: Filling, text: str = "") -> Written:
        """The pattern with its holes filled, after `text`."""
        occurrences = []
        for part in pattern.parts:
            if isinstance(part, str):
                text += part
                continue
            start, value = len(text), self.values[part.slot][filling[part.key]]
            text, within = self.write(value[part.field], filling, text)
            occurrences += [Occurrence(part, start, len(text)), *within]
        return Written(text, occurrences)

    def answers(self, pattern: Pattern, filling: Filling) -> tuple[str, ...]:
        """One text or, for a pattern with a comparison, one for each value that meets it."""
        texts = (self.write(pattern, each).text for each in self._members(pattern, filling))
        return tuple(dict.fromkeys(filter(str.strip, texts)))

    def _members(self, pattern: Pattern, filling: Filling) -> Iterator[Filling]:
        hole = comparison_in(pattern)
        if hole is None:
            yield filling
            return
        for member in range(len(self.values[hole.slot])):
            if COMPARISONS[hole.comparison](member, filling[hole.slot]):
                yield {**filling, MEMBER: member}


def comparison_in(pattern: Pattern) -> Hole | None:
    return next((hole for hole in pattern.holes if hole.comparison), None)
