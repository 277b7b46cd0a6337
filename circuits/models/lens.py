"""The one place that constructs a `HookedTransformer`, and that tells if one has been altered."""

import warnings
from typing import Any

from torch import nn
from transformer_lens import HookedTransformer, HookedTransformerConfig
from transformer_lens.hook_points import HookPoint
from transformer_lens.model_bridge import TransformerBridge

__all__ = [
    "HookedTransformer",
    "HookedTransformerConfig",
    "TransformerBridge",
    "altered",
    "new_transformer",
]


def new_transformer(config: HookedTransformerConfig, tokenizer: Any = None) -> HookedTransformer:
    """Leave `config.seed` unset: TransformerLens would reseed the global generators with it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "HookedTransformer is deprecated", DeprecationWarning)
        return HookedTransformer(config, tokenizer)


def altered(model: Any) -> bool:
    """Whether the user has added hooks, or put modules of their own in place of the library's."""

    def foreign(name: str, module: Any) -> bool:
        origin = type(module).__module__
        if name.rpartition(".")[2].startswith("hook_"):
            return type(module) is not HookPoint
        return not origin.startswith("transformer_lens") and type(module) not in (
            nn.ModuleList,
            nn.Identity,
        )

    parts = model.named_modules()
    return any(m._forward_hooks or m._forward_pre_hooks or foreign(name, m) for name, m in parts)
