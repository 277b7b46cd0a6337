"""Borrow a model that the user has already loaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import PreTrainedConfig

from circuits.errors import InputError
from circuits.models.families import cannot_probe, require_probeable
from circuits.models.lens import HookedTransformer, TransformerBridge
from circuits.models.subject import Subject


@contextmanager
def borrowed(model: Any, task: str | None) -> Iterator[Subject]:
    """In evaluation mode and without gradients; mode and random state are restored afterwards."""
    if not isinstance(model, HookedTransformer | TransformerBridge):
        kind = type(model).__name__
        raise InputError(f"expected a HookedTransformer, a TransformerBridge or a name, not {kind}")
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
