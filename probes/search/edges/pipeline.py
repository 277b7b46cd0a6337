"""Find a circuit of edges, or take one that is given, and test it on held-out examples."""

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from circuits.progress import Progress
from probes.graph.circuit import Circuit
from probes.graph.circuit_file import Origin
from probes.graph.edge_graph import EdgeIds
from probes.measures.findings import calibration
from probes.results.circuit import (
    Areas,
    Bar,
    FoundCircuit,
    FullPerformance,
    KeptEdges,
    NoCircuit,
    Proof,
    ScoredGraph,
    SearchRecord,
    SizedCircuit,
)
from probes.search.edges.areas import mib_areas
from probes.search.edges.effects import edge_effects
from probes.search.edges.ranking import Ranking
from probes.search.edges.search import Chosen, cut, search
from probes.search.edges.sizing import largest_size
from probes.search.exact import exact_circuit
from probes.search.options import SearchOptions
from probes.search.trial import Proposal, Trial
from probes.study.halves import Halves
from probes.study.judge import EdgeJudge
from probes.study.series import checkpoint_digest
from probes.study.study import Study
from probes.verification.states import every_state

MOST_CHOOSING = 256
"""A pretrained model's circuit is chosen on at most this many examples. All the rest test it."""
_CURVE_FACTORS = (1 / 8, 1 / 4, 1 / 2, 3 / 4, 3 / 2, 2, 4, 8)
_FEW_RANDOM_CIRCUITS = 3
"""For a circuit so large that each costs as much as the whole model."""


def edge_halves(study: Study, options: SearchOptions) -> Halves:
    """A given circuit is judged on every example that had no say in it."""
    method, given = options.ablation_method, options.circuit_to_evaluate()
    if given is not None and (len(given) or options.size):
        return Halves.for_stored(study, method, given.stored.origin.seen)
    halves = Halves.at_random(study, method, MOST_CHOOSING if study.subject.pretrained else None)
    # Every state has a say in an exact circuit, and any prompt may have had one in a ranking.
    return replace(halves, seen=None) if given is not None or options.exact else halves


def find_edge_circuit(
    study: Study, options: SearchOptions, halves: Halves, progress: Progress
) -> FoundCircuit | NoCircuit:
    """Raises `Unavailable` if there is nothing for a circuit to explain."""
    subject, bar, given = (
        study.subject,
        Bar(faithfulness=options.target),
        options.circuit_to_evaluate(),
    )
    progress.step("ablating everything", 0.04)
    states = every_state(study, options.ablation_method) if options.exact else None
    ablator = study.ablator(options.ablation_method)
    if states is not None:
        ablator = replace(ablator, replacement=states.replacement, references=states.references)
    trial = Trial(study, ablator, halves, "edges", given is not None and given.stored.per_head)
    judge = cast(EdgeJudge, trial.judge)

    chooser = cast(EdgeJudge, trial.chooser(repeats=0)) if halves.choosing else judge
    if given is None:
        chooser.require_something_at_stake()
        progress.step("searching", 0.05 if options.exact else 0.62)
        method, rng = options.method or "learned", study.rng("edges")
        chosen = search(chooser, method, options.size, bar, rng, progress, study.journal)
    else:
        chosen = _from_given(chooser, given, options.size, bar)
    when_chosen, chosen_on, proof = None, 0, None
    if states is not None:  # every state has a say
        make_exact = partial(exact_circuit, states, chosen, study.rng("exact"), progress)
        chosen, proof = study.journal.step("making it exact", tuple[Chosen, Proof], make_exact)
    elif halves.choosing and chosen.edges is not None:
        (when_chosen,), chosen_on = chooser.performances([chosen.edges]), len(chooser.ablator.units)
    del chooser  # and with it the activations that it keeps

    def areas() -> Areas | None:
        if given is None:
            return None
        progress.step("MIB's areas", 0.3)
        kept = judge.graph.edges(chosen.ranking.edges if chosen.scores is None else ())
        return study.journal.step(
            "areas", Areas, lambda: mib_areas(judge.ablator, given.stored.graph, kept)
        )

    progress.step("testing it", 0.12 if given is None else 0.3)
    if chosen.edges is None:
        return _none_suffices(judge, chosen.ranking, bar).model_copy(update={"areas": areas()})
    if not len(chosen.edges):
        reason = f"the best edges form no path within --size {options.size}"
        return NoCircuit(level="edges", no_circuit=reason, areas=areas())
    evaluation, of_ranking = trial.evaluate(_proposal(judge, chosen.edges, chosen)), areas()
    progress.step("each edge's effect", 0.2 if given is None else 0.34)
    kept = study.journal.step("edge effects", KeptEdges, partial(edge_effects, judge, chosen.edges))

    weights = checkpoint_digest(subject.model)
    origin = Origin.of(subject.name, weights, halves.seen) if given is None else given.stored.origin
    named = {f"edges/{ablator.method}": [edge.name for edge in kept.named]}
    scores = None if chosen.scores is None else [float(f"{x:.6g}") for x in chosen.scores]
    return FoundCircuit(
        level="edges",
        circuit=Circuit(kept.named).components,
        **vars(evaluation),
        areas=of_ranking,
        search=SearchRecord(
            method=options.method,
            examples=chosen_on,
            held_out_examples=len(judge.ablator.units),
            references=ablator.references,
            bar=bar,
            meets_bar=bar.is_met(FullPerformance(**vars(evaluation.alone))),
            when_chosen=when_chosen,
            found_in=None if given is None else origin.model,
            same_weights=None if given is None else origin.same_weights(weights),
        ),
        origin=origin,
        per_head=judge.graph.sizes != study.sizes or None,
        edges=kept,
        exact=proof,
        calibration=calibration(named, subject.expected) if subject.expected else None,
        graph=ScoredGraph(sizes=judge.graph.sizes, scores=scores),
    )


