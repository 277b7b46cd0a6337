"""The smallest sufficient circuit, by backward elimination."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np
from jaxtyping import Bool, Float

from probes.core.graph import Component
from probes.core.journal import Journal
from probes.discovery.nodes.scoring import CircuitScorer, Members
from probes.measures.ablator import Outcomes

EXHAUSTIVE = 12
"""With this few candidates, every smaller circuit is tried as well."""
_CUTS = (1 / 2, 1 / 3, 1 / 5, 1 / 10)
"""The shares of the candidates that a round tries to remove at once."""
_SLACK = 1e-6


@dataclass(frozen=True)
class Ranking:
    order: list[Component]
    """Every component, the most needed first. The circuit is the first `size` of them."""
    size: int
    kept: list[Component]
    """Those that were never candidates for removal. They come first in the order."""
    exhaustive: bool

    @property
    def circuit(self) -> list[Component]:
        return self.order[: self.size]

    @property
    def found(self) -> list[Component]:
        """The part of the circuit that the search chose."""
        return self.order[len(self.kept) : self.size]


class Search:
    def __init__(
        self, scorer: CircuitScorer, target: float, keep_accuracy: bool, fixed: Sequence[Component]
    ) -> None:
        """`keep_accuracy` also holds the circuit to `target` times the model's accuracy."""
        self._scorer, self._target, self._keep_accuracy = scorer, target, keep_accuracy
        self._fixed = list(fixed)

    def run(self, journal: Journal, on_round: Callable[[int], None] = lambda left: None) -> Ranking:
        """Each round ranks the candidates within the circuit so far, so that backups show."""
        candidates = list(self._scorer.outside(self._fixed))
        kept, removed = candidates, list[Component]()
        while len(kept) > (not self._fixed):  # a circuit is never empty
            on_round(len(kept))
            kept, size = journal.step(f"round with {len(kept)} left", partial(self._round, kept))
            if size == len(kept):
                break
            kept, removed = kept[:size], kept[size:] + removed
        order, exhaustive = kept + removed, len(candidates) <= EXHAUSTIVE
        if exhaustive and (smaller := self._smaller(order, len(kept))):
            kept, order = smaller, smaller + [c for c in order if c not in smaller]
        return Ranking(self._fixed + order, len(self._fixed) + len(kept), self._fixed, exhaustive)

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
        scores = self._scorer.keeping(
            [self._fixed + ranked[: len(ranked) - count] for count in (0, *counts)],
            self._keep_accuracy,
        )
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
        scores = self._scorer.keeping([[*self._fixed, *c] for c in circuits], self._keep_accuracy)
        errors = np.abs((scores.metric - self._scorer.intact.metric).values).mean(1)
        return self._headroom(scores) >= -_SLACK, errors

    def _headroom(self, scores: Outcomes) -> Float[np.ndarray, "circuit"]:
        """How far each circuit is above the target."""
        scorer = self._scorer
        kept = (scores.metric.mean - scorer.floor.mean) / scorer.cost_of_everything.mean
        if self._keep_accuracy:
            kept = np.minimum(kept, scores.right.mean / scorer.intact.right.mean)
        return kept - self._target
