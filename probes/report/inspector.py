"""What the page shows when a part or a group is clicked. Its script only lays this out."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from circuits.support.text import printable
from probes.graph.sites import EMBEDDING, Component
from probes.records import ran
from probes.report import details, place_story, wiring
from probes.report.formats import causal_tables, interval, largest, matters, number, percent, plural
from probes.report.groups import Group, Grouped
from probes.report.story import Story, short_place
from probes.results.circuit import CircuitResult
from probes.results.explanations import AttentionViews, View
from probes.results.scan import ScanResult
from probes.stats.estimates import Effect, Estimate

_PLACES, _ROWS = 6, 40
_HEADINGS = {
    "Effects": ["Measure", "Effect", "Matters"],
    "Where it acts": ["Patched only at", "Effect", "Matters"],
    "Attention when predicting the answer": ["On", "Share"],
    "Parts": ["Part", "Its strongest edge here", "Effect"],
    "Edges": ["Edge", "Effect"],
}
End = Component | None
"""None is the output."""
Line = tuple[End, str, list[str]]
"""A component, the title of one of its tables, and a row of that table."""


def components(story: Story) -> dict[str, dict[str, Any]]:
    tables: dict[End, dict[str, list[list[str]]]] = defaultdict(lambda: defaultdict(list))
    of_scan = _scan_lines(story.results) if isinstance(story.results, ScanResult) else ()
    for part, title, row in (*of_scan, *_lines(story)):
        tables[part][title].append(row)
    views, unit = _attention_views(story), story.results.run.metric.unit
    return {
        part.name if part else "logits": {
            "title": _title(part),
            "summary": printable((part and story.role_sentence(part)) or ""),
            "tables": [_table(k, tables[part][k], unit) for k in _HEADINGS if k in tables[part]],
            "views": views.get(part, []),
        }
        for part in dict.fromkeys([*views, *tables, *story.members])
    } | dict(_groups(story))


def _groups(story: Story) -> Iterator[tuple[str, dict[str, Any]]]:
    """The boxes of a picture of places, at each stop of its slider."""
    if not (story.grouped and isinstance(story.results, CircuitResult)):
        return
    for circuit in wiring.subcircuits(story.results).values():
        grouped = Grouped(story.grouped.prompt, circuit.edges)
        for group in (*grouped.drawn, *grouped.folded):
            yield grouped.key(group), _group(grouped, group, story.results.run.metric.unit)


def _group(grouped: Grouped, group: Group, unit: str) -> dict[str, Any]:
    edges = grouped.edges_of(group)
    members = [
        [str(part), *_edge_row(grouped.edges_of(Group(group.place, (part,)))[0])]
        for part in group.parts
    ]
    summary = "These are the weaker parts here, which the picture leaves out."
    if group in grouped.drawn:
        summary = f"{place_story.sentence(grouped, group)}." if group.parts else ""
    tables = {"Parts": members, "Edges": [*map(_edge_row, edges)]}
    return {
        "title": printable(group.title),
        "summary": printable(summary),
        "tables": [_table(title, rows, unit) for title, rows in tables.items() if rows],
        "views": [],
    }


def _edge_row(shown: wiring.ShownEdge) -> list[str]:
    return [wiring.edge_label(shown.edge), interval(shown.effect) if shown.effect else ""]


def _table(title: str, rows: list[list[str]], unit: str) -> dict[str, Any]:
    """Without a last column that is empty throughout."""
    width = len(_HEADINGS[title]) - (not any(row[-1] for row in rows))
    headings = [x + f" ({unit})" * (x == "Effect") for x in _HEADINGS[title][:width]]
    note = f"the first {_ROWS} of {len(rows):,}" * (len(rows) > _ROWS)
    shown = [[*map(printable, row[:width])] for row in rows[:_ROWS]]
    return {"title": title, "note": note, "headings": headings, "rows": shown}


def _attention_views(story: Story) -> dict[End, list[dict[str, Any]]]:
    """For each head, the most important first: the prompts on which its attention can be seen."""
    found: dict[End, list[dict[str, Any]]] = {}
    for part, role in story.roles.items():
        for kind, view in (role.views or {}).items():
            labels = {
                "typical": "A typical prompt",
                "mean": f"Mean of {plural(view.prompts, 'prompt')} laid out like it",
                "worst": "The worst prompt",
            }
            label = f"{labels[kind]}: {percent(view.mass)} on what it usually reads"
            found.setdefault(part, []).append(_view(label, view, view.pattern, view.at))
    if isinstance(story.results, ScanResult) and (first := ran(story.results.attention_views)):
        for part, head in first.heads.items():
            found.setdefault(part, [_view("The first prompt", first, head.pattern, None)])
    return found


def _view(
    label: str, shown: View | AttentionViews, pattern: list[list[float]], at: int | None
) -> dict[str, Any]:
    label += f", from token {shown.first_position} on" * bool(shown.first_position)
    return {
        "label": label,
        "tokens": [*map(printable, shown.tokens)],
        "pattern": pattern,
        "at": at,
    }


def _title(part: End) -> str:
    if part is None or part == EMBEDDING:
        return wiring.end_label(part).capitalize()
    kind = "the MLP" if part.head is None else f"head {part.head}"
    return f"{part}: {kind} of layer {part.layer}"


def _judged(effect: Estimate) -> list[str]:
    return [interval(effect), {True: "yes", False: "no", None: ""}[matters(effect)]]


def _by_position(results: object) -> dict[Component, dict[int, Effect]]:
    patching = ran(results.probes.patching) if isinstance(results, ScanResult) else None
    return patching.by_position or {} if patching else {}


def _scan_lines(scan: ScanResult) -> Iterator[Line]:
    for label, sweep in causal_tables(scan).items():
        for part, effect in sweep.components.items():
            yield part, "Effects", [label, *_judged(effect)]
        for part, value in sweep.screen.estimates.items() if sweep.screen else ():
            if part not in sweep.components:
                yield part, "Effects", [f"{label}: a gradient's estimate", number(value), ""]
    for part in _by_position(scan):
        spans, distances = details.by_place(scan, part)
        for effects in (spans, {k: x for k, x in distances.items() if k not in spans}):
            for place in largest(effects, _PLACES):
                yield part, "Where it acts", [place, *_judged(effects[place])]
    if diagonal := ran(scan.probes.diagonal):
        shares = {"the needed tokens": diagonal.components, "the first token": diagonal.first_token}
        for label, table in shares.items():
            for part, share in (table or {}).items():
                yield part, "Attention when predicting the answer", [label, interval(share)]


def _lines(story: Story) -> Iterator[Line]:
    """Those that a circuit has too."""
    results = story.results
    if isinstance(results, ScanResult | CircuitResult) and (direct := ran(results.attribution)):
        label = "written directly to the output, in logits"
        for part, written in direct.components.items():
            if isinstance(part, Component) and part != EMBEDDING:
                yield part, "Effects", [label, *_judged(written)]
    for part, role in story.roles.items():
        if (acts := role.acts) and part not in _by_position(results):
            donors = "pairs" if acts.donors == "corrupt" else "unrelated prompts"
            place = (
                f"{short_place(acts)}, in {acts.pairs} {donors}"
                + ", in the whole model" * bool(story.edges)
            )
            yield part, "Where it acts", [place, *_judged(acts.effect)]
    for shown in story.edges:
        for end in (shown.edge.sender, shown.edge.receiver):
            yield end, "Edges", _edge_row(shown)
