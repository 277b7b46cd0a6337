"""Ablation: what does the model lose on the task without a component's output?"""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from circuits.errors import InputError
from probes.core import statistics
from probes.core.circuit_file import read_circuit
from probes.core.graph import Component
from probes.engine import Donors, Engine, Intervention, Mean, Replacement, Site, Zero
from probes.engine.interventions import sites_of
from probes.measures.study import Study
from probes.settings import ScanSettings

MIN_REFERENCES = 128


def run(study: Study) -> dict[str, Any]:
    methods = {method: _ablate(study, method) for method in study.settings.ablation_methods()}
    first, circuit = next(iter(methods)), study.settings.circuit
    return {
        "method": first,
        "threshold": study.first_family.threshold,
        "components": methods[first]["components"],
        "named": methods[first]["named"],
        "methods": methods,
    } | ({"circuit": read_circuit(Path(circuit)).record()} if circuit else {})


def _ablate(study: Study, method: str) -> dict[str, Any]:
    singles, sets = study.engine.components, joint_sets(study.settings, study.engine)
    interventions = [*(Intervention((c,)) for c in singles), *map(Intervention, sets.values())]
    replacement, references = replacement_for(study, method, sites_of(interventions))
    study.announce(method, 0.9 / len(study.settings.ablation_methods()))
    scores = study.engine.sweep(study.examples, interventions, replacement, top1=True)
    effects, right = map(study.units.pool, (study.scores.margin - scores.margin, scores.right))
    lost = study.units.pool(study.scores.right) - right

    def table(names: list[str], rows: slice) -> dict[str, statistics.Estimate]:
        found = statistics.effect_table(names, effects[rows], study.first_family.threshold)
        for estimate, kept, drop in zip(found.values(), right[rows], lost[rows], strict=True):
            estimate["accuracy"] = statistics.proportion(kept)
            estimate["accuracy_drop"] = float(drop.mean())
        return found

    components = table([c.name for c in singles], slice(len(singles)))
    joint = table(list(sets), slice(len(singles), None)) if sets else {}
    for name, members in sets.items():
        alone = np.sum([effects[singles.index(member)] for member in members], axis=0)
        joint[name]["members"] = [member.name for member in members]
        joint[name]["sum_of_singles"] = statistics.mean_estimate(alone)
    return {
        "references": references,
        "components": components,
        "named": statistics.named(components),
        "sets": joint,
    }


def joint_sets(settings: ScanSettings, engine: Engine) -> dict[str, tuple[Component, ...]]:
    """Those of `--sets` and `--circuit`. Refuses a member that the model lacks."""
    sets = settings.named_sets()
    for members in sets.values():
        require_present(members, engine, "--sets")
    if settings.circuit is not None:
        circuit = read_circuit(Path(settings.circuit)).components
        require_present(circuit, engine, "--circuit")
        rest = tuple(c for c in engine.components if c not in circuit)
        for name in sorted({"circuit", "all the rest"} & set(sets)):
            raise InputError(f"--circuit and --sets both name a set {name!r}")
        sets |= {"circuit": circuit} | ({"all the rest": rest} if rest else {})
    return sets


def require_present(members: Sequence[Component], engine: Engine, flag: str) -> None:
    if engine.name == "opaque":
        raise InputError(f"{flag}: the model has no attention heads or MLPs")
    for missing in (member for member in members if member not in engine.components):
        last = engine.components[-1].name
        raise InputError(f"{flag}: the model has no {missing.name}; its last is {last}")


def replacement_for(study: Study, method: str, sites: Collection[Site]) -> tuple[Replacement, int]:
    """The replacement for the study's examples, and how many fresh ones it draws on."""
    if method == "zero":
        return Zero(), 0
    rng, examples = study.rng(f"ablation/{method}"), study.examples
    if method == "resample":
        return Donors(study.task.references(examples, rng)), len(examples)
    study.announce("reference means", 0.1 / len(study.settings.ablation_methods()))
    references = study.task.references(examples * -(-MIN_REFERENCES // len(examples)), rng)
    return Mean(study.engine, examples, references, sites), len(references)
