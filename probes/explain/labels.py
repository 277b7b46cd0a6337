"""What the other probes found for each of a circuit's components."""

from collections.abc import Sequence

from probes.graph.sites import Component
from probes.measures import diagonal, truth_table
from probes.records import or_skipped, ran
from probes.results.explanations import Interchange, NodeLabel, SharpestOffset
from probes.study.study import Study


def node_labels(
    study: Study, circuit: Sequence[Component], interchange: Interchange | None
) -> dict[Component, NodeLabel]:
    study.announce("attention", 0.3)
    attention = ran(or_skipped(lambda: diagonal.run(study)))
    tables = ran(or_skipped(lambda: truth_table.run(study)))
    located = interchange.variables if interchange else {}

    def label(component: Component) -> NodeLabel:
        held = [k for k, found in located.items() if found.holds and component in found.site]
        if component.kind == "mlp" and tables:
            mlp = tables.mlps[component]
            return NodeLabel(
                variables=held, computes=mlp.computes, readable=mlp.readable, receives=mlp.receives
            )
        if component.kind == "head" and attention:
            profile = attention.offset_profile.scored_queries.components[component]
            return NodeLabel(
                variables=held,
                offset=SharpestOffset(tokens_back=profile.index(max(profile)), mass=max(profile)),
                sink=component in attention.sinks,
                sources=(attention.components or {}).get(component),
            )
        return NodeLabel(variables=held)

    return {component: label(component) for component in circuit}
