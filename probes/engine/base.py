"""What every engine offers. A subclass supplies the forward passes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from circuits.tasks.examples import Example, shared_prefix
from probes.core.graph import Component
from probes.engine.batches import Batch, plan_batches
from probes.engine.choices import Branches
from probes.engine.interventions import Activations, Intervention, Site, background, sites_of
from probes.engine.readout import Final, Normed, Readout, require_finite
from probes.engine.replacements import Replacement
from probes.engine.scores import Scores

BATCH_FLOATS = 64_000_000
"""Roughly how many activations one batch may hold, over all layers."""
_COPIES = 8
"""Roughly how many interventions run side by side."""


class Engine(ABC):
    name: str
    _pads = True

    def __init__(self, model: Any) -> None:
        self.model = model
        self.device: torch.device = next(model.parameters()).device
        self.on_progress: Callable[[float], None] = lambda share: None
        """Told what share of the current call is done."""

    @property
    def cfg(self) -> Any:
        """The transformer's sizes. Raises `Unavailable` for any other model."""
        return self.model.cfg

    @property
    def heads(self) -> list[Component]:
        return [c for c in self.components if c.kind == "head"]

    @property
    def components(self) -> list[Component]:
        cfg, found = self.cfg, []
        for layer in range(cfg.n_layers):
            found += [Component("head", layer, head) for head in range(cfg.n_heads)]
            found += [] if cfg.attn_only else [Component("mlp", layer)]
        return found

    @torch.no_grad()
    def score(self, examples: Sequence[Example]) -> Scores:
        if any(example.choices for example in examples):
            branches = Branches(examples)
            return branches.combine(self.score(branches.rows))
        scores = Scores.empty(examples)
        done = 0
        for batch in self._batches(examples, [e.targets[0].query for e in examples]):
            margins, predicted = map(_numpy, self._score(batch))
            scores.logit_difference[batch.slots], scores.predicted[batch.slots] = margins, predicted
            scores.hit[batch.slots] = (predicted[..., None] == _numpy(batch.answers)).any(-1)
            done += len(batch.rows)
            self.on_progress(done / len(examples))
        return scores

    def observe(
        self, examples: Sequence[Example], sites: Collection[Site], start: int | None = None
    ) -> Iterator[tuple[Batch, Activations]]:
        """Activations from `start` to the end or, by default, over the scored positions."""
        starts = [e.targets[0].query if start is None else start for e in examples]
        done = 0
        for batch in self._batches(examples, starts, whole=start is not None):
            yield batch, self.activations(batch, sites)
            done += len(batch.rows)
            self.on_progress(done / len(examples))

    def at_queries(
        self, examples: Sequence[Example], sites: Collection[Site]
    ) -> dict[Site, Tensor]:
        """The activations at each example's first query, as [example, ...] in fp32 on the CPU."""
        kept: dict[Site, Tensor] = {}
        for batch, activations in self.observe(examples, sites):
            for site, values in activations.items():
                if site not in kept:
                    kept[site] = torch.empty(len(examples), *values.shape[2:])
                kept[site][batch.rows] = batch.at_queries(values)[:, 0].float().cpu()
        return kept

    @torch.no_grad()
    def activations(self, batch: Batch, sites: Collection[Site]) -> Activations:
        found = self._activations(batch, sites)
        for site, values in found.items():
            require_finite(values, f"layer {site.layer}")
        return found

    @torch.no_grad()
    def sweep(
        self,
        examples: Sequence[Example],
        interventions: Sequence[Intervention],
        replacement: Replacement,
        top1: bool = False,
    ) -> Scores:
        """Score every example under each intervention in turn."""
        if any(example.choices for example in examples):
            branches = Branches(examples)
            replacement = replacement.for_rows(branches.owners)
            return branches.combine(self.sweep(branches.rows, interventions, replacement, top1))
        scores = Scores.empty(examples, len(interventions))
        starts = [
            min(self._first_change(replacement, row, example), example.targets[0].query)
            for row, example in enumerate(examples)
        ]
        # Costs are only for the time left: the layers above an intervention, times the tokens.
        layers, common = self.cfg.n_layers, background(interventions)
        depth = np.array(
            [layers + 0.1 - each.first_layer(layers, common) for each in interventions]
        )
        spans = np.array([e.targets[-1].query + 1 for e in examples]) - starts
        done, total = 0, depth.sum() * spans.sum()
        sites = sites_of(interventions)
        simple = not common and all(e.distance is None and not e.edge for e in interventions)
        alike = replacement.same_for_every_row and simple
        for batch in self._batches(
            examples, starts, past_start=alike, copies=min(len(interventions), _COPIES)
        ):
            values, readout = replacement.values(self, batch, sites), Readout(self.model, batch)
            for chosen, final in self._intervene(batch, interventions, values):
                index = np.array(chosen)[:, None, None], batch.slots
                normed = self._normed(final)
                scores.logit_difference[index] = _numpy(readout.logit_difference(normed))
                if top1:
                    scores.hit[index] = _numpy(readout.hit(normed))
                done += depth[chosen].sum() * spans[batch.rows].sum()
                self.on_progress(done / total)
        return scores

    @abstractmethod
    def _final(self, batch: Batch) -> Final: ...

    @abstractmethod
    def _activations(self, batch: Batch, sites: Collection[Site]) -> Activations: ...

    @abstractmethod
    def _intervene(
        self, batch: Batch, interventions: Sequence[Intervention], values: Activations
    ) -> Iterator[tuple[list[int], Final]]:
        """Yields the indices of some interventions, with one variant of the result for each."""

    def _score(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each target's logit difference and top-1 token."""
        readout, normed = Readout(self.model, batch), self._normed(self._final(batch))
        return readout.logit_difference(normed)[0], readout.top1(normed)[0]

    def _normed(self, final: Final) -> Normed:
        require_finite(final, "its last layer")
        return self._final_norm(final).transpose(0, 1)

    def _final_norm(self, final: Final) -> Final:
        return final if self.cfg.normalization_type is None else self.model.ln_final(final)

    def _first_change(self, replacement: Replacement, row: int, example: Example) -> int:
        return 0

    def _shared(self, examples: Sequence[Example]) -> int:
        return min(
            shared_prefix(e.tokens for e in examples), *(e.targets[0].query for e in examples)
        )

    def _batches(
        self,
        examples: Sequence[Example],
        starts: Sequence[int],
        whole: bool = False,
        past_start: bool = False,
        copies: int = 1,
    ) -> Iterator[Batch]:
        """`whole` keeps tokens after the last query; `past_start` lets `shared` pass `start`."""
        if not examples:
            return iter(())
        ends = [len(e.tokens) if whole else e.targets[-1].query + 1 for e in examples]
        shared = self._shared(examples) if past_start else min(self._shared(examples), *starts)
        budget = BATCH_FLOATS // self._floats_per_token(max(ends))
        copies = copies if self._pads else 2 * budget + 1
        return plan_batches(examples, starts, ends, shared, budget, self.device, copies)

    def _floats_per_token(self, length: int) -> int:
        cfg = self.cfg
        return cfg.n_layers * (5 * cfg.d_model + (cfg.d_mlp or 0) + cfg.n_heads * length)


def _numpy(values: Tensor) -> np.ndarray:
    return values.cpu().double().numpy()
