"""A circuit whose edges have places, as groups of like parts and the arrows between them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import NamedTuple

from probes.graph.sites import EMBEDDING, Component, Edge
from probes.report.algorithm import Algorithm
from probes.report.formats import listed, plural, sentence_case
from probes.report.steps import Step, at_stake
from probes.report.wiring import EVERYWHERE, ShownEdge, end_label, place_label
from probes.results.circuit import CircuitResult

_MOST_APART = 12
"""So few parts are not grouped, and all their edges are drawn."""
_STRONG_GROUPS, _STRONG_ARROWS = 9, 14
"""How many are drawn for their strength. Others are drawn if they join these up."""
_STRONG_SHARE = 0.015
"""Of the strongest part's strength. Weaker parts are grouped apart from the strong ones."""


class Part(NamedTuple):
    component: Component | None
    """None is the output."""
    place: str

    @property
    def is_end(self) -> bool:
        return self.component in (None, EMBEDDING)


class Link(NamedTuple):
    """An edge into keys or values is one link for each place from which its head sends."""

    sender: Part
    receiver: Part
    shown: ShownEdge


class Group(NamedTuple):
    place: str
    members: tuple[Component | None, ...]

    @property
    def parts(self) -> list[Component]:
        """Its heads or MLPs. The input and the output have none."""
        return [member for member in self.members if member not in (None, EMBEDDING) and member]

    @property
    def title(self) -> str:
        names = listed(map(end_label, self.members), 3)
        return f"{sentence_case(names)} at {place_label(self.place)}"


@dataclass(frozen=True, eq=False)
class Arrow:
    sender: Group
    receiver: Group
    port: str
    edges: tuple[ShownEdge, ...]
    """The strongest first."""
    strength: float
    """That of its strongest edge, but no more than its receiver's, since an edge into a head is
    measured at all of the head's places at once."""

    @property
    def ends(self) -> tuple[Group, Group]:
        return self.sender, self.receiver

    @property
    def opposes(self) -> bool:
        """Whether some of its edges surely lower the metric, and none surely raises it."""
        return {edge.opposes for edge in self.edges if edge.strength} == {True}


class ShownPrompt:
    """The prompt that stands for all, by which the places have an order and words."""

    def __init__(self, results: CircuitResult) -> None:
        self._tokens, self.other_orders = results.shown_places or [], results.other_orders or []
        self._positions: dict[str, list[int]] = defaultdict(list)
        for at, (_, place) in enumerate(self._tokens):
            self._positions[place].append(at)

    def start(self, place: str) -> float:
        """A place that this prompt lacks is put just before its last token."""
        return min(self._positions[place], default=len(self._tokens) - 1.5)

    def words(self, place: str) -> str:
        """Empty unless the place is one run of tokens."""
        found = self._positions[place]
        if not found or found[-1] - found[0] >= len(found):
            return ""
        words = "".join(self._tokens[at][0] for at in found)
        return words.strip(" ") or words

    def can_attend(self, place: str, to: str) -> bool:
        own, other = self._positions[place], self._positions[to]
        return not (own and other) or other[0] <= own[-1]


