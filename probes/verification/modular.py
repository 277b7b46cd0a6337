"""Every sum of a modular-addition model."""

from itertools import product
from typing import Any

import numpy as np
from torch import nn

from circuits.models.forward import predictions
from circuits.progress import Progress
from circuits.tasks.modular import Modular
from circuits.tasks.rows import Rows
from probes.verification.settings import VerifySettings

EXAMPLES = 10


def verify(
    model: nn.Module, task: Modular, settings: VerifySettings, progress: Progress
) -> dict[str, Any]:
    sums = list(product(range(task.modulus), repeat=2))
    rows = Rows.of([task.example(a, b) for a, b in sums])
    wrong = np.flatnonzero(predictions(model, rows, settings.engine == "plain") != rows.answers)
    return {
        "states": len(sums),
        "wrong": len(wrong),
        "space": len(sums),
        "exhaustive": True,
        "wrong_share": dict.fromkeys(("mean", "upper_bound"), len(wrong) / len(sums)),
        "examples": ["{} + {}".format(*sums[i]) for i in wrong[:EXAMPLES]],
    }
