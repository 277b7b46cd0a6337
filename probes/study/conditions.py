"""`--group-by`: the same measurements for each condition, with intervals on the differences."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from circuits.support.errors import Unavailable
from probes.graph.sites import Component
from probes.results.study import BehaviourByCondition, ByCondition, Compared, Setting
from probes.stats import statistics
from probes.stats.effects import EffectTable
from probes.stats.estimates import Estimate
from probes.stats.samples import Rows, Sample
from probes.stats.statistics import ALPHA
from probes.study.study import Study


class Conditions:
    def __init__(
        self, labels: Sequence[str], baseline: str | None = None, measures: int = 1
    ) -> None:
        """`labels` has each example's condition. The baseline is by default the first.

        Differences are adjusted for comparing as many as `measures` things across the conditions.
        """
        each = np.array(labels, dtype=object)
        self.rows = {label: np.flatnonzero(each == label) for label in dict.fromkeys(labels)}
        self.baseline = baseline if baseline in self.rows else labels[0]
        self.tested = measures * (len(self.rows) - 1)

    def compare(
        self, sample: Sample, estimate: Callable[..., Estimate] = statistics.mean_estimate
    ) -> Compared:
        return self._compared(
            sample, lambda rows, alpha: estimate(sample.of_rows(rows), alpha=alpha)
        )

    def compare_ratios(self, top: Sample, bottom: Sample) -> Compared:
        def ratio(rows: Rows, alpha: float) -> Estimate | None:
            return statistics.ratio_estimate(top.of_rows(rows), bottom.of_rows(rows), alpha)

        residual = top.by_example - top.mean / bottom.mean * bottom.by_example
        return self._compared(top.units.sample(residual), ratio)

    def _compared(
        self, sample: Sample, estimate: Callable[[Rows, float], Estimate | None]
    ) -> Compared:
        """The differences are taken between wider intervals, by Bonferroni's adjustment."""
        values, wide, parts = {}, {}, {}
        for label, rows in self.rows.items():
            if (value := estimate(rows, ALPHA)) is None:
                raise Unavailable(f"the condition {label!r} has too few examples for a ratio")
            values[label], parts[label] = value, sample.of_rows(rows)
            if len(parts[label].units) > 1 and (
                each := estimate(rows, ALPHA / max(self.tested, 1))
            ):
                wide[label] = each
        baseline = wide.pop(self.baseline, None)
        differences = {
            label: statistics.difference(each, baseline, self._correlation(sample, label, parts))
            for label, each in wide.items()
            if baseline
        }
        return Compared(values=values, differences=differences)

    def _correlation(self, sample: Sample, label: str, parts: Mapping[str, Sample]) -> float:
        """Of the two conditions' means. A pair and its mirror image may lie one in each."""
        labels = (label, self.baseline)
        own, other = (np.unique(sample.units.labels[self.rows[each]]) for each in labels)
        _, *places = np.intersect1d(own, other, return_indices=True)
        first, second = (parts[each].deviations for each in labels)
        scale = np.linalg.norm(first) * np.linalg.norm(second)
        return float(first[places[0]] @ second[places[1]] / scale) if scale else 0.0


def run(study: Study, column: str, tables: Mapping[Setting, EffectTable[Component]]) -> ByCondition:
    scores, sample = study.scores, study.units.sample
    rates = {"accuracy": sample(scores.right), "pairwise_accuracy": sample(scores.metric > 0)}
    means = {"logit_difference": sample(scores.metric), "gap": study.first_family.gap}
    measures = len(rates) + len(means) + sum(map(len, tables.values()))
    conditions = Conditions(study.task.conditions(study.count) or [], measures=measures)
    behaviour = {name: conditions.compare(x, statistics.proportion) for name, x in rates.items()}
    behaviour |= {name: conditions.compare(x) for name, x in means.items()}
    effects = {
        setting: {name: conditions.compare(table.effects[i]) for i, name in enumerate(table)}
        for setting, table in tables.items()
    }
    counts = {label: len({*study.units.labels[rows]}) for label, rows in conditions.rows.items()}
    return ByCondition(
        column=column,
        baseline=conditions.baseline,
        examples=counts,
        tested=conditions.tested,
        behaviour=BehaviourByCondition(**behaviour),
        effects=effects,
    )
