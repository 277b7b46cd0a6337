"""Interchange interventions: does the model hold the program's variables, and act on them?

This is an explanation's finest step. It says which parts carry a variable, and here the variable is
swapped between two examples along one direction of such a part, at the query. The model should then
answer as the program does with that one variable changed. Where no direction does that, `subspaces`
trains several, at several positions. A variable with n values has n - 1 directions for the one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from numpy.random import Generator
from torch import Tensor

from circuits.support.errors import Unavailable
from circuits.tasks.base import Task
from circuits.tasks.examples import Example
from probes.engine import Engine, Given, Intervention
from probes.explain.subspaces import Candidate, SubspaceSearch
from probes.explain.swaps import DonorRows, Marked, Swapping, SwapSite, swap_rates
from probes.graph.places import AT_QUERY
from probes.graph.sites import Component, Tap
from probes.measures.truth_table.design import Design, balanced_design
from probes.results.account import Account
from probes.results.explanations import DirectionControls, Interchange, Located, Swapped
from probes.stats import statistics
from probes.study.study import Study

PROMPTS_PER_EXAMPLE, MAX_PROMPTS = 8, 4096
_SHRINKAGE = 1e-3
_RANDOM_DIRECTIONS = 5
_STREAMS = 3
_FEW_SWAPS = 8
"""With fewer that should change the answer, and no more right than by chance, `holds` is None."""


class SwapAxes(NamedTuple):
    """A row for each of the variable's values but the first."""

    write: Float[Tensor, "row width"]
    read: Float[Tensor, "row width"]
    """Each row's product is 1 with its own row of `write`, and 0 with the others."""


@dataclass(frozen=True)
class Swaps:
    """One variable's swaps among the items of one half, each with a donor from its position."""

    engine: Engine
    activations: dict[Tap, Tensor]
    donors: DonorRows
    posed: list[Example]
    """The items, with the answers that the program gives after the swap."""

    def right(self, place: SwapSite, direction: SwapAxes | None) -> Marked:
        """Whether the model prefers those answers. No `direction` means the whole site."""
        values = self.activations[place.tap]
        own = place.view(values)
        move = own[self.donors] - own
        if direction is not None:
            move = move @ direction.read.T @ direction.write
        swap, given = Intervention(place.members, AT_QUERY), {place.tap: place.moved(values, move)}
        return self.engine.sweep(self.posed, [swap], Given(given)).metric[0] > 0


def run(
    study: Study,
    circuit: Sequence[Component],
    untrained: Engine,
    subspaces: bool = False,
    account: Account | None = None,
) -> Interchange:
    """With `subspaces`, one is trained for each variable that no single direction holds."""
    task, rng, places = study.task, study.rng("interchange"), _places(circuit)
    require_program(task)
    design = _design(task, min(MAX_PROMPTS, PROMPTS_PER_EXAMPLE * study.count), rng)
    engines = study.engine, untrained
    halves, sites = (design.fit, design.held_out), {place.tap for place in places}
    seen = [[_read(engine, items, sites) for items in halves] for engine in engines]
    strata = np.array([item.stratum for item in design.held_out])
    found = {}
    for variable in task.variables:
        study.announce(variable, 1 / len(task.variables))
        swapping = Swapping(task, variable, design)
        donors = swapping.donors(rng)
        posed, (flips, _) = zip(
            *(swapping.posed(items, [items[donor] for donor in donors]) for items in halves),
            strict=True,
        )
        if flips.all() or not flips.any():
            continue
        (fit, held_out), (its_fit, its_held_out) = (
            [Swaps(engine, values, donors, items) for values, items in zip(own, posed, strict=True)]
            for engine, own in zip(engines, seen, strict=True)
        )
        labels = torch.tensor([design.table[cell][variable] for cell in design.cells])
        carrying = _that_may_carry(variable, places, account)
        place, direction, tried = _locate(fit, labels, carrying)
        right = held_out.right(place, direction)
        drawn = torch.tensor(rng.normal(size=(_RANDOM_DIRECTIONS, *direction.write.shape)))
        by_chance = [held_out.right(place, _along(x, x)) for x in drawn]
        by_untrained = its_held_out.right(*_locate(its_fit, labels, carrying)[:2])
        controls = DirectionControls(
            random_direction=swap_rates(np.mean(by_chance, 0), flips),
            untrained_model=swap_rates(by_untrained, flips),
        )
        rates = swap_rates(right, flips)
        intact = swapping.intact(study.engine, design.held_out, donors)
        enough = rates.beat_chance or flips.sum() >= _FEW_SWAPS
        trained = None
        if subspaces and enough and not rates.hold(intact):
            search = SubspaceSearch(swapping, donors, study.rng(f"subspace/{variable}"))
            trained = search.run(study.engine, untrained, _candidates(place, places))
        found[variable] = Located(
            **vars(rates),
            site=place.members,
            holds=rates.hold(intact) if enough else None,
            intact=intact,
            by_stratum={k: statistics.proportion(right[strata == k]) for k in np.unique(strata)},
            by_cell=swapping.by_cell(right),
            whole_site=swap_rates(held_out.right(place, None), flips),
            controls=controls,
            sites_tried=tried,
            direction={
                name: rows.squeeze(0).tolist() for name, rows in direction._asdict().items()
            },
            subspace=trained,
        )
    if not found:
        raise Unavailable("in these prompts, no variable changes the answer while the others stay")
    return Interchange(
        pairs=len(design.held_out),
        stratum=task.stratum_meaning,
        variables=found,
        empty_cells=design.empty_cells(task.variable_values),
        not_swapped=[variable for variable in task.variables if variable not in found],
    )


