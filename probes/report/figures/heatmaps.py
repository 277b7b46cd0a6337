"""Heatmaps: of heads and MLPs, of the residual stream, and of components by token."""

from typing import NamedTuple

import numpy as np
from matplotlib.collections import PatchCollection
from matplotlib.patches import Rectangle

from probes.graph.sites import Component
from probes.report.figures.drawing import GREY, INK, Drawing, Mark, Row, bounds
from probes.report.formats import Results, interval, largest, number

_LABELLED_CELLS, _MOST_ROWS = 60, 12


class Cell(NamedTuple):
    name: str
    component: str | None
    estimate: Results
    """It has no interval if it is a gradient's estimate."""
    columns: Row
    """What identifies it among the figure's data."""


class Scale(NamedTuple):
    label: str
    least: float | None = None
    """Effects have a scale that reaches this far at least, so that noise stays pale. Without it,
    the values are shares."""


def by_component(measured: Results, scale: Scale, screen: Results | None = None) -> Drawing:
    """Layers by heads, with the MLPs in a last column. What a screen left unmeasured is hatched."""
    table = {name: {"mean": value} for name, value in (screen or {}).items()} | dict(measured)
    components = [Component.parse(name) for name in table]
    heads = 1 + max(c.head or 0 for c in components)
    columns = [*map(str, range(heads))] + ["MLP"] * any(c.kind == "mlp" for c in components)
    cells = {
        (c.layer, heads if c.head is None else c.head): Cell(
            c.name, c.name, table[c.name], {"component": c.name}
        )
        for c in components
    }
    return _heatmap(cells, columns, "head", scale)


def residual_stream(residual: Results, scale: Scale) -> Drawing:
    distances, cells = residual["distances"], {}
    for name, estimate in residual["cells"].items():
        layer, back = map(int, name[1:].split("@"))
        label, columns = f"Entering layer {layer}, {back} back", {"layer": layer, "distance": back}
        cells[layer, distances.index(back)] = Cell(label, None, estimate, columns)
    return _heatmap(cells, [*map(str, distances)], "tokens before the last", scale)


def by_place(effects: Results, places: Results, scale: Scale, x_label: str) -> Drawing:
    """The components with the largest effects, by token or by span."""
    ranked = dict.fromkeys(cell.split("@")[0] for cell in largest(effects, len(effects)))
    rows = [c.name for c in sorted(map(Component.parse, list(ranked)[:_MOST_ROWS]))]
    words = {k: "/".join(x.strip(" ") for x in found["words"][:2]) for k, found in places.items()}
    cells = {
        (row, column): Cell(
            f"{name} at {words[place]} ({place})",
            name,
            effects[f"{name}@{place}"],
            {"component": name, "place": place, "words": words[place]},
        )
        for row, name in enumerate(rows)
        for column, place in enumerate(places)
    }
    columns = [f"{words[place][:16]} ({place[:16]})" for place in places]
    return _heatmap(cells, columns, x_label, scale, rows)


def _heatmap(
    cells: dict[tuple[int, int], Cell],
    columns: list[str],
    x_label: str,
    scale: Scale,
    rows: list[str] | None = None,
) -> Drawing:
    """Rows are layers, unless `rows` names them."""
    layers = 1 + max(layer for layer, _ in cells)
    grid = np.zeros((layers, len(columns)))
    for at, cell in cells.items():
        grid[at] = cell.estimate["mean"]
    top = 1.0 if scale.least is None else max(scale.least, np.abs(grid).max())
    colours, bottom = ("Blues", 0.0) if scale.least is None else ("RdBu_r", -top)
    drawing = Drawing.of_size(5.6, float(np.clip(1.1 + 0.4 * layers, 2.0, 4.4)) + 0.4 * bool(rows))
    axes, edges = drawing.figure.subplots(), (np.arange(n + 1) - 0.5 for n in grid.shape[::-1])
    mesh = axes.pcolormesh(*edges, grid, cmap=colours, vmin=bottom, vmax=top, ec="white", lw=0.5)
    bar = drawing.figure.colorbar(mesh, label=scale.label, aspect=4 + 1.6 * min(layers, 12))
    bar.outline.set_visible(False)
    drawing.mark(mesh, (_mark(cells[y, x]) for y, x in np.ndindex(grid.shape)))
    guessed = {at: cell for at, cell in cells.items() if "low" not in cell.estimate}
    if guessed:
        squares = [Rectangle((column - 0.5, layer - 0.5), 1, 1) for layer, column in guessed]
        axes.add_collection(PatchCollection(squares, fc="none", ec=GREY, lw=0, hatch="////"))
    for (layer, column), cell in cells.items():
        if (layer, column) in guessed:
            drawing.rows.append(cell.columns | {"gradient_estimate": cell.estimate["mean"]})
            continue
        mean, matters = cell.estimate["mean"], cell.estimate.get("named")
        drawing.rows.append(cell.columns | bounds(cell.estimate) | {"named": matters})
        if matters:
            outline = Rectangle((column - 0.5, layer - 0.5), 1, 1, fill=False, ec=INK, lw=1.4)
            axes.add_patch(outline).set(clip_on=False, in_layout=False)
        if grid.size <= _LABELLED_CELLS and len(columns) <= 9:
            colour, size = "white" if abs(mean) > 0.55 * top else INK, 10 - 2 * (len(columns) > 6)
            text = number(mean, 2 if abs(mean) < 10 else 1)
            axes.text(
                column, layer, text, ha="center", va="center", c=colour, size=size, in_layout=False
            )
    every = -(-len(columns) // 17)
    ticks = range((len(columns) - 1) % every, len(columns), every)
    axes.set_xticks(ticks, [columns[i] for i in ticks])
    axes.set(yticks=range(0, layers, -(-layers // 16)), xlabel=x_label, ylabel="layer")
    if rows:
        axes.set_yticks(range(layers), rows)
        axes.set_ylabel("")
        for label in axes.get_xticklabels():
            label.set(rotation=30, rotation_mode="anchor", ha="right")
    axes.invert_yaxis()
    axes.tick_params(length=0, labelsize=9)
    axes.spines[:].set_visible(False)
    return drawing


def _mark(cell: Cell) -> Mark:
    if "low" not in cell.estimate:
        guess = number(cell.estimate["mean"])
        return Mark(f"{cell.name}: not measured; a gradient suggests {guess}", cell.component)
    return Mark(f"{cell.name}: {interval(cell.estimate)}", cell.component)
