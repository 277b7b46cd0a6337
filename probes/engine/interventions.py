"""An intervention says where it acts (which taps, at which positions) and what it does."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuits.support.errors import InputError
from circuits.tasks.examples import Example
from probes.engine.batches import Batch
from probes.graph.places import Place
from probes.graph.sites import Component, Edge, Site, Tap

Activations = Mapping[Tap, Float[Tensor, "batch span ..."]]
"""For the positions from a batch's `start` on. A batch size of 1 stands for every row."""

Visitor = Callable[[Tap, Tensor, Int[Tensor, "#batch span"]], Tensor]
"""Sees each activation as [batch, variant, span, ...] with its positions, and returns the
activation to go on with."""

Edit = Callable[[Tensor, Tensor], Tensor]
"""From a tap's own activation and its replacement to the new activation."""


def leave(tap: Tap, activation: Tensor, positions: Tensor) -> Tensor:
    """The visitor that changes nothing."""
    return activation


def overwrite(own: Tensor, replacement: Tensor) -> Tensor:
    return replacement


@dataclass(frozen=True)
class Blend:
    """The edit that goes a share of the way to the replacement."""

    share: float

    def __call__(self, own: Tensor, replacement: Tensor) -> Tensor:
        return own + self.share * (replacement - own)


class Along:
    """The edit that swaps only the part that lies in the span of some directions.

    They have `d_head` numbers for a head, and `d_model` for an MLP, the stream or an edge.
    """

    def __init__(self, directions: Float[Tensor, "*direction width"]) -> None:
        rows = torch.atleast_2d(directions.detach()).cpu().double()
        if rows.ndim > 2 or not rows.isfinite().all() or not rows.any():
            raise InputError("directions must be one or more finite vectors, not all zero")
        self._directions, self._coordinates = rows, torch.linalg.pinv(rows, rtol=1e-6)

    def __call__(self, own: Tensor, replacement: Tensor) -> Tensor:
        if (width := self._directions.shape[1]) != own.shape[-1]:
            raise InputError(f"a direction for this site has {own.shape[-1]} numbers, not {width}")
        return own + (replacement - own) @ self._coordinates.to(own) @ self._directions.to(own)


@dataclass(frozen=True)
class Intervention:
    """Edit these components and edges together. A sweep supplies the replacements.

    An edge's sender is edited only for its receiver.
    """

    sites: tuple[Site, ...]
    at: Place | None = None
    """By default, it acts at every position of the prompt."""
    edit: Edit = overwrite
    """For an edge, it is given zero and how the replacement would change the receiver's input."""

    def __post_init__(self) -> None:
        if isinstance(self.edit, Along) and any(c.kind == "neuron" for c in self.components):
            raise InputError("a neuron is one number, so it cannot be patched along directions")

    @cached_property
    def components(self) -> tuple[Component, ...]:
        return tuple(site for site in self.sites if isinstance(site, Component))

    @cached_property
    def edges(self) -> tuple[Edge, ...]:
        return tuple(site for site in self.sites if isinstance(site, Edge))

    @property
    def overwrites_everywhere(self) -> bool:
        return self.at is None and self.edit is overwrite

    def first_layer(self, layers: int, given: Collection[Component] = ()) -> int:
        """Where it starts to differ from a run with `given` replaced; `layers` if at the logits."""
        changed = [c for c in self.components if c not in given]
        changed += [edge.receiver for edge in self.edges if edge.receiver]
        return min((component.layer for component in changed), default=layers)

    def first_position(self, example: Example) -> int:
        return 0 if self.at is None else min(self.at.of(example), default=len(example.tokens))


def taps_of(interventions: Iterable[Intervention]) -> set[Tap]:
    """The taps for which these interventions need replacements."""
    return {site.ends[0].tap for each in interventions for site in each.sites}


def background(interventions: Sequence[Intervention]) -> set[Component]:
    """The components that all of several interventions overwrite everywhere."""
    if len(interventions) < 2 or not all(each.overwrites_everywhere for each in interventions):
        return set()
    return set.intersection(*(set(each.components) for each in interventions))


class Editor:
    """The visitor that applies interventions side by side, each to its own variant of the batch.

    They must all have the same edit.
    """

    def __init__(
        self, interventions: Sequence[Intervention], values: Activations, batch: Batch
    ) -> None:
        self._values, self._start, self._edit = values, batch.start, interventions[0].edit
        # Built on the CPU and moved once, since each write to a GPU's tensor is a transfer.
        masks: dict[Tap, Bool[Tensor, "variant ..."]] = {}
        for variant, each in enumerate(interventions):
            for component in each.components:
                tap = component.tap
                if tap not in masks:
                    parts = values[tap].shape[2:3] if component.index is not None else (1,)
                    masks[tap] = torch.zeros(len(interventions), *parts, dtype=torch.bool)
                masks[tap][variant, component.index or 0] = True
        self.masks = {
            tap: mask.to(batch.tokens.device, non_blocking=True) for tap, mask in masks.items()
        }
        everywhere = all(each.at is None for each in interventions)
        self._here = None if everywhere and not batch.continued else _places(interventions, batch)

    def __call__(
        self,
        tap: Tap,
        activation: Float[Tensor, "#batch #variant span ..."],
        positions: Int[Tensor, "#batch span"],
    ) -> Float[Tensor, "#batch #variant span ..."]:
        if tap not in self.masks:
            return activation
        values = self._values[tap]
        rows = torch.arange(len(values), device=values.device)[:, None]
        replacement = values[rows, positions - self._start][:, None]
        where = self.masks[tap][None, :, None]
        if self._here is not None:
            where = where & self._here.take_along_dim(positions[:, None], 2)[..., None]
        if tap.kind == "head":
            where = where[..., None]
        return torch.where(where, self._edit(activation, replacement), activation)


def _places(
    interventions: Sequence[Intervention], batch: Batch
) -> Bool[Tensor, "batch variant pos"]:
    """Where each intervention acts in each row. None touches an answer that is under test."""
    rows, width = batch.tokens.shape
    by_rule: dict[Place | None, Tensor] = {None: torch.ones(rows, width, dtype=torch.bool)}
    for rule in {each.at for each in interventions if each.at is not None}:
        by_rule[rule] = torch.zeros(rows, width, dtype=torch.bool)
        for row, example in enumerate(batch.examples):
            by_rule[rule][row, [at for at in rule.of(example) if at < width]] = True
    here = torch.stack([by_rule[each.at] for each in interventions], 1)
    in_prompt = torch.arange(width, device=batch.lengths.device) < batch.lengths[:, None]
    return here.to(in_prompt.device, non_blocking=True) & in_prompt[:, None]
