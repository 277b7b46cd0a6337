"""Activation patching: how much of the logit difference moves with one component's output?"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from circuits.tasks.examples import shared_prefix
from probes.core import statistics
from probes.core.graph import Component
from probes.engine import Donors, Engine, Intervention
from probes.measures.study import ScoredPairs, Study

TOP_HEADS = 10


def run(study: Study) -> dict[str, Any]:
    directions = ["noising", "denoising"] if study.settings.denoise else ["noising"]
    families: dict[str, Any] = {}
    share = 1 / (len(study.families) * len(directions) * (1 + study.settings.residual))
    for family, pairs in study.families.items():
        families[family] = {"threshold": pairs.threshold}
        for direction in directions:
            study.announce(f"{family} pairs, {direction}", share)
            singles = {c.name: Intervention((c,)) for c in study.engine.components}
            table = patch_table(study.engine, pairs, singles, direction)
            families[family][direction] = {"components": table, "named": statistics.named(table)}
            if study.settings.residual:
                study.announce(f"{family} pairs, {direction}, residual stream", share)
                families[family][direction]["residual"] = _residual(study, pairs, direction)
    first = next(iter(families))
    headline = families[first]["noising"]
    stability = _stability(study, headline["components"])
    return {"family": first, **headline, "stability": stability, "families": families}


def _stability(study: Study, table: dict[str, statistics.Estimate]) -> dict[str, Any]:
    """The halves are random, since a file's rows are often sorted by template."""
    effects = np.array([table[head.name]["per_example"] for head in study.engine.heads])
    if effects.shape[1] < 2:
        return {"skipped": "one pair cannot be halved"}
    order = study.rng("halves").permutation(effects.shape[1])
    return statistics.split_half(effects[:, order], top=max(1, min(TOP_HEADS, len(effects) // 8)))


def patch_effects(
    engine: Engine, pairs: ScoredPairs, interventions: Sequence[Intervention], direction: str
) -> Float[np.ndarray, "intervention pair"]:
    """Positive when the patch moves the output towards the answer of the run it came from."""
    if direction == "noising":
        examples, donors, intact = pairs.clean, pairs.corrupt, pairs.clean_scores
    else:
        examples, donors, intact = pairs.corrupt, pairs.clean, pairs.corrupt_scores
    patched = engine.sweep(examples, interventions, Donors(donors))
    return pairs.units.pool(intact.margin - patched.margin)


def patch_table(
    engine: Engine, pairs: ScoredPairs, interventions: dict[str, Intervention], direction: str
) -> dict[str, statistics.Estimate]:
    effects = patch_effects(engine, pairs, list(interventions.values()), direction)
    table = statistics.effect_table(list(interventions), effects, pairs.threshold)
    for estimate, row in zip(table.values(), effects, strict=True):
        if normalised := statistics.ratio_estimate(row, pairs.gap):
            estimate["normalised"] = normalised
    return table


def _residual(study: Study, pairs: ScoredPairs, direction: str) -> dict[str, Any]:
    """Every position from the first that differs in any pair, counted back from the query."""
    reach = max(
        clean.targets[0].query - shared_prefix([clean.tokens, corrupt.tokens])
        for clean, corrupt in zip(pairs.clean, pairs.corrupt, strict=True)
    )
    layers, distances = study.engine.cfg.n_layers, list(range(reach, -1, -1))
    cells = {
        f"L{layer}@{distance}": Intervention((Component("resid", layer),), distance)
        for layer in range(layers)
        for distance in distances
    }
    table = patch_table(study.engine, pairs, cells, direction)
    return {"distances": distances, "cells": table, "named": statistics.named(table)}
