"""Pairs and the Python API on a tiny checkpoint. References come from plain Hugging Face code."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from pandas import DataFrame
from transformer_lens.model_bridge import TransformerBridge
from transformers import AutoModelForCausalLM, AutoTokenizer

import circuits
import probes
from circuits.models.loading import hub
from circuits.pairs import audit, spacing
from probes import scan


def pair(clean, corrupt, answer=" a", wrong=" b"):
    return {"clean": clean, "corrupt": corrupt, "answer": answer, "wrong_answer": wrong}


RAGGED = [
    pair("x 1 y", "x 2 y"),
    pair("one two 3 four", "one two 4 four", " cat", " d"),
    pair("p 5", "q 5", [" a", " c"], [" b", " d", " e"]),
    pair("a longer one 7 is", "a longer one 8 is", [" a", " dog"], [" bird", " c"]),
]


@pytest.fixture(scope="module")
def model(tiny_folder):
    return circuits.load_model(tiny_folder)


def effects(results):
    return np.array(
        [x["per_example"] for x in results["probes"]["patching"]["components"].values()]
    )


@pytest.mark.parametrize("engine", ["fast", "plain"])
@torch.no_grad()
def test_ragged_rows_sets_and_long_answers_score_as_each_would_alone(engine, model, tiny_folder):
    original = AutoModelForCausalLM.from_pretrained(tiny_folder)
    ids, mlp = AutoTokenizer.from_pretrained(tiny_folder).encode, original.gpt_neox.layers[0].mlp

    def margin(row, donor=None):
        prompt = ids(row["clean"])

        def patch(module, inputs, output):
            if donor is not None:
                output[:, : len(prompt)] = donor

        def side(answers):
            totals = []
            for answer in map(ids, [answers] if isinstance(answers, str) else answers):
                with mlp.register_forward_hook(patch):
                    logits = original(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 :]
                totals.append(logits.log_softmax(-1)[range(len(answer)), answer].sum())
            return torch.stack(totals).logsumexp(0)

        return float(side(row["answer"]) - side(row["wrong_answer"]))

    expected, donors = [], []
    for row in RAGGED:
        with mlp.register_forward_hook(lambda module, inputs, output: donors.append(output)):
            original(torch.tensor([ids(row["corrupt"])]))
        expected.append(margin(row) - margin(row, donors[-1]))
    results = probes.run(model, pairs=RAGGED, probes="patching", bos=False, engine=engine)
    found = results["probes"]["patching"]["components"]["L0MLP"]["per_example"]
    np.testing.assert_allclose(found, expected, atol=1e-4)
    preferred = np.mean([margin(row) > 0 for row in RAGGED])
    assert results["behaviour"]["pairwise_accuracy"]["mean"] == preferred


def test_the_audit_accounts_for_every_row(model):
    rows = [
        pair("x 1", "x 2"),
        pair("x 1", "x 2"),
        pair("x 3", "x 3"),
        pair("x 4", "x 44"),
        pair("x 5", "x 6", "a", "b"),
        pair("x 7 ", "x 8 ", "a", "b"),
        pair("x 9", "x 0", " a", " a"),
        pair("y 1", ""),
        pair("x 1", "x 2", " c", " d"),
    ]
    results = probes.run(model, pairs=rows, probes="diagonal")
    found = results["audit"]
    assert found["dropped"] == {
        audit.DUPLICATE: [2],
        audit.IDENTICAL: [3],
        audit.UNEQUAL: [4],
        audit.OVERLAP: [7],
        audit.EMPTY: [8],
    }
    assert found["adjusted"] == {
        spacing.SPACE_ADDED: [5],
        spacing.SPACE_MOVED: [6],
        audit.GROUPED: [9],
    }
    assert found["scanned_rows"] == [[1, 9], [5], [6]]
    assert results["behaviour"]["examples"] == 3
    assert "offset_profile" in results["probes"]["diagonal"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (["x 1", " x 2", "  a", " b "], ["x 1", "x 2", " a", " b"]),
        (["x 1 ", " x 2 ", " a ", " b"], ["x 1", "x 2", " a", " b"]),
        (["1 + 1 =", "1 + 2 =", "2", "3"], ["1 + 1 =", "1 + 2 =", " 2", " 3"]),
        (['say "a"', 'say "b"', "a", "b"], ['say "a"', 'say "b"', " a", " b"]),
        (['say "', 'cry "', "a", "b"], ['say "', 'cry "', "a", "b"]),
        (["in 13", "in 14", "52", "st"], ["in 13", "in 14", "52", "st"]),
    ],
)
def test_spaces_typed_by_accident(typed, meant):
    prompts, at_start = spacing.started_alike(typed[:2])
    prompts, ((right,), (wrong,)), changes = spacing.tidy(prompts, [typed[2:3], typed[3:]])
    assert [*prompts, right, wrong] == meant
    assert bool(at_start + changes) == (typed != meant)


def test_a_pair_and_its_mirror_image_are_one_observation(model):
    rows = [pair(f"x {i} y", f"x {i + 5} y") for i in range(4)]
    mirrors = [pair(row["corrupt"], row["clean"], " b", " a") for row in rows]
    one, other, both = (probes.run(model, pairs=each) for each in (rows, mirrors, rows + mirrors))
    assert both["audit"]["adjusted"] == {audit.MIRRORED: [5, 6, 7, 8]}
    assert both["behaviour"]["examples"] == both["behaviour"]["pairwise_accuracy"]["n"] == 4
    np.testing.assert_allclose(effects(both), (effects(one) + effects(other)) / 2, atol=1e-4)
    gaps = [found["behaviour"]["pairs"]["given"]["gap"]["low"] for found in (one, both)]
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-4)


def test_what_a_notebook_passes(model):
    frame = DataFrame(RAGGED[2:]).map(lambda x: np.array(x) if isinstance(x, list) else x)
    options = {"probes": ["ablation"], "ablation": ["zero"], "sets": "both=L0H0,L0H1"}
    found = probes.run(model, pairs=frame, seed=np.int64(1), **options)
    assert found == probes.run(model, pairs=RAGGED[2:], seed=1, **options)
    with pytest.raises(circuits.InputError, match="Did you mean 'plain'"):
        probes.run(model, pairs=RAGGED, engine="Plain")


@pytest.mark.parametrize("name", ["ln_final.hook_normalized", "blocks.0.hook_mlp_out", "module"])
@torch.no_grad()
def test_the_users_own_changes_stay_in_force(name, tiny_folder):
    model, rows = circuits.load_model(tiny_folder), [RAGGED[0], pair("x x x 1 y", "x x x 2 y")]
    if name == "module":
        model.blocks[0].hook_mlp_out = torch.nn.Tanh()
    else:
        model.add_hook(name, lambda x, hook: torch.cat([x[:, :-1], -x[:, -1:]], 1))
    sides = [model.to_single_token(text) for text in (" b", " a")]
    alone = [float(model(row["clean"], prepend_bos=False)[0, -1, sides].diff()) for row in rows]
    found = probes.run(model, pairs=rows, probes="diagonal", bos=False)["behaviour"]
    assert found["logit_difference"]["mean"] == pytest.approx(np.mean(alone), abs=1e-4)
    patched = probes.run(model, pairs=rows, probes="patching", control=False)["probes"]["patching"]
    assert ("never calls blocks.0.hook_mlp_out" in patched.get("skipped", "")) == (name == "module")


def test_token_ids_need_their_tokenizer(model, tiny_folder):
    right, wrong = AutoTokenizer.from_pretrained(tiny_folder).encode(" a b")
    rows = [{"clean": "x 1", "corrupt": "x 2", "correctIdx": right, "incorrectIdx": wrong}]
    with pytest.raises(circuits.InputError, match="--answer-tokenizer"):
        probes.run(model, pairs=rows)
    found = probes.run(model, pairs=rows, probes="diagonal", answer_tokenizer=str(tiny_folder))
    assert found["audit"]["decoded"] == [{"row": 1, "answers": [[" a"]], "wrong_answers": [[" b"]]}]


@pytest.mark.slow
def test_the_command_keeps_prompt_text_inert(tiny_folder, tmp_path, capsys):
    rows = [pair(f"=cmd|\x1b[2J[red]<b> {i}", f"=cmd|\x1b[2J[red]<b> {i + 1}") for i in range(3)]
    (tmp_path / "p.json").write_text(json.dumps([*rows, rows[0]]))
    flags = [
        "--model",
        str(tiny_folder),
        "--pairs",
        str(tmp_path / "p.json"),
        "--out",
        str(tmp_path),
    ]
    assert scan.main(flags) == 0
    shown = capsys.readouterr().out
    assert "\x1b" not in shown
    assert "[red]<b>" in shown
    assert "dropped 1: an exact duplicate (row 4)" in shown
    assert "cmd" not in (tmp_path / "components.csv").read_text()


@pytest.mark.slow
def test_results_convert_save_load_and_display(model, tmp_path):
    results = probes.run(model, pairs=RAGGED)
    frame, table = results.to_dataframe(), results["probes"]["patching"]["components"]
    assert frame["patching_given"].to_dict() == {name: x["mean"] for name, x in table.items()}
    results.save(tmp_path)
    assert probes.Results.load(tmp_path) == results
    assert "default-src &#x27;none&#x27;" in results._repr_html_()
    (tmp_path / "results.json").write_text('{"format": 2, "probes": {}}')
    with pytest.raises(circuits.InputError, match="format 2"):
        probes.Results.load(tmp_path)


def test_a_bridge_gives_the_same_effects(model, tiny_folder):
    bridge = TransformerBridge.boot_transformers(str(tiny_folder), device="cpu")
    theirs, ours = (probes.run(each, pairs=RAGGED, bos=False) for each in (bridge, model))
    np.testing.assert_allclose(effects(theirs), effects(ours), atol=1e-4)


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_is_left_as_found(fails, tiny_folder):
    model, calls = circuits.load_model(tiny_folder).train(), []
    model.blocks[0].eval()
    model.W_E.requires_grad_(False)
    model.W_U.grad = torch.ones_like(model.W_U)

    def hook(value, hook):
        calls.append(hook.name)
        if fails and len(calls) == 5:  # inside a patched run
            raise ZeroDivisionError

    model.add_hook("blocks.1.hook_mlp_out", hook)

    def state():
        return (
            [(module.training, len(module._forward_hooks)) for module in model.modules()],
            [
                (w.requires_grad, w.grad is None, float(w.detach().sum()))
                for w in model.parameters()
            ],
            (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()),
            torch.is_grad_enabled(),
        )

    before = state()
    if fails:
        with pytest.raises(ZeroDivisionError):
            probes.run(model, pairs=RAGGED[:1], probes="patching")
    else:
        probes.run(model, pairs=RAGGED[:1], probes="patching")
    assert len(calls) >= 5
    assert state() == before


def test_a_revision_is_asked_for_and_recorded(tiny_folder, monkeypatch):
    asked = []

    def download(name, revision, weights):
        asked.append((name, revision))
        return tiny_folder

    monkeypatch.setattr(hub, "_download", download)
    found = probes.run("pythia-70m", pairs=RAGGED, probes="diagonal", revision="step1000")
    assert asked == [("EleutherAI/pythia-70m", "step1000")]
    assert found["run"]["revision"] == tiny_folder.name


@pytest.mark.pretrained
def test_the_manuals_task_runs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs" / "own-task.md").read_text()
    (code,) = [
        block for block in re.findall(r"```python\n(.*?)```", page, re.S) if "Agreement" in block
    ]
    monkeypatch.chdir(tmp_path)
    exec(code, scope := {})
    results = scope["results"]
    assert len(code.splitlines()) <= 32
    assert results["run"]["task"] == "agreement"
    assert results["behaviour"]["pairwise_accuracy"]["mean"] > 0.7
    assert len(results["probes"]["diagonal"]["components"]) == 48
    assert results["probes"]["truth_table"]["variables"] == ["plural", "distractor_plural"]
