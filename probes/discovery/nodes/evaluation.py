"""A circuit on held-out examples: alone, removed, at other sizes and against random ones."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.random import Generator

from probes.core.graph import Component
from probes.core.records import Inline
from probes.core.statistics import Estimate
from probes.discovery.nodes.scoring import CircuitScorer, Performance
from probes.discovery.nodes.search import Ranking

RANDOM_CIRCUITS, CURVE_POINTS = 19, 16


@dataclass(frozen=True)
class CurvePoint:
    size: int
    performance: Inline[Performance]


@dataclass(frozen=True)
class RandomCircuit:
    circuit: list[Component]
    performance: Inline[Performance]


@dataclass(frozen=True)
class Evaluation:
    faithfulness: Estimate
    intact: Performance
    alone: Performance
    removed: Performance
    """The model without what the search found. What was kept by default stays in."""
    only_kept: Performance
    """What was kept by default, with nothing that the search found."""
    nothing: Performance
    curve: list[CurvePoint]
    random_circuits: list[RandomCircuit]


def evaluate(scorer: CircuitScorer, ranking: Ranking, rng: Generator) -> Evaluation:
    total, kept = len(ranking.order), len(ranking.kept)
    spaced = np.geomspace(1, total, CURVE_POINTS).round() if total > 24 else np.arange(total + 1)
    near = range(max(ranking.size - 2, 0), min(ranking.size + 2, total) + 1)
    sizes = sorted({0, kept, *spaced.astype(int).tolist(), *near})
    circuit = ranking.circuit
    draws = (_like(circuit, scorer.engine.components, rng) for _ in range(20 * RANDOM_CIRCUITS))
    # With few components a draw may be the circuit itself, which is no control.
    drawn = list(islice((each for each in draws if set(each) != set(circuit)), RANDOM_CIRCUITS))
    removed, *others = scorer.performances(
        [scorer.outside(ranking.found), *(ranking.order[:n] for n in sizes), *drawn]
    )
    by_size = dict(zip(sizes, others, strict=False))
    return Evaluation(
        faithfulness=by_size[ranking.size].faithfulness,
        intact=by_size[total],
        alone=by_size[ranking.size],
        removed=removed,
        only_kept=by_size[kept],
        nothing=by_size[0],
        curve=[CurvePoint(*item) for item in by_size.items()],
        random_circuits=list(map(RandomCircuit, drawn, others[len(sizes) :])),
    )


def _like(circuit: list[Component], pool: list[Component], rng: Generator) -> list[Component]:
    """As many heads and as many MLPs, at random."""
    drawn = []
    for kind in ("head", "mlp"):
        members, count = [c for c in pool if c.kind == kind], sum(c.kind == kind for c in circuit)
        drawn += [members[i] for i in sorted(rng.permutation(len(members))[:count])]
    return drawn
