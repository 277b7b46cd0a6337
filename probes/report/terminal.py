"""The scan on one screen."""

from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from circuits.text import inert
from probes.report import findings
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

_MOST_PER_PROBE, _MOST_ROWS, _SHOWN_TOKENS = 5, 16, 48


def print_summary(results: Results, out: Path) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 100
    run, behaviour = results["run"], results["behaviour"]
    console.print(inert(findings.headline(results)), style="bold")
    gaps = [f"{name} {interval(pairs['gap'])}" for name, pairs in behaviour["pairs"].items()]
    facts = {
        "model": f"{run['model']} on {run['task']}: {settings_line(run)}",
        "example": _example(behaviour["example"]),
        "accuracy": f"{rate(behaviour['accuracy'])}; per token {rate(behaviour['token_accuracy'])}",
        "pair gap": f"{'; '.join(gaps)} logits",
    }
    console.print(_grid(list(facts.items())))
    if (table := _components(results)).row_count:
        console.print(table)
    notes = [
        ("disagree", _disagreements(results)),
        ("gates", findings.gate_sentence(results)),
        ("edits", _edits(results)),
        ("control", findings.control_sentence(results) or findings.calibration_sentence(results)),
        *(("warning", warning) for warning in findings.warnings(results)),
    ]
    console.print(_grid([(label, text) for label, text in notes if text]))
    console.print(inert(f"report    {out / 'report.html'}"), style="bold", soft_wrap=True)


def _grid(rows: list[tuple[str, str]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(min_width=8, no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in rows:
        grid.add_row(Text(label, "yellow" if label == "warning" else "dim"), Text(inert(text)))
    return grid


def _example(example: Results) -> str:
    """The prompt's last line, then the right answer and the model's."""
    gap = " " if example["spaced"] and max(map(len, example["tokens"])) > 1 else ""
    tokens = example["tokens"][: example["queries"][0] + 1]
    prompt = gap.join(tokens[-_SHOWN_TOKENS:]).rsplit("\n", 1)[-1]
    cut = "... " if prompt != gap.join(tokens) else ""
    right, said = (gap.join(example[key][:_SHOWN_TOKENS]) for key in ("answers", "predicted"))
    return f"{cut}{prompt} -> {right.strip(' ')} (model: {said.strip(' ') or repr(said)})"


def _components(results: Results) -> Table:
    sections = {label: found["components"] for label, found in causal_tables(results).items()}
    diagonal = ran(results, "diagonal")
    if diagonal and "components" in diagonal:
        sections = {"attention on sources": diagonal["components"], **sections}
    table = Table(box=None, padding=(0, 2, 0, 0), header_style="dim")
    for heading in ("probe", "top", "mass or logits [95%]", ""):
        table.add_column(heading)
    for label, components in sections.items():
        named = sum(estimate["named"] for estimate in components.values())
        shown = largest(
            components, max(2, min(named, _MOST_ROWS // len(sections), _MOST_PER_PROBE))
        )
        for name in shown:
            estimate = components[name]
            note = "named" if estimate["named"] else "not named"
            if name == shown[-1] and named > len(shown):
                note += f", with {named - len(shown)} more"
            style = "" if estimate["named"] else "dim"
            table.add_row(label * (name == shown[0]), name, interval(estimate), Text(note, style))
    return table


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
        for name, family in families.items()
        if "skipped" not in family
    ]
    return f"prediction changes: {', '.join(rates)}" if rates else ""
