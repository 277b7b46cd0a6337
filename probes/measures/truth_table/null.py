"""The bar that a gate must clear: its worst cell, against the best score under shuffled labels."""

import numpy as np
from jaxtyping import Float

from probes.results.truth_tables import NullSummary
from probes.stats import statistics
from probes.stats.estimates import Estimate

FIDELITY = 0.9
SHUFFLES = 99


class Null:
    def __init__(self, best: Float[np.ndarray, "shuffle"]) -> None:
        """`best` is each shuffle's best worst-cell fidelity over every unit that was searched."""
        self._best = best

    def p(self, worst_cell: np.ndarray) -> np.ndarray:
        """Family-wise, since the null is the best unit's score."""
        as_good = (self._best >= worst_cell[..., None] - 1e-6).sum(-1)
        return (1 + as_good) / (1 + len(self._best))

    def passes(self, worst_cell: np.ndarray) -> np.ndarray:
        return accurate(worst_cell) & (self.p(worst_cell) <= statistics.ALPHA)

    def summary(self) -> NullSummary:
        median, high = np.quantile(self._best, [0.5, 1 - statistics.ALPHA]).tolist()
        return NullSummary(shuffles=len(self._best), median=median, percentile_95=high)


def accurate(worst_cell: np.ndarray) -> np.ndarray:
    return worst_cell >= FIDELITY - 1e-6


def fidelity(shares: Float[np.ndarray, "cell"], members: int) -> list[Estimate]:
    """Each cell's share of held-out items read correctly, with its binomial interval."""
    return [statistics.proportion(np.arange(members) < round(share * members)) for share in shares]
