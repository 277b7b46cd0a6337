"""A whole circuit study: from a loaded study to its typed results."""

from dataclasses import replace
from functools import partial

from circuits.support.errors import InputError, Unavailable, first_line
from circuits.support.progress import Progress
from probes.explain import roles
from probes.explain.interchange import require_program
from probes.explain.pipeline import explain
from probes.graph.sites import Component
from probes.measures import behaviour
from probes.records import Skipped, or_skipped, ran
from probes.results.account import Account
from probes.results.circuit import (
    CircuitResult,
    FoundCircuit,
    KeptEdges,
    NoCircuit,
    NoCircuitResult,
    Searched,
    SearchProvenance,
)
from probes.results.study import Verdict
from probes.search.edges.pipeline import edge_halves, find_edge_circuit
from probes.search.nodes.pipeline import described, find_node_circuit
from probes.search.options import CircuitOptions, SearchOptions
from probes.search.trial import cutting_for
from probes.study import conditions
from probes.study.halves import Halves
from probes.study.judge import covers_edges, require_edges, require_fits
from probes.study.provenance import audit_of, provenance
from probes.study.study import Study


def require_searchable(study: Study, options: CircuitOptions) -> None:
    """Refuse a model or prompts on which no circuit can be sought."""
    if study.engine.name == "opaque":
        name = study.subject.name
        raise InputError(f"{name} is not a transformer, so it has no heads or MLPs to search")
    search = settled(study, options.search)
    halves_for(study, search)
    if not search.on_edges:
        if search.subspaces and isinstance(
            why := or_skipped(lambda: require_program(study.task)), Skipped
        ):
            raise InputError(f"--subspaces does not apply: {why.skipped}")
        return
    require_edges(study.engine)
    if (given := search.circuit_to_evaluate()) is not None:
        require_fits(given, study.engine)
        if given.places:
            study.paired.places_of_pairs.require(given.places)


def run_circuit(
    study: Study, options: CircuitOptions, command: str = "", progress: Progress | None = None
) -> CircuitResult | NoCircuitResult:
    progress = progress or Progress()
    study.announce, study.engine.on_progress = progress.detail, progress.update
    progress.step("behaviour", 0)
    does, column = behaviour.run(study), options.study.pair_file.group_by
    search = settled(study, options.search)
    options = replace(options, search=search)
    outcome = search_circuit(study, search, does.verdict, halves_for(study, search), progress)
    account, parts = None, None
    if isinstance(outcome, FoundCircuit):
        progress.step("explaining it", 0.85 * progress.rest)
        account = _explained(study, outcome, does.verdict)
        if not search.on_edges:
            outcome = described(study, search, outcome, ran(account), progress)
    if isinstance(outcome, FoundCircuit) and (members := _best_first(outcome)):
        progress.step("describing it", 0.7 * progress.rest)
        parts = or_skipped(lambda: roles.run(study, members))
    progress.step("writing the report", progress.rest)
    searched = Searched(
        run=SearchProvenance(**provenance(study, options, command).model_dump()),
        behaviour=does,
        audit=audit_of(study),
        conditions=conditions.run(study, column, {}) if column else None,
    )
    if isinstance(outcome, NoCircuit):
        return NoCircuitResult(**vars(searched), **vars(outcome))
    return CircuitResult(**vars(searched), **vars(outcome), explanation=account, roles=parts)


def search_circuit(
    study: Study, search: SearchOptions, verdict: Verdict, halves: Halves, progress: Progress
) -> FoundCircuit | NoCircuit:
    """Choose a circuit on one half and test it on the other. `search` must be settled."""
    outcome: FoundCircuit | NoCircuit
    try:
        if verdict == "fails" and search.evaluate is None:
            raise Unavailable("the model does not do the task")
        if search.on_edges:
            outcome = find_edge_circuit(study, search, halves, progress)
        else:
            outcome = find_node_circuit(study, search, verdict, halves, progress)
    except Unavailable as reason:
        outcome = NoCircuit(level="edges" if search.on_edges else "nodes", no_circuit=str(reason))
    if isinstance(outcome, NoCircuit):
        return outcome.model_copy(
            update={"split": halves.record(cutting_for(search).study_of(study))}
        )
    return outcome


def _explained(study: Study, found: FoundCircuit, verdict: Verdict) -> Account | Skipped:
    circuit, seen = found.as_circuit(), found.origin.seen
    measure = partial(or_skipped, partial(explain, study, circuit, seen, verdict))
    try:
        return study.journal.step("explanation", Account | Skipped, measure)
    except Exception as error:  # whatever went wrong, the circuit and its tests still stand
        return Skipped(skipped=f"it failed: {first_line(error)}")


def _best_first(found: FoundCircuit) -> list[Component]:
    """The circuit's heads and MLPs. Those that were not searched come last."""
    if isinstance(found.edges, KeptEdges):
        order = list(dict.fromkeys(end for edge in found.edges.named for end in edge.ends))
    else:
        order = sorted(found.search.order or (), key=(found.kept or []).__contains__)
    return [component for component in order if component in found.circuit]


def halves_for(study: Study, search: SearchOptions) -> Halves:
    """Of the examples that the search runs on. `search` must be settled."""
    study = cutting_for(search).study_of(study)
    if search.on_edges:
        return edge_halves(study, search)
    return Halves.at_random(study, search.ablation_method)


def settled(study: Study, search: SearchOptions) -> SearchOptions:
    return search.settled(covers_edges(study.engine), study.audit is not None)
