"""Find a circuit of edges, or take one that is given, and test it on held-out examples."""

from dataclasses import replace
from functools import partial

import numpy as np

from circuits.support.progress import Progress
from circuits.tasks.examples import Example
from probes.graph.circuit import Circuit
from probes.graph.circuit_file import Origin
from probes.graph.edge_graph import EdgeGraph, EdgeIds
from probes.graph.places import other_orders, place_of_each_token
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
)
from probes.search.edges.areas import mib_areas
from probes.search.edges.costs import Costs, seconds_for_a_row
from probes.search.edges.effects import edge_effects
from probes.search.edges.mask import EdgeScores
from probes.search.edges.ranking import Ranking
from probes.search.edges.search import Chosen, Search
from probes.search.edges.sizing import cut, largest_size
from probes.search.exact import SHARE_OF_EXACT, exact_circuit
from probes.search.options import SearchOptions
from probes.search.trial import Proposal, Trial, cutting_for
from probes.study.halves import Halves
from probes.study.judge import EdgeJudge
from probes.study.panel import Panel
from probes.study.series import checkpoint_digest
from probes.study.study import Study
from probes.verification.states import every_state

MOST_CHOOSING = 256
"""A pretrained model's circuit is chosen on at most this many examples. All the rest test it."""
_SIZING_EXAMPLES = 32, 64
"""Where circuits are dear to run, a third of those, within this range, propose and count edges."""
_KL_REMOVED_UNDER_ONE = 0.95
"""Whole edges under a single ablation have an easier task, and so a higher bar."""
_CURVE_FACTORS = (1 / 8, 1 / 4, 1 / 2, 3 / 4, 3 / 2, 2, 4, 8)
_SHARE_OF_AREAS = 0.3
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
    subject, given, cutting = study.subject, options.circuit_to_evaluate(), cutting_for(options)
    has_areas = given is not None and not (given.places or given.neurons)
    bar = Bar(kl_removed=options.target)
    if cutting.is_simple:
        bar = Bar(kl_removed=_KL_REMOVED_UNDER_ONE, faithfulness=options.target)
    progress.step("ablating everything", 0)
    states, fixed = None, None
    if options.exact:
        states, drawn = every_state(study, options.ablation[0]), study.ablator(options.ablation[0])
        fixed = replace(drawn, replacement=states.replacement, references=states.references)
    trial = Trial[EdgeJudge](study, cutting, halves, fixed, given.neurons if given else ())

    choosers = few = trial.choosers(repeats=0) if halves.choosing else trial.testers
    if halves.choosing:
        count = int(np.clip(choosers.examples // 3, *_SIZING_EXAMPLES))
        few = choosers.on_at_most(count if trial.is_dear else None)
        few = few.with_something_at_stake()
    costs = Costs.of(trial, few, options.method, options.size if given is None else len(given))
    whole = costs.total / (1 - SHARE_OF_EXACT * options.exact - _SHARE_OF_AREAS * has_areas)
    if subject.pretrained:
        progress.expect(whole * seconds_for_a_row(few.lead))
    if given is None:
        progress.step("searching", costs.searching / whole)
        method, rng = options.method or "learned", study.rng("edges")
        teaching = choosers.only(few.judges)
        if options.size is None and choosers.examples >= 2 * few.examples:
            teaching = teaching.apart_from(few)  # a mask does better on what it was trained on
        searcher = Search(teaching, few, bar, rng, progress, study.journal, costs)
        chosen = searcher.run(method, options.size)
        del searcher, teaching
    else:
        chosen = _from_given(few, given, options.size, bar)
    when_chosen, chosen_on, proof = None, 0, None
    if states is not None:  # every state has a say
        make_exact = partial(exact_circuit, states, chosen, study.rng("exact"), progress)
        chosen, proof = study.journal.step("making it exact", tuple[Chosen, Proof], make_exact)
    elif halves.choosing:
        (when_chosen,), chosen_on = few.performances([chosen.edges]), choosers.examples
    del choosers, few  # and with them the activations that they keep

    progress.step("testing it", costs.testing / whole)
    judge = trial.testers.lead
    graph = judge.graph

    def areas() -> Areas | None:
        if given is None or not has_areas:
            return None
        progress.step("MIB's areas", _SHARE_OF_AREAS)
        kept = graph.edges(chosen.ranking.edges if chosen.scores is None else ())
        return study.journal.step(
            "areas", Areas, lambda: mib_areas(judge.ablator, given.stored.graph, kept)
        )

    if not len(chosen.edges):
        reason = "the best edges form no path" + f" within --size {options.size}" * bool(
            options.size
        )
        return NoCircuit(level="edges", no_circuit=reason, areas=areas())
    evaluation, of_ranking = trial.evaluate(_proposal(judge, chosen)), areas()
    progress.step("each edge's effect", costs.effects / whole)
    # A mean adds no noise of its own to an example, so it ranks the edges best.
    steadiest = "mean" if "mean" in evaluation.ablations else evaluation.ablations[0]
    measure = partial(edge_effects, trial.testers.judges[steadiest], chosen.edges, trial.is_dear)
    kept = study.journal.step("edge effects", KeptEdges, measure)

    weights = checkpoint_digest(subject.model)
    origin = Origin.of(subject.name, weights, halves.seen) if given is None else given.stored.origin
    named = {f"edges/{steadiest}": [*map(str, Circuit(kept.named).everywhere())]}
    retested = given if given is not None and given.stored.measured and not options.size else None
    examples, places = judge.ablator.examples, graph.layout.places
    shown = max(examples, key=lambda each: len(each.spans))  # it has as many places as any
    parts = Circuit(kept.named).components
    neurons = [neuron for neuron in trial.neurons if neuron.whole in parts]
    scored = ScoredGraph(sizes=graph.sizes, scores=_whole_scores(graph, chosen.scores))
    return FoundCircuit(
        level="edges",
        circuit=parts,
        kept_neurons=neurons or None,
        **vars(evaluation),
        areas=of_ranking,
        search=SearchRecord(
            method=options.method,
            examples=chosen_on,
            held_out_examples=trial.testers.examples,
            references=max(each.ablator.references for each in trial.testers.judges.values()),
            bar=bar,
            meets_bar=bar.is_met(FullPerformance(**vars(evaluation.alone))),
            when_chosen=when_chosen,
            found_in=None if given is None else origin.model,
            same_weights=None if given is None else origin.same_weights(weights),
            before=retested.stored.measured if retested else None,
            before_ablations=list(retested.ablations) if retested else None,
        ),
        origin=origin,
        places=list(places) or None,
        shown_places=_texts_and_places(shown, places, study) if places else None,
        other_orders=(other_orders(shown, examples) or None) if places else None,
        per_head=graph.sizes != study.sizes or None,
        edges=kept,
        exact=proof,
        calibration=calibration(named, subject.expected) if subject.expected else None,
        graph=None if neurons else scored,  # MIB's format has no neurons
    )


def _whole_scores(graph: EdgeGraph, scores: EdgeScores | None) -> list[float] | None:
    """MIB's format has no places, so an edge gets the score that is largest at any."""
    if scores is None:
        return None
    by_place = scores.reshape(graph.whole_edges, -1)
    largest = np.take_along_axis(by_place, np.abs(by_place).argmax(1)[:, None], 1)
    return [float(f"{score:.6g}") for score in largest[:, 0]]


def _texts_and_places(
    example: Example, places: tuple[str, ...], study: Study
) -> list[tuple[str, str]]:
    texts = study.task.encoding.decode(example.tokens)
    return [(texts[at], places[x]) for at, x in enumerate(place_of_each_token(example, places))]


def _from_given(panel: Panel[EdgeJudge], given: Circuit, size: int | None, bar: Bar) -> Chosen:
    """The judge measures nothing for a circuit that keeps some edges, or is cut to a size."""
    graph, file = panel.lead.graph, given.stored.graph
    edges, scores = panel.lead.kept_by(given), file.by_edge(graph) if file else None
    ranking = Ranking(edges) if scores is None else Ranking.of_file(scores, edges)
    if len(edges) and size is None:
        return Chosen(ranking.edges[np.isin(ranking.edges, edges)], ranking, scores)
    if file and (of_nodes := file.by_node(graph)) is not None:
        ranking = Ranking.of_nodes(graph, np.abs(of_nodes))
    ranking = ranking.only(file.audible(graph, ranking.edges)) if file else ranking
    return Chosen(cut(panel, ranking, size, bar), ranking, scores)


def _proposal(judge: EdgeJudge, chosen: Chosen) -> Proposal:
    edges = chosen.edges
    sizes = {round(len(edges) * factor) for factor in _CURVE_FACTORS}
    small = {size for size in sizes if size <= len(edges)}
    larger = _distinct_cuts(judge, chosen.for_larger or chosen.ranking, sizes - small)
    # Pruning and repair take edges out of a ranking's order, and a smaller circuit must be a part.
    own = chosen.ranking.only(np.isin(chosen.ranking.edges, edges))
    others = [each for each in _distinct_cuts(judge, own, small) if len(each) < len(edges)]
    proposal = Proposal(edges, others + [each for each in larger if len(each) > len(edges)])
    if len(edges) > largest_size(judge.graph):
        return replace(proposal, random_circuits=_FEW_RANDOM_CIRCUITS)
    return proposal


def _distinct_cuts(judge: EdgeJudge, ranking: Ranking, sizes: set[int]) -> list[EdgeIds]:
    circuits = (ranking.circuit(judge.runner, size) for size in sorted(sizes))
    return list({len(each): each for each in circuits if len(each)}.values())
