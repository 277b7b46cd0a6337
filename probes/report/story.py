"""What the heads and MLPs do, in sentences: where each acts, what it reads and who hears it."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import mean
from textwrap import wrap
from typing import NamedTuple

from probes.graph.sites import Component
from probes.report import wiring
from probes.report.formats import (
    Results,
    by_effect,
    gates_of,
    listed,
    measured,
    percent,
    threshold_of,
)
from probes.report.task_text import needed_tokens, pairs_name

FOCUSED = 0.2
"""With less of its attention on any one thing, a head is not said to read it."""
_RECEIVERS, _MEMBERS, _MANY, _FEWEST_MAIN = 3, 6, 12, 8
_TOKENS = {
    "last": "the last token",
    "changed": "the changed token",
    "after changed": "the token after the changed one",
    "itself": "its own token",
    "right answer": "the right answer in the prompt",
    "wrong answer": "the wrong answer in the prompt",
    "earlier copy": "an earlier copy of that token",
    "after earlier copy": "the token after an earlier copy",
}
_UNPLACED = "With little effect at any one token"


class Step(NamedTuple):
    place: str
    sentences: list[str]


def steps(results: Results, briefly: bool = False) -> list[Step]:
    """A circuit's main parts, or those that matter in a scan, by the token at which they act.

    `briefly` leaves out who hears whom, if there are many parts.
    """
    members = results["circuit"] if "circuit" in results else by_effect(results)
    weaker = weaker_parts(results)
    return steps_of(results, [name for name in members if name not in weaker], briefly)


def weaker_parts(results: Results) -> list[str]:
    """Those of a large circuit that would bury its story: neither their effect where they act nor
    that of any edge from them is large enough to matter."""
    members = results.get("circuit", ())
    if len(members) <= _MANY or not measured(results, "roles"):
        return []
    effects = [(k, acts["effect"]) for k in members if (acts := _role(results, k).get("acts"))]
    effects += [(edge.sender, edge.row) for edge in wiring.kept_edges(results)]
    sizes: dict[str, float] = defaultdict(float)
    for name, effect in effects:
        sizes[name] = max(sizes[name], abs(effect.get("mean", 0)))
    ranked = sorted(members, key=lambda name: -sizes[name])
    return [name for name in ranked[_FEWEST_MAIN:] if sizes[name] < threshold_of(results)]


def steps_of(results: Results, members: Sequence[str], briefly: bool = False) -> list[Step]:
    roles = measured(results, "roles")
    if roles is None:
        return []
    groups: dict[str, dict[tuple, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name in sorted(members, key=Component.parse):
        acts = roles.get(name, {}).get("acts")
        place = f"At {_place(results, acts)}" if acts else _UNPLACED
        groups[place][name.endswith("MLP"), *_activity(results, name)].append(name)

    def depth(names: Sequence[str]) -> float:
        return mean(Component.parse(name).layer + 0.5 * name.endswith("MLP") for name in names)

    def order(place: str) -> tuple[bool, bool, float]:
        names = [name for group in groups[place].values() for name in group]
        return place == _UNPLACED, place.startswith(f"At {_TOKENS['last']}"), depth(names)

    edges = [] if briefly and len(members) > _MANY else wiring.kept_edges(results)
    return [
        Step(
            place, [_sentence(results, x, edges) for x in sorted(groups[place].values(), key=depth)]
        )
        for place in sorted(groups, key=order)
    ]


def role_sentence(results: Results, name: str) -> str | None:
    role = _role(results, name)
    acts, reads = role.get("acts"), role.get("reads")
    where = f"{name} acts most at {_place(results, acts)}" if acts else None
    if not reads:
        computes = _activity(results, name)[0] if name.endswith("MLP") else None
        return where and f"{where}." + (f" It computes {computes}." if computes else "")
    target, often = _target(results, role), reads["most_attended"]
    looks = (
        f"it gives {percent(reads['mass']['mean'])} of its attention to {target}"
        f"{usual_words(results, reads)}. In {round(often['mean'] * often['n'])} of {often['n']} "
        "prompts no other token gets more, leaving aside the first, where idle heads rest"
    )
    if reads["mass"]["mean"] < FOCUSED:
        resting = reads["first_token"] > 0.5
        looks = (
            "it mostly rests on the first token" if resting else "it spreads its attention widely"
        )
    return f"{where}. From there, {looks}." if where else f"{name}: from the last token, {looks}."


def node_label(results: Results, name: str) -> list[str]:
    """A few short lines for a node of the graph."""
    node = results.get("nodes", {}).get(name, {})
    doing, _ = _activity(results, name)
    lines = [f"{'computes' if name.endswith('MLP') else 'reads'} {doing}"] if doing else []
    if not _role(results, name) and node.get("sources", {}).get("named"):
        lines = [f"reads {needed_tokens(results)}"]
    lines += [f"holds {variable}" for variable in node.get("variables", ())]
    return [part for line in lines for part in wrap(line, 22, max_lines=3, placeholder=" …")]


def short_place(acts: Results | None) -> str:
    if acts is None:
        return _TOKENS["last"]
    if acts["kind"] == "distance":
        return f"the token {acts['detail']} before the last"
    return _TOKENS.get(acts["kind"]) or f"the span “{acts['detail'][:24]}”"


def _role(results: Results, name: str) -> Results:
    return (measured(results, "roles") or {}).get(name, {})


def _place(results: Results, acts: Results) -> str:
    return short_place(acts) + _in_family(results, acts, acts) + usual_words(results, acts)


def _in_family(results: Results, place: Results, acts: Results | None) -> str:
    """Which token is the changed one depends on the family of pairs."""
    first, *others = results["behaviour"]["pairs"]
    if not others or "changed" not in place["kind"]:
        return ""
    return f" in the {pairs_name(acts['family'] if acts else first)}"


def _target(results: Results, role: Results) -> str:
    reads = role["reads"]
    if reads["kind"] == "sources":
        return needed_tokens(results)
    if reads["kind"] == "distance":
        return "the previous token" if reads["detail"] == 1 else f"the token {reads['detail']} back"
    return short_place(reads) + _in_family(results, reads, role.get("acts"))


def usual_words(results: Results, place: Results) -> str:
    """Among a few symbols, examples of what stands there say nothing unless it never varies."""
    if not place["words"] or (results["behaviour"]["example"]["spaced"] and place["distinct"] > 1):
        return ""
    words = [f"“{word.strip(' ')[:24] or word}”" for word in place["words"][:2]]
    return f" ({', '.join(words + ['…'] * (place['distinct'] > 2))})"


def _activity(results: Results, name: str) -> tuple[str | None, bool]:
    """What a head reads or an MLP computes, if known, and whether it works against the answer."""
    role = _role(results, name)
    acts, reads = role.get("acts"), role.get("reads")
    opposes = bool(acts and acts["effect"]["high"] < 0) and not _helps_in_circuit(results, name)
    if name.endswith("MLP"):
        tables = (measured(results.get("probes", {}), "truth_table") or {}).get("mlps", {})
        computes, _ = gates_of(results.get("nodes", tables).get(name, {}))
        return listed(computes, 2) or None, opposes
    # Attention from the last token says little of a head that may act elsewhere.
    if reads and reads["mass"]["mean"] >= FOCUSED and (acts or reads["kind"] == "sources"):
        return _target(results, role), opposes
    return None, opposes


def _helps_in_circuit(results: Results, name: str) -> bool:
    """In the whole model, backups can more than make up for a helpful part that is patched."""
    return sum(x.row.get("mean", 0) for x in wiring.kept_edges(results) if x.sender == name) > 0


def _sentence(results: Results, names: list[str], edges: list[wiring.ShownEdge]) -> str:
    (doing, opposes), one = _activity(results, names[0]), len(names) == 1
    s, its = "s" * one, "its" if one else "their"
    placed = "acts" in _role(results, names[0])
    if names[0].endswith("MLP"):
        clauses = [f"compute{s} {doing}" if doing else f"process{'es' * one} that token"]
    elif doing:
        reads = [_role(results, name)["reads"] for name in names]
        masses = [each["mass"]["mean"] for each in reads]
        shares = dict.fromkeys(map(percent, (min(masses), max(masses))))
        doing = doing.replace("its own", f"{its} own")
        clauses = [
            f"read{s} {doing}{usual_words(results, reads[0]) * (reads[0]['kind'] != 'itself')}, "
            f"with {' to '.join(shares)} of {its} attention"
        ]
    else:
        clauses = [f"spread{s} {its} attention over several tokens"]
    if not (placed or doing):
        clauses = [f"take{s} part"]
    if opposes:
        clauses = [*clauses[: bool(doing)], f"work{s} against the right answer"]
    heard: dict[str, float] = defaultdict(float)
    for edge in edges:
        if edge.sender in names and edge.receiver not in names:
            heard[wiring.end_label(edge.receiver, edge.port)] += edge.strength
    if heard:
        receivers = sorted(heard, key=lambda end: -heard[end])[:_RECEIVERS]
        mainly = "mainly " * (len(heard) > _RECEIVERS)
        clauses.append(f"pass{'es' * one} the result {mainly}to {listed(receivers)}")
    return f"{listed(names, _MEMBERS)} {', and '.join(clauses)}"
