"""Fit gates on one half of a design and score them, cell by cell, on the other."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

Grouping = Int[Tensor, "cell member"]

_PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)
"""Ridge penalties to choose from, relative to the features' mean sum of squares."""
_NOISE = 1e-5
"""Variation below this is rounding, and is never read as a signal."""


@dataclass(frozen=True)
class NeuronGates:
    table: Float[Tensor, "cell neuron"]
    high: Bool[Tensor, "cell neuron"]
    """The gate: the cells in which the neuron is above its threshold. None, if it is constant."""
    fidelity: Float[Tensor, "cell neuron"]


def fit_neurons(
    fit: Float[Tensor, "cell member neuron"], held_out: Float[Tensor, "cell member neuron"]
) -> NeuronGates:
    """Put each neuron's threshold in the clearest gap between its sorted cell means."""
    table = fit.mean(1)
    spread = (fit - table[:, None]).square_().mean(1).sqrt_()
    means, order = table.sort(0)
    spread = spread.gather(0, order)
    gaps = means.diff(dim=0)
    # The threshold sits nearer the tighter cell, as it must for a ReLU that is off at exactly 0.
    padding = 0.05 * (means[-1] - means[0]) + _NOISE
    below, above = spread[:-1] + padding, spread[1:] + padding
    clearest = (gaps / (below + above)).argmax(0, keepdim=True)
    threshold = (means[:-1] + gaps * below / (below + above)).gather(0, clearest)
    varies = gaps.gather(0, clearest) > _NOISE
    high = (table > threshold) & varies
    fired = (held_out > threshold).sum(1, dtype=torch.int32) / held_out.shape[1]
    return NeuronGates(table, high, torch.where(high, fired, 1 - fired) * varies)


class GateReader:
    """Ridge regression from a vector to a gate, with the penalty chosen by leave-one-out error."""

    def __init__(
        self, fit: Float[Tensor, "item feature"], held_out: Float[Tensor, "item feature"]
    ) -> None:
        centre = fit.double().mean(0)
        self._basis, sizes, directions = torch.linalg.svd(fit - centre, full_matrices=False)
        power = sizes.square()
        scale = power.sum() / fit.shape[1] + len(fit) * _NOISE
        self._inverses = [1 / (power + penalty * scale) for penalty in _PENALTIES]
        self._kept = [power * inverse for inverse in self._inverses]
        leverages = [self._basis.square() @ kept + 1 / len(fit) for kept in self._kept]
        self._slack = [(1 - leverage).clamp(1e-12)[:, None] for leverage in leverages]
        self._held_out = (held_out - centre) @ directions.T * sizes

    def hits(
        self, gates: Bool[Tensor, "gate cell"], fit_cells: Grouping, held_out_cells: Grouping
    ) -> Bool[Tensor, "gate cell member"]:
        """Whether each held-out item is read as each gate says it should be."""
        return self.read(gates, fit_cells)[:, held_out_cells] == gates[:, :, None]

    def read(
        self, gates: Bool[Tensor, "gate cell"], fit_cells: Grouping
    ) -> Bool[Tensor, "gate item"]:
        """Whether each gate is read as on in each held-out item."""
        labels = self._basis.new_zeros(len(self._basis), len(gates))
        labels[fit_cells] = (gates.double() - gates.double().mean(1, keepdim=True)).T[:, None]
        projected = self._basis.T @ labels
        left_out, scored = [], []
        for inverse, kept, slack in zip(self._inverses, self._kept, self._slack, strict=True):
            residual = labels - self._basis @ (kept[:, None] * projected)
            left_out.append(labels - residual / slack)
            scored.append(self._held_out @ (inverse[:, None] * projected))
        best = (torch.stack(left_out) - labels).square().sum(1).argmin(0)
        columns = torch.arange(len(gates))
        means = torch.stack(left_out)[best, :, columns][:, fit_cells].mean(2)
        weakest_on = means.masked_fill(~gates, torch.inf).amin(1)
        strongest_off = means.masked_fill(gates, -torch.inf).amax(1)
        return torch.stack(scored)[best, :, columns] > ((weakest_on + strongest_off) / 2)[:, None]
