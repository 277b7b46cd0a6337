"""The story of a circuit whose edges have places. It says only what those edges say."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from probes.report.formats import listed
from probes.report.groups import Group, Grouped, Part
from probes.report.wiring import end_label, mainly, place_label, port_label

_MEMBERS, _FEW = 5, 3


def steps(
    grouped: Grouped, groups: Sequence[Group], briefly: bool = False
) -> Iterator[tuple[str, list[str]]]:
    """Each place in the prompt's order, with a sentence for each of these groups there."""
    told = sorted((group for group in groups if group.parts), key=lambda group: group.parts[0])
    for place in sorted(dict.fromkeys(group.place for group in told), key=grouped.prompt.start):
        words = grouped.prompt.words(place)[:24]
        heading = f"At {place_label(place)}" + f" (such as “{words}”)" * bool(words)
        yield heading, [sentence(grouped, x, briefly) for x in told if x.place == place]


def sentence(grouped: Grouped, group: Group, briefly: bool = False) -> str:
    """Of several parts, it goes by all their edges together, and names the strongest part first.

    `briefly` leaves out whom they feed, if that is many alike.
    """
    s, inputs = "s" * (len(group.parts) == 1), _inputs(grouped, group)
    clauses = [f"{'read' if group.parts[0].kind == 'mlp' else 'take'}{s} {inputs}"] * bool(inputs)
    heard = [
        (end_label(link.receiver.component, link.shown.edge.port), link.shown)
        for link in grouped.out_of(group)
        if grouped.group_of[link.receiver] != group
    ]
    some, receivers = mainly(heard)
    if heard and (some or not briefly or len(dict(heard)) <= _FEW):
        clauses.append(f"{some}feed{s} {receivers}")
    if grouped.opposes(Part(group.parts[0], group.place)):
        clauses.append(f"work{s} against the right answer")
    members = sorted(group.parts, key=lambda x: -grouped.strengths.get(Part(x, group.place), 0))
    does = ", and ".join(filter(None, [", ".join(clauses[:-1]), *clauses[-1:]]))
    told = f"{listed(members, _MEMBERS)} {does or f'take{s} part'}"
    return told + _in_other_orders(grouped, group)


def _in_other_orders(grouped: Grouped, group: Group) -> str:
    """The places that its heads have keys or values from, and can see only in other prompts."""
    links = (x for x in grouped.reordered if grouped.group_of.get(x.receiver) == group)
    places = dict.fromkeys(place_label(link.sender.place) for link in links)
    if not places:
        return ""
    who = "it" if len(group.parts) == 1 else "they"
    return f" (in prompts of another order, {who} can also read {listed(places, _FEW)})"


def _inputs(grouped: Grouped, group: Group) -> str:
    """For heads, the places that their queries, keys and values come from. For MLPs, the parts."""
    links = grouped.into(group)
    if group.parts[0].kind == "mlp":
        others = [x for x in links if grouped.group_of[x.sender] != group]
        senders = [(end_label(x.sender.component), x.shown) for x in others]
        return "".join(mainly(senders)) if senders else ""
    ports: dict[str, list[str]] = defaultdict(list)
    for port in "QKV":
        if sources := [
            (
                "this place" if x.sender.place == group.place else place_label(x.sender.place),
                x.shown,
            )
            for x in links
            if x.shown.edge.port == port
        ]:
            ports["{}from {}".format(*mainly(sources))].append(port_label(port))
    return ", ".join(f"{listed(names)} {source}" for source, names in ports.items())
