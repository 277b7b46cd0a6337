"""What the page shows when a part, a group or an arrow is clicked. Its script lays this out."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from circuits.support.text import printable
from probes.graph.sites import EMBEDDING, Component
from probes.records import ran
from probes.report import details, evidence, task_text, wiring
from probes.report.formats import (
    Numeral,
    causal_tables,
    interval,
    largest,
    matters,
    number,
    percent,
    plural,
    rate,
)
from probes.report.groups import Arrow, Group, Grouped, ShownPrompt
from probes.report.steps import Step
from probes.report.story import Story, short_place
from probes.report.wiring import ShownEdge, Subcircuit
from probes.results.circuit import CircuitResult, EdgeEffect
from probes.results.explanations import FOCUSED, AttentionViews, Role, View
from probes.results.scan import ControlResult, ScanResult
from probes.stats.estimates import Effect, Estimate

_PLACES, _ROWS = 6, 40
_IN_WHOLE = "Effect in the whole circuit"
End = Component | None
"""None is the output."""
Json = dict[str, Any]
Heading = tuple[str, ...]
"""A table's title, and then its columns' names."""
Line = tuple[End, Heading, list[str]]
"""A part, one of its tables, and a row of that table."""
_EFFECTS = "Effects", "Measure", "Effect", "Matters"
_ACTS = "Where it acts", "Patched only at", "Effect", "Matters"


@dataclass
class Panel:
    title: str
    summary: list[str] = field(default_factory=list)
    tables: list[Json] = field(default_factory=list)
    views: list[Json] = field(default_factory=list)
    edges: list[Json] = field(default_factory=list)
    """Their table, which comes after the views."""
    within: dict[str, Json] = field(default_factory=dict)
    """By the name of a figure: the fields that are otherwise when it is opened from that one."""

    def __post_init__(self) -> None:
        self.title = printable(self.title)
        self.summary = [printable(sentence) for sentence in self.summary if sentence]


def components(story: Story) -> dict[str, Json]:
    """Every panel, by the name that opens it."""
    results = story.results
    parts, others = _parts(story), dict[str, Panel]()
    if isinstance(results, ScanResult) and (control := ran(results.control)):
        for head in control.heads:
            own = parts.setdefault(head, Panel(_title(head)))
            own.within["positive-control"] = asdict(_in_control(head, control))
    if isinstance(results, CircuitResult):
        unit, circuits = results.run.metric.unit, wiring.subcircuits(results)
        for name, circuit in circuits.items():
            others |= _of_picture(story, circuit, unit)
            if name != "circuit":
                title = f"Its edges in {circuit.title.lower()}"
                for end, edges in _by_end(circuit.edges, circuit.nodes).items():
                    own = parts.setdefault(end, Panel(_title(end)))
                    own.within[name] = {"edges": _edge_table(title, edges, unit)}
    named = {part.name if part else "logits": panel for part, panel in parts.items()}
    return {name: vars(panel) for name, panel in (named | others).items()}


def _parts(story: Story) -> dict[End, Panel]:
    tables: dict[End, dict[Heading, list[list[str]]]] = defaultdict(lambda: defaultdict(list))
    for part, heading, row in _lines(story):
        tables[part][heading].append(row)
    views, unit = _attention_views(story), story.results.run.metric.unit
    edges = _by_end(story.edges)

    def panel(part: End) -> Panel:
        summary = story.about(part) if part else []
        steps = story.algorithm.steps_with(part) if story.algorithm else []
        if part and part.kind == "head" and part not in views:
            summary.append(
                "The report holds only the main heads' attention. In Python, use "
                f'probes.show_attention(model, prompt, "{part}").'
            )
        return Panel(
            _title(part),
            summary,
            [
                *_evidence(story, steps),
                *(_table(heading, rows, unit) for heading, rows in tables[part].items()),
            ],
            views.get(part, []),
            _edge_table("Edges", edges.get(part, []), unit),
        )

    return {part: panel(part) for part in dict.fromkeys([*views, *tables, *edges, *story.members])}


def _evidence(story: Story, steps: Iterable[Step]) -> Iterator[Json]:
    for part in (part for step in steps for part in step.parts):
        assert story.algorithm
        found = evidence.of(part, story.algorithm.account)
        notes = [f"{printable(note)}." for note in found.notes]
        yield _table((found.title, *evidence.CLAIMS), found.claims, "") | {"notes": notes}
        if found.neurons:
            yield _table(("Its neurons there", *evidence.NEURONS), found.neurons, "")


def _in_control(head: Component, control: ControlResult) -> Panel:
    patched = control.patching
    count = len(patched.top_heads.members)
    rows = [
        ["Its attention on the token to copy", rate(control.heads[head])],
        [f"Patching the best {count} heads together (logits)", interval(patched.top_heads)],
        [f"Patching {count} random heads (logits)", interval(patched.random_heads)],
    ]
    return Panel(
        f"{head} in the positive control",
        [
            "The control is a task of its own: to continue a run of random tokens that has been "
            "seen once before. It says nothing of what this head does in the task that was scanned."
        ],
        [_table((f"On {control.examples} sequences", "Measure", "Value"), rows, "")],
    )


def _of_picture(story: Story, circuit: Subcircuit, unit: str) -> dict[str, Panel]:
    """The arrows at one stop of the slider and, in a picture of places, the boxes."""
    results = story.results
    if not (isinstance(results, CircuitResult) and results.places):
        return {shown.edge.name: _edge(shown, unit) for shown in circuit.edges}
    grouped = Grouped(ShownPrompt(results), circuit.edges, story.algorithm)
    boxes = {grouped.key(x): _group(story, grouped, x) for x in (*grouped.drawn, *grouped.folded)}
    return boxes | {grouped.arrow_key(arrow): _arrow(arrow, unit) for arrow in grouped.arrows}


def _edge(shown: ShownEdge, unit: str) -> Panel:
    edge, effect = shown
    sender, receiver = map(wiring.end_label, (edge.sender, edge.receiver))
    ends = f"What {sender} writes, as {receiver} reads it."
    if effect is None:
        return Panel(wiring.edge_label(edge), [ends, "It was not measured alone."])
    rows = [[f"Drop in the metric ({unit})", interval(effect)]]
    if isinstance(effect, EdgeEffect):
        rows.append(["KL divergence added", interval(effect.kl, 3)])
    heading = "When it alone is cut from the whole circuit", "Measure", "Value"
    return Panel(wiring.edge_label(edge), [ends], [_table(heading, rows, unit)])


def _arrow(arrow: Arrow, unit: str) -> Panel:
    if len(arrow.edges) == 1:
        return _edge(arrow.edges[0], unit)
    return Panel(
        f"{plural(len(arrow.edges), 'edge')} into {wiring.INPUTS[arrow.port]}",
        [f"From: {arrow.sender.title}.", f"To: {arrow.receiver.title}."],
        edges=_edge_table("Edges", arrow.edges, unit),
    )


def _group(story: Story, grouped: Grouped, group: Group) -> Panel:
    unit, step = story.results.run.metric.unit, grouped.step(group)
    members = [
        [str(part), *_edge_row(grouped.edges_of(Group(group.place, (part,)))[0])]
        for part in group.parts
    ]
    summary = [step.numbered()] if step else []
    if group not in grouped.drawn:
        summary = ["These are the weaker parts here, which the picture leaves out."]
    if story.algorithm and not step:
        alone = (x for part in group.parts for x in story.algorithm.steps_with(part))
        summary += [x.numbered() for x in alone if x.place == group.place]
    heading = "Parts", "Part", "Its strongest edge here", _IN_WHOLE
    return Panel(
        group.title,
        summary,
        [
            *_evidence(story, [step] if step else []),
            *[_table(heading, members, unit)] * bool(members),
        ],
        edges=_edge_table("Edges", grouped.edges_of(group), unit),
    )


def _by_end(edges: Iterable[ShownEdge], ends: Iterable[End] = ()) -> dict[End, list[ShownEdge]]:
    found: dict[End, list[ShownEdge]] = {end: [] for end in ends}
    for shown in edges:
        for end in (shown.edge.sender, shown.edge.receiver):
            found.setdefault(end, []).append(shown)
    return found


def _edge_table(title: str, edges: Sequence[ShownEdge], unit: str) -> list[Json]:
    rows = [*map(_edge_row, edges)]
    return [_table((title, "Edge", _IN_WHOLE), rows, unit)] if rows else []


def _edge_row(shown: ShownEdge) -> list[str]:
    return [wiring.edge_label(shown.edge), interval(shown.effect) if shown.effect else ""]


def _table(heading: Heading, rows: list[list[str]], unit: str) -> Json:
    """Without a last column that is empty throughout."""
    title, *columns = heading
    width = len(columns) - (not any(row[-1] for row in rows))
    return {
        "title": printable(title),
        "note": f"the first {_ROWS} of {len(rows):,}" * (len(rows) > _ROWS),
        "headings": [x + f" ({unit})" * x.startswith("Effect") for x in columns[:width]],
        "rows": [[*map(_cell, row[:width])] for row in rows[:_ROWS]],
    }


def _cell(text: str) -> str | tuple[str, float]:
    return (str(text), text.value) if isinstance(text, Numeral) else printable(text)


def _attention_views(story: Story) -> dict[End, list[Json]]:
    """For each head, the most important first: the prompts on which its attention can be seen."""
    found: dict[End, list[Json]] = {k: _views(story, x) for k, x in story.roles.items() if x.views}
    if isinstance(story.results, ScanResult) and (first := ran(story.results.attention_views)):
        for part, head in first.heads.items():
            found.setdefault(part, [_view("The first prompt", first, head.pattern, None)])
    return found


def _views(story: Story, role: Role) -> list[Json]:
    """No prompt is typical or worst for a head that reads nothing in particular."""
    focused, found = role.reads and role.reads.mass.mean >= FOCUSED, []
    for kind, view in (role.views or {}).items():
        label = {
            "typical": "A typical prompt" if focused else "One prompt",
            "mean": f"Mean of {plural(view.prompts, 'prompt')} laid out like it",
            "worst": "The worst prompt",
        }[kind]
        if focused and role.reads:
            label += f": {percent(view.mass)} on {printable(story.target(role.reads, role.acts))}"
        if focused or kind != "worst":
            found.append(_view(label, view, view.pattern, view.at))
    return found


def _view(
    label: str, shown: View | AttentionViews, pattern: list[list[float]], at: int | None
) -> Json:
    label += f", from token {shown.first_position} on" * bool(shown.first_position)
    tokens = [*map(printable, shown.tokens)]
    return {"label": label, "tokens": tokens, "pattern": pattern, "at": at}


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


def _lines(story: Story) -> Iterator[Line]:
    results = story.results
    if isinstance(results, ScanResult):
        yield from _effect_lines(results)
    if isinstance(results, ScanResult | CircuitResult) and (direct := ran(results.attribution)):
        label = "written directly to the output, in logits"
        for part, written in direct.components.items():
            if isinstance(part, Component) and part != EMBEDDING:
                yield part, _EFFECTS, [label, *_judged(written)]
    for part, role in story.roles.items():
        if (acts := role.acts) and part not in _by_position(results):
            donors = "pairs" if acts.donors == "corrupt" else "unrelated prompts"
            place = f"{short_place(acts)}, in {acts.pairs} {donors}"
            place += ", in the whole model" * bool(story.edges)
            yield part, _ACTS, [place, *_judged(acts.effect)]
    if isinstance(results, ScanResult) and (diagonal := ran(results.probes.diagonal)):
        heading = f"Attention {task_text.when_predicting(results)}", "On", "Share"
        shares = {"the needed tokens": diagonal.components, "the first token": diagonal.first_token}
        for label, table in shares.items():
            for part, share in (table or {}).items():
                yield part, heading, [label, interval(share)]


def _effect_lines(scan: ScanResult) -> Iterator[Line]:
    for label, sweep in causal_tables(scan).items():
        for part, effect in sweep.components.items():
            yield part, _EFFECTS, [label, *_judged(effect)]
        for part, value in sweep.screen.estimates.items() if sweep.screen else ():
            if part not in sweep.components:
                yield part, _EFFECTS, [f"{label}: a gradient's estimate", number(value), ""]
    for part in _by_position(scan):
        spans, distances = details.by_place(scan, part)
        for effects in (spans, {k: x for k, x in distances.items() if k not in spans}):
            for place in largest(effects, _PLACES):
                yield part, _ACTS, [place, *_judged(effects[place])]
