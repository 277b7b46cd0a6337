"""The logit lens: what would the model answer if it stopped after each layer?"""

import numpy as np
import torch

from probes.engine import Scores
from probes.engine.base import to_numpy
from probes.engine.branches import Branches
from probes.engine.metrics import LOGIT_DIFFERENCE
from probes.engine.readout import Readout
from probes.graph.sites import Tap
from probes.results.explanations import LensReading, LogitLens
from probes.stats import statistics
from probes.study.study import Study

APPEARS = 0.5
"""The share of the final logit difference at which the answer is said to have appeared."""


@torch.no_grad()
def run(study: Study) -> LogitLens:
    engine, sample = study.engine, study.units.sample
    norm, branches = engine.adapter.final_norm, Branches(study.examples, LOGIT_DIFFERENCE)
    taps = [Tap("resid", layer) for layer in range(engine.sizes.layers)]
    early = Scores.empty(branches.rows, len(taps))
    for batch, found in engine.observe(branches.rows, taps):
        final = norm(torch.stack([batch.at_queries(found[tap]) for tap in reversed(taps)], 1))
        # The last layers come first, since their favourite token settles most of the others.
        readout = Readout(engine.unembedding, batch, LOGIT_DIFFERENCE)
        early.by_target[:, batch.slots] = to_numpy(readout.terms(final).flip(1).transpose(0, 1))
        early.hit[:, batch.slots] = to_numpy(readout.hit(final).flip(1).transpose(0, 1))
    early = branches.combine(early)
    margins = np.vstack([early.metric, study.scores.metric])
    right = np.vstack([early.right, study.scores.right])
    names = ["embed", *(f"L{tap.layer}" for tap in taps)]
    after = {
        name: LensReading(
            logit_difference=statistics.mean_estimate(sample(margin)),
            accuracy=statistics.proportion(sample(hits)),
            pairwise_accuracy=statistics.proportion(sample(margin > 0)),
        )
        for name, margin, hits in zip(names, margins, right, strict=True)
    }
    means = sample(margins).mean
    if means[-1] <= 0 or not statistics.excludes_zero(sample(margins[-1])):
        return LogitLens(after=after, appears_after=None)
    short = np.flatnonzero(means < APPEARS * means[-1])
    return LogitLens(after=after, appears_after=names[short[-1] + 1 if len(short) else 0])
