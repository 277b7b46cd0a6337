"""A circuit without places, as a graph. A node's colour says at which token it acts."""

from collections import Counter
from graphlib import TopologicalSorter
from itertools import groupby, pairwise, product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.patches import FancyBboxPatch, Patch

from circuits.support.text import printable
from probes.graph.sites import Component
from probes.report.figures import arrows
from probes.report.figures.drawing import (
    GREY,
    INK,
    Drawing,
    Mark,
    ReportFigure,
)
from probes.report.figures.layout import Arrangement, Tie, layered
from probes.report.story import Story
from probes.report.wiring import ShownEdge, Subcircuit

PLACE_COLOURS = ("#b5e0fa", "#fbd978", "#d6a0b0", "#6fb07f")
_ENDS = {"embed": "input", "logits": "output"}
_DESCRIBED_NODES, _SIDEWAYS_RANKS = 24, 6
_MARGIN, _LEGEND_ROW, _LEGEND_COLUMN = 8, 16, 215


def draw(story: Story, circuit: Subcircuit) -> Drawing:
    described = len(circuit.nodes) <= _DESCRIBED_NODES and len(circuit.edges) <= arrows.UNCROWDED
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
    strokes = [_stroke(edge, story.results.run.metric.unit) for edge in circuit.edges]
    links = [
        Tie(edge.sender.name, edge.target, 1 + round(12 * share**2))
        for (edge, _), share in zip(circuit.edges, arrows.shares(strokes), strict=True)
    ]
    links += _anchors(circuit)
    layout = layered(boxes, links, _ranks(links) <= _SIDEWAYS_RANKS and described, not described)

    # Colours are dealt out over the whole circuit, so that they stay put as the slider moves.
    places = {x: place for x in story.members if (place := story.main_place(x))}
    commonest = (place for place, _ in Counter(places.values()).most_common())
    dealt = zip(commonest, PLACE_COLOURS, strict=False)
    fills = {place: colour for place, colour in dealt if place in map(places.get, circuit.nodes)}
    keys: list = [Patch(fc=x, ec=GREY, label=f"acts at {k}") for k, x in fills.items()]
    if fills and any(places.get(name) not in fills for name in circuit.nodes):
        keys.append(Patch(fc="white", ec=GREY, label="acts elsewhere, or at no one token"))
    drawing, axes = _canvas(layout, keys + arrows.keys(strokes))
    arrows.draw(drawing, axes, strokes, layout.routes, widest=3.6)
    shapes = [_box(layout.centres[name], boxes[name], part) for name, part in parts.items()]
    colours = [fills.get(places.get(x, ""), "white") if x else INK for x in parts.values()]
    nodes = PatchCollection(shapes, facecolors=colours, edgecolors="#5b6675", linewidths=0.7)
    marks = (Mark(" ".join(story.about(x) if x else ()) or name, name) for name, x in parts.items())
    drawing.mark(axes.add_collection(nodes), marks)
    for name, lines in labels.items():
        _write(axes, name, lines, layout)
    drawing.rows += [*map(arrows.row, circuit.edges)] or [
        {"component": x.name} for x in circuit.nodes
    ]
    return drawing


def _stroke(shown: ShownEdge, unit: str) -> arrows.Stroke:
    mark = Mark(
        shown.tip(unit), ends=(shown.edge.sender.name, shown.edge.target), arrow=shown.edge.name
    )
    return arrows.Stroke(shown.edge.port, shown.strength, shown.opposes, mark)


def _anchors(circuit: Subcircuit) -> list[Tie]:
    """Links that are not drawn, and hold each node between the input and the output."""
    if not circuit.edges:
        stages = [[c.name for c in each] for _, each in groupby(circuit.nodes, lambda c: c.tap)]
        steps = pairwise([["embed"], *stages, ["logits"]])
        return [Tie(*ends) for step in steps for ends in product(*step)]
    fed, heard = {e.receiver for e, _ in circuit.edges}, {e.sender for e, _ in circuit.edges}
    return [Tie("embed", part.name, 0) for part in circuit.nodes if part not in fed] + [
        Tie(part.name, "logits", 0) for part in circuit.nodes if part not in heard
    ]


def _ranks(links: list[Tie]) -> int:
    senders: dict[str, list[str]] = {}
    for link in links:
        senders.setdefault(link.receiver, []).append(link.sender)
    depth: dict[str, int] = {}
    for name in TopologicalSorter(senders).static_order():
        depth[name] = 1 + max((depth[each] for each in senders.get(name, ())), default=0)
    return max(depth.values())


def _canvas(layout: Arrangement, keys: list) -> tuple[Drawing, Axes]:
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


def _box(centre: np.ndarray, size: tuple[float, float], part: Component | None) -> FancyBboxPatch:
    """Heads have round corners, and MLPs square ones."""
    corner = centre - np.array(size) / 2
    style = "square,pad=0" if part and part.kind == "mlp" else "round,pad=0,rounding_size=8"
    return FancyBboxPatch((corner[0], corner[1]), *size, boxstyle=style)


def _write(axes: Axes, name: str, lines: list[str], layout: Arrangement) -> None:
    x, y = layout.centres[name]
    top, colour = y + 5 * len(lines) - 3.3, "white" if name in _ENDS else INK
    axes.text(x, top, _ENDS.get(name, name), ha="center", size=9, weight="bold", color=colour)
    for row, line in enumerate(lines, 1):
        axes.text(x, top - 10 * row, line, ha="center", size=8, color=INK)
