"""A layered layout of a graph by Graphviz's dot, in points. Nothing here draws."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Points = Float[np.ndarray, "point 2"]


class Tie(NamedTuple):
    sender: str
    receiver: str
    weight: int = 1
    """Heavier links are kept shorter and straighter."""


class Route(NamedTuple):
    spline: Points
    """The control points of consecutive cubic Bézier curves, up to the arrowhead."""
    tip: Float[np.ndarray, "2"]


class Arrangement(NamedTuple):
    size: Float[np.ndarray, "2"]
    centres: dict[str, Float[np.ndarray, "2"]]
    routes: list[Route]
    """In the order of the links."""


def layered(
    boxes: Mapping[str, tuple[float, float]], links: Sequence[Tie], sideways: bool, dense: bool
) -> Arrangement:
    """Links run downwards, or to the right, and pass between the boxes."""
    import pygraphviz  # here, so that no other figure depends on Graphviz

    graph = pygraphviz.AGraph(directed=True, strict=False, rankdir="LR" if sideways else "TB")
    graph.graph_attr.update(nodesep=0.07 if dense else 0.22, ranksep=0.42)
    graph.node_attr.update(shape="box", fixedsize="true", label="")
    graph.edge_attr.update(arrowsize=0.6)
    for name, (width, height) in boxes.items():
        graph.add_node(name, width=width / 72, height=height / 72)
    for number, link in enumerate(links):
        graph.add_edge(link.sender, link.receiver, key=str(number), weight=link.weight)
    graph.layout("dot")
    routes = []
    for number, link in enumerate(links):
        position = graph.get_edge(link.sender, link.receiver, str(number)).attr["pos"]
        tip, *spline = map(_numbers, position.removeprefix("e,").split())
        routes.append(Route(np.array(spline), tip))
    centres = {name: _numbers(graph.get_node(name).attr["pos"]) for name in boxes}
    return Arrangement(_numbers(graph.graph_attr["bb"])[2:], centres, routes)


def _numbers(text: str) -> Float[np.ndarray, "number"]:
    return np.array(text.split(","), dtype=float)
