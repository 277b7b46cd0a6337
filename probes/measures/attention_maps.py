"""Attention patterns, or just the parts of them that the diagonal probe needs.

All the patterns of one long prompt can outweigh the model, so a summary is taken layer by layer.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from circuits.tasks.examples import Example, Target
from probes.core.graph import Site
from probes.engine import Engine
from probes.engine.batches import Batch

Pattern = Float[np.ndarray, "head query key"]
"""One example's attention, with the heads of all layers along the first axis."""


class AttentionSummary(NamedTuple):
    at_targets: Float[np.ndarray, "head target key"]
    by_offset: Float[np.ndarray, "head offset"]
    """The attention at each distance back, summed over all the queries."""


def each_pattern(
    engine: Engine, examples: Sequence[Example], last: int | None = None
) -> Iterator[tuple[int, Pattern]]:
    """Every example's attention, with its index, in no set order.

    With `last`, only that many queries are kept, from the end of the example.
    """
    start = max(0, min(len(example.tokens) for example in examples) - last) if last else 0
    sites = _sites(engine)
    for batch, found in engine.observe(examples, sites, start):
        for i, row in enumerate(batch.rows):
            length = len(examples[row].tokens)
            layers = [found[site][i, : length - start, :, :length] for site in sites]
            yield row, torch.cat(layers, 1)[-(last or length) :].transpose(0, 1).cpu().numpy()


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
    sites = _sites(engine)
    for batch, found in engine.observe(examples, sites, start, _summarised):
        heads = torch.cat([found[site] for site in sites], 1).cpu().double().numpy()
        for row, example, own in zip(batch.rows, batch.examples, heads, strict=True):
            own = own[..., : len(example.tokens)]
            yield row, AttentionSummary(own[:, 1 : 1 + len(example.targets)], own[:, 0])


def _summarised(
    batch: Batch, pattern: Float[Tensor, "batch query head key"]
) -> Float[Tensor, "batch head offsets_then_targets key"]:
    _, queries, _, keys = pattern.shape
    positions = torch.arange(batch.start, keys, device=pattern.device)
    real = (positions < batch.lengths[:, None]).to(pattern.dtype)
    # Read in rows that are one longer, each diagonal is a column. What wraps around is all zero.
    flat = functional.pad(pattern.transpose(1, 2).flatten(2), (queries, 0))
    by_offset = (real[:, None, None] @ flat.unflatten(2, (queries, keys + 1)))[..., 1:].flip(-1)
    return torch.cat([by_offset, batch.at_queries(pattern).transpose(1, 2)], 2)


def _sites(engine: Engine) -> list[Site]:
    return [Site("pattern", layer) for layer in range(engine.sizes.layers)]
