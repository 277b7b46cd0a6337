"""A small model's logits at the scored positions only, for training and verification."""

from typing import Any

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from circuits.errors import InputError
from circuits.models.lens import HookedTransformer
from circuits.tasks.rows import Rows

_LENGTH_GROUPS = 4
_TOKENS_AT_ONCE = 4096


def scored_logits(model: nn.Module, rows: Rows) -> Float[Tensor, "row target output"]:
    """Rows of different lengths run in a few groups, each cut to its own longest."""
    device = next(model.parameters()).device
    ends = rows.queries.max(1) + 1
    order = np.argsort(ends, kind="stable")
    parts = []
    for group in np.array_split(order, min(len(order), _LENGTH_GROUPS if np.ptp(ends) else 1)):
        tokens = torch.as_tensor(rows.tokens[group, : ends[group].max()], device=device)
        queries = torch.as_tensor(rows.queries[group], device=device)
        if isinstance(model, HookedTransformer):
            parts.append(_transformer_logits(model, tokens, queries))
        else:
            parts.append(_at(model(tokens), queries))
    return torch.cat(parts)[np.argsort(order)]


@torch.no_grad()
def evaluate(model: nn.Module, rows: Rows) -> Float[Tensor, "row target output"]:
    """`scored_logits` without gradients, in bounded memory and on the CPU."""
    order = np.argsort(rows.queries.max(1), kind="stable")
    size = max(1, _TOKENS_AT_ONCE // rows.tokens.shape[1])
    parts = [scored_logits(model, rows[order[i : i + size]]) for i in range(0, len(rows), size)]
    return torch.cat(parts).cpu()[np.argsort(order)]


def predictions(model: nn.Module, rows: Rows) -> Int[np.ndarray, "row target"]:
    logits = evaluate(model, rows)
    if not logits.isfinite().all():
        raise InputError("the model gives non-finite logits (NaN or infinity)")
    return logits.argmax(-1).numpy()


def _transformer_logits(
    model: Any, tokens: Int[Tensor, "row pos"], queries: Int[Tensor, "row target"]
) -> Float[Tensor, "row target output"]:
    """The model's own function on its own parameters, with fused attention and no hooks.

    Covers what `Architecture` builds and `counter-built`. The last layer skips unscored positions.
    """
    cfg, length = model.cfg, tokens.shape[1]
    resid = functional.embedding(tokens, model.embed.W_E)
    if cfg.positional_embedding_type == "standard":
        resid = resid + model.pos_embed.W_pos[:length]
    for layer, block in enumerate(model.blocks):
        attn, mlp, visible = block.attn, block.mlp, None
        weight = rearrange([attn.W_Q, attn.W_K, attn.W_V], "part h model d -> (part h d) model")
        bias = torch.stack([attn.b_Q, attn.b_K, attn.b_V]).flatten()
        projected = functional.linear(_norm(block.ln1, resid), weight, bias)
        q, k, v = projected.unflatten(-1, (3, cfg.n_heads, -1)).unbind(2)
        if cfg.positional_embedding_type == "rotary":
            q, k = _rotate(attn, q), _rotate(attn, k)
        if layer == cfg.n_layers - 1:
            resid, q = _at(resid, queries), _at(q, queries)
            visible = (torch.arange(length, device=q.device) <= queries[..., None])[:, None]
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        mixed = functional.scaled_dot_product_attention(
            q, k, v, visible, is_causal=visible is None, scale=1 / attn.attn_scale
        )
        resid = resid + _affine(mixed.transpose(1, 2).flatten(2), attn.W_O.flatten(0, 1), attn.b_O)
        hidden = mlp.act_fn(_affine(_norm(block.ln2, resid), mlp.W_in, mlp.b_in))
        resid = resid + _affine(hidden, mlp.W_out, mlp.b_out)
    final = _norm(getattr(model, "ln_final", None), resid)
    return _affine(final, model.unembed.W_U, model.unembed.b_U)


def _rotate(attn: Any, x: Float[Tensor, "row pos head d"]) -> Float[Tensor, "row pos head d"]:
    length, half = x.shape[1], x.shape[-1] // 2
    if attn.cfg.rotary_dim != x.shape[-1] or length > len(attn.rotary_cos):
        return attn.apply_rotary(x)
    cos, sin = attn.rotary_cos[:length, None], attn.rotary_sin[:length, None]
    return torch.addcmul(x * cos, x.roll(half, -1), torch.cat([-sin, sin], -1)[..., half:-half])


def _at(values: Tensor, queries: Int[Tensor, "row target"]) -> Tensor:
    """Unlike indexing, `gather` has a backward pass that is deterministic on a CPU."""
    index = queries.reshape(*queries.shape, *[1] * (values.ndim - 2))
    return values.gather(1, index.expand(-1, -1, *values.shape[2:]))


def _norm(norm: Any, x: Tensor) -> Tensor:
    if norm is None or isinstance(norm, nn.Identity):
        return x
    return functional.layer_norm(x, x.shape[-1:], norm.w, norm.b, norm.eps)


def _affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.linear(x, weight.T, bias)
