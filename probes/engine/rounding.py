"""How far rounding in half precision moves a metric. No smaller effect is named."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from circuits.models.layers.matmul import HALF_PRECISION
from circuits.tasks.examples import Example
from probes.engine.base import Engine
from probes.engine.interventions import Intervention
from probes.engine.metrics import Metric
from probes.engine.replacements import Zero
from probes.graph.sites import EMBEDDING

_RUNS = 16
_DEVIATIONS = 2
_MEASURED: WeakKeyDictionary[Engine, dict[object, float]] = WeakKeyDictionary()


def naming_floor(engine: Engine, examples: Sequence[Example], metric: Metric) -> float:
    """No smaller effect on these examples is named, however small the clean-to-corrupt gap."""
    return max(metric.floor, rounding_noise(engine, examples, metric) or 0)


def rounding_noise(engine: Engine, examples: Sequence[Example], metric: Metric) -> float | None:
    """Twice the root mean square of the change in one example's metric when it is rounded anew.

    Every number in the embedding is moved at random, by no more than rounding could move it. Like
    any intervention, that changes which way later results are rounded. In fp32 this is None.
    """
    if engine.weights_dtype not in HALF_PRECISION or engine.name == "opaque":
        return None
    chosen, known = list(examples[:_RUNS]), _MEASURED.setdefault(engine, {})
    key = metric, *(example.tokens for example in chosen)
    if key not in known:
        known[key] = _measure(engine, chosen, metric)
    return known[key]


def _measure(engine: Engine, chosen: list[Example], metric: Metric) -> float:
    step, generator = torch.finfo(engine.weights_dtype).eps / 2, torch.Generator().manual_seed(0)

    def nudged(own: Tensor, replacement: Tensor) -> Tensor:
        shares = torch.empty(own.shape).uniform_(-step, step, generator=generator)
        return own * (1 + shares.to(own.device))

    rows = (chosen * _RUNS)[:_RUNS]
    moved = engine.sweep(rows, [Intervention((EMBEDDING,), edit=nudged)], Zero(), metric).metric[0]
    changes = moved - np.resize(engine.score(chosen, metric).metric, _RUNS)
    return _DEVIATIONS * float(np.sqrt(np.square(changes).mean()))
