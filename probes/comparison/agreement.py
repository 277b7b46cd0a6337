"""Every finding of any model, and in which of the others it holds too."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from math import copysign
from typing import NamedTuple

from probes.comparison.profile import Profile, Searches
from probes.comparison.side_by_side import LOGITS, PartEdge, SideBySide
from probes.graph.sites import EMBEDDING, Component
from probes.records import ran
from probes.results.circuit import PatchedPaths
from probes.results.comparison import Finding, PartName, Statement, Status
from probes.results.study import Setting
from probes.results.truth_tables import MlpTable
from probes.stats import statistics
from probes.stats.estimates import Estimate


class Showing(NamedTuple):
    """Of one head, MLP or role that could make a finding hold in a model."""

    holds: bool
    figures: Mapping[str, Estimate]
    """What that rests on, on scales that models share. More is in the finding's favour."""


ByModel = Mapping[str, Sequence[Showing] | None]
Examine = Callable[[Profile], list[Showing] | None]
"""Gives None if the finding was not measured in that model."""
Candidates = Iterator[tuple[Statement, Examine]]


def findings(models: SideBySide) -> list[Finding]:
    """Whatever holds in at least one model."""
    # Apart, so that a search changes nothing that is said of the scans.
    of_scans = _judged(models, _behaviour, _jobs, _attention, _effects, _gates)
    return [each for each in (*of_scans, *_judged(models, _circuits)) if each.holds_in]


def _judged(models: SideBySide, *kinds: Callable[[SideBySide], Candidates]) -> Iterator[Finding]:
    candidates = [candidate for kind in kinds for candidate in kind(models)]
    readings = [{k: test(x) for k, x in models.profiles.items()} for _, test in candidates]
    for (statement, _), by_model in zip(candidates, statuses(readings), strict=True):
        said = list(by_model.values())
        holds, measured = said.count("yes"), len(said) - said.count("not measured")
        yield Finding(**vars(statement), by_model=by_model, holds_in=holds, measured_in=measured)


def statuses(readings: Sequence[ByModel]) -> list[dict[str, Status]]:
    """For each finding. `no` is for a model that falls significantly short of one where it holds.

    The false-discovery rate is controlled across these findings and the models.
    """
    p_values = {
        (finding, label): p
        for finding, by_model in enumerate(readings)
        for label, p in _shortfalls(by_model).items()
    }
    # A figure with no spread needs no test, and would only make the others' easier to pass.
    tested = {key: p for key, p in p_values.items() if p > 0}
    q_values = p_values | dict(zip(tested, statistics.q_values([*tested.values()]), strict=True))

    def status(finding: int, label: str, own: Sequence[Showing] | None) -> Status:
        if own is None:
            return "not measured"
        if any(each.holds for each in own):
            return "yes"
        return "no" if q_values.get((finding, label), 1) < statistics.ALPHA else "unclear"

    return [
        {label: status(finding, label, own) for label, own in by_model.items()}
        for finding, by_model in enumerate(readings)
    ]


def _shortfalls(by_model: ByModel) -> dict[str, float]:
    """If a finding holds anywhere: for each model, the p-value that its candidates fall short."""
    holding = [each for own in by_model.values() for each in own or () if each.holds]

    def falls_short(own: Showing) -> float:
        tries = [
            statistics.p_value_above(other.figures[name], own.figures[name])
            for other in holding
            for name in other.figures.keys() & own.figures.keys()
        ]
        return min(1, min(tries) * len(tries)) if tries else 1

    return {
        label: 1 if any(each.holds for each in own) else max(map(falls_short, own), default=0)
        for label, own in by_model.items()
        if holding and own is not None
    }


def _behaviour(models: SideBySide) -> Candidates:
    def solves(profile: Profile) -> list[Showing]:
        does = profile.scan.behaviour
        rates = {"accuracy": does.accuracy, "pairwise": does.pairwise_accuracy}
        return [Showing(does.verdict == "solves", rates)]

    def control(profile: Profile) -> list[Showing] | None:
        if (found := ran(profile.scan.control)) is None:
            return None
        best, effect = next(iter(found.heads.values())), found.patching.top_heads
        return [Showing(found.passed, {"attention": best, "effect": effect})]

    yield Statement(kind="behaviour"), solves
    yield Statement(kind="control"), control


