"""Examples together with what replaces an ablated component in them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from circuits.tasks.base import Task
from circuits.tasks.examples import Example
from probes.engine import Donors, Engine, Intervention, Mean, Replacement, Zero
from probes.engine.metrics import Metric
from probes.graph.edge_graph import WHOLE, Layout
from probes.graph.sites import Tap
from probes.stats.samples import Rows, Sample, SharedNoise, Units

MIN_REFERENCES = 128
REPLICATES = 8
"""Into how many folds the references are split, to learn how uncertain their mean is."""


class Outcomes(NamedTuple):
    metric: Sample
    right: Sample
    """Whether the top-1 token is the answer at every scored position."""


@dataclass(frozen=True)
class Ablator:
    method: str
    engine: Engine
    metric: Metric
    examples: list[Example]
    intact: Outcomes
    replacement: Replacement
    references: int = 0
    """How many other prompts the replacement draws on."""
    layout: Layout = WHOLE
    """The places at which edges hold. If there are any, they are the examples' spans."""

    @property
    def units(self) -> Units:
        return self.intact.metric.units

    def of_rows(self, rows: Rows) -> Self:
        """For just these examples, which are given in increasing order."""
        return replace(
            self,
            examples=[self.examples[row] for row in rows],
            intact=Outcomes(*(sample.of_rows(rows) for sample in self.intact)),
            replacement=self.replacement.for_rows(list(rows)),
        )

    def with_repeats(self, share: float = 1) -> "Repeated":
        """The rows to run so that intervals can allow for the sampling of a shared mean.

        About `share` of the examples are run a second time, each with a replicate of the mean.
        Fewer repeats cost less and give wider intervals. Other methods need none.
        """
        mean, count = self.replacement, len(self.examples)
        if not (share and isinstance(mean, Mean) and mean.replicates):
            return Repeated(self.examples, mean, self.units, np.zeros(0, int), np.zeros(0, int))
        repeats = mean.replicates * max(1, round(share * count / mean.replicates))
        again = np.resize(np.random.default_rng(0).permutation(count), repeats)
        replicates = np.arange(repeats) % mean.replicates
        rows = [*self.examples, *(self.examples[row] for row in again)]
        replacement = mean.replicated(np.concatenate([np.full(count, -1), replicates]))
        return Repeated(rows, replacement, self.units, again, replicates)

    def sweep(
        self, interventions: Sequence[Intervention], top1: bool = True, repeats: float = 1
    ) -> Outcomes:
        """As [intervention, example]. A search that needs no intervals can set `repeats` to 0."""
        run = self.with_repeats(repeats)
        scores = self.engine.sweep(run.rows, interventions, run.replacement, self.metric, top1)
        return Outcomes(run.sample(scores.metric), run.sample(scores.right))


@dataclass(frozen=True)
class Repeated:
    """Some examples, followed by repeats of them under replicates of the replacement."""

    rows: list[Example]
    replacement: Replacement
    _units: Units
    _again: np.ndarray
    _replicates: np.ndarray

    def sample(self, by_row: np.ndarray) -> Sample:
        """From a value for each row to one for each example, with the noise that they share."""
        first, second = np.split(by_row.astype(float), [len(self._units.labels)], -1)
        if not len(self._again):
            return Sample(first, self._units)
        shifts = second - first[..., self._again]
        return Sample(first, self._units, SharedNoise(shifts, self._again, self._replicates))


def drawn_replacement(
    method: str,
    engine: Engine,
    task: Task,
    examples: list[Example],
    taps: Collection[Tap],
    rng: Generator,
) -> tuple[Replacement, int]:
    """Under any ablation but `corrupt`, with the number of other prompts that it draws on."""
    if method == "zero":
        return Zero(), 0
    if method == "resample":
        return Donors(task.references(examples, rng)), len(examples)
    references = task.references(examples * -(-MIN_REFERENCES // len(examples)), rng)
    folds = [source % REPLICATES for source in task.independent_draws(references)]
    return Mean(engine, examples, references, taps, folds), len(references)
