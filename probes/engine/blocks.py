"""A transformer's layers, run on a stretch of positions against cached keys and values.

Tensors are [batch, variant, position, ...]. A variant is one intervention's copy of the batch.
Either leading axis may be 1 and then broadcasts, so work that does not depend on the row or on
the intervention is done once.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuits.models.layers.transformer import Layer, Transformer
from probes.engine.interventions import Visitor, leave
from probes.graph.sites import EMBEDDING, Tap

Stream = Float[Tensor, "#batch #variant span d_model"]
Heads = Float[Tensor, "#batch #variant span head d_head"]

_LONG_SPAN = 24
"""From this many queries on, a fused kernel repays copying the shared keys for every row."""


class Stretch(NamedTuple):
    """Where a run is in the prompts."""

    positions: Int[Tensor, "#batch span"]
    key_positions: Int[Tensor, "#batch key"]
    """Of the earlier keys and then the run's own. A key that is padding lies in the future."""
    end: int
    """No position reaches this."""
    fused: bool = False
    """Whether even a few queries get the fused kernel, and so are rounded as in the edge pass."""

    @classmethod
    def between(cls, start: int, end: int, device: torch.device, fused: bool = False) -> Self:
        keys = torch.arange(end, device=device)[None]
        return cls(keys[:, start:], keys, end, fused)


class Memory(NamedTuple):
    """One layer's rotated keys and its values, for consecutive positions."""

    keys: Float[Tensor, "#batch #variant group span d_head"]
    values: Float[Tensor, "#batch #variant group span d_head"]

    def first(self, count: int) -> "Memory":
        return Memory(self.keys[..., :count, :], self.values[..., :count, :])

    @classmethod
    def joined(cls, memories: Sequence["Memory"]) -> "Memory":
        """One after the other."""
        leading = torch.broadcast_shapes(*(x.shape[:2] for memory in memories for x in memory))
        sides = zip(*memories, strict=True)
        return cls(*(torch.cat([x.expand(*leading, -1, -1, -1) for x in s], 3) for s in sides))


class Inside(NamedTuple):
    """What a layer computed on the way to its output."""

    entering: Stream
    heads: Float[Tensor, "#batch #variant span head d_head"]
    after: Stream
    """The residual stream after attention."""
    mlp: Stream


@dataclass
class Trace:
    """What a run over a stretch of positions leaves behind, by layer."""

    memories: dict[int, Memory] = field(default_factory=dict)
    insides: dict[int, Inside] = field(default_factory=dict)
    output: Stream = field(default_factory=lambda: torch.empty(0))

    @classmethod
    def of_outputs(cls, transformer: Transformer, outputs: Mapping[Tap, Tensor]) -> Self:
        """The streams that these outputs of the embedding, the heads and the MLPs add up to."""
        trace = cls(output=outputs[EMBEDDING.tap][:, None])
        for index, layer in enumerate(transformer.layers):
            heads = outputs[Tap("head", index)][:, None]
            after = trace.output + layer.attention.write(heads)
            mlp = outputs[Tap("mlp", index)][:, None] if layer.mlp else after
            trace.insides[index] = Inside(trace.output, heads, after, mlp)
            trace.output = after + mlp if layer.mlp else after
        return trace

    def __getitem__(self, tap: Tap) -> Float[Tensor, "#batch span ..."]:
        """The first variant's stream entering a layer, or its heads' or its MLP's output."""
        inside = self.insides[tap.layer]
        return {"resid": inside.entering, "head": inside.heads, "mlp": inside.mlp}[tap.kind][:, 0]

    def mlp_input(self, transformer: Transformer, layer: int) -> Float[Tensor, "#batch span d"]:
        inside = self.insides[layer]
        return (inside.entering if transformer.layers[layer].parallel else inside.after)[:, 0]


