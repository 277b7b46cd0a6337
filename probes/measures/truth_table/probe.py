"""The truth-table probe, from drawing prompts to the causal test."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuits.support.errors import Unavailable
from probes.graph.sites import Component, Tap
from probes.measures.truth_table import causal
from probes.measures.truth_table.design import Design, balanced_design
from probes.measures.truth_table.gates import MAX_VARIABLES, cell_names, gate_names, readout_gates
from probes.measures.truth_table.mlps import mlp_results
from probes.measures.truth_table.neurons import neuron_results
from probes.measures.truth_table.null import FIDELITY, SHUFFLES
from probes.results.truth_tables import MlpTable, TruthTableResult
from probes.study.options import TruthTableOptions
from probes.study.study import Study

MIN_PROMPTS, MAX_PROMPTS = 256, 4096
MIN_ITEMS = 8
"""With fewer held-out items in a cell, even a perfect gate may not beat chance."""
KEPT_FLOATS = 32_000_000
"""The default number of prompts stays below what this many neuron activations allow."""


def run(study: Study, options: TruthTableOptions | None = None) -> TruthTableResult:
    sizes, variables, rng = study.engine.sizes, study.task.variable_values, study.rng("truth_table")
    if not sizes.d_mlp or sizes.experts:
        raise Unavailable("the model has no dense MLPs")
    if len(variables) > MAX_VARIABLES:
        raise Unavailable(f"gates are named for at most {MAX_VARIABLES} variables")
    most = min(MAX_PROMPTS, KEPT_FLOATS // (sizes.layers * sizes.d_mlp))
    asked = options.table_prompts if options else None
    prompts = asked or max(MIN_PROMPTS, min(12 * study.count, most))
    design = balanced_design(study.task.table_examples(prompts, rng), variables, rng)
    groupings = torch.tensor(np.stack([design.groupings(SHUFFLES, rng) for _ in range(2)]))

    study.announce("reading activations", 0.15)
    seen = _read(study, design)
    progress = study.engine.on_progress
    every_gate, gates = gate_names(variables, design.table), readout_gates(variables, design.table)
    study.announce("neurons, against shuffled labels", 0.15)
    neurons = neuron_results(seen.pop("neurons"), groupings, every_gate, progress)
    study.announce("MLPs, against shuffled labels", 0.15)
    readings, null = mlp_results(seen["mlp_in"], seen["mlp"], groupings, gates, progress)
    mlps = {}
    for layer, test in enumerate(causal.replace_by_tables(study, design, seen["mlp"])):
        mlp = Component("mlp", layer)
        fit, found = seen["mlp"][layer][0], readings[mlp]
        support = {
            name: causal.support(study, mlp, gate, design.table, fit, groupings[0, 0])
            for gate, name in gates.items()
            if name in found.readable
        }
        computes = [gate for gate in support if support[gate].supported]
        tested: dict[str, Any] = vars(found) | {
            "role": "computes" if found.gate in computes else found.role,
            "readable": [gate for gate in support if gate not in computes],
        }
        mlps[mlp] = MlpTable(**tested, computes=computes, support=support, causal=test)
    return TruthTableResult(
        variables=tuple(variables),
        cells=cell_names(variables, design.table),
        empty_cells=design.empty_cells(variables),
        prompts=prompts,
        items_per_cell=groupings.shape[-1],
        enough_prompts=groupings.shape[-1] >= MIN_ITEMS,
        positions=np.unique(design.positions).tolist(),
        required_fidelity=FIDELITY,
        mlps=mlps,
        null=null,
        neurons=neurons,
    )


def _read(study: Study, design: Design) -> dict[str, list[Float[Tensor, "half item width"]]]:
    kinds: list[Any] = ["neurons", "mlp_in", "mlp"]
    layers = range(study.engine.sizes.layers)
    taps = [Tap(kind, layer) for kind in kinds for layer in layers]
    kept = study.engine.at_queries([*design.fit, *design.held_out], taps)
    return {kind: [kept[Tap(kind, i)].unflatten(0, (2, -1)) for i in layers] for kind in kinds}
