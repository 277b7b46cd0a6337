"""Path patching: one component's output is replaced only where one other component reads it."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.models.adapter import Adapter
from probes.core.graph import Component, Edge
from probes.engine.batches import Batch
from probes.engine.interventions import Activations


def written(
    adapter: Adapter, sender: Component, activation: Float[Tensor, "batch span ..."]
) -> Float[Tensor, "batch span d_model"]:
    """What the sender adds to the residual stream, given the activation at its site."""
    if sender.head is None:
        return activation
    by_head = adapter.attention_output(sender.layer).weight.unflatten(0, activation.shape[2:])
    return activation[:, :, sender.head] @ by_head[sender.head]


def changes(
    adapter: Adapter, batch: Batch, edges: Sequence[Edge], own: Activations, values: Activations
) -> Float[Tensor, "batch variant span d_model"]:
    """What each edge's receiver reads on top of the residual stream, from `batch.start` on."""
    positions = torch.arange(batch.start, batch.tokens.shape[1], device=batch.tokens.device)
    in_prompt = (positions < batch.lengths[:, None])[..., None]
    senders = [edge.sender for edge in edges]
    moves = [written(adapter, each, values[each.site] - own[each.site]) for each in senders]
    return torch.stack([move * in_prompt for move in moves], 1)
