"""A `HookedTransformer`'s blocks, run on a stretch of positions against cached keys and values.

Tensors are [batch, variant, position, ...]. A variant is one intervention's copy of the batch.
Either leading axis may be 1 and then broadcasts, so work that does not depend on the row or on
the intervention is done once.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from circuits.models.matmul import affine
from probes.engine.interventions import Site

Stream = Float[Tensor, "#batch #variant span d_model"]
Projected = Float[Tensor, "#batch #variant span 3 head d_head"]
Visitor = Callable[[Site, Tensor, Int[Tensor, "#batch span"]], Tensor]
"""Sees each activation with its positions, and returns the activation to go on with."""


_LONG_SPAN = 24
"""From this many queries on, a fused kernel repays copying the shared keys for every row."""


class Memory(NamedTuple):
    """One layer's rotated keys and its values, for consecutive positions."""

    keys: Float[Tensor, "#batch #variant head span d_head"]
    values: Float[Tensor, "#batch #variant head span d_head"]

    def first(self, count: int) -> "Memory":
        return Memory(self.keys[..., :count, :], self.values[..., :count, :])


class Inside(NamedTuple):
    """What a layer computed on the way to its output."""

    heads: Float[Tensor, "#batch #variant span head d_head"]
    after: Stream
    """The residual stream after attention."""
    mlp: Stream