class Block:
    def __init__(self, layer: Layer, index: int) -> None:
        self.layer, self.attention, self.index = layer, layer.attention, index

    def __call__(
        self,
        resid: Stream,
        stretch: Stretch,
        past: Sequence[Memory],
        visit: Visitor,
        only: Int[Tensor, "batch target"] | None = None,
        pattern: bool = False,
    ) -> tuple[Stream, Memory, Inside]:
        """`past` covers the positions before the stretch. With `only`, output just those.

        `visit` is sure to see the attention weights only if `pattern` is set.
        """
        attention, (positions, key_positions, end, fused) = self.attention, stretch

        def seen(kind: Any, activation: Tensor) -> Tensor:
            return visit(Tap(kind, self.index), activation, positions)

        entering = resid = seen("resid", resid)
        normed = attention.norm(resid)
        keys, values = (seen(part, attention.project(part, normed)) for part in "KV")
        keys = attention.rotate(keys, positions[:, None], end)
        memory = Memory(keys.transpose(2, 3).contiguous(), values.transpose(2, 3).contiguous())
        if only is not None:
            resid, normed = (select(x, only - positions[:, :1]) for x in (resid, normed))
            positions = only
        queries = seen("Q", attention.project("Q", normed))
        queries = attention.rotate(queries, positions[:, None], end)

        visible = attention.sees(positions, key_positions)
        if pattern or (queries.shape[2] < _LONG_SPAN and not fused):
            mixed = seen("head", self._attend(queries, [*past, memory], visible, seen))
        else:
            mixed = seen("head", self._attend_fused(queries, [*past, memory], visible))
        after = resid + attention.write(mixed)
        if self.layer.mlp is None:
            return after, memory, Inside(entering, mixed, after, after)
        read = seen("mlp_in", resid if self.layer.parallel else after)
        written = seen("mlp", self._mlp(read, seen))
        return after + written, memory, Inside(entering, mixed, after, written)

    def resume(self, inside: Inside, start: int, heads: list[int], visit: Visitor) -> Stream:
        """The output when `visit` changes just these heads or the MLP, from an earlier run's.

        `heads` is in increasing order.
        """
        positions = torch.arange(start, start + inside.after.shape[2], device=inside.after.device)

        def seen(kind: Any, activation: Tensor) -> Tensor:
            return visit(Tap(kind, self.index), activation, positions[None])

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
        visible: Bool[Tensor, "#batch span key"],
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
        self, queries: Heads, memories: Sequence[Memory], visible: Bool[Tensor, "#batch span key"]
    ) -> Heads:
        parts = queries.transpose(2, 3), *Memory.joined(memories)
        leading = torch.broadcast_shapes(*(part.shape[:2] for part in parts))
        asking, keys, values = (x.expand(*leading, -1, -1, -1).flatten(0, 1) for x in parts)
        if len(visible) > 1:
            visible = visible.repeat_interleave(leading[1], 0)
        mixed = self.attention.attend(asking, keys, values, visible[:, None])
        return mixed.transpose(1, 2).unflatten(0, leading)


def run_blocks(
    transformer: Transformer,
    resid: Stream,
    stretch: Stretch,
    past: Sequence[Trace],
    layers: slice = slice(None),
    visit: Visitor = leave,
    record: Trace | None = None,
    only: Int[Tensor, "batch target"] | None = None,
    wanted: Collection[Tap] = (),
) -> Stream:
    """With `only`, the model's last layer runs on just those positions."""
    for index, layer in list(enumerate(transformer.layers))[layers]:
        memories = [earlier.memories[index] for earlier in past]
        asked = only if layer is transformer.layers[-1] else None
        resid, memory, inside = Block(layer, index)(
            resid, stretch, memories, visit, asked, Tap("pattern", index) in wanted
        )
        if record is not None:
            record.memories[index], record.insides[index] = memory, inside
    return resid


def traced(
    transformer: Transformer,
    tokens: Int[Tensor, "batch span"],
    stretch: Stretch,
    past: Sequence[Trace] = (),
    visit: Visitor = leave,
    only: Int[Tensor, "batch target"] | None = None,
) -> Trace:
    """A run of the whole model on the tokens of a stretch."""
    trace, resid = Trace(), transformer.embed(tokens, stretch.positions)[:, None]
    trace.output = run_blocks(
        transformer, resid, stretch, past, visit=visit, record=trace, only=only
    )
    return trace


def select(
    values: Float[Tensor, "#batch variant span ..."], index: Int[Tensor, "batch target"]
) -> Float[Tensor, "batch variant target ..."]:
    rows = torch.arange(len(values), device=values.device)[:, None]
    return values.transpose(1, 2)[rows, index].transpose(1, 2)
