"""The fast engine. It gives the plain engine's numbers while skipping what cannot change:

- the prefix that all rows share is computed once;
- an intervention resumes at its own layer and at the first position that it can affect;
- there, a head's change is added to the residual stream, and its layer is not run again;
- what all the interventions of a sweep replace is replaced once, in the run they resume from;
- interventions in one layer run side by side, and the last layer runs on scored positions only.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor
from transformer_lens.utilities.architectures import POST_NORM_ARCHITECTURES

from circuits.models.lens import altered
from circuits.tasks.examples import Example
from probes.core.graph import Component, Edge
from probes.engine import paths
from probes.engine.base import Engine
from probes.engine.batches import Batch
from probes.engine.blocks import Block, Inside, Memory, Stream, Visitor, select
from probes.engine.interventions import (
    Activations,
    Editor,
    Intervention,
    Site,
    background,
    sites_of,
)
from probes.engine.readout import Final
from probes.engine.replacements import Replacement

STACK_FLOATS = 6_000_000
"""Roughly how large the widest activation of a stack of interventions may be."""

_UNSUPPORTED = (
    "clip_qkv",
    "load_in_4bit",
    "num_experts",
    "use_attention_sinks",
    "use_dynamic_ntk_rope",
    "use_local_attn",
    "use_logn_attn",
    "use_normalization_before_and_after",
    "use_qk_norm",
)


def covers(model: Any) -> bool:
    """Whether `Block` computes what this model's blocks do, and no hook of the user's is lost."""
    cfg = model.cfg
    return (
        cfg.positional_embedding_type in ("standard", "rotary")
        and cfg.attention_dir == "causal"
        and cfg.attn_scores_soft_cap <= 0
        and cfg.n_devices == 1
        and cfg.dtype in (torch.float32, torch.float64)
        and cfg.original_architecture not in (*POST_NORM_ARCHITECTURES, "OlmoeForCausalLM")
        and not cfg.is_layer_norm_activation()
        and not any(getattr(cfg, feature) for feature in _UNSUPPORTED)
        and not altered(model)
    )


@dataclass
class _Pass:
    """What a run over a stretch of positions leaves behind, by layer."""

    inputs: dict[int, Stream] = field(default_factory=dict)
    memories: dict[int, Memory] = field(default_factory=dict)
    insides: dict[int, Inside] = field(default_factory=dict)
    sent: dict[Site, Tensor] = field(default_factory=dict)
    """The activations of the edges' senders."""
    output: Final = field(default_factory=lambda: torch.empty(0))


def _leave(site: Site, activation: Tensor, positions: Tensor) -> Tensor:
    return activation


