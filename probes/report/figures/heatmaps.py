"""Heatmaps: of heads and MLPs, of the residual stream, and of components by token."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.collections import PatchCollection
from matplotlib.patches import Rectangle

from probes.graph.sites import Component
from probes.report.csv_table import Columns
from probes.report.figures.drawing import GREY, INK, Drawing, Mark, bounds
from probes.report.formats import interval, largest, matters, number
from probes.results.explanations import Words
from probes.results.sweeps import ResidualMap
from probes.stats.estimates import Estimate, Key

_LABELLED_CELLS, _MOST_ROWS = 60, 12


class Square(NamedTuple):
    name: str
    component: str | None
    value: Estimate | float
    """A bare number is a gradient's estimate."""
    columns: Columns
    """What identifies it among the figure's data."""

    @property
    def mean(self) -> float:
        return self.value.mean if isinstance(self.value, Estimate) else self.value


class Scale(NamedTuple):
    label: str
    least: float | None = None
    """Effects have a scale that reaches this far at least, so that noise stays pale. Without it,
    the values are shares."""


def by_component(
    measured: Mapping[Component, Estimate],
    scale: Scale,
    screen: Mapping[Component, float] | None = None,
) -> Drawing:
    """Layers by heads, with the MLPs in a last column. What a screen left unmeasured is hatched."""
    table: dict[Component, Estimate | float] = {**(screen or {}), **measured}
    heads = 1 + max(c.head or 0 for c in table)
    columns = [*map(str, range(heads))] + ["MLP"] * any(c.kind == "mlp" for c in table)
    cells = {
        (c.layer, heads if c.head is None else c.head): Square(
            c.name, c.name, value, {"component": c.name}
        )
        for c, value in table.items()
    }
    return _heatmap(cells, columns, "head", scale)


def residual_stream(residual: ResidualMap, scale: Scale) -> Drawing:
    cells = {
        (layer, residual.distances.index(back)): Square(
            f"Entering layer {layer}, {back} back", None, effect, {"layer": layer, "distance": back}
        )
        for layer, effects in residual.cells.items()
        for back, effect in effects.items()
    }
    return _heatmap(cells, [*map(str, residual.distances)], "tokens before the last", scale)


def by_place(
    effects: Mapping[Component, Mapping[Key, Estimate]],
    places: Mapping[Key, Words],
    scale: Scale,
    x_label: str,
) -> Drawing:
    """The components with the largest effects, by token or by span."""
    peaks = {part: row[largest(row, 1)[0]] for part, row in effects.items()}
    rows = sorted(largest(peaks, _MOST_ROWS))
    words = {k: "/".join(x.strip(" ") for x in found.words[:2]) for k, found in places.items()}
    cells = {
        (row, column): Square(
            f"{part} at {words[place]} ({place})",
            part.name,
            effects[part][place],
            {"component": part.name, "place": place, "words": words[place]},
        )
        for row, part in enumerate(rows)
        for column, place in enumerate(places)
    }
    columns = [f"{words[place][:16]} ({str(place)[:16]})" for place in places]
    return _heatmap(cells, columns, x_label, scale, [*map(str, rows)])


def _heatmap(
    cells: dict[tuple[int, int], Square],
    columns: list[str],
    x_label: str,
    scale: Scale,
    rows: list[str] | None = None,
) -> Drawing:
    """Rows are layers, unless `rows` names them."""
    layers = 1 + max(layer for layer, _ in cells)
    grid = np.zeros((layers, len(columns)))
    for at, cell in cells.items():
        grid[at] = cell.mean
    top = 1.0 if scale.least is None else max(scale.least, np.abs(grid).max())
    colours, bottom = ("Blues", 0.0) if scale.least is None else ("RdBu_r", -top)
    drawing = Drawing.of_size(5.6, float(np.clip(1.1 + 0.4 * layers, 2.0, 4.4)) + 0.4 * bool(rows))
    axes, edges = drawing.figure.subplots(), (np.arange(n + 1) - 0.5 for n in grid.shape[::-1])
    mesh = axes.pcolormesh(*edges, grid, cmap=colours, vmin=bottom, vmax=top, ec="white", lw=0.5)
    bar = drawing.figure.colorbar(mesh, label=scale.label, aspect=4 + 1.6 * min(layers, 12))
    bar.outline.set_visible(False)
    drawing.mark(mesh, (_mark(cells[y, x]) for y, x in np.ndindex(grid.shape)))
    guessed = [at for at, cell in cells.items() if not isinstance(cell.value, Estimate)]
    if guessed:
        squares = [Rectangle((column - 0.5, layer - 0.5), 1, 1) for layer, column in guessed]
        axes.add_collection(PatchCollection(squares, fc="none", ec=GREY, lw=0, hatch="////"))
    for (layer, column), cell in cells.items():
        if not isinstance(cell.value, Estimate):
            drawing.rows.append(cell.columns | {"gradient_estimate": cell.value})
            continue
        mean, named = cell.mean, matters(cell.value)
        drawing.rows.append(cell.columns | bounds(cell.value) | {"named": named})
        if named:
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


def _mark(cell: Square) -> Mark:
    if isinstance(cell.value, Estimate):
        return Mark(f"{cell.name}: {interval(cell.value)}", cell.component)
    guess = number(cell.value)
    return Mark(f"{cell.name}: not measured; a gradient suggests {guess}", cell.component)
