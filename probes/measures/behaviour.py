"""Does the model do the task at all? Every other result is read in the light of this one."""

from collections import Counter
from typing import Any

import numpy as np

from circuits.tasks.examples import Example
from probes.core import statistics
from probes.measures.study import ScoredPairs, Study

SOLVES, PARTLY, MOSTLY = 0.9, 0.1, 0.75


def run(study: Study) -> dict[str, Any]:
    scores, examples, task = study.scores, study.examples, study.task
    pool = study.units.pool
    accuracy, token_accuracy = (
        statistics.proportion(pool(x)) for x in (scores.right, scores.share_right)
    )
    chance = float(np.mean([task.chance(example) for example in examples]))
    strata = np.array([example.stratum for example in examples])[study.units.firsts]
    shown = shown_example(examples)
    predicted = scores.predicted[scores.offsets[shown] : scores.offsets[shown + 1]]
    decode = task.encoding.decode
    pairwise = statistics.proportion(pool(scores.margin > 0))
    found = verdict(accuracy, token_accuracy, chance, _commonest_share(examples))
    # Where any token might come next, preferring the right answer is an achievement in itself.
    if found == "fails" and examples[0].choices and _mostly(pairwise):
        found = "partial"
    right = examples[shown].choices[0].answers[0] if examples[shown].choices else None
    return {
        "examples": len(study.units),
        "accuracy": accuracy,
        "token_accuracy": token_accuracy,
        "chance": chance,
        "verdict": found,
        "pairwise_accuracy": pairwise,
        "open_ended": right is not None,
        "logit_difference": statistics.mean_estimate(pool(scores.margin)),
        "stratum": task.stratum_meaning,
        "by_stratum": {
            str(stratum): statistics.proportion(pool(scores.right)[strata == stratum])
            for stratum in np.unique(strata)
        },
        "pairs": {name: _pairs(pairs) for name, pairs in study.families.items()},
        "digits_with_own_token": _digits_with_own_token(examples),
        "example": {
            "tokens": decode(examples[shown].tokens),
            "spaced": not task.encoding.natural_language,
            "queries": [target.query for target in examples[shown].targets],
            "sources": [list(target.sources) for target in examples[shown].targets],
            "answers": decode(right or [target.answer for target in examples[shown].targets]),
            "predicted": decode(predicted.tolist()),
        },
    }


def verdict(
    accuracy: statistics.Estimate,
    token_accuracy: statistics.Estimate,
    chance: float,
    constant: float = 0,
) -> str:
    """`constant` is the token accuracy of always writing the commonest answer."""
    if accuracy["mean"] >= SOLVES:
        return "solves"
    above_chance = accuracy["mean"] >= PARTLY and accuracy["low"] > chance
    most_tokens = _mostly(token_accuracy) and token_accuracy["mean"] >= (1 + constant) / 2
    return "partial" if above_chance or most_tokens else "fails"


def _commonest_share(examples: list[Example]) -> float:
    answers = Counter(target.answer for example in examples for target in example.targets)
    return max(answers.values()) / answers.total()


def _mostly(share: statistics.Estimate) -> bool:
    return share["mean"] >= MOSTLY and share["low"] > 0.5


def shown_example(examples: list[Example], readable: int = 72) -> int:
    """The first example that is short enough to read, or else the shortest."""
    return min(range(len(examples)), key=lambda row: max(len(examples[row].tokens), readable))


def _pairs(pairs: ScoredPairs) -> dict[str, Any]:
    clean, corrupt, pool = pairs.clean_scores, pairs.corrupt_scores, pairs.units.pool
    return {
        "pairs": len(pairs.units),
        "clean": statistics.mean_estimate(pool(clean.margin)),
        "corrupt": statistics.mean_estimate(pool(-corrupt.margin)),
        "gap": statistics.mean_estimate(pairs.gap) | {"per_example": pairs.gap.tolist()},
        "gap_excludes_zero": statistics.excludes_zero(pairs.gap),
        "threshold": pairs.threshold,
        "top1_accuracy": statistics.proportion(pool(clean.right)),
        "pairwise_accuracy": statistics.proportion(pool(clean.margin > 0)),
    }


def _digits_with_own_token(examples: list[Example]) -> float | None:
    """The tokenizer barrier as a number: 1 when every input digit is a token, 0 when none is."""
    alone = [e.digits.count(position) == 1 for e in examples for position in e.digits]
    return float(np.mean(alone)) if alone else None