def require_program(task: Task) -> None:
    """Raises `Unavailable` for a task without one."""
    task.program(dict.fromkeys(task.variables, 0))


def _design(task: Task, prompts: int, rng: Generator) -> Design:
    """Of the prompts for which the program's outcome is known."""
    examples = [
        example
        for example in task.table_examples(prompts, rng)
        if all(task.program(x.variables) is not None for x in example.targets if x.variables)
    ]
    design = balanced_design(examples, task.variable_values, rng)
    if len(design.cells) < 4 or len({task.program(cell) for cell in design.table}) < 2:
        raise Unavailable("there are too few distinct prompts to swap between")
    return design


def _places(circuit: Sequence[Component]) -> list[SwapSite]:
    """Single components, then a layer's heads together, then the residual stream between layers."""
    ordered = sorted(circuit, key=lambda c: (c.layer, c.kind, c.head))
    places = [SwapSite((c,)) for c in ordered]
    for layer in sorted({c.layer for c in circuit}):
        heads = tuple(c for c in ordered if c.layer == layer and c.kind == "head")
        places += [SwapSite(heads)] if len(heads) > 1 else []
    later = sorted({c.layer for c in circuit} - {0})
    return places + [SwapSite.stream_into(layer) for layer in later]


def _that_may_carry(
    variable: str, places: list[SwapSite], account: Account | None
) -> list[SwapSite]:
    """The streams, and the sites with a part that carries it. Without a claim that holds, all."""
    parts = account.parts.values() if account and account.holds else ()
    if not (carriers := {part.component for part in parts if variable in part.carries}):
        return places
    return [x for x in places if x.tap.kind == "resid" or not carriers.isdisjoint(x.members)]


def _candidates(best: SwapSite, places: Sequence[SwapSite]) -> list[Candidate]:
    """The best direction's site at the query, and then the nearest streams at every position."""
    streams = [place for place in places if place.tap.kind == "resid"]
    streams.sort(key=lambda place: abs(place.tap.layer - best.tap.layer))
    return [Candidate(best, "query"), *(Candidate(each, "all") for each in streams[:_STREAMS])]


def _read(engine: Engine, items: Sequence[Example], sites: set[Tap]) -> dict[Tap, Tensor]:
    return {site: x.double() for site, x in engine.at_queries(items, sites).items()}


def _locate(
    fit: Swaps, labels: Int[Tensor, "item"], places: Sequence[SwapSite]
) -> tuple[SwapSite, SwapAxes, dict[Swapped, float]]:
    """The place and direction with the most right swaps; of equals, the first."""
    options = [
        (float(fit.right(place, direction).mean()), place, direction)
        for place in places
        for direction in _directions(place.view(fit.activations[place.tap]), labels)
    ]
    tried = {place.members: max(o[0] for o in options if o[1] == place) for place in places}
    return *max(options, key=lambda option: option[0])[1:], tried


def _directions(
    values: Float[Tensor, "item width"], labels: Int[Tensor, "item"]
) -> Iterator[SwapAxes]:
    """The differences of the values' means, read along themselves and by Fisher's discriminant."""
    groups = [values[labels == label] for label in labels.unique()]
    differences = torch.stack([group.mean(0) for group in groups[1:]]) - groups[0].mean(0)
    yield _along(differences, differences)
    within = torch.cat([group - group.mean(0) for group in groups])
    spread = within.T @ within / len(within)
    ridge = _SHRINKAGE * (spread.trace() + differences.square().sum()) / len(spread) + 1e-30
    steadied = spread + ridge * torch.eye(len(spread))
    yield _along(differences, torch.linalg.solve(steadied, differences.T).T)


def _along(write: Tensor, read: Tensor) -> SwapAxes:
    return SwapAxes(write, torch.linalg.pinv(read @ write.T, atol=1e-30, rtol=1e-9) @ read)
