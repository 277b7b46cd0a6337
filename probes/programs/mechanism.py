"""Which parts hold each variable, and whether setting it there does what it does in the program.

To set a variable, its parts get their output from a *donor*: a prompt on which the variable has
another value. To find the parts that it passes through, the other variables are kept the same. To
test them, the others are left free: with such donors, any part that carries the answer would pass.
"""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
from jaxtyping import Bool
from numpy.random import Generator

from probes.graph.sites import EMBEDDING, Component
from probes.programs.answers import Program, direct_inputs, entries, variables
from probes.programs.network import Network, Spots, Swap
from probes.programs.prompts import Prompts, Values, cells
from probes.programs.steps import CURRENT, Again, AnyStep, Step, with_inputs
from probes.programs.tree import fit_tree
from probes.results.program import Holding
from probes.stats.estimates import Rate
from probes.stats.statistics import proportion

_TRIED, _TOLERANCE, _SPLIT_TOLERANCE = 1024, 0.02, 0.1
_FOUND, _OWN_LINE = 0.1, 0.8
"""How much better than no part a step's parts must do; and how well, if it is not a read."""

Holders = dict[Step, list[Component]]
Pairs = Bool[np.ndarray, "base donor"]


class _Swaps:
    """Prompts in which a step is set, and what the program then answers."""

    def __init__(
        self, network: Network, program: Program, step: Step, bases: Prompts, donors: Prompts
    ) -> None:
        self.bases, self.donors, self._network = bases, donors, network
        self._altered = _with_set(bases, step, donors)
        self.expected = self._altered.of(program)
        self.changed = self.expected != bases.of(program)
        into: Spots = bases.last, bases.rows
        out_of: Spots = donors.last, donors.rows
        if step.role == "mark":
            into = out_of = np.nonzero(bases.places < bases.last)
        self._swap = Swap(network.run(donors), into, out_of)
        self._answers: dict[frozenset[Component], Values] = {}

    def answers(self, parts: Collection[Component]) -> Values:
        if (key := frozenset(parts)) not in self._answers:
            prompts = self._altered if EMBEDDING in parts else self.bases
            self._answers[key] = self._network.run(prompts, self._swap, parts).answers
        return self._answers[key]

    def outcomes(self, parts: Collection[Component]) -> list[Bool[np.ndarray, "swap"]]:
        """Whether the model answers as the program: where that changes, and where it does not."""
        agrees = self.answers(parts) == self.expected
        return [agrees[self.changed], agrees[~self.changed]]

    def score(self, parts: Collection[Component]) -> float:
        return float(np.mean([each.mean() for each in self.outcomes(parts) if len(each)]))


def _with_set(bases: Prompts, step: Step, donors: Prompts) -> Prompts:
    """A mark is set at all tokens before the last, and any other step at the last."""
    if step == CURRENT:
        return Prompts(
            bases.alphabet, np.where(bases.places == bases.last, donors.of(step), bases.tokens)
        )
    altered, values = bases[:], donors.of(step)
    if step.role == "mark":
        values = np.where(bases.places < bases.last, values, bases.of(step))
    altered.fixed[step] = values
    return altered


