"""One model's scan and circuit, and the roles by which they are set beside another's."""

from collections import defaultdict
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace

from circuits.support.errors import InputError
from circuits.support.progress import PartOf, Progress
from probes.comparison.matching import assign_roles
from probes.comparison.options import OneModel
from probes.engine import Intervention
from probes.graph.sites import Component
from probes.measures.other_metrics import effects_under
from probes.pipelines.scan import run_scan
from probes.records import Skipped, ran
from probes.results.circuit import FoundCircuit, NoCircuit
from probes.results.comparison import (
    BriefCircuit,
    BriefEffect,
    BriefSweep,
    ComparedModel,
    ModelIdentity,
    Player,
)
from probes.results.scan import ScanResult
from probes.results.study import Provenance, Setting, SettingKey, Verdict
from probes.search.options import SearchOptions
from probes.search.pipeline import halves_for, search_circuit
from probes.study.halves import Halves
from probes.study.journal import Journal
from probes.study.judge import require_edges
from probes.study.study import Study

_SCAN_COST, _ROLES_COST, _SEARCH_COSTS = 10, 1, {"nodes": 4, "edges": 10}
"""Their times, relative to each other. There are two searches, and two steps on roles."""
_WITHOUT_EXPLAINING = 0.65
"""The steps of a search take about this share of a job, and leave the rest for an explanation."""


@dataclass(frozen=True)
class Searches:
    first: FoundCircuit
    again: FoundCircuit | NoCircuit
    """By the same search on the held-out examples: a control for how far it repeats itself."""

    @property
    def members(self) -> tuple[list[Component], list[Component]]:
        again = self.again.searched if isinstance(self.again, FoundCircuit) else []
        return self.first.searched, again

    def brief(self) -> BriefCircuit:
        found, (members, again) = self.first, self.members
        return BriefCircuit(
            **vars(found.alone),
            level=found.level,
            members=members,
            kept_mlps=bool(found.kept),
            held_out_examples=found.search.held_out_examples,
            on_other_half=again,
            ablations=found.ablations,
            meets_bar=found.search.meets_bar,
            edges=edges.named if (edges := ran(found.edges)) else None,
        )


@dataclass(frozen=True, eq=False)
class Profile:
    scan: ScanResult
    searches: Searches | Skipped | None
    players: dict[Component, Player]
    effects: dict[Setting, BriefSweep]
    layers: int | None

    def brief(self, identity: ModelIdentity, run: Provenance) -> ComparedModel:
        """What a comparison keeps of it."""
        scan, probes, searches = self.scan, self.scan.probes, self.searches
        diagonal, tables = ran(probes.diagonal), ran(probes.truth_table)
        edits = ran(probes.counterfactuals)
        return ComparedModel(
            **vars(identity),
            run=run,
            behaviour=scan.behaviour,
            audit=scan.audit,
            conditions=scan.conditions,
            control=scan.control,
            skipped_probes=probes.skipped(),
            attention=diagonal.components if diagonal else None,
            effects=self.effects,
            gates={name: mlp.computes for name, mlp in tables.mlps.items()} if tables else None,
            edits={name: x.change_rate for name, x in edits.measured.items()} if edits else None,
            players=self.players,
            circuit=searches.brief() if isinstance(searches, Searches) else searches,
        )


def measure(study: Study, options: OneModel, progress: Progress) -> Profile:
    by_default = options.scan.selection.intervenes and not study.subject.pretrained
    wanted = options.search.asked or (options.search.find_circuit is None and by_default)
    search_cost = _SEARCH_COSTS[options.search.level or "nodes"] if wanted else 0
    unit = 1 / (_SCAN_COST + 2 * search_cost + 2 * _ROLES_COST)

    shown = PartOf(progress, "", _SCAN_COST * unit)
    scan, searches = run_scan(study, options.scan, progress=shown, describe=False), None
    if options.search.asked or (wanted and scan.probes.sweeps()):
        search = options.search.options(options.scan.ablation.ablation)
        searching = PartOf(progress, "", 2 * search_cost * unit / _WITHOUT_EXPLAINING)
        searches = _search_twice(study, search, scan.behaviour.verdict, searching)
    members = [part for half in found.members for part in half] if (found := ran(searches)) else []

    progress.step("matching heads", _ROLES_COST * unit)
    players = study.journal.step(
        "players", dict[Component, Player], lambda: assign_roles(study, scan, members)
    )
    progress.step("effects of roles", _ROLES_COST * unit)
    effects = study.journal.step(
        "effects of roles", dict[SettingKey, BriefSweep], lambda: _effects(study, scan, players)
    )
    layers = None if study.engine.name == "opaque" else study.sizes.layers
    return Profile(scan, searches, players, effects, layers)


def _search_twice(
    study: Study, search: SearchOptions, verdict: Verdict, progress: Progress
) -> Searches | Skipped:
    if study.engine.name == "opaque":
        return Skipped(skipped="the model is not a transformer")
    try:
        halves = halves_for(study, search)
        if search.on_edges:
            require_edges(study.engine)
    except InputError as error:  # the rest of the comparison can do without a circuit
        return Skipped(skipped=str(error))
    unwired = search if search.on_edges else replace(search, path_patching=False)
    if study.sizes.groups != study.sizes.heads:  # a shared key would belong to no one role
        search = unwired

    shown = PartOf(progress, "circuit: ", 1 / 2)
    first = search_circuit(study, search, verdict, halves, shown)
    if isinstance(first, NoCircuit):
        return Skipped(skipped=first.no_circuit)
    other, shown = copy(study), PartOf(progress, "on the other half: ", 1 / 2)
    other.journal = Journal()  # its steps have the names of the first search's
    swapped = Halves(halves.judged, halves.choosing, seen=None)
    again = study.journal.step(
        "on the other half",
        FoundCircuit | NoCircuit,
        lambda: search_circuit(other, unwired, verdict, swapped, shown),
    )
    return Searches(first, again)


def _effects(
    study: Study, scan: ScanResult, players: Mapping[Component, Player]
) -> dict[Setting, BriefSweep]:
    """Effects do not add up, so a role with several members is intervened on as a whole."""
    members, found = defaultdict(list), {}
    for part, player in players.items():
        members[player.role].append(part)
    for setting, sweep in scan.probes.sweeps().items():
        alone = sweep.components
        joint = {
            k: Intervention(tuple(x)) for k, x in members.items() if x[1:] or x[0] not in alone
        }
        together = dict(effects_under(setting, study, joint)) if joint else {}
        roles = {role: together.get(role) or alone[parts[0]] for role, parts in members.items()}
        found[setting] = BriefSweep(
            threshold=scan.probes.threshold(setting),
            components={part: BriefEffect(**vars(effect)) for part, effect in alone.items()},
            roles={role: BriefEffect(**vars(effect)) for role, effect in roles.items()},
        )
    return found
