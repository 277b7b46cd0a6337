"""Path patching: one component's output is replaced only where one other component reads it."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from probes.core.graph import Component, Edge
from probes.engine.batches import Batch
from probes.engine.interventions import Activations, Site


def written(
    model: Any, sender: Component, activation: Float[Tensor, "batch span ..."]
) -> Float[Tensor, "batch span d_model"]:
    """What the sender adds to the residual stream, given the activation at its site."""
    if sender.kind != "head":
        return activation
    return activation[:, :, sender.head] @ model.blocks[sender.layer].attn.W_O[sender.head]


def changes(
    model: Any, batch: Batch, edges: Sequence[Edge], own: Mapping[Site, Tensor], values: Activations
) -> Float[Tensor, "batch variant span d_model"]:
    """What each edge's receiver reads on top of the residual stream, from `batch.start` on."""
    positions: Int[Tensor, "span"] = torch.arange(batch.start, batch.tokens.shape[1])
    touched = (positions.to(batch.lengths.device) < batch.lengths[:, None])[..., None]
    sites = [Site(edge.sender.kind, edge.sender.layer) for edge in edges]
    moves = [
        written(model, e.sender, values[s] - own[s]) for e, s in zip(edges, sites, strict=True)
    ]
    return torch.stack([move * touched for move in moves], 1)


def readers(cfg: Any, edge: Edge) -> range:
    """The heads that the edge reaches. Grouped queries share their keys and values."""
    assert edge.receiver is not None and edge.receiver.head is not None
    size = 1 if edge.port == "Q" else cfg.n_heads // (cfg.n_key_value_heads or cfg.n_heads)
    first = edge.receiver.head // size * size
    return range(first, first + size)
