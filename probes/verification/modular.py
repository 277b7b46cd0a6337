"""Every sum of a modular-addition model."""

from itertools import product

import numpy as np
from torch import nn

from circuits.models.forward import predictions
from circuits.progress import Progress
from circuits.tasks.modular import Modular
from circuits.tasks.rows import Rows
from probes.verification.options import VerifyOptions
from probes.verification.tally import Verification

EXAMPLES = 10


def every_sum(task: Modular) -> Rows:
    return Rows.of([task.example(a, b) for a, b in product(range(task.modulus), repeat=2)])


def verify(
    model: nn.Module, task: Modular, options: VerifyOptions, progress: Progress
) -> Verification:
    rows = every_sum(task)
    wrong = np.flatnonzero(predictions(model, rows, options.engine == "plain") != rows.answers)
    examples = ["{} + {}".format(*divmod(i, task.modulus)) for i in wrong[:EXAMPLES]]
    return Verification.of_all(len(rows), len(wrong), examples)
