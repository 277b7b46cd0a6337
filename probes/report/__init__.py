"""Present any command's results. Everything here reads results, never a model."""

import html
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from circuits.support.json_text import to_json
from circuits.support.outputs import RESULTS
from circuits.support.text import printable, say
from probes.graph import mib
from probes.graph.circuit_file import FILE, record_of_search
from probes.report import circuit, findings, program, terminal, verification
from probes.report.comparison import tables
from probes.report.comparison import words as comparison
from probes.report.csv_table import components_csv
from probes.report.terminal import TerminalSummary
from probes.results.circuit import CircuitResult, KeptEdges, SearchResult
from probes.results.comparison import ComparisonResult
from probes.results.kinds import AnyResult
from probes.results.program import ProgramResult
from probes.results.scan import ScanResult
from probes.results.verification import VerificationResult

if TYPE_CHECKING:
    from probes.report.page import Page


def headline(results: AnyResult) -> str:
    if isinstance(results, VerificationResult):
        return verification.headline(results)
    if isinstance(results, ComparisonResult):
        return comparison.headline(results)
    if isinstance(results, ProgramResult):
        return program.headline(results)
    if isinstance(results, ScanResult):
        return findings.headline(results)
    return circuit.headline(results)


def render_page(results: AnyResult) -> str:
    """`report.html`."""
    return _page(results).html


def output_files(results: AnyResult, stored: Mapping[str, Any]) -> dict[str, bytes]:
    """What a command writes, by file name. `results.json` comes last, and holds `stored`."""
    texts = {}
    if isinstance(results, ScanResult):
        texts["components.csv"] = components_csv(results)
    elif isinstance(results, SearchResult):
        texts[FILE] = to_json(record_of_search(stored)) + "\n"
    elif isinstance(results, ComparisonResult):
        texts[tables.FILE] = tables.comparison_csv(results)
    elif isinstance(results, ProgramResult):
        texts[program.FILE] = results.program
    match results:
        case CircuitResult(edges=KeptEdges(named=kept), graph=graph) if graph:
            record = mib.mib_record(
                graph.sizes, kept, graph.scores, results.run.bos, results.run.chat
            )
            texts[mib.FILE] = to_json(record) + "\n"
    page = _page(results)
    texts |= {f"figures/{name}.svg": svg for name, svg in page.figures.items()}
    texts["report.html"] = page.html
    texts[RESULTS] = to_json(dict(stored)) + "\n"
    return {name: text.encode(errors="backslashreplace") for name, text in texts.items()}


def screen_text(results: AnyResult) -> str:
    """The terminal's summary, without its layout."""
    if isinstance(results, VerificationResult):
        lines = verification.terminal_lines(results)
    else:
        screen = _screen(results)
        lines = [screen.headline, *(f"{label} {text}" for label, text in screen.fitted())]
    return "\n".join(map(printable, lines))


def print_results(results: AnyResult) -> None:
    if isinstance(results, VerificationResult):
        say(*verification.terminal_lines(results))
    else:
        terminal.print_screen(_screen(results))


def notebook_html(results: AnyResult) -> str:
    return framed(render_page(results))


def framed(page: str, height: int = 800) -> str:
    """A whole page inside a notebook's cell, where it can reach nothing around it."""
    frame = f'sandbox="allow-scripts allow-downloads" width="100%" height="{height}"'
    return f'<iframe {frame} srcdoc="{html.escape(page)}"></iframe>'


def _page(results: AnyResult) -> "Page":
    from probes.report import page  # its figures take a second to import
    from probes.report.comparison.page import comparison_report
    from probes.report.program_page import program_report

    if isinstance(results, ProgramResult):
        return program_report(results)
    if isinstance(results, ComparisonResult):
        return comparison_report(results)
    if isinstance(results, VerificationResult):
        return page.verification_report(results)
    return page.report(results)


def _screen(
    results: ScanResult | SearchResult | ComparisonResult | ProgramResult,
) -> TerminalSummary:
    if isinstance(results, ComparisonResult):
        return comparison.screen(results)
    if isinstance(results, ProgramResult):
        return program.screen(results)
    rows = terminal.scan_rows(results) if isinstance(results, ScanResult) else circuit.rows(results)
    return TerminalSummary(headline(results), rows)