@dataclass(frozen=True)
class Grouped:
    prompt: ShownPrompt
    edges: Sequence[ShownEdge]
    """The strongest first, as is every list here."""
    algorithm: Algorithm | None
    """The parts of one of its steps are one group."""

    @cached_property
    def links(self) -> list[Link]:
        """Those that run forwards in the shown prompt."""
        return [x for x in self._links if self.prompt.can_attend(x.receiver.place, x.sender.place)]

    @cached_property
    def reordered(self) -> list[Link]:
        """Those that run forwards only in prompts whose places have another order."""
        orders = self.prompt.other_orders
        return [x for x in self._links if (x.sender.place, x.receiver.place) in orders]

    @cached_property
    def _links(self) -> list[Link]:
        acts_at: dict[Component | None, dict[str, None]] = defaultdict(dict)
        for edge, _ in self.edges:
            acts_at[edge.sender][_place(edge)] = None
        found = []
        for shown in self.edges:
            edge, at = shown.edge, _place(shown.edge)
            places = [at]
            if edge.port in ("K", "V") and (own := acts_at[edge.receiver]):
                places = [*own]
            found += [Link(Part(edge.sender, at), Part(edge.receiver, x), shown) for x in places]
        return found

    @cached_property
    def parts(self) -> list[Part]:
        return list(dict.fromkeys(end for link in self.links for end in link[:2]))

    @property
    def is_small(self) -> bool:
        return sum(not part.is_end for part in self.parts) <= _MOST_APART

    @cached_property
    def group_of(self) -> dict[Part, Group]:
        alike: dict[object, list[Part]] = defaultdict(list)
        for part in self.parts:
            alike[part if self.is_small or part.is_end else self._likeness(part)].append(part)
        return {
            part: Group(part.place, tuple(each.component for each in sorted(parts)))
            for parts in alike.values()
            for part in parts
        }

    def step(self, group: Group) -> Step | None:
        """The numbered step that it is, with only those of its parts that are in this circuit."""
        own = [self._step(Part(member, group.place)) for member in group.members]
        steps = [step for step in own if step]
        if not steps:
            return None
        return Step(
            sorted((x.parts[0] for x in steps), key=at_stake, reverse=True), steps[0].number
        )

    def opposes(self, part: Part) -> bool:
        """Whether its strongest edge goes to the output, and surely lowers the metric."""
        best = next((link for link in self.links if link.sender == part), None)
        return best is not None and best.receiver.component is None and best.shown.opposes

    @cached_property
    def arrows(self) -> list[Arrow]:
        """Those to draw: the strongest, and a way in and out for each group that they reach."""
        bundles: dict[tuple[Group, Group, str], list[ShownEdge]] = defaultdict(list)
        for sender, receiver, shown in self.links:
            bundles[self.group_of[sender], self.group_of[receiver], shown.edge.port].append(shown)
        every = [self._arrow(*ends, edges) for ends, edges in bundles.items() if ends[0] != ends[1]]
        every.sort(key=lambda arrow: -arrow.strength)
        return every if self.is_small else _main(every, self._strong_groups())

    @cached_property
    def drawn(self) -> list[Group]:
        ends = [end for arrow in self.arrows for end in arrow.ends]
        return list(dict.fromkeys(ends or self.group_of.values()))

    @cached_property
    def weaker(self) -> list[Group]:
        return [x for x in dict.fromkeys(self.group_of.values()) if x not in self.drawn]

    @cached_property
    def folded(self) -> list[Group]:
        """For each place that is drawn, all the parts there that are not."""
        found: dict[str, list[Component]] = {group.place: [] for group in self.drawn}
        for group in self.weaker:
            found.get(group.place, []).extend(group.parts)
        return [Group(place, tuple(sorted(parts))) for place, parts in found.items() if parts]

    def edges_of(self, group: Group) -> list[ShownEdge]:
        own = {Part(member, group.place) for member in group.members}
        return list({x.shown.edge: x.shown for x in self.links if own & {*x[:2]}}.values())

    def key(self, group: Group) -> str:
        """Its name on the page: its members' names, and then which place and circuit."""
        names = (member.name if member else "logits" for member in group.members)
        return f"{' '.join(names)} @{self._places.index(group.place)}/{len(self.edges)}"

    def arrow_key(self, arrow: Arrow) -> str:
        return f"{self.key(arrow.sender)} -> {self.key(arrow.receiver)}.{arrow.port}"

    def left_out(self) -> str:
        """What the picture does not show, as clauses for its caption."""
        return self._not_drawn() + self._in_other_orders()

    def _in_other_orders(self) -> str:
        if not self.prompt.other_orders:
            return ""
        hidden = [(link.sender.place, link.receiver.place) for link in self.reordered]
        first, second = map(place_label, (hidden or self.prompt.other_orders)[0])
        clause = f"; the columns have one prompt's order, and in others {first} precedes {second}"
        edges = plural(len({link.shown.edge for link in self.reordered}), "edge")
        return clause + f", so attention can also run leftwards, along {edges}" * bool(hidden)

    def _not_drawn(self) -> str:
        drawn = {shown.edge for arrow in self.arrows for shown in arrow.edges}
        if len(drawn) == len(self.edges):
            return ""
        backwards = len({link.shown.edge for link in self.links}) < len(self.edges)
        reasons = ["lie within a box or are not among its main ones"] * (not self.is_small)
        reasons += ["would run backwards in this prompt"] * backwards
        clause = f"; not drawn: {len(self.edges) - len(drawn):,} of the edges, which "
        clause += ", or ".join(reasons)
        weaker = sum(len(group.parts) for group in self.weaker)
        clause += f", and {plural(weaker, 'weaker part')}" * bool(weaker)
        unseen = [x for x in self._places if all(x != group.place for group in self.drawn)]
        return clause + f", including all at {listed(map(place_label, unseen), 3)}" * bool(unseen)

    @cached_property
    def strengths(self) -> dict[Part, float]:
        """That of each head's and MLP's strongest edge. An edge into a head that acts at several
        places counts for the one from which the head sends most."""
        main = {link.sender.component: link.sender for link in reversed(self.links)}
        found: dict[Part, float] = {}
        for sender, receiver, shown in self.links:
            shared = shown.edge.port in ("K", "V") and main.get(receiver.component) != receiver
            for part in [sender] if shared else [sender, receiver]:
                if not part.is_end:
                    found.setdefault(part, shown.strength)
        return found

    @cached_property
    def _strong(self) -> list[Part]:
        least = _STRONG_SHARE * max(self.strengths.values(), default=0)
        return [part for part, strength in self.strengths.items() if strength >= least]

    @cached_property
    def _places(self) -> list[str]:
        return list(dict.fromkeys(part.place for part in self.parts))

    def _arrow(self, sender: Group, receiver: Group, port: str, edges: list[ShownEdge]) -> Arrow:
        limits = [self.strengths.get(Part(part, receiver.place), 0) for part in receiver.parts]
        strength = min(edges[0].strength, max(limits, default=inf))
        return Arrow(sender, receiver, port, tuple(edges), strength)

    def _step(self, part: Part) -> Step | None:
        return self.algorithm.step_of(*part) if self.algorithm else None

    def _likeness(self, part: Part) -> tuple[object, ...]:
        assert part.component is not None
        if step := self._step(part):
            return part.place, step.number
        if part.component.kind == "mlp":
            return (part.place,)
        return part.place, self._source(part), self.opposes(part), part in self._strong

    def _source(self, part: Part) -> str:
        """The place of the largest sure effect on a head's keys and values. With none, its own
        place if it reads that or nothing, or else that of the edge that the search put first."""
        read = [x for x in self.links if x.receiver == part and x.shown.edge.port in ("K", "V")]
        if sure := [(abs(x.effect.mean), at) for (_, at), _, x in read if x.effect and x.strength]:
            return max(sure)[1]
        places = [link.sender.place for link in read]
        return part.place if part.place in places or not places else places[0]

    def _strong_groups(self) -> list[Group]:
        """The steps, or else the strongest and the first that works against the answer."""
        if steps := [self.group_of[part] for part in self.parts if self._step(part)]:
            return list(dict.fromkeys(steps))
        against = [self.group_of[part] for part in self._strong if self.opposes(part)]
        strongest = list(dict.fromkeys(self.group_of[part] for part in self._strong))
        return list(dict.fromkeys(strongest[:_STRONG_GROUPS] + against[:1]))


