"""One model's circuit of heads and MLPs, with a control for how far the search repeats itself."""

from dataclasses import dataclass
from math import copysign

from circuits.errors import InputError, Unavailable
from probes.core.effects import EffectTable
from probes.core.graph import EMBEDDING, Component, Edge
from probes.core.journal import Journal
from probes.core.records import IfAny, Inline, Unrecorded
from probes.core.statistics import Estimate
from probes.discovery.halves import Halves, choosing_ablator
from probes.discovery.nodes.scoring import CircuitScorer, Performance
from probes.discovery.nodes.search import Search
from probes.discovery.nodes.wiring import path_patching
from probes.measures.ablator import Ablator
from probes.measures.preparation import Prepared
from probes.measures.verdicts import Verdict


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
    edge_sizes: Unrecorded[dict[str, Estimate]]
    """Of every edge among the members, in units of the smallest effect worth naming."""


def run(prepared: Prepared, verdict: Verdict, method: str, target: float) -> FoundCircuit:
    study, pretrained = prepared.study, prepared.subject.pretrained
    if study.engine.name == "opaque":
        raise Unavailable("the model is not a transformer")
    if verdict == "fails":
        raise Unavailable("the model does not do the task")
    components = study.engine.components
    sites = {c.site for c in (EMBEDDING, *components)}
    ablator = Ablator.for_study(study, method, sites)
    try:
        split = Halves.at_random(study, method)
    except InputError as error:  # the rest of the comparison needs no halves
        raise Unavailable(str(error)) from error
    choosing = choosing_ablator(study, ablator, split.choosing, sites)
    halves = [CircuitScorer(choosing), CircuitScorer(ablator.of_rows(split.judged))]
    if not all(half.can_judge for half in halves):
        raise Unavailable("ablating every head and MLP has no significant cost on these examples")

    kept = [c for c in components if pretrained and c.kind == "mlp"]
    first, second = (
        Search(half, target, verdict == "solves" and half.intact.right.mean > 0, kept).run(journal)
        for half, journal in zip(halves, (study.journal, Journal()), strict=True)
    )
    testing, circuit = halves[1], sorted(first.circuit)
    sizes = study.engine.sizes
    # A key that several heads share would belong to no one role.
    wired = not pretrained and sizes.groups == sizes.heads
    table = path_patching(testing, circuit).effects if wired else None
    return FoundCircuit(
        members=sorted(first.found),
        kept_mlps=bool(kept),
        held_out_examples=len(testing.ablator.units),
        alone=testing.performances([circuit])[0],
        on_other_half=sorted(second.found),
        edges=None if table is None else [*map(Edge.parse, table.named)],
        edge_sizes={} if table is None else _sizes(table),
    )


def scaled(estimate: Estimate, factor: float) -> Estimate:
    low, high = sorted((factor * estimate.low, factor * estimate.high))
    return Estimate(factor * estimate.mean, low, high)


def _sizes(table: EffectTable) -> dict[str, Estimate]:
    return {
        name: scaled(effect.estimate, copysign(1 / table.threshold, effect.estimate.mean))
        for name, effect in table.items()
    }
