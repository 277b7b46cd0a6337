"""The scan on one screen."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.console import Console
from rich.table import Table
from rich.text import Text

from circuits.text import printable
from probes.report import details, findings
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

_TOP, _SHOWN_TOKENS, _SHOWN_CHARACTERS = 4, 48, 160


class Screen(NamedTuple):
    headline: str
    rows: Sequence[tuple[str, str | None]]
    """Each a label and its text. A row without text is left out."""


def screen(results: Results) -> Screen:
    behaviour = results["behaviour"]
    gaps = [f"{name} {interval(pairs['gap'])}" for name, pairs in behaviour["pairs"].items()]
    open_ended = behaviour["open_ended"]
    second, key = (
        ("pairwise", "pairwise_accuracy") if open_ended else ("per token", "token_accuracy")
    )
    rows = [
        ("settings", settings_line(results["run"])),
        ("pairs", audit_summary(results["audit"]) if "audit" in results else None),
        ("example", _example(behaviour["example"])),
        ("accuracy", f"{rate(behaviour['accuracy'])}; {second} {rate(behaviour[key])}"),
        ("pair gap", f"{'; '.join(gaps)} {metric_of(results)['unit']}"),
        *_components(results),
        *(("where", sentence) for sentence in details.position_sentences(results)),
        *(("condition", sentence) for sentence in details.condition_sentences(results)),
        *(("metrics", sentence) for sentence in details.metric_sentences(results)),
        ("lens", details.lens_sentence(results)),
        ("stability", findings.stability_sentence(results) if open_ended else None),
        ("disagree", _disagreements(results)),
        ("gates", findings.gate_sentence(results)),
        ("edits", _edits(results)),
        ("control", findings.control_sentence(results) or findings.calibration_sentence(results)),
        *(("warning", warning) for warning in findings.warnings(results)),
    ]
    return Screen(findings.headline(results), rows)


def print_screen(screen: Screen) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 100
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in screen.rows:
        if text:
            grid.add_row(Text(label, "yellow" if label == "warning" else "dim"), Text(printable(text)))
    console.print(printable(screen.headline), style="bold")
    console.print(grid)


def _example(example: Results) -> str:
    """The prompt's last line, then the right answer and the model's."""
    if not example["spaced"] and "text" in example:
        whole, said = example["text"]["prompt"], "".join(example["predicted"][:_SHOWN_TOKENS])
        prompt, right = whole[-_SHOWN_CHARACTERS:].rsplit("\n", 1)[-1], example["text"]["answer"]
        cut = "... " if prompt != whole else ""
        return f"{cut}{prompt} -> {right[:_SHOWN_CHARACTERS]!r} (model: {said!r})"
    gap = " " if example["spaced"] and max(map(len, example["tokens"])) > 1 else ""
    tokens = example["tokens"][: example["queries"][0] + 1]
    prompt = gap.join(tokens[-_SHOWN_TOKENS:]).rsplit("\n", 1)[-1]
    cut = "... " if prompt != gap.join(tokens) else ""
    right, said = (gap.join(example[key][:_SHOWN_TOKENS]) for key in ("answers", "predicted"))
    return f"{cut}{prompt} -> {right.strip(' ')} (model: {said.strip(' ') or repr(said)})"


def _components(results: Results) -> list[tuple[str, str]]:
    rows = []
    diagonal = ran(results, "diagonal")
    if diagonal and "components" in diagonal:
        rows.append(("attention", _top(diagonal["components"])))
    elif diagonal:
        profiles = diagonal["offset_profile"]["scored_queries"]["components"]
        head = max(profiles, key=lambda name: max(profiles[name]))
        peak = max(profiles[head])
        sharpest = f"{head}, {peak:.2f} at {profiles[head].index(peak)} back"
        rows.append(("attention", f"no sources to score; sharpest offset: {sharpest}"))
    for label, found in causal_tables(results).items():
        probe, setting = label.split(", ") if ", " in label else reversed(label.split())
        rows.append((probe, f"{setting}: {_top(found['components'])}"))
        rows += [("", f"neurons: {_top(found['neurons'])}")] if "neurons" in found else []
        rows += [("", text) for text in _sets(found.get("sets", {}))]
    under_corrupt = (ran(results, "ablation") or {}).get("sets_under_corrupt", {})
    return rows + [("", f"corrupt ablation, {text}") for text in _sets(under_corrupt)]


def _sets(sets: Results) -> list[str]:
    return [f"set {k}: {interval(x)}, accuracy {rate(x['accuracy'])}" for k, x in sets.items()]


def _top(components: Results) -> str:
    named = sum(estimate["named"] for estimate in components.values())
    shown = [f"{k} {interval(components[k])}" for k in largest(components, min(named, _TOP) or 1)]
    if not named:
        return f"none named; largest {shown[0]}"
    return ", ".join(shown) + (f" and {named - _TOP} more" if named > _TOP else "")


def _disagreements(results: Results) -> str:
    flags: dict[str, list[str]] = {}
    for name, head in results["attention_against_effect"].get("heads", {}).items():
        if head["flag"]:
            flags.setdefault(head["flag"], []).append(name)
    return "; ".join(f"{listed(names, 3)}: {flag}" for flag, names in flags.items())


def _edits(results: Results) -> str:
    families = (ran(results, "counterfactuals") or {}).get("families", {})
    rates = [
        f"{name.replace('_', ' ')} {percent(family['change_rate']['mean'])}"
        + (f" (due: {percent(due)})" if (due := family["expected_change_rate"]) else "")
        for name, family in families.items()
        if "skipped" not in family
    ]
    return f"change rates: {', '.join(rates)}" if rates else ""
