"""A scan's other figures: attention against effect and distance, the logit lens and the control."""

from collections.abc import Mapping

import numpy as np
from matplotlib.ticker import MaxNLocator

from probes.graph.sites import Component
from probes.records import ran
from probes.report.figures.drawing import (
    BLUE,
    GREY,
    INK,
    LINES,
    ORANGE,
    RED,
    Drawing,
    Mark,
    bounds,
    error_bars,
)
from probes.report.formats import by_effect, interval, largest, number
from probes.report.story import short_place
from probes.report.task_text import when_predicting
from probes.results.explanations import LogitLens, Role
from probes.results.scan import ControlResult, DiagonalResult, HeadComparison, ScanResult
from probes.stats.estimates import Estimate

_PROFILES = 4


def logit_lens(lens: LogitLens) -> Drawing:
    readings = {place: found.logit_difference for place, found in lens.after.items()}
    drawing = Drawing.of_size(5.6, 3.2)
    axes = drawing.figure.subplots()
    axes.axhline(0, color=GREY, linewidth=0.8)
    means, errors = error_bars(list(readings.values()))
    axes.errorbar(list(readings), means, errors, color=BLUE, linewidth=1.2)
    (points,) = axes.plot(means, "o", color=BLUE, markersize=5)
    drawing.mark(points, (Mark(f"after {k}: {interval(x)}") for k, x in readings.items()))
    drawing.rows += [{"after": place} | bounds(x) for place, x in readings.items()]
    axes.xaxis.set_major_locator(MaxNLocator(13, integer=True))
    axes.set(xlabel="read after", ylabel="logit difference")
    return drawing


def attention_against_effect(
    heads: Mapping[Component, HeadComparison], unit: str, threshold: float
) -> Drawing:
    drawing = Drawing.of_size(5.6, 4.0)
    axes = drawing.figure.subplots()
    groups = {
        (False, False): ("neither", GREY, "o"),
        (True, True): ("attends and matters", BLUE, "o"),
        (True, False): ("attends only", ORANGE, "s"),
        (False, True): ("matters only", RED, "D"),
    }
    kinds = {k: (head.attention.named, head.effect.named) for k, head in heads.items()}
    axes.axhspan(-threshold, threshold, color=GREY, alpha=0.15, linewidth=0)
    for kind, (label, colour, marker) in groups.items():
        if members := {name: head for name, head in heads.items() if kinds[name] == kind}:
            xs, x_error = error_bars([head.attention for head in members.values()])
            ys, y_error = error_bars([head.effect for head in members.values()])
            if any(kind):
                axes.errorbar(xs, ys, yerr=y_error, xerr=x_error, fmt="none", color=colour, lw=0.8)
            (points,) = axes.plot(xs, ys, marker, color=colour, markersize=6, label=label)
            tips = {
                k: f"{k}: attention {interval(h.attention)}, effect {interval(h.effect)}"
                for k, h in members.items()
            }
            drawing.mark(points, (Mark(tip, head.name) for head, tip in tips.items()))
    drawing.rows += [
        {"component": k.name} | bounds(h.attention, "attention_") | bounds(h.effect, "effect_")
        for k, h in heads.items()
    ]
    at = {k: (head.attention.mean, head.effect.mean) for k, head in heads.items()}
    reach = max(threshold, *(abs(y) for _, y in at.values()))
    notable = sorted((k for k in heads if any(kinds[k])), key=lambda k: -at[k][0] - abs(at[k][1]))
    placed: list[tuple[float, float]] = []
    for name in sorted(notable[:10], key=lambda k: -at[k][1]):
        x, y = at[name]
        crowd = sum(abs(x - a) < 0.12 and abs(y - b) < 0.25 * reach for a, b in placed)
        leader = {"arrowstyle": "-", "color": GREY, "linewidth": 0.6, "relpos": (0, 0.5)}
        shift = (14, 8 - 15 * crowd)
        axes.annotate(
            str(name), (x, y), shift, textcoords="offset points", size=9, arrowprops=leader
        )
        placed.append((x, y))
    axes.set(xlim=(-0.04, 1.18), xlabel="attention on the needed tokens")
    axes.set(ylabel=f"largest effect ({unit})", xticks=np.linspace(0, 1, 6))
    axes.margins(y=0.12)
    drawing.legend(axes, 2)
    return drawing


