"""The report's figures, as SVG data URIs."""

import base64
import io
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from circuits.text import printable
from probes.core.graph import Component
from probes.report.formats import Results, largest

INK, BLUE, ORANGE, GREY = "#1c2430", "#2166ac", "#d9730d", "#9aa4b1"
STYLE: Any = {
    "font.size": 10,
    "text.parse_math": False,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "circuit-probes",
}
_LABELLED_CELLS, _MOST_ROWS = 40, 12


@mpl.rc_context(STYLE)
def component_heatmap(table: Results, label: str, least_scale: float | None = None) -> str:
    """Layers by heads, with the MLPs in a last column. With no `least_scale`, values are masses."""
    components = {Component.parse(name): estimate for name, estimate in table.items()}
    heads = 1 + max(c.head or 0 for c in components)
    columns = [str(head) for head in range(heads)]
    columns += ["MLP"] * any(c.kind == "mlp" for c in components)
    cells = {(c.layer, heads if c.head is None else c.head): e for c, e in components.items()}
    return _heatmap(cells, columns, "head", label, least_scale)


@mpl.rc_context(STYLE)
def residual_heatmap(residual: Results, label: str, least_scale: float) -> str:
    distances, cells = residual["distances"], {}
    for name, estimate in residual["cells"].items():
        layer, distance = map(int, name[1:].split("@"))
        cells[layer, distances.index(distance)] = estimate
    columns = [str(distance) for distance in distances]
    return _heatmap(cells, columns, "tokens before the query", label, least_scale)


@mpl.rc_context(STYLE)
def position_heatmap(patching: Results, table: str, label: str, least_scale: float) -> str:
    """The components with the largest effects, by token (`by_position`) or by span (`by_span`)."""
    effects, by_token = patching[table], table == "by_position"
    places = patching["positions" if by_token else "spans"]
    ranked = dict.fromkeys(cell.split("@")[0] for cell in largest(effects, len(effects)))
    rows = [c.name for c in sorted(map(Component.parse, list(ranked)[:_MOST_ROWS]))]
    cells = {
        (row, column): effects[f"{name}@{place}"]
        for row, name in enumerate(rows)
        for column, place in enumerate(places)
    }
    columns = [
        printable(f"{'/'.join(x.strip(' ') for x in found['words'][:2])[:16]} ({place[:16]})")
        for place, found in places.items()
    ]
    return _heatmap(cells, columns, "", label, least_scale, rows)


@mpl.rc_context(STYLE)
def logit_lens(lens: Results) -> str:
    figure, axes = new_figure(5.6, 3.2)
    means, errors = error_bars(list(lens["after"].values()), "logit_difference")
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.errorbar(list(lens["after"]), means, errors, color=BLUE, marker=".", linewidth=1.2)
    axes.xaxis.set_major_locator(MaxNLocator(13, integer=True))
    axes.set(xlabel="read after", ylabel="logit difference")
    return data_uri(figure)


@mpl.rc_context(STYLE)
def attention_scatter(heads: Results, unit: str, least_scale: float) -> str:
    figure, axes = new_figure(5.6, 4.0)
    groups = [
        ("neither", GREY, "o", False, False),
        ("attention and effect", BLUE, "o", True, True),
        ("attention only", ORANGE, "s", True, False),
        ("effect only", "#b2182b", "D", False, True),
    ]
    axes.axhspan(-least_scale, least_scale, color=GREY, alpha=0.15, linewidth=0)
    for label, colour, marker, attends, causal in groups:
        members = [
            head
            for head in heads.values()
            if (head["attention"]["named"], head["effect"]["named"]) == (attends, causal)
        ]
        if members:
            (x, x_error), (y, y_error) = (error_bars(members, k) for k in ("attention", "effect"))
            if attends or causal:
                axes.errorbar(x, y, yerr=y_error, xerr=x_error, fmt="none", color=colour, lw=0.8)
            axes.plot(x, y, marker, color=colour, markersize=5, label=label)
    reach = max(least_scale, *(abs(head["effect"]["mean"]) for head in heads.values()))
    notable = [n for n, h in heads.items() if h["attention"]["named"] or h["effect"]["named"]]
    notable.sort(key=lambda n: -heads[n]["attention"]["mean"] - abs(heads[n]["effect"]["mean"]))
    placed: list[tuple[float, float]] = []
    for name in sorted(notable[:10], key=lambda n: -heads[n]["effect"]["mean"]):
        at = heads[name]["attention"]["mean"], heads[name]["effect"]["mean"]
        crowd = sum(abs(at[0] - a) < 0.12 and abs(at[1] - b) < 0.25 * reach for a, b in placed)
        leader = {"arrowstyle": "-", "color": GREY, "linewidth": 0.6, "relpos": (0, 0.5)}
        shift = (14, 8 - 15 * crowd)
        axes.annotate(name, at, shift, textcoords="offset points", size=9, arrowprops=leader)
        placed.append(at)
    axes.set(xlim=(-0.04, 1.18), xlabel="attention on the sources")
    axes.set(ylabel=f"largest causal effect ({unit})", xticks=np.linspace(0, 1, 6))
    axes.margins(y=0.12)
    figure.legend(loc="outside upper center", ncols=4, fontsize=8.5, columnspacing=0.8)
    return data_uri(figure)


