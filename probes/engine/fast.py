"""The fast engine. It gives the plain engine's numbers while skipping what cannot change:

- the prefix that all rows share is computed once;
- an intervention resumes at its own layer and at the first position that it can affect;
- there, a head's change is added to the residual stream, and its layer is not run again;
- what all the interventions of a sweep replace is replaced once, in the run they resume from;
- interventions in one layer run side by side, and the last layer runs on scored positions only.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Int
from torch import Tensor

from circuits.models.lens.adapter import Adapter
from circuits.tasks.examples import Example
from probes.engine.base import Engine, Replacement
from probes.engine.batches import Batch
from probes.engine.blocks import Block, Inside, Stream, Stretch, Trace, run_blocks, select, traced
from probes.engine.interventions import (
    Activations,
    Editor,
    Intervention,
    Visitor,
    background,
    leave,
)
from probes.engine.paths import Paths, inlet_of
from probes.engine.readout import Final
from probes.graph.sites import Component, Tap


class FastEngine(Engine):
    name = "fast"

    def __init__(self, adapter: Adapter) -> None:
        """Raises `Unavailable` for a model that the layer functions do not cover."""
        super().__init__(adapter.model, adapter)
        self._blocks = [Block(layer, i) for i, layer in enumerate(self.transformer.layers)]
        self._cached_prefix: tuple[tuple[int, ...], Trace] = (), Trace()

    def _first_change(self, replacement: Replacement, row: int, example: Example) -> int:
        return replacement.first_change(row, example)

    def _first_edit(self, interventions: Sequence[Intervention], example: Example) -> int:
        return min(each.first_position(example) for each in interventions)

    def run(self, batch: Batch, visit: Visitor = leave, taps: Collection[Tap] = ()) -> Final:
        stream = self._forward(batch, visit=visit, only=batch.queries, wanted=taps)
        return self.transformer.final_norm(stream)

    def _show(
        self, batch: Batch, taps: Collection[Tap], keep: Callable[[Tap, Tensor], None]
    ) -> None:
        def visit(tap: Tap, activation: Tensor, positions: Tensor) -> Tensor:
            if tap in taps:
                keep(tap, activation[:, 0, batch.start - batch.shared :])
            return activation

        depth = 1 + max((tap.layer for tap in taps), default=-1)
        self._forward(batch, visit=visit, wanted=taps, layers=slice(depth))

    def _intervene(
        self, batch: Batch, interventions: Sequence[Intervention], values: Activations
    ) -> Iterator[tuple[list[int], Final]]:
        start, common = max(batch.start, batch.shared), background(interventions)
        base, past = self._base(batch, interventions, common, values)
        for layer, chosen in self._stacks(batch, start, interventions, common):
            stack = [interventions[i] for i in chosen]
            if stack[0].edges:
                stream = self._along_edges(batch, stack, layer, base, past, values)
            else:
                stream = self._from_layer(batch, stack, layer, base, past, values, common)
            yield chosen, self.transformer.final_norm(stream).expand(-1, len(chosen), -1, -1)

    def _base(
        self,
        batch: Batch,
        interventions: Sequence[Intervention],
        common: Collection[Component],
        values: Activations,
    ) -> tuple[Trace, list[Trace]]:
        """The run that interventions resume from, and the runs over the positions before it."""
        past, start = self._before(batch), max(batch.start, batch.shared)
        untouched, edited = start - batch.shared, common or any(e.edges for e in interventions)
        if untouched or not edited:
            intact = self._traced(batch, batch.shared, past, only=batch.queries)
        if untouched:
            memories = {layer: each.first(untouched) for layer, each in intact.memories.items()}
            past.append(Trace(memories=memories))
        if edited:  # with only what every intervention replaces
            editor = Editor([Intervention(tuple(common))], values, batch)
            base = self._traced(batch, start, past, editor)
            return replace(base, output=select(base.output, batch.queries - start)), past
        insides = {
            layer: Inside(*(x[:, :, untouched:] for x in inside))
            for layer, inside in intact.insides.items()
        }
        return Trace(insides=insides, output=intact.output), past

    def _from_layer(
        self,
        batch: Batch,
        stack: Sequence[Intervention],
        layer: int,
        base: Trace,
        past: list[Trace],
        values: Activations,
        common: set[Component],
    ) -> Final:
        """The last stream under interventions that first differ from `base` in this layer."""
        if layer == len(self._blocks):
            return base.output
        start, visit = max(batch.start, batch.shared), Editor(stack, values, batch)
        resid = base.insides[layer].entering
        here = {c for each in stack for c in each.components if c.layer == layer} - common
        if batch.start < batch.shared:
            # The edit reaches into the shared prefix, which is then rerun once for all rows.
            past = [Trace()]
            stretch = Stretch.between(0, batch.shared, self.device)
            prefix = self._before(batch)[0].insides[layer].entering
            run_blocks(self.transformer, prefix, stretch, [], slice(layer, None), visit, past[0])
        elif layer < len(self._blocks) - 1 and all(c.kind in ("head", "mlp") for c in here):
            heads = sorted(c.head for c in here if c.head is not None)
            resid = self._blocks[layer].resume(base.insides[layer], start, heads, visit)
            layer += 1
        return self._resumed(batch, resid, layer, past, visit)

    def _along_edges(
        self,
        batch: Batch,
        stack: Sequence[Intervention],
        layer: int,
        base: Trace,
        past: list[Trace],
        values: Activations,
    ) -> Final:
        """The last stream under interventions whose edges all end in the same places."""

        def write(layer: int, own: Tensor, other: Tensor, among: slice) -> Stream:
            return self._blocks[layer].attention.write_change(own, other, among)

        editor, paths = (
            Editor(stack, values, batch),
            Paths(self.adapter, stack, values, batch, write),
        )
        for tap in paths.senders:  # those that run again will be noted again
            paths.note(tap, base[tap][:, None], self._from(batch.start, batch).positions)
        entering = base.output

        def visit(tap: Tap, activation: Tensor, positions: Tensor) -> Tensor:
            nonlocal entering
            activation = paths.note(tap, editor(tap, activation, positions), positions)
            entering = activation if tap.kind == "resid" else entering
            for number, moved in paths.moves(tap, positions).items():
                if tap.kind == "mlp_in":
                    return activation + moved
                read = select(entering, positions - batch.start) + moved
                activation = self._blocks[tap.layer].reproject(activation, read, tap.kind, number)
            return activation

        output = base.output
        if layer < len(self._blocks):
            output = self._resumed(batch, base.insides[layer].entering, layer, past, visit)
        return sum(paths.moves(None, batch.queries).values(), output)

    def _stacks(
        self,
        batch: Batch,
        start: int,
        interventions: Sequence[Intervention],
        common: Collection[Component],
    ) -> Iterator[tuple[int, list[int]]]:
        """Interventions that begin in one place, in even stacks that fit the budget."""
        sizes, (rows, length) = self.sizes, batch.tokens.shape
        width = max(3 * sizes.d_model, sizes.d_mlp, sizes.heads * length)
        most = max(1, self.budget.stack_floats // (rows * (length - start) * width))
        places: dict[tuple[Any, ...], list[int]] = defaultdict(list)
        for index, each in enumerate(interventions):
            inlets = frozenset(inlet_of(edge, self.adapter) for edge in each.edges)
            places[each.first_layer(sizes.layers, common), inlets, id(each.edit)].append(index)
        for (layer, *_), indices in places.items():
            for stack in np.array_split(indices, -(-len(indices) // most)):
                yield layer, stack.tolist()

    def _before(self, batch: Batch) -> list[Trace]:
        """The run over the shared prefix, if there is one."""
        if not (prefix := batch.examples[0].tokens[: batch.shared]):
            return []
        if prefix != self._cached_prefix[0]:
            self._cached_prefix = (), Trace()  # so that the two are never held at once
            tokens = batch.tokens[:1, : batch.shared]
            stretch = Stretch.between(0, batch.shared, self.device)
            self._cached_prefix = prefix, traced(self.transformer, tokens, stretch)
        return [self._cached_prefix[1]]

    def _from(self, start: int, batch: Batch) -> Stretch:
        return Stretch.between(start, batch.tokens.shape[1], self.device)

    def _traced(
        self,
        batch: Batch,
        start: int,
        past: Sequence[Trace],
        visit: Visitor = leave,
        only: Int[Tensor, "batch target"] | None = None,
    ) -> Trace:
        tokens = batch.tokens[:, start:]
        return traced(self.transformer, tokens, self._from(start, batch), past, visit, only)

    def _forward(self, batch: Batch, **how: Any) -> Stream:
        """`run_blocks`, on the positions after the shared prefix."""
        stretch = self._from(batch.shared, batch)
        resid = self.transformer.embed(batch.tokens[:, batch.shared :], stretch.positions)[:, None]
        return run_blocks(self.transformer, resid, stretch, self._before(batch), **how)

    def _resumed(
        self, batch: Batch, resid: Stream, layer: int, past: Sequence[Trace], visit: Visitor
    ) -> Stream:
        """From the stream that enters a layer to the last one, at the queries."""
        stretch, layers = self._from(max(batch.start, batch.shared), batch), slice(layer, None)
        return run_blocks(self.transformer, resid, stretch, past, layers, visit, only=batch.queries)
