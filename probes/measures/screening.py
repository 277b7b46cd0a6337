"""`--screen`: gradients choose which heads and MLPs are worth measuring exactly.

An estimate decides only what is measured. It is never tested and never named. A random sample of
the components that it passed over is measured too, which bounds how many large effects it missed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from numpy.random import Generator
from scipy.stats import hypergeom
from torch import Tensor

from circuits.support.errors import InputError
from circuits.tasks.examples import Example
from probes.engine import Replacement
from probes.engine.gradients import estimated_effects
from probes.engine.metrics import KL, DistributionMetric, Logits, Metric, Values
from probes.graph.sites import Component
from probes.results.sweeps import Screen
from probes.stats.effects import EffectTable
from probes.stats.statistics import ALPHA
from probes.study.study import Study

LEAST_SAMPLE = 10
"""The sample is half as large as the top, but no smaller than this."""
_DIRECTIONS = 4
"""How many backward passes estimate a KL divergence."""


@dataclass(frozen=True)
class Shortlist:
    """The components that are to be measured."""

    components: list[Component]
    """In the model's order."""
    top: Sequence[Component] = ()
    estimates: dict[Component, float] | None = None
    """None if every component is on the list."""
    estimated_in: str = ""

    @property
    def unmeasured(self) -> int:
        return len(self.estimates) - len(self.components) if self.estimates else 0

    def judged_by(self, exact: EffectTable[Component]) -> Screen | None:
        if self.estimates is None:
            return None
        sizes = {c: abs(exact[c].mean) for c in self.components if c not in self.top}
        large = [c for c, size in sizes.items() if size >= exact.threshold]
        return Screen(
            top=list(self.top),
            sampled=list(sizes),
            unmeasured=self.unmeasured,
            largest_sampled=max(sizes.values()),
            large_in_sample=large,
            missed_at_most=most_missed(len(large), len(sizes), self.unmeasured),
            estimated_in=self.estimated_in,
            estimates=self.estimates,
        )


def shortlist(
    study: Study,
    size: int | None,
    examples: Sequence[Example],
    replacement: Replacement,
    purpose: str,
    restores: bool = False,
) -> Shortlist:
    """Every component if `size` is None, or too large to spare any.

    `purpose` names the sweep, and so its random sample. With `restores`, a gain counts as positive.
    """
    everything, rng = study.engine.components, study.rng(f"screen/{purpose}")
    if size is None or size + (sample := max(LEAST_SAMPLE, size // 2)) >= len(everything):
        return Shortlist(everything)
    effects = study.units.sample(_estimates(study, examples, replacement, rng)).per_example
    order = by_promise(effects)
    chosen = [*order[:size], *rng.permutation(np.sort(order[size:]))[:sample]]
    means = effects.mean(1) * (-1 if restores else 1)
    return Shortlist(
        [everything[i] for i in sorted(chosen)],
        [everything[i] for i in order[:size]],
        dict(zip(everything, means.tolist(), strict=True)),
        KL.name if study.metric.needs_intact else study.metric.name,
    )


def by_promise(effects: Float[np.ndarray, "component example"]) -> np.ndarray:
    """The components in order of their better rank: by their mean's size, or by their mean size.

    The second finds those whose slopes cancel between examples, though their exact effects may not.
    """
    sizes = np.stack([np.abs(effects.mean(1)), np.abs(effects).mean(1)])
    ranks = (-sizes).argsort(1, kind="stable").argsort(1)
    return np.lexsort((ranks[0], ranks.min(0)))


def most_missed(found: int, sampled: int, unmeasured: int) -> int:
    """The exact one-sided bound, given that `found` of a sample without replacement were large."""
    missed = np.arange(unmeasured + 1)
    plausible = hypergeom.cdf(found, sampled + unmeasured, found + missed, sampled) > ALPHA
    return int(missed[plausible].max())


def require_gradient(study: Study) -> None:
    """Refuse a user's metric that has no slope to rank by, as one that takes an argmax has not."""
    metric, engine = study.metric, study.engine
    if engine.name == "opaque" or not isinstance(metric, DistributionMetric) or metric.needs_intact:
        return
    target = study.examples[0].targets[0]
    logits = engine.last_logits([study.examples[0].tokens[: target.query + 1]])
    answer, rival = torch.tensor([[target.answer], [target.rival]], device=logits.device)
    with torch.enable_grad():
        if not metric.function(logits.requires_grad_(), answer, rival, None).requires_grad:
            raise InputError(f"--screen ranks by gradients, and the metric {metric.name} has none")


def _estimates(
    study: Study, examples: Sequence[Example], replacement: Replacement, rng: Generator
) -> Float[np.ndarray, "component example"]:
    def slopes(metric: Metric) -> np.ndarray:
        engine = study.engine
        return estimated_effects(engine, examples, engine.components, replacement, metric)

    if not study.metric.needs_intact:
        return slopes(study.metric)
    # A divergence is flat at the intact model, so its second-order term is estimated instead.
    targets = np.array([len(example.targets) for example in examples])
    squares = [slopes(_random_direction(rng)) ** 2 for _ in range(_DIRECTIONS)]
    return np.mean(squares, 0) * targets / 2


def _random_direction(rng: Generator) -> Metric:
    """Log-probabilities, each weighted by the root of its probability and by a random sign.

    In expectation, the square of a small change in their sum is twice the KL divergence.
    """

    def weighted_sum(logits: Logits, *_: Tensor | None) -> Values:
        log_probs = logits.log_softmax(-1)
        signs = logits.new_tensor(2 * rng.integers(2, size=logits.shape, dtype=np.int8) - 1)
        return (signs * (log_probs.detach() / 2).exp() * log_probs).sum(-1)

    return DistributionMetric("random direction", "", "", 0, weighted_sum)
