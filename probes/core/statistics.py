"""Intervals, tests and the rule for naming a component. Nothing here returns NaN."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy import stats

Estimate = dict[str, Any]
"""`mean` with its 95% interval, `low` to `high`, and whatever else a probe adds."""

ALPHA = 0.05
GAP_SHARE = 0.05
FLOOR_LOGITS = 0.05


def mean_estimate(values: ArrayLike, unit: bool = False) -> Estimate:
    """Student's t interval. `unit` clips it to [0, 1]. A constant, or one value, gets [x, x]."""
    sample = np.asarray(values, dtype=float)
    if np.ptp(sample) == 0:
        return {"mean": float(sample[0]), "low": float(sample[0]), "high": float(sample[0])}
    mean, half = sample.mean(), _critical(len(sample)) * sample.std(ddof=1) / len(sample) ** 0.5
    found = {"mean": mean, "low": mean - half, "high": mean + half}
    return {key: float(np.clip(x, 0, 1) if unit else x) for key, x in found.items()}


def proportion(outcomes: ArrayLike) -> Estimate:
    """The Clopper-Pearson interval over independent outcomes.

    An outcome may be a share, such as that of one example's tokens. It then counts as a single
    trial, which is conservative however the tokens depend on each other.
    """
    sample = np.asarray(outcomes, dtype=float)
    trials, hits = len(sample), float(sample.sum())
    low = stats.beta.ppf(ALPHA / 2, hits, trials - hits + 1) if hits > 0 else 0
    high = upper_bound(hits, trials, ALPHA / 2)
    return {"mean": hits / trials, "low": float(low), "high": float(high), "n": trials}


def upper_bound(hits: float, trials: int, alpha: float = ALPHA) -> float:
    """The exact one-sided bound on a binomial share."""
    return float(stats.beta.ppf(1 - alpha, hits + 1, trials - hits)) if hits < trials else 1.0


def excludes_zero(values: ArrayLike) -> bool:
    """Whether the mean's interval does. One value has no interval, so it never does."""
    estimate = mean_estimate(values)
    return np.size(values) > 1 and (estimate["low"] > 0 or estimate["high"] < 0)


def ratio_estimate(top: ArrayLike, bottom: ArrayLike) -> Estimate | None:
    """The ratio of two paired means, with Fieller's interval.

    That interval is bounded exactly when the denominator's excludes zero; if not, this is None.
    """
    if not excludes_zero(bottom):
        return None
    pair = np.stack([np.asarray(top, dtype=float), np.asarray(bottom, dtype=float)])
    count, (x, y) = pair.shape[1], pair.mean(1)
    ratio = x / y
    # In terms of the residual `top - ratio * bottom`, the quadratic keeps its precision.
    spread = np.cov(pair[0] - ratio * pair[1], pair[1]) * _critical(count) ** 2 / count
    a, b, c = y**2 - spread[1, 1], spread[0, 1], spread[0, 0]
    centre, half = ratio - b / a, np.sqrt(b**2 + a * c) / a
    low, high = min(centre - half, ratio), max(centre + half, ratio)
    return {"mean": float(ratio), "low": float(low), "high": float(high)}


def p_values(effects: Float[np.ndarray, "component example"]) -> Float[np.ndarray, "component"]:
    """Two-sided t-tests of a zero mean, never below what an exact sign-flip test could give.

    Without that floor, two equal values would count as certainty.
    """
    count, mean = effects.shape[1], effects.mean(1)
    if count < 2:
        return np.ones(len(effects))
    error = effects.std(1, ddof=1) / count**0.5
    t = np.divide(mean, error, out=np.where(mean == 0, 0.0, np.inf), where=error > 0)
    floor = np.minimum(1, 2.0 ** (1 - np.count_nonzero(effects, axis=1)))
    return np.maximum(2 * stats.t.sf(np.abs(t), count - 1), floor)


def q_values(p: ArrayLike) -> Float[np.ndarray, "test"]:
    """Benjamini-Hochberg adjustment."""
    return np.atleast_1d(stats.false_discovery_control(p))


def naming_threshold(gap: ArrayLike) -> float:
    """The smallest effect worth naming, in logits, given each pair's clean-to-corrupt gap."""
    return max(FLOOR_LOGITS, GAP_SHARE * abs(float(np.asarray(gap).mean())))


def effect_table(
    names: Sequence[str], effects: Float[np.ndarray, "component example"], threshold: float
) -> dict[str, Estimate]:
    """Each component's effect, with false discoveries controlled across all of them."""
    p = p_values(effects)
    table = {}
    for name, row, p_value, q_value in zip(names, effects, p, q_values(p), strict=True):
        estimate = mean_estimate(row)
        named = bool(q_value <= ALPHA and abs(estimate["mean"]) >= threshold)
        table[name] = estimate | {"p": float(p_value), "q": float(q_value), "named": named}
        table[name]["per_example"] = row.tolist()
    return table


def split_half(effects: Float[np.ndarray, "component example"], top: int) -> dict[str, Any]:
    """How far the two halves of the examples agree on the largest effects."""
    halves = [half.mean(1) for half in np.array_split(effects, 2, axis=1)]
    first, second = (set(np.argsort(-np.abs(half), kind="stable")[:top]) for half in halves)
    varies = all(np.ptp(half) > 0 for half in halves)
    correlation = float(stats.spearmanr(*halves).statistic) if varies else None
    return {"top": top, "shared": len(first & second), "spearman": correlation}


def named(table: dict[str, Estimate]) -> list[str]:
    """The named entries, the largest effect first."""
    return sorted((k for k in table if table[k]["named"]), key=lambda k: -abs(table[k]["mean"]))


def _critical(count: int) -> float:
    return float(stats.t.ppf(1 - ALPHA / 2, count - 1))
