"""The reference engine: one whole forward pass for each intervention, through ordinary hooks."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from circuits.errors import Unavailable
from circuits.models.adapter import Adapter, Hook
from circuits.models.maps import Linear, widened
from circuits.tasks.examples import Example
from probes.core.graph import Site
from probes.engine.base import Engine
from probes.engine.batches import Batch
from probes.engine.interventions import Activations, Editor, Intervention, Visitor, leave
from probes.engine.paths import Paths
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
            if intervention.edges:
                paths = Paths(self.adapter, [intervention], values, batch, self._write)
                yield [index], self._run_paths(batch, editor, paths)
            else:
                yield [index], self.run(batch, editor, editor.masks)

    def _hooks(self, batch: Batch, visit: Visitor, sites: Collection[Site]) -> list[Hook]:
        positions = torch.arange(batch.tokens.shape[1], device=self.device)[None]

        def apply(site: Site, activation: Tensor, hook: Any) -> Tensor:
            # A hook has attention weights by head and then by query, and a site the other way.
            axis = 2 if site.kind == "pattern" else 1
            by_position = widened(activation).transpose(1, axis)[:, None]
            return visit(site, by_position, positions)[:, 0].transpose(1, axis).to(activation.dtype)

        return [(self.adapter.hook_name(*site), partial(apply, site)) for site in sites]

    def _write(self, layer: int, own: Tensor, other: Tensor, among: slice) -> Tensor:
        by_head = self.adapter.attention_output(layer).weight.unflatten(0, own.shape[-2:])
        return Linear(by_head[among].flatten(0, 1))((other - own)[..., among, :].flatten(-2))

    def _run_paths(self, batch: Batch, editor: Editor, paths: Paths) -> Final:
        def visit(site: Site, activation: Tensor, positions: Tensor) -> Tensor:
            return paths.note(site, editor(site, activation, positions), positions)

        def add(site: Site | None, read: Tensor, hook: Any) -> Tensor:
            read, positions = read.clone(), torch.arange(read.shape[1], device=self.device)[None]
            # Attention has an input for each head's queries, or each group's keys or values.
            inputs = read if read.ndim == 4 else read[:, :, None]
            for number, moved in paths.moves(site, positions).items():
                inputs[:, :, number] += moved[:, 0].to(read.dtype)
            return read

        def reader(site: Site | None) -> str:
            if site is None:
                return self.adapter.hook_name("resid_out", self.sizes.layers - 1)
            return self.adapter.hook_name(f"{site.kind.removesuffix('_in')}_input", site.layer)

        hooks = self._hooks(batch, visit, {*editor.masks, *paths.senders})
        hooks += [(reader(site), partial(add, site)) for site in paths.receivers]
        into_heads = any(site and site.kind != "mlp_in" for site in paths.receivers)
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
