"""What the page shows when a head or an MLP is clicked. Its script only lays this out."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from circuits.text import printable
from probes.graph.sites import Component
from probes.report import story, wiring
from probes.report.formats import (
    Results,
    causal_tables,
    interval,
    largest,
    measured,
    metric_of,
    number,
    percent,
    plural,
    ran,
)

_PLACES, _ROWS = 6, 40
_HEADINGS = {
    "Effects": ["Measure", "Effect", "Matters"],
    "Where it acts": ["Patched only at", "Effect", "Matters"],
    "Attention when predicting the answer": ["On", "Share"],
    "Edges": ["Edge", "Effect"],
}
Line = tuple[str, str, list[str]]
"""A component, the title of one of its tables, and a row of that table."""


def components(results: Results) -> dict[str, dict[str, Any]]:
    tables: dict[str, dict[str, list[list[str]]]] = defaultdict(lambda: defaultdict(list))
    for source in (_effects, _places, _attention, _edges):
        for name, title, row in source(results):
            tables[name][title].append([*map(printable, row)])
    views, unit = attention_views(results), metric_of(results)["unit"]

    def table(title: str, rows: list[list[str]]) -> dict[str, Any]:
        """Without a last column that is empty throughout."""
        width = len(_HEADINGS[title]) - (not any(row[-1] for row in rows))
        headings = [x + f" ({unit})" * (x == "Effect") for x in _HEADINGS[title][:width]]
        note = f"the first {_ROWS} of {len(rows):,}" * (len(rows) > _ROWS)
        shown = [row[:width] for row in rows[:_ROWS]]
        return {"title": title, "note": note, "headings": headings, "rows": shown}

    return {
        name: {
            "title": _title(name),
            "summary": printable(story.role_sentence(results, name) or ""),
            "tables": [table(title, rows) for title, rows in tables[name].items()],
            "views": views.get(name, []),
        }
        for name in dict.fromkeys([*views, *tables, *results.get("circuit", ())])
    }


def attention_views(results: Results) -> dict[str, list[dict[str, Any]]]:
    """For each head, the most important first: the prompts on which its attention can be seen."""
    found: dict[str, list[dict[str, Any]]] = {}
    for name, role in (measured(results, "roles") or {}).items():
        for kind, view in role.get("views", {}).items():
            labels = {
                "typical": "A typical prompt",
                "mean": f"Mean of {plural(view['prompts'], 'prompt')} laid out like it",
                "worst": "The worst prompt",
            }
            label = f"{labels[kind]}: {percent(view['mass'])} on what it usually reads"
            found.setdefault(name, []).append(_view(label, view, view["pattern"], view["at"]))
    first = measured(results, "attention_views") or {}
    for name, head in first.get("heads", {}).items():
        if name not in found:
            found[name] = [_view("The first prompt", first, head["pattern"], None)]
    return found


def _view(label: str, shown: Results, pattern: list[list[float]], at: int | None) -> dict[str, Any]:
    label += f", from token {shown['first_position']} on" * bool(shown["first_position"])
    return {
        "label": label,
        "tokens": [*map(printable, shown["tokens"])],
        "pattern": pattern,
        "at": at,
    }


def _title(name: str) -> str:
    if name in ("embed", "logits"):
        return wiring.end_label(name).capitalize()
    component = Component.parse(name)
    part = "the MLP" if component.head is None else f"head {component.head}"
    return f"{name}: {part} of layer {component.layer}"


def _judged(effect: Results) -> list[str]:
    return [interval(effect), {True: "yes", False: "no", None: ""}[effect.get("named")]]


def _effects(results: Results) -> Iterator[Line]:
    for label, found in causal_tables(results).items():
        for name, effect in found["components"].items():
            yield name, "Effects", [label, *_judged(effect)]
        for name, value in found.get("screen", {}).get("estimates", {}).items():
            if name not in found["components"]:
                yield name, "Effects", [f"{label}: a gradient's estimate", number(value), ""]
    direct = (measured(results, "attribution") or {}).get("components", {})
    for name in (name for name in direct if name.startswith("L")):
        yield name, "Effects", ["written directly to the output, in logits", *_judged(direct[name])]


def _places(results: Results) -> Iterator[Line]:
    patching = ran(results, "patching") or {}
    by_component: dict[str, dict[str, Results]] = defaultdict(dict)
    for cell, effect in patching.get("by_position", {}).items():
        name, distance = cell.split("@")
        by_component[name][distance] = effect
    for name, effects in by_component.items():
        for distance in largest(effects, _PLACES):
            place = "the last token" if distance == "0" else f"{distance} before the last"
            place += story.usual_words(results, patching["positions"][distance])
            yield name, "Where it acts", [place, *_judged(effects[distance])]
    for name, role in (measured(results, "roles") or {}).items():
        if (acts := role.get("acts")) and name not in by_component:
            donors = "pairs" if acts["donors"] == "corrupt" else "unrelated prompts"
            place = f"{story.short_place(acts)}, in {acts['pairs']} {donors}"
            yield name, "Where it acts", [place, *_judged(acts["effect"])]


def _attention(results: Results) -> Iterator[Line]:
    diagonal = ran(results, "diagonal") or {}
    for key, label in (("components", "the needed tokens"), ("first_token", "the first token")):
        for name, share in diagonal.get(key, {}).items():
            yield name, "Attention when predicting the answer", [label, interval(share)]


def _edges(results: Results) -> Iterator[Line]:
    for edge in wiring.kept_edges(results):
        effect = results["edges"]["effects"].get(edge.name)
        for end in (edge.sender, edge.receiver):
            yield end, "Edges", [wiring.edge_label(edge.name), interval(effect) if effect else ""]
