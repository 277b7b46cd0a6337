"""The smallest circuit that suffices, by exact measurement on the examples that choose it."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from probes.graph.edge_graph import EdgeGraph, EdgeIds
from probes.results.circuit import Bar, FullPerformance
from probes.search.edges.ranking import Ranking
from probes.study.judge import EdgeJudge
from probes.study.panel import Panel

Test = Callable[[FullPerformance], bool]

_GROWTH, _PRECISION = 1.5, 0.02
"""Sizes grow by this factor until one suffices, which is then narrowed to within this share."""
_SCREENING_RUNS, _LEAST_SCREENING_EXAMPLES = 4096, 16
_MOST_PRUNED = 600
"""Edges times ablations. Beyond it, removing each edge in turn takes longer than the search."""
_WORTH_ANOTHER_ROUND = 0.1
_NEARLY_AS_GOOD = 0.02
"""Of the KL removed."""


def largest_size(graph: EdgeGraph) -> int:
    """Beyond this, a part of the graph is no longer called a circuit."""
    return min(len(graph), max(1000, graph.whole_edges // 10))


def cut(panel: Panel[EdgeJudge], ranking: Ranking, size: int | None, bar: Bar) -> EdgeIds:
    """The ranking's best edges: `size` at most, or else the fewest that meet the bar if any do."""
    if size is not None:
        return ranking.circuit(panel.lead.runner, size)
    found = smallest_prefix(panel, ranking, bar.is_surely_met, bar.is_met)
    return _best_small(panel, ranking) if found is None else found


def smallest_prefix(
    panel: Panel[EdgeJudge], ranking: Ranking, *tests: Test, precision: float = _PRECISION
) -> EdgeIds | None:
    """The fewest of the best edges that pass the first test, or failing that the next.

    It is None if no size up to `largest_size` passes any.
    """
    runner, passes = panel.lead.runner, panel.checker()
    circuit = cache(partial(ranking.circuit, runner))
    for test in tests:
        size = _smallest_size(
            lambda size, test=test: passes(circuit(size), test),  # type: ignore[misc]
            largest_size(runner.graph),
            precision,
        )
        if size:
            return circuit(size)
    return None


def _best_small(panel: Panel[EdgeJudge], ranking: Ranking) -> EdgeIds:
    """Of sizes up to the largest, the smallest that does nearly as well as any."""
    runner = panel.lead.runner
    sizes = sorted({round(largest_size(runner.graph) / _GROWTH**steps) or 1 for steps in range(12)})
    circuits = [ranking.circuit(runner, size) for size in sizes]
    removed = np.array([found.kl_removed.mean for found in panel.performances(circuits)])
    removed[[not len(edges) for edges in circuits]] = -np.inf
    return circuits[int(np.argmax(removed >= removed.max() - _NEARLY_AS_GOOD))]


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


def pruned(panel: Panel[EdgeJudge], edges: EdgeIds, suffices: Test) -> EdgeIds:
    """Drop the edges that are least missed, for as long as the rest suffice.

    A few examples put the edges in order, and all of them decide how many can go.
    """
    while 1 < len(edges) <= _MOST_PRUNED // len(panel.judges):
        before, edges = len(edges), _without_least_missed(panel, edges, suffices)
        if before - len(edges) < _WORTH_ANOTHER_ROUND * before:
            break
    return edges


def _without_least_missed(panel: Panel[EdgeJudge], edges: EdgeIds, suffices: Test) -> EdgeIds:
    count, passes = max(_LEAST_SCREENING_EXAMPLES, _SCREENING_RUNS // len(edges)), panel.checker()
    missed = np.zeros(len(edges))
    for judge in panel.judges.values():
        whole, *without_each = judge.on_at_most(count).removals(edges)
        missed += [(each.kl.mean - whole.kl.mean) / judge.empty.kl.mean for each in without_each]
    order = np.argsort(missed, kind="stable")

    def without(count: int) -> EdgeIds:
        return panel.lead.runner.connected(np.delete(edges, order[:count]))

    def too_many(count: int) -> bool:
        return not passes(without(count), suffices)

    return without(bisect_left(range(1, len(edges)), True, key=too_many))