def _jobs(models: SideBySide) -> Candidates:
    """Roles that differ only in their token would otherwise hide what the models have in common."""

    def has(job: str, sign: int, profile: Profile) -> list[Showing] | None:
        own = [name for name, player in profile.players.items() if player.job == job]
        if not profile.effects or (not own and _screened(profile)):
            return None

        def reading(name: Component) -> Showing:
            sweeps = ((k, x) for k, x in profile.effects.items() if name in x.components)
            sizes = {k.key: _scaled(x.components[name], sign / x.threshold) for k, x in sweeps}
            return Showing(bool(own), sizes)

        measured = next(iter(profile.effects.values())).components
        return [*map(reading, own or _without_role(models, profile, job, measured))]

    roles = {
        (x.job, x.opposes, x.role) for p in models.profiles.values() for x in p.players.values()
    }
    for (job, opposes), count in Counter(each[:2] for each in sorted(roles)).items():
        if count > 1 and models.match == "role":
            yield Statement(kind="job", part=job), partial(has, job, -1 if opposes else 1)


def _attention(models: SideBySide) -> Candidates:
    def attends(part: PartName | None, profile: Profile) -> list[Showing] | None:
        masses = diagonal.components if (diagonal := ran(profile.scan.probes.diagonal)) else None
        if masses is None or (heads := _members(models, profile, part, masses)) is None:
            return None
        return [Showing(own and masses[k].named, {"mass": masses[k]}) for k, own in heads]

    for part in (None, *models.parts):
        yield Statement(kind="attention", part=part), partial(attends, part)


def _effects(models: SideBySide) -> Candidates:
    """Each is in units of that model's smallest effect worth naming: a share of its gap."""

    def matters(
        part: PartName, setting: Setting, sign: int, profile: Profile
    ) -> list[Showing] | None:
        if (sweep := profile.effects.get(setting)) is None:
            return None
        effect, scale = sweep.of(part), sign / sweep.threshold
        if effect is None and (isinstance(part, Component) or _screened(profile)):
            return None
        if effect is None:
            others = _without_role(models, profile, part, sweep.components)
            sizes = [_scaled(sweep.components[other], scale) for other in others]
            return [Showing(False, {"effect": size} if size.mean < 1 else {}) for size in sizes]
        size = _scaled(effect, scale)
        holds = effect.named and size.mean > 0
        # An effect whose interval reaches the smallest one worth naming may yet matter.
        return [Showing(holds, {"effect": size} if holds or size.high < 1 else {})]

    for part, compared in models.parts.items():
        for setting in compared.effects:
            for sign in (1, -1):
                statement = Statement(kind="effect", part=part, detail=setting, sign=sign)
                yield statement, partial(matters, part, setting, sign)


def _gates(models: SideBySide) -> Candidates:
    def tables_of(profile: Profile) -> dict[Component, MlpTable]:
        return found.mlps if (found := ran(profile.scan.probes.truth_table)) else {}

    def computed(profile: Profile) -> list[tuple[PartName | None, str]]:
        """Each gate with its part, and again with None, which stands for any MLP."""
        gates = [(name, gate) for name, mlp in tables_of(profile).items() for gate in mlp.computes]
        placed = [(part, gate) for name, gate in gates if (part := models.part_of(profile, name))]
        return [*placed, *((None, gate) for _, gate in gates)]

    def computes(part: PartName | None, gate: str, profile: Profile) -> list[Showing] | None:
        tables = {name: table for name, table in tables_of(profile).items() if gate in table.gates}
        if not tables or (mlps := _members(models, profile, part, tables)) is None:
            return None
        return [
            Showing(own and gate in tables[name].computes, _gate_figures(tables[name], gate))
            for name, own in mlps
        ]

    every = dict.fromkeys(what for p in models.profiles.values() for what in computed(p))
    for part, gate in every:
        # That some MLP computes it is news only if that is not the same MLP in all.
        if part or sum(other == gate for _, other in every) != 2:
            yield Statement(kind="gate", part=part, detail=gate), partial(computes, part, gate)


