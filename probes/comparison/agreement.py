"""Every finding of any model, and in which of the others it holds too."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

from probes.comparison.profile import Effects, Figure, Profile
from probes.comparison.records import IfAny
from probes.comparison.search import FoundCircuit, scaled
from probes.comparison.side_by_side import Link, SideBySide
from probes.records import ran
from probes.results.truth_tables import MlpTable
from probes.stats import statistics
from probes.stats.estimates import Estimate

Status = Literal["yes", "no", "unclear", "not measured"]


class Reading(NamedTuple):
    """Of one head, MLP or role that could make a finding hold in a model."""

    holds: bool
    figures: Mapping[str, Estimate]
    """What that rests on, on scales that models share. More is in the finding's favour."""


Test = Callable[[Profile], list[Reading] | None]
"""Gives None if the finding was not measured in that model."""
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
            by_model = statuses({label: test(x) for label, x in models.profiles.items()})
            said = list(by_model.values())
            holds, measured = said.count("yes"), len(said) - said.count("not measured")
            found.append(Finding(**about, by_model=by_model, holds_in=holds, measured_in=measured))
    return [each for each in found if each.holds_in]


def statuses(by_model: Mapping[str, Sequence[Reading] | None]) -> dict[str, Status]:
    """`no` is kept for a model that falls significantly short of one in which the finding holds."""
    holding = [each for readings in by_model.values() for each in readings or () if each.holds]

    def falls_short(own: Reading) -> bool:
        return any(
            statistics.difference(other.figures[name], own.figures[name]).low > 0
            for other in holding
            for name in other.figures.keys() & own.figures.keys()
        )

    def status(readings: Sequence[Reading] | None) -> Status:
        if readings is None:
            return "not measured"
        if any(each.holds for each in readings):
            return "yes"
        return "no" if all(map(falls_short, readings)) else "unclear"

    return {label: status(readings) for label, readings in by_model.items()}


def same_wiring(found: Iterable[Finding], labels: Iterable[str]) -> bool | None:
    """Whether these models' circuits have the same edges. None unless path patching settles it."""
    edges = [each for each in found if each.kind == "edge"]
    said = {each.by_model[label] for label in labels for each in edges}
    return False if "no" in said else said == {"yes"} or None


def _behaviour(models: SideBySide) -> Candidates:
    def solves(profile: Profile) -> list[Reading]:
        does = profile.behaviour
        rates = {"accuracy": does.accuracy, "pairwise": does.pairwise_accuracy}
        return [Reading(does.verdict == "solves", rates)]

    def control(profile: Profile) -> list[Reading] | None:
        if (found := ran(profile.control)) is None:
            return None
        best, effect = next(iter(found.heads.values())), found.patching.top_heads
        return [Reading(found.passed, {"attention": best, "effect": effect})]

    yield {"kind": "behaviour"}, solves
    yield {"kind": "control"}, control


def _jobs(models: SideBySide) -> Candidates:
    """Roles that differ only in their token would otherwise hide what the models have in common."""

    def has(job: str, profile: Profile) -> list[Reading] | None:
        own = [name for name, player in profile.players.items() if player.job == job]
        if not profile.effects or (not own and _screened(profile)):
            return None
        sign, tables = -1 if job.endswith("against the answer") else 1, profile.effects.items()
        return [
            Reading(
                bool(own),
                {k: _sized(x.components[name], x, sign) for k, x in tables if name in x.components},
            )
            for name in own or _without_role(profile, job, next(iter(tables))[1].components)
        ]

    roles = {(x.job, x.role) for p in models.profiles.values() for x in p.players.values()}
    for job, count in Counter(job for job, _ in sorted(roles)).items():
        if count > 1 and models.match == "role":
            yield {"kind": "job", "part": job}, partial(has, job)


def _attention(models: SideBySide) -> Candidates:
    def attends(part: str | None, profile: Profile) -> list[Reading] | None:
        masses = profile.attention
        if masses is None or (heads := _members(models, profile, part, masses)) is None:
            return None
        return [Reading(own and masses[k].named, {"mass": masses[k]}) for k, own in heads]

    for part in (None, *models.parts):
        yield {"kind": "attention", "part": part}, partial(attends, part)


def _effects(models: SideBySide) -> Candidates:
    def matters(part: str, setting: str, sign: int, profile: Profile) -> list[Reading] | None:
        if (found := profile.effects.get(setting)) is None:
            return None
        figure = found.components.get(part) or found.roles.get(part)
        if figure is None and (part in models.named_parts or _screened(profile)):
            return None
        if figure is None:
            others = (found.components[k] for k in _without_role(profile, part, found.components))
            sizes = [_sized(other, found, sign) for other in others]
            return [Reading(False, {"effect": size} if size.mean < 1 else {}) for size in sizes]
        size = _sized(figure, found, sign)
        holds = figure.named and size.mean > 0
        # An effect whose interval reaches the smallest one worth naming may yet matter.
        return [Reading(holds, {"effect": size} if holds or size.high < 1 else {})]

    for part, compared in models.parts.items():
        for setting in compared.effects:
            for sign in (1, -1):
                about = {"kind": "effect", "part": part, "detail": setting, "sign": sign}
                yield about, partial(matters, part, setting, sign)


