"""Ablation: what does the model lose on the task without a component's output?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from circuits.errors import InputError
from probes.engine import Engine, Intervention
from probes.engine.interventions import taps_of
from probes.graph.circuit import Circuit
from probes.graph.circuit_file import UsedCircuit
from probes.graph.sites import Component
from probes.measures import screening
from probes.measures.screening import Screen
from probes.records import IfAny, Inline
from probes.stats import statistics
from probes.stats.effects import Effect, EffectTable
from probes.stats.statistics import Estimate
from probes.study.ablator import Ablator
from probes.study.judge import judge_for, require_fits
from probes.study.options import AblationOptions
from probes.study.series import checkpoint_digest
from probes.study.study import Study

Sets = Mapping[str, tuple[Component, ...]]

_FEW_INTERVENTIONS, SOME_REPEATS = 32, 0.25
"""A longer sweep repeats only this share of its examples; see `Ablator.with_repeats`."""


@dataclass(frozen=True)
class JointEffect:
    effect: Inline[Effect]
    members: tuple[Component, ...]
    sum_of_singles: IfAny[Estimate] = None
    """None unless each member was measured alone."""


@dataclass(frozen=True)
class MethodResult:
    references: int
    components: EffectTable
    named: list[str]
    sets: dict[str, JointEffect]
    accuracy_with_everything_ablated: Estimate
    neurons: IfAny[EffectTable] = None
    screen: IfAny[Screen] = None
    """With one, `components` has only those that were measured."""


@dataclass(frozen=True)
class AblationResult:
    method: str
    threshold: float
    components: EffectTable
    """Under the first method, as is `named`."""
    named: list[str]
    methods: dict[str, MethodResult]
    sets_under_corrupt: IfAny[dict[str, JointEffect]] = None
    """The same sets under corrupt-prompt ablation, if that was not among the methods."""
    circuit: IfAny[UsedCircuit] = None


def run(
    study: Study,
    options: AblationOptions,
    neurons: Sequence[Component] = (),
    screen: int | None = None,
) -> AblationResult:
    sets, share = joint_sets(options, study.engine), 1 / len(options.ablation)
    methods = {
        name: study.journal.step(
            f"{name} ablation", partial(_ablate, study, name, sets, neurons, screen, share)
        )
        for name in options.ablation
    }
    circuit, under_corrupt = options.saved_circuit(), dict[str, JointEffect]()
    used = circuit.used_in(checkpoint_digest(study.engine.model)) if circuit else None
    if sets and "corrupt" not in methods:
        joint = {name: Intervention(members) for name, members in sets.items()}
        table = ablate(study, "corrupt", joint)
        under_corrupt = {name: JointEffect(table[name], sets[name]) for name in sets}
    if circuit and circuit.level == "edges":
        for name, found in methods.items():
            methods[name] = replace(found, sets=found.sets | _edge_sets(study, name, circuit))
        under_corrupt |= {} if "corrupt" in methods else _edge_sets(study, "corrupt", circuit)
    (name, first), threshold = next(iter(methods.items())), study.first_family.threshold
    return AblationResult(
        name, threshold, first.components, first.named, methods, under_corrupt or None, used
    )


def _edge_sets(study: Study, method: str, circuit: Circuit) -> dict[str, JointEffect]:
    """Their members are the components that the edges join, and those that they leave out."""
    judge = judge_for(study.ablator(method), "edges", circuit.stored.per_head, repeats=1)
    kept, intact = judge.kept_by(circuit), judge.ablator.intact
    scores = judge.stacked([np.delete(judge.everything, kept), kept])
    table = EffectTable(
        ["circuit", "all the rest"],
        intact.metric - scores.metric,
        study.first_family.threshold,
        right=scores.right,
        right_when_intact=intact.right,
    )
    rest = study.engine.outside(circuit.components)
    members = dict(zip(table, (circuit.components, rest), strict=True))
    return {name: JointEffect(table[name], members[name]) for name in table}


def ablate(study: Study, method: str, interventions: Mapping[str, Intervention]) -> EffectTable:
    """The effects of any interventions under one method."""
    ablator = study.ablator(method, taps_of(interventions.values()))
    (table,) = _tables(study, ablator, [interventions])
    return table


def _ablate(
    study: Study,
    method: str,
    sets: Sets,
    neurons: Sequence[Component],
    screen: int | None,
    share: float,
) -> MethodResult:
    everything = study.engine.components
    members = [c for c in dict.fromkeys(sum(sets.values(), ())) if c.kind == "neuron"]
    study.announce(f"preparing {method} ablation", 0.1 * share)
    ablator = study.ablator(method, {c.tap for c in (*everything, *neurons, *members)})
    listed = screening.shortlist(study, screen, ablator.examples, ablator.replacement, method)
    alone = (listed.components, neurons, members)
    groups = [
        *({c.name: Intervention((c,)) for c in each} for each in alone),
        {name: Intervention(each) for name, each in sets.items()},
        {"everything": Intervention(tuple(everything))},
    ]
    study.announce(method, 0.9 * share)
    singles, by_neuron, of_members, joint, nothing_left = _tables(study, ablator, groups)
    singles = replace(singles, unmeasured=listed.unmeasured)

    def sum_of_singles(members: Sequence[Component]) -> Estimate | None:
        if not {c.name for c in members} <= {*singles, *of_members}:
            return None
        heads_and_mlps, neurons = (
            table.effects[[table.names.index(c.name) for c in members if c.name in table.names]]
            for table in (singles, of_members)
        )
        return statistics.mean_estimate(heads_and_mlps.total() + neurons.total())

    assert nothing_left.right is not None
    return MethodResult(
        ablator.references,
        singles,
        singles.named,
        {name: JointEffect(joint[name], each, sum_of_singles(each)) for name, each in sets.items()},
        statistics.proportion(nothing_left.right[0]),
        by_neuron if neurons else None,
        listed.judged_by(singles),
    )


def _tables(
    study: Study, ablator: Ablator, groups: Sequence[Mapping[str, Intervention]]
) -> list[EffectTable]:
    """One sweep serves all the groups. False discoveries are controlled within each."""
    interventions = [each for group in groups for each in group.values()]
    repeats = 1 if len(interventions) <= _FEW_INTERVENTIONS else SOME_REPEATS
    ablated, intact = ablator.sweep(interventions, repeats=repeats), ablator.intact
    tables, first = [], 0
    for group in groups:
        rows, first = slice(first, first + len(group)), first + len(group)
        tables.append(
            EffectTable(
                list(group),
                intact.metric - ablated.metric[rows],
                study.first_family.threshold,
                right=ablated.right[rows],
                right_when_intact=intact.right,
            )
        )
    return tables


def joint_sets(options: AblationOptions, engine: Engine) -> Sets:
    """Those of `--sets` and `--circuit`. Refuses a member that the model lacks."""
    sets = options.named_sets()
    for members in sets.values():
        engine.require_present(members, "--sets")
    if saved := options.saved_circuit():
        for name in sorted({"circuit", "all the rest"} & set(sets)):
            raise InputError(f"--circuit and --sets both name a set {name!r}")
        require_fits(saved, engine)
        if saved.level == "edges":  # these are not sets of components
            return sets
        rest = engine.outside(saved.components)
        sets |= {"circuit": saved.components} | ({"all the rest": rest} if rest else {})
    return sets
