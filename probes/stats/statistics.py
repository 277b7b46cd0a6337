"""Intervals and tests. Nothing here returns NaN.

Each function takes plain numbers, which it treats as independent, or a `Sample`. A sample's shared
noise adds to the variance of its mean, with Satterthwaite's degrees of freedom for the sum.
"""

from contextlib import suppress
from dataclasses import replace
from math import hypot
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy import special, stats

from circuits.support.errors import InputError
from probes.stats.estimates import Estimate, Rate
from probes.stats.samples import Sample, Units

ALPHA = 0.05

Data = Sample | ArrayLike


class _Uncertainty(NamedTuple):
    variance: Any
    freedom: Any
    """Degrees of freedom."""

    def critical(self, alpha: float) -> Any:
        return special.stdtrit(self.freedom, 1 - alpha / 2)


def _uncertainty(deviations: np.ndarray, shifts: np.ndarray) -> _Uncertainty:
    """Of the mean along the last axis, given its shifts under the replicates of shared noise."""
    count, replicates = deviations.shape[-1], shifts.shape[-1]
    own = np.square(deviations).mean(-1) / max(count - 1, 1)
    if not replicates:
        return _Uncertainty(own, max(count - 1, 1))
    shared = np.square(shifts).mean(-1)
    share = shared / np.maximum(own + shared, np.finfo(float).tiny)
    freedom = 1 / ((1 - share) ** 2 / max(count - 1, 1) + share**2 / max(replicates - 1, 1))
    return _Uncertainty(own + shared, freedom)


def _unseen_variance(deviations: np.ndarray, unseen: float) -> float:
    """What one more example adds to the mean's variance, at `unseen` beyond the farthest one."""
    return ((unseen + np.abs(deviations).max()) / len(deviations)) ** 2 if unseen else 0


def _checked(data: Data) -> Sample:
    """Plain numbers may be a user's."""
    if isinstance(data, Sample):
        return data
    with suppress(TypeError, ValueError, RuntimeError):
        values = np.asarray(data, float)
        if values.ndim == 1 and values.size and np.isfinite(values).all():
            return Sample.of(values)
    raise InputError("an estimate needs a flat list of finite numbers, one for each example")


def mean_estimate(data: Data, unit: bool = False, alpha: float = ALPHA) -> Estimate:
    """Student's t interval. `unit` clips it to [0, 1]. A constant, or one value, gets [x, x]."""
    sample = _checked(data)
    values, spread = sample.values, _uncertainty(sample.deviations, sample.shared_shifts)
    mean = values[0] if np.ptp(values) == 0 else sample.mean
    variance = spread.variance + _unseen_variance(sample.deviations, sample.unseen)
    half = spread.critical(alpha) * np.sqrt(variance) if len(values) > 1 else 0
    bounds = np.array([mean, mean - half, mean + half])
    mean, low, high = (bounds.clip(0, 1) if unit else bounds).tolist()
    return Estimate(mean=mean, low=low, high=high)


def proportion(outcomes: Data, alpha: float = ALPHA) -> Rate:
    """The Clopper-Pearson interval.

    An outcome may be a share, such as that of one example's tokens. It then counts as a single
    trial, which is conservative however the tokens depend on each other. Shared noise lengthens
    each side of the interval as an independent error would.
    """
    sample = _checked(outcomes)
    if sample is not outcomes and np.abs(sample.values - 0.5).max() > 0.5 + 1e-6:
        raise InputError("a proportion needs outcomes that are true or false, or from 0 to 1")
    trials, shifts = len(sample.values), sample.shared_shifts
    share = min(float(sample.mean), 1.0) if np.ptp(sample.values) else float(sample.values[0])
    hits = share * trials
    low = float(special.betaincinv(hits, trials - hits + 1, alpha / 2)) if hits > 0 else 0.0
    high = upper_bound(hits, trials, alpha / 2)
    if shifts.any():
        shared = _Uncertainty(np.square(shifts).mean(), max(len(shifts) - 1, 1))
        reach = shared.critical(alpha) * np.sqrt(shared.variance)
        low, high = share - hypot(share - low, reach), share + hypot(high - share, reach)
    return Rate(mean=share, low=max(low, 0.0), high=min(high, 1.0), n=trials)


def upper_bound(hits: float, trials: float, alpha: float = ALPHA) -> float:
    """The exact one-sided bound on a binomial share."""
    return float(special.betaincinv(hits + 1, trials - hits, 1 - alpha)) if hits < trials else 1.0


