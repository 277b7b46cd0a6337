"""What the fork server imports, once for all its processes. They draw no curves."""

import distributed  # noqa: F401
import torch._dynamo  # noqa: F401  (an optimiser's first use imports it)

import trainers.sweeps.cluster
import trainers.sweeps.local
from tests.trainers.forked import blank_picture

trainers.summary.draw_curves = blank_picture
