"""What the figures of all commands share: their labels are text, and the results outlive them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter

from circuits.support.errors import Notice, first_line
from circuits.support.text import printable

TEXT_STYLE: Any = {"text.parse_math": True, "text.usetex": False}
"""matplotlib's defaults, under which `labels_as_text` holds. A log scale's ticks need them too."""
LINE_BREAK = "\N{LINE SEPARATOR}"
"""Breaks one of our labels. A newline comes from a user's text, and is shown as `\\n`."""


def labels_as_text(figure: Figure) -> None:
    """Make every label of a finished figure show as written. Call it once.

    The labels themselves are escaped, because matplotlib makes ticks and legends anew, under
    whichever settings are then in force.
    """
    ticks = {
        axis: formatter.format_ticks(list(axis.get_majorticklocs()))
        for axes in figure.axes
        for axis in (axes.xaxis, axes.yaxis)
        if isinstance(formatter := axis.get_major_formatter(), FuncFormatter)  # ticks with names
    }
    for text in figure.findobj(Text):
        text.set_text(_escaped(text.get_text()))
    for axis, labels in ticks.items():
        axis.set_ticklabels([*map(_escaped, labels)])
    for axes in figure.axes:
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
            handle.set_label(_escaped(label))


def _escaped(label: str) -> str:
    return "\n".join(map(printable, label.split(LINE_BREAK))).replace("$", r"\$")


@contextmanager
def dispensable_figure(name: str) -> Iterator[None]:
    """If drawing fails inside, say so and go on, so that what was measured is still saved."""
    try:
        yield
    except Exception as error:
        warnings.warn(f"could not draw {name}: {first_line(error)}", Notice, stacklevel=1)
