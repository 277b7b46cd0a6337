"""The only module that imports TransformerLens.

It constructs the library's two model classes and names them for the rest of the code, which
reads and runs them through `adapter.Adapter`.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from transformer_lens import HookedTransformer, HookedTransformerConfig
from transformer_lens import loading_from_pretrained as converters
from transformer_lens.factories.architecture_adapter_factory import SUPPORTED_ARCHITECTURES
from transformer_lens.hook_points import HookPoint
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.model_bridge.generalized_components import (
    AttentionBridge,
    NormalizationBridge,
)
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
    "logit_transform",
    "move",
    "new_transformer",
    "official_names",
    "original_layers",
    "use_original_layers",
    "without_users_hooks",
]

_LIBRARIES = ("transformer_lens", "transformers.", "torch.")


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


def bridged(original: Any, architecture: str, name: str, tokenizer: Any) -> TransformerBridge:
    """Wrap a Hugging Face model, which shares its weights with the bridge and is changed by it.

    The bridge reads the tokenizer anew from its folder. `TransformerBridge.boot_transformers` is
    avoided, because it may run `pip install`.
    """
    has_a_first_token = tokenizer is not None and (tokenizer.bos_token or tokenizer.eos_token)
    bridge = build_bridge_from_module(
        original,
        architecture,
        hf_config=original.config,
        # Without one, TransformerLens would add a token that the model has never seen.
        tokenizer=tokenizer if has_a_first_token else None,
        model_name=name,
    )
    if not has_a_first_token:
        bridge.tokenizer = tokenizer
    return bridge.eval()


def use_original_layers(bridge: TransformerBridge) -> None:
    """Make a bridge call Hugging Face's attention and norms, rather than its own versions.

    Those are wrong for some families: Cohere's RoPE turns other pairs of dimensions, for one.
    """
    for module in bridge.modules():
        if isinstance(module, AttentionBridge):
            # Plain assignment would be passed on to the wrapped module.
            object.__setattr__(module, "forward", MethodType(AttentionBridge.forward, module))
        elif isinstance(module, NormalizationBridge):
            module.use_native_layernorm_autograd = True


@contextmanager
def original_layers(bridge: TransformerBridge) -> Iterator[None]:
    """`use_original_layers` for a while, on a bridge that must be left as it was."""
    saved = {module: dict(vars(module)) for module in bridge.modules()}
    try:
        use_original_layers(bridge)
        yield
    finally:
        for module, attributes in saved.items():
            vars(module).clear()
            vars(module).update(attributes)


def move(model: nn.Module, device: torch.device, dtype: torch.dtype | None = None) -> nn.Module:
    if not isinstance(model, HookedTransformer | TransformerBridge):
        return model.to(device, dtype)
    if dtype not in (None, next(model.parameters()).dtype):
        model.to(dtype, print_details=False)
    # Given a string, it records the GPU's index too.
    return model.to(str(device), print_details=False)


def logit_transform(model: Any) -> Callable[[Tensor], Tensor] | None:
    """What a model does to its logits after the unembedding, such as scaling or a soft cap."""
    # Weight processing folds Cohere's scale into the unembedding, and its transform forgets that.
    if isinstance(model, TransformerBridge) and not getattr(
        model.adapter, "_logit_scale_already_folded", False
    ):
        transform, trial = model.adapter.apply_output_logits_transform, torch.tensor([-1e3, 1e3])
        return None if torch.equal(transform(trial), trial) else transform
    cap = getattr(model.cfg, "output_logits_soft_cap", None) or 0
    return (lambda logits: cap * torch.tanh(logits / cap)) if cap > 0 else None


def altered(model: Any) -> bool:
    """Whether the user has added hooks, or put modules of their own in place of the library's."""
    libraries = _LIBRARIES if isinstance(model, TransformerBridge) else ("transformer_lens",)
    plain = [nn.ModuleList, nn.Identity, *([nn.Linear] if model.cfg.num_experts else [])]

    def foreign(name: str, module: Any) -> bool:
        if name.rpartition(".")[2].startswith("hook_"):
            return type(module) is not HookPoint
        return not type(module).__module__.startswith(libraries) and type(module) not in plain

    return any(_users_hooks(model)) or any(foreign(*named) for named in model.named_modules())


@contextmanager
def without_users_hooks(model: Any) -> Iterator[None]:
    """They were written for the user's own prompts, and may fail on ours."""
    found = [(hooks, key, dict(hooks)) for hooks, key in _users_hooks(model)]
    try:
        for hooks, key, _ in found:
            del hooks[key]
        yield
    finally:
        for hooks, _, before in found:
            hooks.clear()
            hooks.update(before)


def _users_hooks(model: Any) -> Iterator[tuple[dict[int, Any], int]]:
    """Each as the dictionary that holds it, and its key there."""
    wraps = isinstance(model, TransformerBridge)
    for module in {*model.modules(), *(model.original_model.modules() if wraps else ())}:
        shared = wraps and not isinstance(module, HookPoint)  # the libraries hook these too
        for hooks in (module._forward_hooks, module._forward_pre_hooks):
            for key, hook in hooks.items():
                if not (shared and getattr(hook, "__module__", "").startswith(_LIBRARIES)):
                    yield hooks, key
