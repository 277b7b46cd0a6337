"""A circuit on held-out examples: alone, removed, at other sizes and against random ones."""

from itertools import islice
from typing import Any

import numpy as np
from numpy.random import Generator

from probes.core.graph import Component
from probes.discovery.halves import Half
from probes.discovery.search import Found

RANDOM_CIRCUITS, CURVE_POINTS = 19, 16


def evaluate(half: Half, found: Found, rng: Generator) -> dict[str, Any]:
    circuit, total = found.circuit, len(found.order)
    spaced = np.geomspace(1, total, CURVE_POINTS).round() if total > 24 else np.arange(total + 1)
    near = range(max(found.size - 2, 0), min(found.size + 2, total) + 1)
    sizes = sorted({0, *spaced.astype(int).tolist(), *near})
    draws = (_like(circuit, half.engine.components, rng) for _ in range(20 * RANDOM_CIRCUITS))
    # With few components a draw may be the circuit itself, which is no control.
    drawn = list(islice((each for each in draws if set(each) != set(circuit)), RANDOM_CIRCUITS))
    removed, *others = half.summaries(
        [half.rest(circuit), *(found.order[:n] for n in sizes), *drawn]
    )
    curve = [{"size": size} | point for size, point in zip(sizes, others, strict=False)]
    alone, controls = others[sizes.index(found.size)], others[len(sizes) :]
    return {
        "faithfulness": alone["faithfulness"],
        "intact": others[len(sizes) - 1],
        "alone": alone,
        "removed": removed,
        "nothing": others[0],
        "curve": curve,
        "random_circuits": [
            {"circuit": [c.name for c in each]} | summary
            for each, summary in zip(drawn, controls, strict=True)
        ],
    }


def _like(circuit: list[Component], pool: list[Component], rng: Generator) -> list[Component]:
    """As many heads and as many MLPs, at random."""
    drawn = []
    for kind in ("head", "mlp"):
        members, count = [c for c in pool if c.kind == kind], sum(c.kind == kind for c in circuit)
        drawn += [members[i] for i in sorted(rng.permutation(len(members))[:count])]
    return drawn
