"""A layout on a grid, in points: boxes in columns and rows, and curves that pass between them."""

from collections.abc import Mapping, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from probes.report.figures.layout import Points, Route

Curves = Float[np.ndarray, "curve point 2"]

_PULLS = ((0.5, 0.5), (0.9, 0.3), (0.3, 0.9), (0.2, 0.2))
"""How far a curve keeps its direction at each end, as shares of the way."""
_LEAST_GAP, _MOST_GAP, _ARROWHEAD = 9, 44, 4.5
_LEAST_ROW_GAP, _MOST_ROW_GAP, _ALL_ROW_GAPS = 11, 26, 170
_SAMPLES = np.linspace(0, 1, 64)[:, None]
_BEZIER = np.hstack(
    [k * _SAMPLES**i * (1 - _SAMPLES) ** (3 - i) for i, k in enumerate((1, 3, 3, 1))]
)
_OVER_A_BOX, _OVER_TEXT, _BESIDE_A_CURVE, _DOWNWARDS, _BACKWARDS = 6, 40, 2.5, 8, 3
"""What each point of a curve's length costs there, beyond the length itself."""
_AT_ANOTHERS_END, _THROUGH_ITS_OWN_BOX, _FINALISTS = 60, 1000, 40


class Cell(NamedTuple):
    column: int
    heights: Mapping[int, float]
    """What it needs in each row that it has something in. It spans the rows between them too."""
    width: float
    fills: bool = False
    """Whether it is stretched across its column. It must then have its row to itself."""


