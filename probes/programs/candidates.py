"""Which reads are worth trying: seeds from where the heads look, and small changes to a read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import get_args

import numpy as np
from jaxtyping import Float

from probes.programs.prompts import NONE, Prompts, Values
from probes.programs.steps import (
    CURRENT,
    LAST,
    POSITION,
    START,
    Among,
    AnyStep,
    At,
    Earlier,
    Matches,
    Outnumber,
    Place,
    Pointed,
    Repeated,
    Scan,
    Summary,
    Versus,
)

Attention = Float[np.ndarray, "pos row"]
Cost = Callable[[AnyStep], float]
Scores = Callable[[Values, np.ndarray], np.ndarray]
"""From some rows and the offsets of their tokens, to how good each offset is."""

_MOST_OFFSETS, _MOST_TOKENS, _MOST_PAIRED, _MOST_SHIFT = 48, 26, 6, 6
_MOST_POINTERS, _MOST_REPOINTED, _FEW_PLACES = 64, 300, 8
_CLIMBS = 4
"""Of how many kinds of read the best seed is improved."""
_MUCH = 0.2
"""The share of a head's attention that makes a place one that it looks at."""
_STRAY = 0.02
"""The share of a head's attention that may fall on each side of its window."""
_OF_TOKENS: tuple[Summary, ...] = ("sum", "largest", "smallest", "commonest")
_OF_MARKS: tuple[Summary, ...] = tuple(x for x in get_args(Summary) if x not in _OF_TOKENS)


