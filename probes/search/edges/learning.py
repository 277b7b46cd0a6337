"""The `learned` method: attribution proposes edges, and a mask is trained on them in stages.

The settings were tuned on GPT-2, on indirect objects.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float
from numpy.random import Generator

from probes.records import Packed
from probes.search.edges.mask import Schedule, Teachers, starting_scores
from probes.search.edges.ranking import Ranking

BROAD_STEPS, FOCUSED_STEPS = 100, 110
_LEAST_CANDIDATES, _MOST_CANDIDATES = 2500, 4000
"""For the broad stage. It takes more only to have twice its largest size."""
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
        cls, teachers: Teachers, proposed: Ranking, sizes: tuple[float, float], rng: Generator
    ) -> Self:
        """One mask for a wide range of sizes."""
        wanted = np.clip(
            SHORTLIST * sizes[1], _LEAST_CANDIDATES, max(_MOST_CANDIDATES, 2 * sizes[1])
        )
        count = min(round(wanted), len(proposed.edges))
        start = cls(proposed, starting_scores(np.arange(count)))
        return start._trained(teachers, count, Schedule(sizes, BROAD_STEPS, (0.5, 0.3)), rng)

    def focused(self, teachers: Teachers, size: int, how: TrainingRound, rng: Generator) -> Self:
        """Trained further, for sizes near this one."""
        count, sizes = min(how.shortlist * size, len(self.ranking.edges)), (size / 1.1, size * 1.1)
        start = type(self)(self.ranking, starting_scores(np.arange(count))) if how.afresh else self
        schedule = Schedule(sizes, FOCUSED_STEPS, how.temperatures, how.rate, settles=True)
        return start._trained(teachers, count, schedule, rng)

    def _trained(self, teachers: Teachers, count: int, schedule: Schedule, rng: Generator) -> Self:
        scores = self.scores[:count]
        candidates = self.ranking.edges[: len(scores)]
        scores = teachers.train(candidates, scores, schedule, rng)
        order = np.argsort(-scores, kind="stable")
        return type(self)(self.ranking.led_by(candidates[order]), scores[order])
