"""How far rounding in half precision moves a metric. No smaller effect is named."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from circuits.models.maps import HALF_PRECISION
from circuits.tasks.examples import Example
from probes.core.graph import EMBEDDING
from probes.core.metrics import Metric
from probes.engine.base import Engine
from probes.engine.interventions import Intervention
from probes.engine.replacements import Zero

_RUNS = 16
_DEVIATIONS = 2


def rounding_noise(engine: Engine, examples: Sequence[Example], metric: Metric) -> float:
    """Twice the root mean square of the change in one example's metric when it is rounded anew.

    Every number in the embedding is moved at random by up to one rounding step. That changes which
    way later results are rounded, as any intervention does, and little else. In fp32 this is 0.
    """
    if engine.weights_dtype not in HALF_PRECISION or engine.name == "opaque":
        return 0.0
    step, generator = torch.finfo(engine.weights_dtype).eps, torch.Generator().manual_seed(0)

    def nudged(own: Tensor, replacement: Tensor) -> Tensor:
        shares = torch.empty(own.shape).uniform_(-step, step, generator=generator)
        return own * (1 + shares.to(own.device))

    chosen = list(examples[:_RUNS])
    rows = (chosen * _RUNS)[:_RUNS]
    moved = engine.sweep(rows, [Intervention((EMBEDDING,), edit=nudged)], Zero(), metric).metric[0]
    changes = moved - np.resize(engine.score(chosen, metric).metric, _RUNS)
    return _DEVIATIONS * float(np.sqrt(np.square(changes).mean()))
