"""An edge circuit's figures: its graph, and what it keeps of the model against its size."""

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from probes.core.graph import Component
from probes.report.figures import BLUE, GREY, INK, ORANGE, STYLE, data_uri, error_bars, new_figure
from probes.report.formats import Results

MOST_DRAWN = 200

_PORTS = {"Q": "#8e44ad", "K": "#1b7837", "V": BLUE, None: "#7b8694"}
_PORT_HEIGHTS = {"Q": 0.11, "K": 0.0, "V": -0.11, None: 0.0}
_FILLS = {"head": "#e3eefa", "mlp": "#fdeedd", "end": "#eef0f3"}
_COLUMN_INCHES, _ROW_INCHES, _HALF_BOX = 0.92, 0.62, 0.27

Place = tuple[float, float]


def drawn_edges(results: Results) -> list[Results]:
    """Those whose loss adds the most KL, the largest last."""
    effects = results["edges"]["effects"].values()
    return sorted(effects, key=lambda edge: edge["kl"]["mean"])[-MOST_DRAWN:]


@mpl.rc_context(STYLE)
def graph(results: Results) -> str:
    """A column for each layer, with its heads above a lane of MLPs."""
    edges = drawn_edges(results)
    places = _places(edges)
    right, top = (max(each) for each in zip(*places.values(), strict=True))
    figure, axes = new_figure(max(6, _COLUMN_INCHES * (right + 1)), _ROW_INCHES * (top + 2.6))
    largest = max(edges[-1]["kl"]["mean"], 1e-12)
    for edge in edges:
        weight = (max(edge["kl"]["mean"], 0) / largest) ** 0.4
        style = {"linewidth": 0.5 + 3.2 * weight, "alpha": 0.35 + 0.55 * weight}
        line = "--" if edge["high"] < 0 else "-"
        path, colour = _curve(places, edge), _PORTS[edge["into"]]
        axes.add_patch(PathPatch(path, fill=False, edgecolor=colour, linestyle=line, **style))
    for name, place in places.items():
        kind = "end" if name in ("embed", "logits") else Component.parse(name).kind
        frame = {"boxstyle": "round,pad=0.32", "fc": _FILLS[kind], "ec": GREY, "lw": 0.8}
        axes.text(*place, name, ha="center", va="center", size=8.5, color=INK, bbox=frame)
    axes.set(xlim=(-0.5, right + 0.5), ylim=(-1.3, top + 0.6))
    axes.axis("off")
    used = [port for port in _PORTS if any(edge["into"] == port for edge in edges)]
    keys = [Line2D([], [], color=_PORTS[port], linewidth=2) for port in used]
    titles = [f"into a head's {port}" if port else "into an MLP or the logits" for port in used]
    figure.legend(keys, titles, loc="outside lower center", ncols=4, fontsize=9)
    return data_uri(figure)


def _places(edges: list[Results]) -> dict[str, Place]:
    names = {edge[end] for edge in edges for end in ("from", "to")} - {"embed", "logits"}
    members = sorted(map(Component.parse, names))
    layers = sorted({member.layer for member in members})
    columns = [[c.name for c in members if (c.layer, c.kind) == (x, "head")] for x in layers]
    height = max(3, *map(len, columns), 0)
    # A shallow model gets wider columns, in which an MLP stands clear of its layer's heads.
    step = 1 if len(layers) > 5 else 2.4
    places: dict[str, Place] = {"embed": (0, 0)}

    def pull(name: str) -> float:
        """Heads are stacked in the order of their senders' heights, so that fewer edges cross."""
        heights = [places[e["from"]][1] for e in edges if e["to"] == name]
        return float(np.mean(heights or [0]))

    for column, (layer, heads) in enumerate(zip(layers, columns, strict=True)):
        left = 1 + column * step - (0.3 if step == 1 else -0.2)
        # Neighbouring columns are staggered, so that a long edge passes between the heads.
        lowest = 1.2 + (height - len(heads)) / 2 + 0.5 * (column % 2)
        places |= {name: (left, lowest + i) for i, name in enumerate(sorted(heads, key=pull))}
        if Component("mlp", layer) in members:
            places[Component("mlp", layer).name] = (left + step / 2, 0)
    return places | {"logits": (max(x for x, _ in places.values()) + 1.3, (height + 1) / 2)}


def _curve(places: dict[str, Place], edge: Results) -> Path:
    (x0, y0), (x1, y1) = places[edge["from"]], places[edge["to"]]
    codes = [Path.MOVETO, Path.CURVE4, Path.CURVE4, Path.CURVE4]
    if y0 == y1 == 0 and x1 - x0 > 1.5:  # it passes under the MLPs between
        dip = -min(1.6, 0.45 + 0.13 * (x1 - x0))
        return Path([(x0, 0), (x0 + 0.3, dip), (x1 - 0.3, dip), (x1, 0)], codes)
    if x1 - x0 < 0.6:  # from a head down to its own layer's MLP
        return Path([(x0, y0), (x1, y0), (x1, y0), (x1, y1)], codes)
    x0, x1, y1 = x0 + _HALF_BOX, x1 - _HALF_BOX, y1 + _PORT_HEIGHTS[edge["into"]]
    middle = (x0 + x1) / 2
    return Path([(x0, y0), (middle, y0), (middle, y1), (x1, y1)], codes)


@mpl.rc_context(STYLE)
def size_curve(results: Results) -> str:
    figure = Figure(figsize=(10.5, 3.1), layout="constrained")
    titles = {"kl_removed": "KL removed", "faithfulness": "Faithfulness"}
    titles["agreement"] = "Top-1 agreement"
    for axes, (key, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
        _against_size(axes, results, key)
        axes.set(title=title, xlabel="edges kept")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return data_uri(figure)


def _against_size(axes: Axes, results: Results, key: str) -> None:
    points = [point for point in results["curve"] if point["size"]]
    means, errors = error_bars(points, key)
    sizes = [point["size"] for point in points]
    axes.errorbar(sizes, means, errors, color=BLUE, marker=".", linewidth=1.2, label="best edges")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.axhline(1, color=GREY, linestyle=":", linewidth=1)
    if "no_circuit" in results:
        return
    random, size = results["random_circuits"], len(results["edges"]["named"])
    axes.plot(
        [x["size"] for x in random],
        [x[key]["mean"] for x in random],
        "x",
        color=GREY,
        label="random circuits",
    )
    axes.plot(size, results[key]["mean"], "o", color=ORANGE, zorder=4, label="the circuit")