def _profiled_heads(results: ScanResult, diagonal: DiagonalResult) -> list[Component]:
    """The heads that matter or, if none does, those that attend most to the needed tokens."""
    profiles = diagonal.offset_profile.scored_queries.components
    if matter := [name for name in by_effect(results) if name in profiles]:
        return matter[:_PROFILES]
    if diagonal.components:
        return largest(diagonal.components, _PROFILES)
    first = diagonal.first_token
    return sorted(profiles, key=lambda name: first[name].mean - max(profiles[name]))[:_PROFILES]


def attention_by_distance(results: ScanResult, diagonal: DiagonalResult) -> Drawing:
    roles = ran(results.roles) or {}
    from_last = diagonal.offset_profile.scored_queries.components
    drawing = Drawing.of_size(5.6, 4.3)
    axes, drawn = drawing.figure.subplots(), []
    usual = [offset for offset, share in diagonal.source_offsets.items() if share > 0.1]
    for i, offset in enumerate(usual):
        label = None if i else "needed tokens"
        axes.axvspan(offset - 0.5, offset + 0.5, color="#ffe9b8", linewidth=0, label=label)
    for name, style in zip(_profiled_heads(results, diagonal), LINES, strict=False):
        role = roles.get(name, Role())
        profile, origin = np.array(from_last[name]), when_predicting(results)
        if role.acts and role.profile:
            profile, origin = np.array(role.profile), f"from {short_place(role.acts)}"
        axes.plot(profile, linewidth=1.4, label=f"{name}, {origin}", **style)
        seen = np.flatnonzero(profile >= profile.max() / 20)
        (points,) = axes.plot(seen, profile[seen], ".", color=style["color"])
        tips = (f"{name}: {number(profile[back])} on the token {back} back" for back in seen)
        drawing.mark(points, (Mark(tip, str(name)) for tip in tips))
        drawn.append((seen[-1], len(profile)))
        drawing.rows += [
            {"component": str(name), "measured": origin, "tokens_back": back, "attention": mass}
            for back, mass in enumerate(profile.tolist())
        ]
    furthest, longest = np.max(drawn, 0)
    axes.set(xlabel="tokens back", ylabel="mean attention", ylim=(0, None))
    axes.set_xlim(-0.5, min(longest - 0.5, max(12, 1.3 * max([furthest, *usual]))))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    drawing.legend(axes, 1)
    return drawing


def positive_control(control: ControlResult) -> Drawing:
    drawing = Drawing.of_size(9, 2.5)
    left, right = drawing.figure.subplots(1, 2)
    count, patched = len(control.heads), control.patching
    heads: dict[str, Estimate] = {head.name: mass for head, mass in control.heads.items()}
    costs: dict[str, Estimate] = {
        f"these {count} heads": patched.top_heads,
        f"{count} random heads": patched.random_heads,
        "the whole model": control.gap,
    }
    panels = (
        (left, heads, BLUE, "attention on the token to copy"),
        (right, costs, [BLUE, GREY, INK], "effect of patching (logits)"),
    )
    for axes, bars, colours, label in panels:
        means, errors = error_bars(list(bars.values()))
        shapes = axes.barh(list(bars), means, 0.6, xerr=errors, color=colours, ecolor=ORANGE)
        for shape, (name, found) in zip(shapes, bars.items(), strict=True):
            drawing.mark(
                shape, [Mark(f"{name}: {interval(found)}", name if axes is left else None)]
            )
            drawing.rows.append({"measure": label, "of": name} | bounds(found))
        axes.set(xlabel=label)
        axes.invert_yaxis()
    left.set_xlim(0, 1)
    return drawing
