"""One model's circuit of heads and MLPs, with a control for how far the search repeats itself."""

from dataclasses import dataclass
from math import copysign

from circuits.errors import InputError, Unavailable
from probes.comparison.records import IfAny, Inline, Unrecorded
from probes.graph.circuit import Circuit
from probes.graph.sites import Component, Edge
from probes.results.circuit import PatchedPaths, Performance
from probes.results.study import Verdict
from probes.search.nodes.search import Elimination
from probes.search.nodes.wiring import path_patching
from probes.search.trial import Trial
from probes.stats.estimates import Estimate
from probes.study.halves import Halves
from probes.study.journal import Journal
from probes.study.study import Study


@dataclass(frozen=True)
class FoundCircuit:
    members: list[Component]
    """Without the MLPs that a pretrained model keeps unsearched."""
    kept_mlps: bool
    held_out_examples: int
    alone: Inline[Performance]
    on_other_half: list[Component]
    """What the same search finds on the held-out examples. Differences between two models mean
    little unless they are larger than that between this and `members`."""
    edges: IfAny[list[Edge]]
    """Those that path patching names, in a small model."""
    edge_sizes: Unrecorded[dict[Edge, Estimate]]
    """Of every edge among the members, in units of the smallest effect worth naming."""


def run(study: Study, verdict: Verdict, method: str, target: float) -> FoundCircuit:
    pretrained = study.subject.pretrained
    if study.engine.name == "opaque":
        raise Unavailable("the model is not a transformer")
    if verdict == "fails":
        raise Unavailable("the model does not do the task")
    components = study.engine.components
    try:
        split = Halves.at_random(study, method)
    except InputError as error:  # the rest of the comparison needs no halves
        raise Unavailable(str(error)) from error
    trial = Trial(study, study.ablator(method), split, "nodes")
    halves = [trial.chooser(), trial.judge]
    for half in halves:
        half.require_something_at_stake()

    kept = [c for c in components if pretrained and c.kind == "mlp"]
    first, second = (
        Elimination(half, target, verdict == "solves", kept).run(journal)
        for half, journal in zip(halves, (study.journal, Journal()), strict=True)
    )
    testing, circuit = halves[1], sorted(first.circuit)
    sizes = study.engine.sizes
    # A key that several heads share would belong to no one role.
    wired = not pretrained and sizes.groups == sizes.heads
    table = path_patching(testing, circuit) if wired else None
    return FoundCircuit(
        members=sorted(first.found),
        kept_mlps=bool(kept),
        held_out_examples=len(testing.ablator.units),
        alone=testing.performances([testing.kept_by(Circuit(circuit))])[0],
        on_other_half=sorted(second.found),
        edges=None if table is None else table.named,
        edge_sizes={} if table is None else _sizes(table),
    )


def scaled(estimate: Estimate, factor: float) -> Estimate:
    low, high = sorted((factor * estimate.low, factor * estimate.high))
    return Estimate(mean=factor * estimate.mean, low=low, high=high)


def _sizes(table: PatchedPaths) -> dict[Edge, Estimate]:
    return {
        name: scaled(effect, copysign(1 / table.threshold, effect.mean))
        for name, effect in table.effects.items()
    }
