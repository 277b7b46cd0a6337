"""What all interchange interventions share: where to swap, between which prompts, and the score."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.random import Generator
from torch import Tensor

from circuits.tasks.base import Task
from circuits.tasks.examples import Example
from probes.core import statistics
from probes.core.graph import Component, Site
from probes.core.statistics import Estimate
from probes.measures.truth_table.design import Design
from probes.measures.truth_table.gates import cell_names

CHANCE = 0.5
"""The donors are balanced, so ignoring them gets at most this share of the swaps right."""
HOLDS = 0.9
"""A site holds a variable if this share of the swaps is right, among those that should change the
answer and among those that should not."""

Flags = Bool[np.ndarray, "item"]
DonorRows = Int[np.ndarray, "item"]


class Place(NamedTuple):
    name: str
    members: tuple[Component, ...]
    """Of one kind and layer."""

    @classmethod
    def stream_into(cls, layer: int) -> Self:
        return cls(f"the stream into L{layer}", (Component("resid", layer),))

    @property
    def site(self) -> Site:
        return self.members[0].site

    def view(self, activations: Tensor) -> Float[Tensor, "*rows width"]:
        """This place's part of its site's activations."""
        if self.site.kind != "head":
            return activations
        return activations[..., [member.head for member in self.members], :].flatten(-2)

    def moved(self, activations: Tensor, move: Float[Tensor, "*rows width"]) -> Tensor:
        """The site's activations, with `move` added to this place's part."""
        if self.site.kind != "head":
            return activations + move
        changed, heads = activations.clone(), [member.head for member in self.members]
        changed[..., heads, :] += move.unflatten(-1, (len(heads), -1))
        return changed


@dataclass(frozen=True)
class SwapRates:
    """How often the model answers as the program would."""

    accuracy: Estimate
    when_it_should_change: Estimate
    when_it_should_stay: Estimate

    @classmethod
    def of(cls, right: np.ndarray, flips: Flags) -> Self:
        return cls(*map(statistics.proportion, (right, right[flips], right[~flips])))

    @property
    def hold(self) -> bool:
        return min(self.when_it_should_change.mean, self.when_it_should_stay.mean) >= HOLDS


def rates_by_cell(task: Task, design: Design, right: Flags) -> dict[str, Estimate]:
    """By the values that the variables have before the swap."""
    names = enumerate(cell_names(task.variable_values))
    return {name: statistics.proportion(right[design.cells == cell]) for cell, name in names}


def balanced_donors(design: Design, rng: Generator) -> DonorRows:
    """Within a position, each cell meets every cell equally often, as far as the counts allow.

    The donors thus also differ in the other variables, which a site that holds the output fails.
    """
    cells, donors = design.cells.max() + 1, np.zeros(len(design.cells), int)
    for turn, row in enumerate(rng.permutation(len(donors))):
        wanted = (design.cells[row] + turn) % cells
        pool = np.flatnonzero(
            (design.positions == design.positions[row]) & (design.cells == wanted)
        )
        donors[row] = rng.choice(pool[pool != row] if len(pool) > 1 else pool)
    return donors


def after_swap(
    task: Task, variable: str, items: Sequence[Example], donors: Sequence[Example]
) -> tuple[list[Example], Flags]:
    """Each item with the program's answer for its donor's `variable`, and whether that is new."""
    posed, flips = [], []
    for item, donor in zip(items, donors, strict=True):
        (target,), given = item.targets, donor.targets[0].variables[variable]
        swapped = task.program({**target.variables, variable: given})
        flips.append(swapped != task.program(target.variables))
        posed.append(task.with_outcome(item, swapped))
    return posed, np.array(flips)
