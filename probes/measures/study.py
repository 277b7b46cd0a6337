"""One model on one task: the data and the baseline measurements that the probes share."""

import zlib
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.random import Generator

from circuits.pairs.task import PairTask
from circuits.tasks.base import Task
from circuits.tasks.examples import Example, Pair
from probes.core.effects import EffectTable, naming_threshold
from probes.core.graph import EMBEDDING
from probes.core.journal import Journal
from probes.core.metrics import LOGIT_DIFFERENCE, Metric
from probes.core.samples import Sample, Units
from probes.engine import Donors, Engine, Intervention, Scores
from probes.engine.rounding import naming_floor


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

    def table(self, names: Sequence[str], effects: Sample) -> EffectTable:
        return EffectTable(names, effects, self.threshold, self.gap)

    def patch(self, interventions: dict[str, Intervention]) -> EffectTable:
        return self.table(list(interventions), self.effects(list(interventions.values())))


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


class Study:
    def __init__(
        self, engine: Engine, task: Task, seed: int, count: int, metric: Metric = LOGIT_DIFFERENCE
    ) -> None:
        """Draws `count` examples and pairs, so a task that the model cannot encode fails here."""
        self.engine, self.task, self.seed, self.count = engine, task, seed, count
        self.announce: Callable[[str, float], None] = lambda part, share: None
        """Tells the user which part of a probe is starting, and about what share of it that is."""
        self.journal = Journal()
        """Keeps the long steps' results, if the command can be resumed."""
        self.examples: list[Example] = task.sample(count, self.rng("examples"))
        self.units = self.units_of(self.examples)
        self._pairs = task.pairs(count, self.rng("pairs"))
        self._use(metric)

    def rng(self, purpose: str) -> Generator:
        """A stream of its own for each purpose, so no probe's draws depend on which others ran."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode())])

    def units_of(self, examples: Sequence[Example]) -> Units:
        """For the study's examples, or for the clean prompts of one of its families."""
        prompts = [example.prompt for example in examples]
        if isinstance(self.task, PairTask):
            return Units.of_file(prompts, self.task.units(self.count))
        return Units.of_draws(prompts)

    def with_metric(self, metric: Metric) -> Self:
        """The same examples and pairs under another metric."""
        if metric is self.metric:
            return self
        other = copy(self)
        other._use(metric)
        return other

    @cached_property
    def scores(self) -> Scores:
        """The intact model on the examples: by the logit difference, whatever the metric."""
        return self.engine.score(self.examples)

    @property
    def first_family(self) -> ScoredPairs:
        return next(iter(self.families.values()))

    def _use(self, metric: Metric) -> None:
        self.metric = metric
        self.families = {
            name: ScoredPairs(self.engine, pairs, self.units_of([p.clean for p in pairs]), metric)
            for name, pairs in self._pairs.items()
        }