def _from_given(judge: EdgeJudge, given: Circuit, size: int | None, bar: Bar) -> Chosen:
    """The judge measures nothing for a circuit that keeps some edges, or is cut to a size."""
    graph, file = judge.graph, given.stored.graph
    edges, scores = judge.kept_by(given), file.by_edge(graph) if file else None
    ranking = Ranking(edges) if scores is None else Ranking.of_file(scores, edges)
    if len(edges) and size is None:
        return Chosen(ranking.edges[np.isin(ranking.edges, edges)], ranking, scores)
    if file and (of_nodes := file.by_node(graph)) is not None:
        ranking = Ranking.of_nodes(graph, np.abs(of_nodes))
    ranking = ranking.only(file.audible(graph, ranking.edges)) if file else ranking
    return Chosen(cut(judge, ranking, size, bar), ranking, scores)


def _proposal(judge: EdgeJudge, edges: EdgeIds, chosen: Chosen) -> Proposal:
    sizes = {round(len(edges) * factor) for factor in _CURVE_FACTORS}
    small = {size for size in sizes if size <= len(edges)}
    larger = _distinct_cuts(judge, chosen.for_larger or chosen.ranking, sizes - small)
    others = [
        each for each in _distinct_cuts(judge, chosen.ranking, small) if len(each) < len(edges)
    ]
    proposal = Proposal(edges, others + [each for each in larger if len(each) > len(edges)])
    if len(edges) > largest_size(len(judge.graph)):
        return replace(proposal, random_circuits=_FEW_RANDOM_CIRCUITS)
    return proposal


def _distinct_cuts(judge: EdgeJudge, ranking: Ranking, sizes: set[int]) -> list[EdgeIds]:
    circuits = (ranking.circuit(judge.runner, size) for size in sorted(sizes))
    return list({len(each): each for each in circuits if len(each)}.values())


def _none_suffices(judge: EdgeJudge, ranking: Ranking, bar: Bar) -> NoCircuit:
    """With what the sizes up to the largest do reach."""
    most = largest_size(len(judge.graph))
    circuits = _distinct_cuts(judge, ranking, {most >> halvings for halvings in range(7)})
    reached = dict(zip(map(len, circuits), judge.performances(circuits), strict=True))
    curve = [SizedCircuit(**vars(found), size=size) for size, found in reached.items()]
    reason = (
        f"none was found that surely removes {bar.kl_removed:.0%} of the KL divergence with a "
        f"faithfulness between {bar.faithfulness:g} and {2 - bar.faithfulness:g}"
    )
    for size, found in [*reached.items()][-1:]:
        reason += (
            f" (at a size of {size:,}, it removes {found.kl_removed.mean:.0%} with a "
            f"faithfulness of {found.faithfulness.mean:.2f}); give --size for the best of one size"
        )
    return NoCircuit(level="edges", no_circuit=reason, curve=curve)