class Box(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float

    @property
    def middle(self) -> float:
        return (self.left + self.right) / 2


class Grid(NamedTuple):
    columns: list[tuple[float, float]]
    """Each from left to right."""
    rows: dict[int, tuple[float, float]]
    """Each from bottom to top."""
    boxes: list[Box]

    def level(self, row: int) -> float:
        return sum(self.rows[row]) / 2


def arranged(cells: Sequence[Cell], least_widths: Sequence[float], width: float) -> Grid:
    """Cells that share a column and a row go side by side, in their order. The grid is wider than
    `width` only if it must be."""
    lanes = [
        _lanes([(i, x) for i, x in enumerate(cells) if x.column == column and not x.fills])
        for column in range(len(least_widths))
    ]
    widths = [[max(cells[i].width for i in lane) for lane in column] for column in lanes]

    def column_widths(gap: float) -> list[float]:
        own = (sum(each) + gap * len(each) for each in widths)
        return [max(x, least + _LEAST_GAP) for x, least in zip(own, least_widths, strict=True)]

    gaps = np.arange(_MOST_GAP, _LEAST_GAP, -0.5)
    gap = next((float(x) for x in gaps if sum(column_widths(x)) <= width), _LEAST_GAP)
    borders = np.cumsum([0, *column_widths(gap)]).tolist()
    rows, top = {}, 0.0
    used = sorted({row for cell in cells for row in cell.heights})
    for row in used:
        rows[row] = (top, top + max(cell.heights.get(row, 0) for cell in cells))
        top = rows[row][1] + min(max(_ALL_ROW_GAPS / len(used), _LEAST_ROW_GAP), _MOST_ROW_GAP)

    grid = Grid(list(pairwise(borders)), rows, [])
    middles: dict[int, float] = {}
    for (left, right), column, own in zip(grid.columns, lanes, widths, strict=True):
        x = (left + right - sum(own) - gap * (len(own) - 1)) / 2
        for lane, room in zip(column, own, strict=True):
            middles |= dict.fromkeys(lane, x + room / 2)
            x += room + gap
    for index, cell in enumerate(cells):
        left, right = grid.columns[cell.column]
        middle, reach = (left + right) / 2, (right - left - _LEAST_GAP) / 2 + 1
        if not cell.fills:
            middle, reach = middles[index], cell.width / 2
        low, high = min(cell.heights), max(cell.heights)
        bottom, top = (
            grid.level(low) - cell.heights[low] / 2,
            grid.level(high) + cell.heights[high] / 2,
        )
        grid.boxes.append(Box(middle - reach, bottom, middle + reach, top))
    return grid


def _lanes(cells: Sequence[tuple[int, Cell]]) -> list[list[int]]:
    lanes: list[dict[int, set[int]]] = []
    for index, cell in cells:
        rows = set(range(min(cell.heights), max(cell.heights) + 1))
        free = next((x for x in lanes if all(map(rows.isdisjoint, x.values()))), None)
        if free is None:
            lanes.append(free := {})
        free[index] = rows
    return [list(lane) for lane in lanes]


class End(NamedTuple):
    box: Box
    level: float | None
    """At what height a curve meets a side of the box. With None, it keeps off the sides."""


def routed(
    ends: Sequence[tuple[End, End]], boxes: Sequence[Box], texts: Sequence[Box]
) -> list[Route]:
    """Each is the cheapest of many single curves. The first have the first choice."""
    routes, taken, tips = [], np.empty((0, 2)), np.empty((0, 2))
    for sender, receiver in ends:
        curves = _curves(sender, receiver)
        points = _BEZIER @ curves
        moves, points = np.diff(points, axis=1), points[:, 1:]
        steps = np.linalg.norm(moves, axis=-1)
        in_the_way = _OVER_A_BOX * _inside(points, boxes, 1.5) + _OVER_TEXT * _inside(
            points, texts, 2
        )
        costs = (steps * (1 + in_the_way)).sum(1)
        costs += _DOWNWARDS * np.maximum(-moves[..., 1], 0).sum(1)
        costs += _THROUGH_ITS_OWN_BOX * _inside(points, [sender.box, receiver.box], 0).any(1)
        costs += _BACKWARDS * (np.abs(moves[..., 0]).sum(1) - np.abs(moves[..., 0].sum(1)))
        costs += _AT_ANOTHERS_END * _near(curves[:, ::3], tips, 5).sum(1)
        best = np.argsort(costs, kind="stable")[:_FINALISTS]
        crowding = (steps[best] * _near(points[best], taken, 4)).sum(1)
        curve = curves[best[(costs[best] + _BESIDE_A_CURVE * crowding).argmin()]]
        along = curve[3] - curve[2]
        routes.append(Route(curve, curve[3] + _ARROWHEAD * along / np.linalg.norm(along)))
        taken, tips = np.vstack([taken, _BEZIER @ curve]), np.vstack([tips, curve[::3]])
    return routes


def _inside(points: Curves, boxes: Sequence[Box], margin: float) -> Bool[np.ndarray, "curve point"]:
    x, y = points[..., :1], points[..., 1:]
    left, bottom, right, top = np.array(boxes).T + margin * np.array([[-1], [-1], [1], [1]])
    return ((x > left) & (x < right) & (y > bottom) & (y < top)).any(-1)


def _near(points: Curves, others: Points, within: float) -> Bool[np.ndarray, "curve point"]:
    across, up = (np.abs(points[..., axis, None] - others[:, axis]) for axis in (0, 1))
    return ((across < within) & (up < within)).any(-1)


def _curves(sender: End, receiver: End) -> Curves:
    """Their control points: out of the top or a side, and into the bottom or a side."""
    ports = product(_ports(sender, receiver.box, 1), _ports(receiver, sender.box, -1))
    start, out, end, back = np.array([(*a, *b) for a, b in ports]).transpose(1, 0, 2)
    end = end + _ARROWHEAD * back
    apart = np.abs(end - start)
    out, back = (x * np.maximum((apart * np.abs(x)).sum(1, keepdims=True), 4) for x in (out, back))
    return np.vstack(
        [np.stack([start, start + a * out, end + b * back, end], 1) for a, b in _PULLS]
    )


def _ports(end: End, other: Box, upwards: int) -> list[tuple[tuple[float, float], ...]]:
    """Points on a box, each with the direction away from it."""
    box, found = end.box, list[tuple[tuple[float, float], ...]]()
    nearest = (
        box.middle if end.level is not None else min(max(other.middle, box.left + 8), box.right - 8)
    )
    for shift in (0, -6, 6) if end.level is not None else (0, -6, 6, -24, 24):
        x = min(max(nearest + shift, box.left + 3), box.right - 3)
        found += [((x, box.top if upwards > 0 else box.bottom), (0.0, upwards))]
        if end.level is not None:
            y = min(max(end.level + shift, box.bottom + 3), box.top - 3)
            found += [((box.left, y), (-1, 0)), ((box.right, y), (1, 0))]
    return found
