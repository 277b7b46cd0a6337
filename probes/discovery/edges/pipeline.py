"""Find a circuit of edges, or take one from a file, and test it on held-out examples."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from circuits.models.sizes import Sizes
from circuits.progress import Progress
from probes.core.circuit_file import Origin, SavedCircuit
from probes.core.edge_graph import EdgeIds
from probes.core.graph import Circuit, Component
from probes.core.records import IfAny, Inline, Skipped, or_skipped
from probes.discovery.edges.areas import Areas, mib_areas
from probes.discovery.edges.effects import KeptEdges, edge_effects
from probes.discovery.edges.evaluation import Evaluation, SizedCircuit, curve_to_the_limit, evaluate
from probes.discovery.edges.judging import Judge, Performance
from probes.discovery.edges.ranking import Ranking
from probes.discovery.edges.search import Choice, cut, search
from probes.discovery.edges.sizing import Bar
from probes.discovery.exact import Proof, exact_circuit
from probes.discovery.halves import Halves, Split, choosing_ablator
from probes.discovery.options import SearchOptions
from probes.discovery.other_ablation import USUAL_ABLATIONS, UnderAblation, held_out_ablator
from probes.engine import Engine
from probes.measures.ablator import Ablator
from probes.measures.conditions import Compared, Conditions
from probes.measures.edge_ablation import edge_sites, engine_for, require_edges, require_edges_of
from probes.measures.findings import Calibration, calibration
from probes.measures.preparation import Prepared
from probes.measures.series import checkpoint_digest
from probes.measures.study import Study
from probes.verification.states import every_state

MOST_CHOOSING = 256
"""A pretrained model's circuit is chosen on at most this many examples. All the rest test it."""
_REPEATS = 0.5


@dataclass(frozen=True)
class SearchRecord:
    method: str | None
    """None for a circuit from a file."""
    examples: int
    held_out_examples: int
    references: int
    bar: Bar
    meets_bar: bool
    """On the held-out examples."""
    when_chosen: IfAny[Performance] = None
    """On the examples that chose the circuit."""
    found_in: IfAny[str] = None
    """The model that a circuit's file names."""
    same_weights: IfAny[bool] = None
    """Whether that model is this one, if the file has a digest of its weights."""


@dataclass(frozen=True)
class ScoredGraph:
    """What `mib.json` is written from."""

    sizes: Sizes
    scores: list[float] | None
    """For each edge, in the order of `EdgeGraph`."""


@dataclass(frozen=True, kw_only=True)
class EdgeCircuit:
    level: str = "edges"
    circuit: tuple[Component, ...]
    """The heads and MLPs that the edges join."""
    evaluation: Inline[Evaluation]
    by_ablation: dict[str, UnderAblation[Performance] | Skipped]
    faithfulness_by_condition: IfAny[Compared | Skipped] = None
    areas: IfAny[Areas] = None
    search: SearchRecord
    split: Split
    origin: Origin
    per_head: IfAny[bool] = None
    """Set if, under grouped queries, an edge into K or V reaches one head alone."""
    edges: KeptEdges
    exact: IfAny[Proof] = None
    calibration: IfAny[Calibration] = None
    graph: ScoredGraph


@dataclass(frozen=True)
class NoEdgeCircuit:
    reason: str
    curve: list[SizedCircuit]
    """What some sizes reach on held-out examples, if a search was made."""
    areas: Areas | None = None
    """A file's ranking has them even if no circuit can be cut from it."""

    def to_record(self) -> dict[str, Any]:
        parts = ("faithfulness", "kl_removed", "agreement", "edges")
        record = {"level": "edges", "circuit": [], "no_circuit": self.reason, "curve": self.curve}
        areas = {} if self.areas is None else {"areas": self.areas}
        return record | dict.fromkeys(parts, Skipped(self.reason)) | areas


