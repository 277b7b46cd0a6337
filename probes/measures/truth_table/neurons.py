"""Every neuron's table, gate and fidelity."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from probes.measures.truth_table.fitting import fit_neurons
from probes.measures.truth_table.gates import Gate
from probes.measures.truth_table.null import Null, NullSummary, fidelity
from probes.stats.statistics import Estimate

SHOWN = 12


@dataclass(frozen=True)
class NeuronTable:
    gate: str | None
    nearest_gate: str | None
    table: Float[np.ndarray, "cell"]
    fidelity: list[Estimate]
    worst_cell: float
    p: float


@dataclass(frozen=True)
class EveryNeuron:
    """Neuron i of layer l is at `l * per_layer + i`."""

    per_layer: int
    nearest_gate: list[str | None]
    table: Float[np.ndarray, "cell neuron"]
    fidelity: Float[np.ndarray, "cell neuron"]


@dataclass(frozen=True)
class NeuronResults:
    count: int
    null: NullSummary
    named: dict[str, str | None]
    """The gate of each neuron that passes."""
    best: dict[str, NeuronTable]
    all: EveryNeuron


def neuron_results(
    layers: Sequence[Float[Tensor, "half item neuron"]],
    groupings: Int[Tensor, "half labelling cell member"],
    known: Mapping[Gate, str],
    on_progress: Callable[[float], None] = lambda share: None,
) -> NeuronResults:
    labellings, members = groupings.shape[1], groupings.shape[3]
    best, fitted = np.zeros(labellings), []
    for done, (fit, held_out) in enumerate(layers, 1):
        for i in range(labellings):
            gates = fit_neurons(fit[groupings[0, i]], held_out[groupings[1, i]])
            best[i] = max(best[i], float(gates.fidelity.amin(0).max()))
            if i == 0:
                fitted.append(gates)
        on_progress(done / len(layers))
    tables, high, shares = (
        torch.cat([getattr(gates, field) for gates in fitted], 1).T.numpy()
        for field in ("table", "high", "fidelity")
    )
    null, worst = Null(best[1:]), shares.min(1)
    nearest = [known.get(tuple(row)) for row in high.tolist()]
    passes, p = null.passes(worst), null.p(worst)
    width = layers[0].shape[-1]
    names = [f"L{i // width}N{i % width}" for i in range(len(worst))]
    ranked = [i for i in np.argsort(-worst, kind="stable").tolist() if nearest[i]]
    return NeuronResults(
        count=len(names),
        null=null.summary(),
        named={names[i]: nearest[i] for i in ranked if passes[i]},
        best={
            names[i]: NeuronTable(
                gate=nearest[i] if passes[i] else None,
                nearest_gate=nearest[i],
                table=tables[i],
                fidelity=fidelity(shares[i], members),
                worst_cell=float(worst[i]),
                p=float(p[i]),
            )
            for i in ranked[:SHOWN]
        },
        all=EveryNeuron(width, nearest, *(x.T.astype(float).round(4) for x in (tables, shares))),
    )
