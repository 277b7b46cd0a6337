"""What the shipped models do, and what the probes find in them."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from transformer_lens import patching

import circuits
from circuits.models.loading.by_name import load_subject
from circuits.tasks.dyck import Brackets
from probes import verify_model
from tests.support import rng, scan

pytestmark = pytest.mark.slow

ARTIFACTS = Path(__file__).parents[3] / "artifacts"


@pytest.fixture(scope="module")
def results():
    return {
        "counter": scan(load_subject("counter"), examples=64, table_prompts=3072),
        "parity": scan(load_subject("parity"), examples=32, digits=40),
    }


@pytest.mark.parametrize(("name", "states"), [("counter", 2**20), ("parity", 100_000)])
def test_each_comes_with_its_record(name, states):
    config, verified = (
        json.loads((ARTIFACTS / name / file).read_text())
        for file in ("config.json", "verification.json")
    )
    last = json.loads((ARTIFACTS / name / "metrics.jsonl").read_text().splitlines()[-1])
    assert config["command"] == f"python -m trainers.train --task {name} --out runs/{name}"
    assert (verified["states"], verified["wrong"]) == (states, 0)
    assert verified["run"]["revision"] == load_subject(name).revision == f"step {last['step']}"


@torch.no_grad()
def test_the_counter_is_right_where_counters_go_wrong():
    """Through the model's own forward pass: states near all zeros or all ones, and random ones."""
    rare = [n for n in range(2**20) if not 3 < n.bit_count() < 17]
    states = rare + rng().integers(2**20, size=1000).tolist()
    tokens = torch.tensor([[*map(int, f"{n:020b}2{(n + 1) % 2**20:020b}")] for n in states])
    model = circuits.load_model("counter")
    for rows in tokens.split(256):
        assert torch.equal(model(rows)[:, 20:-1].argmax(-1), rows[:, 21:])


@torch.no_grad()
def test_parity_is_right_at_short_and_long_lengths():
    model = circuits.load_model("parity")
    for length in (1, 2, 50, 249):
        digits = rng(length).integers(1, 10, size=(20, length))
        tokens = torch.tensor([[12, 13, 12, 14, *(row + 2), 13, 12, 15] for row in digits])
        assert model(tokens)[:, -1].argmax(-1).tolist() == (digits[:, -1] % 2 == 0).tolist()


def test_findings_in_the_counter(results):
    found = {key: set(names) for key, names in results["counter"]["named"].items()}
    assert found["diagonal/sources"] == {"L0H0"}
    assert found["patching/carry/noising"] == {"L0H2", "L0MLP", "L1H0", "L1MLP"}
    assert found["patching/bit/noising"] == {"L0H0", "L0MLP", "L1H0", "L1MLP"}
    assert found["ablation/mean"] >= {"L0H0", "L0H2", "L0MLP", "L1H0", "L1MLP"}
    assert found["truth_table/computes"] == set()
    first = results["counter"]["probes"]["truth_table"]["mlps"]["L0MLP"]
    assert set(first["readable"]) == {"bit AND carry", "bit AND NOT carry"}


def test_findings_in_parity(results):
    probes = results["parity"]["probes"]
    assert probes["diagonal"]["named"][0] == "L0H2"
    assert probes["patching"]["named"] == ["L0H2", "L0MLP"]
    assert probes["ablation"]["named"] == ["L0H2"]
    assert {mlp["role"] for mlp in probes["truth_table"]["mlps"].values()} == {"receives"}


@pytest.mark.parametrize("name", ["counter", "parity"])
def test_predictions_follow_the_edits(results, name):
    families = results[name]["probes"]["counterfactuals"]["families"]
    assert [family["change_rate"]["mean"] for family in families.values()] == [0, 0, 1, 0]


@pytest.mark.parametrize("name", ["counter", "parity"])
def test_patching_equals_transformer_lens(results, name):
    model, pair = circuits.load_model(name), next(iter(results[name]["data"]["pairs"].values()))[0]
    clean, corrupt = torch.tensor([pair["tokens"]]), torch.tensor([pair["corrupt_tokens"]])

    def margin(logits):
        return (logits[0, -1, pair["answers"][0]] - logits[0, -1, pair["rivals"][0]]).detach()

    cache = model.run_with_cache(corrupt)[1]
    patched = patching.get_act_patch_attn_head_out_all_pos(model, clean, cache, margin)
    effects = results[name]["probes"]["patching"]["components"]
    found = [effect["per_example"][0] for key, effect in effects.items() if "H" in key]
    np.testing.assert_allclose(found, (margin(model(clean)) - patched).flatten(), atol=1e-3)


def test_dycks_record_and_circuit_against_its_own_forward_pass():
    model, task, wrong = circuits.load_model("dyck"), Brackets(3, 4, 9), 0
    symbols = "()[]{}#"
    examples = [
        [symbols.index(piece.strip()) for piece in (*prompt.pieces, prompt.answer)]
        for prompt in task.every_prompt()
    ]
    for length in set(map(len, examples)):
        rows = torch.tensor([row for row in examples if len(row) == length])
        with torch.no_grad():
            wrong += int((model(rows[:, :-1])[:, -1].argmax(-1) != rows[:, -1]).sum())
    stored = json.loads((ARTIFACTS / "dyck" / "verification.json").read_text())
    assert (stored["states"], stored["wrong"]) == (len(examples), wrong)
    sample, circuit = {"max_states": 1, "samples": 4000}, ARTIFACTS / "dyck" / "circuit.json"
    alone, whole = verify_model("dyck", circuit=circuit, **sample), verify_model("dyck", **sample)
    assert alone["wrong"] <= whole["wrong"] < 40
