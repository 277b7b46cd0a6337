"""Real GPT-2, pythia-70m and a grouped-query model, against plain Hugging Face hooks."""

import csv

import pytest
import torch
from transformers import AutoModelForCausalLM

import probes
from circuits import ARTIFACTS

pytestmark = pytest.mark.pretrained

# Wang et al. (2023), Interpretability in the Wild, with the backup name movers.
PUBLISHED = """9.9 9.6 10.0 10.7 11.10 7.3 7.9 8.6 8.10 5.5 5.8 5.9 6.9 0.1 0.10 3.0 2.2 4.11
9.0 9.7 10.1 10.2 10.6 10.10 11.2 11.9"""
OUTPUTS = {
    "openai-community/gpt2": "transformer.h.{}.attn.c_proj",
    "EleutherAI/pythia-70m": "gpt_neox.layers.{}.attention.dense",
    "HuggingFaceTB/SmolLM2-135M": "model.layers.{}.self_attn.o_proj",
}


def example_rows(count):
    with (ARTIFACTS / "ioi.csv").open() as file:
        return list(csv.DictReader(file))[:count]


@torch.no_grad()
def hugging_face_effects(name, row, layers):
    """Each head of these layers, patched in a row of its own."""
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    heads, found = model.config.num_attention_heads, {}

    def margins(tokens, copies=1):
        logits = model(torch.tensor([tokens] * copies), logits_to_keep=1).logits[:, -1]
        return logits[:, row["answers"][0]] - logits[:, row["rivals"][0]]

    intact, donors = margins(row["tokens"]), []

    def patch(module, inputs):
        mine = torch.eye(heads).repeat_interleave(inputs[0].shape[-1] // heads, 1).bool()
        return torch.where(mine[:, None], donors[-1], inputs[0])

    for layer in layers:
        output = model.get_submodule(OUTPUTS[name].format(layer))
        with output.register_forward_pre_hook(lambda module, inputs: donors.append(inputs[0])):
            margins(row["corrupt_tokens"])
        with output.register_forward_pre_hook(patch):
            effects = intact - margins(row["tokens"], heads)
        found |= {f"L{layer}H{head}": float(effect) for head, effect in enumerate(effects)}
    return found


def assert_agrees(name, results, row, layers):
    expected = hugging_face_effects(name, results["data"]["pairs"]["given"][row], layers)
    table = results["probes"]["patching"]["components"]
    found = {head: table[head]["per_example"][row] for head in expected}
    assert found == pytest.approx(expected, abs=0.01)
    assert max(map(abs, expected.values())) > 0.05


def test_gpt2_has_the_published_circuit_and_hugging_faces_effects():
    name = "openai-community/gpt2"
    results = probes.run(name, pairs=example_rows(12), probes="patching", control=False)
    assert results["run"]["bos"] is True
    assert results["behaviour"]["pairwise_accuracy"]["mean"] == 1
    heads = results.to_dataframe().query("kind == 'head'")["patching_given"].abs().nlargest(12)
    published = {"L{}H{}".format(*head.split(".")) for head in PUBLISHED.split()}
    assert len(published & set(heads.index)) >= 10
    assert_agrees(name, results, 3, range(12))


@pytest.mark.parametrize(
    ("name", "layers"),
    [("EleutherAI/pythia-70m", range(6)), ("HuggingFaceTB/SmolLM2-135M", [3, 23])],
)
def test_other_families(name, layers):
    results = probes.run(name, pairs=example_rows(1), probes="patching", control=False)
    assert results["run"]["engine"] == "fast"
    assert_agrees(name, results, 0, layers)