class Mechanism:
    """The even rows of the prompts choose the parts, and the odd rows test them."""

    def __init__(self, network: Network, prompts: Prompts, answers: Values, rng: Generator) -> None:
        self._network, self._prompts, self._answers, self._rng = network, prompts, answers, rng
        self._count = network.rows_at_once(prompts)

    def holders(self, program: Program, known: Holders | None = None) -> Holders:
        """For each step that is a variable, and last for the answer. A list may be empty."""
        found, known = Holders(), {CURRENT: [EMBEDDING], **(known or {})}
        for step in [*variables(program), program]:
            parts, score = known.get(step, []), 1.0
            if step not in known:
                inputs = [part for each in with_inputs([step]) for part in found.get(each, ())]
                parts, score = self._located(program, step, max(inputs, default=EMBEDDING))
            if step.role == "read" or step == program or (parts and score >= _OWN_LINE):
                found[step] = parts
        return found

    def tested(self, program: Program, holders: Holders, disputed: Prompts) -> dict[Step, Holding]:
        """`disputed` are prompts on which program and model disagree."""
        found = {}
        for step, parts in holders.items():
            swaps = self._swaps(program, step, testing=True) if parts else None
            outcomes = swaps.outcomes(parts) if swaps else [np.zeros(0)] * 2
            changes, stays = (proportion(each) if len(each) else None for each in outcomes)
            mends = self._mends(program, step, parts, disputed) if len(disputed) else None
            found[step] = Holding(parts=parts, changes=changes, stays=stays, mends=mends)
        return found

    def _mends(
        self, program: Program, step: Step, parts: Sequence[Component], disputed: Prompts
    ) -> Rate | None:
        """How often the model comes to agree, if the parts are set to the program's own value.

        A donor has another answer if any has, so that parts which only pass one on mend nothing.
        """
        if not parts or step == CURRENT or step.role == "mark":
            return None
        pool, bases = self._prompts, disputed[: self._count]
        allowed = (bases.of(step)[:, None] == pool.of(step)) & (self._answers == pool.of(program))
        bases, donors = self._paired(bases, allowed, [bases.of(program)[:, None] != self._answers])
        if not len(bases):
            return None
        swaps = _Swaps(self._network, program, step, bases, donors)
        return proportion(swaps.answers(parts) == swaps.expected)

    def with_rereads(self, program: Program, holders: Holders) -> tuple[Program, Holders]:
        """Heads of two layers may read the same thing, each for its own cases. If the swaps bear
        that out, each gets a variable, and the program says which of them counts when."""
        direct = direct_inputs(program)
        for step in direct:
            parts = holders.get(step, [])
            early = [part for part in parts if part.layer == parts[0].layer]
            used = any(step in with_inputs(other.inputs) for other in direct)
            if step.role != "read" or early == parts or used:
                continue
            copies: Holders = {step: early, Again(step): parts[len(early) :]}
            if not (swaps := self._swaps(program, step)):
                continue
            split = self._fitted_to(swaps, program, step, copies)
            if entries(split) > entries(program):  # they share the work, and not by cases
                continue
            trials = [(self._swaps(split, copy), own) for copy, own in copies.items()]
            least = swaps.score(parts) - _SPLIT_TOLERANCE
            if all(trial and trial.score(own) >= least for trial, own in trials):
                return split, self.holders(split, holders | copies)
        return program, holders

    def _fitted_to(
        self, swaps: _Swaps, program: Program, step: AnyStep, copies: Holders
    ) -> Program:
        """A program that gives the same answers, and the model's where one copy alone is set."""
        again = Again(step)
        own, prompts = self._prompts, self._prompts + swaps.bases + swaps.bases
        usual, given = swaps.bases.of(step), swaps.donors.of(step)
        prompts.fixed[step] = np.concatenate([own.of(step), given, usual])
        prompts.fixed[again] = np.concatenate([own.of(step), usual, given])
        answers = np.concatenate([own.of(program), *map(swaps.answers, copies.values())])
        return fit_tree(prompts, [*direct_inputs(program), again], answers)

    def _located(
        self, program: Program, step: Step, after: Component
    ) -> tuple[list[Component], float]:
        """Start from the first whole group that does as well as any, and drop what it can spare."""
        if not (swaps := self._swaps(program, step)) or not (groups := self._groups(step, after)):
            return [], 0
        best = max(map(swaps.score, groups))
        parts = next(group for group in groups if swaps.score(group) >= best - _TOLERANCE)
        least = swaps.score([]) + _FOUND
        for part in sorted(parts, key=lambda part: (swaps.score([part]), -part.layer)):
            fewer = [other for other in parts if other != part]
            if part.kind == "mlp" and step.role != "mark" and swaps.score([part]) >= least:
                continue  # the heads that it reads would do without it, but it does the step
            if (score := swaps.score(fewer)) >= best - _TOLERANCE:
                parts, best = fewer, max(best, score)
        score = swaps.score(parts)
        return (parts if score >= least else []), score

    def _groups(self, step: Step, after: Component) -> list[list[Component]]:
        """Where a step could be, the likeliest first. `after` holds the last of its inputs."""
        parts, layers = self._network.parts, range(self._network.layers)
        heads, mlps = ([x for x in parts if x.kind == kind] for kind in ("head", "mlp"))
        if step.role == "read":
            kinds = [heads]
        elif step.role == "mark":
            kinds, layers = [heads, mlps, parts], layers[:-1]
        else:
            kinds = [[x for x in kind if x.layer >= after.layer] for kind in (mlps, parts)]
            kinds += [parts]
        groups = ([x for x in kind if x.layer <= layer] for kind in kinds for layer in layers)
        return [group for group in groups if group]

    def _swaps(self, program: Program, step: Step, testing: bool = False) -> _Swaps | None:
        """None if no swap changes the program's answer.

        As far as can be, it changes in half. In a test, half of each expect an answer that is not
        the donor's own.
        """
        pool = self._prompts
        bases = pool[self._rng.permutation(pool.rows[int(testing) :: 2])[:_TRIED]]
        if step.role == "mark":
            pattern = cells([*(pool + bases).of(step)], len(pool) + len(bases))
            allowed = pattern[len(pool) :, None] != pattern[: len(pool)]
            allowed &= bases.last[:, None] == pool.last
        else:
            allowed = bases.of(step)[:, None] != pool.of(step)
        others = [] if testing or step == program else _other_reads(program, step)
        alike = (bases.of(other)[:, None] == pool.of(other) for other in others)
        bases, donors = self._paired(bases, allowed, alike)
        if not len(bases):
            return None
        expected = _with_set(bases, step, donors).of(program)
        if not (changed := expected != bases.of(program)).any():
            return None
        kinds = changed + 2 * (testing & (expected != donors.of(program)))
        kept = _in_turn(kinds)[: self._count if testing else self._count // 2]
        return _Swaps(self._network, program, step, bases[kept], donors[kept])

    def _paired(
        self, bases: Prompts, allowed: Pairs, wishes: Iterable[Pairs]
    ) -> tuple[Prompts, Prompts]:
        """The bases that have an allowed donor, and for each a donor that meets the most wishes.

        Among those, it is one of the same length if there is any.
        """
        pool = self._prompts
        merit = self._rng.random(allowed.shape, np.float32) + 1
        merit += bases.last[:, None] == pool.last
        for wish in wishes:
            merit += np.float32(2) * wish
        having = np.flatnonzero(allowed.any(1))
        return bases[having], pool[(merit * allowed).argmax(1)[having]]


def _other_reads(program: Program, step: Step) -> list[Step]:
    """The reads that do not depend on the step."""
    return [x for x in variables(program) if x.role == "read" and step not in with_inputs([x])]


def _in_turn(kinds: Values) -> Values:
    """The rows in an order that takes one of each kind in turn."""
    turn = np.zeros(len(kinds), int)
    for kind in np.unique(kinds):
        turn[kinds == kind] = np.arange((kinds == kind).sum())
    return np.argsort(turn, kind="stable")
