"""What every engine offers, and what it asks of a replacement. A subclass supplies the passes."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from typing import Self, TypeVar

import numpy as np
import torch
from jaxtyping import Bool, Float
from numpy.random import Generator
from torch import Tensor, nn

from circuits.models.layers.maps import Unembedding, working_dtype
from circuits.models.layers.transformer import Transformer
from circuits.models.lens.adapter import Adapter, Sizes
from circuits.support.errors import InputError, Unavailable
from circuits.tasks.examples import Example, Target, shared_prefix
from probes.engine.batches import Batch, target_offsets
from probes.engine.branches import Branches
from probes.engine.budget import Budget, Planner
from probes.engine.interventions import (
    Activations,
    Intervention,
    Visitor,
    background,
    leave,
    taps_of,
)
from probes.engine.metrics import LOGIT_DIFFERENCE, Metric
from probes.engine.readout import Final, FiniteChecks, Readout
from probes.engine.scores import Scores
from probes.graph.sites import EMBEDDING, Component, Site, Tap, components_of, neurons_among

NOT_A_TRANSFORMER = "the model is not a transformer, so it has no attention heads or MLPs"
_COPIES = 8
"""Roughly how many interventions run side by side."""

Result = TypeVar("Result")
Summary = Callable[[Batch, Tap, Tensor], Tensor]
"""From a tap's activations in a batch, as [batch, span, ...], to what is to be kept of them."""


def _all_of_it(batch: Batch, tap: Tap, values: Tensor) -> Tensor:
    return values.contiguous()


class Replacement(ABC):
    """A source of activations for the positions and taps that a sweep edits."""

    same_for_every_row = False

    def for_rows(self, owners: list[int]) -> "Replacement":
        """The replacement for a list whose rows stem from these examples."""
        return self

    def redrawn(self, rng: Generator) -> "Replacement":
        """Another like it, if it is a random draw that costs little. A search learns from those."""
        return self

    @abstractmethod
    def first_change(self, row: int, example: Example) -> int:
        """Before this position, the replacement equals the example's own activations."""

    @abstractmethod
    def values(self, engine: "Engine", batch: Batch, taps: Collection[Tap]) -> Activations: ...