class Block:
    def __init__(self, model: Any, layer: int) -> None:
        self.cfg, self.layer = model.cfg, layer
        self.module = model.blocks[layer]
        attn = self.module.attn
        # With grouped queries, W_K and W_V give each query head its group's weights.
        weights = torch.stack([attn.W_Q, attn.W_K, attn.W_V]).detach()
        self._qkv_weight = rearrange(weights, "part head model dim -> (part head dim) model").T
        self._qkv_bias = torch.stack([attn.b_Q, attn.b_K, attn.b_V]).detach().flatten()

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
        positions = torch.arange(start, start + resid.shape[2], device=resid.device)[None]
        resid = visit(Site("resid", self.layer), resid, positions)
        projected = affine(self._norm(self.module.ln1, resid), self._qkv_weight, self._qkv_bias)
        projected = projected.unflatten(-1, (3, self.cfg.n_heads, self.cfg.d_head))
        queries, memory = self._rotate(visit(Site("qkv", self.layer), projected, positions), start)
        if only is not None:
            resid, queries = (select(x, only - start) for x in (resid, queries))
            positions = only

        def seen(kind: Any, activation: Tensor) -> Tensor:
            return visit(Site(kind, self.layer), activation, positions)

        attn = self.module.attn
        if pattern or queries.shape[2] < _LONG_SPAN:
            mixed = seen("head", self._attend(queries, [*past, memory], positions, seen))
        else:
            mixed = seen("head", _attend_fused(queries, [*past, memory], positions))
        after = resid + affine(mixed.flatten(-2), attn.W_O.flatten(0, 1), attn.b_O)
        if self.cfg.attn_only:
            return after, memory, Inside(mixed, after, after)
        read = seen("mlp_in", resid if self.cfg.parallel_attn_mlp else after)
        written = seen("mlp", self._mlp(read, seen))
        return after + written, memory, Inside(mixed, after, written)

    def resume(self, inside: Inside, start: int, heads: list[int], visit: Visitor) -> Stream:
        """The output when `visit` changes just these heads or the MLP, from an earlier run's."""
        positions = torch.arange(start, start + inside.after.shape[2], device=inside.after.device)

        def seen(kind: Any, activation: Tensor) -> Tensor:
            return visit(Site(kind, self.layer), activation, positions[None])

        after, written = inside.after, inside.mlp
        if heads:
            change = seen("head", inside.heads)[..., heads, :] - inside.heads[..., heads, :]
            after = after + affine(
                change.flatten(-2), self.module.attn.W_O[heads].flatten(0, 1), None
            )
        if self.cfg.attn_only:
            return after
        if heads and not self.cfg.parallel_attn_mlp:
            written = self._mlp(after, seen)
        return after + seen("mlp", written)

    def _mlp(self, read: Stream, seen: Callable[[str, Tensor], Tensor]) -> Stream:
        neurons = seen("neurons", self._neurons(self._norm(self.module.ln2, read)))
        return affine(neurons, self.module.mlp.W_out, self.module.mlp.b_out)

    def reproject(self, projected: Projected, read: Stream, part: int, heads: range) -> Projected:
        """With these heads' queries (0), keys (1) or values (2) computed from `read` instead."""
        first, size = (part * self.cfg.n_heads + heads.start) * self.cfg.d_head, self.cfg.d_head
        columns = slice(first, first + len(heads) * size)
        normed = self._norm(self.module.ln1, read)
        new = affine(normed, self._qkv_weight[:, columns], self._qkv_bias[columns])
        edited = projected.expand(*read.shape[:2], *projected.shape[2:]).clone()
        edited[..., part, heads.start : heads.stop, :] = new.unflatten(-1, (-1, size))
        return edited

    def _norm(self, norm: Any, resid: Stream) -> Stream:
        if self.cfg.normalization_type == "LN":
            return functional.layer_norm(resid, resid.shape[-1:], norm.w, norm.b, norm.eps)
        return norm(resid)

    def _rotate(self, projected: Projected, start: int) -> tuple[Tensor, Memory]:
        cfg, attn = self.cfg, self.module.attn
        queries, keys, values = projected.unbind(-3)
        if cfg.positional_embedding_type == "rotary":
            queries, keys = (
                attn.apply_rotary(x.flatten(0, 1), start).reshape(x.shape) for x in (queries, keys)
            )
        memory = Memory(keys.transpose(2, 3).contiguous(), values.transpose(2, 3).contiguous())
        return queries / attn.attn_scale, memory

    def _attend(
        self,
        queries: Float[Tensor, "#batch #variant span head d_head"],
        memories: Sequence[Memory],
        positions: Int[Tensor, "#batch span"],
        seen: Callable[[str, Tensor], Tensor],
    ) -> Float[Tensor, "#batch #variant span head d_head"]:
        # einsum folds a broadcast axis into the matrix product rather than copying the memory.
        parts = [torch.einsum("bvqhd,bvhkd->bvhqk", queries, memory.keys) for memory in memories]
        sizes = [part.shape[-1] for part in parts]
        leading = torch.broadcast_shapes(*(part.shape[:-1] for part in parts))
        scores = torch.cat([part.expand(*leading, -1) for part in parts], -1)
        future = torch.arange(sum(sizes), device=scores.device) > positions[..., None]
        pattern = scores.masked_fill_(future[:, None, None], -torch.inf).softmax(-1)
        seen("pattern", pattern.transpose(2, 3))
        first, *others = (
            torch.einsum("bvhqk,bvhkd->bvqhd", weights, memory.values)
            for weights, memory in zip(pattern.split(sizes, -1), memories, strict=True)
        )
        return sum(others, first)

    def _neurons(self, normed: Stream) -> Float[Tensor, "#batch #variant span d_mlp"]:
        mlp = self.module.mlp
        if self.cfg.gated_mlp:
            gate = mlp.act_fn(affine(normed, mlp.W_gate, None))
            return gate * affine(normed, mlp.W_in, None) + mlp.b_in
        return mlp.act_fn(affine(normed, mlp.W_in, mlp.b_in))


def _attend_fused(
    queries: Float[Tensor, "#batch #variant span head d_head"],
    memories: Sequence[Memory],
    positions: Int[Tensor, "#batch span"],
) -> Float[Tensor, "#batch #variant span head d_head"]:
    leading = torch.broadcast_shapes(queries.shape[:2], *(m.keys.shape[:2] for m in memories))

    def joined(parts: Sequence[Tensor]) -> Tensor:
        return torch.cat([part.expand(*leading, -1, -1, -1) for part in parts], 3).flatten(0, 1)

    keys, values = map(joined, zip(*memories, strict=True))
    visible = torch.arange(keys.shape[2], device=keys.device) <= positions[..., None]
    if len(visible) > 1:
        visible = visible.repeat_interleave(leading[1], 0)
    mixed = functional.scaled_dot_product_attention(
        joined([queries.transpose(2, 3)]), keys, values, visible[:, None], scale=1
    )
    return mixed.transpose(1, 2).unflatten(0, leading)


def select(
    values: Float[Tensor, "#batch variant span ..."], index: Int[Tensor, "batch target"]
) -> Float[Tensor, "batch variant target ..."]:
    rows = torch.arange(len(values), device=values.device)[:, None]
    return values.transpose(1, 2)[rows, index].transpose(1, 2)
