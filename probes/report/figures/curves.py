"""A circuit's curves: how good it is against its size, and how it formed over training."""

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from probes.report.figures.drawing import (
    BLUE,
    GREY,
    INK,
    LINES,
    ORANGE,
    Drawing,
    Mark,
    bounds,
    error_bars,
)
from probes.report.formats import interval
from probes.report.measures import Measure, measures
from probes.results.circuit import CircuitResult, KeptEdges, SearchResult
from probes.results.explanations import Snapshot

_MOST_LINES = 8


def against_size(results: SearchResult) -> Drawing:
    edges, shown = results.level == "edges", measures(results.curve[0])
    drawing = Drawing.of_size(max(5.6, 3.5 * len(shown)), 3.3)
    panels = drawing.figure.subplots(1, len(shown), squeeze=False)[0]
    for axes, measure in zip(panels, shown, strict=True):
        _one_measure(drawing, axes, results, measure)
        axes.set(xlabel="edges kept" if edges else "heads and MLPs kept", ylabel=measure.label)
        if edges:
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_formatter("{x:g}")
        else:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    drawing.legend(panels[0])
    return drawing


def _one_measure(drawing: Drawing, axes: Axes, results: SearchResult, measure: Measure) -> None:
    curve = [(x.size, measure.of(x)) for x in results.curve if x.size or results.level == "nodes"]
    random, own = [], []
    if isinstance(results, CircuitResult):
        random = [(each.size, measure.of(each)) for each in results.random_circuits]
        kept = results.edges.named if isinstance(results.edges, KeptEdges) else results.circuit
        own = [(len(kept), measure.of(results.alone))]
    for level in (0, 1):
        axes.axhline(level, color=GREY, linestyle=":", linewidth=1)
    means, errors = error_bars([estimate for _, estimate in curve])
    axes.errorbar([x for x, _ in curve], means, errors, color=BLUE, linewidth=1.2)
    series = (
        ("other sizes", curve, {"marker": "o", "color": BLUE, "markersize": 4}),
        ("random circuits", random, {"marker": "x", "color": GREY}),
        ("the circuit", own, {"marker": "D", "color": ORANGE, "ms": 7}),
    )
    for label, points, style in series:
        if points:
            places = zip(*((x, estimate.mean) for x, estimate in points), strict=True)
            (line,) = axes.plot(*places, linestyle="none", label=label, zorder=3, **style)
            drawing.mark(line, (Mark(f"size {x:,}: {interval(y)}") for x, y in points))
            drawing.rows += [
                {"measure": measure.field, "series": label, "size": x} | bounds(y)
                for x, y in points
            ]


def formation(snapshots: list[Snapshot], unit: str) -> Drawing:
    drawing = Drawing.of_size(10.5, 5.8)
    steps = [point.step for point in snapshots]
    panels: dict[str, list[Mapping[Any, float]]] = {
        "Accuracy": [{"model": x.accuracy, "circuit": x.accuracy_alone} for x in snapshots],
        "Weight norm": [{"model": point.weight_norm} for point in snapshots],
        "Attention on the needed tokens": [point.attention for point in snapshots],
        "Logic function read after the MLP": [point.gates for point in snapshots],
        f"Patching ({unit})": [point.patching for point in snapshots],
        f"Ablation ({unit})": [point.ablation for point in snapshots],
    }
    fixed: dict[Any, Any] = {
        "model": {"color": INK},
        "circuit": {"color": ORANGE, "linestyle": "--"},
    }
    fixed |= dict(zip(snapshots[-1].ablation, LINES(), strict=False))
    grid = drawing.figure.subplots(2, 3, sharex=True)
    for axes, (title, tables) in zip(grid.T.flat, panels.items(), strict=True):
        names = sorted(tables[-1], key=lambda name: -abs(tables[-1][name]))[:_MOST_LINES]
        for name, style in zip(names, LINES, strict=False):
            values = [table[name] for table in tables]
            axes.plot(steps, values, label=str(name), **fixed.get(name, style))
            drawing.rows += [
                {"measure": title, "of": str(name), "step": step, "value": value}
                for step, value in zip(steps, values, strict=True)
            ]
        axes.set_title(title, size=10)
        if names:
            axes.legend(fontsize=7.5)
        else:
            axes.text(0.5, 0.5, "does not apply", ha="center", color=GREY, transform=axes.transAxes)
    for axes in grid[1]:
        axes.set_xlabel("training step")
    return drawing
