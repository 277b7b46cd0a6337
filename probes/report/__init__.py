"""Present any command's results. Everything here reads stored results, never a model."""

import html

from circuits.models.sizes import Sizes
from probes.core import mib
from probes.core.circuit_file import FILE, circuit_record
from probes.core.graph import Edge
from probes.core.storage import RESULTS, kind_of, to_json
from probes.report import circuit, edge_circuit, findings, terminal
from probes.report.csv_table import components_csv
from probes.report.formats import Results
from probes.report.terminal import Screen
from probes.report.verification import verification_lines


def headline(results: Results) -> str:
    kind = kind_of(results)
    if kind == "verify":
        return verification_lines(results)[0]
    if _on_edges(results):
        return edge_circuit.headline(results)
    return circuit.headline(results) if kind == "circuit" else findings.headline(results)


def render_page(results: Results) -> str:
    """`report.html`, for a scan or a circuit."""
    from probes.report import page  # its figures take a second to import

    if _on_edges(results):
        return page.edge_circuit_page(results)
    return page.circuit_page(results) if kind_of(results) == "circuit" else page.scan_page(results)


def output_files(results: Results) -> dict[str, bytes]:
    """What a command writes, by file name. `results.json` comes last."""
    kind, texts = kind_of(results), {}
    if kind == "scan":
        texts = {"components.csv": components_csv(results), "report.html": render_page(results)}
    elif kind == "circuit":
        texts = {FILE: to_json(circuit_record(results)) + "\n", "report.html": render_page(results)}
    if "graph" in results:
        sizes, scores = Sizes(**results["graph"]["sizes"]), results["graph"]["scores"]
        kept = map(Edge.parse, results["edges"]["named"])
        texts[mib.FILE] = to_json(mib.mib_record(sizes, kept, scores)) + "\n"
    texts[RESULTS] = to_json(dict(results)) + "\n"
    return {name: text.encode(errors="backslashreplace") for name, text in texts.items()}


def screen_text(results: Results) -> str:
    """The terminal's summary, without its layout."""
    if kind_of(results) == "verify":
        return "\n".join(verification_lines(results))
    screen = _screen(results)
    return "\n".join([screen.headline, *(f"{label} {text}" for label, text in screen.rows if text)])


def print_results(results: Results) -> None:
    if kind_of(results) == "verify":
        print(screen_text(results))
    else:
        terminal.print_screen(_screen(results))


def notebook_html(results: Results) -> str:
    if kind_of(results) == "verify":
        return f"<pre>{html.escape(screen_text(results))}</pre>"
    return framed(render_page(results))


def framed(page: str, height: int = 800) -> str:
    """A whole page inside a notebook's cell, where it can reach nothing around it."""
    size = f'width="100%" height="{height}"'
    return f'<iframe sandbox="allow-scripts" {size} srcdoc="{html.escape(page)}"></iframe>'


def _on_edges(results: Results) -> bool:
    return results.get("level") == "edges"


def _screen(results: Results) -> Screen:
    if _on_edges(results):
        return Screen(edge_circuit.headline(results), edge_circuit.screen_rows(results))
    return circuit.screen(results) if kind_of(results) == "circuit" else terminal.screen(results)
