"""Every finding of any model, and in which of the others it holds too."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from probes.comparison.profile import Profile
from probes.comparison.side_by_side import Link, SideBySide
from probes.core.records import IfAny
from probes.measures.findings import ran

Status = Literal["yes", "no", "unclear", "not measured"]
Test = Callable[[Profile], Status]
Candidates = Iterator[tuple[dict[str, Any], Test]]
"""Each with the fields of `Finding` that say what it is."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    kind: Literal["behaviour", "control", "job", "attention", "effect", "gate", "node", "edge"]
    part: IfAny[str] = None
    """For an edge, its sender."""
    detail: IfAny[str] = None
    """An effect's probe and setting, a gate, or an edge's receiver."""
    port: IfAny[str] = None
    """Which input of the receiving heads."""
    sign: IfAny[int] = None
    """An effect's: 1 if the part helps the right answer, and -1 if it works against it."""
    by_model: dict[str, Status]
    holds_in: int
    measured_in: int


def findings(models: SideBySide) -> list[Finding]:
    """Whatever holds in at least one model."""
    found = []
    for candidates in (_behaviour, _jobs, _attention, _effects, _gates, _circuits):
        for about, test in candidates(models):
            by_model = {label: test(profile) for label, profile in models.profiles.items()}
            said = list(by_model.values())
            holds, measured = said.count("yes"), len(said) - said.count("not measured")
            found.append(Finding(**about, by_model=by_model, holds_in=holds, measured_in=measured))
    return [each for each in found if each.holds_in]


def _status(holds: bool | None) -> Status:
    return "not measured" if holds is None else "yes" if holds else "no"


def _behaviour(models: SideBySide) -> Candidates:
    def control(profile: Profile) -> Status:
        found = ran(profile.control)
        return _status(found.passed if found else None)

    yield {"kind": "behaviour"}, lambda profile: _status(profile.behaviour.verdict == "solves")
    yield {"kind": "control"}, control


def _jobs(models: SideBySide) -> Candidates:
    """Roles that differ only in their token would otherwise hide what the models have in common."""

    def has(job: str, profile: Profile) -> Status:
        found = any(player.job == job for player in profile.players.values())
        return _status(found if profile.effects else None)

    roles = {(x.job, x.role) for p in models.profiles.values() for x in p.players.values()}
    for job, count in Counter(job for job, _ in sorted(roles)).items():
        if count > 1 and models.match == "role":
            yield {"kind": "job", "part": job}, partial(has, job)


def _attention(models: SideBySide) -> Candidates:
    def attends(part: str | None, profile: Profile) -> Status:
        if profile.attention is None:
            return "not measured"
        named = [name for name, mass in profile.attention.items() if mass.named]
        parts = [
            models.part_of(profile, name) for name in named if _has_part(models, profile, name)
        ]
        return _status(bool(named) if part is None else part in parts)

    for part in (None, *models.parts):
        yield {"kind": "attention", "part": part}, partial(attends, part)


def _has_part(models: SideBySide, profile: Profile, name: str) -> bool:
    return models.by_name(name) or name in profile.players


def _effects(models: SideBySide) -> Candidates:
    def matters(part: str, setting: str, sign: int, profile: Profile) -> Status:
        if (found := profile.effects.get(setting)) is None:
            return "not measured"
        figure = found.components.get(part) or found.roles.get(part)
        if figure is None and part in models.named_parts:  # a screen passed it over
            return "not measured"
        if figure is None:  # with more examples, a head with a large effect might get the role
            sizes = (
                sign * other.estimate.mean
                for name, other in found.components.items()
                if name not in profile.players and name.endswith("MLP") == part.endswith("MLPs")
            )
            return "unclear" if max(sizes, default=0) >= found.threshold else "no"
        if figure.named:
            return _status(sign * figure.estimate.mean > 0)
        most = max(sign * figure.estimate.low, sign * figure.estimate.high)
        return "unclear" if most >= found.threshold else "no"

    for part, compared in models.parts.items():
        for setting in compared.effects:
            for sign in (1, -1):
                about = {"kind": "effect", "part": part, "detail": setting, "sign": sign}
                yield about, partial(matters, part, setting, sign)


def _gates(models: SideBySide) -> Candidates:
    def computed(profile: Profile) -> list[tuple[str | None, str]]:
        """Each gate with its part, and again with None, which stands for any MLP."""
        gates = [(name, gate) for name, own in (profile.gates or {}).items() for gate in own]
        placed = [
            (models.part_of(profile, k), x) for k, x in gates if _has_part(models, profile, k)
        ]
        return [*placed, *((None, gate) for _, gate in gates)]

    def computes(what: tuple[str | None, str], profile: Profile) -> Status:
        return _status(None if profile.gates is None else what in computed(profile))

    every = dict.fromkeys(what for p in models.profiles.values() for what in computed(p))
    for part, gate in every:
        # That some MLP computes it is news only if that is not the same MLP in all.
        if part or sum(other == gate for _, other in every) != 2:
            yield {"kind": "gate", "part": part, "detail": gate}, partial(computes, (part, gate))


def _circuits(models: SideBySide) -> Candidates:
    def has_node(part: str, profile: Profile) -> Status:
        circuit = ran(profile.circuit)
        if circuit is None or (circuit.kept_mlps and part.endswith(("MLP", "MLPs"))):
            return "not measured"
        return _status(part in models.parts_among(profile, circuit.members))

    def has_edge(link: Link, profile: Profile) -> Status:
        if (wiring := models.wiring(profile)) is None:
            return "not measured"
        return "yes" if link in wiring.named else "unclear" if link in wiring.unclear else "no"

    for part in models.parts:
        yield {"kind": "node", "part": part}, partial(has_node, part)
    order = ["embed", *models.parts, "logits"]
    wirings = filter(None, map(models.wiring, models.profiles.values()))
    links = {link for wiring in wirings for link in wiring.named}
    for link in sorted(links, key=lambda x: (order.index(x[1]), order.index(x[0]), x[2])):
        about = {"kind": "edge", "part": link[0], "detail": link[1], "port": link[2] or None}
        yield about, partial(has_edge, link)
