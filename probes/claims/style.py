"""How the claims page's figures look."""

from typing import Any

from cycler import cycler

from circuits.support.figures import TEXT_STYLE

BLUE, ORANGE, INK, GREY = "#0072b2", "#e69f00", "#1c2430", "#9aa4b1"
STYLE: Any = TEXT_STYLE | {
    "font.size": 10,
    "axes.edgecolor": GREY,
    "axes.prop_cycle": cycler(
        color=[BLUE, ORANGE, "#009e73", "#d55e00", "#56b4e9", "#cc79a7", INK]
    ),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
