"""What each of a circuit's edges does there, measured by removing it."""

from probes.graph.edge_graph import EdgeIds
from probes.results.circuit import EdgeEffect, KeptEdges
from probes.stats import statistics
from probes.study.judge import EdgeJudge

_RUNS, _LEAST_EXAMPLES = 10_000, 8
"""Every edge is removed on each of some examples, which are as many as these runs allow,
or half as many where circuits are dear to run."""
_MOST_MEASURED_WHOLE, _MEASURED_OF_MORE = 1000, 200
"""In a circuit of more edges than the first, only as many of the best as the second are removed."""


def examples_for_effects(edges: int, dear: bool) -> int:
    return max(_LEAST_EXAMPLES, _RUNS // (1 + dear) // edges)


def edge_effects(judge: EdgeJudge, edges: EdgeIds, dear: bool) -> KeptEdges:
    graph = judge.graph
    measured = edges if len(edges) <= _MOST_MEASURED_WHOLE else edges[:_MEASURED_OF_MORE]
    judge = judge.on_at_most(examples_for_effects(len(edges), dear))
    whole, *without = judge.removals(edges, measured)
    effects = {
        edge: EdgeEffect(
            **vars(statistics.mean_estimate(whole.metric - without[place].metric)),
            per_example=(whole.metric - without[place].metric).per_example.tolist(),
            kl=statistics.mean_estimate(without[place].kl - whole.kl),
        )
        for place, edge in enumerate(graph.edges(measured))
    }
    idle = graph.edges(edges[~graph.fed(edges)])
    return KeptEdges(
        named=graph.edges(edges),
        total=graph.whole_edges,
        ablation=judge.ablator.method,
        examples=len(judge.ablator.units),
        effects=effects,
        idle=idle,
    )
