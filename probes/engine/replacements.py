"""What an intervention puts in a component's place."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.tasks.examples import Example, shared_prefix
from probes.engine.batches import Batch, padded
from probes.engine.interventions import Activations, Site

if TYPE_CHECKING:
    from probes.engine.base import Engine


class Replacement(ABC):
    same_for_every_row = False

    def for_rows(self, owners: list[int]) -> Replacement:
        """The replacement for a list whose rows stem from these examples."""
        return self

    @abstractmethod
    def first_change(self, row: int, example: Example) -> int:
        """Before this position, the replacement equals the example's own activations."""

    @abstractmethod
    def values(self, engine: Engine, batch: Batch, sites: Collection[Site]) -> Activations: ...


@dataclass(frozen=True)
class Donors(Replacement):
    """Each example's activations come from its own donor, which has as many tokens."""

    donors: Sequence[Example]

    def for_rows(self, owners: list[int]) -> Replacement:
        return Donors([self.donors[owner] for owner in owners])

    def first_change(self, row: int, example: Example) -> int:
        return shared_prefix([example.tokens, self.donors[row].tokens])

    def values(self, engine: Engine, batch: Batch, sites: Collection[Site]) -> Activations:
        rows = [self.donors[row].tokens for row in batch.rows]
        tokens = padded(rows, batch.tokens.shape[1], engine.device)
        return engine.activations(replace(batch, tokens=tokens), sites)


class Zero(Replacement):
    same_for_every_row = True

    def first_change(self, row: int, example: Example) -> int:
        return 0

    def values(self, engine: Engine, batch: Batch, sites: Collection[Site]) -> Activations:
        cfg, span = engine.cfg, batch.tokens.shape[1] - batch.start
        zero = torch.zeros((), dtype=cfg.dtype, device=engine.device)
        head, other = (cfg.n_heads, cfg.d_head), (cfg.d_model,)
        return {s: zero.expand(1, span, *(head if s.kind == "head" else other)) for s in sites}


@dataclass(frozen=True)
class Given(Replacement):
    """One activation for each example, for interventions at distance 0 (its first query)."""

    vectors: dict[Site, Float[Tensor, "example ..."]]

    def for_rows(self, owners: list[int]) -> Replacement:
        return Given({site: vectors[owners] for site, vectors in self.vectors.items()})

    def first_change(self, row: int, example: Example) -> int:
        return example.targets[0].query

    def values(self, engine: Engine, batch: Batch, sites: Collection[Site]) -> Activations:
        span, dtype = batch.tokens.shape[1] - batch.start, engine.cfg.dtype
        chosen = {s: self.vectors[s][batch.rows].to(engine.device, dtype) for s in sites}
        return {site: x[:, None].expand(-1, span, *x.shape[1:]) for site, x in chosen.items()}


class Mean(Replacement):
    """The mean over `references` at each position.

    Positions in the prefix that all rows share count from the start, and the others from the end,
    so that in prompts of different lengths a query is averaged with queries. The longest reference
    must be as long as the longest example.
    """

    def __init__(
        self,
        engine: Engine,
        examples: Sequence[Example],
        references: Sequence[Example],
        sites: Collection[Site],
    ) -> None:
        rows = [*examples, *references]
        self._prefix = min(
            shared_prefix(row.tokens for row in rows), *(row.targets[0].query for row in rows)
        )
        size = max(len(reference.tokens) for reference in references)
        if any(len(example.tokens) > size for example in examples):
            raise ValueError("an example is longer than every reference")
        counts = torch.zeros(size, dtype=torch.float64, device=engine.device)
        sums: dict[Site, Tensor] = {}
        # The first pass covers the shared prefix, for which one reference stands for all.
        for group, start in ((references[:1], 0), (references[1:], self._prefix)):
            for batch, activations in engine.observe(group, sites, start):
                slots, real = self._slots(batch)
                counts += torch.bincount(slots[real], minlength=size)
                for site, values in activations.items():
                    if site not in sums:
                        sums[site] = counts.new_zeros(size, *values.shape[2:])
                    sums[site].index_add_(0, slots[real], values[real].double())
        dtype = engine.cfg.dtype
        self._means = {
            site: (total.movedim(0, -1) / counts).movedim(-1, 0).to(dtype)
            for site, total in sums.items()
        }

    def first_change(self, row: int, example: Example) -> int:
        return self._prefix

    def values(self, engine: Engine, batch: Batch, sites: Collection[Site]) -> Activations:
        slots, _ = self._slots(batch)
        return {site: self._means[site][slots] for site in sites}

    def by_position(self, site: Site) -> Float[Tensor, "pos ..."]:
        """For prompts as long as the longest reference."""
        means = self._means[site]
        return torch.cat([means[: self._prefix], means[self._prefix :].flip(0)])

    def _slots(self, batch: Batch) -> tuple[Int[Tensor, "batch span"], Tensor]:
        """Each position's row in the table of means, and whether it is a token or padding."""
        positions = torch.arange(batch.start, batch.tokens.shape[1], device=batch.tokens.device)
        from_end = batch.lengths[:, None] - 1 - positions
        slots = torch.where(positions < self._prefix, positions, self._prefix + from_end.clamp(0))
        return slots, from_end >= 0
