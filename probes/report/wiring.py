"""A circuit's edges as they are shown, and the smaller circuits that its size slider offers."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from math import inf
from typing import Any, NamedTuple

from probes.graph.sites import EMBEDDING, LAST, OTHER, Component, Edge
from probes.records import ran
from probes.report import holding
from probes.report.formats import interval, listed, plural
from probes.report.measures import scored
from probes.results.circuit import CircuitResult, EdgeEffect, Performance
from probes.stats.estimates import Estimate

MOST_DRAWN, _SMALLER, _MOST_NAMED = 250, 4, 3
EVERYWHERE = "every token"
"""Stands for the place of an edge that has none, in a circuit whose other edges have."""
_PLACES = {LAST: "the last token", OTHER: "the other tokens", EVERYWHERE: EVERYWHERE}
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
    def at_most(self) -> float:
        """The largest size that the interval allows."""
        return max(self.effect.high, -self.effect.low) if self.effect else inf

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


def mainly(named: Iterable[tuple[str, ShownEdge]]) -> tuple[str, str]:
    """The word `mainly ` or nothing, and a list of the names. The edges come strongest first.

    A few names stand for all only if the strongest edge of each is surely stronger than any of the
    others', and their edges surely add up to more than the others' were measured to.
    """
    edges: dict[str, dict[Edge, ShownEdge]] = defaultdict(dict)
    for name, shown in named:
        edges[name][shown.edge] = shown
    names, each = [*edges], [[*own.values()] for own in edges.values()]
    for count in range(1, min(len(names), _MOST_NAMED + 1)):
        main, rest = ([x for own in some for x in own] for some in (each[:count], each[count:]))
        measured = sum(abs(x.effect.mean) for x in rest if x.effect)
        stand_out = each[count - 1][0].strength > max(x.at_most for x in rest)
        if stand_out and sum(x.strength for x in main) > measured:
            return "mainly ", listed(names[:count])
    return "", listed(names, _MOST_NAMED)


def port_label(port: str) -> str:
    return INPUTS[port].split()[-1]


def end_label(end: Component | str | None, port: str = "") -> str:
    """One end of an edge in words, such as `L9H9's queries`. None is the output."""
    if port:
        return f"{end}'s {port_label(port)}"
    return "the output" if end is None else "the input" if end == EMBEDDING else str(end)


def place_label(place: str) -> str:
    """To follow `at`."""
    if (span := place.removeprefix("after ")) != place:
        return f"the token after “{span}”"
    return _PLACES.get(place, f"“{place}”")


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
    named = {
        f"circuit-of-{size}-{unit}": each._replace(note=each.note + note * bool(each.edges))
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
