"""Pairs and the Python API on a tiny checkpoint. References come from plain Hugging Face code."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from transformer_lens.model_bridge import TransformerBridge
from transformers import AutoModelForCausalLM, AutoTokenizer

import circuits
import probes
from circuits.models import hub
from circuits.pairs import audit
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
    assert found["adjusted"] == {audit.SPACE_ADDED: [5], audit.SPACE_MOVED: [6], audit.GROUPED: [9]}
    assert found["scanned_rows"] == [[1, 9], [5], [6]]
    assert results["behaviour"]["examples"] == 3
    assert "offset_profile" in results["probes"]["diagonal"]


def test_token_ids_need_their_tokenizer(model, tiny_folder):
    right, wrong = AutoTokenizer.from_pretrained(tiny_folder).encode(" a b")
    rows = [{"clean": "x 1", "corrupt": "x 2", "correct_idx": right, "incorrect_idx": wrong}]
    with pytest.raises(circuits.InputError, match="--answer-tokenizer"):
        probes.run(model, pairs=rows)
    found = probes.run(model, pairs=rows, probes="diagonal", answer_tokenizer=str(tiny_folder))
    assert found["audit"]["decoded"] == [{"row": 1, "answers": [[" a"]], "wrong_answers": [[" b"]]}]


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

    def download(name, revision, **options):
        asked.append((name, revision))
        return tiny_folder

    monkeypatch.setattr(hub, "snapshot_download", download)
    found = probes.run("pythia-70m", pairs=RAGGED, probes="diagonal", revision="step1000")
    assert asked == [("EleutherAI/pythia-70m", "step1000")]
    assert found["run"]["revision"] == tiny_folder.name


@pytest.mark.pretrained
def test_the_manuals_task_runs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    (code,) = [
        block for block in re.findall(r"```python\n(.*?)```", page, re.S) if "TextTask" in block
    ]
    monkeypatch.chdir(tmp_path)
    exec(code, scope := {})
    results = scope["results"]
    assert len(code.splitlines()) <= 32
    assert results["run"]["task"] == "agreement"
    assert results["behaviour"]["pairwise_accuracy"]["mean"] > 0.7
    assert len(results["probes"]["diagonal"]["components"]) == 48
    assert results["probes"]["truth_table"]["variables"] == ["plural", "distractor_plural"]
