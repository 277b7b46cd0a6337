"""Intervals for skewed effects, for rates with a shared error, and for many differences."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from circuits.models.loading.by_name import load_subject
from probes.engine import Intervention, make_engine
from probes.engine.metrics import KL
from probes.graph.sites import Component
from probes.stats import statistics
from probes.stats.samples import Sample, SharedNoise, Units
from probes.study.conditions import Conditions
from probes.study.study import Study
from tests.support import rng


def test_an_unseen_example_adds_its_share_of_the_variance():
    # The farthest value is 2 from the mean, so the unseen one is 2.5. And t(4) = 2.776.
    found = statistics.mean_estimate(replace(Sample.of([1, 2, 3, 4, 5]), unseen=0.5))
    assert found.high == pytest.approx(3 + 2.776 * (2.5 / 5 + (2.5 / 5) ** 2) ** 0.5, abs=1e-3)


@pytest.mark.parametrize("probe", ["patching", "ablation"])
def test_kl_intervals_hold_an_effect_that_rare_prompts_carry(probe):
    subject, head = load_subject("dyck", device="cpu"), [Intervention((Component.parse("L1H1"),))]
    study = Study.posed(make_engine(subject.model), subject.pose(), 0, 1024, KL)
    if probe == "patching":
        effects = study.first_family.noising.effects(head)[0]
    else:
        ablator = study.ablator("corrupt", ())
        effects = ablator.intact.metric - ablator.sweep(head).metric[0]
    draw, truth, held = rng(), effects.by_example.mean(), []
    for _ in range(200):
        small = effects.of_rows(np.sort(draw.choice(1024, 32, replace=False)))
        both = map(statistics.mean_estimate, (small, small.by_example))
        held.append([found.low <= truth <= found.high for found in both])
    ours, plain = np.mean(held, 0)
    assert plain < 0.7 and ours >= 0.9


def test_a_perfect_rate_keeps_a_sane_interval_under_a_shared_error():
    """Under one of 8 replicates, 4 of 16 examples go wrong."""
    rows = np.arange(128)
    shifts = -1.0 * np.isin(rows, [0, 8, 16, 24])
    found = statistics.proportion(
        Sample(np.ones(128), Units(rows), SharedNoise(shifts, rows, rows % 8))
    )
    alone, shared = 1 - 0.025 ** (1 / 128), stats.t.ppf(0.975, 7) * 0.25 / 8**0.5
    assert (found.low, found.high) == pytest.approx((1 - np.hypot(alone, shared), 1))


def test_a_difference_is_widened_by_bonferronis_rule_and_a_value_is_not():
    values, labels = rng().normal(size=30), list("abc" * 10)
    found = Conditions(labels, measures=25).compare(Sample.of(values))
    error = np.hypot(stats.sem(values[::3]), stats.sem(values[1::3]))
    difference = found.differences["b"]
    assert difference.high - difference.mean == pytest.approx(stats.t.isf(0.025 / 50, 9) * error)
    plain = stats.ttest_1samp(values[::3], 0).confidence_interval()
    assert (found.values["a"].low, found.values["a"].high) == pytest.approx(plain)


def test_conditions_that_mean_nothing_rarely_show_any_difference():
    draw, conditions, alarms = rng(), Conditions(list("abc" * 16), measures=10), []
    for _ in range(60):
        compared = (conditions.compare(Sample.of(row)) for row in draw.normal(size=(10, 48)))
        alarms.append(any(x.low * x.high > 0 for c in compared for x in c.differences.values()))
    assert np.mean(alarms) <= 0.1
