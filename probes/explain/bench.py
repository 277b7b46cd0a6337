"""What every test of an explanation runs on: the circuit's parts, its prompts, and their likes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float

from circuits.support.errors import Unavailable
from circuits.tasks.examples import Example
from probes.engine import Engine, Mean, Replacement
from probes.engine.batches import Batch
from probes.engine.edges import EdgeRunner
from probes.engine.edges.points import Kind, Point
from probes.engine.interventions import Activations
from probes.explain.stage import Change, Stage
from probes.explain.study_variables import variables_of
from probes.explain.variables import Known, Recipe
from probes.graph.circuit import Circuit
from probes.graph.edge_graph import EdgeIds
from probes.graph.places import divided
from probes.graph.sites import OTHER, Component, Tap
from probes.stats import statistics
from probes.stats.estimates import Estimate
from probes.stats.samples import Units
from probes.study.judge import NOTHING, engine_for
from probes.study.scrambling import Scrambler
from probes.study.study import Study

Losses = Float[np.ndarray, "example"]


class Part(NamedTuple):
    """A head or an MLP at one place, with the numbers that the edge pass gives them."""

    component: Component
    at: str
    sender: int
    place: int

    @property
    def name(self) -> str:
        return f"{self.component} @ {self.at}"

    def point(self, kind: Kind) -> Point:
        return Point(kind, self.sender, self.place)


class GrowingMean(Replacement):
    """The mean of scrambled prompts. It draws more for a prompt of a layout that is new to it."""

    def __init__(self, study: Study, engine: Engine, taps: Collection[Tap]) -> None:
        self._places, self._engine, self._taps = study.paired.places_of_pairs, engine, taps
        self._text = study.task.encoding.text
        self._rng, self._means = study.rng("explain/means"), list[Mean]()

    def cover(self, marked: Sequence[Example]) -> None:
        """It costs less for many prompts at once than for a few at a time."""
        placed = [*map(divided, marked)]
        new = [i for i, each in enumerate(placed) if not any(x.covers(each) for x in self._means)]
        if not new:
            return
        places, added, own = self._places, [marked[i] for i in new], [placed[i] for i in new]
        scrambler = Scrambler([*places.marked, *added], [*places.corrupt, *added], self._text)
        references = scrambler.references(added, places.line_up, self._rng)
        self._means.append(Mean(self._engine, own, references, self._taps, None, places.line_up))

    def first_change(self, row: int, example: Example) -> int:
        return self._of(example).first_change(row, example)

    def values(self, engine: Engine, batch: Batch, taps: Collection[Tap]) -> Activations:
        alone = (Batch.of([each], batch.tokens.shape[1], engine.device) for each in batch.examples)
        rows = [dict(self._of(one.examples[0]).values(engine, one, taps)) for one in alone]
        return {tap: torch.cat([row.pop(tap) for row in rows]) for tap in taps}

    def _of(self, example: Example) -> Mean:
        return next(mean for mean in self._means if mean.covers(example))


class Bench:
    """An edge without a place is taken to hold at each of the prompts' places."""

    def __init__(self, study: Study, circuit: Circuit) -> None:
        self.study, self.variables = study, variables_of(study)
        self.prompts, engine = study.paired.places_of_pairs, engine_for(circuit, study.engine)
        self._neurons = circuit.neurons
        self.prompts.require(circuit.places)
        layout = self.prompts.layout
        self.places = layout.places
        places = dict.fromkeys([*self.places, *circuit.places, OTHER])
        layout = layout._replace(places=tuple(places))
        mlps = [each for each in circuit.components if each.kind == "mlp"]
        taps = {*engine.outputs, *(Tap("neurons", mlp.layer) for mlp in mlps)}
        self.mean = GrowingMean(study, engine, taps)
        self._runner = EdgeRunner(engine, [], self.mean, layout)
        self.graph = graph = self._runner.graph
        self.edges: EdgeIds = self._runner.connected(circuit.edge_ids(graph))
        cells = sorted({(int(graph.sender_of[x]), int(graph.place_of[x])) for x in self.edges})
        self.parts = [
            Part(graph.senders[sender], self.places[place], sender, place)
            for sender, place in cells
            if sender and place < len(self.places)
        ]

    def stage(self, marked: Sequence[Example], compared: bool = False) -> Stage:
        """Only prompts that are `compared` have the model's own output."""
        if any(len(each.tokens) > self.study.subject.context for each in marked):
            raise Unavailable("mixing its prompts gives one that is beyond the model's context")
        self.mean.cover(marked)
        runner = self._runner.for_a_small_circuit([*map(divided, marked)], compared)
        return Stage(runner, self.edges, self._neurons)


@dataclass(frozen=True)
class Side:
    """The prompts that choose the claims, or those that test them."""

    bench: Bench
    rows: list[int]
    """Of the study's pairs."""
    name: str

    @cached_property
    def stage(self) -> Stage:
        return self.bench.stage([self.bench.prompts.marked[row] for row in self.rows], True)

    @cached_property
    def empty(self) -> Losses:
        """The KL divergence of the empty circuit from the model."""
        return self.stage.from_model(edges=NOTHING)

    @property
    def recipes(self) -> list[Recipe]:
        return [self.bench.variables.own[row] for row in self.rows]

    def knowing(self, known: Known) -> Stage:
        """For each prompt, one that shares these variables with it.

        It takes the others from a second prompt, which is the same whatever is `known`.
        """
        variables, rng = self.bench.variables, self.bench.study.rng(f"explain/{self.name}")
        both = [(own, variables.drawn(rng)) for own in self.recipes]
        return self.bench.stage([variables.write(variables.mixed(*x, known, rng)) for x in both])

    def losses(self, changes: Sequence[Change]) -> Float[np.ndarray, "change example"]:
        """What each change alone costs, on the scale of KL removed."""
        return self.stage.divergences(changes) / self.empty.mean()

    def estimate(self, values: Losses, at_least: float = -np.inf) -> Estimate:
        found = statistics.mean_estimate(self.units.sample(values))
        return found.model_copy(update={"low": max(found.low, at_least)})

    def share(self, values: Float[np.ndarray, "observation"], rows: Sequence[int]) -> Estimate:
        """The mean of shares, of which a prompt may have several or none."""
        return statistics.mean_estimate(self.units.of_rows(rows).sample(values), unit=True)

    def kl_removed(self, left: Losses) -> Estimate:
        scale = self.units.sample(self.empty)
        removed = scale - self.units.sample(left)
        linearised = statistics.mean_estimate(statistics.linearised_ratio(removed, scale))
        found = statistics.ratio_estimate(removed, scale) or linearised
        return found.model_copy(update={"high": min(found.high, 1.0)})

    @cached_property
    def units(self) -> Units:
        return self.bench.study.paired.first_family.units.of_rows(self.rows)
