"""The circuit as a graph. A node's colour says at which token it acts."""

from collections import Counter
from graphlib import TopologicalSorter
from itertools import groupby, pairwise, product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection, PathCollection, PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from matplotlib.patches import FancyBboxPatch, Patch
from matplotlib.path import Path

from circuits.text import printable
from probes.graph.sites import Component
from probes.report.csv_table import Columns
from probes.report.figures.drawing import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    Drawing,
    Mark,
    ReportFigure,
    bounds,
)
from probes.report.figures.layout import Layout, Link, Route, layered
from probes.report.story import Story, short_place
from probes.report.wiring import INPUTS, ShownEdge, Subcircuit, edge_columns
from probes.results.circuit import EdgeEffect

PORT_COLOURS = {"Q": ORANGE, "K": "#00523c", "V": BLUE, "": "#808080"}
PLACE_COLOURS = ("#b5e0fa", "#fbd978", "#d6a0b0", "#6fb07f")
_ENDS = {"embed": "input", "logits": "output"}
_DESCRIBED_NODES, _SIDEWAYS_RANKS, _UNCROWDED_EDGES = 24, 6, 100
_MARGIN, _LEGEND_ROW, _LEGEND_COLUMN = 8, 16, 215


def draw(story: Story, circuit: Subcircuit) -> Drawing:
    described = len(circuit.nodes) <= _DESCRIBED_NODES and len(circuit.edges) <= _UNCROWDED_EDGES
    parts: dict[str, Component | None] = {part.name: part for part in circuit.nodes}
    parts = {"embed": None, **parts, "logits": None}
    labels = {k: story.node_label(x) if x and described else [] for k, x in parts.items()}
    boxes = {
        name: (
            max([12 + 6.2 * len(name), *(12 + 4.6 * len(printable(x)) for x in lines)]),
            19 + 10 * len(lines),
        )
        for name, lines in labels.items()
    }
    strongest = max((edge.strength for edge in circuit.edges), default=0) or 1
    shares = [(edge.strength / strongest) ** 0.35 for edge in circuit.edges]
    links = [
        Link(edge.sender.name, edge.target, 1 + round(12 * share**2))
        for (edge, _), share in zip(circuit.edges, shares, strict=True)
    ]
    links += _anchors(circuit)
    layout = layered(boxes, links, _ranks(links) <= _SIDEWAYS_RANKS and described, not described)

    # Colours are dealt out over the whole circuit, so that they stay put as the slider moves.
    places = {k: short_place(role.acts) for k, role in story.roles.items() if role.acts}
    commonest = (place for place, _ in Counter(places.values()).most_common())
    dealt = zip(commonest, PLACE_COLOURS, strict=False)
    fills = {place: colour for place, colour in dealt if place in map(places.get, circuit.nodes)}
    keys: list = [Patch(fc=x, ec=GREY, label=f"acts at {k}") for k, x in fills.items()]
    if fills and any(places.get(name) not in fills for name in circuit.nodes):
        keys.append(Patch(fc="white", ec=GREY, label="acts elsewhere, or at no one token"))
    keys += [
        Line2D([], [], color=colour, linewidth=2, label=f"into {INPUTS[port]}")
        for port, colour in PORT_COLOURS.items()
        if any(edge.port == port for edge, _ in circuit.edges)
    ]
    if any(edge.opposes for edge in circuit.edges):
        keys.append(Line2D([], [], color=INK, linestyle="--", label="works against the answer"))
    drawing, axes = _canvas(layout, keys)
    _edges(drawing, axes, circuit.edges, layout.routes, shares, story.results.run.metric.unit)
    shapes = [_box(layout.centres[name], boxes[name], part) for name, part in parts.items()]
    colours = [fills.get(places.get(x, ""), "white") if x else INK for x in parts.values()]
    nodes = PatchCollection(shapes, facecolors=colours, edgecolors="#5b6675", linewidths=0.7)
    marks = (Mark((x and story.role_sentence(x)) or name, name) for name, x in parts.items())
    drawing.mark(axes.add_collection(nodes), marks)
    for name, lines in labels.items():
        _write(axes, name, lines, layout)
    drawing.rows += [*map(_row, circuit.edges)] or [{"component": x.name} for x in circuit.nodes]
    return drawing


def _row(shown: ShownEdge) -> Columns:
    edge, effect = shown
    row = edge_columns(edge) | (bounds(effect) if effect else {})
    return row | (bounds(effect.kl, "kl_") if isinstance(effect, EdgeEffect) else {})


