"""Read a Hugging Face config, and refuse a model that the probes cannot study.

They need a causal decoder with attention in every layer. All of this follows from `config.json`,
so it is known before any weights are downloaded.
"""

from pathlib import Path
from typing import Any

from transformers import AutoConfig
from transformers.models.auto import modeling_auto

from circuits.models.lens.library import has_bridge
from circuits.support.errors import InputError, first_line

_NEEDED = "the probes need a causal transformer with attention in every layer"
_NOT_ATTENTION = ("linear", "mamba", "conv", "recurrent", "mlp", "moe")
"""Words in the names that configs give to layers without softmax attention."""


def read_config(name: str, folder: Path) -> Any:
    """The config of a model that we can probe."""
    if not (folder / "config.json").is_file():
        raise InputError(f"the folder {name} has no config.json")
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # a damaged config can fail in any way
        # For a field of the wrong type, it is the cause that names the field and the value.
        reason = first_line(error.__cause__ or error)
        raise InputError(f"could not load {name}'s config.json: {reason}") from error
    causal_architecture(name, config)
    return config


def causal_architecture(name: str, config: Any) -> str:
    """The name of Hugging Face's language model class for a config that we can probe."""
    require_probeable(name, config)
    architecture = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(config.model_type)
    if architecture is None:
        raise InputError(
            f"{name} is a {config.model_type} model, which is no causal language model"
        )
    if not has_bridge(architecture):
        raise InputError(f"{name} is a {architecture}, which TransformerLens does not support")
    return architecture


def require_probeable(name: str, config: Any) -> None:
    if obstacle := _obstacle(config):
        raise cannot_probe(name, obstacle)


def cannot_probe(name: str, obstacle: str) -> InputError:
    return InputError(f"{name} {obstacle}; {_NEEDED}")


def _obstacle(config: Any) -> str | None:
    if getattr(config, "is_encoder_decoder", False):
        return "is an encoder-decoder model"
    config = config.get_text_config()
    if (
        config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
        or getattr(config, "use_bidirectional_attention", None) in (True, "all")
        or getattr(config, "is_causal", None) is False
    ):
        return "has bidirectional attention"
    if not hasattr(config, "num_attention_heads"):
        return "has no attention heads"
    for field in ("layer_types", "layers_block_type"):
        for kind in getattr(config, field, None) or []:
            if any(word in kind for word in _NOT_ATTENTION):
                return f"has layers of the kind {kind!r}"
    return None
