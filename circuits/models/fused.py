"""A small `HookedTransformer`'s own function on its own parameters, with no hooks.

It covers what `Architecture` builds and `counter-built`, and has gradients. A *node* is a distinct
prefix of a row. All but attention runs once a node, and the last layer only at the queries.
"""

from typing import Any

import torch
from einops import einsum, rearrange
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from circuits.models.ablated import Ablated

_FEW_SYMBOLS = 4
"""Up to this vocabulary, the first layer's attention comes from a table."""
_SOME_SHARING = 0.95
"""With more nodes than this share of the tokens, copying them about costs more than it saves."""
_UNDERFLOW = 1e-20


class _Nodes:
    """Finds the prefixes that a row shares with the row before it."""

    def __init__(self, tokens: Int[Tensor, "row pos"]) -> None:
        new = torch.ones_like(tokens, dtype=torch.bool)
        new[1:] = (tokens[1:] != tokens[:-1]).cumsum(1) > 0
        self._all = bool(new.float().mean() > _SOME_SHARING)
        new |= self._all
        self._first = new.flatten().nonzero()[:, 0]
        self.index = ((new.flatten().cumsum(0) - 1).view_as(new) * new).cummax(0).values
        self.positions = self._first % tokens.shape[1]

    def pack(self, values: Float[Tensor, "row pos ..."]) -> Float[Tensor, "node ..."]:
        flat = values.flatten(0, 1)
        return flat if self._all else flat.index_select(0, self._first)

    def spread(self, values: Float[Tensor, "node ..."]) -> Float[Tensor, "row pos ..."]:
        # Unlike indexing, `index_select` has a backward pass that is deterministic on a CPU.
        flat = values if self._all else values.index_select(0, self.index.flatten())
        return flat.unflatten(0, self.index.shape)


def fused_logits(
    model: Any, tokens: Int[Tensor, "row pos"], queries: Int[Tensor, "row target"]
) -> Float[Tensor, "row target output"]:
    """`model` is a `HookedTransformer`, or one that is `Ablated`."""
    edit, model = (model.edit, model.model) if isinstance(model, Ablated) else (None, model)
    nodes, every = _Nodes(tokens), torch.arange(tokens.shape[1], device=tokens.device)
    asked = nodes.index.gather(1, queries).flatten()
    resid = _embed(model, nodes.pack(tokens), nodes.positions)
    for layer, block in enumerate(model.blocks):
        last, written = layer == model.cfg.n_layers - 1, None
        positions = queries.flatten() if last else nodes.positions
        if layer == 0 and not last and not edit and model.cfg.d_vocab <= _FEW_SYMBOLS:
            written = _tabled_attention(model, tokens, nodes)
        if written is None:
            attn, normed = block.attn, _norm(block.ln1, resid)
            k, v = (nodes.spread(_project(attn, x, normed, nodes.positions)) for x in "KV")
            if last:
                resid, normed = resid.index_select(0, asked), normed.index_select(0, asked)
                q = _project(attn, "Q", normed, positions).unflatten(0, queries.shape)
                mixed = _attend(attn, q, k, v, (every <= queries[..., None])[:, None]).flatten(0, 1)
            else:
                q = nodes.spread(_project(attn, "Q", normed, nodes.positions))
                mixed = nodes.pack(_attend(attn, q, k, v))
            if edit:
                mixed = edit("head", layer, mixed.unflatten(1, attn.b_Q.shape), positions).flatten(
                    1
                )
            written = torch.addmm(attn.b_O, mixed, attn.W_O.flatten(0, 1))
        resid, mlp = resid + written, block.mlp
        hidden = mlp.act_fn(torch.addmm(mlp.b_in, _norm(block.ln2, resid), mlp.W_in))
        written = torch.addmm(mlp.b_out, hidden, mlp.W_out)
        resid = resid + (edit("mlp", layer, written, positions) if edit else written)
    final = _norm(getattr(model, "ln_final", None), resid)
    return torch.addmm(model.unembed.b_U, final, model.unembed.W_U).unflatten(0, queries.shape)


