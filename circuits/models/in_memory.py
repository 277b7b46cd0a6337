"""Borrow a model that the user has already loaded."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import PreTrainedConfig

from circuits.errors import InputError
from circuits.models.agreement import disagreement, last_logits
from circuits.models.families import cannot_probe, require_probeable
from circuits.models.lens import HookedTransformer, TransformerBridge, altered, original_layers
from circuits.models.subject import Subject


@contextmanager
def borrowed(model: Any, task: str | None) -> Iterator[Subject]:
    """In evaluation mode and without gradients; mode and random state are restored afterwards."""
    if not isinstance(model, HookedTransformer | TransformerBridge):
        kind = type(model).__name__
        saveable = hasattr(model, "save_pretrained")  # Hugging Face's models, and peft's
        remedy = "; call its save_pretrained, and give that folder" if saveable else ""
        raise InputError(
            f"expected a HookedTransformer, a TransformerBridge or a name, not {kind}{remedy}"
        )
    if model.cfg.attention_dir != "causal":
        raise cannot_probe(model.cfg.model_name, "has bidirectional attention")
    config = getattr(getattr(model, "original_model", None), "config", None)
    if isinstance(config, PreTrainedConfig):  # a bridge around a Hugging Face model
        require_probeable(model.cfg.model_name, config)
    if any(m._forward_hooks or m._forward_pre_hooks for m in model.unembed.modules()):
        raise InputError("the probes unembed by themselves, so remove the hooks on the unembedding")
    modes, cfg = {module: module.training for module in model.modules()}, model.cfg
    gpus = {weight.device.index for weight in model.parameters() if weight.is_cuda}
    try:
        for module in modes:
            module.training = False
        with torch.no_grad(), torch.random.fork_rng(devices=gpus):
            if isinstance(config, PreTrainedConfig):
                _warn_if_unlike_its_original(model)
            yield Subject(
                cfg.model_name,
                model,
                cfg.n_ctx,
                task="addition" if model.tokenizer is not None else task,
                tokenizer=model.tokenizer,
                default_bos=cfg.default_prepend_bos,
                weight_processing="as given",
            )
    finally:
        for module, training in modes.items():
            module.training = training


def _warn_if_unlike_its_original(bridge: TransformerBridge) -> None:
    """A bridge runs attention and norms of its own, which are wrong for some families."""
    if bridge.compatibility_mode or altered(bridge):  # its user has changed it on purpose
        return
    rows = [range(min(8, bridge.cfg.d_vocab, bridge.cfg.n_ctx))]
    own = last_logits(bridge, rows)
    with original_layers(bridge):
        original = last_logits(bridge, rows)
    if own.isfinite().all() and (how := disagreement(own, original, own.dtype)):
        warnings.warn(
            f"this TransformerBridge does not compute what the Hugging Face model in it does "
            f"({how}). It is probed as it is; to study that model, give its name or folder.",
            stacklevel=2,
        )
