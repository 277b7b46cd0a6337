"""A circuit's curves: how good it is against its size, and how it formed over training."""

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
from probes.report.formats import Results, interval, on_edges

_MOST_LINES = 8


def against_size(results: Results) -> Drawing:
    edges = on_edges(results)
    labels = {"faithfulness": "faithfulness"}
    if edges:
        labels = {"kl_removed": "KL removed", **labels, "agreement": "top-1 agreement"}
    drawing = Drawing.of_size(10.5 if edges else 5.6, 3.3)
    panels = drawing.figure.subplots(1, len(labels), squeeze=False)[0]
    for axes, (key, label) in zip(panels, labels.items(), strict=True):
        _one_measure(drawing, axes, results, key)
        axes.set(xlabel="edges kept" if edges else "heads and MLPs kept", ylabel=label)
        if edges:
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_formatter("{x:g}")
        else:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    drawing.legend(panels[0])
    return drawing


def _one_measure(drawing: Drawing, axes: Axes, results: Results, key: str) -> None:
    edges, found = on_edges(results), "no_circuit" not in results
    size = len(results["edges"]["named"] if edges and found else results["circuit"])
    curve = [
        (point["size"], point[key]) for point in results["curve"] if point["size"] or not edges
    ]
    random = [(each.get("size", size), each[key]) for each in results.get("random_circuits", ())]
    for level in (0, 1):
        axes.axhline(level, color=GREY, linestyle=":", linewidth=1)
    means, errors = error_bars([estimate for _, estimate in curve])
    axes.errorbar([x for x, _ in curve], means, errors, color=BLUE, linewidth=1.2)
    series = (
        ("other sizes", curve, {"marker": "o", "color": BLUE, "markersize": 4}),
        ("random circuits", random, {"marker": "x", "color": GREY}),
        ("the circuit", [(size, results[key])] * found, {"marker": "D", "color": ORANGE, "ms": 7}),
    )
    for label, points, style in series:
        if points:
            places = zip(*((x, estimate["mean"]) for x, estimate in points), strict=True)
            (line,) = axes.plot(*places, linestyle="none", label=label, zorder=3, **style)
            drawing.mark(line, (Mark(f"size {x:,}: {interval(y)}") for x, y in points))
            drawing.rows += [
                {"measure": key, "series": label, "size": x} | bounds(y) for x, y in points
            ]


def formation(snapshots: list[Results], unit: str) -> Drawing:
    drawing = Drawing.of_size(10.5, 5.8)
    steps, both = [point["step"] for point in snapshots], {"model": "", "circuit": "_alone"}
    panels = {
        "Accuracy": [{k: p[f"accuracy{end}"] for k, end in both.items()} for p in snapshots],
        "Weight norm": [{"model": point["weight_norm"]} for point in snapshots],
        "Attention on the needed tokens": [point["attention"] for point in snapshots],
        "Logic function read after the MLP": [point["gates"] for point in snapshots],
        f"Patching ({unit})": [point["patching"] for point in snapshots],
        f"Ablation ({unit})": [point["ablation"] for point in snapshots],
    }
    fixed = {"model": {"color": INK}, "circuit": {"color": ORANGE, "linestyle": "--"}}
    fixed |= dict(zip(snapshots[-1]["ablation"], LINES(), strict=False))
    grid = drawing.figure.subplots(2, 3, sharex=True)
    for axes, (title, tables) in zip(grid.T.flat, panels.items(), strict=True):
        names = sorted(tables[-1], key=lambda name: -abs(tables[-1][name]))[:_MOST_LINES]
        for name, style in zip(names, LINES, strict=False):
            values = [table[name] for table in tables]
            axes.plot(steps, values, label=name, **fixed.get(name, style))
            drawing.rows += [
                {"measure": title, "of": name, "step": step, "value": value}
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
