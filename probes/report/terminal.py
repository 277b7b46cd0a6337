"""Any results on one screen, and a scan's rows there."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import mean
from typing import NamedTuple

from rich.console import Console
from rich.table import Table
from rich.text import Text

from circuits.support.text import printable
from probes.graph.sites import Component
from probes.records import Skipped, ran
from probes.report import cautions, conditions, details, findings, task_text
from probes.report.formats import interval, largest, listed, pairs_name, percent, rate
from probes.results.scan import ScanResult
from probes.results.study import Studied
from probes.results.sweeps import AblationSweep, JointEffect
from probes.stats.estimates import Effect

_TOP, _MISTAKES, _SHOWN_CHARACTERS = 3, 3, 60
LINES, WIDTH = 22, 100
"""With the report's path and the next prompt, that fills a terminal of 24 lines. The width is for
output that goes elsewhere."""
_MORE = " […]"
STEPS = "steps"
"""The label of an algorithm, all of whose rows count as its first."""
Row = tuple[str, str | None]


class TerminalSummary(NamedTuple):
    headline: str
    rows: Sequence[Row]
    """Each a label and its text, the most important first. A row without text is left out, and one
    without a label goes on from the row above."""

    def fitted(self, width: int = WIDTH) -> list[tuple[str, str]]:
        """Every warning, then each label's first row, then its second, while there is room."""
        rows = [(label, printable(text)) for label, text in self.rows if text]
        console, indent = Console(), 1 + max((len(label) for label, _ in rows), default=0)

        def height(text: str, beside: int = indent) -> int:
            return len(Text(text).wrap(console, max(width - beside, 1), overflow="fold"))

        turns, topic = list[int](), ""
        for label, _ in rows:
            topic = label or topic
            turns.append(0 if label or topic in ("", STEPS) else turns[-1] + 1)
        kept = {index for index, (label, _) in enumerate(rows) if label == "warning"}
        room = LINES - height(printable(self.headline), 0) - sum(height(rows[i][1]) for i in kept)
        for index in sorted({*range(len(rows))} - kept, key=lambda index: (turns[index], index)):
            label, text = rows[index]
            if (label or index - 1 in kept) and height(text + _MORE) <= room:
                kept.add(index)
                room -= height(text + _MORE)
        cut = {i - 1 for i, (label, _) in enumerate(rows) if not label and i not in kept}
        return [(rows[i][0], rows[i][1] + _MORE * (i in cut)) for i in sorted(kept)]


def print_screen(screen: TerminalSummary) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = WIDTH
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in screen.fitted(console.width):
        grid.add_row(Text(label, "yellow" if label == "warning" else "dim"), Text(text))
    console.print(printable(screen.headline), style="bold")
    console.print(grid)


def labelled(label: str, texts: Iterable[str]) -> list[Row]:
    return [("" if i else label, text) for i, text in enumerate(texts)]


def scan_rows(results: ScanResult) -> list[Row]:
    behaviour, unit = results.behaviour, results.run.metric.unit
    several = len(behaviour.pairs) > 1
    gaps = [
        f"{interval(pairs.gap)} {unit}" + f" on the {pairs_name(name)}" * several
        for name, pairs in behaviour.pairs.items()
    ]
    asked_for = [
        *labelled("groups", conditions.sentences(results)),
        *labelled("where", details.position_sentences(results)),
        *labelled("metrics", details.metric_sentences(results)),
        ("screen", findings.screen_sentence(results)),
        ("control", _control(results)),
    ]
    if behaviour.verdict == "fails":
        effects = [row for row in _effects(results) if "no part matters" not in (row[1] or "")]
        rows = [*failure_rows(results), *effects, *asked_for]
    else:
        rows = [
            ("gap", "; ".join(gaps)),
            *_effects(results),
            *asked_for,
            ("try", behaviour.advice),
            ("attention", findings.attention_sentence(results)),
            ("logic", findings.gate_sentence(results)),
            ("edits", _edits(results)),
        ]
    any_ran = any(ran(found) for _, found in results.probes)
    return [
        *rows,
        ("note", " ".join(cautions.skipped_probes(results, not (results.audit and any_ran)))),
        *(("warning", warning) for warning in cautions.scan_warnings(results)),
    ]


def failure_rows(results: Studied) -> list[Row]:
    """For a model that fails its task."""
    if results.behaviour.verdict != "fails":
        return []
    wrongs = (
        f"{_end_of(prompt)} -> {_quoted(said)}, not {_quoted(right)}"
        for prompt, right, said in task_text.mistakes(results)[:_MISTAKES]
    )
    return [*labelled("it says", wrongs), *labelled("try", findings.next_steps(results))]


def _control(results: ScanResult) -> str | None:
    control = results.control
    if control and not isinstance(control, Skipped) and control.passed:
        return "Positive control passed: the probes do find this model's induction heads."
    return findings.control_sentence(results) or findings.calibration_sentence(results.calibration)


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
    more = count - _TOP
    return ", ".join(shown) + f" and {more} more that matter{'s' * (more == 1)}" * (more > 0)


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
