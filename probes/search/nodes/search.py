"""The smallest sufficient circuit, by backward elimination."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from time import monotonic

import numpy as np
from jaxtyping import Bool, Float

from probes.engine import Intervention
from probes.graph.sites import Component
from probes.study.ablator import Outcomes
from probes.study.journal import Journal
from probes.study.judge import Judge

EXHAUSTIVE = 12
"""With this few candidates, every smaller circuit is tried as well."""
_CUTS = (1 / 2, 1 / 3, 1 / 5, 1 / 10)
"""The shares of the candidates that a round tries to remove at once."""
_SLACK = 1e-6
TRIALS_OF_EACH = 4
"""About how many circuits a search tries, for each head or MLP of the model."""

Members = Collection[Component]


@dataclass(frozen=True)
class Order:
    components: list[Component]
    """Every component, the most needed first. The circuit is the first `size` of them."""
    size: int
    kept: list[Component]
    """Those that were never candidates for removal. They come first in the order."""
    exhaustive: bool

    @property
    def circuit(self) -> list[Component]:
        return self.components[: self.size]

    @property
    def found(self) -> list[Component]:
        """The part of the circuit that the search chose."""
        return self.components[len(self.kept) : self.size]


class Elimination:
    def __init__(
        self, judge: Judge, target: float, keep_accuracy: bool, fixed: Sequence[Component]
    ) -> None:
        """`keep_accuracy` also holds the circuit to `target` times the model's accuracy."""
        self._judge, self._target, self._fixed = judge, target, list(fixed)
        self._engine, self._intact = judge.ablator.engine, judge.ablator.intact
        self._keep_accuracy = keep_accuracy and self._intact.right.mean > 0

    def run(self, journal: Journal, on_round: Callable[[int], None] = lambda left: None) -> Order:
        """Each round ranks the candidates within the circuit so far, so that backups show."""
        candidates = list(self._engine.outside(self._fixed))
        kept, removed = candidates, list[Component]()
        while len(kept) > (not self._fixed):  # a circuit is never empty
            on_round(len(kept))
            kept, size = journal.step(
                f"round with {len(kept)} left",
                tuple[list[Component], int],
                partial(self._round, kept),
            )
            if size == len(kept):
                break
            kept, removed = kept[:size], kept[size:] + removed
        order, exhaustive = kept + removed, len(candidates) <= EXHAUSTIVE
        if exhaustive and (smaller := self._smaller(order, len(kept))):
            kept, order = smaller, smaller + [c for c in order if c not in smaller]
        return Order(self._fixed + order, len(self._fixed) + len(kept), self._fixed, exhaustive)

    def forecast(self, journal: Journal) -> float:
        """The seconds that `run` should take, from timing a few circuits. Zero if it resumes."""
        candidates = list(self._engine.outside(self._fixed))
        if not candidates or journal.has(f"round with {len(candidates)} left"):
            return 0
        few, started = candidates[:: max(len(candidates) // 4, 1)], monotonic()
        self._keeping([[c for c in candidates if c != out] for out in few])
        return (monotonic() - started) / len(few) * TRIALS_OF_EACH * len(candidates)

    def _round(self, kept: list[Component]) -> tuple[list[Component], int]:
        """The candidates in a new order, and how many of the first ones stay."""
        passes, errors = self._test([[c for c in kept if c != out] for out in kept])
        # Those that cannot go come first, and the one that is missed least comes last.
        ranked = [kept[i] for i in np.lexsort((-errors, passes))]
        going = self._most_removable(ranked, int(passes.sum())) if passes.any() else 0
        return ranked, len(ranked) - going

    def _most_removable(self, ranked: list[Component], removable: int) -> int:
        """Several may go together if that uses at most half of what is left above the target."""
        counts = sorted({min(removable, int(cut * len(ranked))) for cut in _CUTS} - {0, 1})
        if not counts:
            return 1
        scores = self._keeping([ranked[: len(ranked) - count] for count in (0, *counts)])
        now, *after = self._headroom(scores)
        return max([1, *(n for n, left in zip(counts, after, strict=True) if left >= now / 2)])

    def _smaller(self, order: list[Component], size: int) -> list[Component] | None:
        for count in range(1, size):
            subsets = [list(subset) for subset in combinations(order, count)]
            passes, errors = self._test(subsets)
            if passes.any():
                return subsets[np.lexsort((errors, ~passes))[0]]
        return None

    def _test(
        self, circuits: Sequence[Members]
    ) -> tuple[Bool[np.ndarray, "circuit"], Float[np.ndarray, "circuit"]]:
        """Whether each suffices, and how far it is from the model, example by example."""
        scores = self._keeping(circuits)
        errors = np.abs((scores.metric - self._intact.metric).values).mean(1)
        return self._headroom(scores) >= -_SLACK, errors

    def _keeping(self, circuits: Sequence[Members]) -> Outcomes:
        """Only what the search needs, which is cheaper than a judge's scores."""
        ablations = [Intervention(self._engine.outside([*self._fixed, *c])) for c in circuits]
        return self._judge.ablator.sweep(ablations, self._keep_accuracy, repeats=0)

    def _headroom(self, scores: Outcomes) -> Float[np.ndarray, "circuit"]:
        """How far each circuit is above the target."""
        kept = (scores.metric.mean - self._judge.empty.metric.mean) / self._judge.at_stake.mean
        if self._keep_accuracy:
            kept = np.minimum(kept, scores.right.mean / self._intact.right.mean)
        return kept - self._target
