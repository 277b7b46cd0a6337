"""Every neuron's table, gate and fidelity."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from probes.graph.sites import Component
from probes.measures.truth_table.fitting import fit_neurons
from probes.measures.truth_table.gates import Gate
from probes.measures.truth_table.null import Null, fidelity
from probes.results.truth_tables import EveryNeuron, NeuronResults, NeuronTable

SHOWN = 12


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
    names = [Component("neuron", *divmod(i, width)) for i in range(len(worst))]
    ranked = [i for i in np.argsort(-worst, kind="stable").tolist() if nearest[i]]
    by_cell, read_rightly = (x.T.astype(float).round(4).tolist() for x in (tables, shares))
    return NeuronResults(
        count=len(names),
        null=null.summary(),
        named={names[i]: nearest[i] for i in ranked if passes[i]},
        best={
            names[i]: NeuronTable(
                gate=nearest[i] if passes[i] else None,
                nearest_gate=nearest[i],
                table=tables[i].tolist(),
                fidelity=fidelity(shares[i], members),
                worst_cell=float(worst[i]),
                p=float(p[i]),
            )
            for i in ranked[:SHOWN]
        },
        all=EveryNeuron(
            per_layer=width, nearest_gate=nearest, table=by_cell, fidelity=read_rightly
        ),
    )
