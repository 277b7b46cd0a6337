"""Repeats of one prompt are one observation, in counts and in intervals."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from circuits.models.loading.by_name import built_subject
from probes.engine import make_engine
from probes.measures import behaviour
from probes.stats import statistics
from probes.stats.samples import Units
from probes.study.study import Study


def units_of_file(pairs):
    """Each pair is two letters: its clean prompt and its corrupt one."""
    numbers = {}
    draws = [numbers.setdefault(frozenset(pair), len(numbers)) for pair in pairs]
    return Units.of_file([clean for clean, _ in pairs], draws)


@pytest.mark.parametrize(
    ("pairs", "labels"),
    [
        ("ab ac ad be bf", [0, 0, 0, 1, 1]),
        ("ab ba cd", [0, 0, 1]),
        ("ba ab ac ca de", [0, 0, 0, 0, 1]),
        ("az bz cz", [0, 1, 2]),  # one baseline for all
        ("ab bc cd da", [0, 1, 2, 3]),  # shuffled clean prompts as the corrupt ones
    ],
)
def test_a_file_has_a_unit_for_each_clean_prompt(pairs, labels):
    assert units_of_file(pairs.split()).labels.tolist() == labels


def test_chains_of_mirror_images_do_not_collapse_a_file():
    assert len(units_of_file(list(permutations("abcdefgh", 2)))) == 8


@given(st.lists(st.permutations("abcdef").map(lambda x: (x[0], x[1])), min_size=1, max_size=20))
def test_no_clean_prompt_is_in_two_units_and_no_unit_is_a_chain(pairs):
    units, prompts = units_of_file(pairs), [clean for clean, _ in pairs]
    assert len(set(zip(prompts, units.labels, strict=True))) == len(set(prompts))
    for unit in range(len(units)):
        members = [set(pairs[row]) for row in np.flatnonzero(units.labels == unit)]
        assert set.intersection(*members)


@pytest.mark.parametrize("times", [1, 30])
def test_repeating_every_prompt_changes_no_figure(times):
    values, gaps, right = [1.0, 2, 3, 4], [9.0, 10, 11, 10], [1, 1, 0, 1]
    units = Units.of_draws("abcd" * times)
    found = statistics.mean_estimate(units.sample(values * times))
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (found.low, found.high) == pytest.approx(expected)
    rate = statistics.proportion(units.sample(right * times))
    assert (rate.low, rate.high, rate.n) == pytest.approx(
        (*stats.binomtest(3, 4).proportion_ci(), 4)
    )
    ratio = statistics.ratio_estimate(units.sample(values * times), units.sample(gaps * times))
    assert vars(ratio) == pytest.approx(vars(statistics.ratio_estimate(values, gaps)))


def test_repeats_add_no_significance_in_a_file():
    values = [1.0, -2, 3, 4]
    found = statistics.p_values(Units.of_file("abcd" * 30, range(120)).sample([values * 30]))
    assert found == pytest.approx([stats.ttest_1samp(values, 0).pvalue])


def test_a_task_weighs_a_prompt_by_its_draws_and_a_file_weighs_it_once():
    values = [1, 1, 1, 1, 6]
    drawn = Units.of_draws("aaaab").sample(values)
    listed = units_of_file(["ac", "ad", "ae", "af", "bc"]).sample(values)
    assert (drawn.mean, listed.mean) == pytest.approx((2, 3.5))
    assert drawn.per_example.tolist() == listed.per_example.tolist() == values
    # The cluster variance is 2 / (2 - 1) * (4^2 + 4^2) / 5^2, and t(1) = 12.706.
    assert statistics.mean_estimate(drawn).high == pytest.approx(2 + 12.706 * 1.6, abs=1e-3)


def test_the_examples_and_each_family_of_pairs_count_their_own_prompts():
    """With 4 bits and bit 2 as the target, a carry leaves only the top bit free."""
    subject = built_subject(4)
    study = Study.posed(make_engine(subject.model), subject.pose(None, {"target_bit": 2}), 0, 400)
    found = behaviour.run(study)
    assert found.examples == found.accuracy.n == 16
    assert {name: each.pairs for name, each in found.pairs.items()} == {"carry": 2, "bit": 12}
    corrupt = study.ablator("corrupt", ())
    assert len(corrupt.units) == statistics.proportion(corrupt.intact.right).n == 2
