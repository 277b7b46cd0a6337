"""Choose a program's variables. This sees the heads' outputs and the model's answers, and no task.

Each head proposes the reads that explain what it writes. The search then takes those which say the
most about the answers for their length, and changes, joins and adds to them while that helps.
"""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from itertools import combinations, permutations
from math import log, log2

import numpy as np
from scipy.special import gammaln

from probes.graph.sites import Component
from probes.programs.answers import Program, direct_inputs, length
from probes.programs.candidates import Candidates, Cost
from probes.programs.network import HeadView
from probes.programs.prompts import Prompts, Values, cells, refined
from probes.programs.steps import CURRENT, AnyStep, At, Combined, Pointed, Scan, Step, with_inputs
from probes.programs.tree import fit_tree

_READS_OF_A_HEAD, _DIRECTIONS, _LEAST_GAIN, _SHARE_FOR_A_BIT = 3, 6, 0.04, 2e-4
_MOST_VARIABLES, _MOST_JOINED, _MOST_QUERIES = 8, 20, 6
_UNPROPOSED_BITS = 16
"""The surcharge on a read of tokens that no head proposed to read."""
_INEXACT_BITS = 250
"""How much longer a program may get in order to be exact: some ten lines and two reads."""
_INSISTING = 32
"""How often each answer counts in the second search, which is for rules with few cases."""


def proposals(
    prompts: Prompts, candidates: Candidates, heads: Mapping[Component, HeadView]
) -> list[AnyStep]:
    """A head's query may hold the last token, or what a head of an earlier layer has read."""
    proposed: dict[AnyStep, int] = {CURRENT: -1} if np.ptp(prompts.of(CURRENT)) else {}
    for head, view in heads.items():
        known = [read for read, layer in proposed.items() if layer < head.layer][:_MOST_QUERIES]
        for read in (
            *_reads_of(prompts, candidates, view, known),
            *candidates.looked_at(view.attention),
        ):
            proposed.setdefault(read, head.layer)
    return [*proposed]


def _reads_of(
    prompts: Prompts, candidates: Candidates, head: HeadView, known: Sequence[AnyStep]
) -> Iterator[AnyStep]:
    """One by one, those that explain the most of the variance of what the head writes."""
    writes, groups = head.writes.astype(np.float64), cells([prompts.last], len(prompts))
    size = np.square(writes).sum()
    writes -= np.stack([np.bincount(groups, x) / np.bincount(groups) for x in writes.T], 1)[groups]
    directions = np.linalg.eigh(writes.T @ writes).eigenvectors[:, -_DIRECTIONS:]
    columns = np.ascontiguousarray((writes @ directions).T)
    total, groups = np.square(columns).sum(), cells([prompts.of(CURRENT)], len(prompts))

    def left(groups: Values) -> float:
        """The variance within the groups. It is an unbiased one, so more groups are no gain."""
        counts = np.bincount(groups)
        if (free := len(groups) - np.count_nonzero(counts)) < len(groups) / 2:
            return np.inf
        between = (sum(np.bincount(groups, x) ** 2 for x in columns) / counts.clip(1)).sum()
        return float(total - between) / free

    def cost(read: AnyStep) -> float:
        bits = sum(step.bits for step in with_inputs([read]))
        return left(refined(groups, prompts.of(read))) / whole + _SHARE_FOR_A_BIT * bits

    if not 1e-8 * size / len(prompts) < (whole := left(groups)) < np.inf:
        return
    for _ in range(_READS_OF_A_HEAD):
        if (before := left(groups) / whole) < _LEAST_GAIN:
            return
        if before - cost(read := candidates.for_head(cost, known, head.attention)) < _LEAST_GAIN:
            return
        groups = cells([groups, prompts.of(read)], len(prompts))
        yield read


