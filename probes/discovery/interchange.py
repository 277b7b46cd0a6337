"""Interchange interventions: does the model hold the program's variables, and act on them?

A variable is swapped between two examples along one direction of one site, at the query. The model
should then answer as the program does with that one variable changed. Where no direction does
that, `subspaces` trains several, at several positions. A variable with n values has n - 1
directions in place of the one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuits.errors import Unavailable
from circuits.tasks.base import Task
from circuits.tasks.examples import Example
from probes.core import statistics
from probes.core.graph import Component, Site
from probes.core.records import IfAny, Inline, Unrecorded
from probes.core.statistics import Estimate
from probes.discovery.subspaces import Candidate, Subspace, SubspaceSearch
from probes.discovery.swaps import (
    CHANCE,
    Place,
    SwapRates,
    after_swap,
    balanced_donors,
    rates_by_cell,
)
from probes.engine import AT_QUERY, Engine, Given, Intervention
from probes.measures.study import Study
from probes.measures.truth_table.design import Design, balanced_design
from probes.measures.truth_table.gates import cells_of, deciding

PROMPTS_PER_EXAMPLE, MAX_PROMPTS = 8, 4096
_SHRINKAGE = 1e-3
_RANDOM_DIRECTIONS = 5
_STREAMS = 3
_FEW_SWAPS = 8
"""With fewer of either kind, and an interval that includes chance, `holds` is None."""


class Direction(NamedTuple):
    """A row for each of the variable's values but the first."""

    write: Float[Tensor, "row width"]
    read: Float[Tensor, "row width"]
    """Each row's product is 1 with its own row of `write`, and 0 with the others."""


@dataclass(frozen=True, kw_only=True)
class Located:
    """The best place found for one variable."""

    site: str
    members: Unrecorded[tuple[Component, ...]]
    holds: bool | None
    rates: Inline[SwapRates]
    by_stratum: dict[int, Estimate]
    by_cell: dict[str, Estimate]
    whole_site: SwapRates
    controls: dict[str, SwapRates]
    sites_tried: dict[str, float]
    direction: dict[str, Tensor]
    subspace: IfAny[Subspace] = None


@dataclass(frozen=True)
class Interchange:
    pairs: int
    stratum: str
    variables: dict[str, Located]


@dataclass(frozen=True)
class Swaps:
    """Items of one half, each with a donor from the same position."""

    engine: Engine
    items: list[Example]
    donors: Int[np.ndarray, "item"]
    activations: dict[Site, Tensor]

    def outcomes(
        self, task: Task, variable: str, place: Place, direction: Direction | None
    ) -> tuple[Bool[np.ndarray, "item"], Bool[np.ndarray, "item"]]:
        """Whether the model answers as the program would, and whether that is a change.

        With no `direction`, the whole site is swapped.
        """
        donors = [self.items[donor] for donor in self.donors]
        posed, flips = after_swap(task, variable, self.items, donors)
        values = self.activations[place.site]
        own = place.view(values)
        move = own[self.donors] - own
        if direction is not None:
            move = move @ direction.read.T @ direction.write
        swap, given = Intervention(place.members, AT_QUERY), {place.site: place.moved(values, move)}
        return self.engine.sweep(posed, [swap], Given(given), top1=True).right[0], flips


def run(
    study: Study,
    circuit: Sequence[Component],
    untrained: Engine | None = None,
    subspaces: bool = False,
) -> Interchange:
    """With `subspaces`, one is trained for each variable that no single direction holds.

    That needs the `untrained` model, as its control.
    """
    task, rng = study.task, study.rng("interchange")
    variables = deciding_variables(task)
    prompts = min(MAX_PROMPTS, PROMPTS_PER_EXAMPLE * study.count)
    design = balanced_design(task.table_examples(prompts, rng), task.variable_values, rng)
    donors, places = balanced_donors(design, rng), _places(circuit)
    if len(donors) < 4:
        raise Unavailable("there are too few distinct prompts to swap between")
    fit, held_out = _halves(study.engine, design, donors, places)
    control = untrained and _halves(untrained, design, donors, places)
    strata = np.array([item.stratum for item in design.held_out])
    found = {}
    for variable in variables:
        study.announce(variable, 1 / len(variables))
        place, direction, tried = _locate(task, variable, fit, places)
        right, flips = held_out.outcomes(task, variable, place, direction)
        drawn = torch.tensor(rng.normal(size=(_RANDOM_DIRECTIONS, *direction.write.shape)))
        by_chance = [held_out.outcomes(task, variable, place, _along(x, x))[0] for x in drawn]
        controls = {"random_direction": SwapRates.of(np.mean(by_chance, 0), flips)}
        if control:
            best = _locate(task, variable, control[0], places)[:2]
            controls["untrained_model"] = SwapRates.of(*control[1].outcomes(task, variable, *best))
        rates = SwapRates.of(right, flips)
        enough = rates.accuracy.low > CHANCE or min(flips.sum(), (~flips).sum()) >= _FEW_SWAPS
        trained = None
        if subspaces and untrained and enough and not rates.hold:
            search = SubspaceSearch(
                task, variable, design, donors, study.rng(f"subspace/{variable}")
            )
            trained = search.run(study.engine, untrained, _candidates(place, places))
        found[variable] = Located(
            site=place.name,
            members=place.members,
            holds=rates.hold if enough else None,
            rates=rates,
            by_stratum={k: statistics.proportion(right[strata == k]) for k in np.unique(strata)},
            by_cell=rates_by_cell(task, design, right),
            whole_site=SwapRates.of(*held_out.outcomes(task, variable, place, None)),
            controls=controls,
            sites_tried=tried,
            direction={name: rows.squeeze(0) for name, rows in direction._asdict().items()},
            subspace=trained,
        )
    return Interchange(len(design.held_out), task.stratum_meaning, found)


