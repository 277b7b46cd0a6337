"""The smallest circuit that suffices, by exact measurement on the examples that choose it."""

from bisect import bisect_left
from collections.abc import Callable
from functools import partial

import numpy as np

from probes.graph.edge_graph import EdgeIds
from probes.results.circuit import FullPerformance
from probes.search.edges.ranking import Ranking
from probes.study.judge import EdgeJudge

Test = Callable[[FullPerformance], bool]

_GROWTH, _PRECISION = 1.5, 0.02
"""Sizes grow by this factor until one suffices, which is then narrowed to within this share."""
_SCREENING_RUNS, _LEAST_SCREENING_EXAMPLES = 4096, 16
_WORTH_ANOTHER_ROUND = 0.1


def largest_size(edges: int) -> int:
    """Beyond this, a part of a graph with so many edges is no longer called a circuit."""
    return min(edges, max(1000, edges // 10))


def smallest_prefix(
    judge: EdgeJudge, ranking: Ranking, *tests: Test, precision: float = _PRECISION
) -> EdgeIds | None:
    """The fewest of the best edges that pass the first test, or failing that the next.

    It is None if no size up to `largest_size` passes any.
    """
    known: dict[bytes, FullPerformance] = {}

    def passes(test: Test, size: int) -> bool:
        edges = ranking.circuit(judge.runner, size)
        if edges.tobytes() not in known:
            (known[edges.tobytes()],) = judge.performances([edges])
        return test(known[edges.tobytes()])

    most = largest_size(len(judge.graph))
    for test in tests:
        if size := _smallest_size(partial(passes, test), most, precision):
            return ranking.circuit(judge.runner, size)
    return None


def _smallest_size(enough: Callable[[int], bool], most: int, precision: float) -> int | None:
    low, high = 0, 1
    while not enough(high):
        if high == most:
            return None
        low, high = high, min(most, max(high + 1, round(high * _GROWTH)))
    while high - low > max(1, precision * high):
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high


def pruned(judge: EdgeJudge, edges: EdgeIds, suffices: Test) -> EdgeIds:
    """Drop the edges that are least missed, for as long as the rest suffice.

    A few examples put the edges in order, and all of them decide how many can go.
    """
    while True:
        fewer = _without_least_missed(judge, edges, suffices)
        if len(edges) - len(fewer) < _WORTH_ANOTHER_ROUND * len(edges):
            return fewer
        edges = fewer


def _without_least_missed(judge: EdgeJudge, edges: EdgeIds, suffices: Test) -> EdgeIds:
    screening = judge.on_at_most(max(_LEAST_SCREENING_EXAMPLES, _SCREENING_RUNS // len(edges)))
    order = np.argsort([each.kl.mean for each in screening.removals(edges)[1:]], kind="stable")

    def without(count: int) -> EdgeIds:
        return judge.runner.connected(np.delete(edges, order[:count]))

    def too_many(count: int) -> bool:
        return not suffices(judge.performances([without(count)])[0])

    return without(bisect_left(range(1, len(edges)), True, key=too_many))