def _gate_figures(table: MlpTable, gate: str) -> dict[str, Estimate]:
    """The worst cells, and the tests of the gate's inputs."""
    read = table.gates[gate]
    before, output, after = (
        min(cells, key=lambda cell: cell.mean) for cells in (read.before, read.output, read.after)
    )
    figures = {"new here": _scaled(before, -1), "output": output, "after": after}
    for name, test in (table.support[gate].inputs if gate in table.support else {}).items():
        if test:
            figures |= {f"follows {name}": test.follows, f"effect of {name}": test.effect}
    return figures


def _circuits(models: SideBySide) -> Candidates:
    def chosen(found: Sequence[bool]) -> Estimate:
        """1 if the circuit has something. The interval spans what the two halves' searches say."""
        return Estimate(mean=found[0], low=min(found), high=max(found))

    def has_part(part: PartName, profile: Profile, searches: Searches) -> Estimate:
        return chosen([part in models.parts_among(profile, half) for half in searches.members])

    def has_node(part: PartName, profile: Profile) -> list[Showing] | None:
        searches = ran(profile.searches)
        if searches is None or (searches.first.kept and models.kinds[part] == "mlp"):
            return None
        found = has_part(part, profile, searches)
        return [Showing(bool(found.mean), {str(part): found})]

    def has_edge(link: PartEdge, profile: Profile) -> list[Showing] | None:
        searches = ran(profile.searches)
        if searches is None or (paths := ran(searches.first.edges)) is None:
            return None
        if not isinstance(paths, PatchedPaths):  # the searches chose the edges themselves
            found = chosen([link in wiring for wiring in wirings[profile]])
            return [Showing(bool(found.mean), {"chosen": found})]
        ends = {str(x): has_part(x, profile, searches) for x in link[:2] if x in models.parts}
        if not all(end.mean for end in ends.values()):
            return [Showing(False, ends)]
        sizes = {
            edge: _scaled(effect, copysign(1 / paths.threshold, effect.mean))
            for edge, effect in paths.effects.items()
            if link in models.between_parts(profile, searches.first, edge)
        }
        return [
            Showing(True, ends | {"effect": size})
            if edge in paths.named
            else Showing(False, {"effect": size} if size.high < 1 else {})
            for edge, size in sizes.items()
        ]

    for part in models.parts:
        yield Statement(kind="node", part=part), partial(has_node, part)
    wirings = {
        profile: [models.wiring(profile, found) for found in (searches.first, searches.again)]
        for profile in models.profiles.values()
        if (searches := ran(profile.searches))
    }
    links = {link for first, _ in wirings.values() for link in first}
    place = [EMBEDDING, *models.parts, LOGITS].index
    for link in sorted(links, key=lambda x: (place(x.receiver), place(x.sender), x.port)):
        sender, receiver, port = link
        statement = Statement(kind="edge", part=sender, detail=receiver, port=port or None)
        yield statement, partial(has_edge, link)


def _members(
    models: SideBySide, profile: Profile, part: PartName | None, names: Iterable[Component]
) -> list[tuple[Component, bool]] | None:
    """Those of `names` that are the part, with True, or else those that might be, with False.

    None if there is no telling, because not every head's effect was measured.
    """
    own = [name for name in names if part is None or models.part_of(profile, name) == part]
    if own or not isinstance(part, str):
        return [(name, True) for name in own]
    if not profile.effects or _screened(profile):
        return None
    return [(name, False) for name in _without_role(models, profile, part, names)]


def _without_role(
    models: SideBySide, profile: Profile, role: PartName, names: Iterable[Component]
) -> list[Component]:
    """With more examples, one of these might get the role."""
    return [x for x in names if x not in profile.players and x.kind == models.kinds[role]]


def _screened(profile: Profile) -> bool:
    """Whether a screen passed over some heads or MLPs."""
    return any(x.screen and x.screen.unmeasured for x in profile.scan.probes.sweeps().values())


def _scaled(estimate: Estimate, factor: float) -> Estimate:
    low, high = sorted((factor * estimate.low, factor * estimate.high))
    return Estimate(mean=factor * estimate.mean, low=low, high=high)
