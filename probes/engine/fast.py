"""The fast engine. It gives the plain engine's numbers while skipping what cannot change:

- the prefix that all rows share is computed once;
- an intervention resumes at its own layer and at the first position that it can affect;
- interventions in one layer run side by side, and the last layer runs on scored positions only.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor
from transformer_lens.utilities.architectures import POST_NORM_ARCHITECTURES

from circuits.tasks.examples import Example
from probes.engine.base import Engine
from probes.engine.batches import Batch
from probes.engine.blocks import Block, Memory, Stream, Visitor
from probes.engine.interventions import Activations, Editor, Intervention, Site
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
        and not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())
    )


@dataclass
class _Pass:
    """What a run over a stretch of positions leaves behind, by layer."""

    inputs: dict[int, Stream] = field(default_factory=dict)
    memories: dict[int, Memory] = field(default_factory=dict)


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

        self._forward(batch, keep)
        return found

    def _intervene(
        self, batch: Batch, interventions: Sequence[Intervention], values: Activations
    ) -> Iterator[tuple[list[int], Final]]:
        prefix, base = self._prefix(batch), _Pass()
        self._forward(batch, record=base, only=batch.queries)
        start = max(batch.start, batch.shared)
        kept = start - batch.shared
        unchanged = _Pass(memories={i: memory.first(kept) for i, memory in base.memories.items()})
        for layer, chosen in self._stacks(batch, start, interventions):
            editor = Editor([interventions[i] for i in chosen], values, batch)
            edited = prefix
            if batch.start < batch.shared:
                # The edit reaches into the shared prefix, which is then rerun once for all rows.
                edited = _Pass()
                self._run(prefix.inputs[layer], layer, 0, [], editor, edited)
            past = [edited] * (batch.shared > 0) + [unchanged] * (kept > 0)
            resid = base.inputs[layer][:, :, kept:]
            yield chosen, self._run(resid, layer, start, past, editor, only=batch.queries)

    def _stacks(
        self, batch: Batch, start: int, interventions: Sequence[Intervention]
    ) -> Iterator[tuple[int, list[int]]]:
        """Interventions that begin in one layer, in even stacks that fit the budget."""
        cfg, (rows, length) = self.model.cfg, batch.tokens.shape
        width = max(3 * cfg.d_model, cfg.d_mlp or 0, cfg.n_heads * length)
        most = max(1, STACK_FLOATS // (rows * (length - start) * width))
        order = sorted(range(len(interventions)), key=lambda i: interventions[i].layer)
        for layer, group in groupby(order, lambda i: interventions[i].layer):
            indices = torch.tensor(list(group))
            for stack in indices.tensor_split(-(-len(indices) // most)):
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
    ) -> Stream:
        """All layers, on the positions after the shared prefix."""
        resid = self._embed(batch.tokens[:, batch.shared :], batch.shared)
        past = [self._prefix(batch)] if batch.shared else []
        return self._run(resid, 0, batch.shared, past, visit, record, only)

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
    ) -> Stream:
        for block in self._blocks[first_layer:]:
            memories = [earlier.memories[block.layer] for earlier in past]
            last = block is self._blocks[-1]
            output, memory = block(resid, start, memories, visit, only if last else None)
            if record is not None:
                record.inputs[block.layer], record.memories[block.layer] = resid, memory
            resid = output
        return resid
