"""`mib.json`: a graph of edges in the format of the MIB benchmark and of the EAP-IG library.

That format gives every query head a K and a V input, even with grouped queries. So a group's edge
is written once for each of its heads, and is read as kept if any of them keeps it.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from circuits.errors import InputError
from circuits.models.sizes import Sizes
from probes.core.edge_graph import EdgeGraph
from probes.core.graph import EMBEDDING, Component, Edge, reading_heads

FILE = "mib.json"

_NODE = r"a\d{1,6}\.h\d{1,6}|m\d{1,6}"
_EDGE = re.compile(rf"(input|{_NODE})->(logits|{_NODE})(?:<([qkv])>)?", re.ASCII)


class MibGraph(NamedTuple):
    cfg: dict[str, Any]
    kept: tuple[Edge, ...]
    scores: dict[Edge, float] | None
    """None if the file has no scores but zeros."""


def cfg_of(sizes: Sizes) -> dict[str, Any]:
    return {
        "n_layers": sizes.layers,
        "n_heads": sizes.heads,
        "parallel_attn_mlp": sizes.parallel,
        "d_model": sizes.d_model,
    }


def require_same_shape(graph: MibGraph, sizes: Sizes) -> None:
    for key, ours in cfg_of(sizes).items():
        if (theirs := graph.cfg.get(key, ours)) != ours:
            raise InputError(
                f"the file is of another model: its {key} is {theirs!r:.20}, not {ours}"
            )


def mib_record(
    sizes: Sizes, kept: Iterable[Edge], scores: Sequence[float] | None
) -> dict[str, Any]:
    """`scores` are in the order of `EdgeGraph`. Without any, a kept edge gets 1 and the rest 0."""
    graph = EdgeGraph(sizes)
    chosen, edges = set(graph.ids(kept).tolist()), {}
    joined = {"input", "logits"}
    for index, edge in enumerate(graph.edges(graph.every_edge)):
        sender, receivers = _node_name(edge.sender), [edge.receiver]
        if edge.receiver is not None and edge.port:
            layer = edge.receiver.layer
            receivers = [Component("head", layer, head) for head in reading_heads(edge, sizes)]
        score = float(index in chosen) if scores is None else scores[index]
        for receiver in map(_node_name, receivers):
            name = f"{sender}->{receiver}" + (f"<{edge.port.lower()}>" if edge.port else "")
            edges[name] = {"score": score, "in_graph": index in chosen}
            joined |= {sender, receiver} if index in chosen else set()
    nodes = {name: {"in_graph": name in joined} for name in map(_node_name, [*graph.senders, None])}
    return {"cfg": cfg_of(sizes), "nodes": nodes, "edges": edges}


def parse_mib(stored: Mapping[str, Any], source: str) -> MibGraph:
    cfg, nodes, edges = stored.get("cfg", {}), stored.get("nodes", {}), stored["edges"]
    if not isinstance(cfg, dict) or not isinstance(nodes, dict):
        raise InputError(f"{source}: in MIB's format, cfg and nodes are objects")
    for name, node in nodes.items():
        neurons = node.get("neurons") if isinstance(node, dict) else None
        if isinstance(neurons, list) and any(neurons) and not all(neurons):
            raise InputError(f"{source} keeps only some neurons of {name[:20]}; edges are whole")
    kept, scores = [], {}
    for name, entry in edges.items():
        edge = _parse_edge(name, source)
        fields: dict[str, Any] = entry if isinstance(entry, dict) else {"score": None}
        score, in_graph = fields.get("score", 0), fields.get("in_graph", False)
        if type(score) not in (int, float) or not abs(score) < 1e300 or in_graph not in (0, 1):
            raise InputError(f"{source}: {name} needs a finite score, and true or false in_graph")
        scores[edge] = float(score)
        kept += [edge] if in_graph else []
    return MibGraph(cfg, tuple(kept), scores if any(scores.values()) else None)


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
    return Edge(
        _parse_node(match[1]), None if match[2] == "logits" else _parse_node(match[2]), port
    )


def _parse_node(name: str) -> Component:
    if name == "input":
        return EMBEDDING
    layer, _, head = name[1:].partition(".h")
    return Component("head", int(layer), int(head)) if head else Component("mlp", int(layer))
