"""A run's curves as one picture."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from circuits.support.figures import TEXT_STYLE, labels_as_text
from trainers.evaluation import NOTHING_HELD_OUT

_COLOURS = {"train": "#2166ac", "held_out": "#d9730d"}
_LEAST_LOSS = 1e-8
"""Where a loss that rounds to zero is drawn."""


@mpl.rc_context(TEXT_STYLE)
def draw_curves(metrics: Sequence[Mapping[str, Any]], title: str, stratum: str) -> bytes:
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    figure.suptitle(title)
    (accuracy, loss), (strata, norm) = figure.subplots(2, 2, sharex=True)
    steps = [row["step"] for row in metrics]
    parts = [part for part in _COLOURS if metrics[-1][part]]
    tables = [row[parts[-1]]["by_stratum"] for row in metrics]
    names = [name for name, share in tables[-1].items() if share != NOTHING_HELD_OUT]
    for part in parts:
        label, colour = part.replace("_", " "), _COLOURS[part]
        losses = [max(row[part]["loss"], _LEAST_LOSS) for row in metrics]
        loss.plot(steps, losses, color=colour, label=label)
        draws = [draw for draw in ("stratified", "uniform") if metrics[-1][part][draw] is not None]
        # With one stratum the two draws are the same.
        for draw, dashes in zip(draws if len(names) > 1 else draws[-1:], "-:", strict=False):
            values = [row[part][draw] for row in metrics]
            accuracy.plot(steps, values, dashes, color=colour, label=f"{label}, {draw}")
    norm.plot(steps, [row["weight_norm"] for row in metrics], color="#1c2430")

    grid = np.array([[table[name] for table in tables] for name in names])
    edges = [*(int(name) - 0.5 for name in names), int(names[-1]) + 0.5]
    spans = [steps[0], *np.convolve(steps, [0.5, 0.5], "valid"), steps[-1]]
    figure.colorbar(strata.pcolormesh(spans, edges, grid, vmin=0, vmax=1, cmap="Blues"))
    strata.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))

    accuracy.set(title="Sequence accuracy", ylim=(-0.02, 1.02))
    loss.set(title="Loss", yscale="log")
    strata.set(title=f"Accuracy by stratum, {label}", xlabel="step", ylabel=stratum)
    norm.set(title="Weight norm", xlabel="step")
    for axes in (accuracy, loss):
        axes.legend(frameon=False)
    for axes in (accuracy, loss, norm):
        axes.spines[["top", "right"]].set_visible(False)
    labels_as_text(figure)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100)
    return png.getvalue()