def excludes_zero(data: Data, alpha: float = ALPHA) -> bool:
    """Whether the mean's interval does. One value has no interval, so it never does."""
    estimate = mean_estimate(data, alpha=alpha)
    return len(Sample.of(data).values) > 1 and (estimate.low > 0 or estimate.high < 0)


def ratio_estimate(top: Data, bottom: Data, alpha: float = ALPHA) -> Estimate | None:
    """The ratio of two paired means, with Fieller's interval.

    That interval is bounded only when the denominator's excludes zero; if not, this is None.
    """
    over, under = _checked(top), _checked(bottom)
    if len(over.values) != len(under.values):
        raise InputError("a ratio needs as many values on top as at the bottom, in pairs")
    if not excludes_zero(under, alpha):
        return None
    ratio, count = float(over.mean / under.mean), len(under.values)
    replicates = max(len(over.shared_shifts), len(under.shared_shifts))
    moves = [np.resize(each.shared_shifts, replicates) for each in (over, under)]
    # In terms of the residual `top - ratio * bottom`, the quadratic keeps its precision.
    values = np.stack([over.deviations - ratio * under.deviations, under.deviations])
    shifts = np.stack([moves[0] - ratio * moves[1], moves[1]])
    covariance = np.cov(values) / count + shifts @ shifts.T / max(replicates, 1)
    covariance[0, 0] += _unseen_variance(values[0], max(over.unseen, under.unseen))
    critical, for_bottom = np.resize(_uncertainty(values, shifts).critical(alpha), 2)
    if critical**2 * covariance[1, 1] >= under.mean**2:
        critical = for_bottom
    spread = covariance * critical**2
    a, b, c = under.mean**2 - spread[1, 1], spread[0, 1], spread[0, 0]
    centre, half = ratio - b / a, np.sqrt(b**2 + a * c) / a
    return Estimate(mean=ratio, low=min(centre - half, ratio), high=max(centre + half, ratio))


def linearised_ratio(top: Sample, bottom: Sample) -> Sample:
    """Values whose mean is the ratio of the two means, and whose spread is, to first order, its."""
    ratio = float(top.mean / bottom.mean)
    centre = top.units.sample(np.full(top.by_example.shape, ratio))
    return centre + (top - bottom * ratio) * float(1 / bottom.mean)


def difference(first: Estimate, second: Estimate, correlation: float = 0) -> Estimate:
    """`first - second`, with each side's variance read off its interval (Newcombe's method)."""

    def reach(one: float, other: float) -> float:
        return max(one**2 + other**2 - 2 * correlation * one * other, 0) ** 0.5

    mean = first.mean - second.mean
    below = reach(first.mean - first.low, second.high - second.mean)
    above = reach(first.high - first.mean, second.mean - second.low)
    return Estimate(mean=mean, low=mean - below, high=mean + above)


def p_value_above(first: Estimate, second: Estimate) -> float:
    """Two-sided, from the interval of their `difference`. It is 1 unless that lies above zero."""
    gap = difference(first, second)
    if gap.low <= 0:
        return 1
    error = (gap.mean - gap.low) / stats.norm.isf(ALPHA / 2)
    return float(2 * stats.norm.sf(gap.mean / error)) if error else 0


def p_values(effects: Data) -> Float[np.ndarray, "component"]:
    """Two-sided t-tests of a zero mean, never below what an exact sign-flip test could give.

    Without that floor, two equal values would count as certainty.

    A task's draws all count here. They are independent, and if they keep bringing up the same few
    prompts, the mean over those is the task's: its circuit can be found however small the task is.
    """
    sample = Sample.of(effects)
    if sample.units.weighted:
        sample = replace(sample, units=Units(sample.units.draws))
    values, mean = sample.values, sample.mean
    if values.shape[1] < 2:
        return np.ones(len(values))
    spread = _uncertainty(sample.deviations, sample.shared_shifts)
    error = np.sqrt(spread.variance)
    t = np.divide(mean, error, out=np.where(mean == 0, 0.0, np.inf), where=error > 0)
    floor = np.minimum(1, 2.0 ** (1 - np.count_nonzero(values, axis=1)))
    return np.maximum(2 * stats.t.sf(np.abs(t), spread.freedom), floor)


def q_values(p: ArrayLike) -> Float[np.ndarray, "test"]:
    """Benjamini-Hochberg adjustment."""
    return np.atleast_1d(stats.false_discovery_control(np.asarray(p, float)))
