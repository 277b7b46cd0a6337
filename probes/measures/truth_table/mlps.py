"""Which gates each MLP's output holds, and whether they are new there or were handed to it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from scipy.stats import binomtest
from torch import Tensor

from probes.graph.sites import Component
from probes.measures.truth_table.fitting import GateReader
from probes.measures.truth_table.gates import Gate
from probes.measures.truth_table.null import Null, accurate, fidelity
from probes.results.truth_tables import GateReading, MlpReading, NullSummary
from probes.stats import statistics

BothHalves = Float[Tensor, "half item d_model"]


def mlp_results(
    inputs: Sequence[BothHalves],
    outputs: Sequence[BothHalves],
    groupings: Int[Tensor, "half labelling cell member"],
    known: Mapping[Gate, str],
    on_progress: Callable[[float], None] = lambda share: None,
) -> tuple[dict[Component, MlpReading], NullSummary]:
    gates, names = torch.tensor(list(known)), list(known.values())
    truth, shuffled = groupings[:, 0], groupings[:, 1:].unbind(1)
    best, found = np.zeros(len(shuffled)), []
    for before, output in zip(inputs, outputs, strict=True):
        readouts = [GateReader(*view) for view in (before, output, before + output)]
        found.append([readout.hits(gates, *truth).numpy() for readout in readouts])
        by_chance = [readouts[1].hits(gates, *grouping).numpy() for grouping in shuffled]
        best = np.maximum(best, np.mean(by_chance, -1).min(-1).max(-1))
        on_progress(len(found) / len(inputs))

    hits: Bool[np.ndarray, "layer view gate cell member"] = np.array(found)
    shares, null = hits.mean(-1), Null(best)
    worst_before, worst_output, worst_after = shares.min(-1).swapaxes(0, 1)
    gain_q = _gain_q_values(hits[:, 0], hits[:, 2])
    passes, received = null.passes(worst_output), null.passes(worst_before)
    new = passes & accurate(worst_after) & ~accurate(worst_before) & (gain_q <= statistics.ALPHA)

    mlps = {}
    for layer, output in enumerate(outputs):
        table = output[0][truth[0]].mean(1)
        explained = _explained(table, gates)
        # Of the gates that pass, prefer one that is new here, then the closest to the table.
        ranks = [
            (new[layer, g], passes[layer, g], explained[g] if passes[layer, g] else worst)
            for g, worst in enumerate(worst_output[layer])
        ]
        top = max(range(len(names)), key=ranks.__getitem__)
        role: Any = "readable" if new[layer, top] else "receives" if received[layer, top] else None
        mlps[Component("mlp", layer)] = MlpReading(
            gate=names[top] if passes[layer, top] else None,
            nearest_gate=names[top] if worst_output[layer, top] > 0 else None,
            role=(role or "undecided") if passes[layer, top] else None,
            worst_cell=float(worst_output[layer, top]),
            table=_along_main_direction(table, gates[top]),
            readable=[name for name, yes in zip(names, new[layer], strict=True) if yes],
            receives=[name for name, yes in zip(names, received[layer], strict=True) if yes],
            gates={
                name: GateReading(
                    before=fidelity(shares[layer, 0, g], hits.shape[-1]),
                    output=fidelity(shares[layer, 1, g], hits.shape[-1]),
                    after=fidelity(shares[layer, 2, g], hits.shape[-1]),
                    p=float(null.p(worst_output[layer, g])),
                    gain_q=float(gain_q[layer, g]),
                )
                for g, name in enumerate(names)
            },
        )
    return mlps, null.summary()


def _gain_q_values(
    before: Bool[np.ndarray, "layer gate cell member"],
    after: Bool[np.ndarray, "layer gate cell member"],
) -> Float[np.ndarray, "layer gate"]:
    """McNemar's exact test that a gate is read better after the MLP than before it."""
    gained, changed = (after & ~before).sum((2, 3)), (after != before).sum((2, 3))
    p = [
        binomtest(int(k), int(n), alternative="greater").pvalue if n else 1.0
        for k, n in zip(gained.flat, changed.flat, strict=True)
    ]
    return statistics.q_values(p).reshape(gained.shape)


def _explained(table: Float[Tensor, "cell d_model"], gates: Bool[Tensor, "gate cell"]) -> list:
    """How much of the variation between the cells lies along each gate."""
    contrasts = gates.to(table.dtype) - gates.to(table.dtype).mean(1, keepdim=True)
    return ((contrasts @ table).square().sum(1) / contrasts.square().sum(1)).tolist()


def _along_main_direction(table: Float[Tensor, "cell d_model"], gate: Bool[Tensor, "cell"]) -> list:
    """The cell means as numbers: along the direction in which they differ most, high where on."""
    left, sizes, _ = torch.linalg.svd(table - table.mean(0), full_matrices=False)
    values = left[:, 0] * sizes[0]
    return (values if values[gate].sum() >= 0 else -values).tolist()
