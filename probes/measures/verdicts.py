"""When a model is said to solve a task, to prefer its answers, to solve it partly, or to fail."""

from collections import Counter

import numpy as np

from circuits.tasks.base import Task
from circuits.tasks.examples import Example
from probes.results.study import Verdict
from probes.stats.estimates import Estimate

SOLVES, PARTLY, MOSTLY = 0.9, 0.1, 0.75
COIN_FLIP, PREFERS = 0.5, 0.6


def verdict_on_task(
    accuracy: Estimate, token_accuracy: Estimate, chance: float, constant: float = 0
) -> Verdict:
    """`constant` is the token accuracy of always writing the commonest answer."""
    if accuracy.mean >= SOLVES:
        return "solves"
    above_chance = accuracy.mean >= PARTLY and accuracy.low > chance
    enough = max(MOSTLY, (1 + constant) / 2)
    most_tokens = token_accuracy.mean >= enough and token_accuracy.low > COIN_FLIP
    return "partial" if above_chance or most_tokens else "fails"


def verdict_on_pairs(accuracy: Estimate, pairwise: Estimate, gap: Estimate) -> Verdict:
    """A pair is a choice between its own answers, so a guess is right half of the time.

    A model may nearly always prefer the right answer while its top token is neither of them.

    One that always favours one of the answers can beat a guess without reading the prompt. So a
    lesser preference must also be stronger on the clean prompt than on the corrupt one.
    """
    if pairwise.mean >= SOLVES:
        return "solves" if accuracy.mean >= SOLVES else "prefers"
    prefers = pairwise.mean >= PREFERS and pairwise.low > COIN_FLIP
    return "partial" if prefers and gap.low > 0 else "fails"


def mean_chance(task: Task, examples: list[Example]) -> float:
    return float(np.mean([task.chance(example) for example in examples]))


def commonest_share(examples: list[Example]) -> float:
    answers = Counter(target.answer for example in examples for target in example.targets)
    return max(answers.values()) / answers.total()
