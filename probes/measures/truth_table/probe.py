"""The truth-table probe, from drawing prompts to the causal test."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuits.errors import Unavailable
from probes.core import statistics
from probes.core.graph import Component
from probes.engine import Given, Intervention, Site
from probes.measures.study import Study
from probes.measures.truth_table.design import Design, balanced_design
from probes.measures.truth_table.gates import MAX_VARIABLES, cell_names
from probes.measures.truth_table.mlps import mlp_results
from probes.measures.truth_table.neurons import neuron_results
from probes.measures.truth_table.null import FIDELITY, SHUFFLES

MIN_PROMPTS, MAX_PROMPTS = 256, 4096
MIN_ITEMS = 8
"""With fewer held-out items in a cell, even a perfect gate may not beat chance."""
KEPT_FLOATS = 32_000_000
"""The default number of prompts stays below what this many neuron activations allow."""


def run(study: Study) -> dict[str, Any]:
    cfg, variables, rng = study.engine.cfg, study.task.variables, study.rng("truth_table")
    if cfg.attn_only or cfg.num_experts:
        raise Unavailable("the model has no dense MLPs")
    if len(variables) > MAX_VARIABLES:
        raise Unavailable(f"gates are named for at most {MAX_VARIABLES} variables")
    most = min(MAX_PROMPTS, KEPT_FLOATS // (cfg.n_layers * cfg.d_mlp))
    prompts = study.settings.table_prompts or max(MIN_PROMPTS, min(12 * study.count, most))
    design = balanced_design(study.task.table_examples(prompts, rng), variables, rng)
    groupings = torch.tensor(np.stack([design.groupings(SHUFFLES, rng) for _ in range(2)]))

    study.announce("reading activations", 0.15)
    seen = _read(study, design)
    progress = study.engine.on_progress
    study.announce("neurons, against shuffled labels", 0.15)
    neurons = neuron_results(seen.pop("neurons"), groupings, variables, progress)
    study.announce("MLPs, against shuffled labels", 0.15)
    found = mlp_results(seen["mlp_in"], seen["mlp"], groupings, variables, progress)
    for name, test in _replace_by_tables(study, design, seen["mlp"]).items():
        found["mlps"][name]["causal"] = test
    return {
        "variables": list(variables),
        "cells": cell_names(variables),
        "prompts": prompts,
        "items_per_cell": groupings.shape[-1],
        "enough_prompts": groupings.shape[-1] >= MIN_ITEMS,
        "positions": np.unique(design.positions).tolist(),
        "required_fidelity": FIDELITY,
        **found,
        "neurons": neurons,
    }


def _read(study: Study, design: Design) -> dict[str, list[Float[Tensor, "half item width"]]]:
    kinds: list[Any] = ["neurons", "mlp_in", "mlp"]
    layers = range(study.engine.cfg.n_layers)
    sites = [Site(kind, layer) for kind in kinds for layer in layers]
    kept = study.engine.at_queries([*design.fit, *design.held_out], sites)
    return {kind: [kept[Site(kind, i)].unflatten(0, (2, -1)) for i in layers] for kind in kinds}


def _replace_by_tables(
    study: Study, design: Design, outputs: list[Float[Tensor, "half item d_model"]]
) -> dict[str, Any]:
    """At each held-out query, swap an MLP's output for its cell's mean, or for the overall mean."""
    engine, cells = study.engine, torch.tensor(design.cells)
    mlps = [Component("mlp", layer) for layer in range(len(outputs))]
    interventions = [Intervention((mlp,), distance=0) for mlp in mlps]
    tables = [torch.stack([fit[cells == c].mean(0) for c in cells.unique()]) for fit, _ in outputs]
    study.announce("intact model", 0.1)
    intact, replaced = engine.score(design.held_out), {}
    for name in ("table", "mean"):
        study.announce(f"replacing each MLP by its {name}", 0.225)
        rows = [t[cells] if name == "table" else t.mean(0).expand(len(cells), -1) for t in tables]
        given = Given({Site("mlp", layer): vectors for layer, vectors in enumerate(rows)})
        replaced[name] = engine.sweep(design.held_out, interventions, given, top1=True)

    def summary(margin: np.ndarray, right: np.ndarray) -> dict[str, statistics.Estimate]:
        return {
            "logit_difference": statistics.mean_estimate(margin),
            "accuracy": statistics.proportion(right),
        }

    results = {}
    for layer, mlp in enumerate(mlps):
        test: dict[str, Any] = {"intact": summary(intact.margin, intact.right)}
        test |= {name: summary(s.margin[layer], s.right[layer]) for name, s in replaced.items()}
        floor = replaced["mean"].margin[layer]
        at_stake = intact.margin - floor
        if abs(at_stake.mean()) >= study.first_family.threshold:
            kept = statistics.ratio_estimate(replaced["table"].margin[layer] - floor, at_stake)
            test |= {"survives": kept} if kept else {}
        results[mlp.name] = test
    return results
