"""A small transformer with some heads and MLPs held at values that depend on position alone."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from circuits.models.lens.adapter import Adapter

Held = tuple[Bool[Tensor, "..."], Float[Tensor, "pos ..."]]
"""Which heads are held (for an MLP, one truth value), and their values at each position."""


class Ablated(nn.Module):
    def __init__(self, model: nn.Module, held: Mapping[tuple[str, int], Held]) -> None:
        """`held` is by kind, `head` or `mlp`, and layer."""
        super().__init__()
        self.model: Any = model
        self._held = held

    def edit(self, kind: str, layer: int, values: Tensor, positions: Int[Tensor, "..."]) -> Tensor:
        if (kind, layer) not in self._held:
            return values
        where, table = self._held[kind, layer]
        return torch.where(where[..., None], table[positions], values)

    def forward(self, tokens: Int[Tensor, "batch pos"]) -> Float[Tensor, "batch pos output"]:
        positions = torch.arange(tokens.shape[1], device=tokens.device)

        def hold(kind: str, layer: int, values: Tensor, hook: Any) -> Tensor:
            return self.edit(kind, layer, values, positions)

        name = Adapter(self.model).hook_name
        hooks = [(name(kind, layer), partial(hold, kind, layer)) for kind, layer in self._held]
        return self.model.run_with_hooks(tokens, fwd_hooks=hooks)
