"""Borrow a model that the user has already loaded."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from circuits.models.lens.agreement import last_logits
from circuits.models.lens.bridging import (
    check_rows,
    faithful_bridge,
    has_wrong_layers,
    known_to_be_wrong,
)
from circuits.models.lens.families import cannot_probe, causal_architecture, require_probeable
from circuits.models.lens.library import (
    HookedTransformer,
    TransformerBridge,
    altered,
    original_layers,
    without_users_hooks,
)
from circuits.models.loading.pretrained import quiet_libraries
from circuits.models.loading.subject import Subject
from circuits.support.devices import require_sound
from circuits.support.errors import InputError


@contextmanager
def borrowed(model: Any, task: str | None, tokenizer: Any = None) -> Iterator[Subject]:
    """In evaluation mode and without gradients; mode and random state are restored afterwards.

    `tokenizer` goes with a Hugging Face model, which has none of its own.
    """
    _require_usable(model, tokenizer)
    with in_use(model):
        if isinstance(model, PreTrainedModel):
            subject = _from_hugging_face(model, tokenizer)
        else:
            subject = _subject(model, model.tokenizer, task)
        _require_plain_unembedding(subject.model)
        yield subject


@contextmanager
def in_use(model: Any) -> Iterator[None]:
    """Whenever the subject that `borrowed` gave is run, its model must be in this state."""
    with (
        _evaluating(model),
        nullcontext() if isinstance(model, PreTrainedModel) else _with_right_layers(model),
    ):
        yield


def _require_usable(model: Any, tokenizer: Any) -> None:
    kind = type(model).__name__
    if isinstance(model, PreTrainedModel):
        if not isinstance(tokenizer, PreTrainedTokenizerBase):
            raise InputError(
                f"a {kind} in memory needs its tokenizer: pass "
                "tokenizer=AutoTokenizer.from_pretrained(...), or give the model's name or folder"
            )
    elif not isinstance(model, HookedTransformer | TransformerBridge):
        saveable = hasattr(model, "save_pretrained")  # peft's models
        remedy = "; call its save_pretrained, and give that folder" if saveable else ""
        raise InputError(
            "expected a HookedTransformer, a TransformerBridge, a Hugging Face model or a name, "
            f"not {kind}{remedy}"
        )
    elif tokenizer is not None:
        raise InputError(f"tokenizer= applies only to a Hugging Face model, not to a {kind}")
    elif model.cfg.attention_dir != "causal":
        raise cannot_probe(model.cfg.model_name, "has bidirectional attention")
    for device in {weight.device for weight in model.parameters()}:
        if device.type == "meta":
            raise InputError(f"some of this {kind}'s weights are offloaded; load it whole")
        require_sound(device)


def _require_plain_unembedding(model: Any) -> None:
    if any(m._forward_hooks or m._forward_pre_hooks for m in model.unembed.modules()):
        raise InputError("the probes unembed by themselves, so remove the hooks on the unembedding")


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    gpus = {weight.device.index for weight in model.parameters() if weight.is_cuda}
    try:
        for module in modes:
            module.training = False
        with torch.no_grad(), torch.random.fork_rng(devices=gpus):
            yield
    finally:
        for module, training in modes.items():
            module.training = training


def _from_hugging_face(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> Subject:
    kind = type(model).__name__
    name = model.name_or_path or kind
    architecture = causal_architecture(name, model.config)
    if architecture not in (base.__name__ for base in type(model).__mro__):
        raise InputError(f"expected a {architecture}, not a {kind}; use AutoModelForCausalLM")
    tokenizer = deepcopy(tokenizer)
    tokenizer.bos_token = tokenizer.bos_token or tokenizer.eos_token  # as a loaded model's has
    with quiet_libraries():
        bridge = faithful_bridge(name, model, check_rows(name, model, tokenizer), name)
    return _subject(bridge, tokenizer, original=model)


def _with_right_layers(model: Any) -> AbstractContextManager[None]:
    """A bridge runs attention and norms of its own, which are wrong for some families."""
    config, cfg = getattr(getattr(model, "original_model", None), "config", None), model.cfg
    if not isinstance(config, PreTrainedConfig):
        return nullcontext()
    require_probeable(cfg.model_name, config)
    if not _unlike_its_original(model):
        return nullcontext()
    if altered(model):  # Hugging Face's layers would pass over some of its hooks
        raise InputError(
            f"a TransformerBridge computes {cfg.model_name} wrongly, which cannot be mended under "
            "your hooks; put them on Hugging Face's model, and pass that with tokenizer="
        )
    return original_layers(model)


def _unlike_its_original(bridge: TransformerBridge) -> bool:
    if bridge.compatibility_mode:  # its weights are no longer those of the original
        return known_to_be_wrong(bridge)
    rows = [range(min(8, bridge.cfg.d_vocab, bridge.cfg.n_ctx))]
    with without_users_hooks(bridge):
        with original_layers(bridge):
            expected = last_logits(bridge, rows)
        return bool(expected.isfinite().all()) and has_wrong_layers(bridge, rows, expected)


def _subject(
    model: Any, tokenizer: Any, task: str | None = None, original: nn.Module | None = None
) -> Subject:
    return Subject(
        model.cfg.model_name,
        model,
        model.cfg.n_ctx,
        task="addition" if tokenizer is not None else task,
        tokenizer=tokenizer,
        default_bos=model.cfg.default_prepend_bos,
        weight_processing="as given",
        original=original,
    )