def _place(edge: Edge) -> str:
    """In a circuit written by hand, some edges may have none."""
    return edge.at or EVERYWHERE


def _main(arrows: list[Arrow], strong: Collection[Group]) -> list[Arrow]:
    """Each group needs its best arrow out and its best in, which for a head is into its keys or
    values. Among the groups that this reaches, the strongest arrows are added, and each group's
    best to another place, into its queries and, for MLPs, from the input."""
    groups, kept = list(strong), set[Arrow]()
    for group in groups:  # which grows
        best = [x for x in arrows if x.sender == group and group.parts][:1]
        best += sorted((x for x in arrows if x.receiver == group), key=lambda x: x.port == "Q")[:1]
        kept.update(best)
        groups += [x for x in dict.fromkeys(end for x in best for end in x.ends) if x not in groups]
    groups += [Group(group.place, (EMBEDDING,)) for group in groups]
    among = [x for x in arrows if {*x.ends} <= {*groups}]
    sure = [x for x in among if x.strength]
    for group in (group for group in groups if group.parts):
        inputs = [x for x in among if x.receiver == group]
        kept.update([x for x in sure if x.sender == group and x.receiver.place != group.place][:1])
        kept.update([x for x in inputs if x.port == "Q" or not (x.port or x.sender.parts)][:1])
    return [x for x in arrows if x in kept or x in sure[:_STRONG_ARROWS]]
