"""A circuit's edges as arrows, and their key, in either of its pictures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection, PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from matplotlib.path import Path

from probes.report.csv_table import Columns
from probes.report.figures.drawing import BLUE, INK, ORANGE, Drawing, Mark, bounds
from probes.report.figures.layout import Route
from probes.report.wiring import INPUTS, ShownEdge, edge_columns
from probes.results.circuit import EdgeEffect

PORT_COLOURS = {"Q": ORANGE, "K": "#00523c", "V": BLUE, "": "#808080"}
UNCROWDED = 100


class Stroke(NamedTuple):
    port: str
    strength: float
    opposes: bool
    mark: Mark


def shares(strokes: Sequence[Stroke]) -> list[float]:
    """From 0 for an effect that may be nothing, to 1 for the strongest."""
    strongest = max((stroke.strength for stroke in strokes), default=0) or 1
    return [(stroke.strength / strongest) ** 0.35 for stroke in strokes]


def keys(strokes: Sequence[Stroke]) -> list[Line2D]:
    found = [
        Line2D([], [], color=colour, linewidth=2, label=f"into {INPUTS[port]}")
        for port, colour in PORT_COLOURS.items()
        if any(stroke.port == port for stroke in strokes)
    ]
    if any(stroke.opposes for stroke in strokes):
        found.append(Line2D([], [], color=INK, linestyle="--", label="works against the answer"))
    if not all(stroke.strength for stroke in strokes):
        found.append(Line2D([], [], color=INK, linewidth=0.5, label="effect may be zero"))
    return found


def draw(
    drawing: Drawing, axes: Axes, strokes: Sequence[Stroke], routes: Sequence[Route], widest: float
) -> None:
    """The strongest are drawn last, and so on top. In a crowd, the weakest are paler too."""
    share = shares(strokes)
    order = np.argsort(share, kind="stable").tolist()
    if not order:
        return
    crowded = len(strokes) > UNCROWDED
    widths = [(0.35 if crowded else 0.5) + widest * share[i] for i in order]
    colours = [
        _paled(PORT_COLOURS[strokes[i].port], min(1, 0.3 + 2 * share[i]) if crowded else 1)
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
        linestyles=["--" if strokes[i].opposes else "-" for i in order],
    )
    heads = [_arrowhead(routes[i], width) for i, width in zip(order, widths, strict=True)]
    for shapes in (lines, PolyCollection(heads, facecolors=colours, linewidths=0)):
        drawing.mark(axes.add_collection(shapes), (strokes[i].mark for i in order))


def row(shown: ShownEdge) -> Columns:
    edge, effect = shown
    found = edge_columns(edge) | (bounds(effect) if effect else {})
    found |= bounds(effect.kl, "kl_") if isinstance(effect, EdgeEffect) else {}
    return found | {"measured_in": "the whole circuit"}


def _paled(colour: str, strength: float) -> np.ndarray:
    return 1 - strength * (1 - np.array(to_rgb(colour)))


def _arrowhead(route: Route, width: float) -> list[np.ndarray]:
    base = route.spline[-1]
    along = (route.tip - base) / max(float(np.hypot(*route.tip - base)), 1e-6)
    across = np.array([-along[1], along[0]]) * (1.3 + 0.7 * width)
    return [base + across, route.tip + along, base - across]
