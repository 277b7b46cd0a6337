"""What an engine gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from circuits.tasks.examples import Example
from probes.engine.batches import target_offsets


@dataclass(frozen=True)
class Scores:
    """Per target, in the order of the examples. A sweep adds a leading intervention axis."""

    by_target: Float[np.ndarray, "*intervention target"]
    """The metric's value."""
    predicted: Int[np.ndarray, "*intervention target"]
    """The top-1 token. A sweep leaves it at -1."""
    hit: Bool[np.ndarray, "*intervention target"]
    """Whether the top-1 token is an answer. A sweep says so only if asked."""
    offsets: Int[np.ndarray, "examples_plus_one"]

    @classmethod
    def empty(cls, examples: Sequence[Example], *leading: int) -> Self:
        offsets = target_offsets(examples)
        shape = (*leading, offsets[-1])
        return cls(np.zeros(shape), np.full(shape, -1), np.zeros(shape, bool), offsets)

    @property
    def metric(self) -> Float[np.ndarray, "*intervention example"]:
        """The metric, averaged over each example's targets."""
        return self._per_example(self.by_target)

    @property
    def share_right(self) -> Float[np.ndarray, "*intervention example"]:
        return self._per_example(self.hit)

    @property
    def right(self) -> Bool[np.ndarray, "*intervention example"]:
        """Whether every one of an example's targets is hit."""
        return self.share_right == 1

    def _per_example(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values.astype(float), self.offsets[:-1], -1) / np.diff(self.offsets)


class CircuitScores(NamedTuple):
    """For an answer of several tokens, KL and agreement are those of its first token."""

    metric: Float[np.ndarray, "circuit example"]
    right: Bool[np.ndarray, "circuit example"]
    kl: Float[np.ndarray, "circuit example"]
    """KL(model || circuit) in nats, as a mean over the example's scored positions."""
    agrees: Bool[np.ndarray, "circuit example"]
    """Whether the circuit's top-1 token is the model's at every scored position."""
    furthest: Int[np.ndarray, "circuit example 3"]
    """The scored position with the largest KL, and the model's and the circuit's top-1 there."""