def best_program(
    prompts: Prompts, answers: Values, candidates: Candidates, proposed: Sequence[AnyStep]
) -> Program:
    def fitted(steps: Sequence[AnyStep]) -> Program:
        return fit_tree(prompts, [_upright(step, prompts) for step in steps], answers)

    search = _Search(prompts, answers, candidates, proposed, 1)
    sets = [*dict.fromkeys(tuple(search.improved(start)) for start in search.starts())]
    if len(places := candidates.places()) <= _MOST_VARIABLES:  # tests may compare a few directly
        sets.append(tuple(places))
    programs = [*map(fitted, sets)]
    if not any((prompts.of(program) == answers).all() for program in programs):
        insisting = _Search(prompts, answers, candidates, proposed, _INSISTING)
        for steps in (sets[0], insisting.improved([*sets[0]])):
            programs.append(fitted([*dict.fromkeys([*steps, *_already_read(steps)])]))

    def cost(program: Program) -> float:
        wrong = int((prompts.of(program) != answers).sum())
        surcharge = _surcharge(with_inputs([program]), {*map(_reach, proposed)})
        return rank(program, wrong, len(prompts)) + surcharge

    return min(programs, key=cost)


def adjusted(
    program: Program,
    prompts: Prompts,
    answers: Values,
    candidates: Candidates,
    proposed: Sequence[AnyStep],
) -> Program:
    """With other reads but no more of them, which would go to fit a model's stray mistakes."""
    steps = _Search(prompts, answers, candidates, proposed, 1).improved(direct_inputs(program), 0)
    return fit_tree(prompts, [_upright(step, prompts) for step in steps], answers)


def _already_read(steps: Sequence[AnyStep]) -> list[AnyStep]:
    """What these are computed from, which an exception can test at no further cost."""
    return [step for step in with_inputs(steps) if isinstance(step, At | Pointed | Scan)]


def _upright(step: AnyStep, prompts: Prompts) -> AnyStep:
    """A difference says as much either way round, and reads better where it is positive."""
    if isinstance(step, Combined) and step.sign == "-" and prompts.of(step).mean() < 0:
        return Combined("-", step.right, step.left)
    return step


def rank(program: Program, wrong: int, among: int) -> float:
    """The lower the better: its length, with that of a list of its exceptions."""
    exceptions = _INEXACT_BITS + wrong * (2 + log2(among / wrong)) if wrong else 0
    return length(program) + exceptions


def _surcharge(steps: Sequence[Step], proposed: Collection[Hashable]) -> float:
    """`proposed` holds the `_reach` of each proposal."""
    return _UNPROPOSED_BITS * sum(x.role == "read" and _reach(x) not in proposed for x in steps)


def _reach(read: Step) -> Hashable:
    """A head that proposes one summary of a window speaks for the others too."""
    return (read.start, read.stop, read.stride) if isinstance(read, Scan) else read