def require_edge_search(study: Study, options: SearchOptions) -> None:
    if saved := options.circuit_to_evaluate():
        require_edges_of(saved, study.engine, "--evaluate")
    else:
        require_edges(study.engine, "--level edges")


def edge_halves(prepared: Prepared, options: SearchOptions) -> Halves:
    """A stored circuit is judged on every example that had no say in it."""
    study, method, saved = prepared.study, options.ablation_method, options.circuit_to_evaluate()
    if saved and (saved.components or saved.edges or options.size):
        return Halves.for_stored(study, method, saved.origin.seen)
    halves = Halves.at_random(study, method, MOST_CHOOSING if prepared.subject.pretrained else None)
    # Every state has a say in an exact circuit, and any prompt may have had one in a ranking.
    return replace(halves, seen=None) if saved or options.exact else halves


def find_edge_circuit(
    prepared: Prepared, options: SearchOptions, progress: Progress
) -> EdgeCircuit | NoEdgeCircuit:
    """Raises `Unavailable` if there is nothing for a circuit to explain."""
    study, bar, saved = prepared.study, Bar(options.target), options.circuit_to_evaluate()
    progress.step("ablating everything", 0.04)
    states = every_state(prepared, options.ablation_method) if options.exact else None
    ablator = Ablator.for_study(study, options.ablation_method, edge_sites(study.engine))
    if states is not None:
        ablator = replace(ablator, replacement=states.replacement, references=states.references)
    halves, engine = edge_halves(prepared, options), engine_for(saved, study.engine)
    judge, choosing = Judge(replace(ablator.of_rows(halves.judged), engine=engine), _REPEATS), None
    if halves.choosing:
        own = choosing_ablator(study, ablator, halves.choosing, edge_sites(study.engine))
        choosing = Judge(replace(own, engine=engine))
    choice = _choose(study, choosing or judge, options, saved, progress)
    when_chosen = None
    if choosing and choice.edges is not None:
        (when_chosen,) = choosing.performances([choice.edges])
    chosen_on = len(choosing.ablator.units) if choosing and states is None else 0
    del choosing  # and with it the activations that it keeps
    proof = None
    if states is not None:
        make_exact = partial(exact_circuit, states, choice, study.rng("exact"), progress)
        choice, proof = study.journal.step("making it exact", make_exact)
        when_chosen = None  # every state had a say

    progress.step("testing it", 0.12 if saved is None else 0.3)

    def areas_of_file() -> Areas | None:
        if saved is None:
            return None
        progress.step("MIB's areas", 0.3)
        kept = judge.runner.graph.edges(choice.ranking.edges if choice.scores is None else ())
        return study.journal.step("areas", lambda: mib_areas(judge.ablator, saved, kept))

    if choice.edges is None:
        none = _none_suffices(bar, curve_to_the_limit(judge, choice.ranking))
        return replace(none, areas=areas_of_file())
    if not len(choice.edges):
        reason = f"the best edges form no path within --size {options.size}"
        return NoEdgeCircuit(reason, [], areas_of_file())
    encoding, graph = study.task.encoding, judge.runner.graph
    test = partial(evaluate, judge, choice, encoding, study.rng("random"))
    evaluation = study.journal.step("testing it", test)
    by_ablation: dict[str, UnderAblation[Performance] | Skipped] = {
        ablator.method: UnderAblation(
            len(judge.ablator.units), evaluation.alone, evaluation.removed
        )
    }
    for other in (each for each in USUAL_ABLATIONS if each != ablator.method):
        under = partial(_under, study, other, engine, choice.edges, halves)
        by_ablation[other] = study.journal.step(f"{other} ablation", partial(or_skipped, under))
    areas = areas_of_file()
    progress.step("each edge's effect", 0.2 if saved is None else 0.34)
    kept = study.journal.step("edge effects", lambda: edge_effects(judge, choice))
    expected, weights = prepared.subject.expected, checkpoint_digest(prepared.subject.model)
    named = {f"edges/{ablator.method}": kept.named}
    scores = None if choice.scores is None else [float(f"{x:.6g}") for x in choice.scores]
    return EdgeCircuit(
        circuit=Circuit.of_edges(graph.edges(choice.edges)).components,
        evaluation=evaluation,
        by_ablation=by_ablation,
        faithfulness_by_condition=_by_condition(study, judge, halves.judged, evaluation),
        areas=areas,
        search=SearchRecord(
            method=options.method,
            examples=chosen_on,
            held_out_examples=len(judge.ablator.units),
            references=ablator.references,
            bar=bar,
            meets_bar=bar.is_met(evaluation.alone),
            when_chosen=when_chosen,
            found_in=saved.origin.model if saved else None,
            same_weights=saved.origin.same_weights(weights) if saved else None,
        ),
        split=halves.record(study),
        origin=saved.origin if saved else Origin.of(prepared.subject.name, weights, halves.seen),
        per_head=engine is not study.engine or None,
        edges=kept,
        exact=proof,
        calibration=calibration(named, expected) if expected else None,
        graph=ScoredGraph(graph.sizes, scores),
    )


