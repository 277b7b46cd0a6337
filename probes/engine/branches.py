"""Answer sets and answers of several tokens, as rows that an engine can read.

An engine reads one number for each target of a row: its *term*. An answer's log-probability is the
sum of its tokens' terms, and a side's is the log of its answers' total probability. The metric then
compares the right side with the wrong one. All of this is differentiable in the terms.

Answers that differ only in their last token share every term, the last being that of a set. So an
example takes a row for each way in which its answers begin, and not one for each answer.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuits.support.errors import InputError
from circuits.tasks.examples import VOCABULARY, Choice, Example, Target
from probes.engine.batches import target_offsets
from probes.engine.metrics import AnswerMetric, DistributionMetric, Metric
from probes.engine.scores import Scores

Slots = list[int]
"""The terms that add up to one answer, by their places among the targets of all the rows."""
Sides = tuple[list[Slots], list[Slots]]
"""The right answers and the wrong ones. If the one right term is already a difference of logits,
there are no wrong ones."""
Tokens = tuple[int, ...]
Term = tuple[Tokens, Tokens]
"""The tokens of an answer so far, and those of which any may come next."""


class Branches:
    def __init__(self, examples: Sequence[Example], metric: Metric) -> None:
        self.rows: list[Example] = []
        self.owners: list[int] = []
        """The example that each row comes from."""
        self._metric, self._offsets, self._slots = metric, target_offsets(examples), 0
        self._apart = isinstance(metric, AnswerMetric) and metric.needs_normaliser
        self._choices: list[list[Sides]] = []
        """For each target of the examples, the choices whose mean is its value."""
        self._unchanged = not self._apart and not any(example.choices for example in examples)
        if self._unchanged:
            self.rows, self.owners = list(examples), list(range(len(examples)))
            return
        for owner, example in enumerate(examples):
            if example.choices:
                self._choices.append(self._branch(owner, example))
            else:
                self._choices += [[sides] for sides in self._one_row(owner, example)]

    def values(self, terms: Float[Tensor, "*variant slot"]) -> Float[Tensor, "*variant target"]:
        """The metric at each target of the examples."""
        if self._unchanged:
            return terms
        if not isinstance(self._metric, AnswerMetric):
            return terms[..., self._first_slots()]
        sides = [side for choices in self._choices for each in choices for side in each]
        answers = [slots for side in sides for slots in side]
        by_answer = _sums(terms[..., [slot for slots in answers for slot in slots]], answers)
        by_side = _log_sum_exps(by_answer, sides)
        compared = self._metric.compare(by_side[..., 0::2], by_side[..., 1::2])
        return _sums(compared, self._choices) / torch.tensor([*map(len, self._choices)])

    def combine(self, scores: Scores) -> Scores:
        """From the rows' scores to the examples'."""
        if self._unchanged:
            return scores
        hits = [
            np.any([scores.hit[..., slots].all(-1) for right, _ in choices for slots in right], 0)
            for choices in self._choices
        ]
        values = self.values(torch.from_numpy(scores.by_target)).numpy()
        predicted = scores.predicted[..., self._first_slots()]
        return Scores(values, predicted, np.stack(hits, -1), self._offsets)

    def _first_slots(self) -> Slots:
        """For each target, a term that is read at its query."""
        return [choices[0][0][0][0] for choices in self._choices]

    def _branch(self, owner: int, example: Example) -> list[Sides]:
        if isinstance(self._metric, DistributionMetric) and self._metric.reads_answers:
            _require_one_token_answers(example.choices, self._metric.name)
        prompt, query = replace(example, choices=()), len(example.tokens) - 1
        short = [c for c in example.choices if all(len(a) == 1 for side in c for a in side)]
        # With one token to every answer, one row serves them all.
        targets = tuple(_target(query, *map(_first_tokens, choice)) for choice in short)
        found = self._one_row(owner, replace(prompt, targets=targets)) if short else []
        longer = [choice for choice in example.choices if choice not in short]
        return found + [self._by_stems(owner, prompt, choice) for choice in longer]

    def _one_row(self, owner: int, row: Example) -> list[Sides]:
        if not self._apart:  # the softmax's normaliser cancels
            return [([[slot]], []) for slot in self._add(owner, row)]
        targets = tuple(
            _target(target.query, side, [VOCABULARY])
            for target in row.targets
            for side in ([target.answer, *target.also_right], [target.rival, *target.also_wrong])
        )
        slots = self._add(owner, replace(row, targets=targets))
        return [([[slot]], [[slot + 1]]) for slot in slots[::2]]

    def _by_stems(self, owner: int, prompt: Example, choice: Choice) -> Sides:
        right, wrong = map(_terms_of, choice)
        # Whatever reads a row takes its first target to be at the end of the prompt.
        rows: dict[Tokens, dict[Term, None]] = {
            stem: {((), stem[:1]): None} for stem in choice.longest_stems
        }
        through = {stem[:end]: stem for stem in reversed(rows) for end in range(len(stem) + 1)}
        every = (term for terms in right + wrong for term in terms)
        for term in sorted(every, key=lambda term: len(term[0])):
            rows[through[term[0]]][term] = None
        query, slots = len(prompt.tokens) - 1, dict[Term, int]()
        for stem, terms in rows.items():
            targets = tuple(_target(query + len(said), then, [VOCABULARY]) for said, then in terms)
            row = replace(
                prompt, tokens=prompt.tokens + stem, targets=targets, continuation=len(stem)
            )
            slots |= zip(terms, self._add(owner, row), strict=True)
        answers, rivals = ([[slots[x] for x in terms] for terms in side] for side in (right, wrong))
        return answers, rivals

    def _add(self, owner: int, row: Example) -> Slots:
        self.rows.append(row)
        self.owners.append(owner)
        self._slots += len(row.targets)
        return list(range(self._slots - len(row.targets), self._slots))


def _terms_of(answers: Sequence[Tokens]) -> list[list[Term]]:
    """For each group of answers that differ only in their last token."""
    endings = defaultdict(list)
    for answer in answers:
        endings[answer[:-1]].append(answer[-1])
    return [
        [*((stem[:at], (token,)) for at, token in enumerate(stem)), (stem, tuple(last))]
        for stem, last in endings.items()
    ]


def _require_one_token_answers(choices: Sequence[Choice], metric: str) -> None:
    if len(choices) > 1 or any(len(side) > 1 or len(side[0]) > 1 for side in choices[0]):
        raise InputError(
            f"the metric {metric} takes one token as the answer, but these prompts have answer "
            "sets or longer answers; use a built-in metric, or a function of the logits alone"
        )


def _groups(members: Sequence[Sequence[object]]) -> Tensor:
    return torch.arange(len(members)).repeat_interleave(torch.tensor([*map(len, members)]))


def _sums(values: Tensor, members: Sequence[Sequence[object]]) -> Tensor:
    """Add up consecutive values along the last axis, as many at a time as each group has."""
    return values.new_zeros(*values.shape[:-1], len(members)).index_add(
        -1, _groups(members), values
    )


def _log_sum_exps(values: Tensor, members: Sequence[Sequence[object]]) -> Tensor:
    """Like `_sums`. A group without members gets 0."""
    groups = _groups(members)
    largest = values.new_zeros(*values.shape[:-1], len(members)).scatter_reduce(
        -1, groups.expand_as(values), values.detach(), "amax", include_self=False
    )
    empty = torch.tensor([not group for group in members])
    return largest + (_sums((values - largest[..., groups]).exp(), members) + empty).log()


def _first_tokens(answers: Sequence[tuple[int, ...]]) -> list[int]:
    return [answer[0] for answer in answers]


def _target(query: int, right: Sequence[int], wrong: Sequence[int]) -> Target:
    return Target(query, right[0], wrong[0], also_right=(*right[1:],), also_wrong=(*wrong[1:],))
