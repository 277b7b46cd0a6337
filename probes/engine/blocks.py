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

from probes.engine.interventions import Site
from probes.engine.matmul import affine

Stream = Float[Tensor, "#batch #variant span d_model"]
Visitor = Callable[[Site, Tensor, Int[Tensor, "#batch span"]], Tensor]
"""Sees each activation with its positions, and returns the activation to go on with."""


class Memory(NamedTuple):
    """One layer's rotated keys and its values, for consecutive positions."""

    keys: Float[Tensor, "#batch #variant head span d_head"]
    values: Float[Tensor, "#batch #variant head span d_head"]

    def first(self, count: int) -> "Memory":
        return Memory(self.keys[..., :count, :], self.values[..., :count, :])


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
    ) -> tuple[Stream, Memory]:
        """`past` covers the positions before `start`. With `only`, output just those positions."""
        positions = torch.arange(start, start + resid.shape[2], device=resid.device)[None]
        resid = visit(Site("resid", self.layer), resid, positions)
        queries, memory = self._project(self._norm(self.module.ln1, resid), start)
        if only is not None:
            resid, queries = (_select(x, only - start) for x in (resid, queries))
            positions = only

        def seen(kind: Any, activation: Tensor) -> Tensor:
            return visit(Site(kind, self.layer), activation, positions)

        attn = self.module.attn
        mixed = seen("head", self._attend(queries, [*past, memory], positions, seen))
        after = resid + affine(mixed.flatten(-2), attn.W_O.flatten(0, 1), attn.b_O)
        if self.cfg.attn_only:
            return after, memory
        read = seen("mlp_in", resid if self.cfg.parallel_attn_mlp else after)
        mlp = self.module.mlp
        neurons = seen("neurons", self._neurons(self._norm(self.module.ln2, read)))
        return after + seen("mlp", affine(neurons, mlp.W_out, mlp.b_out)), memory

    def _norm(self, norm: Any, resid: Stream) -> Stream:
        if self.cfg.normalization_type == "LN":
            return functional.layer_norm(resid, resid.shape[-1:], norm.w, norm.b, norm.eps)
        return norm(resid)

    def _project(self, normed: Stream, start: int) -> tuple[Tensor, Memory]:
        cfg, attn = self.cfg, self.module.attn
        projected = affine(normed, self._qkv_weight, self._qkv_bias)
        queries, keys, values = projected.unflatten(-1, (3, cfg.n_heads, cfg.d_head)).unbind(-3)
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


def _select(
    values: Float[Tensor, "#batch variant span ..."], index: Int[Tensor, "batch target"]
) -> Float[Tensor, "batch variant target ..."]:
    rows = torch.arange(len(values), device=values.device)[:, None]
    return values.transpose(1, 2)[rows, index].transpose(1, 2)
