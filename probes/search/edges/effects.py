"""What each of a circuit's edges does there, measured by removing it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from probes.graph.edge_graph import EdgeIds
from probes.graph.sites import Edge
from probes.stats import statistics
from probes.stats.statistics import Estimate
from probes.study.judge import EdgeJudge

_RUNS, _LEAST_EXAMPLES = 10_000, 8
"""Every edge is removed on each of some examples, which are as many as these runs allow."""
_MOST_MEASURED_WHOLE, _MEASURED_OF_MORE = 1000, 200
"""In a circuit of more edges than the first, only as many of the best as the second are removed."""


@dataclass(frozen=True)
class EdgeEffect:
    edge: Edge
    effect: Estimate
    """What the circuit's metric loses without this edge."""
    per_example: Float[np.ndarray, "unit"]
    kl: Estimate
    """What the circuit's KL divergence from the model gains without it."""

    def to_record(self) -> dict[str, Any]:
        edge = self.edge
        ends = {"from": edge.sender.name, "to": edge.target, "into": edge.port or None}
        more = {"kl": self.kl, "per_example": self.per_example}
        return self.effect.to_record() | ends | more


@dataclass(frozen=True)
class KeptEdges:
    named: list[Edge]
    """The circuit's edges, the best first."""
    total: int
    """How many edges the model has."""
    examples: int
    """On how many held-out examples the effects were measured."""
    effects: dict[str, EdgeEffect]
    idle: list[Edge]
    """Those whose sender has no way in from the input, so that they carry nothing of it."""


def edge_effects(judge: EdgeJudge, edges: EdgeIds) -> KeptEdges:
    graph = judge.graph
    measured = edges if len(edges) <= _MOST_MEASURED_WHOLE else edges[:_MEASURED_OF_MORE]
    judge = judge.on_at_most(max(_LEAST_EXAMPLES, _RUNS // len(edges)))
    whole, *without = judge.removals(edges, measured)
    effects = {
        edge.name: EdgeEffect(
            edge,
            effect=statistics.mean_estimate(whole.metric - without[place].metric),
            per_example=(whole.metric - without[place].metric).per_example,
            kl=statistics.mean_estimate(without[place].kl - whole.kl),
        )
        for place, edge in enumerate(graph.edges(measured))
    }
    idle = graph.edges(edges[~graph.downstream(edges, [0])[graph.sender_of[edges]]])
    return KeptEdges(graph.edges(edges), len(graph), len(judge.ablator.units), effects, idle)
