"""Any results on one screen, and a scan's rows there."""

import re
from collections.abc import Iterable, Mapping, Sequence
from statistics import mean
from typing import NamedTuple

from rich.console import Console
from rich.table import Table
from rich.text import Text

from circuits.support.text import printable
from probes.graph.sites import Component
from probes.records import ran
from probes.report import cautions, details, findings, task_text
from probes.report.audit import audit_summary
from probes.report.formats import (
    interval,
    largest,
    listed,
    pairs_name,
    percent,
    rate,
    settings_line,
)
from probes.report.story import Story
from probes.report.terms import terms_for
from probes.results.circuit import CircuitResult
from probes.results.scan import ScanResult
from probes.results.study import Studied
from probes.results.sweeps import AblationSweep, JointEffect
from probes.stats.estimates import Effect

_TOP, _MISTAKES, _SHOWN_CHARACTERS, _SENTENCES = 4, 3, 120, 6
Row = tuple[str, str | None]


class TerminalSummary(NamedTuple):
    headline: str
    rows: Sequence[Row]
    """Each a label and its text. A row without text is left out."""


def screen(results: Studied, headline: str, rows: Iterable[Row]) -> TerminalSummary:
    """These rows after the task and its example, and before the terms that they use."""
    shown = [*_opening(results), *rows, ("settings", settings_line(results.run))]
    text = " ".join([headline, *(f"{label} {text}" for label, text in shown if text)])
    terms = [
        f"{name}: {term.meaning}"
        for name, term in terms_for(results).items()
        if term.in_terminal and re.search(rf"\b({term.pattern or name})\b", text)
    ]
    return TerminalSummary(headline, [*shown, *labelled("terms", terms)])


def scan_rows(results: ScanResult) -> list[Row]:
    behaviour, unit = results.behaviour, results.run.metric.unit
    several = len(behaviour.pairs) > 1
    gaps = [
        f"{interval(pairs.gap)} {unit}" + f" on the {pairs_name(name)}" * several
        for name, pairs in behaviour.pairs.items()
    ]
    any_ran = any(ran(found) for _, found in results.probes)
    rows: list[Row] = [("pairs", audit_summary(results.audit) if results.audit else None)]
    asked_for = [
        *labelled("where", details.position_sentences(results)),
        *labelled("groups", details.condition_sentences(results)),
        *labelled("metrics", details.metric_sentences(results)),
    ]
    if behaviour.verdict != "fails":
        rows += [
            ("gap", "; ".join(gaps)),
            *story_rows(results),
            *_effects(results),
            ("attention", findings.attention_sentence(results)),
            *asked_for,
            ("logic", findings.gate_sentence(results)),
            ("edits", _edits(results)),
        ]
    else:
        rows += [row for row in _effects(results) if "no part matters" not in (row[1] or "")]
        rows += asked_for
    known = findings.calibration_sentence(results.calibration)
    return [
        *rows,
        ("screen", findings.screen_sentence(results)),
        ("control", findings.control_sentence(results) or known),
        *(("warning", warning) for warning in cautions.scan_warnings(results)),
        ("note", " ".join(cautions.skipped_probes(results, not (results.audit and any_ran)))),
    ]


def story_rows(results: ScanResult | CircuitResult) -> list[Row]:
    story = Story.of(results)
    steps = (
        f"{place}: {'; '.join(sentences[:_SENTENCES] + ['…'] * (len(sentences) > _SENTENCES))}"
        for place, sentences in story.steps(briefly=True)
    )
    weaker = story.weaker_parts()
    return labelled("how", [*steps, *[f"Weaker parts: {listed(weaker)}"] * bool(weaker)])


def print_screen(screen: TerminalSummary) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 100
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in screen.rows:
        if text:
            style = "yellow" if label == "warning" else "dim"
            grid.add_row(Text(printable(label), style), Text(printable(text)))
    console.print(printable(screen.headline), style="bold")
    console.print(grid)


def labelled(label: str, texts: Iterable[str]) -> list[Row]:
    return [("" if i else label, text) for i, text in enumerate(texts)]


def _opening(results: Studied) -> list[Row]:
    behaviour, pair = results.behaviour, task_text.example_pairs(results)[0]
    clean, corrupt = ("".join(piece.text for piece in side) for side in (pair.clean, pair.corrupt))
    wrong = "" if pair.wrong_answer is None else f", not {_quoted(pair.wrong_answer)}"
    second = f"{rate(behaviour.token_accuracy)} of answer tokens"
    if behaviour.open_ended:
        second = f"{rate(behaviour.pairwise_accuracy)} prefer the right answer to the wrong one"
    rows: list[Row] = [
        ("task", task_text.task_sentence(results)),
        ("clean", f"{_end_of(clean)} -> {_quoted(pair.answer)}{wrong}"),
        ("corrupt", _end_of(corrupt)),
        ("right", f"{rate(behaviour.accuracy)} of examples; {second}"),
    ]
    if behaviour.verdict != "fails":
        return [*rows, ("try", behaviour.advice)]
    wrongs = (
        f"{_end_of(prompt)} -> {_quoted(said)}, not {_quoted(right)}"
        for prompt, right, said in task_text.mistakes(results)[:_MISTAKES]
    )
    return [*rows, *labelled("it says", wrongs), *labelled("try", findings.next_steps(results))]


def _quoted(answer: str) -> str:
    return f"'{answer[:_SHOWN_CHARACTERS]}{'…' * (len(answer) > _SHOWN_CHARACTERS)}'"


def _end_of(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else f"… {text[-_SHOWN_CHARACTERS:]}"


def _effects(results: ScanResult) -> list[Row]:
    rows: list[Row] = []
    for setting, sweep in results.probes.sweeps().items():
        how = f"in {results.run.metric.unit}"
        if setting.kind == "ablation":
            how = f"{setting.name}, {how}"
        elif len(results.behaviour.pairs) > 1:
            how = f"{pairs_name(setting.name)}, {how}"
        rows.append((setting.measure, f"{how}: {_top(sweep.components)}"))
        rows += [("", f"neurons: {_top(sweep.neurons)}")] if sweep.neurons else []
        rows += [("", x) for x in _sets(sweep.sets)] if isinstance(sweep, AblationSweep) else []
    if (ablation := ran(results.probes.ablation)) and ablation.sets_under_corrupt:
        rows += [("", f"corrupt ablation, {text}") for text in _sets(ablation.sets_under_corrupt)]
    return rows


def _sets(sets: Mapping[str, JointEffect]) -> list[str]:
    return [
        f"set {name}: {interval(x)}" + (f", accuracy {rate(x.accuracy)}" if x.accuracy else "")
        for name, x in sets.items()
    ]


def _top(components: Mapping[Component, Effect]) -> str:
    count = sum(estimate.named for estimate in components.values())
    shown = [f"{k} {interval(components[k])}" for k in largest(components, min(count, _TOP) or 1)]
    if not count:
        return f"no part matters; the largest effect is {shown[0]}"
    return ", ".join(shown) + (f" and {count - _TOP} more that matter" if count > _TOP else "")


def _edits(results: ScanResult) -> str | None:
    edited = ran(results.probes.counterfactuals)
    rates: dict[bool, list[float]] = {True: [], False: []}
    for family in edited.measured.values() if edited else ():
        rates[family.expected_change_rate > 0.5].append(family.change_rate.mean)
    parts = [
        f"{percent(mean(found))} of the edits that should{' change it' if due else ' not'}"
        for due, found in rates.items()
        if found
    ]
    return f"the answer changes on {listed(parts)}" if parts else None
