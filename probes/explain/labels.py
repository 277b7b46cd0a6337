"""What the other probes found for each of a circuit's components."""

from collections.abc import Sequence
from dataclasses import dataclass

from probes.explain.interchange import Interchange
from probes.graph.sites import Component
from probes.measures import diagonal, truth_table
from probes.measures.findings import Judged, ran
from probes.records import IfAny, or_skipped
from probes.study.study import Study


@dataclass(frozen=True)
class SharpestOffset:
    tokens_back: int
    mass: float


@dataclass(frozen=True)
class NodeLabel:
    variables: list[str]
    """The program's variables that it holds, by interchange interventions."""
    offset: IfAny[SharpestOffset] = None
    sink: IfAny[bool] = None
    sources: IfAny[Judged] = None
    computes: IfAny[list[str]] = None
    readable: IfAny[list[str]] = None
    receives: IfAny[list[str]] = None


def node_labels(
    study: Study, circuit: Sequence[Component], interchange: Interchange | None
) -> dict[str, NodeLabel]:
    study.announce("attention", 0.3)
    attention = ran(or_skipped(lambda: diagonal.run(study)))
    tables = ran(or_skipped(lambda: truth_table.run(study)))
    located = interchange.variables if interchange else {}

    def label(component: Component) -> NodeLabel:
        name = component.name
        held = [k for k, found in located.items() if found.holds and component in found.members]
        if component.kind == "mlp" and tables:
            mlp = tables.mlps[name]
            return NodeLabel(
                held, computes=mlp.computes, readable=mlp.readable, receives=mlp.receives
            )
        if component.kind == "head" and attention:
            profile = attention.offset_profile["scored_queries"].components[name]
            sharpest = SharpestOffset(int(profile.argmax()), float(profile.max()))
            found = (attention.components or {}).get(name)
            sources = Judged(found.mass, found.named) if found else None
            return NodeLabel(held, sharpest, name in attention.sinks, sources)
        return NodeLabel(held)

    return {component.name: label(component) for component in circuit}
