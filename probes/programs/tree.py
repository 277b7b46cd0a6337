"""Fit a program's last step: the shortest tests and tables that give the model's answers.

It is a decision tree whose leaves may copy a variable or look one up, which a library's cannot.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, permutations
from math import log2

import numpy as np
from scipy.special import xlogy

from probes.programs.answers import ENTRY_BITS, Branch, Constant, Copied, Program, Table, Test
from probes.programs.answers import entries as entries_of
from probes.programs.prompts import Prompts, Values, cells
from probes.programs.source import fits
from probes.programs.steps import AnyStep, Combined

_MOST_SPLITS, _MOST_TESTED_VALUES, _MOST_SUMS = 60, 32, 4
_EXACT, _WRONG_BITS = 1e6, 4.0
"""What a wrong answer costs, in the tree that must have none and in one that may."""
_LEAST_WEIGHT = 4096
"""Few prompts count as this many, so that a split is still chosen by the answers that it mends."""
_PROMPTS_FOR_A_CASE, _ALWAYS_CASES = 16, 12
"""A program with more cases than this allows would be a table of whole prompts."""


@dataclass
class _Node:
    rows: Values
    leaves: list[tuple[Program, float]]
    """Each way to end here, and how many answers it gets wrong."""
    split: "tuple[Test, _Node, _Node] | None" = None

    @property
    def wrong(self) -> float:
        return min(wrong for _, wrong in self.leaves)

    def pruned(self, wrong_bits: float) -> tuple[Program, float]:
        """The cheapest program from here on, and its cost."""
        ways = [(leaf, leaf.bits + wrong_bits * wrong) for leaf, wrong in self.leaves]
        if self.split:
            test, *sides = self.split
            (yes, yes_bits), (no, no_bits) = (side.pruned(wrong_bits) for side in sides)
            ways.append((Branch(test, yes, no), test.bits + yes_bits + no_bits))
        return min(ways, key=lambda way: way[1])


def fit_tree(prompts: Prompts, steps: Sequence[AnyStep], answers: Values) -> Program:
    """One that is exact, if there is a short one. Otherwise each test must pay for its length."""
    root = _Grower(prompts, steps, answers).grown()
    most = max(len(prompts) // _PROMPTS_FOR_A_CASE, _ALWAYS_CASES)

    def short(program: Program) -> bool:
        return entries_of(program) <= most and fits(program, prompts.alphabet)

    program, bits = root.pruned(_EXACT)
    if bits < _EXACT and short(program):
        return program
    wrong_bits = _WRONG_BITS
    while not short(program := root.pruned(wrong_bits)[0]) and not isinstance(program, Constant):
        wrong_bits /= 2
    return program


class _Grower:
    """It works on one row for each distinct set of values and answer, with a weight."""

    def __init__(self, prompts: Prompts, steps: Sequence[AnyStep], answers: Values) -> None:
        distinct = cells([*map(prompts.of, steps), answers], len(prompts))
        _, self._kept, self._weights = np.unique(distinct, return_index=True, return_counts=True)
        self._prompts, self._scale = prompts, max(_LEAST_WEIGHT / len(prompts), 1)
        self._tokens, self._answers = np.unique(answers[self._kept], return_inverse=True)
        self._columns = {x: np.unique(self._of(x), return_inverse=True) for x in steps}
        copies = [Copied(x) for x in steps if x.gives != "flag"]
        copies += [Copied(x, len(self._tokens)) for x in steps if x.gives == "number"]
        sums = sorted(self._sums(steps), key=lambda x: (prompts.of(x) != answers).sum())
        copies += sums[:_MOST_SUMS]
        misses = {x: self._of(x) != answers[self._kept] for x in copies}
        self._copies = {
            x: missed * self._weights for x, missed in misses.items() if not missed.all()
        }
        self._tests = {test: self._of(test) for test in self._every_test(steps)}

    def _of(self, step: AnyStep | Program | Test) -> np.ndarray:
        return self._prompts.of(step)[self._kept]

    def _sums(self, steps: Sequence[AnyStep]) -> Iterator[Copied]:
        """Arithmetic that may be the answer in some cases only, as after an operator's symbol."""
        numeric = [x for x in steps if x.gives != "flag" and self._prompts.is_numeric(x)]
        for pair in permutations(numeric, 2):
            for sign in "+-*" if steps.index(pair[0]) < steps.index(pair[1]) else "-":
                yield from (Copied(Combined(sign, *pair), x) for x in (None, len(self._tokens)))

    def grown(self) -> _Node:
        """The node with the most wrong answers is split first."""
        waiting = [root := self._node(np.arange(len(self._kept)))]
        for _ in range(_MOST_SPLITS):
            waiting = sorted((node for node in waiting if node.wrong), key=lambda node: node.wrong)
            if not waiting:
                break
            node = waiting.pop()
            splits: dict[bytes, tuple[Test, Values, Values]] = {}
            for test, passes in self._tests.items():
                if 0 < (passed := passes[node.rows]).sum() < len(node.rows):
                    splits.setdefault(
                        passed.tobytes(), (test, node.rows[passed], node.rows[~passed])
                    )
            if splits:
                test, *sides = min(splits.values(), key=lambda x: self._split_bits(*x))
                yes, no = map(self._node, sides)
                node.split = test, yes, no
                waiting += yes, no
        return root

    def _every_test(self, steps: Sequence[AnyStep]) -> Iterator[Test]:
        """The simplest first, since the first of those that split alike is kept."""
        for step, (values, _) in self._columns.items():
            if step.gives == "flag":
                yield Test(step, (1,))
                continue
            every = -(-len(values) // _MOST_TESTED_VALUES)
            yield from (Test(step, (value,)) for value in values[::every].tolist())
            if self._prompts.is_numeric(step):
                numbers = np.unique(self._prompts.number(step)).tolist()
                yield from (Test(step, limit=limit) for limit in numbers[1:-2:every])
            usual = self._counts(step, np.arange(len(self._kept))).argmax(1)
            yield from (Test(step, tuple(values[usual == x].tolist())) for x in np.unique(usual))
        for sign, pairs in (("==", combinations(steps, 2)), ("<", permutations(steps, 2))):
            alike = (pair for pair in pairs if pair[0].gives == pair[1].gives != "flag")
            yield from (Test(Combined(sign, *pair), (1,)) for pair in alike)

    def _counts(self, step: AnyStep, rows: Values) -> np.ndarray:
        """By the step's value and the answer."""
        (values, codes), kinds = self._columns[step], len(self._tokens)
        joint = codes[rows] * kinds + self._answers[rows]
        return np.bincount(joint, self._weights[rows], len(values) * kinds).reshape(-1, kinds)

    def _node(self, rows: Values) -> _Node:
        totals = np.bincount(self._answers[rows], self._weights[rows])
        constant = Constant(int(self._tokens[totals.argmax()]))
        leaves: list[tuple[Program, float]] = [(constant, totals.sum() - totals.max())]
        leaves += [(copy, misses[rows].sum()) for copy, misses in self._copies.items()]
        for step, (values, _) in self._columns.items():
            counts = self._counts(step, rows)
            seen = counts.any(1)
            given = self._tokens[counts.argmax(1)][seen]
            otherwise = int(np.bincount(given).argmax())
            pairs = zip(values[seen].tolist(), given.tolist(), strict=True)
            if entries := tuple(pair for pair in pairs if pair[1] != otherwise):
                leaves.append((Table(step, entries, otherwise), totals.sum() - counts.max(1).sum()))
        return _Node(rows, leaves)

    def _split_bits(self, test: Test, yes: Values, no: Values) -> float:
        return test.bits + self._leaf_bits(yes) + self._leaf_bits(no)

    def _leaf_bits(self, rows: Values) -> float:
        """The length of the best leaf, and of what it leaves unsaid about the answers."""
        totals = np.bincount(self._answers[rows], self._weights[rows])
        ways = [ENTRY_BITS + self._scale * _entropy(totals)]
        for copy, misses in self._copies.items():
            wrong = misses[rows].sum()
            unsaid = _entropy(np.array([wrong, totals.sum() - wrong]))
            ways.append(copy.bits + self._scale * (unsaid + wrong * log2(len(self._tokens))))
        for step in self._columns:
            counts = self._counts(step, rows)
            ways.append(ENTRY_BITS * counts.any(1).sum() + self._scale * _entropy(counts))
        return min(ways)


def _entropy(counts: np.ndarray) -> float:
    """The bits that it takes to give each case's column, if its row is known."""
    totals = counts.sum(-1)
    return float(xlogy(totals, totals).sum() - xlogy(counts, counts).sum()) / np.log(2)
