"""Gradients of a metric with respect to activations. They may propose; effects are measured."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuits.tasks.examples import Example
from probes.engine.base import Engine, Replacement, to_numpy
from probes.engine.batches import Batch, target_offsets
from probes.engine.branches import Branches
from probes.engine.interventions import Activations
from probes.engine.metrics import LOGIT_DIFFERENCE, Metric
from probes.engine.readout import Readout
from probes.graph.sites import Component, Tap


@dataclass(frozen=True)
class Gradients:
    """For one batch. An example with answers of several tokens has several rows, which add up."""

    batch: Batch
    owners: list[int]
    """The example that each row of the batch belongs to."""
    by_tap: Activations
    """The gradient of that example's metric, at the positions from the batch's `start` on."""


def gradients(
    engine: Engine,
    examples: Sequence[Example],
    taps: Collection[Tap],
    metric: Metric = LOGIT_DIFFERENCE,
    first_position: Callable[[int, Example], int] = lambda owner, row: 0,
) -> Iterator[Gradients]:
    """In the intact model, whose own parameters get no gradient.

    `first_position` says from where on a row's gradients are wanted, given its example's index.
    """
    branches = Branches(examples, metric)
    weights = _term_weights(engine, examples, branches, metric)
    starts = [
        min(first_position(owner, row), row.targets[0].query)
        for owner, row in zip(branches.owners, branches.rows, strict=True)
    ]
    backward = partial(_backward, engine, taps=taps, metric=metric, weights=weights)
    for batch, found in engine.in_batches(backward, branches.rows, starts, weight=2):
        yield Gradients(batch, [branches.owners[row] for row in batch.rows], found)


def estimated_effects(
    engine: Engine,
    examples: Sequence[Example],
    components: Sequence[Component],
    replacement: Replacement,
    metric: Metric = LOGIT_DIFFERENCE,
) -> Float[np.ndarray, "component example"]:
    """The first-order estimate of what replacing each component would cost (attribution patching).

    A divergence from the intact model has no slope there, so under `kl` every estimate is zero.
    """
    taps = {component.tap for component in components}
    by_row = replacement.for_rows(Branches(examples, metric).owners)
    effects = np.zeros((len(examples), len(components)))
    for found in gradients(engine, examples, taps, metric, replacement.first_change):
        own = engine.activations(found.batch, taps)
        other = by_row.values(engine, found.batch, taps)
        products = {s: (found.by_tap[s] * (own[s] - other[s])).sum(1) for s in taps}
        parts = [
            products[c.tap][:, slice(None) if c.index is None else c.index] for c in components
        ]
        totals = torch.stack([part.reshape(len(part), -1).sum(1) for part in parts], 1)
        np.add.at(effects, found.owners, to_numpy(totals))
    return effects.T


def _term_weights(
    engine: Engine, examples: Sequence[Example], branches: Branches, metric: Metric
) -> Float[Tensor, "slot"]:
    """The slope of each example's metric in each of its rows' terms."""
    terms = torch.zeros(target_offsets(branches.rows)[-1], dtype=torch.float64)
    with torch.no_grad():
        queries = [row.targets[0].query for row in branches.rows]
        for batch, final in engine.in_batches(engine.run, branches.rows, queries):
            read = Readout(engine.unembedding, batch, metric, final).terms(final)
            terms[batch.slots] = read[:, 0].cpu().double()
    targets = torch.tensor([len(example.targets) for example in examples])
    with torch.enable_grad():
        total = (branches.values(terms.requires_grad_()) / targets.repeat_interleave(targets)).sum()
        return torch.autograd.grad(total, terms)[0]


def _backward(
    engine: Engine,
    batch: Batch,
    taps: Collection[Tap],
    metric: Metric,
    weights: Float[Tensor, "slot"],
) -> Activations:
    nudges: dict[Tap, Tensor] = {}
    rows = torch.arange(len(batch.rows), device=engine.device)[:, None]
    width = batch.tokens.shape[1]

    def nudge(tap: Tap, activation: Tensor, positions: Tensor) -> Tensor:
        if tap not in taps:
            return activation
        shape = len(rows), width - batch.shared, *activation.shape[3:]
        nudges[tap] = activation.new_zeros(shape, requires_grad=True)
        return activation + nudges[tap][rows, positions - batch.shared][:, None]

    # A row with fewer targets than the others repeats its last, which must count only once.
    repeated = np.diff(batch.slots, prepend=-1) == 0
    slopes = (weights[batch.slots] * torch.from_numpy(~repeated)).to(engine.dtype)
    slopes = slopes.to(engine.device)  # only now, since an Apple GPU has no float64
    with torch.enable_grad(), engine.adapter.frozen():
        final = engine.run(batch, nudge, taps)
        terms = Readout(engine.unembedding, batch, metric, final.detach()).terms(final)
        found = torch.autograd.grad((terms[:, 0] * slopes).sum(), list(nudges.values()))
    in_prompt = torch.arange(batch.start, width, device=engine.device) < batch.lengths[:, None]
    return {
        tap: slope[:, batch.start - batch.shared :]
        * in_prompt.view(*in_prompt.shape, *[1] * (slope.ndim - 2))
        for tap, slope in zip(nudges, found, strict=True)
    }
