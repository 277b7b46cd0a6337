"""Set the models' heads, MLPs and circuits side by side."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import mean
from typing import NamedTuple

from probes.comparison.profile import Profile
from probes.graph.sites import EMBEDDING, Component, Edge, for_each_head
from probes.records import ran
from probes.results.circuit import FoundCircuit, NoCircuit
from probes.results.comparison import (
    BriefEffect,
    ComparedCircuits,
    ComparedPart,
    Finding,
    Match,
    PartName,
)
from probes.results.study import Setting

LOGITS = "logits"


class PartEdge(NamedTuple):
    """An edge between parts, at whatever token."""

    sender: PartName
    receiver: PartName
    port: str


class SideBySide:
    def __init__(self, profiles: Mapping[str, Profile], match: Match) -> None:
        self.profiles, self.match = profiles, match
        # Only heads can be renumbered, so MLPs keep their names among models of one depth.
        self._one_depth = len({p.layers for p in profiles.values()} - {None}) == 1
        self.parts = self._parts()
        self.searches = {k: found for k, p in profiles.items() if (found := ran(p.searches))}
        self.kinds: dict[PartName, str] = {
            name: part.kind
            for profile in profiles.values()
            for part, player in profile.players.items()
            for name in (part, player.role, player.job)
        }
        """Whether a part or a job is one of heads or of MLPs."""

    def part_of(self, profile: Profile, component: Component) -> PartName | None:
        """None if it would go by its role, and has none."""
        if self.match == "number" or (component.kind == "mlp" and self._one_depth):
            return component
        return player.role if (player := profile.players.get(component)) else None

    def parts_among(self, profile: Profile, components: Iterable[Component]) -> list[PartName]:
        own = {self.part_of(profile, component) for component in components}
        return [part for part in self.parts if part in own]

    def between_parts(self, profile: Profile, circuit: FoundCircuit, edge: Edge) -> set[PartEdge]:
        """An edge into keys or values that heads share reaches each of those in the circuit."""

        def end(component: Component | None) -> PartName:
            return LOGITS if component is None else self.part_of(profile, component) or component

        edges = for_each_head(edge, circuit.graph.sizes) if circuit.graph else [edge]
        inside = (x for x in edges if set(x.ends) <= {EMBEDDING, *circuit.circuit})
        return {PartEdge(end(x.sender), end(x.receiver), x.port) for x in inside}

    def wiring(self, profile: Profile, circuit: FoundCircuit | NoCircuit) -> set[PartEdge]:
        if isinstance(circuit, NoCircuit) or not (found := ran(circuit.edges)):
            return set()
        return {each for edge in found.named for each in self.between_parts(profile, circuit, edge)}

    def circuits(self, findings: Iterable[Finding]) -> ComparedCircuits | None:
        if not self.searches:
            return None
        parts, again = (
            {k: self.parts_among(self.profiles[k], x.members[i]) for k, x in self.searches.items()}
            for i in range(2)
        )
        alike = defaultdict(list)
        for label, own in parts.items():
            alike[tuple(own)].append(label)
        said = {x.by_model[label] for x in findings if x.kind == "edge" for label in parts}
        return ComparedCircuits(
            parts=parts,
            shared=[part for part in self.parts if all(part in own for own in parts.values())],
            alike=sorted(alike.values(), key=len, reverse=True),
            repeated=[label for label in parts if again[label] == parts[label]],
            same_wiring=False if "no" in said else said == {"yes"} or None,
        )

    def _parts(self) -> dict[PartName, ComparedPart]:
        """In the order in which the models compute them."""
        members: dict[PartName, dict[str, list[Component]]] = defaultdict(lambda: defaultdict(list))
        depths = defaultdict(list)
        for label, profile in self.profiles.items():
            for each in profile.players:
                part = self.part_of(profile, each) or each
                members[part][label].append(each)
                depths[part].append((each.layer + (each.kind == "mlp") / 2) / (profile.layers or 1))

        def compared(part: PartName) -> ComparedPart:
            effects: dict[Setting, dict[str, BriefEffect]] = defaultdict(dict)
            for label, profile in self.profiles.items():
                for setting, sweep in profile.effects.items():
                    if effect := sweep.of(part):
                        effects[setting][label] = effect
                        if isinstance(part, Component):  # it is there even if it does not matter
                            members[part][label] = [part]
            own = {k: members[part][k] for k in self.profiles if k in members[part]}
            return ComparedPart(members=own, effects=effects)

        order = sorted(members, key=lambda x: (round(mean(depths[x]), 6), len(str(x)), str(x)))
        return {part: compared(part) for part in order}
