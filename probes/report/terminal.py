"""The scan on one screen."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from circuits.text import inert
from probes.report import findings
from probes.report.audit import audit_summary
from probes.report.formats import (
    Results,
    causal_tables,
    interval,
    largest,
    listed,
    percent,
    ran,
    rate,
    settings_line,
)

_TOP, _SHOWN_TOKENS = 4, 48


def print_summary(results: Results, out: Path) -> None:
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
        ("pair gap", f"{'; '.join(gaps)} logits"),
        *_components(results),
        ("stability", findings.stability_sentence(results) if open_ended else None),
        ("disagree", _disagreements(results)),
        ("gates", findings.gate_sentence(results)),
        ("edits", _edits(results)),
        ("control", findings.control_sentence(results) or findings.calibration_sentence(results)),
        *(("warning", warning) for warning in findings.warnings(results)),
    ]
    print_screen(findings.headline(results), rows, out)


def print_screen(headline: str, rows: Sequence[tuple[str, str | None]], out: Path) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 100
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in rows:
        if text:
            grid.add_row(Text(label, "yellow" if label == "warning" else "dim"), Text(inert(text)))
    console.print(inert(headline), style="bold")
    console.print(grid)
    console.print(inert(f"report: {out / 'report.html'}"), style="bold", soft_wrap=True)


def _example(example: Results) -> str:
    """The prompt's last line, then the right answer and the model's."""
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
        for name, joint in found.get("sets", {}).items():
            rows.append(("", f"set {name}: {interval(joint)}, accuracy {rate(joint['accuracy'])}"))
    return rows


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
