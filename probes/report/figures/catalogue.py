"""Which figures some results have, by the name that each has in `figures/` and in Python."""

import re
from collections.abc import Iterator, Mapping
from functools import partial

from probes.graph.sites import Component
from probes.records import ran
from probes.report import holding, wiring
from probes.report.comparison.figures import comparison_charts
from probes.report.figures import curves, graph, heatmaps, places, plots
from probes.report.figures.drawing import Chart
from probes.report.figures.heatmaps import Scale
from probes.report.formats import causal_tables, listed, number
from probes.report.groups import Grouped, ShownPrompt
from probes.report.story import Story
from probes.report.task_text import when_predicting
from probes.results.circuit import CircuitResult, SearchResult
from probes.results.comparison import ComparisonResult
from probes.results.scan import ScanResult
from probes.results.study import Result
from probes.results.sweeps import PatchingSweep
from probes.stats.estimates import Estimate

Charts = Iterator[tuple[str, Chart]]


def charts(results: Result) -> dict[str, Chart]:
    found = []
    if isinstance(results, ScanResult):
        found = [*_effects(results), *_attention(results), *_others(results)]
    elif isinstance(results, SearchResult):
        found = [*_circuit(results)]
    elif isinstance(results, ComparisonResult):
        found = [*comparison_charts(results)]
    return {slug(name): chart for name, chart in found}


def slug(label: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", label.lower()))


def _effects(results: ScanResult) -> Charts:
    scale = Scale(f"effect ({results.run.metric.unit})", 4 * results.threshold)
    for label, found in causal_tables(results).items():
        count = len(found.named)
        note = f"{count or 'none'} matter{'s' * (count < 2)}"
        screen = found.screen.estimates if found.screen else {}
        note += "; hatched cells are estimates" * bool(screen)
        draw = partial(heatmaps.by_component, found.components, scale, screen)
        yield label, Chart(label.capitalize(), note, draw)
        if isinstance(found, PatchingSweep) and found.residual:
            draw = partial(heatmaps.residual_stream, found.residual, scale)
            yield f"residual {label}", Chart("The residual stream", label, draw)
    if not (patching := ran(results.probes.patching)):
        return
    note = "patched at that place alone"
    if patching.by_position and patching.positions:
        axis = "usual words (tokens before the last)"
        draw = partial(heatmaps.by_place, patching.by_position, patching.positions, scale, axis)
        yield "by position", Chart("By token", note, draw)
    if patching.by_span and patching.spans:
        axis = "usual words (span)"
        draw = partial(heatmaps.by_place, patching.by_span, patching.spans, scale, axis)
        yield "by span", Chart("By span", note, draw)


def _attention(results: ScanResult) -> Charts:
    if not (diagonal := ran(results.probes.diagonal)):
        return

    def shares(
        title: str,
        note: str,
        table: Mapping[Component, Estimate],
        label: str = "share of attention",
    ) -> Chart:
        return Chart(title, note, partial(heatmaps.by_component, table, Scale(label)))

    when = when_predicting(results)
    if diagonal.components and diagonal.uniform:
        note = f"{when}; attention spread evenly would give {number(diagonal.uniform.mean)}"
        yield "attention", shares("Attention on the needed tokens", note, diagonal.components)
    if compared := ran(results.attention_against_effect):
        unit = results.run.metric.unit
        draw = partial(plots.attention_against_effect, compared.heads, unit, results.threshold)
        note = f"attention {when}; effects in the grey band are too small to matter"
        yield "attention against effect", Chart("Attention against effect", note, draw)
    draw = partial(plots.attention_by_distance, results, diagonal)
    note = "from the token at which each acts, if it has one"
    yield "attention by distance", Chart("How far back the main heads look", note, draw)
    note = f"{when}; sinks: {listed(diagonal.sinks, 3) or 'none'}"
    yield "first token", shares("Attention on the first token", note, diagonal.first_token)
    fixed = diagonal.s_diag
    title = f"Attention on the token {fixed.offset} back, over all positions"
    note = f"attention spread evenly would give {number(fixed.uniform, 3)}"
    yield "fixed distance", shares(title, note, fixed.components)
    if digits := ran(diagonal.digits):
        title = "How often the last digit is the most attended digit"
        yield "last digit", shares(title, "", digits.top1_rate.heads, "share of prompts")


def _others(results: ScanResult) -> Charts:
    if lens := ran(results.logit_lens):
        note = "the residual stream after each layer, read as if it were the last"
        yield "logit lens", Chart("Logit lens", note, partial(plots.logit_lens, lens))
    if control := ran(results.control):
        note = f"on {control.examples} sequences of repeated random tokens"
        draw = partial(plots.positive_control, control)
        yield "positive control", Chart("The best induction heads", note, draw)


def _circuit(results: SearchResult) -> Charts:
    found = results if isinstance(results, CircuitResult) else None
    if found:
        story = Story.of(found)
        for name, each in wiring.subcircuits(found).items():
            note, draw = each.note, partial(graph.draw, story, each)
            if found.places:
                grouped = Grouped(ShownPrompt(found), each.edges, story.algorithm)
                note += grouped.left_out()
                draw = partial(places.draw, grouped, found.run.metric.unit)
            yield name, Chart(each.title, note, draw)
    if results.curve:
        held_out = results.split is not None and results.split.held_out
        worst = holding.at_worst(found) if found else ""
        note = "1 is the whole model" + "; measured on held-out examples" * held_out + worst
        yield "size", Chart("Against size", note, partial(curves.against_size, results))
    if found and (formed := ran(found.formation)):
        draw = partial(curves.formation, formed.snapshots, found.run.metric.unit)
        note = f"{formed.examples} examples at each snapshot"
        yield "formation", Chart("The circuit's parts over training", note, draw)