def deciding_variables(task: Task) -> list[str]:
    """Raises `Unavailable` for a task without a program."""
    variables = task.variable_values
    task.program(dict.fromkeys(variables, 0))  # before the cells are listed, as they may be many
    return deciding([task.program(cell) for cell in cells_of(variables)], variables)


def _places(circuit: Sequence[Component]) -> list[Place]:
    """Single components, then a layer's heads together, then the residual stream between layers."""
    ordered = sorted(circuit, key=lambda c: (c.layer, c.kind, c.head))
    places = [Place(c.name, (c,)) for c in ordered]
    for layer in sorted({c.layer for c in circuit}):
        heads = tuple(c for c in ordered if c.layer == layer and c.kind == "head")
        places += [Place("+".join(c.name for c in heads), heads)] if len(heads) > 1 else []
    later = sorted({c.layer for c in circuit} - {0})
    return places + [Place.stream_into(layer) for layer in later]


def _candidates(best: Place, places: Sequence[Place]) -> list[Candidate]:
    """The best direction's site at the query, and then the nearest streams at every position."""
    streams = [place for place in places if place.site.kind == "resid"]
    streams.sort(key=lambda place: abs(place.site.layer - best.site.layer))
    return [Candidate(best, "query"), *(Candidate(each, "all") for each in streams[:_STREAMS])]


def _halves(
    engine: Engine, design: Design, donors: np.ndarray, places: Sequence[Place]
) -> list[Swaps]:
    halves = []
    for items in (design.fit, design.held_out):
        found = engine.at_queries(items, {place.site for place in places})
        halves.append(Swaps(engine, items, donors, {site: x.double() for site, x in found.items()}))
    return halves


def _locate(
    task: Task, variable: str, fit: Swaps, places: Sequence[Place]
) -> tuple[Place, Direction, dict[str, float]]:
    """The place and direction with the most right swaps; of equals, the first."""
    labels = torch.tensor([int(item.targets[0].variables[variable]) for item in fit.items])
    options = [
        (float(fit.outcomes(task, variable, place, direction)[0].mean()), place, direction)
        for place in places
        for direction in _directions(place.view(fit.activations[place.site]), labels)
    ]
    tried = {place.name: max(o[0] for o in options if o[1] == place) for place in places}
    return *max(options, key=lambda option: option[0])[1:], tried


def _directions(
    values: Float[Tensor, "item width"], labels: Int[Tensor, "item"]
) -> Iterator[Direction]:
    """The differences of the values' means, read along themselves and by Fisher's discriminant."""
    groups = [values[labels == label] for label in labels.unique()]
    differences = torch.stack([group.mean(0) for group in groups[1:]]) - groups[0].mean(0)
    yield _along(differences, differences)
    within = torch.cat([group - group.mean(0) for group in groups])
    spread = within.T @ within / len(within)
    ridge = _SHRINKAGE * (spread.trace() + differences.square().sum()) / len(spread) + 1e-30
    steadied = spread + ridge * torch.eye(len(spread))
    yield _along(differences, torch.linalg.solve(steadied, differences.T).T)


def _along(write: Tensor, read: Tensor) -> Direction:
    return Direction(write, torch.linalg.pinv(read @ write.T, atol=1e-30, rtol=1e-9) @ read)
