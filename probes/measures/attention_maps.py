"""Attention patterns, or just the parts of them that the diagonal probe needs.

All the patterns of one long prompt can outweigh the model, so a summary is taken layer by layer.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from circuits.tasks.examples import Example, Target
from probes.engine import Engine
from probes.engine.batches import Batch
from probes.graph.sites import Component, Tap

Pattern = Float[np.ndarray, "query key"]


class AttentionSummary(NamedTuple):
    """Of one example, with the heads of all layers along the first axis."""

    at_targets: Float[np.ndarray, "head target key"]
    by_offset: Float[np.ndarray, "head offset"]
    """The attention at each distance back, summed over all the queries."""


def each_pattern(
    engine: Engine, examples: Sequence[Example], heads: Collection[Component]
) -> Iterator[tuple[int, dict[Component, Pattern]]]:
    """These heads' attention on every example, with the example's index, in no set order."""
    by_tap: dict[Tap, list[Component]] = {}
    for head in heads:
        by_tap.setdefault(Tap("pattern", head.layer), []).append(head)

    def chosen(batch: Batch, tap: Tap, pattern: Tensor) -> Float[Tensor, "batch head query key"]:
        return torch.stack([pattern[:, :, head.head] for head in by_tap[tap]], 1)

    for batch, found in engine.observe(examples, by_tap, 0, chosen):
        for i, row in enumerate(batch.rows):
            length = len(examples[row].tokens)
            own = {tap: x[i, :, :length, :length].cpu().numpy() for tap, x in found.items()}
            yield row, {h: own[s][n] for s in by_tap for n, h in enumerate(by_tap[s])}


def patterns(
    engine: Engine, example: Example, heads: Collection[Component]
) -> dict[Component, Pattern]:
    return next(each_pattern(engine, [example], heads))[1]


def summaries(
    engine: Engine, examples: Sequence[Example]
) -> Iterator[tuple[int, AttentionSummary]]:
    """Every example's summary, with its index, in no set order."""
    shared, in_prefix = engine.shared_length(examples), np.zeros((len(engine.heads), 0))
    if shared:
        prefix = Example(examples[0].tokens[:shared], (Target(shared - 1, 0, 0),))
        in_prefix = next(_from(engine, [prefix], 0))[1].by_offset
    for row, summary in _from(engine, examples, shared):
        summary.by_offset[:, :shared] += in_prefix
        yield row, summary


def _from(
    engine: Engine, examples: Sequence[Example], start: int
) -> Iterator[tuple[int, AttentionSummary]]:
    """Counting only the queries from `start` on."""
    taps = [Tap("pattern", layer) for layer in range(engine.sizes.layers)]
    for batch, found in engine.observe(examples, taps, start, _summarised):
        heads = torch.cat([found[tap] for tap in taps], 1).cpu().double().numpy()
        for row, example, own in zip(batch.rows, batch.examples, heads, strict=True):
            own = own[..., : len(example.tokens)]
            yield row, AttentionSummary(own[:, 1 : 1 + len(example.targets)], own[:, 0])


def _summarised(
    batch: Batch, tap: Tap, pattern: Float[Tensor, "batch query head key"]
) -> Float[Tensor, "batch head offsets_then_targets key"]:
    _, queries, _, keys = pattern.shape
    positions = torch.arange(batch.start, keys, device=pattern.device)
    real = (positions < batch.lengths[:, None]).to(pattern.dtype)
    # Read in rows that are one longer, each diagonal is a column. What wraps around is all zero.
    flat = functional.pad(pattern.transpose(1, 2).flatten(2), (queries, 0))
    by_offset = (real[:, None, None] @ flat.unflatten(2, (queries, keys + 1)))[..., 1:].flip(-1)
    return torch.cat([by_offset, batch.at_queries(pattern).transpose(1, 2)], 2)
