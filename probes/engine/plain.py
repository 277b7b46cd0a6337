"""The reference engine: one whole forward pass for each intervention, through ordinary hooks."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from circuits.errors import Unavailable
from circuits.models.adapter import Adapter, Hook
from circuits.models.maps import widened
from circuits.tasks.examples import Example
from probes.core.graph import Edge, Site, reading_heads
from probes.engine import paths
from probes.engine.base import Engine
from probes.engine.batches import Batch
from probes.engine.interventions import Activations, Editor, Intervention, Visitor, leave
from probes.engine.readout import Final, FiniteChecks


class PlainEngine(Engine):
    name = "plain"

    def __init__(self, adapter: Adapter) -> None:
        super().__init__(adapter.model, adapter)
        self._pads = adapter.may_be_padded

    def shared_length(self, examples: Sequence[Example]) -> int:
        return 0

    def run(self, batch: Batch, visit: Visitor = leave, sites: Collection[Site] = ()) -> Final:
        return self._run(batch, self._hooks(batch, visit, sites))

    def _show(
        self, batch: Batch, sites: Collection[Site], keep: Callable[[Site, Tensor], None]
    ) -> None:
        def visit(site: Site, activation: Tensor, positions: Tensor) -> Tensor:
            keep(site, activation[:, 0, batch.start :])
            return activation

        self.run(batch, visit, sites)

    def _intervene(
        self, batch: Batch, interventions: Sequence[Intervention], values: Activations
    ) -> Iterator[tuple[list[int], Final]]:
        for index, intervention in enumerate(interventions):
            editor = Editor([intervention], values, batch)
            hooks = self._hooks(batch, editor, editor.masks)
            if intervention.edge is None:
                yield [index], self._run(batch, hooks)
            else:
                yield [index], self._run_edge(batch, hooks, intervention.edge, values)

    def _hooks(self, batch: Batch, visit: Visitor, sites: Collection[Site]) -> list[Hook]:
        positions = torch.arange(batch.tokens.shape[1], device=self.device)[None]

        def apply(site: Site, activation: Tensor, hook: Any) -> Tensor:
            # A hook has attention weights by head and then by query, and a site the other way.
            axis = 2 if site.kind == "pattern" else 1
            by_position = widened(activation).transpose(1, axis)[:, None]
            return visit(site, by_position, positions)[:, 0].transpose(1, axis).to(activation.dtype)

        return [(self.adapter.hook_name(*site), partial(apply, site)) for site in sites]

    def _run_edge(
        self, batch: Batch, hooks: Sequence[Hook], edge: Edge, values: Activations
    ) -> Final:
        adapter, site = self.adapter, edge.sender.site
        moved: list[Tensor] = []

        def note(activation: Tensor, hook: Any) -> None:
            change = paths.written(adapter, edge.sender, values[site] - activation)
            moved.append(paths.in_prompt(batch, change).to(activation.dtype))

        def add(read: Tensor, hook: Any) -> Tensor:
            if not edge.port:
                return read + moved[0]
            # This hook has one input for each query head, or for each group's keys or values.
            heads, read = reading_heads(edge, self.sizes), read.clone()
            read[:, :, heads.start // len(heads)] += moved[0]
            return read

        if edge.receiver is None:
            reader = adapter.hook_name("resid_out", self.sizes.layers - 1)
        else:
            reader = adapter.hook_name(f"{edge.port or 'mlp'}_input", edge.receiver.layer)
        with adapter.separate_inputs(heads=bool(edge.port)):
            return self._run(batch, [*hooks, (adapter.hook_name(*site), note), (reader, add)])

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
