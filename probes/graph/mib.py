"""`mib.json`: a graph of edges in the format of the MIB benchmark and of the EAP-IG library.

That format gives every query head a K and a V input, even with grouped queries. So a group's edge
is written once for each of its heads, and a file is judged with an input for each head.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from circuits.chat import Chat
from circuits.models.layers.sizes import Sizes
from circuits.support.errors import InputError
from probes.graph.edge_graph import EdgeGraph, EdgeIds
from probes.graph.sites import EMBEDDING, Component, Edge, for_each_head

FILE = "mib.json"

_NODE = r"a\d{1,6}\.h\d{1,6}|m\d{1,6}"
_EDGE = re.compile(rf"(input|{_NODE})->(logits|{_NODE})(?:<([qkv])>)?", re.ASCII)


@dataclass(frozen=True)
class MibGraph:
    cfg: dict[str, Any]
    kept: tuple[Edge, ...]
    scores: dict[Edge, float] | None
    """None if the file has no scores but zeros."""
    node_scores: dict[Component, float] | None = None
    """Likewise, for a file that scores no edge. A node without a score is in every circuit."""
    silent: frozenset[Component] = frozenset()
    """The nodes that keep none of their neurons. No circuit of the file has an edge from them."""

    def audible(self, graph: EdgeGraph, edges: EdgeIds) -> Bool[np.ndarray, "edge"]:
        """Which of these edges come from a node that keeps its neurons."""
        return np.array([sender not in self.silent for sender in graph.senders])[
            graph.sender_of[edges]
        ]

    @property
    def is_ranking(self) -> bool:
        return bool(self.scores or self.node_scores)

    def require_of(self, graph: EdgeGraph) -> None:
        """Refuse a file that is of another model."""
        for key, ours in cfg_of(graph.sizes).items():
            if (theirs := self.cfg.get(key, ours)) != ours:
                raise InputError(
                    f"the file is of another model: its {key} is {theirs!r:.20}, not {ours}"
                )
        graph.ids([*(self.scores or ()), *(Edge(node, None) for node in self.node_scores or ())])

    def by_edge(self, graph: EdgeGraph) -> Float[np.ndarray, "edge"] | None:
        """The score of every edge of the graph, if the file has any."""
        if self.scores is None:
            return None
        scores = np.zeros(len(graph))
        scores[list(map(graph.id_of, self.scores))] = list(self.scores.values())
        return scores

    def by_node(self, graph: EdgeGraph) -> Float[np.ndarray, "sender"] | None:
        """The score of every sender of the graph, if the file has any. NaN stands for none."""
        if self.node_scores is None:
            return None
        return np.array([self.node_scores.get(sender, np.nan) for sender in graph.senders])


def cfg_of(sizes: Sizes) -> dict[str, Any]:
    return {
        "n_layers": sizes.layers,
        "n_heads": sizes.heads,
        "parallel_attn_mlp": sizes.parallel,
        "d_model": sizes.d_model,
    }


def mib_record(
    sizes: Sizes,
    kept: Iterable[Edge],
    scores: Sequence[float] | None,
    bos: bool | None = None,
    chat: Chat | None = None,
) -> dict[str, Any]:
    """`scores` are in the order of `EdgeGraph`. Without any, a kept edge gets 1 and the rest 0."""
    graph = EdgeGraph(sizes)
    chosen, edges = set(graph.ids(edge.whole for edge in kept).tolist()), {}
    joined = {"input", "logits"}
    for index, edge in enumerate(graph.edges(graph.every_edge)):
        sender = _node_name(edge.sender)
        score = float(index in chosen) if scores is None else scores[index]
        for receiver in (_node_name(each.receiver) for each in for_each_head(edge, sizes)):
            name = f"{sender}->{receiver}" + (f"<{edge.port.lower()}>" if edge.port else "")
            edges[name] = {"score": score, "in_graph": index in chosen}
            joined |= {sender, receiver} if index in chosen else set()
    nodes = {name: {"in_graph": name in joined} for name in map(_node_name, [*graph.senders, None])}
    posed = {"bos": bos} | ({"chat": vars(chat)} if chat else {})
    return {"cfg": cfg_of(sizes), **posed, "nodes": nodes, "edges": edges}


def parse_mib(stored: Mapping[str, Any], source: str) -> MibGraph:
    cfg, nodes, edges, neurons = (
        stored.get(key) or {} for key in ("cfg", "nodes", "edges", "neurons")
    )
    if not all(isinstance(each, dict) for each in (cfg, nodes, edges, neurons)):
        raise InputError(f"{source}: in MIB's format, cfg, nodes, edges and neurons are objects")
    entries = {name: node for name, node in nodes.items() if isinstance(node, dict)}
    neurons = {
        name: node["neurons"] for name, node in entries.items() if "neurons" in node
    } | neurons
    for name, active in neurons.items():
        if not isinstance(active, list) or any(active) != all(active):
            raise InputError(f"{source} keeps only some neurons of {name[:20]}; edges are whole")
    silent = frozenset(
        _parse_node(name, source)
        for name, on in neurons.items()
        if not any(on) and name != "logits"
    )
    kept, scores = [], {}
    for name, entry in edges.items():
        edge = _parse_edge(name, source)
        scores[edge], in_graph = _parse_entry(name, entry, source)
        kept += [edge] if in_graph and edge.sender not in silent else []
    if any(scores.values()):
        return MibGraph(cfg, tuple(kept), scores, silent=silent)
    node_scores = {
        _parse_node(name, source): _parse_entry(name, entry, source)[0]
        for name, entry in entries.items()
        if "score" in entry and name != "logits" and entry["score"] == entry["score"]  # not NaN
    }
    return MibGraph(
        cfg, tuple(kept), None, node_scores if any(node_scores.values()) else None, silent
    )


def _parse_entry(name: str, entry: Any, source: str) -> tuple[float, bool]:
    fields: dict[str, Any] = entry if isinstance(entry, dict) else {"score": None}
    score, in_graph = fields.get("score", 0), fields.get("in_graph", False)
    if type(score) not in (int, float) or not abs(score) < 1e300 or in_graph not in (0, 1):
        raise InputError(f"{source}: {name[:60]} needs a finite score, and true or false in_graph")
    return float(score), in_graph


def _node_name(node: Component | None) -> str:
    if node is None or node == EMBEDDING:
        return "logits" if node is None else "input"
    return f"m{node.layer}" if node.kind == "mlp" else f"a{node.layer}.h{node.index}"


def _parse_edge(name: str, source: str) -> Edge:
    match = _EDGE.fullmatch(name)
    if match is None or bool(match[3]) != match[2].startswith("a"):
        raise InputError(
            f"{source}: {name[:60]!r} is not an edge of MIB's format, "
            "such as 'input->a0.h0<q>', 'a5.h5->m7' or 'm11->logits'"
        )
    port: Any = (match[3] or "").upper()
    receiver = None if match[2] == "logits" else _parse_node(match[2], source)
    return Edge(_parse_node(match[1], source), receiver, port)


def _parse_node(name: str, source: str) -> Component:
    if name == "input":
        return EMBEDDING
    if not re.fullmatch(_NODE, name, re.ASCII):
        raise InputError(f"{source}: {name[:60]!r} is not a node of MIB's format, such as 'a5.h5'")
    layer, _, head = name[1:].partition(".h")
    return Component("head", int(layer), int(head)) if head else Component("mlp", int(layer))
