"""Read a `TransformerBridge`'s parameters into the plain functions of `layers`, without a copy.

A bridge gives the parts of most families the same names. What it does not say is in `_FAMILIES`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from circuits.models.layers.maps import Linear, Norm, Unembedding, widened
from circuits.models.layers.rotary import Rotary, from_frequencies
from circuits.models.layers.transformer import Attention, Layer, Mlp, Transformer
from circuits.models.lens.bridge_hooks import read_linear, residual_scale


@dataclass(frozen=True)
class _Family:
    gemma: bool = False
    """Norm weights are stored as their distance from 1, and embeddings are scaled by √d_model."""
    norms_only_after: bool = False
    """`ln1` and `ln2` follow attention and the MLP, which read the stream as it is."""
    adjacent_planes: bool = False
    windows: bool = False
    """The config's `sliding_window` holds in the layers that `layer_types` names, or in all."""
    caps_scores: bool = False
    """The config's `attn_logit_softcapping` is in force."""


_FAMILIES = {
    "cohere": _Family(adjacent_planes=True),
    "gemma": _Family(gemma=True),
    "gemma2": _Family(gemma=True, windows=True, caps_scores=True),
    "gemma3_text": _Family(gemma=True, windows=True),
    "gpt2": _Family(),
    "gpt_neox": _Family(),
    "granite": _Family(),
    "llama": _Family(),
    "mistral": _Family(windows=True),
    "olmo2": _Family(norms_only_after=True),
    "olmo3": _Family(norms_only_after=True, windows=True),
    "phi": _Family(),
    "phi3": _Family(windows=True),
    "qwen2": _Family(windows=True),
    "qwen3": _Family(windows=True),
}
"""By the `model_type` in Hugging Face's config."""
_TANH_GELUS = ("gelu_new", "gelu_fast", "gelu_pytorch_tanh")


def covers(config: Any) -> bool:
    """Whether a Hugging Face config is of a family that can be read."""
    return config.get_text_config().model_type in _FAMILIES


def uncovered_feature(bridge: Any) -> str | None:
    """What this model has that the layer functions do not compute, if anything."""
    config = getattr(bridge.original_model, "config", None)
    if not hasattr(config, "get_text_config") or not covers(config):
        return f"the architecture {bridge.cfg.architecture}"
    features = {
        "quantised weights": getattr(config, "quantization_config", None),
        "weights on several devices": len({weight.device for weight in bridge.parameters()}) > 1,
        "a norm of its own for each head": getattr(config, "use_qk_norm", False),
    }
    return next((feature for feature, present in features.items() if present), None)


def read_transformer(bridge: Any, unembedding: Unembedding) -> Transformer:
    return _Reader(bridge).transformer(unembedding)


def fused_activation(name: str, own: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Both libraries spell GELU's tanh approximation out in eight steps. PyTorch takes one."""
    return partial(functional.gelu, approximate="tanh") if name in _TANH_GELUS else own


class _Reader:
    def __init__(self, bridge: Any) -> None:
        self._bridge, self._config = bridge, bridge.original_model.config.get_text_config()
        self._family = _FAMILIES[self._config.model_type]
        self._rotary = cache(self._read_rotary)

    def transformer(self, unembedding: Unembedding) -> Transformer:
        bridge, config = self._bridge, self._config
        tokens, positions = bridge.embed.weight, getattr(bridge, "pos_embed", None)
        scale = getattr(config, "embedding_multiplier", 1.0)
        if self._family.gemma:  # which rounds this factor to its weights' precision
            scale = float(torch.tensor(config.hidden_size**0.5, dtype=tokens.dtype, device="cpu"))
        layers = [
            Layer(self._attention(block, index), self._mlp(block), bridge.cfg.parallel_attn_mlp)
            for index, block in enumerate(bridge.blocks)
        ]
        final_norm = self._norm(bridge, "ln_final") or Norm()
        positions = None if positions is None else positions.weight
        return Transformer(tokens, positions, tuple(layers), final_norm, unembedding, scale)

    def _attention(self, block: Any, index: int) -> Attention:
        attn, config, family = block.attn, self._config, self._family
        kinds = getattr(config, "layer_types", None)
        kind = kinds[index] if kinds else "sliding_attention"
        query, key, value, output = (_linear(getattr(attn, name)) for name in "qkvo")
        before, after = self._norms_around(block, "ln1")
        return Attention(
            before,
            query,
            key,
            value,
            output,
            d_head=query.weight.shape[1] // config.num_attention_heads,
            scale=attn.scaling,
            rotary=self._rotary(kind) if hasattr(self._bridge, "rotary_emb") else None,
            query_norm=self._norm(attn, "q_norm") or self._norm(attn, "q_layernorm"),
            key_norm=self._norm(attn, "k_norm") or self._norm(attn, "k_layernorm"),
            window=config.sliding_window if family.windows and "sliding" in kind else None,
            score_cap=config.attn_logit_softcapping if family.caps_scores else None,
            output_norm=after,
        )

    def _mlp(self, block: Any) -> Mlp:
        mlp, config = block.mlp, self._config
        before, after = self._norms_around(block, "ln2" if hasattr(block, "ln2") else "ln1")
        settings = ("hidden_activation", "activation_function", "hidden_act")
        name = next(filter(None, (getattr(config, setting, None) for setting in settings)))
        own = next(getattr(mlp, x) for x in ("act_fn", "act", "activation_fn") if hasattr(mlp, x))
        gate = _linear(mlp.gate) if hasattr(mlp, "gate") else None
        up, down = _linear(getattr(mlp, "in")), _linear(mlp.out)
        return Mlp(before, up, fused_activation(name, own), down, gate, output_norm=after)

    def _norms_around(self, block: Any, name: str) -> tuple[Norm, Norm | None]:
        """What acts on the input of a block's attention or MLP, and what acts on its output."""
        norm, scale = self._norm(block, name) or Norm(), residual_scale(block)
        if self._family.norms_only_after:
            return Norm(), norm
        if scale != 1:
            factor = widened(self._bridge.embed.weight.new_zeros(1)) + scale
            return norm, Norm("none", factor)
        return norm, self._norm(block, f"{name}_post")

    def _norm(self, owner: Any, name: str) -> Norm | None:
        if (wrapper := getattr(owner, name, None)) is None:
            return None
        module = getattr(wrapper, "original_component", wrapper)
        weight = 1 + widened(module.weight) if self._family.gemma else module.weight
        eps = module.eps if hasattr(module, "eps") else module.variance_epsilon
        centres = isinstance(module, nn.LayerNorm) or "LayerNorm" in type(module).__name__
        return Norm("layer" if centres else "rms", weight, getattr(module, "bias", None), eps)

    def _read_rotary(self, kind: str) -> Rotary:
        module = self._bridge.rotary_emb.original_component
        prefix = f"{kind}_" if hasattr(module, f"{kind}_inv_freq") else ""
        rotary = from_frequencies(
            getattr(module, f"{prefix}original_inv_freq"),
            self._family.adjacent_planes,
            getattr(module, f"{prefix}attention_scaling"),
        )
        settings = self._config.rope_parameters
        if settings.get("rope_type") == "longrope":
            return replace(rotary, longest=settings["original_max_position_embeddings"])
        return rotary


def _linear(wrapper: Any) -> Linear:
    linear = read_linear(wrapper)
    assert linear is not None
    if linear.weight.is_contiguous() or linear.weight.T.is_contiguous():
        return linear
    # GPT-2's queries, keys and values are interleaved, and each product would copy them anew.
    return Linear(linear.weight.T.contiguous().T, linear.bias)
