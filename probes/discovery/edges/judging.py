"""How well edge circuits stand in for the model on some examples, with intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Int

from circuits.errors import Unavailable
from probes.core import statistics
from probes.core.edge_graph import EdgeIds
from probes.core.metrics import LOGIT_DIFFERENCE
from probes.core.records import IfAny
from probes.core.samples import Sample
from probes.core.statistics import Estimate
from probes.engine.edges.scoring import EdgeScorer, EdgeScores
from probes.measures.ablator import Ablator

NO_EDGES: EdgeIds = np.zeros(0, int)


@dataclass(frozen=True, kw_only=True)
class Performance:
    faithfulness: Estimate
    """The metric, on a scale from 0 for the empty circuit to 1 for the model."""
    kl_removed: Estimate
    """1 less the circuit's KL divergence from the model over the empty circuit's."""
    agreement: Estimate
    """How often the circuit's top-1 token is the model's."""
    kl: Estimate
    metric: Estimate
    logit_difference: IfAny[Estimate] = None
    """The same as `metric`, if that is what the metric is."""
    accuracy: Estimate


class Outcome(NamedTuple):
    """One circuit on each example. The fields are those of `EdgeScores`."""

    metric: Sample
    right: Sample
    kl: Sample
    agrees: Sample
    furthest: Int[np.ndarray, "example 3"]


class Judge:
    def __init__(self, ablator: Ablator, repeats: float = 0) -> None:
        """Under mean ablation, `repeats` lets the intervals allow for the sampling of the mean."""
        self.ablator, self._repeats, self._rows = ablator, repeats, ablator.with_repeats(repeats)
        self.scorer = EdgeScorer(
            ablator.engine, self._rows.rows, self._rows.replacement, ablator.metric
        )
        self.runner = self.scorer.runner
        self._empty: Outcome | None = None

    def on_at_most(self, count: int) -> Self:
        """For a measurement that is too dear to make on every example. They are evenly spaced."""
        units = self.ablator.units
        if count >= len(units):
            return self
        chosen = np.linspace(0, len(units) - 1, count).round()
        rows = np.flatnonzero(np.isin(units.labels, chosen))
        return type(self)(self.ablator.of_rows(rows), self._repeats)

    def outcomes(self, circuits: Sequence[EdgeIds]) -> list[Outcome]:
        """One call runs each batch of examples once, so ask for many circuits at a time."""
        if self._empty is not None:
            return self._split(self.scorer.score(circuits))
        self._empty, *found = self._split(self.scorer.score([NO_EDGES, *circuits]))
        return found

    def removals(self, edges: EdgeIds, removed: EdgeIds | None = None) -> list[Outcome]:
        """The whole circuit, and then it without each of its edges, or of `removed`, in turn."""
        return self._split(self.scorer.score_removals(edges, removed))

    @property
    def empty(self) -> Outcome:
        if self._empty is None:
            self.outcomes([])
        assert self._empty is not None
        return self._empty

    @property
    def at_stake(self) -> Sample:
        """What the metric loses without any edge."""
        return self.ablator.intact.metric - self.empty.metric

    def performances(self, circuits: Sequence[EdgeIds]) -> list[Performance]:
        return [self.performance(outcome) for outcome in self.outcomes(circuits)]

    def performance(self, outcome: Outcome) -> Performance:
        """Raises `Unavailable` unless the empty circuit is surely worse than the model."""
        empty = self.empty
        faithfulness = statistics.ratio_estimate(outcome.metric - empty.metric, self.at_stake)
        removed = self._kl_removed(outcome)
        if faithfulness is None or removed is None or self.at_stake.mean <= 0:
            raise Unavailable("ablating every edge has no significant cost on these examples")
        metric = statistics.mean_estimate(outcome.metric)
        kl = statistics.mean_estimate(outcome.kl)
        return Performance(
            faithfulness=faithfulness,
            kl_removed=replace(removed, high=min(removed.high, 1.0)),
            agreement=statistics.proportion(outcome.agrees),
            kl=replace(kl, low=max(kl.low, 0.0)),
            metric=metric,
            logit_difference=metric if self.ablator.metric is LOGIT_DIFFERENCE else None,
            accuracy=statistics.proportion(outcome.right),
        )

    def _kl_removed(self, outcome: Outcome) -> Estimate | None:
        """The empty circuit's KL is the scale. It is above zero under any draw of the means.

        If it varies so much between draws that no interval would be bounded, the scale is that of
        this draw. The circuit's own KL still allows for the sampling of the means.
        """
        scale = self.empty.kl
        if not statistics.excludes_zero(scale):
            scale = replace(scale, noise=None)
        left = scale if outcome is self.empty else outcome.kl
        return statistics.ratio_estimate(scale - left, scale)

    def _split(self, scores: EdgeScores) -> list[Outcome]:
        sample, count = self._rows.sample, len(self.ablator.examples)
        return [
            Outcome(sample(metric), sample(right), sample(kl), sample(agrees), furthest[:count])
            for metric, right, kl, agrees, furthest in zip(*scores, strict=True)
        ]
