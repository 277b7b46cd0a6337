"""Score circuits on some examples, with everything outside each circuit ablated."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from probes.core import statistics
from probes.core.graph import Component
from probes.core.metrics import LOGIT_DIFFERENCE
from probes.core.records import IfAny
from probes.core.samples import Sample
from probes.core.statistics import Estimate
from probes.engine import Intervention
from probes.measures.ablator import Ablator, Outcomes

Members = Collection[Component]


@dataclass(frozen=True, kw_only=True)
class Performance:
    faithfulness: Estimate
    """The metric, on a scale from 0 with everything ablated to 1 for the intact model."""
    metric: Estimate
    logit_difference: IfAny[Estimate] = None
    """The same as `metric`, if that is what the metric is."""
    accuracy: Estimate


class CircuitScorer:
    def __init__(self, ablator: Ablator) -> None:
        self.ablator, self.engine, self.intact = ablator, ablator.engine, ablator.intact

    def outside(self, circuit: Members) -> tuple[Component, ...]:
        return tuple(c for c in self.engine.components if c not in circuit)

    def keeping(
        self, circuits: Sequence[Members], top1: bool = True, repeats: float = 0
    ) -> Outcomes:
        """The scores with each of these circuits alone. Intervals need `repeats`."""
        interventions = [Intervention(self.outside(circuit)) for circuit in circuits]
        return self.ablator.sweep(interventions, top1, repeats)

    @cached_property
    def floor(self) -> Sample:
        """The metric with every head and MLP ablated."""
        return self.keeping([()], top1=False, repeats=1).metric[0]

    @property
    def cost_of_everything(self) -> Sample:
        return self.intact.metric - self.floor

    @property
    def can_judge(self) -> bool:
        """Whether ablating everything surely hurts, without which faithfulness means nothing."""
        cost = self.cost_of_everything
        return bool(cost.mean > 0) and statistics.excludes_zero(cost)

    def performances(self, circuits: Sequence[Members]) -> list[Performance]:
        scores = self.keeping(circuits, repeats=1)
        return [self.performance(scores.metric[i], scores.right[i]) for i in range(len(circuits))]

    def performance(self, metric: Sample, right: Sample) -> Performance:
        faithfulness = statistics.ratio_estimate(metric - self.floor, self.cost_of_everything)
        assert faithfulness is not None, "callers check `can_judge` first"
        value = statistics.mean_estimate(metric)
        return Performance(
            faithfulness=faithfulness,
            metric=value,
            logit_difference=value if self.ablator.metric is LOGIT_DIFFERENCE else None,
            accuracy=statistics.proportion(right),
        )
