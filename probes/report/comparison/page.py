"""A comparison's `report.html`."""

from probes.report.comparison import words
from probes.report.linking import Linker
from probes.report.page import Page, render
from probes.report.terms import Term, terms_for
from probes.results.comparison import ComparisonResult

_TERMS = {
    "role": Term(
        "the job of a head in its own model, told by which pairs its patching affects or what it "
        "attends to, and by the token at which it acts",
        "roles?",
    ),
    "early, middle and late": Term(
        "in the first, second or last third of a model's layers", "early|middle|late"
    ),
    "seen only by ablation": Term(
        "of heads that the model needs, but whose work these pairs do not show when patched"
    ),
    "matters": Term(
        "has an effect that is statistically significant, and at least 5% of that model's gap",
        "matters?",
    ),
}


def comparison_report(results: ComparisonResult) -> Page:
    first = results.first
    terms = dict(sorted((terms_for(first) | _TERMS).items(), key=lambda item: item[0].lower()))
    return render("comparison.html", results, Linker(terms, ()), first=first, say=words)
