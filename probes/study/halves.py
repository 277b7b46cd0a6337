"""The examples that choose a circuit, and those that test it. No prompt is among both."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Self

from circuits.pairs.task import PairTask
from circuits.support.errors import InputError
from circuits.tasks.encoding import Encoding
from circuits.tasks.examples import Example
from probes.results.circuit import Split
from probes.study.study import Study

Prompts = frozenset[str]
"""Digests of prompts' texts."""
LEAST_ON_A_SIDE = 2


@dataclass(frozen=True)
class Halves:
    """Of the examples that one ablation runs on, by their indices."""

    choosing: list[int]
    judged: list[int]
    seen: Prompts | None
    """Every prompt that had a say in the circuit. None if any may have."""

    @classmethod
    def at_random(cls, study: Study, method: str, most: int | None = None) -> Self:
        """Half of the distinct prompts choose, but no more than `most`."""
        cleans, prompts = _prompts(study, method)
        groups = _observations(study, method)
        if len(groups) < 2 * LEAST_ON_A_SIDE:
            raise InputError(
                f"a circuit needs {2 * LEAST_ON_A_SIDE} distinct prompts or more, "
                f"and there are {len(groups)}"
            )
        # Observations that share a prompt stand together in the line, so that few straddle the cut.
        chains = _chains([_union(prompts, rows) for rows in groups])
        order = study.rng("circuit/halves").permutation(len(chains))
        line = [groups[group] for chain in (*order[::2], *order[1::2]) for group in chains[chain]]
        cut = min((len(line) + 1) // 2, most or len(line))
        sides = [sorted(row for rows in part for row in rows) for part in (line[:cut], line[cut:])]
        choosing, judged = _without_shared_prompts(sides, cleans, prompts)
        if min(len({cleans[row] for row in side}) for side in (choosing, judged)) < LEAST_ON_A_SIDE:
            raise InputError(
                "so many pairs share a prompt that none can be held out from the search; "
                "give each pair a clean and a corrupt prompt of its own"
            )
        return cls(choosing, judged, _union(prompts, choosing))

    @classmethod
    def for_stored(cls, study: Study, method: str, seen: Prompts | None) -> Self:
        """For a circuit that `seen` chose earlier: every other example judges it."""
        cleans, _ = _prompts(study, method)
        judged = unseen_rows(study, method, seen, range(len(cleans)))
        if len({cleans[row] for row in judged}) < LEAST_ON_A_SIDE:
            raise InputError(
                f"fewer than {LEAST_ON_A_SIDE} of these prompts had no say in the circuit, so it "
                "cannot be judged on them; give other prompts, or more --examples"
            )
        return cls([], judged, seen)

    def record(self, study: Study) -> Split:
        left_out = set(range(study.count)) - {*self.choosing, *self.judged}
        chose, judged, neither = (
            _numbers(study, side) for side in (self.choosing, self.judged, left_out)
        )
        return Split(chose=chose, judged=judged, left_out=neither, held_out=self.seen is not None)


def unseen_rows(study: Study, method: str, seen: Prompts | None, rows: Iterable[int]) -> list[int]:
    """Those of these examples, as `method` runs them, that have none of the `seen` prompts."""
    _, prompts = _prompts(study, method)
    return [row for row in rows if prompts[row].isdisjoint(seen or ())]


def _numbers(study: Study, rows: Iterable[int]) -> list[int]:
    return study.task.row_numbers(rows) if isinstance(study.task, PairTask) else sorted(rows)


def _prompts(study: Study, method: str) -> tuple[list[Prompts], list[Prompts]]:
    """For each example: its clean prompts, and those together with its corrupt ones."""
    encoding, pairs = study.task.encoding, study.first_family
    if method != "corrupt" and not isinstance(study.task, PairTask):
        cleans = [_digests(example, encoding) for example in study.examples]
        return cleans, cleans
    cleans = [_digests(example, encoding) for example in pairs.clean]
    corrupts = [_digests(example, encoding) for example in pairs.corrupt]
    return cleans, [clean | corrupt for clean, corrupt in zip(cleans, corrupts, strict=True)]


def _digests(example: Example, encoding: Encoding) -> Prompts:
    """Of the text up to each scored position. Neither `--bos` nor `--chat` makes a prompt new."""
    texts = (encoding.written(example.prompt[: each.query + 1]) for each in example.targets)
    return frozenset(hashlib.sha256(ascii(text).encode()).hexdigest()[:12] for text in texts)


def _observations(study: Study, method: str) -> list[list[int]]:
    """The examples in groups that count once, in the order in which they come."""
    units = study.first_family.units if method == "corrupt" else study.units
    groups = defaultdict(list)
    for row, unit in enumerate(units.labels):
        groups[unit].append(row)
    return list(groups.values())


def _chains(prompts: Sequence[Prompts]) -> list[list[int]]:
    """The sets of indices that shared prompts link, each with its neighbours close together."""
    users = defaultdict(list)
    for index, own in enumerate(prompts):
        for prompt in own:
            users[prompt].append(index)
    chains, placed = [], set[int]()
    for start in (index for index in range(len(prompts)) if index not in placed):
        chain = [start]
        placed.add(start)
        for index in chain:  # which grows
            linked = {other for prompt in prompts[index] for other in users.pop(prompt, ())}
            chain += sorted(linked - placed)
            placed |= linked
        chains.append(chain)
    return chains


def _without_shared_prompts(
    sides: Sequence[list[int]], cleans: Sequence[Prompts], prompts: Sequence[Prompts]
) -> list[list[int]]:
    """A prompt that both sides use goes to the one where it is clean, or else to each in turn."""
    as_clean, turns = [_union(cleans, side) for side in sides], cycle((0, 1))
    barred: list[set[str]] = [set(), set()]
    for prompt in sorted(_union(prompts, sides[0]) & _union(prompts, sides[1])):
        first, second = (prompt in own for own in as_clean)
        barred[next(turns) if first == second else first].add(prompt)
    return [
        [row for row in side if prompts[row].isdisjoint(others)]
        for side, others in zip(sides, barred, strict=True)
    ]


def _union(prompts: Sequence[Prompts], rows: Iterable[int]) -> Prompts:
    return frozenset().union(*(prompts[row] for row in rows))
