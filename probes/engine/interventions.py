"""Where an intervention acts, and how it is applied to an activation."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from probes.core.graph import Component, Edge
from probes.engine.batches import Batch


class Site(NamedTuple):
    """An activation. Its shape is [batch, pos] followed by:

    resid     [d_model]        the residual stream entering the layer
    qkv       [3, head, d_head]  before RoPE; only inside the fast engine
    pattern   [head, key]      attention weights
    head      [head, d_head]   `hook_z`
    mlp_in    [d_model]        the residual stream that the MLP reads, before its norm
    neurons   [d_mlp]          after the activation function
    mlp       [d_model]        the MLP's output
    """

    kind: Literal["resid", "qkv", "pattern", "head", "mlp_in", "neurons", "mlp"]
    layer: int


Activations = Mapping[Site, Float[Tensor, "batch span ..."]]
"""For the positions from a batch's `start` on. A batch size of 1 stands for every row."""


@dataclass(frozen=True)
class Intervention:
    """Replace the outputs of these components together."""

    components: tuple[Component, ...]
    distance: int | None = None
    """Act only this many positions before each row's first query. By default, act everywhere."""
    edge: Edge | None = None
    """Also replace this edge's sender, but only for its receiver. The interventions of one sweep
    must then all have the same components."""

    def first_layer(self, layers: int, given: Collection[Component] = ()) -> int:
        """Where it starts to differ from a run with `given` replaced; `layers` if at the logits."""
        changed = [c for c in self.components if c not in given]
        changed += [self.edge.receiver] if self.edge and self.edge.receiver else []
        return min((component.layer for component in changed), default=layers)


def sites_of(interventions: Iterable[Intervention]) -> set[Site]:
    sites = set()
    for each in interventions:
        senders = [each.edge.sender] if each.edge else []
        sites |= {Site(c.kind, c.layer) for c in (*each.components, *senders)}
    return sites


def background(interventions: Sequence[Intervention]) -> set[Component]:
    """The components that all of several interventions replace everywhere."""
    if any(each.distance is not None for each in interventions):
        return set()
    if len(interventions) < 2 and not any(each.edge for each in interventions):
        return set()
    return set.intersection(*(set(each.components) for each in interventions))


class Editor:
    """Applies several interventions side by side, each to its own variant of the batch."""

    def __init__(
        self, interventions: Sequence[Intervention], values: Activations, batch: Batch
    ) -> None:
        self._values, self._batch = values, batch
        device = batch.tokens.device
        distances = [-1 if each.distance is None else each.distance for each in interventions]
        self._distances = torch.tensor(distances, device=device)[:, None]
        self.masks: dict[Site, Bool[Tensor, "variant ..."]] = {}
        for site in {Site(c.kind, c.layer) for each in interventions for c in each.components}:
            heads = values[site].shape[2:-1]
            self.masks[site] = torch.zeros(len(distances), *heads, dtype=torch.bool, device=device)
        for variant, each in enumerate(interventions):
            for c in each.components:
                index = (variant,) if c.head is None else (variant, c.head)
                self.masks[Site(c.kind, c.layer)][index] = True
        self._everywhere = max(distances) < 0 and not batch.continued

    def __call__(
        self,
        site: Site,
        activation: Float[Tensor, "#batch #variant span ..."],
        positions: Int[Tensor, "#batch span"],
    ) -> Float[Tensor, "#batch #variant span ..."]:
        if site not in self.masks:
            return activation
        values = self._values[site]
        rows = torch.arange(len(values), device=values.device)[:, None]
        replacement = values[rows, positions - self._batch.start][:, None]
        where = self.masks[site][None, :, None, ..., None]
        if not self._everywhere:
            distance = (self._batch.queries[:, :1] - positions)[:, None]
            here = (distance == self._distances) | (self._distances < 0)
            here = here & (positions < self._batch.lengths[:, None])[:, None]
            where = where & here.reshape(*here.shape, *[1] * (where.ndim - 3))
        return torch.where(where, replacement, activation)
