"""Edges in order of merit, from which a circuit of any size can be cut."""

from bisect import bisect_right
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int

from probes.engine.edges import EdgeRunner
from probes.graph.edge_graph import EdgeGraph, EdgeIds
from probes.records import Packed

_MOST_PASSED_OVER = 8


@dataclass(frozen=True)
class Ranking:
    edges: EdgeIds
    """The best first."""
    whole_nodes: Packed[Int[np.ndarray, "count"]] | None = None
    """For a ranking of nodes: how many edges lie among the best 0, 1, 2, ... of those with a score.
    It is cut only there."""

    @classmethod
    def by_magnitude(cls, scores: Float[np.ndarray, "edge"]) -> Self:
        """From a score for every edge of the graph."""
        return cls(np.argsort(-np.abs(scores), kind="stable"))

    @classmethod
    def of_file(cls, scores: Float[np.ndarray, "edge"], kept: EdgeIds) -> Self:
        """An edge that the file neither scores nor keeps is in none of its circuits."""
        order = cls.by_magnitude(scores).edges
        return cls(order[(scores[order] != 0) | np.isin(order, kept)])

    @classmethod
    def of_nodes(cls, graph: EdgeGraph, scores: Float[np.ndarray, "sender"]) -> Self:
        """The highest score first. An edge comes with the later of its ends, and NaN before all."""
        scored = np.flatnonzero(~np.isnan(scores))
        turns = np.zeros(len(scores), int)
        turns[scored[np.argsort(-scores[scored], kind="stable")]] = 1 + np.arange(len(scored))
        of_ports = np.array([min(turns[readers], default=0) for readers in graph.readers])
        of_edges = np.maximum(turns[graph.sender_of], of_ports[graph.port_of])
        counts = np.bincount(of_edges, minlength=len(scored) + 1).cumsum()
        return cls(np.argsort(of_edges, kind="stable"), counts)

    def only(self, allowed: Bool[np.ndarray, "edge"]) -> Self:
        """Without the edges, in its own order, that are not allowed."""
        counts = None if self.whole_nodes is None else np.cumsum([0, *allowed])[self.whole_nodes]
        return type(self)(self.edges[allowed], counts)

    def best(self, share: float, graph: EdgeGraph) -> EdgeIds:
        """This share of the graph's edges or, for a ranking of nodes, of its nodes."""
        if self.whole_nodes is None:
            return self.edges[: int(share * len(graph))]
        return self.edges[: self.whole_nodes[int(share * (len(self.whole_nodes) - 1))]]

    def led_by(self, best: EdgeIds) -> Self:
        """These edges first, and then the others as they were."""
        return type(self)(np.concatenate([best, self.edges[~np.isin(self.edges, best)]]))

    def circuit(self, runner: EdgeRunner, size: int) -> EdgeIds:
        """At most `size` edges, the best first.

        An edge that leads nowhere is dropped, and its place goes to the next in line. So does the
        place of one that would join up more edges than there is room for. If that leaves nothing,
        the first circuit to join up is trimmed instead.
        """
        line = self.edges
        if self.whole_nodes is not None:
            fitting = self.whole_nodes[self.whole_nodes <= _longest_prefix(runner, line, size)]
            return runner.connected(line[: max(fitting, default=0)])
        for _ in range(_MOST_PASSED_OVER):
            count = _longest_prefix(runner, line, size)
            found = runner.connected(line[:count])
            if count == len(line) or len(found) == size:
                break
            line = np.delete(line, count)
        return found if len(found) else self._first_circuit_trimmed(runner, size)

    def _first_circuit_trimmed(self, runner: EdgeRunner, size: int) -> EdgeIds:
        """Its worst edges go first. It is empty if no path of `size` edges is left."""
        kept = runner.connected(self.edges[: _longest_prefix(runner, self.edges, 0) + 1])
        for fewest in (size, 1):  # undershoot the size only if nothing else reaches it
            for edge in kept[::-1]:
                if len(kept) <= size:
                    return kept
                rest = runner.connected(kept[kept != edge])
                kept = rest if len(rest) >= fewest else kept
        return kept if len(kept) <= size else kept[:0]


def _longest_prefix(runner: EdgeRunner, line: EdgeIds, size: int) -> int:
    """How many of the first edges can be taken while at most `size` of them join up."""

    def joined(count: int) -> int:
        return len(runner.connected(line[:count]))

    enough = max(size, 1)
    while enough < len(line) and joined(enough) <= size:  # the whole line is dear to join up
        enough *= 2
    return bisect_right(range(min(enough, len(line)) + 1), size, key=joined) - 1
