"""How well circuits stand in for the model on some examples, with intervals.

To a judge, a circuit is an array of numbers: those of the edges, or the heads and MLPs, it keeps.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int
from numpy.random import Generator

from circuits.support.errors import InputError, Unavailable
from probes.engine import Engine
from probes.engine.edges.scoring import EdgeScorer
from probes.engine.nodes import NodeScorer
from probes.engine.scores import CircuitScores
from probes.graph.circuit import Circuit
from probes.graph.edge_graph import EdgeGraph, EdgeIds
from probes.graph.sites import Component, Site
from probes.results.circuit import FullPerformance
from probes.stats import statistics
from probes.stats.estimates import Estimate
from probes.stats.samples import Sample
from probes.study.ablator import Ablator, Outcomes

Kept = Int[np.ndarray, "site"]
NOTHING: Kept = np.zeros(0, int)


class Outcome(NamedTuple):
    """One circuit on each example. The fields are those of `CircuitScores`."""

    metric: Sample
    right: Sample
    kl: Sample
    agrees: Sample
    furthest: Int[np.ndarray, "example 3"]


class Judge(ABC):
    """A subclass says what the sites are, and runs the model with only some of them."""

    ablating_everything: ClassVar[str]
    usual_repeats: ClassVar[float]
    neurons: tuple[Component, ...] = ()
    """In every circuit that it scores, an MLP with some of these keeps no other neuron."""

    def __init__(self, ablator: Ablator, repeats: float | None = None) -> None:
        """Under mean ablation, `repeats` lets the intervals allow for the sampling of the mean."""
        self.ablator, self._repeats = ablator, self.usual_repeats if repeats is None else repeats
        self._rows = ablator.with_repeats(self._repeats)
        self._empty: Outcome | None = None

    @property
    @abstractmethod
    def everything(self) -> Kept: ...

    @abstractmethod
    def kept_by(self, circuit: Circuit) -> Kept:
        """For a circuit that `require_fits` has passed. Its neurons go to `keeping`."""

    @abstractmethod
    def sites(self, kept: Kept) -> Sequence[Site]: ...

    @abstractmethod
    def random_like(self, kept: Kept, rng: Generator) -> Kept:
        """A control for this circuit, of about its size."""

    @abstractmethod
    def _score(self, circuits: Sequence[Kept]) -> CircuitScores: ...

    def keeping(self, neurons: tuple[Component, ...]) -> Self:
        """With other `neurons`. The two share all that they have computed."""
        if neurons == self.neurons:
            return self
        other = copy(self)
        other.neurons, other._empty = neurons, self.empty
        return other

    def outcome_of(self, circuit: Circuit) -> Outcome:
        return self.keeping(circuit.neurons).outcomes([self.kept_by(circuit)])[0]

    def on_at_most(self, count: int) -> Self:
        """For a measurement that is too dear to make on every example. They are evenly spaced."""
        if count >= len(self.ablator.units):
            return self
        return self._on(self._among_the_few(count))

    def apart_from(self, count: int) -> Self:
        """On the examples that `on_at_most` leaves."""
        return self._on(~self._among_the_few(count))

    def _among_the_few(self, count: int) -> Bool[np.ndarray, "example"]:
        units = self.ablator.units
        return np.isin(units.labels, np.linspace(0, len(units) - 1, count).round())

    def _on(self, chosen: Bool[np.ndarray, "example"]) -> Self:
        ablator = self.ablator.of_rows(np.flatnonzero(chosen))
        return type(self)(ablator, self._repeats).keeping(self.neurons)

    def outcomes(self, circuits: Sequence[Kept]) -> list[Outcome]:
        """One call runs each batch of examples once, so ask for many circuits at a time."""
        if self._empty is not None:
            return self._split(self._score(circuits))
        self._empty, *found = self._split(self._score([NOTHING, *circuits]))
        return found

    def removed_and_alone(self, circuit: Circuit) -> Outcomes:
        """As a sweep gives them. Without the circuit, MLPs keep every neuron."""
        kept = self.kept_by(circuit)
        removed = self.keeping(())._score([np.delete(self.everything, kept)])
        alone = self.keeping(circuit.neurons)._score([kept])
        scores = CircuitScores(*map(np.concatenate, zip(removed, alone, strict=True)))
        return Outcomes(self._rows.sample(scores.metric), self._rows.sample(scores.right))

    @property
    def empty(self) -> Outcome:
        if self._empty is None:
            self.outcomes([])
        assert self._empty is not None
        return self._empty

    @property
    def intact(self) -> Outcome:
        """The model itself, which is what every circuit is compared with."""
        (metric, right), units = self.ablator.intact, self.ablator.units
        no_divergence, agrees = (units.sample(np.full(len(units.labels), x)) for x in (0, 1))
        return Outcome(metric, right, no_divergence, agrees, self.empty.furthest)

    @property
    def at_stake(self) -> Sample:
        """What the metric loses with the empty circuit."""
        return self.ablator.intact.metric - self.empty.metric

    def require_something_at_stake(self) -> None:
        """Unless the empty circuit is surely worse than the model, faithfulness means nothing."""
        if not (self.at_stake.mean > 0 and statistics.excludes_zero(self.at_stake)):
            count = len(self.ablator.units)
            raise Unavailable(
                f"{self.ablating_everything} has no significant cost on {count} distinct examples"
            )

    def performances(self, circuits: Sequence[Kept]) -> list[FullPerformance]:
        return [self.performance(outcome) for outcome in self.outcomes(circuits)]

    def performance(self, outcome: Outcome) -> FullPerformance:
        self.require_something_at_stake()
        faithfulness = statistics.ratio_estimate(outcome.metric - self.empty.metric, self.at_stake)
        assert faithfulness is not None
        metric, kl = map(statistics.mean_estimate, (outcome.metric, outcome.kl))
        removed = self._kl_removed(outcome)
        return FullPerformance(
            faithfulness=faithfulness,
            kl_removed=removed.model_copy(update={"high": min(removed.high, 1.0)}),
            agreement=statistics.proportion(outcome.agrees),
            kl=kl.model_copy(update={"low": max(kl.low, 0.0)}),
            metric=metric,
            accuracy=statistics.proportion(outcome.right),
        )

    def _kl_removed(self, outcome: Outcome) -> Estimate:
        """The empty circuit's KL is the scale, and is known to be above zero.

        So where it varies too much for Fieller's interval to be bounded, the scale is the one that
        was measured. The circuit's own KL still allows for the sampling of prompts and of means.
        """
        scale = self.empty.kl
        if ratio := statistics.ratio_estimate(scale - outcome.kl, scale):
            return ratio
        scale = replace(scale, noise=None)
        left = scale if outcome is self.empty else outcome.kl
        return statistics.mean_estimate(statistics.linearised_ratio(scale - left, scale))

    def _split(self, scores: CircuitScores) -> list[Outcome]:
        sample, count = self._rows.sample, len(self.ablator.examples)
        return [
            Outcome(sample(metric), sample(right), sample(kl), sample(agrees), furthest[:count])
            for metric, right, kl, agrees, furthest in zip(*scores, strict=True)
        ]


class NodeJudge(Judge):
    """Of circuits of heads and MLPs, in any transformer. The embedding always stays."""

    ablating_everything, usual_repeats = "ablating every head and MLP", 1

    def __init__(self, ablator: Ablator, repeats: float | None = None) -> None:
        super().__init__(ablator, repeats)
        self._components, rows = ablator.engine.components, self._rows
        self._scorer = NodeScorer(ablator.engine, rows.rows, rows.replacement, ablator.metric)

    @property
    def everything(self) -> Kept:
        return np.arange(len(self._components))

    def kept_by(self, circuit: Circuit) -> Kept:
        return np.array([*map(self._components.index, circuit.components)], dtype=int)

    def sites(self, kept: Kept) -> list[Component]:
        return [self._components[number] for number in kept]

    def random_like(self, kept: Kept, rng: Generator) -> Kept:
        """As many heads and as many MLPs."""
        kinds, drawn = np.array([component.kind for component in self._components]), []
        for kind in ("head", "mlp"):
            pool = np.flatnonzero(kinds == kind)
            drawn.append(np.sort(rng.permutation(pool)[: (kinds[kept] == kind).sum()]))
        return np.concatenate(drawn)

    def _score(self, circuits: Sequence[Kept]) -> CircuitScores:
        parts = map(self.sites, circuits)
        return self._scorer.score([x + [n for n in self.neurons if n.whole in x] for x in parts])


class EdgeJudge(Judge):
    """Of circuits of edges, in a model that the edge pass covers."""

    ablating_everything, usual_repeats = "ablating every edge", 0.5

    def __init__(self, ablator: Ablator, repeats: float | None = None) -> None:
        super().__init__(ablator, repeats)
        rows = self._rows
        self.scorer = EdgeScorer(
            ablator.engine, rows.rows, rows.replacement, ablator.metric, ablator.layout
        )
        self.runner, self.graph = self.scorer.runner, self.scorer.runner.graph

    @property
    def everything(self) -> Kept:
        return self.graph.every_edge

    def kept_by(self, circuit: Circuit) -> Kept:
        return circuit.edge_ids(self.graph)

    def sites(self, kept: Kept) -> Sequence[Site]:
        return self.graph.edges(kept)

    def random_like(self, kept: Kept, rng: Generator) -> Kept:
        return self.graph.random_paths(len(kept), rng, np.unique(self.graph.place_of[kept]))

    def removals(self, edges: EdgeIds, removed: EdgeIds | None = None) -> list[Outcome]:
        """The whole circuit, and then it without each of its edges, or of `removed`, in turn."""
        return self._split(self.scorer.score_removals(edges, removed, self.neurons))

    def _score(self, circuits: Sequence[Kept]) -> CircuitScores:
        return self.scorer.score(circuits, self.neurons)


def judge_for(
    ablator: Ablator, level: str, per_head: bool = False, repeats: float | None = None
) -> Judge:
    """`per_head` gives each head of a group its own K and V inputs."""
    if level == "nodes":
        return NodeJudge(ablator, repeats)
    engine = ablator.engine
    require_edges(engine)
    return EdgeJudge(replace(ablator, engine=engine.ungrouped()) if per_head else ablator, repeats)


def covers_edges(engine: Engine) -> bool:
    return engine.name != "opaque" and not engine.adapter.uncovered_feature


def require_edges(engine: Engine) -> None:
    if engine.name == "opaque":
        raise InputError("the model has no attention heads or MLPs")
    if feature := engine.adapter.uncovered_feature:
        raise InputError(f"the model has {feature}, which edge circuits do not cover")


def engine_for(circuit: Circuit, engine: Engine) -> Engine:
    """The model with the inputs that the circuit's edges name."""
    return engine.ungrouped() if circuit.stored.per_head else engine


def require_fits(circuit: Circuit, engine: Engine) -> None:
    """Refuse a circuit that is not of this model, or that cannot be run in it."""
    if circuit.level == "nodes":
        engine.require_present(circuit.components)
    else:
        require_edges(engine)
        circuit.everywhere().edge_ids(EdgeGraph(engine_for(circuit, engine).sizes))
    engine.require_present(circuit.neurons)
