"""Hooks on a `TransformerBridge` that mean what they mean on a `HookedTransformer`.

A bridge's own hooks differ from family to family: some are flattened, some never fire, Granite's
drop the gradient, and an edit of the stream after attention reaches only the MLP. So we put our
own on the few points that all families share. `bridge_survey` finds out which of them hold.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from einops import einsum
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from circuits.models.layers.transformer import Linear

Edit = Callable[[Tensor], Tensor]

_POINTS = {
    "resid": "hook_in",
    "Q_input": "attn.q.hook_out",
    "K_input": "attn.k.hook_out",
    "V_input": "attn.v.hook_out",
    "scores": "attn.hook_attn_scores",
    "pattern": "attn.hook_pattern",
    "head": "attn.hook_z",
    "mlp_in": "hook_resid_mid",
    "mlp_input": "ln2.hook_in",
    "neurons": "mlp.hook_post",
    "mlp": "hook_mlp_out",
    "resid_out": "hook_resid_post",
}
"""Where in a block each kind of hook goes, in the order in which they run."""
KINDS = tuple(_POINTS)


class BridgeTap(NamedTuple):
    kind: str
    layer: int
    function: Callable[..., Tensor | None]
    """Called as a TransformerLens hook is, with the activation and `hook`."""


def read_linear(wrapper: Any) -> Linear | None:
    """The map inside one of the bridge's wrappers, if it is a plain one."""
    module = getattr(wrapper, "original_component", None)
    if isinstance(module, Conv1D):  # GPT-2's transposed `nn.Linear`
        return Linear(module.weight, module.bias)
    if isinstance(module, nn.Linear) and module.weight.is_floating_point():
        return Linear(module.weight.T, module.bias)
    return None


def residual_scale(block: Any) -> float:
    """What a block multiplies its attention's and its MLP's output by. Granite's is not 1."""
    return getattr(block, "residual_contribution_scale", 1.0)


class BridgeHooks:
    def __init__(self, bridge: Any) -> None:
        self.bridge, self._points = bridge, bridge.hook_dict
        self._heads = bridge.cfg.n_heads
        self._groups = bridge.cfg.n_key_value_heads or self._heads

    def run(
        self, tokens: Int[Tensor, "batch pos"], taps: Sequence[BridgeTap]
    ) -> Float[Tensor, "batch pos d_model"]:
        """The last norm's output. A tap for which the family has no point is never called."""
        seen = []

        def take(normed: Tensor) -> Tensor:
            seen.append(normed)
            return normed[:, :1]  # a bridge cannot stop early, but it can unembed less

        with ExitStack() as attached:
            edits: list[tuple[str, Edit]] = [("unembed.hook_in", take)]
            for tap in sorted(taps, key=lambda tap: KINDS.index(tap.kind)):
                edits += self._edits(tap, tokens.shape)
            for name, edit in edits:
                if name in self._points:
                    attached.enter_context(self._attach(name, edit))
            self.bridge(tokens, attention_mask=torch.ones_like(tokens), use_cache=False)
        return seen[0]

    def _attach(self, name: str, edit: Edit) -> Any:
        return self._points[name].register_forward_hook(lambda _, __, output: edit(output))

    def _edits(self, tap: BridgeTap, rows: torch.Size) -> Iterator[tuple[str, Edit]]:
        """The points that a tap needs, each with what to do to the tensor that passes it."""
        kind, block, prefix = tap.kind, self.bridge.blocks[tap.layer], f"blocks.{tap.layer}."
        point = prefix + _POINTS[kind]
        kept: list[Tensor] = []

        def keep(values: Tensor) -> Tensor:
            kept.append(values)
            return values

        def call(values: Tensor) -> Tensor:
            edited = tap.function(values, hook=self._points.get(point))
            return values if edited is None else edited

        def by_position(values: Tensor) -> Tensor:
            shape = (*rows, self._heads, -1) if kind == "head" else (*rows, -1)
            return call(values.reshape(shape)).reshape(values.shape)

        def for_each_head(projected: Tensor) -> Tensor:
            linear = read_linear(getattr(block.attn, kind[0].lower()))
            if linear is None or not kept:
                return projected
            count = self._heads if kind == "Q_input" else self._groups
            copies = call(kept.pop()[:, :, None].repeat(1, 1, count, 1))
            normed = block.ln1.original_component(copies)
            weight = linear.weight.unflatten(1, (count, -1))
            own = einsum(normed, weight, "row pos head model, model head dim -> row pos head dim")
            own = own.flatten(2)
            return (own if linear.bias is None else own + linear.bias).reshape(projected.shape)

        def and_the_stream(stream: Tensor) -> Tensor:
            edited = by_position(stream.clone())
            kept.append(edited - stream)
            return edited

        scale = residual_scale(block)
        if kind in ("scores", "pattern"):
            yield point, call
        elif kind in ("Q_input", "K_input", "V_input"):
            yield prefix + "ln1.hook_in", keep
            yield point, for_each_head
        elif kind == "mlp_in":
            yield point, and_the_stream
            yield (
                prefix + _POINTS["resid_out"],
                lambda stream: stream + kept.pop().reshape(stream.shape) if kept else stream,
            )
        elif kind == "mlp_input" and point not in self._points and hasattr(block, "ln1"):
            # The MLP shares the heads' norm, so it is given that norm of its own copy.
            yield prefix + "ln1.hook_in", keep
            norm = block.ln1.original_component
            yield prefix + "mlp.hook_in", lambda _: norm(call(kept.pop().clone()))
        elif kind == "mlp_input":
            yield point, lambda stream: by_position(stream.clone())
        elif kind == "mlp" and hasattr(block, "residual_contribution_scale"):
            if block.scaled_mlp_submodule:
                point = f"{prefix}{block.scaled_mlp_submodule}.hook_out"
                yield point, lambda output: by_position(output * scale) / scale
        else:
            yield point, by_position
