"""The fast engine. It gives the plain engine's numbers while skipping what cannot change:

- the prefix that all rows share is computed once;
- an intervention resumes at its own layer and at the first position that it can affect;
- there, a head's change is added to the residual stream, and its layer is not run again;
- what all the interventions of a sweep replace is replaced once, in the run they resume from;
- interventions in one layer run side by side, and the last layer runs on scored positions only.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from circuits.models.adapter import Adapter
from circuits.tasks.examples import Example
from probes.core.graph import Component, Edge, Site, reading_heads
from probes.engine import paths
from probes.engine.base import Engine
from probes.engine.batches import Batch
from probes.engine.blocks import Block, Inside, Memory, Stream, select
from probes.engine.interventions import (
    Activations,
    Editor,
    Intervention,
    Visitor,
    background,
    leave,
)
from probes.engine.readout import Final
from probes.engine.replacements import Replacement


@dataclass
class _Pass:
    """What a run over a stretch of positions leaves behind, by layer."""

    inputs: dict[int, Stream] = field(default_factory=dict)
    memories: dict[int, Memory] = field(default_factory=dict)
    insides: dict[int, Inside] = field(default_factory=dict)
    sent: dict[Site, Tensor] = field(default_factory=dict)
    """The activations of the edges' senders."""
    output: Final = field(default_factory=lambda: torch.empty(0))


