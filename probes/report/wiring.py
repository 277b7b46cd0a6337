"""A circuit's edges as they are shown, and the smaller circuits that its size slider offers."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from probes.graph.sites import EMBEDDING, LAST, OTHER, Component, Edge
from probes.records import ran
from probes.report import holding
from probes.report.formats import interval, listed, plural, quoted
from probes.report.measures import scored
from probes.results.account import Rule
from probes.results.circuit import CircuitResult, EdgeEffect, Performance
from probes.results.explanations import NEEDED
from probes.stats.estimates import Estimate

MOST_DRAWN, _SMALLER = 250, 4
EVERYWHERE = "every token"
"""Stands for the place of an edge that has none, in a circuit whose other edges have."""
_PLACES = {
    LAST: "the last token",
    OTHER: "the other tokens",
    EVERYWHERE: EVERYWHERE,
    NEEDED: "the needed tokens",
    "changed": "the changed token",
    "after changed": "the token after the changed one",
    "right answer": "the right answer",
    "wrong answer": "the wrong answer",
}
_ORDINALS = {"2": "second", "3": "third"}
"""A fourth occurrence may share its place with later ones."""
_RULES = {
    "earlier copy": "an earlier copy of the current token",
    "after earlier copy": "the token after an earlier copy",
    "largest": "the largest number",
    "smallest": "the smallest number",
}
INPUTS = {
    "Q": "a head's queries",
    "K": "a head's keys",
    "V": "a head's values",
    "": "an MLP or the output",
}


class ShownEdge(NamedTuple):
    edge: Edge
    effect: Estimate | None
    """Of taking it alone from the circuit, if that was measured."""

    @property
    def strength(self) -> float:
        """The least size that its effect's interval allows, so that noise makes no edge strong."""
        return max(self.effect.low, -self.effect.high, 0) if self.effect else 0

    @property
    def opposes(self) -> bool:
        return self.effect is not None and self.effect.high < 0

    def tip(self, unit: str) -> str:
        label, effect = edge_label(self.edge), self.effect
        if effect is None:
            return f"{label}: not measured alone"
        tip = f"{label}: {interval(effect)} {unit} in the whole circuit"
        if isinstance(effect, EdgeEffect):
            tip += f"; without it, the KL divergence grows by {interval(effect.kl, 3)}"
        return tip


class Subcircuit(NamedTuple):
    title: str
    note: str
    nodes: list[Component]
    edges: list[ShownEdge]


def port_label(port: str) -> str:
    return INPUTS[port].split()[-1]


def end_label(end: Component | str | None, port: str = "") -> str:
    """One end of an edge in words, such as `L9H9's queries`. None is the output."""
    if port:
        return f"{end}'s {port_label(port)}"
    return "the output" if end is None else "the input" if end == EMBEDDING else str(end)


def place_label(place: str) -> str:
    """To follow `at`."""
    if place in _PLACES:
        return _PLACES[place]
    if (span := place.removeprefix("after ")) != place:
        return f"the token after {place_label(span)}"
    name, _, occurrence = place.rpartition("#")
    return (
        f"the {_ORDINALS[occurrence]} “{name}”"
        if name and occurrence in _ORDINALS
        else f"“{place}”"
    )


def rule_label(rule: Rule) -> str:
    """The tokens that it picks."""
    match rule.kind, rule.detail:
        case "place", str(place):
            return place_label(place)
        case "distance", int(back):
            return {0: "the current token", 1: "the previous token"}.get(
                back, f"the token {back} back"
            )
        case "tokens", tuple(texts):
            return f"the token{'s' * (len(texts) > 1)} {listed(map(quoted, texts), 8)}"
    return _RULES.get(rule.kind, rule.kind)


def edge_label(edge: Edge) -> str:
    at = f" at {place_label(edge.at)}" if edge.at else ""
    return f"{end_label(edge.sender)} → {end_label(edge.receiver, edge.port)}{at}"


def edge_columns(edge: Edge) -> dict[str, Any]:
    ends = {"sender": edge.sender.name, "receiver": edge.target}
    return ends | {"input": edge.port or None, "place": edge.at}


def kept_edges(results: CircuitResult) -> list[ShownEdge]:
    """The strongest first."""
    found = ran(results.edges)
    edges = [ShownEdge(edge, found.effects.get(edge)) for edge in found.named] if found else []
    return _strongest_first(edges)


def _strongest_first(edges: Iterable[ShownEdge]) -> list[ShownEdge]:
    """Those whose effects may be zero stay in the search's order."""
    return sorted(edges, key=lambda edge: -edge.strength)


def subcircuits(results: CircuitResult) -> dict[str, Subcircuit]:
    """By the name of each one's figure, the smallest first. The last is the circuit itself."""
    build, unit = (_of_edges, "edges") if results.level == "edges" else (_of_nodes, "parts")
    *smaller, whole = build(results)
    step = -(-len(smaller) // _SMALLER) or 1
    note = "; these figures are its own, but each edge's effect is that in the whole circuit"
    steps = "; the steps are those of the whole circuit" * bool(ran(results.explanation))
    named = {
        f"circuit-of-{size}-{unit}": each._replace(note=each.note + note * bool(each.edges) + steps)
        for size, each in smaller[::-step][::-1]
    }
    return named | {"circuit": whole[1]}


def _of_edges(results: CircuitResult) -> list[tuple[int, Subcircuit]]:
    kept = kept_edges(results)
    effects = dict(kept)

    def sized(edges: Sequence[Edge], title: str, found: Performance) -> tuple[int, Subcircuit]:
        note = scored(found, holding.telling(results)) + holding.at_worst(results)
        note += holding.on_controls(results) * (found is not results.alone)
        title += plural(len(edges), "edge")
        drawn = _strongest_first(ShownEdge(edge, effects.get(edge)) for edge in edges)
        if len(edges) > MOST_DRAWN and not results.places:
            title += f", of which the strongest {MOST_DRAWN} are drawn"
            del drawn[MOST_DRAWN:]
        return len(edges), Subcircuit(title, note, _nodes(drawn), drawn)

    smaller = [
        sized(point.edges, "The best ", point)
        for point in results.curve
        if point.edges and {*point.edges} < {*effects} and point.size < MOST_DRAWN
    ]
    return [*smaller, sized([*effects], "The circuit: ", results.alone)]


def _of_nodes(results: CircuitResult) -> list[tuple[int, Subcircuit]]:
    edges, unsearched = kept_edges(results), set(results.kept or ())

    def sized(members: set[Component], title: str, found: Performance) -> tuple[int, Subcircuit]:
        among = [x for x in edges if set(x.edge.ends) <= {*members, EMBEDDING}][:MOST_DRAWN]
        own = members - unsearched
        title += plural(len(own), "head" if all(part.kind == "head" for part in own) else "part")
        note = scored(found, holding.telling(results))
        return len(own), Subcircuit(title, note, _nodes(among, own), among)

    smaller = [
        sized(set((results.search.order or [])[: point.size]), "The best ", point)
        for point in results.curve
        if len(unsearched) < point.size < len(results.circuit)
    ]
    return [*smaller, sized(set(results.circuit), "The circuit: ", results.alone)]


def _nodes(edges: list[ShownEdge], others: Collection[Component] = ()) -> list[Component]:
    return sorted({*others, *(end for each in edges for end in each.edge.ends)} - {EMBEDDING})
