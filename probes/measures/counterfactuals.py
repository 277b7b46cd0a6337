"""Counterfactual edits to the input: does the prediction follow the tokens that matter?"""

from collections.abc import Sequence

import numpy as np

from circuits.support.errors import Unavailable
from circuits.tasks.examples import EditFamily, Example
from probes.records import Skipped
from probes.results.scan import CounterfactualResult, EditResult, LastDigitSweep
from probes.stats.samples import Units
from probes.stats.statistics import proportion
from probes.study.options import CounterfactualOptions
from probes.study.study import Study


def run(study: Study, options: CounterfactualOptions) -> CounterfactualResult:
    count = options.bases or 2 * study.count
    edits = study.task.counterfactuals(count, study.rng("counterfactuals"))
    families = [family for family in edits.families.values() if isinstance(family, EditFamily)]
    if not families and not edits.sweep:
        raise Unavailable("; ".join(f"{name}: {why}" for name, why in edits.families.items()))
    groups = [*(f.bases for f in families), *(f.edited for f in families), *edits.sweep]
    distinct = {example.tokens: example for group in groups for example in group}
    predicted = study.engine.score(list(distinct.values())).predicted
    predictions = dict(zip(distinct, predicted.tolist(), strict=True))

    def outcomes(rows: Sequence[Example]) -> tuple[np.ndarray, np.ndarray]:
        """Each example's predicted token, and its right one."""
        answers = [example.targets[0].answer for example in rows]
        return np.array([predictions[example.tokens] for example in rows]), np.array(answers)

    def measure(family: EditFamily) -> EditResult:
        (base, base_answer), (edited, answer) = outcomes(family.bases), outcomes(family.edited)
        changed, base_right = edited != base, base == base_answer
        sample = Units.of_draws(example.prompt for example in family.bases).sample
        return EditResult(
            description=family.description,
            expected_change_rate=float(np.mean(base_answer != answer)),
            base_accuracy=proportion(sample(base_right)),
            accuracy=proportion(sample(edited == answer)),
            change_rate=proportion(sample(changed)),
            change_rate_given_correct_base=proportion(
                sample(changed).of_rows(np.flatnonzero(base_right))
            )
            if base_right.any()
            else Skipped(skipped="no base was answered correctly"),
        )

    def sweep() -> LastDigitSweep:
        right = np.array([np.equal(*outcomes(group)) for group in edits.sweep])
        units = Units.of_draws(group[0].prompt for group in edits.sweep)
        by_digit = {digit: proportion(units.sample(column)) for digit, column in enumerate(right.T)}
        accuracy, all_right = (proportion(units.sample(x)) for x in (right.mean(1), right.all(1)))
        return LastDigitSweep(
            prefixes=len(units),
            accuracy=accuracy,
            all_digits_right=all_right,
            by_last_digit=by_digit,
        )

    measured = {
        name: Skipped(skipped=family) if isinstance(family, str) else measure(family)
        for name, family in edits.families.items()
    }
    return CounterfactualResult(
        bases=count, families=measured, sweep=sweep() if edits.sweep else None
    )