def _choose(
    study: Study,
    judge: Judge,
    options: SearchOptions,
    saved: SavedCircuit | None,
    progress: Progress,
) -> Choice:
    """The judge measures nothing for a file that keeps some edges, or that is cut to a size."""
    bar, graph = Bar(options.target), judge.runner.graph
    if saved is None:
        judge.performance(judge.empty)  # stops here if there is nothing to explain
        progress.step("searching", 0.05 if options.exact else 0.62)
        method, rng = options.method or "learned", study.rng("edges")
        return search(judge, method, options.size, bar, rng, progress, study.journal)
    edges, scores = saved.edge_ids(graph, "--evaluate"), saved.edge_scores(graph)
    ranking = Ranking(edges) if scores is None else Ranking.of_file(scores, edges)
    keeps_some = len(edges) and options.size is None
    if (of_nodes := saved.node_scores(graph)) is not None and not keeps_some:
        ranking = Ranking.of_nodes(graph, np.abs(of_nodes))
    if keeps_some:
        return Choice(ranking.edges[np.isin(ranking.edges, edges)], ranking, scores)
    return Choice(cut(judge, ranking, options.size, bar), ranking, scores)


def _under(
    study: Study, method: str, engine: Engine, edges: EdgeIds, halves: Halves
) -> UnderAblation[Performance]:
    ablator = held_out_ablator(study, method, edge_sites(study.engine), halves)
    judge = Judge(replace(ablator, engine=engine), _REPEATS)
    alone, removed = judge.performances([edges, np.delete(judge.runner.graph.every_edge, edges)])
    return UnderAblation(len(judge.ablator.units), alone, removed)


def _none_suffices(bar: Bar, curve: list[SizedCircuit]) -> NoEdgeCircuit:
    reason = (
        f"none was found that surely removes {bar.kl_removed:.0%} of the KL divergence with a "
        f"faithfulness between {bar.faithfulness:g} and {2 - bar.faithfulness:g}"
    )
    for point in curve[-1:]:
        found = point.performance
        reason += (
            f" ({point.size:,} edges remove {found.kl_removed.mean:.0%} with a faithfulness of "
            f"{found.faithfulness.mean:.2f}); give --size to get the best of one size"
        )
    return NoEdgeCircuit(reason, curve)


def _by_condition(
    study: Study, judge: Judge, rows: list[int], evaluation: Evaluation
) -> Compared | Skipped | None:
    if not (labels := study.task.conditions(study.count)):
        return None
    conditions = Conditions([labels[row] for row in rows], baseline=labels[0])
    gained = evaluation.outcome.metric - judge.empty.metric
    return or_skipped(lambda: conditions.compare_ratios(gained, judge.at_stake))