class Candidates:
    def __init__(self, prompts: Prompts, heads: Sequence[Attention]) -> None:
        self._prompts, self._heads = prompts, heads
        self._distances = (prompts.last - prompts.places).clip(0)
        self._anchors = [START, LAST] if np.ptp(prompts.last) else [START]
        present = np.flatnonzero(np.bincount(prompts.tokens[prompts.inside])).tolist()
        self._stands = {token: prompts.tokens == token for token in present}
        markers = [x for x, stands in self._stands.items() if (stands.sum(0) == 1).all()]
        total = sum(heads, start=1e-3 * prompts.inside)
        by_attention = sorted(present, key=lambda x: -total[self._stands[x]].sum())
        self._tokens = [x for x in by_attention if x not in markers][:_MOST_TOKENS]
        self._offsets = {x: self._attended(total, x) for x in self._anchors}
        self._places = [Place(START, x) for x in self._offsets[START]]
        self._places += [Place(LAST, -x) for x in self._offsets.get(LAST, [0])]
        for marker in markers:
            moves = np.ptp(Place(marker).of(prompts))
            self._places += [Place(marker, x) for x in ((-2, -1, 0, 1, 2) if moves else (0, 1))]
        self._ends = [*self._places, Place(LAST, 1)]
        self._summaries = [x for x in get_args(Summary) if x != "sum" or prompts.alphabet.numerals]
        self._sets = self._token_sets()

    def places(self) -> list[At]:
        """A read of each place whose token varies."""
        found: dict[bytes, At] = {}
        for read in sorted(map(At, self._places), key=lambda read: (read != CURRENT, read.bits)):
            if np.ptp(values := self._prompts.of(read)):
                found.setdefault(values.tobytes(), read)
        return sorted(found.values(), key=lambda read: read.place.of(self._prompts).mean())

    def obvious(self) -> list[AnyStep]:
        """Reads that others may build on, though they say little about the answers alone: the
        extremes, a few places, and the places that numerals there point to."""
        places = self.places() if len(self.places()) <= _FEW_PLACES else []
        numerals = self._prompts.alphabet.numerals
        extremes: list[AnyStep] = [Scan(x, Place(START), Place(LAST)) for x in _OF_TOKENS[1:3]]
        indices = [read for read in places if self._prompts.is_numeric(read)][-2:]
        table = tuple(
            (x, value) for x, value in numerals.items() if x in self._tokens and value >= 0
        )
        return [*(Pointed(read, table, START) for read in indices), *places[::-1], *extremes]

    def looked_at(self, attention: Attention) -> list[AnyStep]:
        """The reads of those places that get much of a head's attention."""
        rows, much = self._prompts.rows, list[AnyStep]()
        for read in self.places():
            places = read.place.of(self._prompts)
            inside = self._prompts.of(read) != NONE
            much += [read] * bool((attention[places * inside, rows] * inside).mean() >= _MUCH)
        return much

    def for_head(self, cost: Cost, known: Sequence[AnyStep], attention: Attention) -> AnyStep:
        """The read with the least cost that was found, starting from where one head looks."""
        return self._best(self._seeds(known, [attention]), cost, known)

    def for_answers(self, cost: Cost, known: Sequence[AnyStep], answers: Values) -> AnyStep:
        """The same from where any head looks, and from the places that predict the answers."""

        def telling(rows: Values, offsets: np.ndarray) -> Iterator[float]:
            for offset in range(offsets.max() + 1):
                tokens = np.where(offsets == offset, self._prompts.tokens[:, rows], NONE).max(0)
                counts = np.zeros((tokens.max() + 2, answers.max() + 1))
                np.add.at(counts, (tokens + 1, answers[rows]), 1)
                yield counts.max(1).sum()

        seeds = [*self._seeds(known, self._heads)]
        if len(self._prompts.tokens) <= _MOST_OFFSETS:
            seeds += self._pointers(known, lambda *given: np.array([*telling(*given)]))
        return self._best(seeds, cost, known)

    def improved(self, read: AnyStep, cost: Cost, known: Sequence[AnyStep]) -> AnyStep:
        while (best := min([read, *self._changes(read, cost, known)], key=cost)) != read:
            read = best
        return read

    def _best(self, seeds: Iterable[AnyStep], cost: Cost, known: Sequence[AnyStep]) -> AnyStep:
        kinds: dict[str, AnyStep] = {}
        for seed in sorted(dict.fromkeys(seeds), key=cost):
            kinds.setdefault(seed.summary if isinstance(seed, Scan) else seed.tag, seed)
        climbed = (self.improved(seed, cost, known) for seed in [*kinds.values()][:_CLIMBS])
        return min(climbed, key=cost)

    def _seeds(self, known: Sequence[AnyStep], heads: Sequence[Attention]) -> Iterator[AnyStep]:
        yield POSITION
        yield from map(At, self._places)
        for attention in heads:
            yield from self._pointers(known, partial(_attention_by_offset, attention))
        windows = [(Place(START), Place(LAST, 1))]
        windows += [x for attention in heads for x in self._windows(attention, len(heads) > 1)]
        marks = [*self._marks(known)]
        for window in dict.fromkeys(windows):
            yield from (
                Scan(summary, *window) for summary in _OF_TOKENS if summary in self._summaries
            )
            for mark in marks:
                yield from (
                    Scan(summary, *window, mark)
                    for summary in _summaries(mark)
                    if summary in self._summaries
                )

    def _changes(self, read: AnyStep, cost: Cost, known: Sequence[AnyStep]) -> Iterator[AnyStep]:
        if isinstance(read, At):
            yield from map(At, self._places)
        elif isinstance(read, Pointed):
            yield self._repointed(read, cost)
        elif isinstance(read, Scan):
            yield from (replace(read, start=end) for end in self._ends)
            yield from (replace(read, stop=end) for end in self._ends)
            yield from (replace(read, summary=summary) for summary in self._summaries)
            yield from (replace(read, only=mark) for mark in (None, *self._marks(known)))
            if read.only is None:
                yield from (replace(read, summary="any", only=Among(x)) for x in self._sets)
            for shift in (0, 1):
                start = replace(read.start, offset=read.start.offset + shift)
                yield replace(read, start=start, stride=3 - read.stride)
            if isinstance(mark := read.only, Among | Outnumber):
                sets = (tuple(sorted({*mark.tokens} ^ {token})) for token in self._tokens)
                yield from (replace(read, only=replace(mark, tokens=x)) for x in sets if x)

    def _marks(self, known: Sequence[AnyStep]) -> Iterator[AnyStep]:
        yield from (Among(tokens, back) for tokens in self._sets for back in (0, 1))
        for query in (step for step in known if step.gives == "token"):
            yield from (Matches(Earlier(back), query) for back in (0, 1, 2))
            yield Matches(Earlier(0), query, "!=")
        yield from (Versus(sign, 1) for sign in ("==", "!=", "<", ">"))
        yield from (Versus("!=", back) for back in range(2, _MOST_SHIFT + 1))
        yield Repeated()
        yield from map(Outnumber, self._sets)
        paired = self._tokens[:_MOST_PAIRED]
        yield from (Among((token,), after=first) for first, token in product(paired, paired))

    def _token_sets(self) -> list[tuple[int, ...]]:
        """Each token, the numerals, the rest, those that can come first, and a head's choice."""
        tokens, numerals = self._tokens, self._prompts.alphabet.numerals
        sets = [[token] for token in tokens]
        sets += [[x for x in tokens if (x in numerals) == wanted] for wanted in (True, False)]
        sets += [[x for x in tokens if x in self._prompts.of(read)] for read in self.places()[:1]]
        for attention in self._heads if len(tokens) > 2 else ():
            drawn = np.array([attention[self._stands[x]].mean() for x in tokens]) + 1e-4
            order = np.argsort(-drawn)
            widest_gap = np.diff(np.log(drawn[order])).argmin()
            sets.append([tokens[k] for k in order[: widest_gap + 1]])
        return [*dict.fromkeys(tuple(sorted(each)) for each in sets if 0 < len(each) < len(tokens))]

    def _offset(self, anchor: int) -> np.ndarray:
        """Of each token: its place, or its distance from the last."""
        places = np.broadcast_to(self._prompts.places, self._distances.shape)
        return places if anchor == START else self._distances

    def _mass(self, attention: Attention, anchor: int) -> np.ndarray:
        return np.bincount(self._offset(anchor).ravel(), attention.ravel())

    def _attended(self, attention: Attention, anchor: int) -> list[int]:
        order = np.argsort(-self._mass(attention, anchor))
        return sorted({0, *order[:_MOST_OFFSETS].tolist()})

    def _windows(self, attention: Attention, tightest: bool) -> Iterable[tuple[Place, Place]]:
        """Those that hold nearly all of the attention, from the start or from the last token."""
        starts, stops = [Place(START)], [Place(LAST)]
        for anchor in self._anchors:
            so_far = self._mass(attention, anchor).cumsum() / attention.sum()
            low, high = np.searchsorted(so_far, [_STRAY, 1 - _STRAY]).tolist()
            starts.append(Place(anchor, low if anchor == START else -high))
            stops.append(Place(anchor, high + 1 if anchor == START else 1 - low))
        return (
            [(starts[-1], stops[1]), (starts[0], stops[0])] if tightest else product(starts, stops)
        )

    def _pointers(self, known: Sequence[AnyStep], scores: Scores) -> Iterator[Pointed]:
        """For each value of a known step, the best place whose token is not always the same."""
        for by, anchor in product([POSITION, *known], self._anchors):
            column, table = self._prompts.of(by), []
            if not 1 < len(values := np.unique(column).tolist()) <= _MOST_POINTERS:
                continue
            for value in values:
                rows = np.flatnonzero(column == value)
                offsets, tokens = self._offset(anchor)[:, rows], self._prompts.tokens[:, rows]
                order = np.argsort(-scores(rows, offsets), kind="stable").tolist()
                held = ((x, tokens[(offsets == x) & (tokens != NONE)]) for x in order)
                table.append((value, next((x for x, own in held if len(set(own)) > 1), order[0])))
            yield Pointed(by, tuple(table), anchor)

    def _repointed(self, read: Pointed, cost: Cost) -> Pointed:
        """With the best place for each value in turn: of all, or in a long table of the nearest."""
        offsets = self._offsets[read.anchor]
        every = len(read.offsets) * len(offsets) <= _MOST_REPOINTED
        for value, offset in read.offsets:
            tried = [offset, *(offsets if every else (max(offset - 1, 0), offset + 1))]
            tables = (dict(read.offsets) | {value: other} for other in tried)
            read = min((replace(read, offsets=tuple(x.items())) for x in tables), key=cost)
        return read


def _attention_by_offset(attention: Attention, rows: Values, offsets: np.ndarray) -> np.ndarray:
    return np.bincount(offsets.ravel(), attention[:, rows].ravel())


def _summaries(mark: AnyStep) -> tuple[Summary, ...]:
    """Those that seeds have. The rest are reached by changing one."""
    match mark:
        case Among(after=int()):
            return "any", "count"
        case Outnumber():
            return ("last",)
        case Among(back=1) | Matches(key=Earlier(back=1 | 2)):
            return "first", "last"
        case Among(tokens=(_,)) | Matches(sign="=="):
            return tuple(x for x in _OF_MARKS if x not in ("first", "last"))
        case Among():
            return "any", "count", "first", "last", *_OF_TOKENS[:3]
    return "any", "count", "first", "last"
