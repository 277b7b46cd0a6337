"""Read a `HookedTransformer`'s parameters into the plain functions of `layers`."""

from functools import cache
from typing import Any

import torch
from einops import rearrange
from jaxtyping import Complex
from torch import Tensor, nn
from torch.nn import functional

from circuits.models.layers import (
    Attention,
    Layer,
    Linear,
    Mlp,
    Norm,
    Rotary,
    Transformer,
    Unembedding,
)

_SETTINGS_NOT_COVERED = (
    "clip_qkv",
    "load_in_4bit",
    "num_experts",
    "post_embedding_ln",
    "use_attention_sinks",
    "use_dynamic_ntk_rope",
    "use_local_attn",
    "use_logn_attn",
    "use_normalization_before_and_after",
    "use_qk_norm",
)


def uncovered_feature(model: Any, norms_after: bool) -> str | None:
    """What this model has that the layer functions do not compute, if anything."""
    cfg = model.cfg
    positions = cfg.positional_embedding_type
    features = {
        f"{positions} positions": positions not in ("standard", "rotary"),
        "RoPE on heads of odd width": positions == "rotary" and cfg.d_head % 2,
        "bidirectional attention": cfg.attention_dir != "causal",
        "a soft cap on attention scores": cfg.attn_scores_soft_cap > 0,
        "weights on several devices": cfg.n_devices != 1,
        "weights in half precision": cfg.dtype not in (torch.float32, torch.float64),
        "norms after attention": norms_after,
        "a norm inside its MLPs": cfg.is_layer_norm_activation(),
    } | {f"the setting {name}": getattr(cfg, name) for name in _SETTINGS_NOT_COVERED}
    return next((feature for feature, present in features.items() if present), None)


def read_transformer(model: Any, unembedding: Unembedding) -> Transformer:
    """The attention's input weights are copied, and the rest are the parameters themselves."""
    cfg = model.cfg
    layers = [
        Layer(_attention(block), None if cfg.attn_only else _mlp(block), cfg.parallel_attn_mlp)
        for block in model.blocks
    ]
    positions = model.pos_embed.W_pos if cfg.positional_embedding_type == "standard" else None
    final_norm = read_norm(getattr(model, "ln_final", None))
    return Transformer(model.embed.W_E, positions, tuple(layers), final_norm, unembedding)


def read_norm(module: Any) -> Norm:
    if module is None or isinstance(module, nn.Identity):
        return Norm()
    kind: Any = "rms" if type(module).__name__.startswith("RMS") else "layer"
    return Norm(kind, getattr(module, "w", None), getattr(module, "b", None), module.eps)


def _attention(block: Any) -> Attention:
    attn, cfg = block.attn, block.attn.cfg
    rotary = cfg.positional_embedding_type == "rotary"
    order = torch.arange(cfg.d_head, device=attn.W_Q.device)
    if rotary and not cfg.rotary_adjacent_pairs:
        order[: cfg.rotary_dim] = torch.arange(cfg.rotary_dim).view(2, -1).T.flatten()

    def projection(part: str) -> Linear:
        # With grouped queries, `_W_K` has a head for each group, and `W_K` repeats it.
        own = "_" if hasattr(attn, f"_W_{part}") else ""
        weight, bias = getattr(attn, f"{own}W_{part}"), getattr(attn, f"{own}b_{part}")
        if rotary and part != "V":
            weight, bias = weight.index_select(-1, order), bias.index_select(-1, order)
        return Linear(rearrange(weight, "head model dim -> (head dim) model").T, bias.flatten())

    @cache
    def turns_up_to(length: int) -> Complex[Tensor, "pos plane"]:
        sin, cos = attn.calculate_sin_cos_rotary(
            cfg.rotary_dim, length, base=attn._rotary_base(), dtype=cfg.dtype
        )
        planes = slice(0, None, 2) if cfg.rotary_adjacent_pairs else slice(cfg.rotary_dim // 2)
        turns = torch.complex(cos[:, planes], sin[:, planes]).to(order.device)
        return functional.pad(turns, (0, (cfg.d_head - cfg.rotary_dim) // 2), value=1)

    return Attention(
        read_norm(block.ln1),
        query=projection("Q"),
        key=projection("K"),
        value=projection("V"),
        output=Linear(attn.W_O.flatten(0, 1), attn.b_O),
        d_head=cfg.d_head,
        scale=1 / float(attn.attn_scale),
        # Tables double in length, so that few are ever made.
        rotary=Rotary(lambda end: turns_up_to(1 << end.bit_length())) if rotary else None,
    )


def _mlp(block: Any) -> Mlp:
    mlp, norm = block.mlp, read_norm(block.ln2)
    down = Linear(mlp.W_out, mlp.b_out)
    if mlp.cfg.gated_mlp:
        return Mlp(norm, Linear(mlp.W_in), mlp.act_fn, down, Linear(mlp.W_gate), mlp.b_in)
    return Mlp(norm, Linear(mlp.W_in, mlp.b_in), mlp.act_fn, down)
