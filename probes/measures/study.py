"""One model on one task: the data and baseline measurements that the probes share."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float
from numpy.random import Generator

from circuits.tasks.base import Task
from circuits.tasks.examples import Example, Pair
from probes.core import statistics
from probes.core.units import Units
from probes.engine import Engine, Scores
from probes.settings import ScanSettings


@dataclass(frozen=True)
class ScoredPairs:
    clean: list[Example]
    corrupt: list[Example]
    clean_scores: Scores
    corrupt_scores: Scores
    """Scored towards the corrupt prompt's own answer."""
    units: Units

    @property
    def gap(self) -> Float[np.ndarray, "pair"]:
        """The clean logit difference minus the same difference on the corrupt prompt."""
        return self.units.pool(self.clean_scores.margin + self.corrupt_scores.margin)

    @property
    def threshold(self) -> float:
        return statistics.naming_threshold(self.gap)


class Study:
    def __init__(self, engine: Engine, task: Task, settings: ScanSettings, count: int) -> None:
        """Draws the examples and pairs, so a task that the model cannot encode fails here."""
        self.engine, self.task, self.settings, self.count = engine, task, settings, count
        self.announce: Callable[[str, float], None] = lambda part, share: None
        """Tells the user which part of a probe is starting, and about what share of it that is."""
        self.examples: list[Example] = task.sample(count, self.rng("examples"))
        self.units = Units(task.units(count))
        self.pairs: dict[str, list[Pair]] = task.pairs(count, self.rng("pairs"))

    def rng(self, purpose: str) -> Generator:
        """A stream of its own for each purpose, so no probe's draws depend on which others ran."""
        return np.random.default_rng([self.settings.seed, zlib.crc32(purpose.encode())])

    @cached_property
    def scores(self) -> Scores:
        return self.engine.score(self.examples)

    @cached_property
    def families(self) -> dict[str, ScoredPairs]:
        found = {}
        for name, pairs in self.pairs.items():
            clean, corrupt = [pair.clean for pair in pairs], [pair.corrupt for pair in pairs]
            scores = self.engine.score(clean), self.engine.score(corrupt)
            found[name] = ScoredPairs(clean, corrupt, *scores, self.units)
        return found

    @property
    def first_family(self) -> ScoredPairs:
        return next(iter(self.families.values()))
