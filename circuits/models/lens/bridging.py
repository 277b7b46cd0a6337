"""Wrap a Hugging Face model in a `TransformerBridge` that computes what the model does."""

from contextlib import suppress
from copy import deepcopy
from typing import Any

import torch

from circuits.models.lens import library as lens
from circuits.models.lens.adapter import Adapter
from circuits.models.lens.agreement import Logits, Rows, disagreement, last_logits, require_finite
from circuits.models.lens.families import causal_architecture
from circuits.support.errors import InputError, first_line
from circuits.support.memory import is_out_of_memory

CHECK_PROMPT = "When the 12 clocks struck, Ada counted 3 + 4 = 7 and wrote it down."


def check_rows(name: str, original: Any, tokenizer: Any) -> Rows:
    """A short prompt on which to compare a model with its original."""
    if len(tokenizer) > original.get_input_embeddings().num_embeddings:
        raise InputError(f"{name}'s tokenizer has more tokens than its model")
    context = getattr(original.config, "max_position_embeddings", None)
    return [tokenizer.encode(CHECK_PROMPT, add_special_tokens=False)[:context]]


def faithful_bridge(name: str, original: Any, rows: Rows, label: str, tokenizer: Any = None) -> Any:
    """A bridge on the weights of `original`, which is left as it is and must agree on `rows`."""
    architecture = causal_architecture(name, original.config)
    try:
        bridge = lens.bridged(_twin(original), architecture, label, tokenizer)
    except Exception as error:  # a model that the library does not expect can fail in any way
        if is_out_of_memory(error):
            raise
        reason = first_line(error, 140)
        raise InputError(f"TransformerLens cannot wrap {name}: {reason}") from error
    if lens.altered(bridge):  # its own layers would pass over some of the user's hooks
        lens.use_original_layers(bridge)
    else:
        _hold_to(original, bridge, name, rows)
    Adapter(bridge)  # refuses a bridge whose heads or MLPs cannot be hooked
    return bridge


def has_wrong_layers(bridge: Any, rows: Rows, expected: Logits) -> bool:
    """Whether a bridge's own attention and norms fail to give Hugging Face's logits."""
    if known_to_be_wrong(bridge):
        return True
    with suppress(RuntimeError):  # its own attention for OLMo 2 fails in half precision
        return bool(disagreement(last_logits(bridge, rows), expected, expected.dtype))
    return True


def known_to_be_wrong(bridge: Any) -> bool:
    """Its RoPE for Cohere is, which the rounding of half precision could hide."""
    return bridge.original_model.config.model_type.startswith("cohere")


def _hold_to(original: Any, bridge: Any, name: str, rows: Rows) -> None:
    expected = last_logits(original, rows)
    require_finite(name, expected)
    if has_wrong_layers(bridge, rows, expected):
        lens.use_original_layers(bridge)
    found = last_logits(bridge, rows)
    require_finite(name, found)
    if how := disagreement(found, expected, original.dtype):
        raise InputError(f"TransformerLens does not reproduce {name}: {how}")


def _twin(original: Any) -> Any:
    """New modules for a bridge to rearrange, with the same weights and hooks in them."""
    shared = [*original.parameters()]
    for module in original.modules():
        shared += [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
        # What a user's code has kept on a module may be part of a graph, which cannot be copied.
        shared += [value for value in vars(module).values() if torch.is_tensor(value)]
    twin = deepcopy(original, {id(each): each for each in shared})
    twin.set_attn_implementation("eager")  # no other kind gives its attention patterns
    return twin
