"""The two areas by which the MIB benchmark (Mueller et al., 2025) scores a ranking of edges."""

from dataclasses import replace

import numpy as np
from scipy.integrate import trapezoid

from probes.graph.edge_graph import EdgeIds
from probes.graph.mib import MibGraph
from probes.graph.sites import Edge, for_each_head
from probes.results.circuit import Areas
from probes.search.edges.ranking import Ranking
from probes.study.ablator import Ablator
from probes.study.judge import EdgeJudge

SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
"""Of the model's edges, with a K and a V input for each head, or of a file's scored nodes."""


def mib_areas(ablator: Ablator, file: MibGraph | None, kept: list[Edge]) -> Areas:
    """`kept` stands in for a ranking if the file has no scores."""
    judge = EdgeJudge(replace(ablator, engine=ablator.engine.ungrouped()), repeats=0)
    graph, sizes = judge.graph, ablator.engine.sizes
    of_edges, of_nodes = (file.by_edge(graph), file.by_node(graph)) if file else (None, None)
    if of_edges is not None:
        rankings = [Ranking(np.argsort(-x, kind="stable")) for x in (of_edges, np.abs(of_edges))]
    elif of_nodes is not None:
        rankings = [Ranking.of_nodes(graph, each) for each in (of_nodes, np.abs(of_nodes))]
    else:
        rankings = [Ranking(graph.ids(x for edge in kept for x in for_each_head(edge, sizes)))] * 2

    def nested(ranking: Ranking) -> list[EdgeIds]:
        ranking = ranking.only(file.audible(graph, ranking.edges)) if file else ranking
        tops = [ranking.best(share, graph) for share in SHARES[:-1]]
        return [*(top[graph.connected(top)] for top in tops), graph.every_edge]

    series = [nested(ranking) for ranking in rankings]
    distinct = {edges.tobytes(): edges for circuits in series for edges in circuits}
    found = dict(zip(distinct, judge.performances(list(distinct.values())), strict=True))
    signed, absolute = ([found[e.tobytes()].faithfulness.mean for e in each] for each in series)
    return Areas(
        cpr=float(trapezoid(signed, SHARES)),
        cmd=float(trapezoid(np.abs(1 - np.array(absolute)), SHARES)),
        shares=SHARES,
        by_signed_score=signed,
        by_absolute_score=absolute,
        scored=of_edges is not None or of_nodes is not None,
    )
