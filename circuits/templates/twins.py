"""A clean prompt's corrupt twin: the nearest filling whose right answer is the wrong one.

Where answers are sets, the twin's right answers hold as many of the wrong ones as they can.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import cache, lru_cache, partial
from itertools import islice, product, zip_longest

import numpy as np

from circuits.templates.file import TemplateFile
from circuits.templates.patterns import (
    COMPARISONS,
    MEMBER,
    Filling,
    Hole,
    Pattern,
    Pools,
    comparison_in,
)

_MOST_REARRANGEMENTS = 256
_OTHER_WORDS = 4
"""How many new words are tried for a slot whose own word another slot has taken."""


class Twins:
    def __init__(self, file: TemplateFile, pools: Pools) -> None:
        self._file, self._slots, self._pools = file, file.slots, pools
        self._ways = cache(self._ways_to_answer)
        self._held: dict[str, set[str]] = defaultdict(set)
        """For each slot, those that it can hold in a prompt."""
        for hole in self._slots.reached([h for each in file.templates for h in each.holes]):
            self._held[hole.slot] |= {h.slot for h in self._slots.reached(self._slots.inside(hole))}
        self._by_word: dict[tuple[str, str], list[int]] = defaultdict(list)
        for slot, pool in pools.items():
            for index in pool:
                self._by_word[slot, self._slots.word(slot, index)].append(index)

    def of(self, template: Pattern, clean: Filling, wrong: tuple[str, ...]) -> Iterator[Filling]:
        """The candidates, best first."""
        own = self._slots.write(template, clean).text
        for ways in self._ways(wrong):
            fillings = (each for way in ways for each in self._completed(clean, way))
            others = {self._slots.write(template, each).text: each for each in fillings}
            others.pop(own, None)
            yield from (others[text] for text in sorted(others, key=partial(_distance, own)))

    def _ways_to_answer(self, wanted: tuple[str, ...]) -> list[list[Filling]]:
        """Values for the answer's slots, grouped by how many wanted texts they give, most first."""
        starts = {text[:end] for text in wanted for end in range(len(text) + 1)}
        members: dict[tuple[tuple[str, int], ...], list[int]] = defaultdict(list)
        for text, way in self._spellings(self._file.answer.parts, "", {}, starts):
            if text in wanted:
                chosen = tuple(item for item in way.items() if item[0] != MEMBER)
                members[chosen].append(way.get(MEMBER, 0))
        hole = comparison_in(self._file.answer)
        if hole is None:
            return [[dict(chosen) for chosen in members]]
        by_count: dict[int, list[Filling]] = defaultdict(list)
        for chosen, found in members.items():
            way, given = dict(chosen), np.array(found)
            for own in [way[hole.slot]] if hole.slot in way else self._pools[hole.slot]:
                count = int(COMPARISONS[hole.comparison](given, own).sum())
                by_count[count].append(way | {hole.slot: own})
        return [by_count[count] for count in sorted(by_count, reverse=True) if count]

    def _spellings(
        self, parts: Sequence[str | Hole], text: str, way: Filling, starts: set[str]
    ) -> Iterator[tuple[str, Filling]]:
        """Each way to write `parts` after `text` that never strays from the `starts`."""
        if text not in starts:
            return
        if not parts:
            yield text, way
            return
        first, *rest = parts
        if isinstance(first, str):
            yield from self._spellings(rest, text + first, way, starts)
            return
        values = self._slots.values[first.slot]
        pool = range(len(values)) if first.comparison else self._pools[first.slot]
        for index in [way[first.key]] if first.key in way else pool:
            inner = [*values[index][first.field].parts, *rest]
            yield from self._spellings(inner, text, {**way, first.key: index}, starts)

    def _completed(self, clean: Filling, way: Filling) -> Iterator[Filling]:
        """Fillings with these values. A slot whose word is now taken gets another, and one that
        holds a changed slot may be rearranged, which can put the old words back where they were.
        """
        word = self._slots.word
        taken = {word(*item) for item in way.items()}
        freed = [word(slot, clean[slot]) for slot in way]
        options: dict[str, Sequence[int]] = {}
        for slot, index in clean.items():
            if slot not in way and word(slot, index) in taken:
                swapped = [each for text in freed for each in self._by_word.get((slot, text), ())]
                options[slot] = [*swapped, *self._pools[slot][:_OTHER_WORDS]]
        changed = {*options, *(slot for slot in way if way[slot] != clean[slot])}
        for slot, index in clean.items():
            if slot not in way and slot not in options and self._held[slot] & changed:
                options[slot] = list(dict.fromkeys([index, *self._pools[slot]]))
        for indices in islice(product(*options.values()), _MOST_REARRANGEMENTS):
            filling = {**clean, **way, **dict(zip(options, indices, strict=True))}
            if len({word(*item) for item in filling.items()}) == len(filling):
                yield filling


def _distance(one: str, other: str) -> tuple[int, float]:
    """How many words differ and, to break a tie, how unlike they are spelt."""
    words = (re.findall(r"\w+|\S", text) for text in (one, other))
    differing = [(a, b) for a, b in zip_longest(*words, fillvalue="") if a != b]
    return len(differing), sum(_unlikeness(*both) for both in differing)


@lru_cache(maxsize=65_536)
def _unlikeness(one: str, other: str) -> float:
    return 1 - SequenceMatcher(None, one, other).ratio()
