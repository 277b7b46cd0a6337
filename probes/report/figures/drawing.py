"""What every figure shares: its colours, its data, and the parts of it that can be clicked."""

import io
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from jaxtyping import Float
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from circuits.support.figures import TEXT_STYLE, labels_as_text
from probes.report.csv_table import Columns
from probes.stats.estimates import Estimate

# From the palette of Okabe and Ito (2008), which readers with any colour vision can tell apart.
BLUE, ORANGE, GREEN, RED = "#0072b2", "#e69f00", "#009e73", "#d55e00"
PURPLE, SKY, INK, GREY = "#cc79a7", "#56b4e9", "#1c2430", "#9aa4b1"
LINES = cycler(
    color=[BLUE, ORANGE, GREEN, PURPLE, RED, SKY, INK, GREY], linestyle=["-", "--", "-.", ":"] * 2
)
STYLE: Any = TEXT_STYLE | {
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.edgecolor": GREY,
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, RED, SKY, PURPLE, INK]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "circuit-probes",
}


class Mark(NamedTuple):
    """One cell, point, node or edge, as the page lets a reader explore it."""

    tip: str
    component: str | None = None
    ends: tuple[str, str] | None = None
    """An arrow's sender and receiver."""
    arrow: str | None = None
    """The name of its panel."""


class ReportFigure(Figure):
    """A matplotlib figure that a notebook shows even if pyplot was never imported."""

    def savefig(self, fname: Any, *arguments: Any, **options: Any) -> None:
        """With TrueType fonts, since publishers refuse matplotlib's default of Type 3."""
        fonts: Any = {"pdf.fonttype": 42, "ps.fonttype": 42}
        # A `PdfPages` embeds its fonts later, by the settings then in force, which must agree.
        with mpl.rc_context({} if isinstance(fname, PdfPages) else fonts):
            super().savefig(fname, *arguments, **options)

    def _repr_svg_(self) -> str:
        return to_svg(self)


@dataclass
class Drawing:
    figure: Figure
    rows: list[Columns] = field(default_factory=list)
    """The numbers that are drawn."""
    marks: dict[str, list[Mark]] = field(default_factory=dict)

    @classmethod
    def of_size(cls, width: float, height: float) -> "Drawing":
        return cls(ReportFigure(figsize=(width, height), layout="constrained"))

    def mark(self, artist: Artist, marks: Iterable[Mark]) -> None:
        """Give one mark for each shape of a collection or a line, in their order."""
        artist.set_gid(name := f"marks-{len(self.marks)}")
        self.marks[name] = list(marks)

    def legend(self, axes: Axes, columns: int = 4) -> None:
        keys = axes.get_legend_handles_labels()
        self.figure.legend(*keys, loc="outside upper center", ncols=columns, fontsize=9)


@dataclass(frozen=True)
class Chart:
    """A figure that has not been drawn yet."""

    title: str
    note: str
    _draw: Callable[[], Drawing]

    def draw(self) -> Drawing:
        with mpl.rc_context(STYLE):
            drawing = self._draw()
            labels_as_text(drawing.figure)
        return drawing


def to_svg(figure: Figure, salt: str = "") -> str:
    """With text as text. Figures on one page need different salts, to keep their ids apart."""
    svg, canvas, dpi = io.StringIO(), figure.canvas, figure.dpi
    with warnings.catch_warnings(), mpl.rc_context(STYLE | {"svg.hashsalt": f"figure-{salt}"}):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the reader's fonts draw the text
        # savefig would draw everything twice.
        FigureCanvasSVG(figure).print_svg(svg, metadata={"Date": None, "Creator": None})
    figure.set_canvas(canvas)
    figure.set_dpi(dpi)
    return svg.getvalue()


def bounds(estimate: Estimate, prefix: str = "") -> Columns:
    figures = {"mean": estimate.mean, "low": estimate.low, "high": estimate.high}
    return {prefix + key: value for key, value in figures.items()}


def error_bars(
    estimates: Sequence[Estimate],
) -> tuple[Float[np.ndarray, "point"], Float[np.ndarray, "2 point"]]:
    mean, low, high = np.array([(x.mean, x.low, x.high) for x in estimates]).T
    return mean, np.maximum([mean - low, high - mean], 0)