def _gates(models: SideBySide) -> Candidates:
    def computed(profile: Profile) -> list[tuple[str | None, str]]:
        """Each gate with its part, and again with None, which stands for any MLP."""
        gates = [(name, gate) for name, own in (profile.gates or {}).items() for gate in own]
        placed = [(models.part_of(profile, k), x) for k, x in gates if models.has_part(profile, k)]
        return [*placed, *((None, gate) for _, gate in gates)]

    def computes(part: str | None, gate: str, profile: Profile) -> list[Reading] | None:
        tables = {name: table for name, table in profile.tables.items() if gate in table.gates}
        if not tables or (mlps := _members(models, profile, part, tables)) is None:
            return None
        return [
            Reading(own and gate in tables[name].computes, _gate_figures(tables[name], gate))
            for name, own in mlps
        ]

    every = dict.fromkeys(what for p in models.profiles.values() for what in computed(p))
    for part, gate in every:
        # That some MLP computes it is news only if that is not the same MLP in all.
        if part or sum(other == gate for _, other in every) != 2:
            yield {"kind": "gate", "part": part, "detail": gate}, partial(computes, part, gate)


def _gate_figures(table: MlpTable, gate: str) -> dict[str, Estimate]:
    """The worst cells, and the tests of the gate's inputs."""
    read = table.gates[gate]
    before, output, after = (
        min(cells, key=lambda cell: cell.mean) for cells in (read.before, read.output, read.after)
    )
    figures = {"new here": scaled(before, -1), "output": output, "after": after}
    for name, test in (table.support[gate].inputs if gate in table.support else {}).items():
        if test:
            figures |= {f"follows {name}": test.follows, f"effect of {name}": test.effect}
    return figures


def _circuits(models: SideBySide) -> Candidates:
    def chosen(part: str, profile: Profile, circuit: FoundCircuit) -> Estimate:
        """1 if the circuit has the part. The interval spans what the two halves' searches say."""
        halves = (circuit.members, circuit.on_other_half)
        found = [part in models.parts_among(profile, members) for members in halves]
        return Estimate(mean=found[0], low=min(found), high=max(found))

    def has_node(part: str, profile: Profile) -> list[Reading] | None:
        circuit = ran(profile.circuit)
        if circuit is None or (circuit.kept_mlps and _is_mlp(part)):
            return None
        found = chosen(part, profile, circuit)
        return [Reading(bool(found.mean), {part: found})]

    def has_edge(link: Link, profile: Profile) -> list[Reading] | None:
        circuit = ran(profile.circuit)
        if circuit is None or circuit.edges is None:
            return None
        ends = {end: chosen(end, profile, circuit) for end in link[:2] if end in models.parts}
        if not all(end.mean for end in ends.values()):
            return [Reading(False, ends)]
        sizes = circuit.edge_sizes
        return [
            Reading(True, ends | {"effect": size})
            if edge in circuit.edges
            else Reading(False, {"effect": size} if size.high < 1 else {})
            for edge, size in sizes.items()
            if models.link(profile, edge) == link
        ]

    for part in models.parts:
        yield {"kind": "node", "part": part}, partial(has_node, part)
    order = ["embed", *models.parts, "logits"]
    links = {
        models.link(profile, edge)
        for profile in models.profiles.values()
        if (circuit := ran(profile.circuit))
        for edge in circuit.edges or ()
    }
    for link in sorted(links, key=lambda x: (order.index(x[1]), order.index(x[0]), x[2])):
        about = {"kind": "edge", "part": link[0], "detail": link[1], "port": link[2] or None}
        yield about, partial(has_edge, link)


def _members(
    models: SideBySide, profile: Profile, part: str | None, names: Iterable[str]
) -> list[tuple[str, bool]] | None:
    """Those of `names` that are the part, with True, or else those that might be, with False.

    None if there is no telling, because not every head's effect was measured.
    """
    if part is None:
        return [(name, True) for name in names]
    own = [x for x in names if models.has_part(profile, x) and models.part_of(profile, x) == part]
    if own or part in models.named_parts:
        return [(name, True) for name in own]
    if not profile.effects or _screened(profile):
        return None
    return [(name, False) for name in _without_role(profile, part, names)]


def _without_role(profile: Profile, role: str, names: Iterable[str]) -> list[str]:
    """With more examples, one of these might get the role."""
    return [x for x in names if x not in profile.players and _is_mlp(x) == _is_mlp(role)]


def _is_mlp(part: str) -> bool:
    return part.endswith(("MLP", "MLPs"))


def _screened(profile: Profile) -> bool:
    """Whether a screen passed over some heads or MLPs."""
    return any(len(found.components) < profile.components for found in profile.effects.values())


def _sized(figure: Figure, among: Effects, sign: int) -> Estimate:
    """In units of that model's smallest effect worth naming, which is a share of its gap."""
    return scaled(figure, sign / among.threshold)
