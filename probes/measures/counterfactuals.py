"""Counterfactual edits to the input: does the prediction follow the digits that matter?"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from circuits.tasks.examples import EditFamily, Example
from probes.core import statistics
from probes.measures.study import Study


def run(study: Study) -> dict[str, Any]:
    count = study.settings.bases or 2 * study.count
    edits = study.task.counterfactuals(count, study.rng("counterfactuals"))
    families = [family for family in edits.families.values() if isinstance(family, EditFamily)]
    groups = [*(f.bases for f in families), *(f.edited for f in families), *edits.sweep]
    distinct = {example.tokens: example for group in groups for example in group}
    predicted = study.engine.score(list(distinct.values())).predicted
    predictions = dict(zip(distinct, predicted.tolist(), strict=True))

    def outcomes(rows: Sequence[Example]) -> tuple[np.ndarray, np.ndarray]:
        """Each example's predicted token, and its right one."""
        answers = [example.targets[0].answer for example in rows]
        return np.array([predictions[example.tokens] for example in rows]), np.array(answers)

    sweep = np.array([np.equal(*outcomes(group)) for group in edits.sweep])
    return {
        "bases": count,
        "families": {
            name: {"skipped": family}
            if isinstance(family, str)
            else _family(family.description, *outcomes(family.bases), *outcomes(family.edited))
            for name, family in edits.families.items()
        },
        "sweep": {
            "prefixes": len(sweep),
            "accuracy": statistics.proportion(sweep.mean(1)),
            "all_digits_right": statistics.proportion(sweep.all(1)),
            "by_last_digit": {
                str(d): statistics.proportion(right) for d, right in enumerate(sweep.T)
            },
        },
    }


def _family(
    description: str,
    base: np.ndarray,
    base_answer: np.ndarray,
    edited: np.ndarray,
    edited_answer: np.ndarray,
) -> dict[str, Any]:
    changed, base_right = edited != base, base == base_answer
    return {
        "description": description,
        "expected_change_rate": float(np.mean(base_answer != edited_answer)),
        "base_accuracy": statistics.proportion(base_right),
        "accuracy": statistics.proportion(edited == edited_answer),
        "change_rate": statistics.proportion(changed),
        "change_rate_given_correct_base": statistics.proportion(changed[base_right])
        if base_right.any()
        else {"skipped": "no base was answered correctly"},
    }
