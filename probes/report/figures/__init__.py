"""The figures, drawn once by matplotlib for the page, for `figures/*.svg` and for Python."""

from probes.report.figures.drawing import BLUE, GREY, INK, ORANGE, STYLE

__all__ = ["BLUE", "GREY", "INK", "ORANGE", "STYLE"]
