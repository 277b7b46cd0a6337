"""Any results on one screen, and a scan's rows there."""

import re
from collections.abc import Iterable, Sequence
from statistics import mean
from typing import NamedTuple

from rich.console import Console
from rich.table import Table
from rich.text import Text

from circuits.text import printable
from probes.report import cautions, details, findings, story, task_text
from probes.report.audit import audit_summary
from probes.report.formats import (
    Results,
    causal_tables,
    interval,
    largest,
    listed,
    metric_of,
    percent,
    ran,
    rate,
    settings_line,
)
from probes.report.terms import terms_for

_TOP, _MISTAKES, _SHOWN_CHARACTERS, _SENTENCES = 4, 3, 120, 6
Row = tuple[str, str | None]


class Screen(NamedTuple):
    headline: str
    rows: Sequence[Row]
    """Each a label and its text. A row without text is left out."""


def screen(results: Results, headline: str, rows: Iterable[Row]) -> Screen:
    """These rows after the task and its example, and before the terms that they use."""
    shown = [*_opening(results), *rows, ("settings", settings_line(results["run"]))]
    text = " ".join([headline, *(f"{label} {text}" for label, text in shown if text)])
    terms = [
        f"{name}: {term.meaning}"
        for name, term in terms_for(results).items()
        if term.in_terminal and re.search(rf"\b({term.pattern or name})\b", text)
    ]
    return Screen(headline, [*shown, *labelled("terms", terms)])


def scan_rows(results: Results) -> list[Row]:
    behaviour, unit = results["behaviour"], metric_of(results)["unit"]
    several = len(behaviour["pairs"]) > 1
    gaps = [
        f"{interval(pairs['gap'])} {unit}" + f" on the {name.replace('_', ' ')} pairs" * several
        for name, pairs in behaviour["pairs"].items()
    ]
    on_pairs, any_ran = "audit" in results, any(ran(results, k) for k in results["probes"])
    rows: list[Row] = [("pairs", audit_summary(results["audit"]) if on_pairs else None)]
    asked_for = [
        *labelled("where", details.position_sentences(results)),
        *labelled("groups", details.condition_sentences(results)),
        *labelled("metrics", details.metric_sentences(results)),
    ]
    if behaviour["verdict"] != "fails":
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
    return [
        *rows,
        ("screen", findings.screen_sentence(results)),
        ("control", findings.control_sentence(results) or findings.calibration_sentence(results)),
        *(("warning", warning) for warning in cautions.scan_warnings(results)),
        ("note", " ".join(cautions.skipped_probes(results, expected=not (on_pairs and any_ran)))),
    ]


def story_rows(results: Results) -> list[Row]:
    steps = (
        f"{place}: {'; '.join(sentences[:_SENTENCES] + ['…'] * (len(sentences) > _SENTENCES))}"
        for place, sentences in story.steps(results, briefly=True)
    )
    weaker = story.weaker_parts(results)
    return labelled("how", [*steps, *[f"Weaker parts: {listed(weaker)}"] * bool(weaker)])


def print_screen(screen: Screen) -> None:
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


def _opening(results: Results) -> list[Row]:
    behaviour, pair = results["behaviour"], task_text.example_pairs(results)[0]
    clean, corrupt = ("".join(piece.text for piece in side) for side in (pair.clean, pair.corrupt))
    wrong = "" if pair.wrong_answer is None else f", not {_quoted(pair.wrong_answer)}"
    second, key = "of answer tokens", "token_accuracy"
    if behaviour["open_ended"]:
        second, key = "prefer the right answer to the wrong one", "pairwise_accuracy"
    rows: list[Row] = [
        ("task", task_text.task_sentence(results)),
        ("clean", f"{_end_of(clean)} -> {_quoted(pair.answer)}{wrong}"),
        ("corrupt", _end_of(corrupt)),
        ("right", f"{rate(behaviour['accuracy'])} of examples; {rate(behaviour[key])} {second}"),
    ]
    if behaviour["verdict"] != "fails":
        return [*rows, ("try", behaviour.get("advice"))]
    wrongs = (
        f"{_end_of(prompt)} -> {_quoted(said)}, not {_quoted(right)}"
        for prompt, right, said in task_text.mistakes(results)[:_MISTAKES]
    )
    return [*rows, *labelled("it says", wrongs), *labelled("try", findings.next_steps(results))]


def _quoted(answer: str) -> str:
    return f"'{answer[:_SHOWN_CHARACTERS]}{'…' * (len(answer) > _SHOWN_CHARACTERS)}'"


def _end_of(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else f"… {text[-_SHOWN_CHARACTERS:]}"


def _effects(results: Results) -> list[Row]:
    rows: list[Row] = []
    unit = f"in {metric_of(results)['unit']}"
    for label, found in causal_tables(results).items():
        probe, _, setting = label.partition(", ")
        if " " in probe:
            setting, probe = probe.split()
        rows.append(
            (probe, f"{', '.join(filter(None, [setting, unit]))}: " + _top(found["components"]))
        )
        rows += [("", f"neurons: {_top(found['neurons'])}")] if "neurons" in found else []
        rows += [("", text) for text in _sets(found.get("sets", {}))]
    under_corrupt = (ran(results, "ablation") or {}).get("sets_under_corrupt", {})
    return rows + [("", f"corrupt ablation, {text}") for text in _sets(under_corrupt)]


def _sets(sets: Results) -> list[str]:
    return [f"set {k}: {interval(x)}, accuracy {rate(x['accuracy'])}" for k, x in sets.items()]


def _top(components: Results) -> str:
    count = sum(estimate["named"] for estimate in components.values())
    shown = [f"{k} {interval(components[k])}" for k in largest(components, min(count, _TOP) or 1)]
    if not count:
        return f"no part matters; the largest effect is {shown[0]}"
    return ", ".join(shown) + (f" and {count - _TOP} more that matter" if count > _TOP else "")


def _edits(results: Results) -> str | None:
    families = (ran(results, "counterfactuals") or {}).get("families", {}).values()
    rates: dict[bool, list[float]] = {True: [], False: []}
    for family in (each for each in families if "skipped" not in each):
        rates[family["expected_change_rate"] > 0.5].append(family["change_rate"]["mean"])
    parts = [
        f"{percent(mean(found))} of the edits that should{' change it' if due else ' not'}"
        for due, found in rates.items()
        if found
    ]
    return f"the answer changes on {listed(parts)}" if parts else None
