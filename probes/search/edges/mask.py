"""Training a mask over edges, so that those that it keeps reproduce the model's output.

Each edge has a score. For each example a size is drawn, and a sigmoid of the scores is shifted
until it sums to that size, so one ranking comes to serve a range of sizes. Drawing the size is the
idea of Matryoshka Attribution (arXiv 2609.25518). The loss is the logarithm of
KL(model || masked model).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from jaxtyping import Float, Int
from numpy.random import Generator
from torch import Tensor

from probes.engine.edges import Baseline, EdgeRunner, divergence
from probes.graph.edge_graph import EdgeIds
from probes.records import Packed

EdgeScores = Packed[Float[np.ndarray, "edge"]]

_LEAST_ROWS, _MOST_ROWS = 8, 32
_KL_FLOOR = 0.01
"""In nats. The logarithm makes every size count alike, until the KL is about this small."""
_BISECTIONS = 24
_FAVOURING, _LEAST_SHARE, _FORGETTING = 5, 0.1, 0.15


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


@dataclass(frozen=True)
class Teachers:
    runners: Sequence[EdgeRunner]
    """One for each ablation. One under which the mask does badly gets more of the steps."""
    empty_kls: Sequence[float]
    worth: EdgeScores
    """What the mask gains for keeping each edge of the graph, whatever that does to the KL."""

    def train(
        self, candidates: EdgeIds, scores: EdgeScores, schedule: Schedule, rng: Generator
    ) -> EdgeScores:
        """The candidates' scores after training.

        Every edge outside `candidates` stays replaced, so fewer candidates make a cheaper step.
        """
        runners, engine = self.runners, self.runners[0].engine
        plans = [runner.plan(candidates) for runner in runners]
        if not all(plan.logits for plan in plans):
            return scores
        trained = torch.tensor(scores, dtype=engine.dtype, device=engine.device, requires_grad=True)
        optimiser, turns = torch.optim.Adam([trained], schedule.rate), _Turns(len(runners))
        worth = trained.new_tensor(self.worth[candidates])
        streams = [_minibatches(runner, rng) for runner in runners]

        def descend(turn: int, done: float) -> None:
            runner, stream = runners[turn], streams[turn]
            streams[turn] = _minibatches(runner, rng)  # for a retry, whose batches will be smaller
            baseline = next(stream)
            spread = (rng.permutation(len(baseline)) + rng.random(len(baseline))) / len(baseline)
            sizes = np.minimum(_between(*schedule.sizes, spread), 0.9 * len(candidates))
            temperature = float(_between(*schedule.temperatures, done))
            logits = trained.expand(len(baseline), -1) / temperature
            strengths = _summing_to(logits, trained.new_tensor(sizes))
            run = runner.run(baseline, plans[turn], strengths)
            kl = baseline.mean_over_targets(divergence(baseline, runner.log_probs(run))).mean()
            optimiser.zero_grad()
            ((kl + _KL_FLOOR).log() - strengths.mean(0) @ worth).backward()
            optimiser.step()
            turns.note(turn, (kl.item() + _KL_FLOOR) / (self.empty_kls[turn] + _KL_FLOOR))
            streams[turn] = stream

        with runners[0].differentiating():
            for step in range(schedule.steps):
                done, turn = step / schedule.steps, turns.next()
                if schedule.settles:
                    optimiser.param_groups[0]["lr"] = schedule.rate * min(1, 2 * (1 - done))
                runners[turn].retrying(partial(descend, turn, done))
                engine.on_progress(done)
        return trained.detach().cpu().double().numpy()


class _Turns:
    """Shares the steps among the ablations, by a power of the share of the KL that each leaves."""

    def __init__(self, count: int) -> None:
        self._left, self._steps, self._owed = np.ones(count), np.zeros(count), np.zeros(count)

    def next(self) -> int:
        if not self._steps.all():
            return int(self._steps.argmin())
        wanted = (self._left / self._left.max()) ** _FAVOURING
        self._owed += np.maximum(wanted / wanted.sum(), _LEAST_SHARE)
        turn = int(self._owed.argmax())
        self._owed[turn] -= 1
        return turn

    def note(self, turn: int, left: float) -> None:
        self._steps[turn] += 1
        self._left[turn] += max(_FORGETTING, 1 / self._steps[turn]) * (left - self._left[turn])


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


def rows_in_a_step(runner: EdgeRunner) -> int:
    """Where a batch has fewer rows than usual, a step takes all of it."""
    largest = max(map(len, runner.batch_rows))
    return min(largest, int(np.clip(largest // 4, _LEAST_ROWS, _MOST_ROWS)))


def _minibatches(runner: EdgeRunner, rng: Generator) -> Iterator[Baseline]:
    """Endless rows to learn from."""
    rows = rows_in_a_step(runner)
    for baseline in runner.endless_baselines(rng):
        parts = np.array_split(rng.permutation(len(baseline)), max(1, len(baseline) // rows))
        for part in parts:
            yield baseline.select(torch.from_numpy(part)) if parts[1:] else baseline
