"""The reference engine: one whole forward pass for each intervention, through ordinary hooks."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from circuits.models.lens import altered
from circuits.tasks.examples import Example
from probes.core.graph import Edge
from probes.engine import paths
from probes.engine.base import Engine
from probes.engine.batches import Batch
from probes.engine.interventions import Activations, Editor, Intervention, Site
from probes.engine.readout import Final, require_finite

_HOOKS = {
    "resid": "hook_resid_pre",
    "pattern": "attn.hook_pattern",
    "head": "attn.hook_z",
    "mlp_in": "hook_resid_mid",
    "neurons": "mlp.hook_post",
    "mlp": "hook_mlp_out",
}


class PlainEngine(Engine):
    name = "plain"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._pads = not altered(model)  # a user's hook may take the last position for the query

    def _shared(self, examples: Sequence[Example]) -> int:
        return 0

    def _final(self, batch: Batch) -> Final:
        return self._run(batch, [])

    def _activations(self, batch: Batch, sites: Collection[Site]) -> Activations:
        found = {}

        def keep(site: Site, values: Tensor, hook: Any) -> None:
            by_position = values.transpose(1, 2) if site.kind == "pattern" else values
            found[site] = by_position[:, batch.start :]

        self._run(batch, [(self._hook_name(site), partial(keep, site)) for site in sites])
        return found

    def _intervene(
        self, batch: Batch, interventions: Sequence[Intervention], values: Activations
    ) -> Iterator[tuple[list[int], Final]]:
        positions = torch.arange(batch.tokens.shape[1], device=self.device)[None]

        def edit(editor: Editor, site: Site, activation: Tensor, hook: Any) -> Tensor:
            return editor(site, activation[:, None], positions)[:, 0]

        for index, intervention in enumerate(interventions):
            editor = Editor([intervention], values, batch)
            hooks = [(self._hook_name(s), partial(edit, editor, s)) for s in editor.masks]
            if intervention.edge is None:
                yield [index], self._run(batch, hooks)
            else:
                yield [index], self._run_edge(batch, hooks, intervention.edge, values)

    def _run_edge(
        self, batch: Batch, hooks: Sequence[tuple[str, Callable]], edge: Edge, values: Activations
    ) -> Final:
        cfg, site = self.model.cfg, Site(edge.sender.kind, edge.sender.layer)
        moved: list[Tensor] = []

        def note(activation: Tensor, hook: Any) -> None:
            moved.append(paths.changes(self.model, batch, [edge], {site: activation}, values)[:, 0])

        def add(read: Tensor, hook: Any) -> Tensor:
            if not edge.port:
                return read + moved[0]
            # This hook has one input for each query head, or for each group's keys or values.
            heads, read = paths.readers(cfg, edge), read.clone()
            read[:, :, heads.start // len(heads)] += moved[0]
            return read

        if edge.receiver is None:
            reader = f"blocks.{cfg.n_layers - 1}.hook_resid_post"
        else:
            hook = f"hook_{edge.port.lower()}_input" if edge.port else "hook_mlp_in"
            reader = f"blocks.{edge.receiver.layer}.{hook}"
        before = cfg.use_split_qkv_input, cfg.use_hook_mlp_in
        cfg.use_split_qkv_input, cfg.use_hook_mlp_in = bool(edge.port), not cfg.attn_only
        try:
            return self._run(batch, [*hooks, (self._hook_name(site), note), (reader, add)])
        finally:
            cfg.use_split_qkv_input, cfg.use_hook_mlp_in = before

    def _hook_name(self, site: Site) -> str:
        hooks: Mapping[str, str] = _HOOKS
        if self.model.cfg.parallel_attn_mlp:  # the MLP reads what the heads read
            hooks = {**hooks, "mlp_in": hooks["resid"]}
        return f"blocks.{site.layer}.{hooks[site.kind]}"

    def _run(self, batch: Batch, hooks: Sequence[tuple[str, Callable]]) -> Final:
        def check(layer: int, scores: Tensor, hook: Any) -> None:
            # TransformerLens turns a NaN pattern into zeros, which would pass for a score.
            require_finite(scores.amax(-1), f"layer {layer}")

        layers = self.model.cfg.n_layers
        checks = [(f"blocks.{i}.attn.hook_attn_scores", partial(check, i)) for i in range(layers)]
        resid = self._last_stream(batch, [*checks, *hooks])
        return batch.at_queries(resid[:, batch.start :])[:, None]

    def _last_stream(self, batch: Batch, hooks: Sequence[tuple[str, Callable]]) -> Tensor:
        # An explicit mask keeps a left-padding tokenizer from taking real tokens for padding.
        mask = torch.ones_like(batch.tokens)
        with self.model.hooks(fwd_hooks=hooks):
            resid = self.model(batch.tokens, stop_at_layer=self.cfg.n_layers, attention_mask=mask)
            return super()._final_norm(resid)

    def _final_norm(self, final: Final) -> Final:
        return final  # `_last_stream` has applied it, in the shape that a user's hook expects
