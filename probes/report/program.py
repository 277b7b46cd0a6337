"""A program's results in words and tables, the same in the terminal and on the page."""

from collections.abc import Iterator

from probes.graph.sites import Component
from probes.report.csv_table import Columns, estimate_columns
from probes.report.formats import listed, rate
from probes.report.tables import Table
from probes.report.terminal import TerminalSummary, labelled
from probes.results.program import Disagreement, ProgramResult, Variable

FILE = "program.py"
_EXAMPLES, _SHOWN_SYMBOLS = 3, 48


def headline(results: ProgramResult) -> str:
    lines = len(results.program.splitlines())
    among = "all {:,} inputs" if results.exhaustive else "{:,} sampled inputs"
    return (
        f"{results.run.model} as a program of {lines} lines: the two disagree on "
        f"{results.disagree:,} of {among.format(results.states)}."
    )


def behaviour(results: ProgramResult) -> list[str]:
    said, strata = [], results.by_stratum.values()
    if not results.exhaustive:
        said.append(
            "The inputs were not listed. With 95% confidence, the two disagree on at most "
            f"{100 * results.upper_bound:.3g}% of the task's inputs."
        )
    if results.disagree and len(strata) > 1:
        even = sum(each.disagree / each.states for each in strata) / len(strata)
        said.append(
            f"With equal weight on each {results.stratum}, they disagree on {100 * even:.3g}%."
        )
    if (resisting := results.resisting) is None:
        return said
    said.append("No short program was found that is exact.")
    if resisting is results.variables[-1]:
        return [
            *said,
            "The step that resists is the last, answer: replacing no one variable's parts was "
            "seen to mend most of the disagreements.",
        ]
    assert resisting.mends
    return [
        *said,
        f"The step that resists is {resisting.name}: replacing the output of "
        f"{listed(resisting.parts)}, from a prompt that gives it the same value, mends "
        f"{rate(resisting.mends)} of the disagreements tried. That places the difference in those "
        "parts, which may hold more than this step.",
    ]


def unexplained(results: ProgramResult) -> list[Component]:
    held = {part for variable in results.variables for part in variable.parts}
    return [part for part in results.parts if part not in held]


def mechanism(variable: Variable) -> str:
    if not variable.parts:
        return f"{variable.name}: no head or MLP was found to hold it"
    follows = f"the model follows {rate(variable.changes)} of swaps" if variable.changes else ""
    return f"{variable.name} at {listed(variable.parts)}: {follows or 'no swap could test it'}"


def prompt_text(example: Disagreement) -> str:
    symbols = example.prompt[-_SHOWN_SYMBOLS:]
    text = (" " * any(len(symbol) > 1 for symbol in symbols)).join(symbols)
    return "... " * (symbols != example.prompt) + text


def screen(results: ProgramResult) -> TerminalSummary:
    examples = (
        f"{prompt_text(x)} -> model {x.model}, program {x.program or 'no symbol'}"
        for x in results.examples[:_EXAMPLES]
    )
    left_out = listed(unexplained(results))
    return TerminalSummary(
        headline(results),
        [
            *labelled("behaviour", behaviour(results)),
            *labelled("disagree", examples),
            *labelled("mechanism", map(mechanism, results.variables)),
            ("no variable", left_out and f"{left_out}, though in the circuit"),
        ],
    )


def _variables(results: ProgramResult) -> Iterator[Columns]:
    for each in results.variables:
        row: Columns = {"variable": each.name, "parts": ", ".join(map(str, each.parts))}
        for name in ("changes", "stays", "mends"):
            row |= estimate_columns(name, getattr(each, name))
        yield row


def _strata(results: ProgramResult) -> Iterator[Columns]:
    return ({"stratum": str(k), **vars(share)} for k, share in results.by_stratum.items())


TABLES = {
    "variables": Table({ProgramResult: _variables}, "every program has it", "variable"),
    "strata": Table({ProgramResult: _strata}, "every program has it"),
}
