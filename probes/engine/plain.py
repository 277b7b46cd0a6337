"""The reference engine: one whole forward pass for each intervention, through ordinary hooks."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from circuits.models.layers.maps import Linear, widened
from circuits.models.lens.adapter import Adapter, Hook
from circuits.support.errors import Unavailable
from circuits.tasks.examples import Example
from probes.engine.base import Engine
from probes.engine.batches import Batch
from probes.engine.interventions import Activations, Editor, Intervention, Visitor, leave
from probes.engine.paths import Paths
from probes.engine.readout import Final, FiniteChecks
from probes.graph.sites import Tap


class PlainEngine(Engine):
    name = "plain"

    def __init__(self, adapter: Adapter) -> None:
        super().__init__(adapter.model, adapter)
        self._pads = adapter.may_be_padded

    def shared_length(self, examples: Sequence[Example]) -> int:
        return 0

    def run(self, batch: Batch, visit: Visitor = leave, taps: Collection[Tap] = ()) -> Final:
        return self._run(batch, self._hooks(batch, visit, taps))

    def _show(
        self, batch: Batch, taps: Collection[Tap], keep: Callable[[Tap, Tensor], None]
    ) -> None:
        def visit(tap: Tap, activation: Tensor, positions: Tensor) -> Tensor:
            keep(tap, activation[:, 0, batch.start :])
            return activation

        self.run(batch, visit, taps)

    def _intervene(
        self, batch: Batch, interventions: Sequence[Intervention], values: Activations
    ) -> Iterator[tuple[list[int], Final]]:
        for index, intervention in enumerate(interventions):
            editor = Editor([intervention], values, batch)
            if intervention.edges:
                paths = Paths(self.adapter, [intervention], values, batch, self._write)
                yield [index], self._run_paths(batch, editor, paths)
            else:
                yield [index], self.run(batch, editor, editor.masks)

    def _hooks(self, batch: Batch, visit: Visitor, taps: Collection[Tap]) -> list[Hook]:
        positions = torch.arange(batch.tokens.shape[1], device=self.device)[None]

        def apply(tap: Tap, activation: Tensor, hook: Any) -> Tensor:
            # A hook has attention weights by head and then by query, and a tap the other way.
            axis = 2 if tap.kind == "pattern" else 1
            by_position = widened(activation).transpose(1, axis)[:, None]
            return visit(tap, by_position, positions)[:, 0].transpose(1, axis).to(activation.dtype)

        return [(self.adapter.hook_name(*tap), partial(apply, tap)) for tap in taps]

    def _write(self, layer: int, own: Tensor, other: Tensor, among: slice) -> Tensor:
        by_head = self.adapter.attention_output(layer).weight.unflatten(0, own.shape[-2:])
        return Linear(by_head[among].flatten(0, 1))((other - own)[..., among, :].flatten(-2))

    def _run_paths(self, batch: Batch, editor: Editor, paths: Paths) -> Final:
        def visit(tap: Tap, activation: Tensor, positions: Tensor) -> Tensor:
            return paths.note(tap, editor(tap, activation, positions), positions)

        def add(tap: Tap | None, read: Tensor, hook: Any) -> Tensor:
            read, positions = read.clone(), torch.arange(read.shape[1], device=self.device)[None]
            # Attention has an input for each head's queries, or each group's keys or values.
            inputs = read if read.ndim == 4 else read[:, :, None]
            for number, moved in paths.moves(tap, positions).items():
                inputs[:, :, number] += moved[:, 0].to(read.dtype)
            return read

        def reader(tap: Tap | None) -> str:
            if tap is None:
                return self.adapter.hook_name("resid_out", self.sizes.layers - 1)
            return self.adapter.hook_name(f"{tap.kind.removesuffix('_in')}_input", tap.layer)

        hooks = self._hooks(batch, visit, {*editor.masks, *paths.senders})
        hooks += [(reader(tap), partial(add, tap)) for tap in paths.receivers]
        into_heads = any(tap and tap.kind != "mlp_in" for tap in paths.receivers)
        with self.adapter.separate_inputs(heads=into_heads):
            return self._run(batch, hooks)

    def _run(self, batch: Batch, hooks: Sequence[Hook]) -> Final:
        def check(layer: int, scores: Tensor, hook: Any) -> None:
            # TransformerLens turns a NaN pattern into zeros, which would pass for a score.
            finite.add(scores.amax(-1), f"layer {layer}")

        layers, finite = range(self.sizes.layers), FiniteChecks()
        checks = [(self.adapter.hook_name("scores", i), partial(check, i)) for i in layers]
        waiting = {name for name, _ in hooks}

        def noted(name: str, function: Callable, activation: Tensor, hook: Any) -> Tensor | None:
            waiting.discard(name)
            return function(activation, hook=hook)

        own = [(name, partial(noted, name, function)) for name, function in hooks]
        normed = self.adapter.run_with_hooks(batch.tokens, [*checks, *own])
        finite.require()
        if waiting:  # an edit there would seem to have no effect
            raise Unavailable(f"the model never calls {min(waiting)}; was it replaced?")
        return widened(batch.at_queries(normed[:, batch.start :])[:, None])
