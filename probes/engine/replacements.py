"""What an intervention puts in a component's place."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.tasks.examples import Example, shared_prefix
from probes.engine.base import Engine, Replacement
from probes.engine.batches import Batch, padded
from probes.engine.interventions import Activations
from probes.graph.sites import Tap


@dataclass(frozen=True)
class Donors(Replacement):
    """Each example's activations come from its own donor, which has as many tokens."""

    donors: Sequence[Example]

    def for_rows(self, owners: list[int]) -> Replacement:
        return Donors([self.donors[owner] for owner in owners])

    def first_change(self, row: int, example: Example) -> int:
        return shared_prefix([example.tokens, self.donors[row].tokens])

    def values(self, engine: Engine, batch: Batch, taps: Collection[Tap]) -> Activations:
        rows = [self.donors[row].tokens for row in batch.rows]
        tokens = padded(rows, batch.tokens.shape[1], engine.device)
        return engine.activations(replace(batch, tokens=tokens), taps)


class Zero(Replacement):
    same_for_every_row = True

    def first_change(self, row: int, example: Example) -> int:
        return 0

    def values(self, engine: Engine, batch: Batch, taps: Collection[Tap]) -> Activations:
        sizes, span = engine.sizes, batch.tokens.shape[1] - batch.start
        zero = torch.zeros((), dtype=engine.dtype, device=engine.device)
        shapes = {"head": (sizes.heads, sizes.d_head), "neurons": (sizes.d_mlp,)}
        return {s: zero.expand(1, span, *shapes.get(s.kind, (sizes.d_model,))) for s in taps}


@dataclass(frozen=True)
class Given(Replacement):
    """One activation for each example, for interventions at its first query."""

    vectors: dict[Tap, Float[Tensor, "example ..."]]

    def for_rows(self, owners: list[int]) -> Replacement:
        return Given({tap: vectors[owners] for tap, vectors in self.vectors.items()})

    def first_change(self, row: int, example: Example) -> int:
        return example.targets[0].query

    def values(self, engine: Engine, batch: Batch, taps: Collection[Tap]) -> Activations:
        span, dtype = batch.tokens.shape[1] - batch.start, engine.dtype
        chosen = {s: self.vectors[s][batch.rows].to(engine.device, dtype) for s in taps}
        return {tap: x[:, None].expand(-1, span, *x.shape[1:]) for tap, x in chosen.items()}
