"""The figures by which a circuit is judged, and how each is shown."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

from probes.report.formats import interval, number, percent, rate
from probes.results.circuit import Performance
from probes.stats.estimates import Estimate, Headline

Figures = Performance | Headline


class Measure(NamedTuple):
    field: str
    """Of a `Performance`."""
    label: str
    number: Callable[[float], str] = number
    interval: Callable[[Estimate], str] = interval

    def of(self, performance: Figures) -> Estimate:
        return cast(Estimate, getattr(performance, self.field))


def as_rate(field: str, label: str) -> Measure:
    return Measure(field, label, percent, rate)


KL_REMOVED = Measure("kl_removed", "KL removed")
FAITHFULNESS = Measure("faithfulness", "faithfulness")
AGREEMENT = as_rate("agreement", "top-1 agreement")
ACCURACY = as_rate("accuracy", "accuracy")


def measures(performance: Figures) -> list[Measure]:
    """The three main ones, as far as they were measured."""
    return [each for each in (KL_REMOVED, FAITHFULNESS, AGREEMENT) if each.of(performance)]


def scored(performance: Figures, shown: Sequence[Measure] = ()) -> str:
    """By the main measures, unless others are given."""
    shown = shown or measures(performance)
    return ", ".join(f"{each.label} {each.interval(each.of(performance))}" for each in shown)
