"""The picture of a circuit whose edges have places."""

from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.bezier import BezierSegment

from probes.graph.places import other_orders
from probes.report.figures.catalogue import charts
from probes.report.figures.grid import Box, Cell, End, arranged, routed
from tests.probes.report.placed import EFFECTS, placed_results
from tests.reports import typed


@pytest.fixture(scope="module")
def results():
    return typed(placed_results())


def arrows_of(drawing):
    """The width of each, by the members of the boxes that it joins and its strongest edge."""
    lines = drawing.figure.axes[0].collections[1]
    marks = drawing.marks[lines.get_gid()]
    return {
        (*(end.split(" @")[0] for end in mark.ends), mark.tip): width
        for mark, width in zip(marks, lines.get_linewidths(), strict=True)
    }


def test_places_are_columns_and_layers_are_rows(results):
    chart = charts(results)["circuit"]
    figure = chart.draw().figure
    at = {text.get_text(): text.get_position() for text in figure.axes[0].texts}
    assert figure.get_figwidth() == 5.5 and "met" not in at, "no edge is at the token after A"
    assert at["Ann"][0] == at["A"][0] < at["Ben"][0] == at["B"][0] < at["then"][0]
    for name, layer in {"3.0": "L3", "4.0 4.1": "L4", "5.0": "L5", "5.1": "L5"}.items():
        assert at[name][1] == pytest.approx(at[layer][1], abs=1)
        assert abs(at[name][0] - at["then"][0]) < abs(at[name][0] - at["Ben"][0])
    assert at["4.0 4.1"][0] == at["5.0"][0] != at["5.1"][0]
    assert at["+3"][0] == at["then"][0]
    assert "3 weaker parts, including all at the other tokens" in chart.note


def test_the_caption_counts_the_edges_that_the_figures_data_lacks(results):
    chart = charts(results)["circuit"]
    drawn = {(x["sender"], x["receiver"], x["input"], x["place"]) for x in chart.draw().rows}
    assert f"not drawn: {len(EFFECTS) - len(drawn)} of the edges" in chart.note


def test_attention_that_only_another_order_of_the_places_allows_is_told():
    orders = [("B", "A", "last"), ("A", "B", "last")]
    ben_first, ann_first = (
        SimpleNamespace(spans=[(x, (at,)) for at, x in enumerate(order)]) for order in orders
    )
    found = placed_results() | {"other_orders": other_orders(ann_first, [ann_first, ben_first])}
    assert found["other_orders"] == [("B", "A")]
    note = charts(typed(found))["circuit"].note
    assert "“B” precedes “A”, so attention can also run leftwards, along 1 edge" in note
    assert "order" not in charts(typed(placed_results()))["circuit"].note


def test_a_large_but_noisy_effect_is_a_hairline():
    effects = {"embed -> L0H0.K @ A": (1, 0.5), "embed -> L0H0.K @ B": (9, 20)}
    effects |= {"embed -> L0H0.V @ B": (0, 0), "L0H0 -> logits @ last": (3, 0.5)}
    widths = arrows_of(charts(typed(placed_results(effects=effects)))["circuit"].draw())
    by_mean = {float(tip.split(": ")[1].split()[0]): x for (*_, tip), x in widths.items()}
    assert by_mean[9] == by_mean[0] < by_mean[1] < by_mean[3]


def test_an_edge_without_a_place_among_placed_ones_is_still_drawn():
    effects = {"embed -> L0H0.V": (1, 0.5), "L0H0 -> logits @ last": (1, 0.5)}
    found = typed(placed_results(effects=effects))
    assert {x[:2] for x in arrows_of(charts(found)["circuit"].draw())} == {
        ("embed", "L0H0"),
        ("L0H0", "logits"),
    }


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 3), st.sets(st.integers(0, 6), min_size=1)), min_size=1))
def test_boxes_stay_in_their_columns_and_apart(wanted):
    cells = [Cell(column, dict.fromkeys(rows, 12), 20 + len(rows)) for column, rows in wanted]
    grid = arranged(cells, [10] * 4, 300)
    for cell, box in zip(cells, grid.boxes, strict=True):
        left, right = grid.columns[cell.column]
        assert left < box.left < box.right < right
        assert all(box.bottom < grid.level(row) < box.top for row in cell.heights)
    for a, b in combinations(grid.boxes, 2):
        assert a.right < b.left or b.right < a.left or a.top < b.bottom or b.top < a.bottom


def test_a_curve_goes_around_a_box_in_its_way():
    start, between, end = Box(0, 0, 20, 12), Box(45, 35, 75, 65), Box(100, 90, 120, 102)
    (route,) = routed([(End(start, 6), End(end, 96))], [start, between, end], [between])
    x, y = BezierSegment(route.spline)(np.linspace(0, 1, 200)).T
    assert not ((x > 45) & (x < 75) & (y > 35) & (y < 65)).any()
    assert x[0] <= 20 and y[0] <= 12 and route.tip[0] >= 100 and route.tip[1] >= 90
