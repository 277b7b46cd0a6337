"""The `learned` method: attribution proposes edges, and a mask is trained on them in stages.

The settings were tuned on GPT-2, with the pairs of `python -m circuits.pairs.ioi tuning`.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float
from numpy.random import Generator

from probes.engine.edges import EdgeRunner
from probes.records import Packed
from probes.search.edges.mask import Schedule, starting_scores, train_mask
from probes.search.edges.ranking import Ranking

BROAD_STEPS, FOCUSED_STEPS = 100, 110
_LEAST_CANDIDATES = 2500
SHORTLIST = 4
"""After the broad stage, this many times the size are still candidates."""


class TrainingRound(NamedTuple):
    """Of training for one size."""

    shortlist: int
    temperatures: tuple[float, float]
    rate: float
    afresh: bool
    """Whether only the order of the scores is kept, which frees edges that have stuck in or out."""


ROUNDS = (
    TrainingRound(SHORTLIST, (0.35, 0.15), rate=0.15, afresh=False),
    TrainingRound(6, (0.7, 0.1), rate=0.3, afresh=True),
    TrainingRound(SHORTLIST, (0.35, 0.08), rate=0.15, afresh=True),
)


@dataclass(frozen=True)
class LearnedMask:
    ranking: Ranking
    """Of every edge: the candidates by their scores, and then the others as they were proposed."""
    scores: Packed[Float[np.ndarray, "candidate"]]
    """Of the first edges of the ranking."""

    @classmethod
    def broad(
        cls, runner: EdgeRunner, proposed: Ranking, sizes: tuple[float, float], rng: Generator
    ) -> Self:
        """One mask for a wide range of sizes."""
        count = min(max(_LEAST_CANDIDATES, round(SHORTLIST * sizes[1])), len(proposed.edges))
        start = cls(proposed, starting_scores(np.arange(count)))
        return start._trained(runner, count, Schedule(sizes, BROAD_STEPS, (0.5, 0.3)), rng)

    def focused(self, runner: EdgeRunner, size: int, how: TrainingRound, rng: Generator) -> Self:
        """Trained further, for sizes near this one."""
        count, sizes = min(how.shortlist * size, len(self.ranking.edges)), (size / 1.1, size * 1.1)
        start = type(self)(self.ranking, starting_scores(np.arange(count))) if how.afresh else self
        schedule = Schedule(sizes, FOCUSED_STEPS, how.temperatures, how.rate, settles=True)
        return start._trained(runner, count, schedule, rng)

    def _trained(self, runner: EdgeRunner, count: int, schedule: Schedule, rng: Generator) -> Self:
        scores = self.scores[:count]
        candidates = self.ranking.edges[: len(scores)]
        scores = train_mask(runner, candidates, scores, schedule, rng)
        order = np.argsort(-scores, kind="stable")
        return type(self)(self.ranking.led_by(candidates[order]), scores[order])
