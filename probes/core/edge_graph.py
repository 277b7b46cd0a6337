"""Every edge of a model, numbered, so that a set of edges is an array of integers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from circuits.errors import InputError
from circuits.models.sizes import Sizes
from probes.core.graph import EMBEDDING, Component, Edge, components_of, reading_heads

EdgeIds = Int[np.ndarray, "edge"]
Port = tuple[Component | None, Any]
"""One input: a head with `Q`, `K` or `V`, an MLP with "", or None with "" for the logits."""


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
        receiver = edge.receiver
        for end in (edge.sender, receiver):
            if end is not None and end not in self.sender_ids:
                raise InputError(f"the model has no {end}; its last is {self.senders[-1]}")
        if receiver is not None and edge.port:
            receiver = Component("head", receiver.layer, reading_heads(edge, self.sizes).start)
        port = self.port_ids[receiver, edge.port]
        found = int(self._first_edge[port]) + self.sender_ids[edge.sender]
        if found >= self._first_edge[port + 1]:
            raise InputError(f"the model has no edge {edge}: {edge.sender} does not come first")
        return found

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
