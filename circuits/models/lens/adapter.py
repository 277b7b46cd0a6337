"""One view of a `HookedTransformer` or a `TransformerBridge`: its sizes, weights and hooks.

The probes reach a model only through an `Adapter`, so all that differs between the two classes,
and between architectures, is settled here.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import Any, Self

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.models.layers.maps import working_dtype
from circuits.models.layers.sizes import Sizes
from circuits.models.layers.transformer import Linear, Norm, Transformer, Unembedding
from circuits.models.lens import bridge_weights, hooked_weights
from circuits.models.lens.bridge_hooks import BridgeHooks, BridgeTap
from circuits.models.lens.bridge_survey import Survey
from circuits.models.lens.library import (
    POST_NORM_ARCHITECTURES,
    HookedTransformer,
    TransformerBridge,
    altered,
    logit_transform,
)
from circuits.support.errors import Unavailable

Hook = tuple[str, Callable[..., Tensor | None]]

_HOOKS = {
    "resid": "hook_resid_pre",
    "resid_out": "hook_resid_post",
    "scores": "attn.hook_attn_scores",
    "pattern": "attn.hook_pattern",
    "head": "attn.hook_z",
    "mlp_in": "hook_resid_mid",
    "neurons": "mlp.hook_post",
    "mlp": "hook_mlp_out",
    # These four are live only inside `Adapter.separate_inputs`.
    "Q_input": "hook_q_input",
    "K_input": "hook_k_input",
    "V_input": "hook_v_input",
    "mlp_input": "hook_mlp_in",
}
_KINDS = {point: kind for kind, point in _HOOKS.items()}
_DESCRIPTIONS = {
    "resid_out": "the residual stream after the MLP",
    "pattern": "the attention patterns",
    "mlp_in": "the residual stream between attention and the MLP",
    "neurons": "the MLP's neurons",
    "mlp": "the MLP's output",
}


def is_transformer(model: Any) -> bool:
    return isinstance(model, HookedTransformer | TransformerBridge)


class Adapter:
    def __init__(self, model: Any, uncovered: str | None = None) -> None:
        """`uncovered` names a feature that the layer functions were found not to reproduce."""
        cfg, weight = model.cfg, next(model.parameters())
        self.model, self.device, self._uncovered = model, weight.device, uncovered
        self.dtype = working_dtype(weight.dtype)
        """Of the activations, which is fp32 for weights in half precision."""
        self._bridge_hooks = BridgeHooks(model) if isinstance(model, TransformerBridge) else None
        self._survey = Survey(self._bridge_hooks) if self._bridge_hooks else None
        self._additive: dict[int, bool] = {}
        d_head, d_mlp = cfg.d_head, 0 if cfg.attn_only else cfg.d_mlp
        if self._survey:  # a bridge's config guesses at both
            d_head = self._survey.width("head") or d_head
            d_mlp = (not cfg.num_experts and self._survey.width("neurons")) or d_mlp
        self.sizes = Sizes(
            layers=cfg.n_layers,
            heads=cfg.n_heads,
            groups=cfg.n_key_value_heads or cfg.n_heads,
            d_model=cfg.d_model,
            d_head=d_head,
            d_mlp=d_mlp,
            parallel=cfg.parallel_attn_mlp,
            experts=bool(cfg.num_experts),
        )
        self.own_groups = self.sizes.groups
        """How many sets of keys and values the weights and hooks have, even if `ungrouped`."""

    def ungrouped(self) -> Self:
        """The same weights and hooks, with `sizes` that give each head a K and a V input."""
        other = copy(self)
        other.sizes = replace(self.sizes, groups=self.sizes.heads)
        return other

    @property
    def may_be_padded(self) -> bool:
        """False if the user has added hooks, which may take the last position for the query."""
        return not altered(self.model)

    @property
    def uncovered_feature(self) -> str | None:
        """What the model has that `transformer` cannot compute, or None if it covers the model."""
        if altered(self.model):
            return "hooks or modules that you added"
        reader = bridge_weights if self._survey else hooked_weights
        return self._uncovered or reader.uncovered_feature(self.model)

    def transformer(self, with_extras: bool = False) -> Transformer:
        """The model as plain functions of its present weights.

        With gradients on, they reach the model's parameters; under `torch.no_grad`, wrap a later
        backward pass in `frozen` too. Raises `Unavailable` for a model that is not covered.
        Only a caller that handles every `Transformer.extra` may pass `with_extras`.
        """
        if feature := self.uncovered_feature:
            raise Unavailable(f"the model has {feature}, which our own forward passes do not cover")
        reader = bridge_weights if self._survey else hooked_weights
        read = reader.read_transformer(self.model, self.unembedding)
        if read.extra and not with_extras:
            raise Unavailable(f"the model has {read.extra}, which this measurement does not cover")
        return read

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Inside this block, a backward pass spends nothing on the model's parameters."""
        trainable = [weight for weight in self.model.parameters() if weight.requires_grad]
        try:
            for weight in trainable:
                weight.requires_grad_(False)
            yield
        finally:
            for weight in trainable:
                weight.requires_grad_(True)

    @property
    def unembedding(self) -> Unembedding:
        return Unembedding(self.model.W_U, self.model.b_U, logit_transform(self.model))

    @property
    def final_norm(self) -> Norm:
        """From the last layer's output to the unembedding's input."""
        if self._survey is None:
            return hooked_weights.read_norm(getattr(self.model, "ln_final", None))
        if (norm := self._survey.final_norm()) is None:
            raise Unavailable("this model does more than a plain norm after its last layer")
        return norm

    def attention_output(self, layer: int) -> Linear:
        """From a layer's heads, side by side, to what they add to the residual stream."""
        self._require_additive(layer)
        if self._survey and (output := self._survey.attention_output(layer)):
            return output
        attn = self.model.blocks[layer].attn
        return Linear(attn.W_O.flatten(0, 1), attn.b_O)

    def hook_name(self, kind: str, layer: int) -> str:
        """The name under which `run_with_hooks` gives this kind of activation.

        Scores and patterns are only for reading. Raises `Unavailable` if the model lacks the kind.
        """
        if kind == "mlp_in" and self.sizes.parallel:  # the MLP reads what the heads read
            kind = "resid"
        if kind == "neurons" and self.sizes.experts:
            raise Unavailable(
                "this model's MLPs are mixtures of experts, with no one set of neurons"
            )
        if self._survey and not self._survey.has(kind, layer):
            what = _DESCRIPTIONS.get(kind, "a separate input for each head and MLP")
            raise Unavailable(f"TransformerLens cannot give {what} in this model's layer {layer}")
        return f"blocks.{layer}.{_HOOKS[kind]}"

    @contextmanager
    def separate_inputs(self, heads: bool = True) -> Iterator[None]:
        """Give each MLP, and each head's Q, K and V, a hook on its own copy of the stream.

        Raises `Unavailable` where the stream is not the sum of what the heads and MLPs write.
        """
        for layer in range(self.sizes.layers):
            self._require_additive(layer)
        if self._survey:  # our hooks on a bridge make their own copies
            yield
            return
        cfg = self.model.cfg
        before = cfg.use_split_qkv_input, cfg.use_hook_mlp_in
        cfg.use_split_qkv_input, cfg.use_hook_mlp_in = heads, not cfg.attn_only
        try:
            yield
        finally:
            cfg.use_split_qkv_input, cfg.use_hook_mlp_in = before

    def run_with_hooks(
        self, tokens: Int[Tensor, "batch pos"], hooks: Sequence[Hook]
    ) -> Float[Tensor, "batch pos d_model"]:
        """The model's own forward pass, as far as the last norm's output."""
        if self._bridge_hooks:
            return self._bridge_hooks.run(tokens, [_tap(*hook) for hook in hooks])
        # An explicit mask keeps a left-padding tokenizer from taking real tokens for padding.
        model, mask = self.model, torch.ones_like(tokens)
        with model.hooks(fwd_hooks=hooks):
            stream = model(tokens, stop_at_layer=self.sizes.layers, attention_mask=mask)
            return stream if model.cfg.normalization_type is None else model.ln_final(stream)

    def _require_additive(self, layer: int) -> None:
        if layer not in self._additive:
            cfg = self.model.cfg
            self._additive[layer] = (
                self._survey.adds_heads(layer)
                if self._survey
                else not cfg.use_normalization_before_and_after
                and cfg.original_architecture not in POST_NORM_ARCHITECTURES
            )
        if not self._additive[layer]:
            raise Unavailable(
                "this model's heads do not simply add to the residual stream: a norm or another "
                "branch follows its attention"
            )


def _tap(name: str, function: Callable[..., Tensor | None]) -> BridgeTap:
    _, layer, point = name.split(".", 2)
    return BridgeTap(_KINDS[point], int(layer), function)