class FastEngine(Engine):
    name = "fast"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._blocks = [Block(model, layer) for layer in range(model.cfg.n_layers)]
        self._cached_prefix: tuple[list[int], _Pass] = [], _Pass()

    def _first_change(self, replacement: Replacement, row: int, example: Example) -> int:
        return replacement.first_change(row, example)

    def _final(self, batch: Batch) -> Final:
        return self._forward(batch, only=batch.queries)

    def _activations(self, batch: Batch, sites: Collection[Site]) -> Activations:
        found = {}

        def keep(site: Site, activation: Tensor, positions: Tensor) -> Tensor:
            if site in sites:
                found[site] = activation[:, 0, batch.start - batch.shared :].contiguous()
            return activation

        depth = 1 + max((site.layer for site in sites), default=-1)
        self._forward(batch, keep, wanted=sites, depth=depth)
        return found

    def _intervene(
        self, batch: Batch, interventions: Sequence[Intervention], values: Activations
    ) -> Iterator[tuple[list[int], Final]]:
        prefix, base, layers = self._prefix(batch), _Pass(), len(self._blocks)
        start, common = max(batch.start, batch.shared), background(interventions)
        kept = start - batch.shared
        shared_work = bool(common) or any(each.edge for each in interventions)
        if kept or not shared_work:
            base.output = self._forward(batch, record=base, only=batch.queries)
        unchanged = _Pass(memories={i: memory.first(kept) for i, memory in base.memories.items()})
        past = [prefix] * (batch.shared > 0) + [unchanged] * (kept > 0)
        inputs = {layer: resid[:, :, kept:] for layer, resid in base.inputs.items()}
        insides = {i: Inside(*(x[:, :, kept:] for x in each)) for i, each in base.insides.items()}
        senders = sites_of(Intervention((), edge=each.edge) for each in interventions)
        if shared_work:
            base = self._background(batch, past, Intervention(tuple(common)), values, senders)
            inputs, insides = base.inputs, base.insides

        for layer, chosen in self._stacks(batch, start, interventions, common):
            stack = [interventions[i] for i in chosen]
            edges = [each.edge for each in stack if each.edge]
            moved = paths.changes(self.model, batch, edges, base.sent, values) if edges else None
            if layer == layers:
                final = base.output
                if moved is not None:
                    final = final + select(moved, batch.queries - start)
                yield chosen, final.expand(-1, len(chosen), -1, -1)
                continue
            visit: Visitor = Editor(stack, values, batch)
            resid = inputs[layer]
            here = {c for each in stack for c in each.components if c.layer == layer} - common
            if moved is not None:
                visit = self._detour(visit, edges[0], resid, moved, start)
            elif batch.start < batch.shared:
                # The edit reaches into the shared prefix, which is then rerun once for all rows.
                past = [_Pass()]
                self._run(prefix.inputs[layer], layer, 0, [], visit, past[0])
            elif layer < layers - 1 and all(c.kind != "resid" for c in here):
                heads = sorted(c.head for c in here if c.head is not None)
                resid = self._blocks[layer].resume(insides[layer], start, heads, visit)
                layer += 1
            yield chosen, self._run(resid, layer, start, past, visit, only=batch.queries)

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
        at = Site("qkv" if edge.port else "mlp_in", edge.receiver.layer)

        def visit(site: Site, activation: Tensor, positions: Tensor) -> Tensor:
            if site != at:
                return editor(site, activation, positions)
            if not edge.port:
                return activation + select(moved, positions - start)
            heads, block = paths.readers(self.cfg, edge), self._blocks[at.layer]
            return block.reproject(activation, resid + moved, "QKV".index(edge.port), heads)

        return visit

    def _stacks(
        self,
        batch: Batch,
        start: int,
        interventions: Sequence[Intervention],
        common: Collection[Component],
    ) -> Iterator[tuple[int, list[int]]]:
        """Interventions that begin in one place, in even stacks that fit the budget."""
        cfg, (rows, length) = self.model.cfg, batch.tokens.shape
        width = max(3 * cfg.d_model, cfg.d_mlp or 0, cfg.n_heads * length)
        most = max(1, STACK_FLOATS // (rows * (length - start) * width))
        places: dict[tuple[Any, ...], list[int]] = defaultdict(list)
        for index, each in enumerate(interventions):
            reader = each.edge and (each.edge.receiver, each.edge.port)
            places[each.first_layer(cfg.n_layers, common), reader].append(index)
        for (layer, _), indices in places.items():
            for stack in torch.tensor(indices).tensor_split(-(-len(indices) // most)):
                yield layer, stack.tolist()

    def _prefix(self, batch: Batch) -> _Pass:
        tokens = batch.tokens[:1, : batch.shared]
        if batch.shared and tokens[0].tolist() != self._cached_prefix[0]:
            record = _Pass()
            self._run(self._embed(tokens, 0), 0, 0, [], record=record)
            self._cached_prefix = tokens[0].tolist(), record
        return self._cached_prefix[1]

    def _forward(
        self,
        batch: Batch,
        visit: Visitor = _leave,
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
        resid = self.model.embed(tokens)
        if self.model.cfg.positional_embedding_type == "standard":
            resid = resid + self.model.pos_embed(tokens, start)
        return resid[:, None]

    def _run(
        self,
        resid: Stream,
        first_layer: int,
        start: int,
        past: Sequence[_Pass],
        visit: Visitor = _leave,
        record: _Pass | None = None,
        only: Int[Tensor, "batch target"] | None = None,
        wanted: Collection[Site] = (),
        depth: int | None = None,
    ) -> Stream:
        for block in self._blocks[first_layer:depth]:
            memories = [earlier.memories[block.layer] for earlier in past]
            last = block is self._blocks[-1]
            pattern = Site("pattern", block.layer) in wanted
            output, memory, inside = block(
                resid, start, memories, visit, only if last else None, pattern
            )
            if record is not None:
                record.inputs[block.layer], record.memories[block.layer] = resid, memory
                record.insides[block.layer] = inside
            resid = output
        return resid
