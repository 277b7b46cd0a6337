"""`report.html`: one file that makes no network request."""

import re
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from circuits.text import printable
from probes.report import (
    audit,
    circuit,
    circuit_figures,
    details,
    edge_circuit,
    edge_figures,
    figures,
    findings,
    formats,
)
from probes.report.formats import Results


def scan_page(results: Results) -> str:
    sections = {name: formats.ran(results, name) for name in _SECTIONS}
    return render("report.html", results, threshold=_threshold(results), **sections)


def circuit_page(results: Results) -> str:
    return render("circuit.html", results, draw=circuit_figures, say=circuit)


def edge_circuit_page(results: Results) -> str:
    return render("edge_circuit.html", results, draw=edge_figures, say=edge_circuit)


def viewer_page(tokens: list[str], patterns: dict[str, list[list[float]]]) -> str:
    return _environment().get_template("one_prompt.html").render(tokens=tokens, patterns=patterns)


def render(template: str, results: Results, **context: Any) -> str:
    metric = formats.metric_of(results)
    return (
        _environment()
        .get_template(template)
        .render(
            results=results,
            run=results["run"],
            behaviour=results["behaviour"],
            metric=metric,
            effect_label=f"effect ({metric['unit']})",
            **context,
        )
    )


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("probes.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    shown = (
        formats.interval,
        formats.rate,
        formats.percent,
        formats.number,
        formats.listed,
        printable,
    )
    environment.filters |= {function.__name__: function for function in shown}
    environment.globals |= {
        "audit": audit,
        "details": details,
        "figures": figures,
        "findings": findings,
        "formats": formats,
        "viewer_script": _viewer_script,
    }
    environment.globals["show"] = environment.get_template("macros.html").module
    return environment


_SECTIONS = ("diagonal", "patching", "ablation", "truth_table", "counterfactuals")


def _threshold(results: Results) -> float:
    return next(iter(results["behaviour"]["pairs"].values()))["threshold"]


def _viewer_script() -> Markup:
    """circuitsvis's offline bundle, once, made safe to stand inside a script element.

    Its own renderers load from a CDN, or repeat the bundle for each view and escape no token.
    """
    path = Path(str(distribution("circuitsvis").locate_file("circuitsvis/dist/cdn/iife.js")))
    script = re.sub(r"//# sourceMappingURL=\S+", "", path.read_text(encoding="utf-8"))
    # Inside a JavaScript string, \x3C is the same "<" but ends no element.
    return Markup(re.sub(r"<(?=/?script|!--)", r"\\x3C", script))
