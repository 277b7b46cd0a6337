"""From circuits' outputs to their scores: the metric, the KL from the model, and top-1 tokens."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from torch import Tensor

from circuits.tasks.examples import Example
from probes.engine.base import to_numpy
from probes.engine.branches import Branches
from probes.engine.scores import CircuitScores, Scores

LogProbs = Float[Tensor, "row target vocabulary"]


def kl_divergence(model: LogProbs, circuit: LogProbs) -> Float[Tensor, "row target"]:
    """KL(model || circuit) in nats."""
    return (model.exp() * (model - circuit)).sum(-1)


class ScoreSheet:
    """What some circuits give at each target of the branches' rows, filled in batch by batch."""

    def __init__(self, examples: Sequence[Example], branches: Branches, circuits: int) -> None:
        self._examples, self._branches = examples, branches
        self._scores = Scores.empty(branches.rows, circuits)
        self._kl = np.zeros_like(self._scores.by_target)
        self._favourites = np.zeros(self._scores.offsets[-1], int)

    def note_model(self, slots: Int[np.ndarray, "row target"], model: LogProbs) -> None:
        self._favourites[slots] = to_numpy(model.argmax(-1))

    def note(
        self,
        circuit: int,
        slots: Int[np.ndarray, "row target"],
        terms: Float[Tensor, "row target"],
        model: LogProbs,
        own: LogProbs,
    ) -> None:
        self._scores.by_target[circuit, slots] = to_numpy(terms)
        self._scores.predicted[circuit, slots] = to_numpy(own.argmax(-1))
        self._kl[circuit, slots] = to_numpy(kl_divergence(model, own).clamp(0))

    def totals(self) -> CircuitScores:
        scores, kl, favourites = self._scores, self._kl, self._favourites
        offsets, first_rows = scores.offsets, np.unique(self._branches.owners, return_index=True)[1]
        compared = [
            slice(offsets[row], offsets[row] + 1 if example.choices else offsets[row + 1])
            for example, row in zip(self._examples, first_rows, strict=True)
        ]
        targets = [target for row in self._branches.rows for target in row.targets]
        for slot, target in enumerate(targets):
            answers = [target.answer, *target.also_right]
            scores.hit[:, slot] = np.isin(scores.predicted[:, slot], answers)
        worst = np.stack([part.start + kl[:, part].argmax(1) for part in compared], 1)
        queries = np.array([target.query for target in targets])
        theirs = np.take_along_axis(scores.predicted, worst, 1)
        same, combined = scores.predicted == favourites, self._branches.combine(scores)
        return CircuitScores(
            metric=combined.metric,
            right=combined.right,
            kl=np.stack([kl[:, part].mean(1) for part in compared], 1),
            agrees=np.stack([same[:, part].all(1) for part in compared], 1),
            furthest=np.stack([queries[worst], favourites[worst], theirs], -1),
        )
