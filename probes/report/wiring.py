"""A circuit's edges as they are shown, and the smaller circuits that its size slider offers."""

from typing import Any, NamedTuple

from probes.graph.sites import Component, Edge
from probes.report.formats import Results, interval, metric_of, on_edges, percent, plural, rate

MOST_DRAWN, _SMALLER = 250, 4
INPUTS = {
    "Q": "a head's queries",
    "K": "a head's keys",
    "V": "a head's values",
    None: "an MLP or the output",
}
_ENDS = {"embed": "the input", "logits": "the output"}


class ShownEdge(NamedTuple):
    name: str
    sender: str
    receiver: str
    port: str | None
    strength: float
    opposes: bool
    tip: str
    row: dict[str, Any]


class Subcircuit(NamedTuple):
    title: str
    note: str
    nodes: list[str]
    edges: list[ShownEdge]


def end_label(name: str, port: str | None = None) -> str:
    """One end of an edge in words, such as `L9H9's queries`."""
    return f"{name}'s {INPUTS[port].split()[-1]}" if port else _ENDS.get(name, name)


def edge_label(name: str) -> str:
    edge = Edge.parse(name)
    return f"{end_label(edge.sender.name)} → {end_label(edge.target, edge.port)}"


def kept_edges(results: Results) -> list[ShownEdge]:
    """The strongest first."""
    edges = (_shown(results, name) for name in results.get("edges", {}).get("named", ()))
    return sorted(edges, key=lambda edge: -edge.strength)


def subcircuits(results: Results) -> dict[str, Subcircuit]:
    """By the name of each one's figure, the smallest first. The last is the circuit itself."""
    build, unit = (_of_edges, "edges") if on_edges(results) else (_of_nodes, "parts")
    *smaller, whole = build(results)
    step = -(-len(smaller) // _SMALLER) or 1
    named = {f"circuit of {size} {unit}": each for size, each in smaller[::-step][::-1]}
    return named | {"circuit": whole[1]}


def _of_edges(results: Results) -> list[tuple[int, Subcircuit]]:
    kept = kept_edges(results)

    def sized(edges: list[ShownEdge], title: str, found: Results) -> tuple[int, Subcircuit]:
        note = (
            f"KL removed {interval(found['kl_removed'])}, faithfulness "
            f"{interval(found['faithfulness'])}, top-1 agreement {rate(found['agreement'])}"
        )
        if len(edges) > MOST_DRAWN:
            title += f", of which the strongest {MOST_DRAWN} are drawn"
        drawn = edges[:MOST_DRAWN]
        return len(edges), Subcircuit(title, note, _ends(drawn), drawn)

    smaller = [
        sized([_shown(results, k) for k in x["edges"]], f"The best {plural(x['size'], 'edge')}", x)
        for x in results["curve"]
        if x.get("edges") and x["size"] < min(len(kept), MOST_DRAWN)
    ]
    return [*smaller, sized(kept, f"The circuit: {plural(len(kept), 'edge')}", results)]


def _of_nodes(results: Results) -> list[tuple[int, Subcircuit]]:
    circuit, edges = results["circuit"], kept_edges(results)
    unsearched = {x for x in circuit if results["search"]["kept_mlps"] and x.endswith("MLP")}

    def sized(members: list[str], title: str, found: Results) -> tuple[int, Subcircuit]:
        inside = {*members, *_ENDS}
        among = [e for e in edges if e.sender in inside and e.receiver in inside][:MOST_DRAWN]
        nodes = {*members} - unsearched | {*_ends(among)}
        note = (
            f"faithfulness {interval(found['faithfulness'])}, "
            f"accuracy {percent(found['accuracy']['mean'])}"
        )
        size = len({*members} - unsearched)
        kind = "head" if all("H" in name for name in {*members} - unsearched) else "part"
        return size, Subcircuit(title + plural(size, kind), note, _in_order(nodes), among)

    smaller = [
        sized(results["search"]["order"][: point["size"]], "The best ", point)
        for point in results["curve"]
        if len(unsearched) < point["size"] < len(circuit)
    ]
    return [*smaller, sized(circuit, "The circuit: ", results["alone"])]


def _ends(edges: list[ShownEdge]) -> list[str]:
    return _in_order({end for edge in edges for end in (edge.sender, edge.receiver)} - {*_ENDS})


def _in_order(names: set[str]) -> list[str]:
    return sorted(names, key=Component.parse)


def _shown(results: Results, name: str) -> ShownEdge:
    edge, effect = Edge.parse(name), results["edges"]["effects"].get(name)
    ends = edge.sender.name, edge.target, edge.port or None
    row: dict[str, Any] = dict(zip(("sender", "receiver", "input"), ends, strict=True))
    if effect is None:
        return ShownEdge(name, *ends, 0, False, f"{edge_label(name)}: not measured alone", row)
    tip = f"{edge_label(name)}: {interval(effect)} {metric_of(results)['unit']}"
    row |= {key: effect[key] for key in ("mean", "low", "high")}
    strength = abs(effect["mean"])
    if "kl" in effect:
        strength = max(effect["kl"]["mean"], 0)
        tip += f"; without it, the KL divergence grows by {interval(effect['kl'], 3)}"
        row |= {f"kl_{key}": effect["kl"][key] for key in ("mean", "low", "high")}
    return ShownEdge(name, *ends, strength, effect["high"] < 0, tip, row)
