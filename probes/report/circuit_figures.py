"""A circuit's figures: its graph, faithfulness against size, and its formation."""

from collections.abc import Callable
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from probes.core.graph import Component
from probes.report.figures import BLUE, GREY, INK, ORANGE, STYLE, data_uri, error_bars, new_figure
from probes.report.formats import Results

_PORTS = {"Q": "#762a83", "K": "#1b7837", "V": BLUE, None: "#5b6675"}
_FILLS = {"head": "#e3eefa", "mlp": "#fdeedd", "end": "#eef0f3"}
_MOST_LINES = 8


@mpl.rc_context(STYLE)
def graph(results: Results, label: Callable[[Results], list[str]]) -> str:
    """Left to right by depth; a large circuit runs from the bottom up instead."""
    stages: dict[Any, list[str]] = {}
    for component in map(Component.parse, results["circuit"]):
        stages.setdefault((component.layer, component.kind), []).append(component.name)
    ranks = [["embed"], *stages.values(), ["logits"]]
    upright, widest = len(ranks) > 7, max(map(len, ranks))
    figure, axes = new_figure(*((10, 0.56 * len(ranks)) if upright else (10, 1.9 + 0.8 * widest)))
    boxes: dict[str, Any] = {}
    places: dict[str, tuple[float, float]] = {}
    for depth, names in enumerate(ranks):
        for i, name in enumerate(names):
            kind = "end" if depth in (0, len(ranks) - 1) else Component.parse(name).kind
            # MLPs stand to one side, so that edges which skip a stage pass beside them.
            across = i - (len(names) - 1) / 2 - (kind == "mlp") * (widest + 1) / 2
            places[name] = (across, depth) if upright else (depth, across)
            lines = [name, *(label(results["nodes"][name]) if kind != "end" else [])]
            frame = {"boxstyle": "round,pad=0.4", "fc": _FILLS[kind], "ec": GREY}
            text = "\n".join(lines if not upright else [lines[0], ", ".join(lines[1:])]).strip()
            boxes[name] = axes.text(
                *places[name], text, ha="center", va="center", size=9, bbox=frame, zorder=3
            )
    for values, limit in zip(zip(*places.values(), strict=True), ("xlim", "ylim"), strict=True):
        axes.set(**{limit: (min(values) - 0.6, max(values) + 0.6)})
    axes.axis("off")
    edges = [results["edges"]["effects"][name] for name in results["edges"].get("named", [])]
    if edges:
        used = [port for port in _PORTS if any(edge["into"] == port for edge in edges)]
        keys = [Line2D([], [], color=_PORTS[port], linewidth=2) for port in used]
        titles = [f"into {port}" if port else "into an MLP or the logits" for port in used]
        figure.legend(keys, titles, loc="outside lower center", ncols=4, fontsize=9)
    figure.draw_without_rendering()  # so that the arrows can stop at the boxes' edges
    for edge in edges:
        bend = {"Q": -0.2, "K": 0.04, "V": -0.08, None: 0.12}[edge["into"]]
        arrow = {
            "arrowstyle": "-|>",
            "color": _PORTS[edge["into"]],
            "linewidth": 0.7 + 2.8 * abs(edge["mean"]) / max(abs(e["mean"]) for e in edges),
            "linestyle": "-" if edge["mean"] > 0 else "--",
            "connectionstyle": f"arc3,rad={bend}",
            "patchA": boxes[edge["from"]].get_bbox_patch(),
            "patchB": boxes[edge["to"]].get_bbox_patch(),
            "alpha": 0.8,
        }
        axes.annotate("", places[edge["to"]], places[edge["from"]], arrowprops=arrow, zorder=2)
    return data_uri(figure)


@mpl.rc_context(STYLE)
def size_curve(results: Results) -> str:
    figure, axes = new_figure(5.6, 3.6)
    sizes, size = [point["size"] for point in results["curve"]], len(results["circuit"])
    means, errors = error_bars(results["curve"], "faithfulness")
    axes.axhline(results["run"]["flags"]["target"], color=GREY, linestyle=":", label="target")
    axes.errorbar(sizes, means, errors, color=BLUE, marker=".", linewidth=1.2, label="search order")
    random = [each["faithfulness"]["mean"] for each in results["random_circuits"]]
    axes.plot([size] * len(random), random, "x", color=GREY, label="random")
    axes.plot(size, results["faithfulness"]["mean"], "o", color=ORANGE, zorder=4, label="circuit")
    axes.set(xlabel="heads and MLPs kept", ylabel="held-out faithfulness")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside upper center", ncols=4, fontsize=8.5, columnspacing=0.8)
    return data_uri(figure)


@mpl.rc_context(STYLE)
def formation(points: list[Results], unit: str) -> str:
    figure = Figure(figsize=(10.5, 5.8), layout="constrained")
    accuracy, norm, *panels = figure.subplots(2, 3, sharex=True).T.flat
    steps = [point["step"] for point in points]
    accuracy.plot(steps, [p["accuracy"] for p in points], color=INK, label="model")
    accuracy.plot(steps, [p["accuracy_alone"] for p in points], "--", color=ORANGE, label="circuit")
    accuracy.set(title="Accuracy", ylim=(-0.03, 1.03))
    accuracy.legend(fontsize=8)
    norm.plot(steps, [point["weight_norm"] for point in points], color=INK)
    norm.set(title="Weight norm", xlabel="step")
    titles = {
        "attention": "Attention on the sources",
        "gates": "Gate after the MLP (worst cell)",
        "patching": f"Patching ({unit})",
        "ablation": f"Ablation ({unit})",
    }
    colours = {name: f"C{i}" for i, name in enumerate(points[-1]["ablation"])}
    for axes, (key, title) in zip(panels, titles.items(), strict=True):
        _lines(axes, steps, [point[key] for point in points], colours)
        axes.set(title=title, xlabel="step" if key in ("gates", "ablation") else "")
    return data_uri(figure)


def _lines(axes: Axes, steps: list[int], tables: list[Results], colours: dict[str, str]) -> None:
    for name in sorted(tables[-1], key=lambda name: -abs(tables[-1][name]))[:_MOST_LINES]:
        axes.plot(steps, [table[name] for table in tables], label=name, color=colours.get(name))
    if tables[-1]:
        axes.legend(fontsize=7.5)
    else:
        axes.text(0.5, 0.5, "does not apply", ha="center", color=GREY, transform=axes.transAxes)
