"""Ablation: what does the model lose on the task without a component's output?"""

from typing import Any

import numpy as np

from probes import stats
from probes.engine import Donors, Intervention, Mean, Replacement, Zero
from probes.engine.interventions import sites_of
from probes.study import Study

MIN_REFERENCES = 128


def run(study: Study) -> dict[str, Any]:
    methods = {method: _ablate(study, method) for method in study.settings.ablation_methods()}
    first = next(iter(methods))
    return {
        "method": first,
        "threshold": study.first_family.threshold,
        "components": methods[first]["components"],
        "named": methods[first]["named"],
        "methods": methods,
    }


def _ablate(study: Study, method: str) -> dict[str, Any]:
    singles, sets = study.engine.components, study.settings.named_sets()
    interventions = [*(Intervention((c,)) for c in singles), *map(Intervention, sets.values())]
    replacement, references = _replacement(study, method, interventions)
    study.announce(method, 0.9 / len(study.settings.ablation_methods()))
    scores = study.engine.sweep(study.examples, interventions, replacement, top1=True)
    effects, right = study.scores.margin - scores.margin, scores.right
    lost = study.scores.right.astype(float) - right

    def table(names: list[str], rows: slice) -> dict[str, stats.Estimate]:
        found = stats.effect_table(names, effects[rows], study.first_family.threshold)
        for estimate, kept, drop in zip(found.values(), right[rows], lost[rows], strict=True):
            estimate["accuracy"] = stats.proportion(kept)
            estimate["accuracy_drop"] = float(drop.mean())
        return found

    components = table([c.name for c in singles], slice(len(singles)))
    joint = table(list(sets), slice(len(singles), None)) if sets else {}
    for name, members in sets.items():
        alone = np.sum([effects[singles.index(member)] for member in members], axis=0)
        joint[name]["members"] = [member.name for member in members]
        joint[name]["sum_of_singles"] = stats.mean_estimate(alone)
    return {
        "references": references,
        "components": components,
        "named": stats.named(components),
        "sets": joint,
    }


def _replacement(
    study: Study, method: str, interventions: list[Intervention]
) -> tuple[Replacement, int]:
    """The replacement, and how many fresh examples it draws on."""
    if method == "zero":
        return Zero(), 0
    rng, examples = study.rng(f"ablation/{method}"), study.examples
    if method == "resample":
        return Donors(study.task.references(examples, rng)), len(examples)
    study.announce("reference means", 0.1 / len(study.settings.ablation_methods()))
    references = study.task.references(examples * -(-MIN_REFERENCES // len(examples)), rng)
    return Mean(study.engine, examples, references, sites_of(interventions)), len(references)
