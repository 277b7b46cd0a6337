"""Find a circuit of edges, or take one from a file, and test it on held-out examples."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from circuits.models.sizes import Sizes
from circuits.progress import Progress
from probes.core.circuit_file import SavedCircuit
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
from probes.discovery.halves import split_rows
from probes.discovery.options import SearchOptions
from probes.discovery.other_ablation import USUAL_ABLATIONS, UnderAblation, held_out_ablator
from probes.measures.ablator import Ablator
from probes.measures.conditions import Compared, Conditions
from probes.measures.edge_ablation import edge_sites, require_edges, require_edges_of
from probes.measures.findings import Calibration, calibration
from probes.measures.preparation import Prepared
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
    resamples: int
    bar: Bar
    meets_bar: bool
    """On the held-out examples."""
    when_chosen: IfAny[Performance] = None
    """On the examples that chose the circuit."""
    found_in: IfAny[str] = None
    """The model that a circuit's file names."""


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
    choosing, held_out = _split(study, ablator, prepared.subject.pretrained)
    choice, when_chosen = _choose(study, ablator.of_rows(choosing), options, saved, progress)
    proof = None
    if states is not None:
        make_exact = partial(exact_circuit, states, choice, study.rng("exact"), progress)
        choice, proof = study.journal.step("making it exact", make_exact)
        when_chosen = None  # every state had a say

    progress.step("testing it", 0.12 if saved is None else 0.3)
    judge = Judge(ablator.of_rows(held_out), _REPEATS)

    def areas_of_file() -> Areas | None:
        if saved is None:
            return None
        progress.step("MIB's areas", 0.3)
        return study.journal.step("areas", lambda: mib_areas(judge, choice))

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
        under = partial(_under, study, other, choice.edges, ablator.of_rows(choosing), held_out)
        by_ablation[other] = study.journal.step(f"{other} ablation", partial(or_skipped, under))
    areas = areas_of_file()
    progress.step("each edge's effect", 0.2 if saved is None else 0.34)
    kept = study.journal.step("edge effects", lambda: edge_effects(judge, choice))
    expected = prepared.subject.expected
    named = {f"edges/{ablator.method}": kept.named}
    scores = None if choice.scores is None else [float(f"{x:.6g}") for x in choice.scores]
    return EdgeCircuit(
        circuit=Circuit.of_edges(graph.edges(choice.edges)).components,
        evaluation=evaluation,
        by_ablation=by_ablation,
        faithfulness_by_condition=_by_condition(study, judge, held_out, evaluation),
        areas=areas,
        search=SearchRecord(
            method=options.method,
            examples=len(ablator.of_rows(choosing).units) if when_chosen else 0,
            held_out_examples=len(judge.ablator.units),
            references=ablator.references,
            resamples=choice.resamples,
            bar=bar,
            meets_bar=bar.is_met(evaluation.alone),
            when_chosen=when_chosen,
            found_in=saved.model if saved else None,
        ),
        edges=kept,
        exact=proof,
        calibration=calibration(named, expected) if expected else None,
        graph=ScoredGraph(graph.sizes, scores),
    )


def _split(study: Study, ablator: Ablator, pretrained: bool) -> tuple[list[int], list[int]]:
    return split_rows(study, ablator.examples, MOST_CHOOSING if pretrained else None)


def _choose(
    study: Study,
    ablator: Ablator,
    options: SearchOptions,
    saved: SavedCircuit | None,
    progress: Progress,
) -> tuple[Choice, Performance | None]:
    """Also how the circuit does on these examples, if they had a say in it."""
    judge, bar = Judge(ablator), Bar(options.target)
    if saved is None:
        judge.performance(judge.empty)  # stops here if there is nothing to explain
        progress.step("searching", 0.05 if options.exact else 0.62)
        method, rng = options.method or "learned", study.rng("edges")
        choice = search(judge, method, options.size, bar, rng, progress, study.journal)
    else:
        graph = judge.runner.graph
        edges, scores = saved.edge_ids(graph, "--evaluate"), saved.edge_scores(graph)
        ranking = Ranking(edges) if scores is None else Ranking.of_file(scores, edges)
        if len(edges) and options.size is None:
            edges = ranking.edges[np.isin(ranking.edges, edges)]
            return Choice(edges, ranking, scores), None
        choice = Choice(cut(judge, ranking, options.size, bar), ranking, scores)
        if options.size is not None:
            return choice, None
    return choice, None if choice.edges is None else judge.performances([choice.edges])[0]


def _under(
    study: Study, method: str, edges: EdgeIds, choosing: Ablator, held_out: list[int]
) -> UnderAblation[Performance]:
    sites = edge_sites(study.engine)
    judge = Judge(held_out_ablator(study, method, sites, choosing.examples, held_out), _REPEATS)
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
