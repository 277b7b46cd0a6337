"""A transformer's layers, run on a stretch of positions against cached keys and values.

Tensors are [batch, variant, position, ...]. A variant is one intervention's copy of the batch.
Either leading axis may be 1 and then broadcasts, so work that does not depend on the row or on
the intervention is done once.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.models.layers import Layer
from probes.core.graph import Site
from probes.engine.interventions import Visitor

Stream = Float[Tensor, "#batch #variant span d_model"]
Heads = Float[Tensor, "#batch #variant span head d_head"]

_LONG_SPAN = 24
"""From this many queries on, a fused kernel repays copying the shared keys for every row."""


class Memory(NamedTuple):
    """One layer's rotated keys and its values, for consecutive positions."""

    keys: Float[Tensor, "#batch #variant group span d_head"]
    values: Float[Tensor, "#batch #variant group span d_head"]

    def first(self, count: int) -> "Memory":
        return Memory(self.keys[..., :count, :], self.values[..., :count, :])


class Inside(NamedTuple):
    """What a layer computed on the way to its output."""

    heads: Float[Tensor, "#batch #variant span head d_head"]
    after: Stream
    """The residual stream after attention."""
    mlp: Stream


class Block:
    def __init__(self, layer: Layer, index: int) -> None:
        self.layer, self.attention, self.index = layer, layer.attention, index

    def __call__(
        self,
        resid: Stream,
        start: int,
        past: Sequence[Memory],
        visit: Visitor,
        only: Int[Tensor, "batch target"] | None = None,
        pattern: bool = False,
    ) -> tuple[Stream, Memory, Inside]:
        """`past` covers the positions before `start`. With `only`, output just those positions.

        `visit` is sure to see the attention weights only if `pattern` is set.
        """
        attention, end = self.attention, start + resid.shape[2]
        positions = torch.arange(start, end, device=resid.device)[None]

        def seen(kind: Any, activation: Tensor) -> Tensor:
            return visit(Site(kind, self.index), activation, positions)

        resid = seen("resid", resid)
        normed = attention.norm(resid)
        keys, values = (seen(part, attention.project(part, normed)) for part in "KV")
        keys = attention.rotate(keys, positions, end)
        memory = Memory(keys.transpose(2, 3).contiguous(), values.transpose(2, 3).contiguous())
        if only is not None:
            resid, normed = (select(x, only - start) for x in (resid, normed))
            positions = only
        queries = seen("Q", attention.project("Q", normed))
        queries = attention.rotate(queries, positions[:, None], end)

        if pattern or queries.shape[2] < _LONG_SPAN:
            mixed = seen("head", self._attend(queries, [*past, memory], positions, seen))
        else:
            mixed = seen("head", self._attend_fused(queries, [*past, memory], positions))
        after = resid + attention.write(mixed)
        if self.layer.mlp is None:
            return after, memory, Inside(mixed, after, after)
        read = seen("mlp_in", resid if self.layer.parallel else after)
        written = seen("mlp", self._mlp(read, seen))
        return after + written, memory, Inside(mixed, after, written)

    def resume(self, inside: Inside, start: int, heads: list[int], visit: Visitor) -> Stream:
        """The output when `visit` changes just these heads or the MLP, from an earlier run's.

        `heads` is in increasing order.
        """
        positions = torch.arange(start, start + inside.after.shape[2], device=inside.after.device)

        def seen(kind: Any, activation: Tensor) -> Tensor:
            return visit(Site(kind, self.index), activation, positions[None])

        after, written = inside.after, inside.mlp
        if heads:
            among, changed = slice(heads[0], heads[-1] + 1), seen("head", inside.heads)
            after = after + self.attention.write_change(inside.heads, changed, among)
        if self.layer.mlp is None:
            return after
        if heads and not self.layer.parallel:
            written = self._mlp(after, seen)
        return after + seen("mlp", written)

    def reproject(self, projected: Heads, read: Stream, part: str, index: int) -> Heads:
        """With one head's queries, or one group's keys or values, computed from `read` instead."""
        edited = projected.expand(*read.shape[:2], *projected.shape[2:]).clone()
        edited[..., index, :] = self.attention.project_one(part, index, self.attention.norm(read))
        return edited

    def _mlp(self, read: Stream, seen: Callable[[str, Tensor], Tensor]) -> Stream:
        assert self.layer.mlp is not None
        return self.layer.mlp.write(seen("neurons", self.layer.mlp.neurons(read)))

    def _attend(
        self,
        queries: Heads,
        memories: Sequence[Memory],
        positions: Int[Tensor, "#batch span"],
        seen: Callable[[str, Tensor], Tensor],
    ) -> Heads:
        # einsum folds a broadcast axis into the matrix product rather than copying the memory.
        attention = self.attention
        scaled = (queries * attention.scale).unflatten(3, (attention.groups, -1))
        parts = [torch.einsum("bvqghd,bvgkd->bvghqk", scaled, memory.keys) for memory in memories]
        sizes = [part.shape[-1] for part in parts]
        leading = torch.broadcast_shapes(*(part.shape[:-1] for part in parts))
        scores = torch.cat([part.expand(*leading, -1) for part in parts], -1).flatten(2, 3)
        del parts  # on a long prompt, each of these copies is large
        visible = attention.sees(positions, torch.arange(sum(sizes), device=scores.device))
        pattern = attention.pattern(scores, visible[:, None, None])
        del scores
        pattern = seen("pattern", pattern.transpose(2, 3)).transpose(2, 3)
        by_group = pattern.unflatten(2, (attention.groups, -1)).split(sizes, -1)
        first, *others = (
            torch.einsum("bvghqk,bvgkd->bvqghd", weights, memory.values)
            for weights, memory in zip(by_group, memories, strict=True)
        )
        return sum(others, first).flatten(3, 4)

    def _attend_fused(
        self, queries: Heads, memories: Sequence[Memory], positions: Int[Tensor, "#batch span"]
    ) -> Heads:
        leading = torch.broadcast_shapes(
            queries.shape[:2], *(x.shape[:2] for memory in memories for x in memory)
        )

        def joined(parts: Sequence[Tensor]) -> Tensor:
            return torch.cat([part.expand(*leading, -1, -1, -1) for part in parts], 3).flatten(0, 1)

        keys, values = map(joined, zip(*memories, strict=True))
        visible = self.attention.sees(positions, torch.arange(keys.shape[2], device=keys.device))
        if len(visible) > 1:
            visible = visible.repeat_interleave(leading[1], 0)
        asking = joined([queries.transpose(2, 3)])
        mixed = self.attention.attend(asking, keys, values, visible[:, None])
        return mixed.transpose(1, 2).unflatten(0, leading)


def select(
    values: Float[Tensor, "#batch variant span ..."], index: Int[Tensor, "batch target"]
) -> Float[Tensor, "batch variant target ..."]:
    rows = torch.arange(len(values), device=values.device)[:, None]
    return values.transpose(1, 2)[rows, index].transpose(1, 2)
