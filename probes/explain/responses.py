"""What does a neuron respond to? Half of some fresh prompts choose that, and the rest check it."""

from collections.abc import Mapping
from functools import partial
from itertools import product

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuits.tasks.base import BOOLEAN
from probes.engine.base import to_numpy
from probes.engine.edges import Baseline
from probes.engine.edges.points import Values
from probes.explain.bench import Bench, Part
from probes.explain.variables import Known
from probes.graph.sites import Component
from probes.measures.truth_table.fitting import fit_neurons
from probes.measures.truth_table.gates import MAX_VARIABLES, gate_names
from probes.results.account import Neuron, Response

_PROMPTS, _SHOWN = 256, 3
_LEAST_EXPLAINED, _NEAR_TIE = 0.25, 0.05
_FIDELITY, _LEAST_IN_A_HALF, _LEAST_IN_A_CELL = 0.9, 8, 3

Labels = dict[str | None, np.ndarray]
"""Each observation's value of each variable, the coarsest first, and under None its token."""
Activity = Float[np.ndarray, "observation"]
Fitting = Bool[np.ndarray, "observation"]


def described(
    bench: Bench, chosen: Mapping[Part, Int[Tensor, "neuron"]]
) -> dict[Part, list[Neuron]]:
    variables, rng = bench.variables, bench.study.rng("explain/neurons")
    drawn = (variables.drawn(rng) for _ in range(_PROMPTS if chosen else 1))
    mixed = (variables.mixed(x, x, Known(), rng) for x in drawn)
    recipes = list({variables.write(recipe).tokens: recipe for recipe in mixed}.values())
    stage, decode = bench.stage([*map(variables.write, recipes)]), bench.study.task.encoding.decode
    keep = {mlp.point("neurons"): partial(_picked, neurons) for mlp, neurons in chosen.items()}
    recordings, found = stage.record(keep, keep=keep), {}
    for mlp, neurons in chosen.items():
        sites = [Component("neuron", mlp.component.layer, index) for index in neurons.tolist()]
        found[mlp] = [Neuron(site=site) for site in sites]
        if (recording := recordings.get(mlp.point("neurons"))) is None:
            continue
        values = to_numpy(recording)
        rows, tokens = np.nonzero(values[..., -1])
        labels: Labels = {
            name: np.array([variables.value(name, recipes[row]) for row in rows])
            for name in variables.names
        }
        placed = ((stage.examples[row], token) for row, token in np.c_[rows, tokens].tolist())
        labels[None] = np.array(decode([x.tokens[dict(x.spans)[mlp.at][~i]] for x, i in placed]))
        fitting = rows % 2 == 0
        found[mlp] = [
            Neuron(
                site=site,
                gate=_gate(activity, labels),
                responds_to=_response(activity, labels, fitting),
            )
            for site, activity in zip(sites, values[rows, tokens].T, strict=False)
        ]
    return found


def _picked(neurons: Int[Tensor, "neuron"], baseline: Baseline, values: Values) -> Values:
    """With a last column of ones, which tells a token from the zeros that fill a recording up."""
    return torch.nn.functional.pad(values[..., neurons].float(), (0, 1), value=1)


def _response(activity: Activity, labels: Labels, fitting: Fitting) -> Response | None:
    own, checked = activity[fitting], activity[~fitting]
    if min(len(own), len(checked)) < _LEAST_IN_A_HALF or checked.std() < 1e-4:
        return None
    fits = {name: _left_out_fit(own, values[fitting]) for name, values in labels.items()}
    name = next(name for name in fits if fits[name] >= max(fits.values()) - _NEAR_TIE)
    values = labels[name]
    means = {str(x): own[values[fitting] == x].mean() for x in np.unique(values[fitting])}
    predicted = np.array([means.get(value, own.mean()) for value in values[~fitting]])
    explained = float(1 - np.square(checked - predicted).mean() / checked.var())
    if explained < _LEAST_EXPLAINED:
        return None
    high = (max(means.values()) + own.mean()) / 2
    most = sorted((value for value in means if means[value] >= high), key=lambda x: -means[x])
    return Response(variable=name, values=most[:_SHOWN], explained=round(explained, 3))


def _left_out_fit(activity: Activity, values: np.ndarray) -> float:
    """The share of the variance that is explained by the mean of each one's likes, without it."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    others, sums = counts[codes] - 1, np.bincount(codes, activity)[codes] - activity
    predicted = np.where(others, sums / np.maximum(others, 1), activity.mean())
    return float(1 - np.square(activity - predicted).mean() / max(activity.var(), 1e-30))


def _gate(activity: Activity, labels: Labels) -> str | None:
    """By the truth-table probe's fit, if the neuron is rightly on or off in each cell."""
    names = [k for k, x in labels.items() if k is not None and set(x) == set(BOOLEAN)]
    if not 0 < len(names) <= MAX_VARIABLES:
        return None
    cells, members = [], []
    for bits in product((0, 1), repeat=len(names)):
        cell = dict(zip(names, bits, strict=True))
        if (inside := np.all([labels[k] == BOOLEAN[x] for k, x in cell.items()], 0)).any():
            cells.append(cell)
            members.append(np.array_split(activity[inside], 2))
    if (count := min(len(half) for cell in members for half in cell)) < _LEAST_IN_A_CELL:
        return None
    halves = (np.array([cell[half][:count] for cell in members]) for half in (0, 1))
    fitted = fit_neurons(*(torch.from_numpy(half)[..., None] for half in halves))
    known = gate_names(dict.fromkeys(names, BOOLEAN), cells)
    return (
        known.get(tuple(fitted.high[:, 0].tolist())) if fitted.fidelity.min() >= _FIDELITY else None
    )
