"""A score for every edge at once, from gradients. Such a score only proposes."""

from collections.abc import Callable

import numpy as np
import torch
from jaxtyping import Float, Int
from numpy.random import Generator
from torch import Tensor

from probes.engine.edges import Baseline, EdgeRunner, Run, divergence, halving_batches
from probes.search.edges.mask import EdgeScores

IG_STEPS = 5
_PASSES_PER_BATCH = 2
"""A backward pass holds more than a forward one, so it takes a batch in parts."""

Objective = Callable[[Baseline, Run], Float[Tensor, "row"]]


def integrated_gradients(runner: EdgeRunner, rng: Generator, steps: int = IG_STEPS) -> EdgeScores:
    """How much of the empty circuit's KL each edge removes, as all are raised together to 1.

    Each example takes `steps` evenly spaced strengths from an offset of its own, so even one step
    gives an unbiased estimate. The scores of all the edges sum to that KL, in expectation.
    """
    count = len(runner.examples)
    offsets = (rng.permutation(count) + 0.5) / count

    def closeness(baseline: Baseline, run: Run) -> Float[Tensor, "row"]:
        return -baseline.mean_over_targets(divergence(baseline, runner.log_probs(run)))

    return mean_gradients(runner, closeness, (np.arange(steps)[:, None] + offsets) / steps)


@halving_batches
def mean_gradients(
    runner: EdgeRunner,
    objective: Objective,
    levels: Float[np.ndarray, "step example"],
) -> EdgeScores:
    """The objective's gradient in each edge's strength, where all edges are at an example's level.

    The result is a mean over the steps and the examples.
    """
    graph, count, done = runner.graph, len(runner.examples), 0
    plan, total = runner.plan(graph.every_edge), np.zeros(len(graph))
    with runner.differentiating():
        for whole in runner.baselines():
            for rows in torch.arange(len(whole)).chunk(_PASSES_PER_BATCH):
                baseline = whole.select(rows)
                examples: Int[np.ndarray, "row"] = baseline.examples.numpy()
                for level in levels[:, examples]:
                    strengths = baseline.final.new_tensor(level)[:, None].repeat(1, len(graph))
                    run = runner.run(baseline, plan, strengths.requires_grad_())
                    (gradient,) = torch.autograd.grad(objective(baseline, run).sum(), strengths)
                    total += gradient.cpu().double().numpy().sum(0) / levels.size
                done += len(rows)
                runner.engine.on_progress(done / count)
    return total
