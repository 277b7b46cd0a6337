"""Answer sets and answers of several tokens, as rows that an engine can score.

A side's score is the log of its answers' total probability, and an answer's probability is the
product over its tokens. A choice's logit difference is its right side's score minus its wrong
side's. For one token on each side, that is the plain difference of two logits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import logsumexp

from circuits.tasks.examples import VOCABULARY, Example, Target
from probes.engine.batches import target_offsets
from probes.engine.scores import Scores

Slots = list[int]
"""Targets whose values add up to one term."""


@dataclass
class _Terms:
    right: list[Slots] = field(default_factory=list)
    wrong: list[Slots] = field(default_factory=list)
    """Empty where the one right term is already a difference."""


class Branches:
    def __init__(self, examples: Sequence[Example]) -> None:
        self.rows: list[Example] = []
        self.owners: list[int] = []
        """The example that each row comes from."""
        self._offsets, self._slots = target_offsets(examples), 0
        self._terms: list[list[_Terms]] = []
        for owner, example in enumerate(examples):
            if example.choices:
                self._terms.append(self._branch(owner, example))
            else:
                self._terms += [[_Terms([[slot]])] for slot in self._add(owner, example)]

    def combine(self, scores: Scores) -> Scores:
        """From the rows' scores to the examples'. Several choices get their mean."""

        def side(terms: list[Slots]) -> np.ndarray | float:
            sums = [scores.logit_difference[..., slots].sum(-1) for slots in terms]
            return logsumexp(sums, 0) if len(sums) > 1 else sum(sums)

        margins, hits, firsts = [], [], []
        for choices in self._terms:
            margins.append(np.mean([side(each.right) - side(each.wrong) for each in choices], 0))
            answers = [slots for each in choices for slots in each.right]
            hits.append(np.any([scores.hit[..., slots].all(-1) for slots in answers], 0))
            firsts.append(answers[0][0])
        predicted = scores.predicted[..., firsts]
        return Scores(np.stack(margins, -1), predicted, np.stack(hits, -1), self._offsets)

    def _branch(self, owner: int, example: Example) -> list[_Terms]:
        prompt, query = example.tokens, len(example.tokens) - 1
        short = [c for c in example.choices if all(len(a) == 1 for side in c for a in side)]
        # With one token to every answer, the softmax's normaliser cancels and one row serves all.
        targets = tuple(_target(query, *map(_firsts, choice)) for choice in short)
        slots = self._add(owner, Example(prompt, targets)) if short else []
        terms = [_Terms([[slot]]) for slot in slots]
        for choice in (c for c in example.choices if c not in short):
            terms.append(_Terms(*(self._side(owner, prompt, side) for side in choice)))
        return terms

    def _side(
        self, owner: int, prompt: tuple[int, ...], answers: Sequence[tuple[int, ...]]
    ) -> list[Slots]:
        query, rows = len(prompt) - 1, []
        if singles := [answer[0] for answer in answers if len(answer) == 1]:
            rows.append(Example(prompt, (_target(query, singles, [VOCABULARY]),)))
        for answer in (answer for answer in answers if len(answer) > 1):
            targets = tuple(Target(query + i, token, VOCABULARY) for i, token in enumerate(answer))
            rows.append(Example(prompt + answer[:-1], targets, continuation=len(answer) - 1))
        return [self._add(owner, row) for row in rows]

    def _add(self, owner: int, row: Example) -> Slots:
        self.rows.append(row)
        self.owners.append(owner)
        self._slots += len(row.targets)
        return list(range(self._slots - len(row.targets), self._slots))


def _firsts(answers: Sequence[tuple[int, ...]]) -> list[int]:
    return [answer[0] for answer in answers]


def _target(query: int, right: list[int], wrong: list[int]) -> Target:
    return Target(query, right[0], wrong[0], also_right=(*right[1:],), also_wrong=(*wrong[1:],))
