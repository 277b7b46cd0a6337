"""Every edge of a model, numbered, so that a set of edges is an array of integers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from numpy.random import Generator
from numpy.typing import ArrayLike

from circuits.models.layers.sizes import Sizes
from circuits.support.errors import InputError
from probes.graph.sites import EMBEDDING, Component, Edge, components_of, reading_heads
from probes.records import Packed

EdgeIds = Packed[Int[np.ndarray, "edge"]]
Port = tuple[Component | None, Any]
"""One input: a head with `Q`, `K` or `V`, an MLP with "", or None with "" for the logits."""
_FUTILE_PATHS = 200


class Layout(NamedTuple):
    """The places into which some prompts are divided. With none, an edge holds at every token."""

    places: tuple[str, ...] = ()
    scored: frozenset[str] = frozenset()
    """Those at which some prompt's answer is predicted."""


WHOLE = Layout()
Cells = Bool[np.ndarray, "sender place"]


class EdgeGraph:
    """The graph of the MIB benchmark, except that a group of heads has one K and one V port.

    Senders and ports are numbered in the order in which the model computes them. Sender 0 is the
    embedding and the last port is the logits. Each port has an edge from every sender before it,
    once for each place of the layout.
    """

    def __init__(self, sizes: Sizes, layout: Layout = WHOLE) -> None:
        self.sizes, self.layout = sizes, layout
        self.places: tuple[str | None, ...] = layout.places or (None,)
        self._scored = np.array([place is None or place in layout.scored for place in self.places])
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
        self.across = [i for i, (_, part) in enumerate(self.ports) if part in ("K", "V")]
        """The ports through which one token's stream reaches another token."""
        counts = len(self.places) * np.array(visible)
        self._first_edge = np.cumsum([0, *counts])
        self.port_of: Int[np.ndarray, "edge"] = np.repeat(np.arange(len(visible)), counts)
        within_port = self.every_edge - self._first_edge[self.port_of]
        self.sender_of, self.place_of = np.divmod(within_port, len(self.places))

    def __len__(self) -> int:
        return len(self.port_of)

    @property
    def every_edge(self) -> EdgeIds:
        return np.arange(len(self))

    @property
    def whole_edges(self) -> int:
        """How many edges the model has, whatever their places."""
        return len(self) // len(self.places)

    def edges_into(self, port: int) -> EdgeIds:
        return np.arange(self._first_edge[port], self._first_edge[port + 1])

    def edges(self, ids: Iterable[int]) -> list[Edge]:
        return [
            Edge(self.senders[self.sender_of[i]], receiver, part, self.places[self.place_of[i]])
            for i in ids
            for receiver, part in [self.ports[self.port_of[i]]]
        ]

    def ids(self, edges: Iterable[Edge]) -> EdgeIds:
        """An edge without a place stands for itself at every place."""
        placed = (
            replace(edge, at=place)
            for edge in edges
            for place in ([edge.at] if edge.at else self.places)
        )
        return np.array(list(dict.fromkeys(map(self.id_of, placed))), dtype=int)

    def id_of(self, edge: Edge) -> int:
        """Refuses an edge that the model lacks. Any head of a group names its K and V ports."""
        edge.require_in(self.sizes)
        if edge.at not in self.places:
            known = f"; they have {', '.join(self.layout.places)}" * bool(self.layout.places)
            raise InputError(f"these prompts have no place {edge.at!r}{known}")
        receiver = edge.receiver
        if receiver is not None and edge.port:
            receiver = Component("head", receiver.layer, reading_heads(edge, self.sizes).start)
        first = int(self._first_edge[self.port_ids[receiver, edge.port]])
        return first + self.sender_ids[edge.sender] * len(self.places) + self.places.index(edge.at)

    def downstream(
        self, edges: EdgeIds, start: Iterable[int], at: int | slice = slice(None)
    ) -> Cells:
        """The senders in `start`, everywhere or `at` one place, and all that they reach."""
        reached = np.zeros((len(self.senders), len(self.places)), bool)
        reached[list(start), at] = True
        for port, senders, places in self._by_port(edges):
            if len(fed := places[reached[senders, places]]):
                everywhere = self.ports[port][1] in ("K", "V")
                for reader in self.readers[port]:
                    reached[reader, slice(None) if everywhere else fed] = True
        return reached

    def upstream(
        self, edges: EdgeIds, ports: Iterable[int] = ()
    ) -> tuple[Cells, Bool[np.ndarray, "port place"]]:
        """What reaches these ports along these edges, or by default the scored logits.

        It gives the senders that do, and the ports through which anything would, at each place.
        """
        reaching = np.zeros((len(self.senders), len(self.places)), bool)
        useful = np.zeros((len(self.ports), len(self.places)), bool)
        useful[list(ports)] = True
        useful[-1] |= self._scored & ~useful.any()
        for port, senders, places in reversed(self._by_port(edges)):
            heard = reaching[self.readers[port]].any(0)
            useful[port] |= heard.any() if self.ports[port][1] in ("K", "V") else heard
            reaching[senders, places] |= useful[port, places]
        return reaching, useful

    def fed(self, edges: EdgeIds) -> Bool[np.ndarray, "edge"]:
        """Which of these edges lie on a path from the embedding."""
        return self.downstream(edges, [0])[self.sender_of[edges], self.place_of[edges]]

    def connected(self, edges: EdgeIds, from_embedding: bool = True) -> Bool[np.ndarray, "edge"]:
        """Which of these edges lie on a path to the logits and, if asked, from the embedding."""
        fed = self.fed(edges) if from_embedding else np.ones(len(edges), bool)
        _, useful = self.upstream(edges[fed])
        return fed & useful[self.port_of[edges], self.place_of[edges]]

    def random_paths(self, size: int, rng: Generator, places: ArrayLike = (0,)) -> EdgeIds:
        """Random paths from the embedding to the logits, with at most `size` edges in all.

        Edges drawn one by one would hardly ever join up, and so would be too easy to beat. So would
        edges at any place, which is why they keep to these `places`.
        """
        ports_of: dict[int, list[int]] = {}
        for port, readers in enumerate(self.readers):
            for reader in readers:
                ports_of.setdefault(reader, []).append(port)

        def edge_into(port: int, places: ArrayLike) -> int:
            edges = self.edges_into(port)
            return int(rng.choice(edges[np.isin(self.place_of[edges], places)]))

        chosen: set[int] = set()
        futile, anywhere = 0, np.asarray(places)
        ends = np.intersect1d(anywhere, scored := np.flatnonzero(self._scored))
        while len(chosen) < size and futile < _FUTILE_PATHS:
            path = [edge_into(len(self.ports) - 1, ends if len(ends) else scored)]
            while sender := int(self.sender_of[path[-1]]):
                port = int(rng.choice(ports_of[sender]))
                moves = self.ports[port][1] in ("K", "V")
                path.append(edge_into(port, anywhere if moves else self.place_of[path[-1]]))
            if 0 < len(new := set(path) - chosen) <= size - len(chosen):
                chosen |= new
                futile = 0
            else:
                futile += 1
        return np.array(sorted(chosen), dtype=int)

    def _by_port(self, edges: EdgeIds) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """Each port that these edges enter, in order, with their senders and their places."""
        ordered = np.sort(edges)
        ports, starts = np.unique(self.port_of[ordered], return_index=True)
        senders, places = (
            np.split(each[ordered], starts[1:]) for each in (self.sender_of, self.place_of)
        )
        return list(zip(ports.tolist(), senders, places, strict=False))

    def _readers(self, port: Port) -> list[int]:
        receiver, part = port
        if receiver is None:
            return []
        count = self.sizes.heads // self.sizes.groups if part in ("K", "V") else 1
        return list(range(self.sender_ids[receiver], self.sender_ids[receiver] + count))
