"""A scan's other figures: attention against effect and distance, the logit lens and the control."""

import numpy as np
from matplotlib.ticker import MaxNLocator

from probes.report import story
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
from probes.report.formats import Results, by_effect, interval, largest, measured, number

_PROFILES = 4


def logit_lens(lens: Results) -> Drawing:
    readings = {place: found["logit_difference"] for place, found in lens["after"].items()}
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


def attention_against_effect(heads: Results, unit: str, threshold: float) -> Drawing:
    drawing = Drawing.of_size(5.6, 4.0)
    axes = drawing.figure.subplots()
    groups = {
        (False, False): ("neither", GREY, "o"),
        (True, True): ("attends and matters", BLUE, "o"),
        (True, False): ("attends only", ORANGE, "s"),
        (False, True): ("matters only", RED, "D"),
    }
    kinds = {k: (head["attention"]["named"], head["effect"]["named"]) for k, head in heads.items()}
    axes.axhspan(-threshold, threshold, color=GREY, alpha=0.15, linewidth=0)
    for kind, (label, colour, marker) in groups.items():
        if members := {name: head for name, head in heads.items() if kinds[name] == kind}:
            (x, x_error), (y, y_error) = (
                error_bars([head[key] for head in members.values()])
                for key in ("attention", "effect")
            )
            if any(kind):
                axes.errorbar(x, y, yerr=y_error, xerr=x_error, fmt="none", color=colour, lw=0.8)
            (points,) = axes.plot(x, y, marker, color=colour, markersize=6, label=label)
            tips = {
                k: f"{k}: attention {interval(h['attention'])}, effect {interval(h['effect'])}"
                for k, h in members.items()
            }
            drawing.mark(points, (Mark(tip, name) for name, tip in tips.items()))
    drawing.rows += [
        {"component": k} | bounds(h["attention"], "attention_") | bounds(h["effect"], "effect_")
        for k, h in heads.items()
    ]
    at = {k: (head["attention"]["mean"], head["effect"]["mean"]) for k, head in heads.items()}
    reach = max(threshold, *(abs(y) for _, y in at.values()))
    notable = sorted((k for k in heads if any(kinds[k])), key=lambda k: -at[k][0] - abs(at[k][1]))
    placed: list[tuple[float, float]] = []
    for name in sorted(notable[:10], key=lambda k: -at[k][1]):
        x, y = at[name]
        crowd = sum(abs(x - a) < 0.12 and abs(y - b) < 0.25 * reach for a, b in placed)
        leader = {"arrowstyle": "-", "color": GREY, "linewidth": 0.6, "relpos": (0, 0.5)}
        shift = (14, 8 - 15 * crowd)
        axes.annotate(name, (x, y), shift, textcoords="offset points", size=9, arrowprops=leader)
        placed.append((x, y))
    axes.set(xlim=(-0.04, 1.18), xlabel="attention on the needed tokens")
    axes.set(ylabel=f"largest effect ({unit})", xticks=np.linspace(0, 1, 6))
    axes.margins(y=0.12)
    drawing.legend(axes, 2)
    return drawing


def profiled_heads(results: Results) -> list[str]:
    """The heads that matter or, if none does, those that attend most to the needed tokens."""
    diagonal = results["probes"]["diagonal"]
    profiles = diagonal["offset_profile"]["scored_queries"]["components"]
    if matter := [name for name in by_effect(results) if name in profiles]:
        return matter[:_PROFILES]
    if "components" in diagonal:
        return largest(diagonal["components"], _PROFILES)
    first = diagonal["first_token"]
    return sorted(profiles, key=lambda name: first[name]["mean"] - max(profiles[name]))[:_PROFILES]


def attention_by_distance(results: Results) -> Drawing:
    diagonal, roles = results["probes"]["diagonal"], measured(results, "roles") or {}
    from_last = diagonal["offset_profile"]["scored_queries"]["components"]
    drawing = Drawing.of_size(5.6, 4.0)
    axes, drawn = drawing.figure.subplots(), []
    usual = [int(offset) for offset, share in diagonal["source_offsets"].items() if share > 0.1]
    for i, offset in enumerate(usual):
        label = None if i else "needed tokens"
        axes.axvspan(offset - 0.5, offset + 0.5, color="#ffe9b8", linewidth=0, label=label)
    for name, style in zip(profiled_heads(results), LINES, strict=False):
        role = roles.get(name, {})
        profile = np.array(role.get("profile", from_last[name]))
        origin = story.short_place(role.get("acts") if "profile" in role else None)
        axes.plot(profile, linewidth=1.4, label=f"{name}, from {origin}", **style)
        seen = np.flatnonzero(profile >= profile.max() / 20)
        (points,) = axes.plot(seen, profile[seen], ".", color=style["color"])
        tips = (f"{name}: {number(profile[back])} on the token {back} back" for back in seen)
        drawing.mark(points, (Mark(tip, name) for tip in tips))
        drawn.append((seen[-1], len(profile)))
        drawing.rows += [
            {"component": name, "from": origin, "tokens_back": back, "attention": mass}
            for back, mass in enumerate(profile.tolist())
        ]
    furthest, longest = np.max(drawn, 0)
    axes.set(xlabel="tokens back", ylabel="mean attention", ylim=(0, None))
    axes.set_xlim(-0.5, min(longest - 0.5, max(12, 1.3 * max([furthest, *usual]))))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    drawing.legend(axes, 2)
    return drawing


def positive_control(control: Results) -> Drawing:
    drawing = Drawing.of_size(9, 2.5)
    left, right = drawing.figure.subplots(1, 2)
    count, patched = len(control["heads"]), control["patching"]
    costs = {
        f"these {count} heads": patched["top_heads"],
        f"{count} random heads": patched["random_heads"],
        "the whole model": control["gap"],
    }
    panels = (
        (left, control["heads"], BLUE, "attention on the token to copy"),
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
