"""The figure of the study in `adder.py`: where the heads look, and what patching them moves."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probes.claims.adder import FIRST_RUN, KEY, Runs, carry_head, lookup_heads, tables_of
from probes.claims.evidence import Evidence
from probes.claims.style import BLUE, GREY, INK, ORANGE

_DIGITS_AT = {
    "first operand,\nthis column": 7,
    "second operand,\nthis column": 3,
    "first operand,\none column lower": 6,
    "second operand,\none column lower": 2,
}
"""How far before the query each digit stands, in `128+345=473`."""


def draw_adder(figure: Figure, evidence: Evidence) -> bool:
    runs = evidence.measured.get(KEY)
    if not runs or not (carrier := carry_head(runs)):
        return False
    colours = dict(zip(sorted(lookup_heads(runs)), (BLUE, INK, GREY), strict=False))
    colours[carrier] = ORANGE
    figure.set_size_inches(11, 3.9)
    looks, digit, carry = figure.subplots(1, 3)
    for head, shift in zip(colours, _shifts(len(colours)), strict=True):
        masses = [runs[FIRST_RUN]["attention"][head]["by_offset"][k] for k in _DIGITS_AT.values()]
        places = np.arange(len(masses)) + shift
        looks.barh(places, masses, 0.7 / len(colours), color=colours[head], label=head)
    _label(looks, list(_DIGITS_AT), "Where each head looks", "attention")
    looks.legend(loc="lower right")
    _effects(digit, runs, "digit", colours, "When one of the column's digits changes")
    _effects(carry, runs, "carry", colours, "When its carry changes")
    return True


def _effects(axes: Axes, runs: Runs, family: str, colours: dict[str, str], title: str) -> None:
    """A head that a run's screen passed over has no mark there."""
    tables = tables_of(runs, family)
    for head, shift in zip(colours, _shifts(len(colours)), strict=True):
        for row, table in enumerate(tables.values()):
            if share := table.get(head, {}).get("normalised"):
                axes.plot([share["low"], share["high"]], [row + shift] * 2, color=colours[head])
                axes.plot(share["mean"], row + shift, "o", color=colours[head], markersize=5)
    axes.set_xlim(-0.05, 1.1)
    _label(axes, list(tables), title, "patching: share of the gap")


def _shifts(count: int) -> np.ndarray:
    return (np.arange(count) - (count - 1) / 2) * 0.7 / count


def _label(axes: Axes, rows: Sequence[str], title: str, unit: str) -> None:
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlabel=unit, ylim=(len(rows) - 0.5, -0.5))
    axes.set_title(title, fontsize=10.5)
