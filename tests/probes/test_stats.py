"""The statistics, on hand calculations, null data and planted effects."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probes.core import statistics
from probes.core.effects import EffectTable, naming_threshold
from probes.core.samples import Sample
from tests.support import rng

NAMES = [f"c{i}" for i in range(156)]


def effect_table(names, effects, threshold):
    return EffectTable(names, Sample.of(effects), threshold)


def bounds(estimate):
    return estimate.low, estimate.high


def test_hand_calculations():
    # t(4) = 2.776, and the standard error is sqrt(2.5 / 5).
    assert bounds(statistics.mean_estimate([1, 2, 3, 4, 5])) == pytest.approx(
        (1.037, 4.963), abs=1e-3
    )
    assert bounds(statistics.proportion([0] * 32)) == pytest.approx((0, 1 - 0.025 ** (1 / 32)))
    assert bounds(statistics.proportion([1] * 32)) == pytest.approx((0.025 ** (1 / 32), 1))
    assert bounds(statistics.proportion([0, 1] * 5)) == pytest.approx((0.1871, 0.8129), abs=1e-4)
    assert statistics.q_values([0.01, 0.04, 0.03, 0.5]) == pytest.approx(
        [0.04, 0.16 / 3, 0.16 / 3, 0.5]
    )


@given(st.floats(-1e6, 1e6), st.integers(1, 40))
def test_a_constant_gets_a_point_interval(value, count):
    found = effect_table(["x"], np.full((1, count), value), 0.05)["x"]
    assert (*bounds(found.estimate), found.estimate.mean) == (value,) * 3
    assert found.named == (count >= 6 and abs(value) >= 0.05)  # 2 ** (1 - 6) < 0.05


def test_intervals_cover_95_percent():
    random, covered = rng(), []
    for _ in range(1000):
        gap = random.normal(2, 1, 32)
        effect = 0.3 * gap + random.normal(0, 1, 32)
        truths = (
            (statistics.mean_estimate(gap), 2),
            (statistics.ratio_estimate(effect, gap), 0.3),
            (statistics.proportion(random.random(32) < 0.2), 0.2),
        )
        covered.append([found.low <= truth <= found.high for found, truth in truths])
    mean, ratio, share = np.mean(covered, 0)
    assert (mean, ratio) == pytest.approx((0.95, 0.95), abs=0.02)
    assert 0.95 <= share < 0.995


def test_null_data_names_nothing_in_95_percent_of_scans():
    random = rng()
    hits = [
        (statistics.q_values(statistics.p_values(random.normal(size=(156, 32)))) <= 0.05).any()
        for _ in range(600)
    ]
    assert 0.02 <= np.mean(hits) <= 0.07


def test_planted_effects_are_found_with_few_false_discoveries():
    random, false_shares = rng(), []
    for _ in range(12):
        effects = random.normal(size=(156, 32))
        effects[:10] += np.resize([1.5, -1.5], (10, 1))
        found = set(effect_table(NAMES, effects, 0.05).named)
        assert found >= set(NAMES[:10])
        false_shares.append(1 - 10 / len(found))
    assert np.mean(false_shares) <= 0.07


def test_a_significant_effect_must_also_be_large():
    effects = np.array([[0.4], [0.6], [0.04]]) + rng().normal(0, 0.001, (3, 32))
    for gap, expected in ((10, ["c1"]), (-10, ["c1"]), (0.01, ["c1", "c0"])):
        table = effect_table(NAMES[:3], effects, naming_threshold(Sample.of([gap]), 0.05))
        assert table.named == expected


def test_no_ratio_when_the_gap_may_be_zero():
    assert statistics.ratio_estimate([1, 1, 1], [1, -1, 0.5]) is None
    assert statistics.ratio_estimate([1], [2]) is None
    assert statistics.ratio_estimate([1, 1], [4, 4]) == statistics.Estimate(0.25, 0.25, 0.25)
