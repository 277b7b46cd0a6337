"""Find out what a `TransformerBridge` can supply, by running it on a few tokens.

TransformerLens wraps over a hundred families, so no list of ours says which have what. A hook or
a weight is offered only if it reproduces what the model has just computed.
"""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property, partial
from itertools import product
from typing import Any, Literal

import torch
from torch import Tensor

from circuits.models.layers.maps import Linear, Norm, widened
from circuits.models.lens.bridge_hooks import (
    KINDS,
    BridgeHooks,
    BridgeTap,
    read_linear,
    residual_scale,
)
from circuits.models.lens.library import without_users_hooks
from circuits.support.errors import InputError

SEPARATE_INPUTS = ("Q_input", "K_input", "V_input", "mlp_input")
_TOKENS = 4
_NORM_KINDS: tuple[Literal["layer", "rms"], ...] = ("layer", "rms")

_Seen = dict[tuple[str, int], Tensor]


class Survey:
    def __init__(self, hooks: BridgeHooks) -> None:
        """Raises `InputError` for a model that lacks what every probe needs."""
        self._hooks, self._bridge = hooks, hooks.bridge
        self._layers = range(self._bridge.cfg.n_layers)
        self._seen, self._normed = self._watch([k for k in KINDS if k not in SEPARATE_INPUTS])
        needed = {"resid": "residual stream", "head": "attention heads", "mlp": "MLP"}
        if self._bridge.cfg.attn_only:
            del needed["mlp"]
        for (kind, what), layer in product(needed.items(), self._layers):
            if (kind, layer) not in self._seen:
                raise InputError(
                    f"{self._bridge.cfg.model_name} cannot be probed: layer {layer} has no {what} "
                    "that TransformerLens can hook, or runs more than once"
                )

    def width(self, kind: str) -> int | None:
        """The size of the last axis of this kind of activation in the first layer."""
        return self._seen[kind, 0].shape[-1] if (kind, 0) in self._seen else None

    def has(self, kind: str, layer: int) -> bool:
        seen = self._seen
        if kind in SEPARATE_INPUTS:
            return kind in self._separate
        if kind == "scores":  # only read to look for NaN, so it does no harm if it never fires
            return True
        if (kind, layer) not in seen:
            return False
        if kind == "pattern":
            return seen[kind, layer].shape == (1, self._bridge.cfg.n_heads, _TOKENS, _TOKENS)
        if kind == "mlp_in":
            return self._completes_the_layer(seen[kind, layer], layer)
        return True

    @torch.no_grad()
    def adds_heads(self, layer: int) -> bool:
        """Whether the layer's output is its input, plus `attention_output`, plus its MLP's."""
        if (output := self.attention_output(layer)) is None:
            return False
        heads, stream = self._seen["head", layer].flatten(2), self._seen["resid", layer]
        return output.weight.shape == (heads.shape[-1], stream.shape[-1]) and (
            self._completes_the_layer(stream + output(heads), layer)
        )

    def attention_output(self, layer: int) -> Linear | None:
        block = self._bridge.blocks[layer]
        output, scale = read_linear(getattr(block.attn, "o", None)), residual_scale(block)
        if output is None or scale == 1:
            return output
        return Linear(output.weight * scale, None if output.bias is None else output.bias * scale)

    def final_norm(self) -> Norm | None:
        """The norm that turns the last layer's output into the unembedding's input, if one does."""
        stream = self._seen.get(("resid_out", self._layers[-1]))
        module = getattr(getattr(self._bridge, "ln_final", None), "original_component", None)
        if stream is None or stream.shape != self._normed.shape:
            return None
        weight, bias = getattr(module, "weight", None), getattr(module, "bias", None)
        eps = getattr(module, "eps", getattr(module, "variance_epsilon", self._bridge.cfg.eps))
        # Gemma and Nemotron store a norm's weight as its distance from 1.
        weights = [None] if weight is None else [weight, 1 + widened(weight)]
        norms = [Norm(kind, w, bias, eps) for kind in _NORM_KINDS for w in weights]
        with torch.no_grad():
            best = min([Norm(), *norms], key=lambda norm: _error(norm(stream), self._normed))
            return best if _close(best(stream), self._normed) else None

    def _completes_the_layer(self, after_attention: Tensor, layer: int) -> bool:
        output = self._seen.get(("resid_out", layer))
        whole = after_attention + self._seen.get(("mlp", layer), 0)
        return output is not None and _close(whole, output)

    @cached_property
    def _separate(self) -> set[str]:
        """The separate inputs that are copies of the stream, and leave the output as it was."""
        if not all(map(self.adds_heads, self._layers)):
            return set()
        found: set[str] = set()
        for kinds in (SEPARATE_INPUTS[:3], SEPARATE_INPUTS[3:]):
            seen, normed = self._watch(kinds)
            read = "resid" if len(kinds) > 1 or self._bridge.cfg.parallel_attn_mlp else "mlp_in"
            if _close(normed, self._normed) and all(
                (kind, layer) in seen
                and self.has(read, layer)
                and _close(_first_copy(seen[kind, layer]), self._seen[read, layer])
                for kind, layer in product(kinds, self._layers)
            ):
                found.update(kinds)
        return found

    @torch.no_grad()
    def _watch(self, kinds: Collection[str]) -> tuple[_Seen, Tensor]:
        """What passed each hook that fired exactly once, and the last norm's output."""
        calls = defaultdict(list)

        def note(kind: str, layer: int, values: Tensor, hook: Any) -> None:
            calls[kind, layer].append(values.clone())

        taps = [BridgeTap(*place, partial(note, *place)) for place in product(kinds, self._layers)]
        device = next(self._bridge.parameters()).device
        tokens = torch.arange(1, _TOKENS + 1, device=device)[None] % self._bridge.cfg.d_vocab
        with without_users_hooks(self._bridge):
            normed = self._hooks.run(tokens, taps)
        return {place: each[0] for place, each in calls.items() if len(each) == 1}, normed


def _first_copy(values: Tensor) -> Tensor:
    return values[:, :, 0] if values.ndim == 4 else values


def _error(found: Tensor, expected: Tensor) -> float:
    """The largest relative error at any position."""
    gap = (found.float() - expected.float()).norm(dim=-1)
    return float((gap / expected.float().norm(dim=-1).clamp(min=1e-12)).max())


def _close(found: Tensor, expected: Tensor) -> bool:
    limit = max(1e-3, 4 * torch.finfo(expected.dtype).eps)
    return found.shape == expected.shape and _error(found, expected) <= limit
