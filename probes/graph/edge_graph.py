"""Every edge of a model, numbered, so that a set of edges is an array of integers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Bool, Int
from numpy.random import Generator

from circuits.models.sizes import Sizes
from probes.graph.sites import EMBEDDING, Component, Edge, components_of, reading_heads
from probes.records import Packed

EdgeIds = Packed[Int[np.ndarray, "edge"]]
Port = tuple[Component | None, Any]
"""One input: a head with `Q`, `K` or `V`, an MLP with "", or None with "" for the logits."""
_FUTILE_PATHS = 200


class EdgeGraph:
    """The graph of the MIB benchmark, except that a group of heads has one K and one V port.

    Senders and ports are numbered in the order in which the model computes them. Sender 0 is the
    embedding and the last port is the logits. Each port has an edge from every sender before it.
    """

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self.senders = [EMBEDDING, *components_of(sizes)]
        self.sender_ids = {sender: i for i, sender in enumerate(self.senders)}
        self.ports: list[Port] = []
        visible: list[int] = []
        for layer in range(sizes.layers):
            before = self.sender_ids[Component("head", layer, 0)]
            for part in "QKV":
                step = 1 if part == "Q" else sizes.heads // sizes.groups
                heads = range(0, sizes.heads, step)
                self.ports += [(Component("head", layer, head), part) for head in heads]
                visible += [before] * len(heads)
            if sizes.d_mlp:
                self.ports.append((Component("mlp", layer), ""))
                visible.append(before if sizes.parallel else before + sizes.heads)
        self.ports.append((None, ""))
        visible.append(len(self.senders))
        self.port_ids = {port: i for i, port in enumerate(self.ports)}
        self.readers = [self._readers(port) for port in self.ports]
        """For each port, the senders whose output depends on it."""
        self._first_edge = np.cumsum([0, *visible])
        self.port_of: Int[np.ndarray, "edge"] = np.repeat(np.arange(len(visible)), visible)
        self.sender_of: Int[np.ndarray, "edge"] = self.every_edge - self._first_edge[self.port_of]

    def __len__(self) -> int:
        return len(self.port_of)

    @property
    def every_edge(self) -> EdgeIds:
        return np.arange(len(self))

    def edges_into(self, port: int) -> EdgeIds:
        return np.arange(self._first_edge[port], self._first_edge[port + 1])

    def edges(self, ids: Iterable[int]) -> list[Edge]:
        return [Edge(self.senders[self.sender_of[i]], *self.ports[self.port_of[i]]) for i in ids]

    def ids(self, edges: Iterable[Edge]) -> EdgeIds:
        """Refuses an edge that the model lacks. Any head of a group names its K and V ports."""
        return np.array(list(dict.fromkeys(map(self.id_of, edges))), dtype=int)

    def id_of(self, edge: Edge) -> int:
        edge.require_in(self.sizes)
        receiver = edge.receiver
        if receiver is not None and edge.port:
            receiver = Component("head", receiver.layer, reading_heads(edge, self.sizes).start)
        port = self.port_ids[receiver, edge.port]
        return int(self._first_edge[port]) + self.sender_ids[edge.sender]

    def downstream(self, edges: EdgeIds, start: Iterable[int]) -> Bool[np.ndarray, "sender"]:
        """The senders in `start`, and those that they reach along these edges."""
        reached = np.zeros(len(self.senders), bool)
        reached[list(start)] = True
        for port, senders in self._by_port(edges):
            if reached[senders].any():
                reached[self.readers[port]] = True
        return reached

    def upstream(self, edges: EdgeIds, ports: Iterable[int]) -> Bool[np.ndarray, "sender"]:
        """The senders that reach any of these ports along these edges."""
        reaching, ends = np.zeros(len(self.senders), bool), set(ports)
        for port, senders in reversed(self._by_port(edges)):
            if port in ends or reaching[self.readers[port]].any():
                reaching[senders] = True
        return reaching

    def connected(self, edges: EdgeIds, from_embedding: bool = True) -> Bool[np.ndarray, "edge"]:
        """Which of these edges lie on a path to the logits and, if asked, from the embedding."""
        fed = np.ones(len(edges), bool)
        if from_embedding:
            fed = self.downstream(edges, [0])[self.sender_of[edges]]
        heard = self.upstream(edges[fed], [len(self.ports) - 1])
        useful = np.array([not readers or heard[readers].any() for readers in self.readers])
        return fed & useful[self.port_of[edges]]

    def random_paths(self, size: int, rng: Generator) -> EdgeIds:
        """Random paths from the embedding to the logits, with at most `size` edges in all.

        Edges drawn one by one would hardly ever join up, and so would be too easy to beat.
        """
        ports_of: dict[int, list[int]] = {}
        for port, readers in enumerate(self.readers):
            for reader in readers:
                ports_of.setdefault(reader, []).append(port)
        chosen: set[int] = set()
        futile = 0
        while len(chosen) < size and futile < _FUTILE_PATHS:
            path = [int(rng.choice(self.edges_into(len(self.ports) - 1)))]
            while sender := int(self.sender_of[path[-1]]):
                path.append(int(rng.choice(self.edges_into(rng.choice(ports_of[sender])))))
            if 0 < len(new := set(path) - chosen) <= size - len(chosen):
                chosen |= new
                futile = 0
            else:
                futile += 1
        return np.array(sorted(chosen), dtype=int)

    def _by_port(self, edges: EdgeIds) -> list[tuple[int, Int[np.ndarray, "sender"]]]:
        ordered = np.sort(edges)
        ports, starts = np.unique(self.port_of[ordered], return_index=True)
        return list(
            zip(ports.tolist(), np.split(self.sender_of[ordered], starts[1:]), strict=False)
        )

    def _readers(self, port: Port) -> list[int]:
        receiver, part = port
        if receiver is None:
            return []
        count = self.sizes.heads // self.sizes.groups if part in ("K", "V") else 1
        return list(range(self.sender_ids[receiver], self.sender_ids[receiver] + count))