@mpl.rc_context(STYLE)
def offset_profile(diagonal: Results) -> str:
    """The heads that attend most to the sources or, without sources, to any one offset."""
    profile = diagonal["offset_profile"]["scored_queries"]
    rows = profile["components"]
    ranking = diagonal.get("components") or {name: {"mean": max(rows[name])} for name in rows}
    figure, axes = new_figure(5.6, 4.0)
    for i, offset in enumerate(k for k, share in diagonal["source_offsets"].items() if share > 0.1):
        span = int(offset) - 0.5, int(offset) + 0.5
        axes.axvspan(*span, color="#ffe9b8", linewidth=0, label=None if i else "sources")
    styles = zip((BLUE, ORANGE, "#1b7837", "#762a83"), ("-", "--", "-.", "-"), strict=True)
    for name, (colour, dashes) in zip(largest(ranking, 4), styles, strict=False):
        axes.plot(rows[name], dashes, color=colour, linewidth=1.4, label=name)
    axes.plot(profile["uniform"], ":", color=INK, linewidth=1, label="uniform")
    axes.set(xlabel="tokens before the query", ylabel="attention", ylim=(0, None))
    drawn = np.max([rows[name] for name in largest(ranking, 4)], 0)
    axes.set_xlim(-1, min(len(drawn), max(24, 1.3 * np.flatnonzero(drawn >= drawn.max() / 20)[-1])))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside upper center", ncols=6, fontsize=8.5, columnspacing=0.8)
    return data_uri(figure)


def error_bars(records: Sequence[Results], key: str) -> tuple[np.ndarray, np.ndarray]:
    mean, low, high = np.array([[h[key][k] for k in ("mean", "low", "high")] for h in records]).T
    return mean, np.maximum([mean - low, high - mean], 0)


def _heatmap(
    cells: dict[tuple[int, int], Results],
    columns: list[str],
    x_label: str,
    label: str,
    least_scale: float | None,
    rows: list[str] | None = None,
) -> str:
    """Rows are layers, unless `rows` names them."""
    layers = 1 + max(layer for layer, _ in cells)
    grid = np.zeros((layers, len(columns)))
    for at, estimate in cells.items():
        grid[at] = estimate["mean"]
    # The scale never shrinks below `least_scale`, so noise is not painted in full colour.
    top = 1.0 if least_scale is None else max(least_scale, np.abs(grid).max())
    colours, bottom = ("Blues", 0.0) if least_scale is None else ("RdBu_r", -top)
    figure, axes = new_figure(5.6, float(np.clip(1.2 + 0.5 * layers, 2.2, 4.4)))
    edges = np.arange(len(columns) + 1) - 0.5, np.arange(layers + 1) - 0.5
    mesh = axes.pcolormesh(*edges, grid, cmap=colours, vmin=bottom, vmax=top, ec="white", lw=0.5)
    figure.colorbar(mesh, label=label, aspect=4 + 1.6 * min(layers, 12)).outline.set_visible(False)
    for (layer, column), estimate in cells.items():
        if estimate.get("named"):
            corner = (column - 0.46, layer - 0.46)
            axes.add_patch(Rectangle(corner, 0.92, 0.92, fill=False, ec=INK, lw=1.6))
        if grid.size <= _LABELLED_CELLS and len(columns) <= 8:
            colour = "white" if abs(estimate["mean"]) > 0.55 * top else INK
            text = f"{round(estimate['mean'], 2) + 0.0:.2f}"
            axes.text(column, layer, text, ha="center", va="center", color=colour)
    every = -(-len(columns) // 17)
    ticks = range((len(columns) - 1) % every, len(columns), every)
    axes.set_xticks(ticks, [columns[i] for i in ticks])
    axes.set(yticks=range(0, layers, -(-layers // 16)), xlabel=x_label, ylabel="layer")
    if rows:
        axes.set_yticks(range(layers), rows)
        axes.set_ylabel("")
        axes.tick_params("x", rotation=40, rotation_mode="xtick")
    axes.invert_yaxis()
    axes.tick_params(length=0, labelsize=9)
    axes.spines[:].set_visible(False)
    return data_uri(figure)


def new_figure(width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots()


def data_uri(figure: Figure) -> str:
    svg = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
