"""Ablation: what does the model lose on the task without a component's output?"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from circuits.support.errors import InputError
from probes.engine import Engine, Intervention
from probes.engine.interventions import taps_of
from probes.graph.circuit import Circuit
from probes.graph.sites import Component, neurons_among
from probes.measures import screening
from probes.results.study import Setting
from probes.results.sweeps import AblationResult, AblationSweep, JointEffect
from probes.stats import statistics
from probes.stats.effects import EffectTable, Key
from probes.stats.estimates import Estimate
from probes.study.ablator import Ablator
from probes.study.cutting import Cutting
from probes.study.judge import judge_for, require_fits
from probes.study.options import AblationOptions
from probes.study.series import checkpoint_digest
from probes.study.study import Study

Sets = Mapping[str, tuple[Component, ...]]

_REST = "all the rest"
_FEW_INTERVENTIONS, SOME_REPEATS = 32, 0.25
"""A longer sweep repeats only this share of its examples; see `Ablator.with_repeats`."""


def run(
    study: Study,
    options: AblationOptions,
    neurons: Sequence[Component] = (),
    screen: int | None = None,
) -> tuple[AblationResult, list[tuple[Setting, EffectTable[Component]]]]:
    """Also each sweep's samples, from which its effects by condition can be found."""
    sets, share = joint_sets(options, study.engine), 1 / len(options.ablation)
    methods, tables = {}, {}
    for name in options.ablation:
        methods[name], tables[Setting("ablation", name)] = study.journal.step(
            f"{name} ablation",
            tuple[AblationSweep, EffectTable[Component]],
            partial(_ablate, study, name, sets, neurons, screen, share),
        )
    circuit, under_corrupt = options.saved_circuit(), dict[str, JointEffect]()
    if sets and "corrupt" not in methods:
        joint = {name: Intervention(members) for name, members in sets.items()}
        table = ablate(study, "corrupt", joint)
        under_corrupt = {k: JointEffect(**vars(table[k]), members=sets[k]) for k in sets}
    if circuit and circuit.level == "edges":
        for name, found in methods.items():
            methods[name] = found.model_copy(
                update={"sets": found.sets | _edge_sets(study, name, circuit)}
            )
        under_corrupt |= {} if "corrupt" in methods else _edge_sets(study, "corrupt", circuit)
    name, first = next(iter(methods.items()))
    result = AblationResult(
        method=name,
        threshold=study.first_family.threshold,
        components=first.components,
        named=first.named,
        methods=methods,
        sets_under_corrupt=under_corrupt or None,
        circuit=circuit.used_in(checkpoint_digest(study.engine.model)) if circuit else None,
    )
    return result, [*tables.items()]


def _edge_sets(study: Study, method: str, circuit: Circuit) -> dict[str, JointEffect]:
    """Their members are the components that the edges join, and those that they leave out."""
    if circuit.places:
        judge = Cutting.of(circuit, study, (method,)).panel(study, repeats=1).lead
    else:
        judge = judge_for(study.ablator(method), "edges", circuit.stored.per_head, repeats=1)
    scores, intact = judge.removed_and_alone(circuit), judge.ablator.intact
    table = EffectTable(
        ["circuit", _REST],
        intact.metric - scores.metric,
        study.first_family.threshold,
        right=scores.right,
        right_when_intact=intact.right,
    )
    rest = study.engine.outside(circuit.components + circuit.neurons)
    members = dict(zip(table, (circuit.components, rest), strict=True))
    return {name: JointEffect(**vars(table[name]), members=members[name]) for name in table}


def ablate(
    study: Study, method: str, interventions: Mapping[Key, Intervention]
) -> EffectTable[Key]:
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
) -> tuple[AblationSweep, EffectTable[Component]]:
    everything = study.engine.components
    # The rest of a circuit with neurons may be thousands of them, too many to ablate one by one.
    members = neurons_among({c for name, each in sets.items() if name != _REST for c in each})
    study.announce(f"preparing {method} ablation", 0.1 * share)
    ablator = study.ablator(method, {c.tap for c in (*everything, *neurons, *members)})
    listed = screening.shortlist(study, screen, ablator.examples, ablator.replacement, method)
    alone = (listed.components, neurons, members)
    groups: list[Mapping[Any, Intervention]] = [
        *({c: Intervention((c,)) for c in each} for each in alone),
        {name: Intervention(each) for name, each in sets.items()},
        {"everything": Intervention(tuple(everything))},
    ]
    study.announce(method, 0.9 * share)
    singles, by_neuron, of_members, joint, nothing_left = _tables(study, ablator, groups)
    singles = replace(singles, unmeasured=listed.unmeasured)

    def sum_of_singles(members: Sequence[Component]) -> Estimate | None:
        if not {*members} <= {*singles, *of_members}:
            return None
        heads_and_mlps, neurons = (
            table.effects[[table.names.index(c) for c in members if c in table.names]]
            for table in (singles, of_members)
        )
        return statistics.mean_estimate(heads_and_mlps.total() + neurons.total())

    assert nothing_left.right is not None
    sweep = AblationSweep(
        components=dict(singles),
        named=singles.named,
        screen=listed.judged_by(singles),
        neurons=dict(by_neuron) if neurons else None,
        references=ablator.references,
        sets={
            name: JointEffect(
                **vars(joint[name]), members=each, sum_of_singles=sum_of_singles(each)
            )
            for name, each in sets.items()
        },
        accuracy_with_everything_ablated=statistics.proportion(nothing_left.right[0]),
    )
    return sweep, singles


def _tables(
    study: Study, ablator: Ablator, groups: Sequence[Mapping[Key, Intervention]]
) -> list[EffectTable[Key]]:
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
        for name in sorted({"circuit", _REST} & set(sets)):
            raise InputError(f"--circuit and --sets both name a set {name!r}")
        require_fits(saved, engine)
        if saved.level == "edges":  # these are not sets of components
            return sets
        own = tuple(sorted(Component.parse_all(saved)))
        rest = engine.outside(own)
        sets |= {"circuit": own} | ({_REST: rest} if rest else {})
    return sets
