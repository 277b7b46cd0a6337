"""A family of minimal pairs, and the two directions in which it can be patched."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from circuits.tasks.examples import Example, Pair
from probes.engine import Donors, Engine, Intervention, Scores
from probes.engine.metrics import LOGIT_DIFFERENCE, Metric
from probes.engine.rounding import naming_floor
from probes.graph.sites import EMBEDDING, Component
from probes.stats.effects import EffectTable, Key, naming_threshold
from probes.stats.samples import Sample, Units


def with_unseen(gap: Sample, metric: Metric) -> Sample:
    """A model that is sure of its answers hardly moves in probability, except on rare prompts.

    So every metric but the logit difference allows for such a prompt, with an effect worth naming.
    """
    if metric is LOGIT_DIFFERENCE:
        return gap
    return replace(gap, unseen=naming_threshold(gap, metric.floor))


@dataclass(frozen=True)
class Direction:
    """One way of patching pairs: which prompts run, and which ones give their activations."""

    engine: Engine
    metric: Metric
    examples: list[Example]
    donors: list[Example]
    unpatched: Sample
    """The metric on `examples`."""
    gap: Sample
    """The effect of patching everything, which is to run the donors themselves."""
    restores: bool = False
    """Whether the examples are scored by the donors' answers, so that a patch raises the metric."""

    @property
    def threshold(self) -> float:
        return naming_threshold(self.gap, naming_floor(self.engine, self.examples, self.metric))

    def sample(self, by_example: np.ndarray) -> Sample:
        return Sample(by_example.astype(float), self.unpatched.units, unseen=self.gap.unseen)

    def effects(self, interventions: Sequence[Intervention]) -> Sample:
        """Positive where a patch moves the output towards that of the run it came from."""
        scores = self.engine.sweep(self.examples, interventions, Donors(self.donors), self.metric)
        lost = self.unpatched - self.sample(scores.metric)
        return -lost if self.restores else lost

    def table(self, names: Sequence[Key], effects: Sample) -> EffectTable[Key]:
        return EffectTable(names, effects, self.threshold, self.gap)

    def patch(self, interventions: Mapping[Key, Intervention]) -> EffectTable[Key]:
        return self.table(list(interventions), self.effects(list(interventions.values())))

    def patch_each(self, components: Sequence[Component]) -> EffectTable[Component]:
        return self.patch({component: Intervention((component,)) for component in components})


class ScoredPairs:
    """One family of minimal pairs. Each measurement is made when it is first needed."""

    def __init__(self, engine: Engine, pairs: Sequence[Pair], units: Units, metric: Metric) -> None:
        self._engine, self.units, self.metric = engine, units, metric
        self.clean, self.corrupt = [p.clean for p in pairs], [p.corrupt for p in pairs]
        self._corrupt_with_clean_answers = [
            replace(p.clean, tokens=p.corrupt.tokens) for p in pairs
        ]

    @cached_property
    def clean_scores(self) -> Scores:
        """By the logit difference, whatever the metric."""
        return self._engine.score(self.clean)

    @cached_property
    def on_clean(self) -> Sample:
        """The metric on the clean prompts."""
        if self.metric is LOGIT_DIFFERENCE:
            return self.units.sample(self.clean_scores.metric)
        return self.units.sample(self._engine.score(self.clean, self.metric).metric)

    @cached_property
    def on_corrupt(self) -> Sample:
        """The metric on the corrupt prompts, judged as if they were the clean ones."""
        if self.metric.needs_intact:
            return self._run_instead(self.clean, self.corrupt)
        scores = self._engine.score(self._corrupt_with_clean_answers, self.metric)
        return self.units.sample(scores.metric)

    @property
    def gap(self) -> Sample:
        return with_unseen(self.on_clean - self.on_corrupt, self.metric)

    @property
    def threshold(self) -> float:
        return self.noising.threshold

    @property
    def noising(self) -> Direction:
        """The corrupt run's activations go into the clean run."""
        clean, corrupt = self.clean, self.corrupt
        return Direction(self._engine, self.metric, clean, corrupt, self.on_clean, self.gap)

    @cached_property
    def denoising(self) -> Direction:
        """The clean run's activations go into the corrupt run."""
        engine, metric = self._engine, self.metric
        if not metric.needs_intact:
            examples = self._corrupt_with_clean_answers
            return Direction(engine, metric, examples, self.clean, self.on_corrupt, self.gap, True)
        # The intact run is now the corrupt one, so the two prompts simply change places.
        unpatched = self.units.sample(engine.score(self.corrupt, metric).metric)
        gap = with_unseen(unpatched - self._run_instead(self.corrupt, self.clean), metric)
        return Direction(engine, metric, self.corrupt, self.clean, unpatched, gap)

    def _run_instead(self, examples: list[Example], others: list[Example]) -> Sample:
        """The examples' metric when the model reads the other prompts in their place."""
        whole = [Intervention((EMBEDDING,))]
        scores = self._engine.sweep(examples, whole, Donors(others), self.metric)
        return self.units.sample(scores.metric[0])
