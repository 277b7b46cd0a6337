"""`--screen`, held to the exact sweep that it stands in for."""

from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import probes
from circuits import InputError
from probes.measures.screening import by_promise, most_missed
from tests.support import random_transformer

FLAGS = {"probes": "diagonal,patching,ablation", "examples": 12, "digits": 2, "denoise": True}
TOTAL, TOP, SAMPLE = 27, 6, 10


@pytest.fixture(scope="module")
def model():
    """Its heads and MLPs write little, so that their effects are nearly linear."""
    model = random_transformer(n_heads=8, d_vocab=12)
    for block in model.blocks:
        block.attn.W_O.data *= 0.05
        block.mlp.W_out.data *= 0.05
    return model


def tables(results):
    carry = results["probes"]["patching"]["families"]["carry"]
    return [carry["noising"], carry["denoising"], results["probes"]["ablation"]["methods"]["mean"]]


def means(table):
    return {name: effect["mean"] for name, effect in table["components"].items()}


@pytest.mark.parametrize("metric", ["logit-diff", "kl"])
def test_a_screen_measures_the_largest_effects_exactly_and_estimates_the_rest(model, metric):
    exact, screened = (
        probes.run(model, "addition", metric=metric, screen=size, **FLAGS) for size in (None, TOP)
    )
    for whole, part in zip(tables(exact), tables(screened), strict=True):
        truth, screen = means(whole), part["screen"]
        assert "screen" not in whole
        assert set(part["components"]) == {*screen["top"], *screen["sampled"]}
        assert (len(part["components"]), screen["unmeasured"]) == (TOP + SAMPLE, 11)
        assert means(part) == pytest.approx({k: truth[k] for k in means(part)}, abs=1e-5)
        best_possible = np.sort(np.abs([*truth.values()]))[-TOP:].sum()
        assert sum(abs(truth[name]) for name in screen["top"]) > 0.85 * best_possible
        estimates = [screen["estimates"][name] for name in truth]
        assert np.corrcoef(estimates, list(truth.values()))[0, 1] > 0.9
        assert np.linalg.norm(estimates) == pytest.approx(
            np.linalg.norm([*truth.values()]), rel=0.6
        )
        sampled = max(abs(truth[name]) for name in screen["sampled"])
        assert screen["largest_sampled"] == pytest.approx(sampled, abs=1e-5)
    for whole, part in zip(tables(exact)[:2], tables(screened), strict=False):
        for name, effect in part["components"].items():
            assert effect["q"] >= 0.99 * whole["components"][name]["q"]


def test_what_was_only_estimated_is_in_no_table_of_effects(model):
    every = ",".join(f"L{layer}H{head}" for layer in range(3) for head in range(8))
    flags = FLAGS | {"denoise": False, "sets": [f"heads={every}"], "by_position": True}
    results = probes.run(model, "addition", screen=TOP, position_of="all", **flags)
    patching, mean = results["probes"]["patching"], results["probes"]["ablation"]["methods"]["mean"]
    measured = {*patching["components"], *mean["components"]}
    assert set(results["attention_against_effect"]["heads"]) <= measured
    assert "sum_of_singles" not in mean["sets"]["heads"]
    assert len({cell.split("@")[0] for cell in patching["by_position"]}) == TOTAL
    column = results.to_dataframe()["patching_carry"]
    assert set(column.dropna().index) == set(patching["components"])


def test_a_screen_that_would_spare_nothing_measures_everything(model):
    results = probes.run(model, "addition", screen=TOTAL - SAMPLE, **FLAGS)
    assert all(len(t["components"]) == TOTAL and "screen" not in t for t in tables(results))


def test_slopes_that_cancel_between_examples_still_rank_high():
    effects = np.array([[0.1, 0.1], [5, -5], [1, 1], [0.2, 0.2], [0, 0]])
    assert by_promise(effects).tolist() == [2, 1, 3, 0, 4]


@given(st.integers(1, 20), st.integers(1, 200), st.data())
def test_the_bound_on_what_was_missed_is_the_exact_one(sampled, unmeasured, data):
    found = data.draw(st.integers(0, sampled))

    def chance_of_finding_so_few(missed):
        large, small = found + missed, sampled + unmeasured - found - missed
        ways = sum(comb(large, k) * comb(small, sampled - k) for k in range(found + 1))
        return ways / comb(sampled + unmeasured, sampled)

    bound = most_missed(found, sampled, unmeasured)
    assert chance_of_finding_so_few(bound) > 0.05 - 1e-9
    assert bound == unmeasured or chance_of_finding_so_few(bound + 1) < 0.05 + 1e-9


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"screen": 0}, "--screen must be"),
        ({"screen": 5, "probes": "diagonal"}, "--screen needs patching or ablation"),
        ({"screen": 5, "metric": lambda logits: logits.argmax(-1).float()}, "has none"),
    ],
)
def test_a_screen_that_cannot_work_is_refused(model, flags, message):
    with pytest.raises(InputError, match=message):
        probes.run(model, "addition", examples=4, **flags)