class Engine(ABC):
    name: str
    _pads = True

    def __init__(self, model: nn.Module, adapter: Adapter | None = None) -> None:
        self.model, self._adapter = model, adapter
        weight = next(model.parameters())
        self.device, self.weights_dtype = weight.device, weight.dtype
        self.dtype = working_dtype(weight.dtype)
        """Of every activation that it takes or gives."""
        self.budget = Budget.for_model(model)
        self.on_progress: Callable[[float], None] = lambda share: None
        """Told what share of the current call is done."""

    @property
    def adapter(self) -> Adapter:
        """Raises `Unavailable` unless the model is a transformer, as does all that needs it."""
        if self._adapter is None:
            raise Unavailable(NOT_A_TRANSFORMER)
        return self._adapter

    @property
    def sizes(self) -> Sizes:
        return self.adapter.sizes

    def ungrouped(self) -> Self:
        """The same model, whose edges go to a K and a V input for each head, not each group."""
        if self.sizes.groups == self.sizes.heads:
            return self
        other = copy(self)
        other._adapter = self.adapter.ungrouped()
        return other

    @cached_property
    def transformer(self) -> Transformer:
        """Raises `Unavailable` for a model that the layer functions do not cover."""
        with torch.no_grad():
            return self.adapter.transformer(with_extras=True)

    @cached_property
    def unembedding(self) -> Unembedding:
        return self.adapter.unembedding

    @cached_property
    def components(self) -> list[Component]:
        """Every head and MLP."""
        return components_of(self.sizes)

    @property
    def outputs(self) -> set[Tap]:
        """Where the embedding and every head and MLP give their outputs."""
        return {component.tap for component in (EMBEDDING, *self.components)}

    def outside(self, circuit: Collection[Component]) -> tuple[Component, ...]:
        """Every other head and MLP, and the other neurons of an MLP of which some are listed."""
        parts, masks = {each.whole for each in circuit}, self.neuron_masks(circuit)
        others = (
            Component("neuron", layer, index)
            for layer, kept in masks.items()
            for index in (~kept).nonzero()[:, 0].tolist()
        )
        return (*(each for each in self.components if each not in parts), *others)

    def neuron_masks(self, circuit: Collection[Component]) -> dict[int, Bool[Tensor, "d_mlp"]]:
        """For each layer of which it lists some neurons, which those are."""
        masks = {}
        for layer, own in groupby(neurons_among(circuit), lambda neuron: neuron.layer):
            masks[layer] = torch.zeros(self.sizes.d_mlp, dtype=torch.bool, device=self.device)
            masks[layer][[neuron.index or 0 for neuron in own]] = True
        return masks

    def require_present(self, sites: Collection[Site], flag: str = "") -> None:
        """Refuse a site that the model lacks, in words that start with the flag that named it."""
        try:
            if sites and self._adapter is None:
                raise InputError("the model has no attention heads or MLPs")
            for site in sites:
                site.require_in(self.sizes)
        except InputError as error:
            raise InputError(f"{flag}: {error}" if flag else str(error)) from None

    @property
    def heads(self) -> list[Component]:
        return [c for c in self.components if c.kind == "head"]

    @torch.no_grad()
    def score(self, examples: Sequence[Example], metric: Metric = LOGIT_DIFFERENCE) -> Scores:
        """The intact model's metric and top-1 tokens."""
        branches = Branches(examples, metric)
        rows = branches.rows
        scores, done = Scores.empty(rows), 0

        def read(batch: Batch) -> None:
            final = self.run(batch)
            readout = Readout(self.unembedding, batch, metric, final)
            scores.by_target[batch.slots] = to_numpy(readout.terms(final)[:, 0])
            predicted = readout.top1(final[:, 0])
            scores.predicted[batch.slots] = to_numpy(predicted)
            scores.hit[batch.slots] = to_numpy((predicted[..., None] == batch.answers).any(-1))

        for batch, _ in self.in_batches(read, rows, [row.targets[0].query for row in rows]):
            done += len(batch.rows)
            self.on_progress(done / len(rows))
        return branches.combine(scores)

    @torch.no_grad()
    def last_logits(self, prompts: Sequence[tuple[int, ...]]) -> Float[Tensor, "row vocabulary"]:
        """The logits after each prompt, by the same route as every score."""
        rows = [Example(tokens, (Target(len(tokens) - 1, 0, 0),)) for tokens in prompts]
        found: dict[int, Tensor] = {}
        for batch, final in self.in_batches(self.run, rows, [len(row) - 1 for row in prompts]):
            found |= dict(zip(batch.rows, self.unembedding(final[:, 0, 0]), strict=True))
        return torch.stack([found[row] for row in range(len(rows))])

    def observe(
        self,
        examples: Sequence[Example],
        taps: Collection[Tap],
        start: int | None = None,
        summary: Summary = _all_of_it,
    ) -> Iterator[tuple[Batch, Activations]]:
        """Activations from `start` to the end or, by default, over the scored positions.

        A `summary` is taken as each tap is reached, so that only one is ever held whole.
        """
        starts = [e.targets[0].query if start is None else start for e in examples]
        read, done = partial(self.activations, taps=taps, summary=summary), 0
        for batch, found in self.in_batches(read, examples, starts, whole=start is not None):
            yield batch, found
            done += len(batch.rows)
            self.on_progress(done / len(examples))

    def at_queries(self, examples: Sequence[Example], taps: Collection[Tap]) -> dict[Tap, Tensor]:
        """The activations at each example's first query, as [example, ...] in fp32 on the CPU."""
        kept: dict[Tap, Tensor] = {}
        for batch, activations in self.observe(examples, taps):
            for tap, values in activations.items():
                if tap not in kept:
                    kept[tap] = torch.empty(len(examples), *values.shape[2:])
                kept[tap][batch.rows] = batch.at_queries(values)[:, 0].float().cpu()
        return kept

    @torch.no_grad()
    def activations(
        self, batch: Batch, taps: Collection[Tap], summary: Summary = _all_of_it
    ) -> Activations:
        found, checks = dict[Tap, Tensor](), FiniteChecks()

        def keep(tap: Tap, values: Tensor) -> None:
            found[tap] = summary(batch, tap, values.to(self.dtype))
            checks.add(found[tap], f"layer {tap.layer}")

        self._show(batch, taps, keep)
        checks.require()
        return found

    @torch.no_grad()
    def sweep(
        self,
        examples: Sequence[Example],
        interventions: Sequence[Intervention],
        replacement: Replacement,
        metric: Metric = LOGIT_DIFFERENCE,
        top1: bool = False,
    ) -> Scores:
        """Score every example under each intervention in turn."""
        branches = Branches(examples, metric)
        rows, replacement = branches.rows, replacement.for_rows(branches.owners)
        scores = Scores.empty(rows, len(interventions))

        def read(batch: Batch, stacks: Iterator[tuple[list[int], Final]]) -> None:
            """Nothing waits for a GPU until every stack has run."""
            intact = self.run(batch) if metric.needs_intact else None
            readout = Readout(self.unembedding, batch, metric, intact, check_later=True)
            found = [
                (chosen, readout.terms(final), readout.hit(final) if top1 else None)
                for chosen, final in stacks
            ]
            readout.checks.require()
            for chosen, terms, hits in found:
                index = np.array(chosen)[None, :, None], batch.slots[:, None]
                scores.by_target[index] = to_numpy(terms)
                scores.hit[index] = False if hits is None else to_numpy(hits)

        self.read_sweep(rows, interventions, replacement, read)
        return branches.combine(scores)

    def read_sweep(
        self,
        rows: Sequence[Example],
        interventions: Sequence[Intervention],
        replacement: Replacement,
        read: Callable[[Batch, Iterator[tuple[list[int], Final]]], None],
    ) -> None:
        """Hand `read` each batch, with what `_intervene` yields. It may get a row again."""
        changes = [self._first_change(replacement, i, row) for i, row in enumerate(rows)]
        starts = [
            min(max(change, self._first_edit(interventions, row)), row.targets[0].query)
            for change, row in zip(changes, rows, strict=True)
        ]
        # Costs are only for the time left: the layers above an intervention, times the tokens.
        layers, common = self.sizes.layers, background(interventions)
        depth = np.array([layers + 0.1 - e.first_layer(layers, common) for e in interventions])
        spans = np.array([row.targets[-1].query + 1 for row in rows]) - starts
        done, total = 0, depth.sum() * spans.sum()
        simple = not common and all(e.overwrites_everywhere and not e.edges for e in interventions)
        # An edit that is the same in every row leaves their common prefix common.
        alike = replacement.same_for_every_row and simple
        shared = self.shared_length(rows) if alike else min(self.shared_length(rows), *changes)
        copies = min(len(interventions), _COPIES)

        def stacks(batch: Batch) -> Iterator[tuple[list[int], Final]]:
            values, so_far = replacement.values(self, batch, taps_of(interventions)), done
            for chosen, final in self._intervene(batch, interventions, values):
                yield chosen, final
                so_far += depth[chosen].sum() * spans[batch.rows].sum()
                self.on_progress(so_far / total)

        for batch, _ in self.in_batches(
            lambda batch: read(batch, stacks(batch)), rows, starts, shared=shared, copies=copies
        ):
            done += depth.sum() * spans[batch.rows].sum()

    def in_batches(
        self,
        work: Callable[[Batch], Result],
        examples: Sequence[Example],
        starts: Sequence[int],
        whole: bool = False,
        shared: int | None = None,
        copies: int = 1,
        weight: int = 1,
    ) -> Iterator[tuple[Batch, Result]]:
        """Each batch, with what `work` gives for it. Nothing is read or edited before `starts`.

        `whole` keeps the tokens after the last query. `shared` is how many leading tokens run once
        for all rows; by default, as many as can. `copies` is how many variants will run at once.
        `weight` is how many times as much the work holds for a token as a forward pass does.
        If memory runs out, this and all later work goes on in batches of half the size.
        """
        if not examples:
            return
        ends = [len(e.tokens) if whole else e.targets[-1].query + 1 for e in examples]
        prefix = min(self.shared_length(examples), *starts) if shared is None else shared
        offsets = target_offsets(examples)
        planner = Planner(
            self.budget,
            windows=[(max(start, prefix), end) for start, end in zip(starts, ends, strict=True)],
            tokens=[end - prefix for end in ends],
            floats_per_token=weight * self._floats_per_token(max(ends)),
            copies=copies if self._pads else sys.maxsize,
        )

        def on_next_batch() -> tuple[Batch, Result]:
            rows = planner.batches[0]
            start, end = min(starts[row] for row in rows), max(ends[row] for row in rows)
            batch = Batch.of([examples[row] for row in rows], end, self.device)
            batch = replace(batch.as_rows(rows, offsets), shared=prefix, start=start)
            return batch, work(batch)

        while planner.batches:
            yield planner.retrying(on_next_batch)
            del planner.batches[0]

    def batches(self, examples: Sequence[Example], starts: Sequence[int]) -> Iterator[Batch]:
        return (batch for batch, _ in self.in_batches(lambda batch: None, examples, starts))

    @abstractmethod
    def run(self, batch: Batch, visit: Visitor = leave, taps: Collection[Tap] = ()) -> Final:
        """One forward pass, as far as the last norm, with gradients if they are on.

        `visit` sees the activations at `taps`, and maybe others, from `batch.shared` on. In the
        last layer it may see only the queries.
        """

    @abstractmethod
    def _show(
        self, batch: Batch, taps: Collection[Tap], keep: Callable[[Tap, Tensor], None]
    ) -> None:
        """Hand `keep` each tap's activations from `batch.start` on, as [batch, span, ...]."""

    @abstractmethod
    def _intervene(
        self, batch: Batch, interventions: Sequence[Intervention], values: Activations
    ) -> Iterator[tuple[list[int], Final]]:
        """Yields the indices of some interventions, with one variant of the result for each."""

    def _first_change(self, replacement: Replacement, row: int, example: Example) -> int:
        """Before this position, the replacement is known to change nothing."""
        return 0

    def _first_edit(self, interventions: Sequence[Intervention], example: Example) -> int:
        """Before this position, no intervention acts."""
        return 0

    def shared_length(self, examples: Sequence[Example]) -> int:
        """How many leading tokens can run once for all these examples."""
        return min(
            shared_prefix(e.tokens for e in examples), *(e.targets[0].query for e in examples)
        )

    def _floats_per_token(self, length: int) -> int:
        sizes = self.sizes
        return sizes.layers * (5 * sizes.d_model + sizes.d_mlp + sizes.heads * length)


def to_numpy(values: Tensor) -> np.ndarray:
    return values.cpu().double().numpy()
