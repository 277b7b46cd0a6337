"""The one place that constructs a `HookedTransformer`."""

import warnings
from typing import Any

from transformer_lens import HookedTransformer, HookedTransformerConfig
from transformer_lens.model_bridge import TransformerBridge

__all__ = ["HookedTransformer", "HookedTransformerConfig", "TransformerBridge", "new_transformer"]


def new_transformer(config: HookedTransformerConfig, tokenizer: Any = None) -> HookedTransformer:
    """Leave `config.seed` unset: TransformerLens would reseed the global generators with it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "HookedTransformer is deprecated", DeprecationWarning)
        return HookedTransformer(config, tokenizer)
