"""Read a `HookedTransformer`'s parameters into the plain functions of `layers`."""

from dataclasses import replace
from typing import Any

import torch
from einops import rearrange
from torch import nn
from torch.nn import functional

from circuits.models.layers.maps import Linear, Norm, Unembedding, working_dtype
from circuits.models.layers.rotary import Rotary, Turns
from circuits.models.layers.transformer import Attention, Layer, Mlp, Transformer
from circuits.models.lens.bridge_weights import fused_activation
from circuits.models.lens.library import POST_NORM_ARCHITECTURES

_SETTINGS_NOT_COVERED = (
    "clip_qkv",
    "load_in_4bit",
    "num_experts",
    "post_embedding_ln",
    "use_attention_sinks",
    "use_dynamic_ntk_rope",
    "use_logn_attn",
)


def uncovered_feature(model: Any) -> str | None:
    """What this model has that the layer functions do not compute, if anything."""
    cfg = model.cfg
    positions = cfg.positional_embedding_type
    features = {
        f"{positions} positions": positions not in ("standard", "rotary", "alibi"),
        "RoPE on heads of odd width": _rotates(cfg) and cfg.d_head % 2,
        "bidirectional attention": cfg.attention_dir != "causal",
        "weights on several devices": cfg.n_devices != 1,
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


def _rotates(cfg: Any) -> bool:
    return cfg.positional_embedding_type == "rotary" and cfg.rotary_dim > 0


def _attention(block: Any) -> Attention:
    attn, cfg = block.attn, block.attn.cfg
    rotary, alibi = _rotates(cfg), cfg.positional_embedding_type == "alibi"
    order = torch.arange(cfg.d_head, device=attn.W_Q.device)
    if rotary and not cfg.rotary_adjacent_pairs:  # side by side, a plane turns in one step
        order[: cfg.rotary_dim] = torch.arange(cfg.rotary_dim).view(2, -1).T.flatten()

    def projection(part: str) -> Linear:
        # With grouped queries, `_W_K` has a head for each group, and `W_K` repeats it.
        own = "_" if hasattr(attn, f"_W_{part}") else ""
        weight, bias = getattr(attn, f"{own}W_{part}"), getattr(attn, f"{own}b_{part}")
        if rotary and part != "V":
            weight, bias = weight.index_select(-1, order), bias.index_select(-1, order)
        return Linear(rearrange(weight, "head model dim -> (head dim) model").T, bias.flatten())

    def projection_norm(module: Any) -> Norm | None:
        if module is None:
            return None
        weight = module.w.view(-1, cfg.d_head).index_select(-1, order).flatten()
        return replace(read_norm(module), weight=weight)

    def turns_up_to(length: int) -> Turns:
        sin, cos = attn.calculate_sin_cos_rotary(
            cfg.rotary_dim, length, base=attn._rotary_base(), dtype=working_dtype(cfg.dtype)
        )
        planes = slice(0, None, 2) if cfg.rotary_adjacent_pairs else slice(cfg.rotary_dim // 2)
        turns = torch.complex(cos[:, planes], sin[:, planes])
        unturned = (cfg.d_head - cfg.rotary_dim) // 2
        return functional.pad(turns, (0, unturned), value=1).to(order.device)

    before, after = _norms_around(block, "ln1")
    return Attention(
        before,
        query=projection("Q"),
        key=projection("K"),
        value=projection("V"),
        output=Linear(attn.W_O.flatten(0, 1), attn.b_O),
        d_head=cfg.d_head,
        scale=1 / float(attn.attn_scale),
        rotary=Rotary.tabled(turns_up_to) if rotary else None,
        slopes=attn.create_alibi_multipliers(cfg.n_heads, order.device) if alibi else None,
        query_norm=projection_norm(attn.q_norm),
        key_norm=projection_norm(attn.k_norm),
        window=cfg.window_size if attn.attn_type == "local" else None,
        score_cap=cfg.attn_scores_soft_cap if cfg.attn_scores_soft_cap > 0 else None,
        output_norm=after,
    )


def _mlp(block: Any) -> Mlp:
    mlp, (before, after) = block.mlp, _norms_around(block, "ln2")
    activation, down = fused_activation(mlp.cfg.act_fn, mlp.act_fn), Linear(mlp.W_out, mlp.b_out)
    if mlp.cfg.gated_mlp:
        return Mlp(before, Linear(mlp.W_in), activation, down, Linear(mlp.W_gate), mlp.b_in, after)
    return Mlp(before, Linear(mlp.W_in, mlp.b_in), activation, down, output_norm=after)


def _norms_around(block: Any, name: str) -> tuple[Norm, Norm | None]:
    """What acts on the input of a block's attention or MLP, and what acts on its output."""
    norm, cfg = read_norm(getattr(block, name)), block.cfg
    if cfg.original_architecture in POST_NORM_ARCHITECTURES:
        return Norm(), norm
    has_both = cfg.use_normalization_before_and_after
    return norm, read_norm(getattr(block, f"{name}_post")) if has_both else None
