"""An edge circuit on held-out examples: alone, removed, at other sizes and against random ones."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from circuits.tasks.encoding import Encoding
from probes.core.edge_graph import EdgeGraph, EdgeIds
from probes.core.graph import Edge
from probes.core.records import IfAny, Inline, Unrecorded
from probes.core.statistics import Estimate
from probes.discovery.edges.judging import Judge, Outcome, Performance
from probes.discovery.edges.ranking import Ranking
from probes.discovery.edges.search import Choice
from probes.discovery.edges.sizing import largest_size

RANDOM_CIRCUITS, WORST_EXAMPLES = 19, 5
_FEW_RANDOM_CIRCUITS = 3
"""For a circuit so large that each costs as much as the whole model."""
_CURVE_FACTORS = (1 / 8, 1 / 4, 1 / 2, 3 / 4, 3 / 2, 2, 4, 8)
_FUTILE_PATHS = 200


@dataclass(frozen=True)
class SizedCircuit:
    size: int
    performance: Inline[Performance]
    edges: IfAny[list[Edge]] = None
    """Given for the points of the curve up to the size of the chosen circuit."""


@dataclass(frozen=True)
class WorstExample:
    prompt: str
    """Up to the scored position where the circuit is furthest from the model."""
    kl: float
    model_says: str
    circuit_says: str


@dataclass(frozen=True)
class Evaluation:
    faithfulness: Estimate
    kl_removed: Estimate
    agreement: Estimate
    intact: Performance
    alone: Performance
    removed: Performance
    """The model with every edge but the circuit's."""
    nothing: Performance
    curve: list[SizedCircuit]
    random_circuits: list[SizedCircuit]
    worst_examples: list[WorstExample]
    outcome: Unrecorded[Outcome]


def evaluate(judge: Judge, choice: Choice, encoding: Encoding, rng: Generator) -> Evaluation:
    graph, edges = judge.runner.graph, choice.edges
    assert edges is not None
    sizes = {round(len(edges) * factor) for factor in _CURVE_FACTORS}
    smaller = {size for size in sizes if size <= len(edges)}
    larger = _distinct_circuits(judge, choice.for_larger or choice.ranking, sizes - smaller)
    others = [
        each
        for each in _distinct_circuits(judge, choice.ranking, smaller)
        if len(each) < len(edges)
    ]
    others += [each for each in larger if len(each) > len(edges)]
    count = RANDOM_CIRCUITS if len(edges) <= largest_size(len(graph)) else _FEW_RANDOM_CIRCUITS
    draws = (random_circuit(graph, len(edges), rng) for _ in range(count))
    # In a small graph a draw may be the circuit itself, which is no control.
    drawn = [each for each in draws if set(each) != set(edges)]
    circuits = [edges, graph.every_edge, np.delete(graph.every_edge, edges), *others, *drawn]
    outcomes = judge.outcomes(circuits)
    sized = [
        SizedCircuit(len(c), judge.performance(o)) for c, o in zip(circuits, outcomes, strict=True)
    ]
    (alone, intact, removed), rest = sized[:3], sized[3:]
    nothing = SizedCircuit(0, judge.performance(judge.empty))
    curve = [
        replace(point, edges=graph.edges(kept)) if len(kept) <= len(edges) else point
        for point, kept in zip([nothing, alone, *rest], [edges[:0], edges, *others], strict=False)
    ]
    return Evaluation(
        faithfulness=alone.performance.faithfulness,
        kl_removed=alone.performance.kl_removed,
        agreement=alone.performance.agreement,
        intact=intact.performance,
        alone=alone.performance,
        removed=removed.performance,
        nothing=nothing.performance,
        curve=sorted(curve, key=lambda point: point.size),
        random_circuits=rest[len(others) :],
        worst_examples=_worst_examples(judge, outcomes[0], encoding),
        outcome=outcomes[0],
    )


def curve_to_the_limit(judge: Judge, ranking: Ranking) -> list[SizedCircuit]:
    """For when no circuit suffices: what the sizes up to the largest do reach."""
    most = largest_size(len(judge.runner.graph))
    circuits = _distinct_circuits(judge, ranking, {most >> halvings for halvings in range(7)})
    return list(map(SizedCircuit, map(len, circuits), judge.performances(circuits)))


def random_circuit(graph: EdgeGraph, size: int, rng: Generator) -> EdgeIds:
    """Random paths from the embedding to the logits, with at most `size` edges in all.

    Edges drawn one by one would hardly ever join up, and so would be too easy to beat.
    """
    ports_of: dict[int, list[int]] = {}
    for port, readers in enumerate(graph.readers):
        for reader in readers:
            ports_of.setdefault(reader, []).append(port)
    chosen: set[int] = set()
    futile = 0
    while len(chosen) < size and futile < _FUTILE_PATHS:
        path = [int(rng.choice(graph.edges_into(len(graph.ports) - 1)))]
        while sender := int(graph.sender_of[path[-1]]):
            path.append(int(rng.choice(graph.edges_into(rng.choice(ports_of[sender])))))
        if 0 < len(new := set(path) - chosen) <= size - len(chosen):
            chosen |= new
            futile = 0
        else:
            futile += 1
    return np.array(sorted(chosen), dtype=int)


def _distinct_circuits(judge: Judge, ranking: Ranking, sizes: set[int]) -> list[EdgeIds]:
    circuits = (ranking.circuit(judge.runner, size) for size in sorted(sizes))
    return list({len(each): each for each in circuits if len(each)}.values())


def _worst_examples(judge: Judge, outcome: Outcome, encoding: Encoding) -> list[WorstExample]:
    found, kl = [], outcome.kl.by_example
    for row in np.argsort(-kl, kind="stable")[:WORST_EXAMPLES]:
        query, *favourites = outcome.furthest[row].tolist()
        prompt = encoding.readable(judge.ablator.examples[row].tokens[: query + 1])
        found.append(WorstExample(prompt, float(kl[row]), *encoding.decode(favourites)))
    return found
