"""Path patching: one component's output is replaced only where one other component reads it."""

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.models.adapter import Adapter
from circuits.models.layers import Transformer
from circuits.models.maps import Linear
from probes.core.graph import Component
from probes.engine.batches import Batch
from probes.engine.blocks import Trace
from probes.engine.interventions import Activations


def written(
    adapter: Adapter, sender: Component, activation: Float[Tensor, "batch span ..."]
) -> Float[Tensor, "batch span d_model"]:
    """What the sender adds to the residual stream, given the activation at its site."""
    if sender.head is None:
        return activation
    by_head = adapter.attention_output(sender.layer).weight.unflatten(0, activation.shape[2:])
    return Linear(by_head[sender.head])(activation[:, :, sender.head])


def change(
    transformer: Transformer, sender: Component, own: Trace, values: Activations
) -> Float[Tensor, "batch span d_model"]:
    """What a receiver reads on top of the residual stream when this sender is replaced for it."""
    mine, other = own[sender.site], values[sender.site]
    if sender.head is None:
        return other - mine
    attention = transformer.layers[sender.layer].attention
    return attention.write_change(mine, other, slice(sender.head, sender.head + 1))


def in_prompt(
    batch: Batch, moved: Float[Tensor, "#batch span d_model"]
) -> Float[Tensor, "batch span d_model"]:
    """For positions from `batch.start` on. No change touches an answer that is under test."""
    positions = torch.arange(batch.start, batch.tokens.shape[1], device=batch.tokens.device)
    return moved * (positions < batch.lengths[:, None])[..., None]
