"""Set the models' heads, MLPs and circuits side by side."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import mean
from typing import Literal

from probes.comparison.profile import Figure, Profile
from probes.comparison.records import IfAny
from probes.graph.sites import EMBEDDING, Component, Edge
from probes.records import ran

Match = Literal["role", "number"]
Profiles = Mapping[str, Profile]
Link = tuple[str, str, str]
"""A sender, a receiver, and which of its inputs."""


@dataclass(frozen=True)
class Part:
    """What is compared: the heads of a role, or one head or MLP by its name."""

    members: dict[str, list[str]]
    """By model. One in which no head has the role is left out, here and in `effects`."""
    effects: dict[str, dict[str, Figure]]
    """By probe and setting, and then by model."""


@dataclass(frozen=True)
class Circuits:
    """Of the models in which one was found, in terms of the parts."""

    parts: dict[str, list[str]]
    shared: list[str]
    alike: list[list[str]]
    """The models, in groups whose circuits have the same parts."""
    repeated: list[str]
    """The models in which the search finds the same parts on the other half of the examples."""
    same_wiring: IfAny[bool] = None
    """Whether they have the same edges. None unless path patching settles that."""


class SideBySide:
    def __init__(self, profiles: Profiles, match: Match) -> None:
        self.profiles, self.match = profiles, match
        # Only heads can be renumbered, so MLPs keep their names among models of one depth.
        self._one_depth = len({p.layers for p in profiles.values()} - {None}) == 1
        self.named_parts = {x for p in profiles.values() for x in p.players if self.by_name(x)}
        """The parts that are one head or MLP, rather than a role."""
        self.parts = self._parts()

    def has_part(self, profile: Profile, name: str) -> bool:
        return self.by_name(name) or name in profile.players

    def part_of(self, profile: Profile, name: str) -> str:
        return name if self.by_name(name) else profile.players[name].role

    def circuits(self) -> Circuits | None:
        found = {k: (p, c) for k, p in self.profiles.items() if (c := ran(p.circuit))}
        if not found:
            return None
        parts = {label: self.parts_among(p, c.members) for label, (p, c) in found.items()}
        alike = defaultdict(list)
        for label, own in parts.items():
            alike[tuple(own)].append(label)
        return Circuits(
            parts,
            shared=[part for part in self.parts if all(part in own for own in parts.values())],
            alike=sorted(alike.values(), key=len, reverse=True),
            repeated=[
                k for k, (p, c) in found.items() if self.parts_among(p, c.on_other_half) == parts[k]
            ],
        )

    def parts_among(self, profile: Profile, components: Iterable[Component]) -> list[str]:
        own = {self.part_of(profile, component.name) for component in components}
        return [part for part in self.parts if part in own]

    def link(self, profile: Profile, edge: Edge) -> Link:
        """An edge of a model's circuit, as an edge between parts."""

        def end(component: Component | None) -> str:
            if component is None or component == EMBEDDING:
                return "logits" if component is None else EMBEDDING.name
            return self.part_of(profile, component.name)

        return end(edge.sender), end(edge.receiver), edge.port

    def by_name(self, name: str) -> bool:
        return self.match == "number" or (name.endswith("MLP") and self._one_depth)

    def _parts(self) -> dict[str, Part]:
        """In the order in which the models compute them."""
        members: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        depths, named = defaultdict(list), self.named_parts
        for label, profile in self.profiles.items():
            for name in profile.players:
                part, layer = self.part_of(profile, name), Component.parse(name).layer
                members[part][label].append(name)
                depths[part].append((layer + 0.5 * name.endswith("MLP")) / (profile.layers or 1))

        def compared(part: str) -> Part:
            effects: dict[str, dict[str, Figure]] = defaultdict(dict)
            for label, profile in self.profiles.items():
                for setting, found in profile.effects.items():
                    if figure := (found.components if part in named else found.roles).get(part):
                        effects[setting][label] = figure
                        if part in named:  # it is there even where it does not matter
                            members[part][label] = [part]
            own = {k: members[part][k] for k in self.profiles if k in members[part]}
            return Part(own, dict(effects))

        order = sorted(members, key=lambda part: (round(mean(depths[part]), 6), len(part), part))
        return {part: compared(part) for part in order}
