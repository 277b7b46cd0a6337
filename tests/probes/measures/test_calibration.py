"""Every probe on the hand-built counter, whose answer is known."""

import pytest

from circuits.models.loading.by_name import built_subject
from circuits.models.small.built_counter import build_counter
from probes.measures.findings import ATTENDS_ONLY, CAUSAL_ONLY
from probes.report import findings
from tests.reports import typed
from tests.support import scan

EVERYTHING = {"denoise": True, "ablation": "mean,resample,zero"}


@pytest.fixture(scope="module")
def results():
    sets = ("decoys=L0H2,L0H3,L1H1,L1H2,L1H3", "both=L0H0,L1H0")
    return scan(built_subject(8), examples=64, residual=True, sets=sets, **EVERYTHING)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bits", "scramble", "flags"),
    [
        (2, None, {}),
        (3, 1, {}),
        (7, 2, {"examples": 256}),
        (8, 3, {"engine": "plain"}),
        (12, 4, {"target_bit": 1}),
        (12, 5, {"target_bit": 11}),
        (20, None, {}),
        (20, 6, {}),
        (32, 7, {}),
    ],
)
def test_the_probes_name_exactly_the_declared_sets(bits, scramble, flags):
    subject = built_subject(bits, scramble)
    found = scan(subject, **{"examples": 64, **EVERYTHING, **flags})["named"]
    expected = {k: x for k, x in subject.expected.items() if not k.startswith(("circuit", "edges"))}
    assert len(expected) == (11 if bits >= 7 else 9)
    assert {setting: set(found[setting]) for setting in expected} == expected


def test_too_few_states_are_inconclusive_rather_than_no_gate():
    results = scan(built_subject(4), probes="truth_table")
    assert findings.gate_sentence(typed(results)).startswith("Inconclusive")


def test_scrambling_moves_the_heads_and_the_basis():
    plain, scrambled = build_counter(8), build_counter(8, 3)
    assert plain.heads != scrambled.heads
    assert (scrambled.model.W_E != 0).all()


def test_a_changed_circuit_fails_calibration():
    subject = built_subject(8)
    subject.model.blocks[1].attn.W_O.data[0] = 0  # cut the carry head's output
    assert not scan(subject, examples=32, probes="ablation")["calibration"]["passed"]


def test_patching_moves_the_whole_gap_or_none_of_it(results):
    assert results["behaviour"]["accuracy"]["mean"] == 1
    assert results["behaviour"]["pairs"]["carry"]["gap"]["mean"] == pytest.approx(20)
    for name, effect in results["probes"]["patching"]["components"].items():
        share = float(name in ("L0MLP", "L1H0", "L1MLP"))
        assert effect["per_example"] == pytest.approx([20 * share] * 64, abs=1e-3)
        assert effect["normalised"]["mean"] == pytest.approx(share, abs=1e-4)


def test_residual_patching_follows_the_bit_from_its_source_to_the_query(results):
    families = results["probes"]["patching"]["families"]
    assert set(families["bit"]["noising"]["residual"]["named"]) == {"L0@8", "L1@0"}
    assert set(families["carry"]["denoising"]["residual"]["named"]) == {"L0@4", "L1@4"}


def test_the_default_offset_finds_the_lookup_head_and_the_papers_misses_it(results):
    diagonal = results["probes"]["diagonal"]
    assert diagonal["components"]["L0H0"]["mean"] == pytest.approx(1)
    assert diagonal["s_diag"]["offset"] == 8
    assert diagonal["s_diag"]["components"]["L0H0"]["mean"] == pytest.approx(9 / 17)
    profiles = diagonal["offset_profile"]
    assert profiles["all_queries"]["components"]["L0H0"][9] == pytest.approx(0, abs=1e-6)
    assert profiles["scored_queries"]["components"]["L0H3"][1] == pytest.approx(1)
    assert diagonal["uniform"]["mean"] == pytest.approx(sum(1 / k for k in range(9, 17)) / 8)


def test_disagreements_are_flagged(results):
    heads = results["attention_against_effect"]["heads"]
    flags = {name: head["flag"] for name, head in heads.items() if head["flag"]}
    assert flags == {"L0H2": ATTENDS_ONLY, "L0H1": CAUSAL_ONLY, "L1H0": CAUSAL_ONLY}


def test_zero_ablation_by_hand(results):
    """Without the gate, or without both its inputs, the model always says 0."""
    zero = results["probes"]["ablation"]["methods"]["zero"]
    answers = [example["answers"] for example in results["data"]["examples"]]
    for found in (zero["components"]["L1MLP"], zero["sets"]["both"]):
        assert found["per_example"] == pytest.approx([20 * sum(a) / 8 for a in answers], abs=1e-3)
        assert found["accuracy"]["mean"] == sum(not any(a) for a in answers) / 64
    assert zero["sets"]["decoys"]["mean"] == 0
    assert zero["sets"]["both"]["sum_of_singles"]["low"] > zero["sets"]["both"]["high"]


def test_the_gate_mlp_can_be_replaced_by_its_table(results):
    marker, gate = results["probes"]["truth_table"]["mlps"].values()
    assert (marker["gate"], marker["receives"]) == (None, ["bit"])
    assert (gate["gate"], gate["role"]) == ("bit XOR carry", "computes")
    assert gate["table"] == pytest.approx([-0.5, 0.5, 0.5, -0.5], abs=1e-4)
    assert gate["causal"]["table"]["accuracy"]["mean"] == 1
    assert gate["causal"]["mean"]["accuracy"]["mean"] == 0.5
    assert gate["causal"]["survives"]["mean"] == pytest.approx(1)


@pytest.mark.parametrize("carries", [True, False])
def test_counterfactuals_tell_a_counter_from_a_copier(carries):
    subject = built_subject(8)
    subject.model.blocks[1].attn.W_O.data[0] *= carries
    found = scan(subject, examples=32, probes="counterfactuals")["probes"]["counterfactuals"]
    for name, family in found["families"].items():
        expected = carries and name == "last_digit_opposite"
        assert family["change_rate"]["mean"] == expected
        assert family["change_rate_given_correct_base"]["mean"] == expected
    by_digit = found["sweep"]["by_last_digit"]
    assert (by_digit["0"]["mean"], by_digit["1"]["mean"]) == (1, carries)
