"""What all interchange interventions share: where to swap, between which prompts, and the score."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, cast

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.random import Generator
from torch import Tensor

from circuits.tasks.base import Task
from circuits.tasks.examples import Example
from probes.engine import Engine
from probes.graph.sites import Component, Tap
from probes.measures.truth_table.design import Design
from probes.measures.truth_table.gates import cell_names, changed
from probes.results.explanations import SwapRates
from probes.stats import statistics
from probes.stats.estimates import Estimate

Marked = Bool[np.ndarray, "item"]
DonorRows = Int[np.ndarray, "item"]


class SwapSite(NamedTuple):
    members: tuple[Component, ...]
    """Of one kind and layer."""

    @classmethod
    def stream_into(cls, layer: int) -> Self:
        return cls((Component("resid", layer),))

    @property
    def tap(self) -> Tap:
        return self.members[0].tap

    def view(self, activations: Tensor) -> Float[Tensor, "*rows width"]:
        """This place's part of its site's activations."""
        if self.tap.kind != "head":
            return activations
        return activations[..., [member.head for member in self.members], :].flatten(-2)

    def moved(self, activations: Tensor, move: Float[Tensor, "*rows width"]) -> Tensor:
        """The site's activations, with `move` added to this place's part."""
        if self.tap.kind != "head":
            return activations + move
        changed, heads = activations.clone(), [member.head for member in self.members]
        changed[..., heads, :] += move.unflatten(-1, (len(heads), -1))
        return changed


def swap_rates(right: np.ndarray, flips: Marked) -> SwapRates:
    return SwapRates(
        accuracy=statistics.proportion(right),
        when_it_should_change=statistics.proportion(right[flips]),
        when_it_should_stay=statistics.proportion(right[~flips]),
    )


@dataclass(frozen=True)
class Swapping:
    """The swaps of one variable between the prompts of a design."""

    task: Task
    variable: str
    design: Design

    def donors(self, rng: Generator, rows: Int[np.ndarray, "row"] | None = None) -> DonorRows:
        """For each row, one from its position. A cell's rows get each value in turn.

        A value that would put the row in an empty cell is skipped. The donors also differ in the
        other variables, which a site that holds the output fails.
        """
        design, name = self.design, self.variable
        rows = np.arange(len(design.cells)) if rows is None else rows
        values = np.array([cell[name] for cell in design.table])[design.cells]
        possible = [
            [other[name] for other in design.table if changed(cell, other) in ([], [name])]
            for cell in design.table
        ]
        turns, donors = rng.integers(len(design.cells), size=len(possible)), np.zeros_like(rows)
        for index in rng.permutation(len(rows)):
            row, cell = rows[index], design.cells[rows[index]]
            turns[cell] += 1
            wanted = possible[cell][turns[cell] % len(possible[cell])]
            pool = np.flatnonzero((design.positions == design.positions[row]) & (values == wanted))
            donors[index] = rng.choice(pool[pool != row] if len(pool) > 1 else pool)
        return donors

    def posed(
        self, items: Sequence[Example], donors: Sequence[Example]
    ) -> tuple[list[Example], Marked]:
        """Each item with the program's answer for its donor's value, and whether that is new."""
        task, name = self.task, self.variable
        outcomes = {task.program(cell) for cell in self.design.table} - {None}
        posed, flips = [], []
        for item, donor in zip(items, donors, strict=True):
            own = item.targets[0].variables
            outcome = task.program({**own, name: donor.targets[0].variables[name]})
            flips.append(outcome != task.program(own))
            by_outcome = {x: task.with_outcome(item, cast(int, x)) for x in outcomes}
            rival, *others = (by_outcome[x].targets[0].answer for x in outcomes - {outcome})
            target = replace(by_outcome[outcome].targets[0], rival=rival, also_wrong=tuple(others))
            posed.append(replace(by_outcome[outcome], targets=(target,)))
        return posed, np.array(flips)

    def intact(self, engine: Engine, items: Sequence[Example], donors: DonorRows) -> SwapRates:
        """The model's own answers, scored and grouped like the swaps with these donors."""
        flips = self.posed(items, [items[donor] for donor in donors])[1]
        return swap_rates(engine.score(self.posed(items, items)[0]).metric > 0, flips)

    def by_cell(self, right: Marked) -> dict[str, Estimate]:
        """By the values that the variables have before the swap."""
        names = enumerate(cell_names(self.task.variable_values, self.design.table))
        return {name: statistics.proportion(right[self.design.cells == i]) for i, name in names}
