"""`--group-by`: the same measurements for each condition, with intervals on the differences."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from circuits.errors import Unavailable
from probes.core import statistics
from probes.core.effects import EffectTable
from probes.core.samples import Sample
from probes.core.statistics import Estimate
from probes.measures.study import Study


@dataclass(frozen=True)
class Compared:
    values: dict[str, Estimate]
    differences: dict[str, Estimate]
    """Each condition minus the baseline. One example has no spread, and so gets no difference."""


@dataclass(frozen=True)
class ByCondition:
    column: str
    baseline: str
    """The condition that the file has first."""
    examples: dict[str, int]
    behaviour: dict[str, Compared]
    effects: dict[str, dict[str, Compared]]
    """By probe and setting, and then by component."""


class Conditions:
    def __init__(self, labels: Sequence[str], baseline: str | None = None) -> None:
        """`labels` has each example's condition. The baseline is by default the first."""
        each = np.array(labels, dtype=object)
        self.rows = {label: np.flatnonzero(each == label) for label in dict.fromkeys(labels)}
        self.baseline = baseline if baseline in self.rows else labels[0]

    def compare(
        self, sample: Sample, estimate: Callable[[Sample], Estimate] = statistics.mean_estimate
    ) -> Compared:
        values = {label: estimate(sample.of_rows(rows)) for label, rows in self.rows.items()}
        return self._with_differences(values, sample)

    def compare_ratios(self, top: Sample, bottom: Sample) -> Compared:
        values = {}
        for label, rows in self.rows.items():
            if (
                ratio := statistics.ratio_estimate(top.of_rows(rows), bottom.of_rows(rows))
            ) is None:
                raise Unavailable(f"the condition {label!r} has too few examples for a ratio")
            values[label] = ratio
        residual = top.by_example - top.mean / bottom.mean * bottom.by_example
        return self._with_differences(values, top.units.sample(residual))

    def _with_differences(self, values: dict[str, Estimate], sample: Sample) -> Compared:
        parts = {label: sample.of_rows(rows) for label, rows in self.rows.items()}
        differences = {
            label: statistics.difference(
                values[label], values[self.baseline], self._correlation(sample, label, parts)
            )
            for label in parts
            if label != self.baseline
            and min(len(parts[label].units), len(parts[self.baseline].units)) > 1
        }
        return Compared(values, differences)

    def _correlation(self, sample: Sample, label: str, parts: Mapping[str, Sample]) -> float:
        """Of the two conditions' means. A pair and its mirror image may lie one in each."""
        labels = (label, self.baseline)
        own, other = (np.unique(sample.units.labels[self.rows[each]]) for each in labels)
        _, *places = np.intersect1d(own, other, return_indices=True)
        first, second = (parts[each].deviations for each in labels)
        scale = np.linalg.norm(first) * np.linalg.norm(second)
        return float(first[places[0]] @ second[places[1]] / scale) if scale else 0.0


def run(study: Study, column: str, tables: Mapping[str, EffectTable]) -> ByCondition:
    conditions = Conditions(study.task.conditions(study.count) or [])
    scores, sample = study.scores, study.units.sample
    behaviour = {
        "accuracy": conditions.compare(sample(scores.right), statistics.proportion),
        "pairwise_accuracy": conditions.compare(sample(scores.metric > 0), statistics.proportion),
        "logit_difference": conditions.compare(sample(scores.metric)),
        "gap": conditions.compare(study.first_family.gap),
    }
    effects = {
        setting: {name: conditions.compare(table.effects[i]) for i, name in enumerate(table)}
        for setting, table in tables.items()
    }
    counts = {label: len({*study.units.labels[rows]}) for label, rows in conditions.rows.items()}
    return ByCondition(column, conditions.baseline, counts, behaviour, effects)