def _embed(
    model: Any, tokens: Int[Tensor, "node"], positions: Int[Tensor, "node"]
) -> Float[Tensor, "node d_model"]:
    resid = model.embed.W_E.index_select(0, tokens)
    if model.cfg.positional_embedding_type == "standard":
        return resid + model.pos_embed.W_pos.index_select(0, positions)
    return resid


def _project(
    attn: Any, part: str, normed: Float[Tensor, "node d_model"], positions: Int[Tensor, "node"]
) -> Float[Tensor, "node head d_head"]:
    """Rotated queries and keys come with their dimensions reordered, both in the same way."""
    cfg, weight, bias = attn.cfg, getattr(attn, f"W_{part}"), getattr(attn, f"b_{part}")
    turned = cfg.rotary_dim if part != "V" and cfg.positional_embedding_type == "rotary" else 0
    if turned:
        # With each pair that RoPE turns side by side, the turn is one complex product.
        order = torch.arange(cfg.d_head, device=weight.device)
        order[:turned] = torch.arange(turned).view(2, -1).T.flatten()
        weight, bias = weight.index_select(-1, order), bias.index_select(-1, order)
    flat = torch.addmm(bias.flatten(), normed, rearrange(weight, "h model d -> model (h d)"))
    if not turned:
        return flat.unflatten(1, bias.shape)
    cos, sin = (
        x[: int(positions.max()) + 1, : turned // 2] for x in (attn.rotary_cos, attn.rotary_sin)
    )
    turns = functional.pad(torch.complex(cos, sin), (0, (cfg.d_head - turned) // 2), value=1)
    pairs = torch.view_as_complex(flat.view(len(flat), cfg.n_heads, -1, 2))
    return torch.view_as_real(pairs * turns.index_select(0, positions)[:, None]).flatten(2)


def _attend(
    attn: Any, q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None = None
) -> Float[Tensor, "row query heads_times_d_head"]:
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    mixed = functional.scaled_dot_product_attention(
        q, k, v, visible, is_causal=visible is None, scale=1 / attn.attn_scale
    )
    return mixed.transpose(1, 2).flatten(2)


def _tabled_attention(
    model: Any, tokens: Int[Tensor, "row pos"], nodes: _Nodes
) -> Float[Tensor, "node d_model"] | None:
    """The first attention's output, or None if it cannot be had this way.

    Its scores depend only on two positions and two symbols, so they are computed once for all rows.
    Without learned positions, a head's output is then a mix of one vector for each symbol.
    """
    if model.cfg.positional_embedding_type != "rotary":
        return None
    attn, symbols, length = model.blocks[0].attn, model.cfg.d_vocab, tokens.shape[1]
    if length * symbols > len(nodes.positions):
        return None
    normed, every = (
        _norm(model.blocks[0].ln1, model.W_E),
        torch.arange(length, device=tokens.device),
    )
    grid = normed.repeat(length, 1), every.repeat_interleave(symbols)
    q, k = (_project(attn, x, *grid).unflatten(0, (length, symbols)) for x in "QK")
    scores = einsum(q / attn.attn_scale, k, "q a h d, k b h d -> b k q a h")
    scores = scores.masked_fill((every[:, None] > every)[..., None, None], -torch.inf)
    weights = (scores - scores.detach().amax((0, 1))).exp()
    present = (tokens == torch.arange(symbols, device=tokens.device)[:, None, None]).to(
        weights.dtype
    )
    mass = torch.bmm(present, weights.flatten(2)).view(symbols, -1, model.cfg.n_heads)
    own = torch.arange(tokens.numel(), device=tokens.device).view_as(tokens) * symbols + tokens
    mass = mass.index_select(1, nodes.pack(own))
    total = mass.sum(0)
    if not total.min() > _UNDERFLOW:
        return None
    outputs = einsum(_project(attn, "V", normed, every), attn.W_O, "b h d, h d m -> b h m")
    return torch.addmm(attn.b_O, (mass / total).transpose(0, 1).flatten(1), outputs.flatten(0, 1))


def _norm(norm: Any, x: Tensor) -> Tensor:
    if norm is None or isinstance(norm, nn.Identity):
        return x
    return functional.layer_norm(x, x.shape[-1:], norm.w, norm.b, norm.eps)
