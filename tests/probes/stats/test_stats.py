"""The statistics, on hand calculations, null data and planted effects."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from circuits import InputError
from probes.measures.verdicts import verdict_on_pairs
from probes.report.findings import behaviour_sentence
from probes.results.study import Behaviour
from probes.stats import statistics
from probes.stats.effects import EffectTable, naming_threshold
from probes.stats.estimates import Estimate
from probes.stats.samples import Sample, SharedNoise, Units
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
    assert (*bounds(found), found.mean) == (value,) * 3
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
    assert statistics.ratio_estimate([1, 1], [4, 4]) == Estimate(mean=0.25, low=0.25, high=0.25)


@pytest.mark.parametrize("shared", [0.0, 0.1, 0.5])
def test_an_error_that_all_examples_share_is_covered(shared):
    """The true mean is 1, and the true ratio 1/4. All 64 examples are off by one random error."""
    draw, count, covered, rejected = rng(), 64, [], []
    units, repeats = Units(range(count)), np.arange(count)
    for _ in range(500):
        folds = draw.normal(0, shared * 8**0.5, 8)
        steps = (folds - folds.mean()) / 7**0.5
        noise = SharedNoise(steps[repeats % 8], repeats, repeats % 8)
        error = Sample(draw.normal(size=count) + folds.mean(), units, noise)
        effect = error + Sample.of(np.ones(count))
        mean = statistics.mean_estimate(effect)
        ratio = statistics.ratio_estimate(effect, Sample.of(draw.normal(4, 1, count)))
        covered.append([mean.low <= 1 <= mean.high, ratio.low <= 0.25 <= ratio.high])
        rejected.append(statistics.p_values(error[None])[0] <= 0.05)
    assert np.mean(covered, 0) == pytest.approx([0.95, 0.95], abs=0.03)
    assert np.mean(rejected) < 0.08


def test_a_difference_of_rates_is_newcombes():
    # 0.2 - hypot(0.1082, 0.1004) and 0.2 + hypot(0.0770, 0.1095).
    first, second = (
        Estimate(mean=0.8, low=0.6918, high=0.8770),
        Estimate(mean=0.6, low=0.4905, high=0.7004),
    )
    assert bounds(statistics.difference(first, second)) == pytest.approx((0.0524, 0.3339), abs=2e-4)


@pytest.mark.parametrize(
    ("preference", "reads_the_prompt", "share"),
    [(0, True, 0), (-1, True, 0), (0.5, False, 0), (1.5, True, 1)],
)
def test_pairs_are_judged_against_the_choice_between_their_answers(
    preference, reads_the_prompt, share
):
    draw, passed = rng(), []
    for _ in range(200):
        clean = draw.normal(preference, 1, 32)
        corrupt = draw.normal(-preference if reads_the_prompt else preference, 1, 32)
        pairwise = statistics.proportion(clean > 0)
        accuracy, gap = statistics.proportion(clean > 1), statistics.mean_estimate(clean - corrupt)
        passed.append(verdict_on_pairs(accuracy, pairwise, gap) != "fails")
    assert np.mean(passed) == pytest.approx(share, abs=0.05)


@pytest.mark.parametrize(
    ("gap", "doubt"), [(2, ""), (-2, ", though not surely more than on the corrupt prompts")]
)
def test_a_model_that_prefers_the_right_answer_is_said_to(gap, doubt):
    accuracy, pairwise = (statistics.proportion(np.arange(100) < hits) for hits in (3, 99))
    gap = Estimate(mean=gap, low=gap - 1, high=gap + 1)
    behaviour = Behaviour.model_construct(
        verdict=verdict_on_pairs(accuracy, pairwise, gap),
        open_ended=True,
        accuracy=accuracy,
        pairwise_accuracy=pairwise,
        pairs={"given": SimpleNamespace(gap=gap, gap_excludes_zero=True)},
    )
    results = SimpleNamespace(run=SimpleNamespace(model="M"), audit=True, behaviour=behaviour)
    assert behaviour_sentence(results) == (
        "M prefers the right answer on 99% of the prompt pairs "
        f"(its top token in 3 of 100 examples){doubt}"
    )


def test_shared_noise_is_subtracted_by_replicate_whichever_examples_were_repeated():
    values, units = np.zeros(4), Units(range(4))
    few = SharedNoise(np.array([1.0, -2.0]), np.arange(2), np.arange(2))
    many = SharedNoise(np.array([3.0, 0.0, 5.0, 2.0]), np.arange(4), np.arange(4) % 2)
    first, second = Sample(values, units, few), Sample(values, units, many)
    assert (first - second).shared_shifts.tolist() == [1 - 4, -2 - 1]
    assert (second - first).shared_shifts.tolist() == [4 - 1, 1 + 2]


@pytest.mark.parametrize(
    ("estimate", "arguments", "message"),
    [
        (statistics.mean_estimate, [[]], "finite numbers"),
        (statistics.mean_estimate, [[1, np.nan]], "finite numbers"),
        (statistics.mean_estimate, [np.ones((3, 2))], "flat list"),
        (statistics.mean_estimate, [["a"]], "finite numbers"),
        (statistics.proportion, [[0.3, 2]], "from 0 to 1"),
        (statistics.ratio_estimate, [[1, 2, 3], [1, 2]], "as many values"),
    ],
)
def test_a_users_bad_numbers_are_refused(estimate, arguments, message):
    with pytest.raises(InputError, match=message):
        estimate(*arguments)
