"""Probe regression tests on the real Pythia-160M. References come from plain Hugging Face code."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from circuits.models.loading.by_name import load_subject
from probes import run
from probes.engine import make_engine
from probes.measures.truth_table.design import balanced_design
from probes.study.study import Study
from tests.reports import headline

pytestmark = pytest.mark.pretrained

# Logits are near 800, where fp32 steps by 6e-5 and rounding builds up over twelve layers.
LOGITS = 0.01
COMPONENTS = [(0, 2), (2, 6), (7, 9), (8, 5), (11, 3), (0, None), (9, None)]


@pytest.fixture(scope="module")
def scanned():
    subject = load_subject("pythia-160m")
    results = run(subject, examples=2, ablation="mean,zero", table_prompts=32, bases=6)
    return Study.posed(make_engine(subject.model), subject.pose(), seed=0, count=2), results


@pytest.fixture(scope="module")
def results(scanned):
    return scanned[1]


@pytest.fixture(scope="module")
def original():
    model = AutoModelForCausalLM.from_pretrained(
        "EleutherAI/pythia-160m", dtype=torch.float32, attn_implementation="eager"
    )
    return model.eval().requires_grad_(False)


def name_of(layer, head):
    return f"L{layer}MLP" if head is None else f"L{layer}H{head}"


@contextmanager
def tapped(model, layer, head, value=None):
    """Record a head's or an MLP's output and, given a value, overwrite it."""
    block, seen = model.gpt_neox.layers[layer], []

    def visit(output):
        part = output if head is None else output[..., 64 * head : 64 * (head + 1)]
        seen.append(part.clone())
        if value is not None:
            part[:] = value

    if head is None:
        handle = block.mlp.register_forward_hook(lambda module, args, output: visit(output))
    else:
        handle = block.attention.dense.register_forward_pre_hook(
            lambda module, args: visit(args[0])
        )
    with handle:
        yield seen


def column(rows, key):
    return torch.tensor([row[key] for row in rows])


def margins(model, rows):
    tokens = column(rows, "tokens")
    logits = model(tokens, logits_to_keep=4).logits
    at = torch.arange(len(rows))[:, None], column(rows, "queries") - tokens.shape[1]
    return (logits[*at, column(rows, "answers")] - logits[*at, column(rows, "rivals")]).mean(1)


@pytest.fixture(scope="module")
def intact(results, original):
    """The margins of the examples and of the carry pairs."""
    data = results["data"]
    return margins(original, data["examples"]), margins(original, data["pairs"]["carry"])


def test_behaviour_comes_first(results, original):
    rows = results["data"]["examples"]
    predicted = original(column(rows, "tokens")).logits[:, -4:-1].argmax(-1)
    right = predicted == column(rows, "tokens")[:, -3:]
    assert results["behaviour"]["accuracy"]["mean"] == right.all(1).float().mean() == 0
    assert results["behaviour"]["token_accuracy"]["mean"] == pytest.approx(right.float().mean())
    assert headline(results).startswith("pythia-160m does not solve the addition task")
    assert (results["run"]["dtype"], results["run"]["bos"]) == ("float32", False)
    assert not any("skipped" in probe for probe in results["probes"].values())


def test_attention_of_every_head(results, original):
    tokens = column(results["data"]["examples"], "tokens")
    attention = torch.cat(original(tokens, output_attentions=True).attentions, 1)
    # In "a a a + b b b = c c c", the query before each c is 7 and 3 tokens after its sources.
    sources = sum(attention[..., q, q - back] for q in (-4, -3, -2) for back in (7, 3)) / 3
    diagonal = results["probes"]["diagonal"]
    for table, expected in (
        (diagonal["components"], sources),
        (diagonal["first_token"], attention[..., -4:-1, 0].mean(-1)),
        (diagonal["s_diag"]["components"], attention.diagonal(-3, 2, 3).sum(-1) / tokens.shape[1]),
    ):
        assert [e["mean"] for e in table.values()] == pytest.approx(expected.mean(0), abs=5e-3)
    assert "L8H5" in diagonal["sinks"]


@pytest.mark.parametrize(("layer", "head"), COMPONENTS)
def test_patching(results, original, intact, layer, head):
    rows = results["data"]["pairs"]["carry"]
    with tapped(original, layer, head) as seen:
        original.gpt_neox(column(rows, "corrupt_tokens"))
    with tapped(original, layer, head, seen[0]):
        patched = margins(original, rows)
    found = results["probes"]["patching"]["components"][name_of(layer, head)]["per_example"]
    np.testing.assert_allclose(found, intact[1] - patched, atol=LOGITS)


@pytest.mark.parametrize(("layer", "head"), COMPONENTS)
def test_zero_ablation(results, original, intact, layer, head):
    rows = results["data"]["examples"]
    with tapped(original, layer, head, 0):
        ablated = margins(original, rows)
    found = results["probes"]["ablation"]["methods"]["zero"]["components"][name_of(layer, head)]
    np.testing.assert_allclose(found["per_example"], intact[0] - ablated, atol=LOGITS)


def test_mean_ablation(scanned, original, intact):
    (study, results), rows = scanned, scanned[1]["data"]["examples"]
    references = study.task.references(study.examples * 64, study.rng("ablation/mean"))
    assert len(references) == results["probes"]["ablation"]["methods"]["mean"]["references"]
    with tapped(original, 0, None) as mlp, tapped(original, 1, 6) as head:
        block = original.gpt_neox.layers
        original.gpt_neox.layers = block[:2]  # the layers above are not needed for these means
        try:
            original.gpt_neox(torch.tensor([reference.tokens for reference in references]))
        finally:
            original.gpt_neox.layers = block
    for component, seen in (((0, None), mlp), ((1, 6), head)):
        with tapped(original, *component, seen[0].mean(0)):
            ablated = margins(original, rows)
        found = results["probes"]["ablation"]["components"][name_of(*component)]["per_example"]
        np.testing.assert_allclose(found, intact[0] - ablated, atol=LOGITS)


def test_neuron_tables(scanned, original):
    (study, results), random = scanned, scanned[0].rng("truth_table")
    design = balanced_design(
        study.task.table_examples(32, random), study.task.variable_values, random
    )
    seen, activation = [], original.gpt_neox.layers[5].mlp.dense_4h_to_h
    with activation.register_forward_pre_hook(lambda module, args: seen.append(args[0][:, -1])):
        original.gpt_neox(torch.tensor([example.tokens for example in design.fit]))
    expected = torch.stack([seen[0][design.cells == cell].mean(0) for cell in range(4)])
    found = np.array(results["probes"]["truth_table"]["neurons"]["all"]["table"])
    assert found.shape == (4, 36_864)
    np.testing.assert_allclose(found[:, 5 * 3072 : 6 * 3072], expected, atol=2e-3)


def test_counterfactuals(scanned, original):
    study, results = scanned
    for name, family in study.task.counterfactuals(
        6, study.rng("counterfactuals")
    ).families.items():
        base, edited = (
            original(torch.tensor([e.tokens for e in group]), logits_to_keep=1).logits[:, 0].topk(2)
            for group in (family.bases, family.edited)
        )
        changed = base.indices[:, 0] != edited.indices[:, 0]
        # Where the top two tokens tie to within rounding, either may come first.
        tied = (base.values.diff()[:, 0] > -LOGITS) | (edited.values.diff()[:, 0] > -LOGITS)
        found = results["probes"]["counterfactuals"]["families"][name]["change_rate"]["mean"]
        assert tied.sum() <= 3
        assert (changed & ~tied).sum() <= round(6 * found) <= (changed | tied).sum()


def test_the_positive_control_finds_the_induction_heads(results, original):
    run = torch.tensor(np.random.default_rng(0).integers(1000, 20_000, (8, 25)))
    attention = torch.cat(original(run.repeat(1, 2), output_attentions=True).attentions, 1)
    scores = attention.diagonal(-24, 2, 3)[..., 1:-1].mean((0, 2))
    expected = {name_of(*divmod(i, 12)) for i in scores.topk(2).indices.tolist()}
    assert expected == {"L4H6", "L8H2"} <= set(results["control"]["heads"])
    assert results["control"]["passed"]
    patched = results["control"]["patching"]
    assert patched["top_heads"]["low"] > patched["random_heads"]["high"]
