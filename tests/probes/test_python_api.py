"""Every command from Python, on models in memory and users' own tasks and metrics."""

import json
from copy import deepcopy
from itertools import product

import numpy as np
import pytest
import torch

import circuits
import probes
from circuits import InputError, Prompt, TextTask
from probes.study.options import AblationOptions
from tests.reports import screen_text
from tests.support import random_transformer


class Copy(TextTask):
    """`a b c =` is answered by its first letter."""

    name, symbols = "copy", (*"abcd", "=")

    def prompt(self, letters):
        return Prompt([*letters, "="], letters[0], sources=[0])

    def pair(self, rng):
        first, other = rng.choice(list("abcd"), 2, replace=False)
        rest = list(rng.choice(list("abcd"), 2))
        return self.prompt([first, *rest]), self.prompt([other, *rest])

    def every_prompt(self):
        return map(self.prompt, product("abcd", repeat=3))


class Echo(Copy):
    """`a b c a` is answered by its first letter, which is also its last."""

    def prompt(self, letters):
        return Prompt([*letters, letters[0]], letters[0])


@pytest.fixture(scope="module")
def copier():
    """Head 1 adds 6 to the first letter's logit, and the MLP 3 to that of the letter it is at."""
    sizes = {"n_layers": 1, "n_heads": 3, "d_model": 16, "d_vocab": 5, "act_fn": "relu"}
    model = random_transformer(
        **sizes, positional_embedding_type="standard", normalization_type=None
    )
    attention, mlp = model.blocks[0].attn, model.blocks[0].mlp
    with torch.no_grad():
        for weight in model.parameters():
            weight.zero_()
        model.W_E[:, :5], model.W_pos[0, 5] = torch.eye(5), 1
        attention.b_Q[1, 0], attention.W_K[1, 5, 0] = 10, 10
        attention.W_V[1, :4, :4], attention.W_O[1, :4, 8:12] = torch.eye(4), torch.eye(4)
        mlp.W_in[:4, :4], mlp.W_out[:4, 8:12] = torch.eye(4), torch.eye(4) / 2
        model.W_U[8:12, :4] = 6 * torch.eye(4)
    return model


@pytest.fixture(scope="module")
def found(copier):
    return probes.find_circuit(copier, Copy(), examples=64, keep_mlps=True)


def test_a_circuit_of_a_model_in_memory(found):
    assert (found["found"], found["kept"]) == (["L0H1"], ["L0MLP"])
    for under in found["by_ablation"].values():
        assert under["alone"]["faithfulness"]["mean"] == pytest.approx(1, abs=1e-4)
        assert under["removed"]["faithfulness"]["mean"] == pytest.approx(0, abs=1e-4)
    assert set(found["by_ablation"]) == {"mean", "corrupt"}
    assert list(found.to_dataframe("edges").query("named")["edge"]) == [
        "embed -> L0H1.V",
        "L0H1 -> logits",
    ]


def test_the_default_search_with_a_users_task_and_metric(copier):
    def tenfold(logits, answer):
        return 10 * logits.gather(1, answer[:, None])[:, 0]

    found = probes.find_circuit(copier, Copy(), examples=64, method="eap-ig", metric=tenfold)
    assert found.circuit == probes.Circuit("embed -> L0H1.V @ source, L0H1 -> logits @ last")
    assert found["ablations"] == ["corrupt", "scrambled", "mean"]
    under = found["by_ablation"]["corrupt"]
    gained = under["alone"]["metric"]["mean"] - under["nothing"]["metric"]["mean"]
    assert gained == pytest.approx(60, abs=1e-3)


def test_removing_a_circuit_leaves_what_was_only_kept(copier):
    results = probes.find_circuit(copier, Echo(), examples=64, keep_mlps=True, ablation="zero")
    assert (results["found"], results["kept"]) == (["L0H1"], ["L0MLP"])
    assert results["removed"]["faithfulness"]["mean"] == pytest.approx(3 / (6 + 3), abs=1e-4)


def test_an_accuracy_that_needs_no_component_is_warned_of(copier):
    model = deepcopy(copier)
    with torch.no_grad():
        model.W_U[:4, :4] = torch.eye(4)  # the embedding alone now gives the last letter

    results = probes.run(model, Echo(), probes="ablation", examples=32, ablation="zero")
    assert results["probes"]["ablation"]["methods"]["zero"]["accuracy_with_everything_ablated"][
        "mean"
    ] == pytest.approx(1)
    assert "everything ablated" in " ".join(screen_text(results).split())


def test_verifying_a_model_and_a_circuit_on_every_prompt(copier, found, tmp_path):
    checked = probes.verify_model(copier, Copy(), circuit=found)
    assert (checked["states"], checked["wrong"], checked["exhaustive"]) == (64, 0, True)
    # Without its head every logit is 0, so the model always answers the first symbol.
    (tmp_path / "circuit.json").write_text(json.dumps({"circuit": ["L0H0"], "ablation": "zero"}))
    assert probes.verify_model(copier, Copy(), circuit=tmp_path / "circuit.json")["wrong"] == 48


