"""The report's functions, for `Results` or for an edited copy of what they store."""

import html
import json
import re

from probes import Results, report
from probes.results.storage import parse_results


def typed(results):
    if isinstance(results, Results):
        return results.typed
    return parse_results(json.loads(json.dumps(results)))


def visible(page):
    """The page's words, without its scripts and attributes."""
    text = re.sub(r"<(script|style)\b.*?</\1>|<[^>]*>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(text).split())


def _on_typed(function):
    return lambda results: function(typed(results))


headline = _on_typed(report.headline)
notebook_html = _on_typed(report.notebook_html)
print_results = _on_typed(report.print_results)
render_page = _on_typed(report.render_page)
screen_text = _on_typed(report.screen_text)