class _Search:
    """A set of variables costs its own length, and that of the answers to one who knows them."""

    def __init__(
        self,
        prompts: Prompts,
        answers: Values,
        candidates: Candidates,
        proposed: Sequence[AnyStep],
        weight: int,
    ) -> None:
        self._prompts, self._candidates, self._proposed = prompts, candidates, proposed
        self._reaches, self._obvious = {*map(_reach, proposed)}, candidates.obvious()
        self._plain = [*dict.fromkeys([*proposed, *self._obvious, *candidates.places(), CURRENT])]
        self._ends: dict[frozenset[AnyStep], list[AnyStep]] = {}
        self._answers = cells([answers], len(prompts))
        self._kinds = int(self._answers.max()) + 1
        # The code of a Dirichlet prior that expects each cell of the table to have one answer.
        counts, prior = weight * np.arange(len(prompts) + 1), 0.2
        self._of_cell = (gammaln(counts + prior) - gammaln(prior)) / log(2)
        prior /= self._kinds
        self._of_answer = (gammaln(counts + prior) - gammaln(prior)) / log(2)

    def starts(self) -> list[list[AnyStep]]:
        """The best few proposals together, since no one variable says anything about an XOR; the
        best few plain reads and comparisons; and the best single read."""
        reads = self._proposed[:_MOST_JOINED]
        sets = [[*each] for size in range(4) for each in combinations(reads, size)]
        plain, built = [*self._plain, *self._joined(self._plain[:_MOST_JOINED])], list[AnyStep]()
        for _ in range(_MOST_VARIABLES):
            built = min([built, [*built, min(plain, key=self._cost_beside(built))]], key=self._cost)
        starts = [min([*sets, [*reads[:_MOST_VARIABLES]]], key=self._cost), built]
        return sorted([*starts, self._with_another([])], key=self._cost)

    def improved(self, chosen: list[AnyStep], most: int = _MOST_VARIABLES) -> list[AnyStep]:
        """It adds variables only while there are fewer than `most`."""
        while (visited := frozenset(chosen)) not in self._ends:
            best = min([chosen, *self._changes(chosen)], key=lambda x: round(self._cost(x), 3))
            if best == chosen and len(chosen) < most and not self._settles(chosen):
                best = min([chosen, self._with_another(chosen)], key=self._cost)
            if best == chosen:
                self._ends[visited] = chosen
            chosen = best
        return self._ends[visited]

    def _changes(self, chosen: list[AnyStep]) -> Iterator[list[AnyStep]]:
        for step in chosen:
            rest = [other for other in chosen if other != step]
            cost = self._cost_beside(rest)
            changed = self._candidates.improved(step, cost, self._known(rest))
            yield rest
            yield [*rest, min([changed, *self._plain], key=cost)]
        for pair in combinations(chosen, 2):
            rest = [other for other in chosen if other not in pair]
            yield [*rest, min(self._plain, key=self._cost_beside(rest))]
        for joined in self._joined(chosen):
            yield [*(step for step in chosen if step not in joined.inputs), joined]

    def _with_another(self, chosen: list[AnyStep]) -> list[AnyStep]:
        cost = self._cost_beside(chosen)
        joined = self._joined([*dict.fromkeys([*chosen, *self._plain])][:_MOST_JOINED])
        read = self._candidates.for_answers(cost, self._known(chosen), self._answers)
        return [*chosen, min([read, *self._proposed, *joined], key=cost)]

    def _joined(self, steps: Sequence[AnyStep]) -> Iterator[Combined]:
        numeric = [*filter(self._prompts.is_numeric, steps)]
        for sign, pairs in {
            "==": combinations(steps, 2),
            "<": permutations(steps, 2),
            "+": combinations(numeric, 2),
            "-": combinations(numeric, 2),
            "*": combinations(numeric, 2),
        }.items():
            yield from (Combined(sign, *pair) for pair in pairs if pair[0].gives == pair[1].gives)

    def _known(self, chosen: Sequence[AnyStep]) -> list[AnyStep]:
        """What a query may hold."""
        steps = dict.fromkeys([CURRENT, *chosen, *self._proposed[:_MOST_QUERIES], *self._obvious])
        return [step for step in steps if np.ptp(self._prompts.of(step))]

    def _cells(self, steps: Sequence[AnyStep]) -> Values:
        return cells([*map(self._prompts.of, steps)], len(self._prompts))

    def _settles(self, steps: Sequence[AnyStep]) -> bool:
        groups = self._cells(steps)
        return len(np.unique(refined(groups, self._answers))) == groups.max() + 1

    def _cost(self, steps: Sequence[AnyStep]) -> float:
        return self._length(with_inputs(steps)) + self._unsaid(self._cells(steps))

    def _cost_beside(self, steps: Sequence[AnyStep]) -> Cost:
        """What one more step costs, up to a constant."""
        groups, paid = self._cells(steps), set(with_inputs(steps))

        def cost(step: AnyStep) -> float:
            unpaid = [each for each in with_inputs([step]) if each not in paid]
            return self._length(unpaid) + self._unsaid(refined(groups, self._prompts.of(step)))

        return cost

    def _length(self, steps: Sequence[Step]) -> float:
        return sum(step.bits for step in steps) + _surcharge(steps, self._reaches)

    def _unsaid(self, groups: Values) -> float:
        joint = np.sort(groups * self._kinds + self._answers)
        in_cells, with_answers = _run_lengths(joint // self._kinds), _run_lengths(joint)
        bits = self._of_cell[in_cells].sum() - self._of_answer[with_answers].sum()
        return round(float(bits), 6)  # the order of a sum must not break a tie


def _run_lengths(ordered: Values) -> Values:
    ends = np.flatnonzero(ordered[1:] != ordered[:-1])
    return np.diff(np.concatenate([[-1], ends, [len(ordered) - 1]]))
