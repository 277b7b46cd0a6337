"""A whole circuit study: from a prepared study to its typed results."""

from dataclasses import dataclass, replace
from typing import Any

from circuits.errors import InputError, Unavailable
from circuits.progress import Progress
from probes.core.graph import Component, Edge
from probes.core.records import IfAny, Inline, Skipped, or_skipped
from probes.discovery.edges.pipeline import (
    EdgeCircuit,
    NoEdgeCircuit,
    edge_halves,
    find_edge_circuit,
    require_edge_search,
)
from probes.discovery.halves import Halves
from probes.discovery.nodes.pipeline import NodeCircuit, find_node_circuit
from probes.discovery.options import CircuitOptions
from probes.measures import behaviour, conditions, roles
from probes.measures.conditions import ByCondition
from probes.measures.preparation import Prepared, Provenance
from probes.measures.roles import Role


@dataclass(frozen=True)
class NoCircuit:
    reason: str

    def to_record(self) -> dict[str, Any]:
        parts = ("faithfulness", "edges", "attribution", "interchange", "formation")
        return {"circuit": [], "no_circuit": self.reason} | dict.fromkeys(
            parts, Skipped(self.reason)
        )


Outcome = NodeCircuit | NoCircuit | EdgeCircuit | NoEdgeCircuit


@dataclass(frozen=True, kw_only=True)
class CircuitResult:
    run: Provenance
    behaviour: behaviour.Behaviour
    audit: IfAny[dict[str, Any]] = None
    conditions: IfAny[ByCondition] = None
    outcome: Inline[Outcome]
    roles: IfAny[dict[str, Role] | Skipped] = None


def require_searchable(prepared: Prepared, options: CircuitOptions) -> None:
    """Refuse a model or prompts on which no circuit can be sought."""
    name, study = prepared.subject.name, prepared.study
    if study.engine.name == "opaque":
        raise InputError(f"{name} is not a transformer, so it has no heads or MLPs to search")
    search = _settled(prepared, options).search
    if search.on_edges:
        require_edge_search(study, search)
        edge_halves(prepared, search)
    else:
        Halves.at_random(study, search.ablation_method)


def run_circuit(
    prepared: Prepared, options: CircuitOptions, command: str = "", progress: Progress | None = None
) -> CircuitResult:
    study, progress = prepared.study, progress or Progress()
    study.announce, study.engine.on_progress = progress.detail, progress.update
    progress.step("behaviour", 0.01)
    does, column = behaviour.run(study), options.study.pair_file.group_by
    options = _settled(prepared, options)
    search = options.search
    outcome: Outcome
    try:
        if does.verdict == "fails" and not search.evaluate:
            raise Unavailable("the model does not do the task")
        if search.on_edges:
            outcome = find_edge_circuit(prepared, search, progress)
        else:
            outcome = find_node_circuit(prepared, search, does, progress)
    except Unavailable as reason:
        outcome = NoEdgeCircuit(str(reason), []) if search.on_edges else NoCircuit(str(reason))
    members = _best_first(outcome)
    progress.step("describing it", 0)
    described = or_skipped(lambda: roles.run(study, members)) if members else None
    progress.step("writing the report", 0)
    return CircuitResult(
        run=prepared.provenance(options, command),
        behaviour=does,
        audit=prepared.audit,
        conditions=conditions.run(study, column, {}) if column else None,
        outcome=outcome,
        roles=described,
    )


def _best_first(outcome: Outcome) -> list[Component]:
    """The circuit's heads and MLPs."""
    if isinstance(outcome, NodeCircuit):
        return [c for c in outcome.search.order if c in outcome.found] + outcome.kept
    if isinstance(outcome, EdgeCircuit):
        edges = map(Edge.parse, outcome.edges.named)
        ends = dict.fromkeys(end for edge in edges for end in (edge.sender, edge.receiver))
        return [end for end in ends if end is not None and end in outcome.circuit]
    return []


def _settled(prepared: Prepared, options: CircuitOptions) -> CircuitOptions:
    return replace(options, search=options.search.settled(on_pairs=prepared.audit is not None))
