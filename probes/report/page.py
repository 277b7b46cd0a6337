"""`report.html`: one file that makes no network request."""

import re
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from jinja2 import BytecodeCache, Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.bccache import Bucket
from markupsafe import Markup

from circuits.support.text import printable
from probes.records import ran
from probes.report import (
    audit,
    cautions,
    circuit,
    conditions,
    details,
    evidence,
    findings,
    formats,
    holding,
    inspector,
    measures,
    swaps,
    task_text,
    verification,
    wiring,
)
from probes.report.algorithm import Algorithm, no_explanation
from probes.report.figures.catalogue import charts, slug
from probes.report.figures.export import export
from probes.report.linking import Linker
from probes.report.story import Story
from probes.report.terms import terms_for
from probes.results import account
from probes.results.circuit import CircuitResult, SearchResult
from probes.results.comparison import ComparisonResult
from probes.results.scan import ScanResult
from probes.results.study import Provenance
from probes.results.verification import VerificationResult, VerificationRun

_MODULES = (
    audit,
    cautions,
    conditions,
    details,
    evidence,
    findings,
    formats,
    holding,
    measures,
    swaps,
    task_text,
    wiring,
)
_FILTERS = (formats.interval, formats.rate, formats.percent, formats.number, formats.listed, ran)
Framed = ScanResult | SearchResult | ComparisonResult | VerificationResult
"""The results whose pages extend `frame.html`."""


class Page(NamedTuple):
    html: str
    figures: dict[str, str]
    """Each as an SVG file, by name."""


class _CompiledOnce(BytecodeCache):
    """Keeps compiled templates for the next page, since compiling takes far longer than filling."""

    _code: ClassVar[dict[str, bytes]] = {}

    def load_bytecode(self, bucket: Bucket) -> None:
        bucket.bytecode_from_string(self._code.get(bucket.key, b""))

    def dump_bytecode(self, bucket: Bucket) -> None:
        self._code[bucket.key] = bucket.bytecode_to_string()


def report(results: ScanResult | SearchResult) -> Page:
    story = Story.of(results)
    components = inspector.components(story)
    context = {"behaviour": results.behaviour, "story": story, "components": components}
    if isinstance(results, ScanResult):
        template, probes = "scan.html", {name: ran(found) for name, found in results.probes}
        context |= {"say": findings, **probes}
    else:
        template = "circuit.html" if isinstance(results, CircuitResult) else "no_circuit.html"
        context |= {"say": circuit, "algorithm": story.algorithm, "no_explanation": no_explanation}
    return render(template, results, Linker(terms_for(results), components), **context)


def verification_report(results: VerificationResult) -> Page:
    return render("verification.html", results, Linker({}, ()), say=verification)


def render(template: str, results: Framed, linker: Linker, **context: Any) -> Page:
    """Fill a template, which also gets the results' figures and the macros as `show`."""
    run, topic = results.run, _topic(results)
    figures = {name: export(name, chart, topic) for name, chart in charts(results).items()}
    if not isinstance(results, VerificationResult):
        metric = results.run.metric
        context |= {"metric": metric, "effect_label": f"Effect ({metric.unit})"}
    html = _filled(
        template, linker, results=results, run=run, topic=topic, figures=figures, **context
    )
    return Page(html, {name: figure.file for name, figure in figures.items() if figure.file})


def explanation_page(algorithm: Algorithm) -> str:
    return _filled("explanation.html", Linker({}, ()), algorithm=algorithm)


def _filled(template: str, linker: Linker, **names: Any) -> str:
    templates = environment(linker=linker, limits=account, **names)
    # Jinja runs a filter on a constant while compiling, unless the filter takes the context.
    templates.filters["explained"] = pass_context(lambda _, text: linker.explained(text))
    templates.filters["parts"] = pass_context(lambda _, text: linker.parts(text))
    templates.filters |= {"slug": slug, "sentence_case": formats.sentence_case}
    templates.globals["show"] = templates.get_template("macros.html").module
    return templates.get_template(template).render()


def viewer_page(tokens: list[str], patterns: dict[str, list[list[float]]]) -> str:
    return environment(tokens=tokens, patterns=patterns).get_template("one_prompt.html").render()


def environment(**names: Any) -> Environment:
    """The templates, with these names and the modules that word the results in their scope."""
    templates = Environment(
        loader=PackageLoader("probes.report"),
        bytecode_cache=_CompiledOnce(),
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {function.__name__: function for function in (*_FILTERS, printable)}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.globals |= {module.__name__.rpartition(".")[2]: module for module in _MODULES}
    templates.globals |= names | {"circuitsvis": _circuitsvis}
    return templates


def _topic(results: Framed) -> formats.Topic:
    if isinstance(results, ComparisonResult):
        return _topic_of(formats.listed(results.models, 3), results.first.run)
    return _topic_of(results.run.model, results.run)


def _topic_of(model: str, run: Provenance | VerificationRun) -> formats.Topic:
    return formats.Topic(model, str(run.task_settings.get("source", run.task)))


def _shown(value: object) -> object:
    """Control characters are spelt out in everything on a page that is not our own markup."""
    if isinstance(value, formats.Numeral):
        return Markup('<data value="{:.6g}">{}</data>').format(value.value, value)
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _circuitsvis() -> Markup:
    """circuitsvis's offline bundle, once, made safe to stand inside a script element.

    Its own renderers load from a CDN, or repeat the bundle for each view and escape no token.
    """
    path = Path(str(distribution("circuitsvis").locate_file("circuitsvis/dist/cdn/iife.js")))
    script = re.sub(r"//# sourceMappingURL=\S+", "", path.read_text(encoding="utf-8"))
    # Inside a JavaScript string, \x3C is the same "<" but ends no element.
    return Markup(re.sub(r"<(?=/?script|!--)", r"\\x3C", script))