def test_a_users_metric(copier):
    def scan(metric):
        return probes.run(copier, Copy(), probes="patching", examples=16, metric=metric)

    results = scan(lambda logits, answer: 10 * logits.gather(1, answer[:, None])[:, 0])
    assert results["probes"]["patching"]["components"]["L0H1"]["mean"] == pytest.approx(60)
    assert results["behaviour"]["pairs"]["given"]["threshold"] == pytest.approx(3)
    with pytest.raises(InputError, match="one number for each"):
        scan(lambda logits: logits.sum())


def test_named_components_under_the_other_metrics(copier):
    results = probes.run(copier, Copy(), probes="patching", examples=16, compare_metrics=True)
    sure, unsure = np.exp(6) / (np.exp(6) + 4), 1 / (np.exp(6) + 4)
    by_hand = {"logprob": 6, "prob-diff": 2 * (sure - unsure), "kl": 6 * (sure - unsure)}
    table = results.to_dataframe("other_metrics").set_index("metric")
    assert table["mean"].to_dict() == pytest.approx(by_hand, abs=1e-4)
    assert table["holds"].all()


@pytest.mark.slow
def test_every_result_saves_and_loads(copier, found, tmp_path):
    scanned = probes.run(copier, Copy(), probes="patching", examples=16, by_position=True)
    for results in (scanned, found, probes.verify_model(copier, Copy())):
        results.save(tmp_path / results.kind)
        loaded = probes.Results.load(tmp_path / results.kind)
        assert dict(loaded) == dict(results) and loaded.tables == results.tables
        assert all(len(loaded.to_dataframe(name)) for name in loaded.tables)
    assert scanned.to_dataframe("positions").query("named")["distance"].dropna().tolist() == [0]


def test_the_terminal_gives_effects_by_position(copier):
    results = probes.run(copier, Copy(), probes="patching", examples=32, by_position=True)
    assert "where L0H1: 12.00 at the last token (“=”)" in screen_text(results)


def test_one_call_shows_a_head_on_a_typed_prompt(tiny_folder):
    model = circuits.load_model(tiny_folder)
    viewer = probes.show_attention(model, "a <b> c", "L1H0", bos=False)
    _, cache = model.run_with_cache(model.to_tokens("a <b> c", prepend_bos=False))
    np.testing.assert_allclose(viewer.patterns["L1H0"], cache["pattern", 1][0, 0], atol=1e-3)
    assert "".join(viewer.tokens) == "a <b> c"
    with pytest.raises(InputError, match="no L9H0"):
        probes.show_attention(model, "a", "L9H0")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"metric": ["kl"]}, "one metric's name"),
        ({"metric": torch.sum}, "wrap the metric sum"),
        ({"task": None, "pairs": 5}, "a list of dictionaries"),
        ({"task": None, "pairs": {"clean": ["a"]}}, "a list of dictionaries"),
        ({"no_control": "false"}, "true or false"),
        ({"out": "folder"}, "Call save"),
    ],
)
def test_a_wrong_keyword_is_refused_rather_than_ignored(copier, keywords, message):
    with pytest.raises(InputError, match=message):
        probes.run(copier, **{"task": Copy()} | keywords)


@pytest.mark.parametrize(
    "sets",
    [
        "a=L0H0,L0H1 the rest=L0MLP",
        ["a=L0H0, L0H1", "the rest=L0MLP"],
        {"a": ["L0H0", "L0H1"], "the rest": "L0MLP"},
    ],
)
def test_sets_mean_the_same_however_they_are_written(sets):
    found = AblationOptions(sets=sets).named_sets()
    names = {name: [member.name for member in members] for name, members in found.items()}
    assert names == {"a": ["L0H0", "L0H1"], "the rest": ["L0MLP"]}


def test_conditions_keep_their_names_and_their_mirrored_pairs(tiny_folder, tmp_path):
    def row(first, second, condition):
        prompts = {"clean": f"x {first} y", "corrupt": f"x {second} y", "level": condition}
        return prompts | {"answer": f" {first}", "wrong_answer": f" {second}"}

    rows = [row("a", "b", "low"), row("b", "a", "high"), row("c", "d", "mean")]
    results = probes.run(
        tiny_folder, pairs=rows, group_by="level", probes="patching", control=False
    )
    (tmp_path / "results.json").write_text(json.dumps(dict(results)))
    table = probes.Results.load(tmp_path).to_dataframe("per_example")
    assert list(table.query("component == 'L0H0'")["condition"]) == ["high + low", "mean"]
    assert "too few examples to compare “high” with “low”" in screen_text(results)


def test_loading_what_is_not_results_says_what_it_is(tiny_folder, tmp_path):
    with pytest.raises(InputError, match="holds a model"):
        probes.Results.load(tiny_folder)
    (tmp_path / "circuit.json").write_text(json.dumps({"format": 1, "circuit": ["L0H1"]}))
    with pytest.raises(InputError, match="does not hold the results"):
        probes.Results.load(tmp_path / "circuit.json")
