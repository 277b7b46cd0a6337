"""The only module that imports TransformerLens.

It constructs the library's two model classes and names them for the rest of the code, which
reads and runs them through `adapter.Adapter`.
"""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch import nn
from transformer_lens import HookedTransformer, HookedTransformerConfig
from transformer_lens import loading_from_pretrained as converters
from transformer_lens.factories.architecture_adapter_factory import SUPPORTED_ARCHITECTURES
from transformer_lens.hook_points import HookPoint
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.model_bridge.sources import build_bridge_from_module
from transformer_lens.utilities.architectures import POST_NORM_ARCHITECTURES

__all__ = [
    "POST_NORM_ARCHITECTURES",
    "HookedTransformer",
    "HookedTransformerConfig",
    "TransformerBridge",
    "altered",
    "bridged",
    "converted",
    "has_bridge",
    "new_transformer",
    "official_names",
]


def official_names() -> dict[str, str]:
    """From each of TransformerLens's aliases, in lower case, to the model's name on the Hub."""
    return converters.make_model_alias_map()


def new_transformer(config: HookedTransformerConfig, tokenizer: Any = None) -> HookedTransformer:
    """Leave `config.seed` unset: TransformerLens would reseed the global generators with it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "HookedTransformer is deprecated", DeprecationWarning)
        return HookedTransformer(config, tokenizer)


def converted(original: Any, tokenizer: Any, official: str | None, name: str) -> HookedTransformer:
    """Copy a Hugging Face model's weights into a `HookedTransformer`, with no processing.

    `HookedTransformer.from_pretrained` takes only the names on its own list, reads the config of
    that name rather than of the weights it is given, and turns on remote code for some of them. So
    this calls its converters directly. They drop some settings, so the result must be checked.
    """
    if official and official.startswith(converters.NEED_REMOTE_CODE_MODELS):
        official = None
    with TemporaryDirectory() as neutral:
        # TransformerLens guesses the architecture from words in the path, such as "llama".
        original.config.to_json_file(Path(neutral) / "config.json")
        by_name = official and any(word in official.lower() for word in ("llama", "gemma"))
        config = converters.get_pretrained_model_config(
            official if by_name else neutral, hf_cfg=original.config.to_dict(), device="cpu"
        )
        weights = converters.get_pretrained_state_dict(neutral, config, original)
    _restore_sliding_window(config, original.config)
    config.model_name, config.tokenizer_name = official or name, tokenizer.name_or_path
    model = new_transformer(config, tokenizer)
    model.load_state_dict(model.fill_missing_keys(weights), strict=False)
    return model.eval()


def _restore_sliding_window(config: HookedTransformerConfig, original: Any) -> None:
    """The converters drop Qwen's window, though a `HookedTransformer` can compute it."""
    window, kinds = getattr(original, "sliding_window", None), getattr(original, "layer_types", [])
    if window and window < config.n_ctx and "sliding_attention" in (kinds or []):
        config.use_local_attn, config.window_size = True, window
        config.attn_types = ["local" if kind == "sliding_attention" else "global" for kind in kinds]


def has_bridge(architecture: str) -> bool:
    """Whether TransformerLens can wrap the Hugging Face class of this name."""
    return architecture in SUPPORTED_ARCHITECTURES


def bridged(original: Any, tokenizer: Any, name: str) -> TransformerBridge:
    """Wrap a Hugging Face model, which shares its weights with the bridge and is changed by it.

    `TransformerBridge.boot_transformers` is avoided, because it may run `pip install`.
    """
    architecture = type(original).__name__
    return build_bridge_from_module(
        original, architecture, hf_config=original.config, tokenizer=tokenizer, model_name=name
    ).eval()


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