def _anchors(circuit: Subcircuit) -> list[Link]:
    """Links that are not drawn, and hold each node between the input and the output."""
    if not circuit.edges:
        stages = [[c.name for c in each] for _, each in groupby(circuit.nodes, lambda c: c.tap)]
        steps = pairwise([["embed"], *stages, ["logits"]])
        return [Link(*ends) for step in steps for ends in product(*step)]
    fed, heard = {e.receiver for e, _ in circuit.edges}, {e.sender for e, _ in circuit.edges}
    return [Link("embed", part.name, 0) for part in circuit.nodes if part not in fed] + [
        Link(part.name, "logits", 0) for part in circuit.nodes if part not in heard
    ]


def _ranks(links: list[Link]) -> int:
    senders: dict[str, list[str]] = {}
    for link in links:
        senders.setdefault(link.receiver, []).append(link.sender)
    depth: dict[str, int] = {}
    for name in TopologicalSorter(senders).static_order():
        depth[name] = 1 + max((depth[each] for each in senders.get(name, ())), default=0)
    return max(depth.values())


def _canvas(layout: Layout, keys: list) -> tuple[Drawing, Axes]:
    """One unit is one point, so the text fits the boxes. The legend goes underneath."""
    width = max(layout.size[0] + 2 * _MARGIN, 2 * _LEGEND_COLUMN)
    columns = int(width // _LEGEND_COLUMN)
    below = _MARGIN + _LEGEND_ROW * -(-len(keys) // columns) + 10 * bool(keys)
    height, left = layout.size[1] + _MARGIN + below, (layout.size[0] - width) / 2
    drawing = Drawing(ReportFigure(figsize=(width / 72, height / 72)))
    drawing.figure.set_layout_engine("none")
    axes = drawing.figure.add_axes((0, 0, 1, 1))
    axes.set(xlim=(left, left + width), ylim=(-below, height - below))
    axes.axis("off")
    if keys:
        axes.legend(handles=keys, loc="lower center", ncols=columns, fontsize=9)
    return drawing, axes


def _edges(
    drawing: Drawing,
    axes: Axes,
    edges: list[ShownEdge],
    routes: list[Route],
    shares: list[float],
    unit: str,
) -> None:
    """The strongest are drawn last, and so on top. In a crowd, the weakest are paler too."""
    order = np.argsort(shares, kind="stable").tolist()
    if not order:
        return
    crowded = len(edges) > _UNCROWDED_EDGES
    widths = [(0.35 if crowded else 0.5) + 3.6 * shares[i] for i in order]
    colours = [
        _paled(PORT_COLOURS[edges[i].edge.port], min(1, 0.3 + 2 * shares[i]) if crowded else 1)
        for i in order
    ]
    lines = PathCollection(
        [
            Path(routes[i].spline, [Path.MOVETO] + [Path.CURVE4] * (len(routes[i].spline) - 1))
            for i in order
        ],
        facecolors="none",
        edgecolors=colours,
        linewidths=widths,
        linestyles=["--" if edges[i].opposes else "-" for i in order],
    )
    heads = [_arrowhead(routes[i], width) for i, width in zip(order, widths, strict=True)]
    ordered = (edges[i] for i in order)
    marks = [Mark(x.tip(unit), ends=(x.edge.sender.name, x.edge.target)) for x in ordered]
    for shapes in (lines, PolyCollection(heads, facecolors=colours, linewidths=0)):
        drawing.mark(axes.add_collection(shapes), marks)


def _paled(colour: str, strength: float) -> np.ndarray:
    return 1 - strength * (1 - np.array(to_rgb(colour)))


def _arrowhead(route: Route, width: float) -> list[np.ndarray]:
    base = route.spline[-1]
    along = (route.tip - base) / max(float(np.hypot(*route.tip - base)), 1e-6)
    across = np.array([-along[1], along[0]]) * (1.3 + 0.7 * width)
    return [base + across, route.tip + along, base - across]


def _box(centre: np.ndarray, size: tuple[float, float], part: Component | None) -> FancyBboxPatch:
    """Heads have round corners, and MLPs square ones."""
    corner = centre - np.array(size) / 2
    style = "square,pad=0" if part and part.kind == "mlp" else "round,pad=0,rounding_size=8"
    return FancyBboxPatch((corner[0], corner[1]), *size, boxstyle=style)


def _write(axes: Axes, name: str, lines: list[str], layout: Layout) -> None:
    x, y = layout.centres[name]
    top, colour = y + 5 * len(lines) - 3.3, "white" if name in _ENDS else INK
    axes.text(x, top, _ENDS.get(name, name), ha="center", size=9, weight="bold", color=colour)
    for row, line in enumerate(lines, 1):
        axes.text(x, top - 10 * row, line, ha="center", size=8, color=INK)
