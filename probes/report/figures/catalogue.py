"""Which figures some results have, by the name that each has in `figures/` and in Python."""

import re
from collections.abc import Iterator
from functools import partial

from probes.report import wiring
from probes.report.comparison.figures import comparison_charts
from probes.report.figures import curves, graph, heatmaps, plots
from probes.report.figures.drawing import Chart
from probes.report.figures.heatmaps import Scale
from probes.report.formats import (
    Results,
    causal_tables,
    listed,
    measured,
    metric_of,
    number,
    ran,
    threshold_of,
)
from probes.results.migration import kind_of

Charts = Iterator[tuple[str, Chart]]


def charts(results: Results) -> dict[str, Chart]:
    parts = {
        "scan": (_effects, _attention, _others),
        "circuit": (_circuit,),
        "compare": (comparison_charts,),
    }
    chosen = parts.get(kind_of(results) or "", ())
    return {slug(name): chart for part in chosen for name, chart in part(results)}


def slug(label: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", label.lower()))


def _effects(results: Results) -> Charts:
    scale = Scale(f"effect ({metric_of(results)['unit']})", 4 * threshold_of(results))
    for label, found in causal_tables(results).items():
        count = len(found["named"])
        note = f"{count or 'none'} matter{'s' * (count < 2)}"
        screen = found.get("screen", {}).get("estimates")
        note += "; hatched cells are estimates" * bool(screen)
        draw = partial(heatmaps.by_component, found["components"], scale, screen)
        yield label, Chart(label.capitalize(), note, draw)
        if "residual" in found:
            draw = partial(heatmaps.residual_stream, found["residual"], scale)
            yield f"residual {label}", Chart("The residual stream", label, draw)
    patching = ran(results, "patching") or {}
    if "by_position" in patching:
        for key, places, title, axis in (
            ("by_position", "positions", "By token", "usual words (tokens before the last)"),
            ("by_span", "spans", "By span", "usual words (span)"),
        ):
            draw = partial(heatmaps.by_place, patching[key], patching[places], scale, axis)
            yield key, Chart(title, "patched at that place alone", draw)


def _attention(results: Results) -> Charts:
    if not (diagonal := ran(results, "diagonal")):
        return

    def shares(title: str, note: str, table: Results, label: str = "share of attention") -> Chart:
        return Chart(title, note, partial(heatmaps.by_component, table, Scale(label)))

    if "components" in diagonal:
        note = f"attention spread evenly would give {number(diagonal['uniform']['mean'])}"
        yield "attention", shares("Attention on the needed tokens", note, diagonal["components"])
    if heads := results["attention_against_effect"].get("heads"):
        unit, threshold = metric_of(results)["unit"], threshold_of(results)
        draw = partial(plots.attention_against_effect, heads, unit, threshold)
        note = "effects in the grey band are too small to matter"
        yield "attention against effect", Chart("Attention against effect", note, draw)
    draw = partial(plots.attention_by_distance, results)
    note = "without attention on the first token" if measured(results, "roles") else ""
    yield "attention by distance", Chart("How far back the main heads look", note, draw)
    note = f"sinks: {listed(diagonal['sinks'], 3) or 'none'}"
    yield "first token", shares("Attention on the first token", note, diagonal["first_token"])
    fixed = diagonal["s_diag"]
    title = f"Attention on the token {fixed['offset']} back, over all positions"
    note = f"attention spread evenly would give {number(fixed['uniform'], 3)}"
    yield "fixed distance", shares(title, note, fixed["components"])
    if digits := measured(diagonal, "digits"):
        title = "How often the last digit is the most attended digit"
        yield "last digit", shares(title, "", digits["top1_rate"]["heads"], "share of prompts")


def _others(results: Results) -> Charts:
    if lens := measured(results, "logit_lens"):
        note = "the residual stream after each layer, read as if it were the last"
        yield "logit lens", Chart("Logit lens", note, partial(plots.logit_lens, lens))
    if control := measured(results, "control"):
        note = f"on {control['examples']} sequences of repeated random tokens"
        draw = partial(plots.positive_control, control)
        yield "positive control", Chart("The best induction heads", note, draw)


def _circuit(results: Results) -> Charts:
    if "no_circuit" not in results:
        for name, each in wiring.subcircuits(results).items():
            yield name, Chart(each.title, each.note, partial(graph.draw, results, each))
    if results.get("curve"):
        held_out = results.get("split", {}).get("held_out") and "exact" not in results
        note = "on held-out examples; " * bool(held_out) + "1 is the whole model"
        yield "size", Chart("Against size", note, partial(curves.against_size, results))
    if formed := measured(results, "formation"):
        draw = partial(curves.formation, formed["snapshots"], metric_of(results)["unit"])
        note = f"{formed['examples']} examples at each snapshot"
        yield "formation", Chart("The circuit's parts over training", note, draw)