class FastEngine(Engine):
    name = "fast"

    @torch.no_grad()
    def __init__(self, adapter: Adapter) -> None:
        """Raises `Unavailable` for a model that the layer functions do not cover."""
        super().__init__(adapter.model, adapter)
        self.transformer = adapter.transformer(with_extras=True)
        self._blocks = [Block(layer, i) for i, layer in enumerate(self.transformer.layers)]
        self._cached_prefix: tuple[tuple[int, ...], _Pass] = (), _Pass()

    def _first_change(self, replacement: Replacement, row: int, example: Example) -> int:
        return replacement.first_change(row, example)

    def _first_edit(self, interventions: Sequence[Intervention], example: Example) -> int:
        return min(each.first_position(example) for each in interventions)

    def run(self, batch: Batch, visit: Visitor = leave, sites: Collection[Site] = ()) -> Final:
        stream = self._forward(batch, visit, only=batch.queries, wanted=sites)
        return self.transformer.final_norm(stream)

    def _show(
        self, batch: Batch, sites: Collection[Site], keep: Callable[[Site, Tensor], None]
    ) -> None:
        def visit(site: Site, activation: Tensor, positions: Tensor) -> Tensor:
            if site in sites:
                keep(site, activation[:, 0, batch.start - batch.shared :])
            return activation

        depth = 1 + max((site.layer for site in sites), default=-1)
        self._forward(batch, visit, wanted=sites, depth=depth)

    def _intervene(
        self, batch: Batch, interventions: Sequence[Intervention], values: Activations
    ) -> Iterator[tuple[list[int], Final]]:
        start, common = max(batch.start, batch.shared), background(interventions)
        base, past = self._base(batch, interventions, common, values)
        for layer, chosen in self._stacks(batch, start, interventions, common):
            stack = [interventions[i] for i in chosen]
            if stack[0].edge is not None:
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
    ) -> tuple[_Pass, list[_Pass]]:
        """The run that interventions resume from, and the runs over the positions before it."""
        prefix, intact = self._prefix(batch), _Pass()
        untouched = max(batch.start - batch.shared, 0)
        senders = {each.edge.sender.site for each in interventions if each.edge}
        if untouched or not (common or senders):
            intact.output = self._forward(batch, record=intact, only=batch.queries)
        earlier = _Pass(memories={i: each.first(untouched) for i, each in intact.memories.items()})
        past = [prefix] * (batch.shared > 0) + [earlier] * (untouched > 0)
        if common or senders:
            return self._background(batch, past, Intervention(tuple(common)), values, senders), past
        inputs = {layer: resid[:, :, untouched:] for layer, resid in intact.inputs.items()}
        insides = {
            layer: Inside(*(x[:, :, untouched:] for x in inside))
            for layer, inside in intact.insides.items()
        }
        return _Pass(inputs, insides=insides, output=intact.output), past

    def _from_layer(
        self,
        batch: Batch,
        stack: Sequence[Intervention],
        layer: int,
        base: _Pass,
        past: list[_Pass],
        values: Activations,
        common: set[Component],
    ) -> Final:
        """The last stream under interventions that first differ from `base` in this layer."""
        if layer == len(self._blocks):
            return base.output
        start, visit = max(batch.start, batch.shared), Editor(stack, values, batch)
        resid = base.inputs[layer]
        here = {c for each in stack for c in each.components if c.layer == layer} - common
        if batch.start < batch.shared:
            # The edit reaches into the shared prefix, which is then rerun once for all rows.
            past = [_Pass()]
            self._run(self._prefix(batch).inputs[layer], layer, 0, [], visit, past[0])
        elif layer < len(self._blocks) - 1 and all(c.kind in ("head", "mlp") for c in here):
            heads = sorted(c.head for c in here if c.head is not None)
            resid = self._blocks[layer].resume(base.insides[layer], start, heads, visit)
            layer += 1
        return self._run(resid, layer, start, past, visit, only=batch.queries)

    def _along_edges(
        self,
        batch: Batch,
        stack: Sequence[Intervention],
        layer: int,
        base: _Pass,
        past: list[_Pass],
        values: Activations,
    ) -> Final:
        """The last stream under path patches that all have the same receiver."""
        edges = [each.edge for each in stack if each.edge]
        changes = (paths.change(self.transformer, e.sender, base.sent, values) for e in edges)
        moved = torch.stack([paths.in_prompt(batch, change) for change in changes], 1)
        if edges[0].receiver is None:
            return base.output + select(moved, batch.queries - batch.start)
        resid, editor = base.inputs[layer], Editor(stack, values, batch)
        visit = self._detour(editor, edges[0], resid, moved, batch.start)
        return self._run(resid, layer, batch.start, past, visit, only=batch.queries)

    def _background(
        self,
        batch: Batch,
        past: Sequence[_Pass],
        common: Intervention,
        values: Activations,
        senders: Collection[Site],
    ) -> _Pass:
        """The run with only what every intervention replaces, from which each of them resumes."""
        record, editor = _Pass(), Editor([common], values, batch)

        def visit(site: Site, activation: Tensor, positions: Tensor) -> Tensor:
            activation = editor(site, activation, positions)
            if site in senders:
                record.sent[site] = activation[:, 0]
            return activation

        resid = self._embed(batch.tokens[:, batch.start :], batch.start)
        output = self._run(resid, 0, batch.start, past, visit, record)
        record.output = select(output, batch.queries - batch.start)
        return record

    def _detour(
        self, editor: Visitor, edge: Edge, resid: Stream, moved: Stream, start: int
    ) -> Visitor:
        """`editor`, and on top of it each variant's change to what the edge's receiver reads."""
        assert edge.receiver is not None
        at = Site(edge.port or "mlp_in", edge.receiver.layer)

        def visit(site: Site, activation: Tensor, positions: Tensor) -> Tensor:
            if site != at:
                return editor(site, activation, positions)
            if not edge.port:
                return activation + select(moved, positions - start)
            heads, block = reading_heads(edge, self.sizes), self._blocks[at.layer]
            read = select(resid + moved, positions - start)
            return block.reproject(activation, read, edge.port, heads.start // len(heads))

        return visit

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
            reader = each.edge and (each.edge.receiver, each.edge.port)
            places[each.first_layer(sizes.layers, common), reader, id(each.edit)].append(index)
        for (layer, *_), indices in places.items():
            for stack in np.array_split(indices, -(-len(indices) // most)):
                yield layer, stack.tolist()

    def _prefix(self, batch: Batch) -> _Pass:
        prefix = batch.examples[0].tokens[: batch.shared]
        if prefix and prefix != self._cached_prefix[0]:
            self._cached_prefix, record = ((), _Pass()), _Pass()
            self._run(self._embed(batch.tokens[:1, : batch.shared], 0), 0, 0, [], record=record)
            self._cached_prefix = prefix, record
        return self._cached_prefix[1]

    def _forward(
        self,
        batch: Batch,
        visit: Visitor = leave,
        record: _Pass | None = None,
        only: Int[Tensor, "batch target"] | None = None,
        wanted: Collection[Site] = (),
        depth: int | None = None,
    ) -> Stream:
        """The first `depth` layers or all of them, on the positions after the shared prefix."""
        resid = self._embed(batch.tokens[:, batch.shared :], batch.shared)
        past = [self._prefix(batch)] if batch.shared else []
        return self._run(resid, 0, batch.shared, past, visit, record, only, wanted, depth)

    def _embed(self, tokens: Int[Tensor, "batch span"], start: int) -> Stream:
        positions = torch.arange(start, start + tokens.shape[1], device=tokens.device)
        return self.transformer.embed(tokens, positions)[:, None]

    def _run(
        self,
        resid: Stream,
        first_layer: int,
        start: int,
        past: Sequence[_Pass],
        visit: Visitor = leave,
        record: _Pass | None = None,
        only: Int[Tensor, "batch target"] | None = None,
        wanted: Collection[Site] = (),
        depth: int | None = None,
    ) -> Stream:
        for block in self._blocks[first_layer:depth]:
            memories = [earlier.memories[block.index] for earlier in past]
            last = block is self._blocks[-1]
            pattern = Site("pattern", block.index) in wanted
            output, memory, inside = block(
                resid, start, memories, visit, only if last else None, pattern
            )
            if record is not None:
                record.inputs[block.index], record.memories[block.index] = resid, memory
                record.insides[block.index] = inside
            resid = output
        return resid
