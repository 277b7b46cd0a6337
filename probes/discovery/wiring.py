"""What each component passes to which: path patching, and direct logit attribution."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from probes.core import statistics
from probes.core.graph import EMBEDDING, Component, Edge
from probes.discovery.halves import Half
from probes.engine import Intervention
from probes.measures.logit_attribution import attribute


def all_edges(members: Sequence[Component], parallel: bool) -> list[Edge]:
    """In a `parallel` block, the MLP does not see its own layer's heads."""

    def sees(receiver: Component, sender: Component) -> bool:
        if sender == EMBEDDING or sender.layer < receiver.layer:
            return receiver != EMBEDDING
        kinds = (sender.kind, receiver.kind)
        return sender.layer == receiver.layer and kinds == ("head", "mlp") and not parallel

    ports: dict[str, Any] = {"head": "QKV", "mlp": [""], "resid": []}
    inner = [
        Edge(s, r, port) for r in members for port in ports[r.kind] for s in members if sees(r, s)
    ]
    return inner + [Edge(sender, None) for sender in members]


def path_patching(half: Half, circuit: Sequence[Component]) -> dict[str, Any]:
    """Each edge's effect inside the circuit, with all the rest ablated."""
    edges, rest = (
        all_edges([EMBEDDING, *circuit], half.engine.cfg.parallel_attn_mlp),
        half.rest(circuit),
    )
    scores = half.sweep([Intervention(rest), *(Intervention(rest, edge=edge) for edge in edges)])
    threshold = statistics.naming_threshold(half.at_stake)
    table = statistics.effect_table(
        [e.name for e in edges], scores.margin[0] - scores.margin[1:], threshold
    )
    for edge, estimate in zip(edges, table.values(), strict=True):
        estimate |= {"from": edge.sender.name, "to": edge.target, "into": edge.port or None}
    return {"threshold": threshold, "named": statistics.named(table), "effects": table}


def attribution(half: Half, circuit: Sequence[Component]) -> dict[str, Any]:
    """In the intact model."""
    parts = {name: half.pool(x) for name, x in attribute(half.engine, half.examples).items()}
    outside = np.sum([parts[c.name] for c in half.rest(circuit)] or [0 * half.margin], 0)
    return {
        "components": {name: statistics.mean_estimate(values) for name, values in parts.items()},
        "outside": statistics.mean_estimate(outside),
        "sum": statistics.mean_estimate(np.sum(list(parts.values()), 0)),
        "logit_difference": statistics.mean_estimate(half.margin),
    }
