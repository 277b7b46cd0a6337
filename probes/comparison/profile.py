"""Everything that a comparison measures in one model, while that model is in memory."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, cast

from circuits.models.architecture import parameter_count
from circuits.models.subject import Subject
from circuits.progress import PartOf, Progress
from probes import records
from probes.comparison import search
from probes.comparison.matching import Player, assign_roles
from probes.comparison.options import OneModel
from probes.comparison.records import IfAny, Unrecorded
from probes.comparison.search import FoundCircuit
from probes.engine import Intervention
from probes.graph.sites import Component
from probes.measures.other_metrics import effects_under
from probes.pipelines.scan import run_probes
from probes.records import Skipped, or_skipped, ran
from probes.results.scan import ControlResult, EditResult
from probes.results.study import Behaviour, ByCondition
from probes.results.sweeps import Setting
from probes.results.truth_tables import MlpTable
from probes.search.options import SearchOptions
from probes.stats.effects import EffectTable
from probes.stats.estimates import Effect, Estimate, Judged
from probes.study import conditions
from probes.study.study import Study

PROBES_SHARE = 0.6
"""About how much of a model's time goes to the scan's probes."""


class Figure(Judged):
    """An effect, without its per-example values."""

    q: float
    normalised: records.IfAny[Estimate] = None

    @classmethod
    def of(cls, effect: Effect) -> Self:
        return cls(**vars(effect))


@dataclass(frozen=True)
class Effects:
    """Under one probe and setting."""

    threshold: float
    components: dict[str, Figure]
    roles: dict[str, Figure]
    """Of all the heads or MLPs of a role at once."""


@dataclass(frozen=True, kw_only=True)
class Profile:
    parameters: int
    layers: IfAny[int]
    """None, like `heads`, for a model that is not a transformer."""
    heads: IfAny[int]
    components: Unrecorded[int]
    """How many heads and MLPs it has."""
    behaviour: Behaviour
    audit: IfAny[dict[str, Any]]
    conditions: IfAny[ByCondition]
    control: IfAny[ControlResult | Skipped]
    skipped_probes: dict[str, str]
    attention: IfAny[dict[str, Judged]]
    """Each head's on the needed tokens."""
    effects: dict[str, Effects]
    gates: IfAny[dict[str, list[str]]]
    """What each MLP computes."""
    tables: Unrecorded[dict[str, MlpTable]]
    edits: IfAny[dict[str, Estimate]]
    """How often each kind of counterfactual edit changes the answer."""
    players: dict[str, Player]
    circuit: IfAny[FoundCircuit | Skipped]


def measure(study: Study, options: OneModel, progress: Progress) -> Profile:
    scan = options.scan
    found = run_probes(study, scan, PartOf(progress, "", PROBES_SHARE))
    does, findings = found.behaviour, found.findings
    tables: dict[Setting, Any] = {
        k: cast(Any, replace)(x, names=[*map(str, x)]) for k, x in found.tables.items()
    }

    def step(name: str, kind: Any, work: Callable[[], Any]) -> Any:
        progress.step(name, (1 - PROBES_SHARE) / 3)
        return study.journal.step(name, kind, work)

    circuit, wanted, target = None, options.search.find_circuit, options.search.target
    if options.search.asked or (wanted is None and tables and not study.subject.pretrained):
        how = (does.verdict, scan.ablation.ablation[0], target or SearchOptions.target)
        circuit = step(
            "circuit", FoundCircuit | Skipped, partial(or_skipped, partial(search.run, study, *how))
        )
    players = step("roles", dict[str, Player], lambda: _players(study, tables, ran(circuit)))
    effects = step("effects of roles", dict[str, Effects], lambda: _effects(study, tables, players))

    sizes = None if study.engine.name == "opaque" else study.engine.sizes
    diagonal, truth, edits = (
        ran(findings.diagonal),
        ran(findings.truth_table),
        ran(findings.counterfactuals),
    )
    attention, column = diagonal.components if diagonal else None, scan.study.pair_file.group_by
    return Profile(
        parameters=_parameters(study.subject),
        layers=sizes.layers if sizes else None,
        heads=sizes.heads if sizes else None,
        components=len(study.engine.components) if sizes else 0,
        behaviour=does,
        audit=study.audit,
        conditions=conditions.run(study, column, found.tables) if column else None,
        control=found.control,
        skipped_probes={k: x.skipped for k, x in vars(findings).items() if isinstance(x, Skipped)},
        attention={k.name: Judged(**vars(x)) for k, x in attention.items()} if attention else None,
        effects=effects,
        gates={name.name: mlp.computes for name, mlp in truth.mlps.items()} if truth else None,
        tables={k.name: x for k, x in truth.mlps.items()} if truth else {},
        edits={k: x.change_rate for k, x in edits.families.items() if isinstance(x, EditResult)}
        if edits
        else None,
        players=players,
        circuit=circuit,
    )


def members_by_role(players: Mapping[str, Player]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for name, player in players.items():
        found[player.role].append(name)
    return dict(found)


def _parameters(subject: Subject) -> int:
    """A run's as its trainer counts them, without what is never used, such as ALiBi's table."""
    if subject.folder and not subject.pretrained:
        return parameter_count(subject.model)
    return sum(weight.numel() for weight in subject.model.parameters())


def _players(
    study: Study, tables: Mapping[Setting, EffectTable[str]], circuit: FoundCircuit | None
) -> dict[str, Player]:
    """Whatever any causal measure names, and the circuit's members."""
    sizes = {c.name: 0.0 for c in (circuit.members + circuit.on_other_half if circuit else ())}
    for table in tables.values():
        for name in table.named:
            sizes[name] = max(sizes.get(name, 0), abs(table[name].mean))
    families = {k.name: x for k, x in tables.items() if k.kind == "noising"}
    ranked = sorted(sizes, key=lambda name: -sizes[name])
    return assign_roles(study, [Component.parse(name) for name in ranked], families)


def _effects(
    study: Study, tables: Mapping[Setting, EffectTable[str]], players: Mapping[str, Player]
) -> dict[str, Effects]:
    """Effects do not add up, so a role with several members is intervened on as a whole."""
    members, found = members_by_role(players), {}
    for setting, table in tables.items():
        joint = {role: x for role, x in members.items() if len(x) > 1 or x[0] not in table}
        together = _together(study, setting, joint) if joint else {}
        found[setting.key] = Effects(
            table.threshold,
            {name: Figure.of(effect) for name, effect in table.items()},
            {
                role: Figure.of(together[role] if role in joint else table[names[0]])
                for role, names in members.items()
            },
        )
    return found


def _together(
    study: Study, setting: Setting, groups: Mapping[str, Sequence[str]]
) -> Mapping[str, Effect]:
    joint = {k: Intervention(tuple(map(Component.parse, x))) for k, x in groups.items()}
    return effects_under(setting, study, joint)
