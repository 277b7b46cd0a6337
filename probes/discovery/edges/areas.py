"""The two areas by which the MIB benchmark (Mueller et al., 2025) scores a ranking of edges."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.integrate import trapezoid

from probes.core.edge_graph import EdgeIds
from probes.discovery.edges.judging import Judge
from probes.discovery.edges.search import Choice

SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
"""Of the model's edges."""


@dataclass(frozen=True)
class Areas:
    cpr: float
    """The area under faithfulness, with edges ranked by their signed scores."""
    cmd: float
    """The area under |1 - faithfulness|, with edges ranked by their absolute scores."""
    shares: tuple[float, ...]
    by_signed_score: list[float]
    """The faithfulness at each share, as is `by_absolute_score`."""
    by_absolute_score: list[float]
    scored: bool
    """False for a circuit without scores, which is used whole at every larger share below 1."""


def mib_areas(judge: Judge, choice: Choice) -> Areas:
    graph = judge.runner.graph

    def nested(order: EdgeIds) -> list[EdgeIds]:
        tops = [order[: int(share * len(graph))] for share in SHARES[:-1]]
        return [*(top[graph.connected(top)] for top in tops), graph.every_edge]

    def descending(scores: Float[np.ndarray, "edge"]) -> EdgeIds:
        return np.argsort(-scores, kind="stable")

    if choice.scores is None:
        series = [nested(choice.ranking.edges)] * 2
    else:
        series = [nested(descending(each)) for each in (choice.scores, np.abs(choice.scores))]
    distinct = {edges.tobytes(): edges for circuits in series for edges in circuits}
    found = dict(zip(distinct, judge.performances(list(distinct.values())), strict=True))
    signed, absolute = ([found[e.tobytes()].faithfulness.mean for e in each] for each in series)
    return Areas(
        cpr=float(trapezoid(signed, SHARES)),
        cmd=float(trapezoid(np.abs(1 - np.array(absolute)), SHARES)),
        shares=SHARES,
        by_signed_score=signed,
        by_absolute_score=absolute,
        scored=choice.scores is not None,
    )
