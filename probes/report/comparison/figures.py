"""A comparison's figures: behaviour by model, and each part's effect in each model."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from textwrap import shorten, wrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from circuits.support.figures import LINE_BREAK
from probes.report.csv_table import Columns
from probes.report.figures.drawing import (
    GREY,
    INK,
    LINES,
    Chart,
    Drawing,
    Mark,
    bounds,
    error_bars,
)
from probes.report.formats import interval, number, pairs_name, rate, setting_label
from probes.results.comparison import BriefEffect, ComparedModel, ComparisonResult, PartName
from probes.results.study import Setting
from probes.stats.estimates import Estimate

_MOST_ROWS, _MOST_LINES, _LABELLED_COLUMNS = 20, 8, 10
_THRESHOLDS_IN_GAP = 20


def comparison_charts(results: ComparisonResult) -> Iterator[tuple[str, Chart]]:
    over_steps = results.one_training_run
    yield "behaviour", Chart("Accuracy and gap", "with 95% intervals", partial(_behaviour, results))
    for setting in results.settings:
        label = setting_label(setting)
        if over_steps:
            most, draw, note = _MOST_LINES, _lines, "bands are 95% intervals"
        else:
            most, draw, note = _MOST_ROWS, _grid, _grid_note(results, setting)
        parts = _largest_parts(results, setting, most)
        left_out = sum(setting in part.effects for part in results.parts.values()) > most
        note += f"; the {most} parts with the largest effects" * left_out
        yield label, Chart(label.capitalize(), note, partial(draw, results, setting, parts))


def _largest_parts(results: ComparisonResult, setting: Setting, most: int) -> list[PartName]:
    sizes = {
        name: max(abs(figure.mean) for figure in part.effects[setting].values())
        for name, part in results.parts.items()
        if setting in part.effects
    }
    chosen = sorted(sizes, key=lambda name: -sizes[name])[:most]
    return [name for name in sizes if name in chosen]


def _short(label: str) -> str:
    return label if len(label) <= 26 else f"{label[:12]}…{label[-13:]}"


def _behaviour(results: ComparisonResult) -> Drawing:
    models, over_steps = results.distinct, results.one_training_run
    drawing = Drawing.of_size(8.5, 3.0 if over_steps else 1.2 + 0.3 * len(models))
    left, right = drawing.figure.subplots(1, 2, sharey=not over_steps)
    behaviours = {label: model.behaviour for label, model in models.items()}
    series: list[tuple[Axes, str, Mapping[str, Estimate]]]
    series = [(left, "accuracy", {k: x.accuracy for k, x in behaviours.items()})]
    for family in dict.fromkeys(name for each in behaviours.values() for name in each.pairs):
        gaps = {k: x.pairs[family].gap for k, x in behaviours.items() if family in x.pairs}
        series.append((right, pairs_name(family), gaps))
    for index, ((axes, name, found), style) in enumerate(zip(series, LINES(), strict=False)):
        colour = INK if axes is left else style["color"]
        means, errors = error_bars(list(found.values()))
        points: tuple[ArrayLike, ArrayLike]
        if over_steps:
            points = [models[label].step or 0 for label in found], means
            axes.errorbar(*points, yerr=errors, color=colour, linewidth=1.2)
        else:
            shift = 0.25 * (index - len(series) / 2) * (axes is right)
            points = means, [list(models).index(label) + shift for label in found]
            axes.errorbar(*points, xerr=errors, color=colour, linestyle="none")
        (dots,) = axes.plot(*points, "osD^v"[index % 5], color=colour, markersize=4, label=name)
        shown = rate if axes is left else interval
        drawing.mark(dots, (Mark(f"{label}, {name}: {shown(x)}") for label, x in found.items()))
        measure = {"measure": "accuracy"} if axes is left else {"measure": f"gap, {name}"}
        drawing.rows += [{"model": label} | measure | bounds(x) for label, x in found.items()]

    accuracy, gap = (left.yaxis, right.yaxis) if over_steps else (left.xaxis, right.xaxis)
    accuracy.set(label_text="examples right", major_formatter=PercentFormatter(1, 0))
    gap.set_label_text(f"gap ({results.run.metric.unit})")
    if over_steps:
        left.set_ylim(-0.03, 1.03)
        _steps_along(left, models)
        _steps_along(right, models)
    else:
        left.set(xlim=(-0.03, 1.03), ylim=(len(models) - 0.5, -0.5))
        left.set_yticks(range(len(models)), [*map(_short, models)])
        right.axvline(0, color=GREY, linewidth=1, linestyle=":")
    if len(series) > 2:
        drawing.legend(right)
    return drawing


def _steps_along(axes: Axes, models: Mapping[str, ComparedModel]) -> None:
    """Checkpoints that are spaced by factors get a scale on which they can be told apart."""
    steps = sorted(model.step for model in models.values() if model.step)
    axes.set_xlabel("training step")
    if steps and steps[-1] >= 100 * steps[0]:
        axes.set_xscale("symlog", linthresh=steps[0])
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))


def _lines(results: ComparisonResult, setting: Setting, parts: Sequence[PartName]) -> Drawing:
    drawing, models = Drawing.of_size(5.6, 3.4), results.distinct
    axes = drawing.figure.subplots()
    order = list(results.parts)  # so that a part looks the same in every figure, if it can
    styles = dict(zip(order if len(order) <= _MOST_LINES else parts, LINES, strict=False))
    for part in parts:
        found = results.parts[part].effects[setting]
        steps, style = [models[label].step or 0 for label in found], styles[part]
        mean, low, high = zip(*(bounds(each).values() for each in found.values()), strict=True)
        axes.fill_between(steps, low, high, color=style["color"], alpha=0.15, linewidth=0)
        axes.plot(steps, mean, label=shorten(str(part), 40), **style)
        (dots,) = axes.plot(steps, mean, "o", color=style["color"], markersize=3)
        tips = (f"{part} at {label}: {interval(x)}" for label, x in found.items())
        drawing.mark(dots, (Mark(tip) for tip in tips))
        drawing.rows += [_row(part, label, figure) for label, figure in found.items()]
    _steps_along(axes, models)
    axes.set_ylabel(f"effect ({results.run.metric.unit})")
    drawing.legend(axes, 4 if results.matched_by == "number" else 2)
    return drawing


def _row(part: PartName, label: str, figure: BriefEffect) -> Columns:
    return {"part": str(part), "model": label} | bounds(figure) | {"named": figure.named}


def _gap(model: ComparedModel, setting: Setting) -> float:
    """Or, for a gap near zero, the one at which an effect could be told from nothing."""
    return _THRESHOLDS_IN_GAP * model.effects[setting].threshold


def _grid_note(results: ComparisonResult, setting: Setting) -> str:
    note = "as shares of each model's own gap; an outlined cell matters"
    for label, model in results.distinct.items():
        pairs = model.behaviour.pairs.get(setting.name, model.behaviour.first_family)
        if setting in model.effects and _gap(model, setting) > 1.01 * abs(pairs.gap.mean):
            least = f"{_gap(model, setting):.2g} {results.run.metric.unit}"
            note += f"; {label}'s gap is so small that it counts as {least}"
    return note


def _grid(results: ComparisonResult, setting: Setting, parts: Sequence[PartName]) -> Drawing:
    """Models differ in how large their logits are, so each is coloured by its own gap."""
    models = {k: x for k, x in results.distinct.items() if setting in x.effects}
    labels, labelled = list(models), len(models) <= _LABELLED_COLUMNS
    width = 3.2 + len(labels) * (1.0 if labelled else 0.4)
    drawing = Drawing.of_size(max(5.6, width), 1.0 + 0.46 * max(len(parts), 3))
    axes, grid, marks = drawing.figure.subplots(), np.zeros((len(parts), len(labels))), []
    for row, column in np.ndindex(grid.shape):
        part, label = parts[row], labels[column]
        compared = results.parts[part]
        if (figure := compared.effects[setting].get(label)) is None:
            absent = "none has this role" if isinstance(part, str) else "not measured"
            marks.append(Mark(f"{part} in {label}: {absent}"))
            axes.text(column, row, "-", ha="center", va="center", c=GREY, in_layout=False)
            continue
        members = [*map(str, compared.members[label])]
        grid[row, column] = share = figure.mean / _gap(models[label], setting)
        text = f"{number(100 * share, 0)}%"
        effect = f"{interval(figure)} {results.run.metric.unit}, or {text} of the gap"
        marks.append(Mark(f"{', '.join(members)} in {label}: {effect}"))
        more = {"members": " ".join(members), "share_of_gap": share}
        drawing.rows.append(_row(part, label, figure) | more)
        if figure.named:
            outline = Rectangle((column - 0.47, row - 0.45), 0.94, 0.9, fill=False, ec=INK, lw=1.2)
            axes.add_patch(outline).set(clip_on=False, in_layout=False, zorder=2)
        if labelled:
            who = members[0] + f" +{len(members) - 1}" * (len(members) > 1)
            colour = "white" if abs(share) > 0.55 else INK
            style = {"ha": "center", "va": "center", "c": colour, "size": 8.5, "in_layout": False}
            axes.text(
                column, row, text + (LINE_BREAK + who) * (members != [str(part)]), None, **style
            )
    edges = (np.arange(n + 1) - 0.5 for n in grid.shape[::-1])
    mesh = axes.pcolormesh(*edges, grid, cmap="RdBu_r", vmin=-1, vmax=1, ec="white", lw=0.5)
    bar = drawing.figure.colorbar(
        mesh, label="share of the gap", aspect=4 + 2 * len(parts), format=PercentFormatter(1, 0)
    )
    bar.outline.set_visible(False)
    drawing.mark(mesh, marks)
    names = [*map(_short, labels)]
    slanted = not labelled or max(map(len, names)) > 13
    axes.set_xticks(range(len(labels)), names)
    for tick in axes.get_xticklabels() if slanted else ():
        tick.set(rotation=30, rotation_mode="anchor", horizontalalignment="right")
    axes.set_yticks(
        range(len(parts)), [LINE_BREAK.join(wrap(str(x), 32, max_lines=2)) for x in parts]
    )
    axes.invert_yaxis()
    axes.tick_params(length=0, labelsize=9)
    axes.spines[:].set_visible(False)
    return drawing
