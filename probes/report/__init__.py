"""Present any command's results. Everything here reads stored results, never a model."""

import html
from typing import TYPE_CHECKING

from circuits.json_text import to_json
from circuits.models.sizes import Sizes
from circuits.text import printable, say
from probes.graph import mib
from probes.graph.circuit_file import FILE, record_of_search
from probes.graph.sites import Edge
from probes.report import circuit, edge_circuit, findings, terminal
from probes.report.comparison import tables
from probes.report.comparison import words as comparison
from probes.report.csv_table import components_csv
from probes.report.formats import Results, on_edges
from probes.report.terminal import Screen
from probes.report.verification import verification_lines
from probes.results.migration import kind_of
from probes.results.storage import RESULTS

if TYPE_CHECKING:
    from probes.report.page import Page


def headline(results: Results) -> str:
    if kind_of(results) == "verify":
        return verification_lines(results)[0]
    if kind_of(results) == "compare":
        return comparison.headline(results)
    if kind_of(results) == "scan":
        return findings.headline(results)
    return (edge_circuit if on_edges(results) else circuit).headline(results)


def render_page(results: Results) -> str:
    """`report.html`, for a scan, a circuit or a comparison."""
    return _page(results).html


def output_files(results: Results) -> dict[str, bytes]:
    """What a command writes, by file name. `results.json` comes last."""
    kind, texts = kind_of(results), {}
    if kind == "scan":
        texts["components.csv"] = components_csv(results)
    elif kind == "circuit":
        texts[FILE] = to_json(record_of_search(results)) + "\n"
    elif kind == "compare":
        texts[tables.FILE] = tables.comparison_csv(results)
    if "graph" in results and on_edges(results):
        sizes, scores = Sizes(**results["graph"]["sizes"]), results["graph"]["scores"]
        kept = map(Edge.parse, results["edges"]["named"])
        record = mib.mib_record(sizes, kept, scores, results["run"]["bos"])
        texts[mib.FILE] = to_json(record) + "\n"
    if kind != "verify":
        page = _page(results)
        texts |= {f"figures/{name}.svg": svg for name, svg in page.figures.items()}
        texts["report.html"] = page.html
    texts[RESULTS] = to_json(dict(results)) + "\n"
    return {name: text.encode(errors="backslashreplace") for name, text in texts.items()}


def screen_text(results: Results) -> str:
    """The terminal's summary, without its layout."""
    if kind_of(results) == "verify":
        lines = verification_lines(results)
    else:
        screen = _screen(results)
        lines = [screen.headline, *(f"{label} {text}" for label, text in screen.rows if text)]
    return "\n".join(map(printable, lines))


def print_results(results: Results) -> None:
    if kind_of(results) == "verify":
        say(*verification_lines(results))
    else:
        terminal.print_screen(_screen(results))


def notebook_html(results: Results) -> str:
    if kind_of(results) == "verify":
        return f"<pre>{html.escape(screen_text(results))}</pre>"
    return framed(render_page(results))


def framed(page: str, height: int = 800) -> str:
    """A whole page inside a notebook's cell, where it can reach nothing around it."""
    frame = f'sandbox="allow-scripts allow-downloads" width="100%" height="{height}"'
    return f'<iframe {frame} srcdoc="{html.escape(page)}"></iframe>'


def _page(results: Results) -> "Page":
    from probes.report import page  # its figures take a second to import
    from probes.report.comparison.page import comparison_report

    return (comparison_report if kind_of(results) == "compare" else page.report)(results)


def _screen(results: Results) -> Screen:
    if kind_of(results) == "compare":
        return comparison.screen(results)
    rows = edge_circuit.rows if on_edges(results) else circuit.rows
    rows = terminal.scan_rows if kind_of(results) == "scan" else rows
    return terminal.screen(results, headline(results), rows(results))
