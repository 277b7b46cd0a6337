"""Training a mask over edges, so that those that it keeps reproduce the model's output.

Each edge has a score. For each example a size is drawn, and a sigmoid of the scores is shifted
until it sums to that size, so one ranking comes to serve a range of sizes. Drawing the size is the
idea of Matryoshka Attribution (arXiv 2609.25518). The loss is the logarithm of
KL(model || masked model).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from jaxtyping import Float, Int
from numpy.random import Generator
from torch import Tensor

from probes.engine.edges import Baseline, EdgeRunner, divergence, halving_batches
from probes.graph.edge_graph import EdgeIds
from probes.records import Packed

EdgeScores = Packed[Float[np.ndarray, "edge"]]

_LEAST_ROWS, _MOST_ROWS = 8, 32
_KL_FLOOR = 0.01
"""In nats. The logarithm makes every size count alike, until the KL is about this small."""
_BISECTIONS = 24


@dataclass(frozen=True)
class Schedule:
    sizes: tuple[float, float]
    """Sizes are drawn log-uniformly from this range."""
    steps: int
    temperatures: tuple[float, float]
    """The sigmoid's, at the first step and at the last."""
    rate: float = 0.15
    """Adam's."""
    settles: bool = False
    """Whether the rate falls to zero over the second half."""


def starting_scores(places: Int[np.ndarray, "edge"]) -> Float[np.ndarray, "edge"]:
    """From each edge's place in a ranking, counted from 0. Only differences of scores matter."""
    return -1.5 * np.log(places + 20)


@halving_batches
def train_mask(
    runner: EdgeRunner,
    candidates: EdgeIds,
    scores: EdgeScores,
    schedule: Schedule,
    rng: Generator,
) -> EdgeScores:
    """The candidates' scores after training.

    Every edge outside `candidates` stays replaced, so fewer candidates make a cheaper step.
    """
    engine = runner.engine
    trained = torch.tensor(scores, dtype=engine.dtype, device=engine.device, requires_grad=True)
    plan, optimiser = runner.plan(candidates), torch.optim.Adam([trained], schedule.rate)
    if not plan.logits.senders:
        return scores
    steps = islice(_minibatches(runner, rng), schedule.steps)
    with runner.differentiating():
        for step, baseline in enumerate(steps):
            done, rows = step / schedule.steps, len(baseline)
            if schedule.settles:
                optimiser.param_groups[0]["lr"] = schedule.rate * min(1, 2 * (1 - done))
            spread = (rng.permutation(rows) + rng.random(rows)) / rows
            sizes = np.minimum(_between(*schedule.sizes, spread), 0.9 * len(candidates))
            temperature = float(_between(*schedule.temperatures, done))
            strengths = _summing_to(
                trained.expand(rows, -1) / temperature, trained.new_tensor(sizes)
            )
            log_probs = runner.log_probs(runner.run(baseline, plan, strengths))
            kl = baseline.mean_over_targets(divergence(baseline, log_probs))
            optimiser.zero_grad()
            (kl.mean() + _KL_FLOOR).log().backward()
            optimiser.step()
            runner.engine.on_progress(done)
    return trained.detach().cpu().double().numpy()


def _between(first: float, last: float, share: float | np.ndarray) -> float | np.ndarray:
    return first * (last / first) ** share


def _summing_to(
    logits: Float[Tensor, "row edge"], sizes: Float[Tensor, "row"]
) -> Float[Tensor, "row edge"]:
    """Each row's sigmoid, shifted so that it sums to the row's size."""
    with torch.no_grad():
        low, high = logits.amin(1, keepdim=True) - 20, logits.amax(1, keepdim=True) + 20
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            too_large = (logits - middle).sigmoid().sum(1, keepdim=True) > sizes[:, None]
            low, high = middle.where(too_large, low), high.where(too_large, middle)
        slopes = (logits - low).sigmoid() * (low - logits).sigmoid()
        shares = slopes / slopes.sum(1, keepdim=True).clamp(1e-12)
    # The shift depends on the scores, since raising one edge must lower the others.
    moved = (shares * logits).sum(1, keepdim=True)
    return (logits - low - (moved - moved.detach())).sigmoid()


def _minibatches(runner: EdgeRunner, rng: Generator) -> Iterator[Baseline]:
    """Endless rows to learn from."""
    largest = max(map(len, runner.batch_rows))
    rows = int(np.clip(largest // 4, _LEAST_ROWS, _MOST_ROWS))
    while True:
        for batch in rng.permutation(len(runner.batch_rows)).tolist():
            baseline = runner.baseline(batch)
            steps = max(1, round(len(baseline) / rows))
            for part in np.array_split(rng.permutation(len(baseline)), steps):
                yield baseline.select(torch.from_numpy(part))
