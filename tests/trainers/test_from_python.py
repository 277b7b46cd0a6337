"""`trainers.train_model`, with the user's own tasks and models."""

import json
import signal

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import circuits
import probes
import trainers
from circuits import InputError, Prompt, TextTask
from tests.support import random_transformer
from trainers import loop
from trainers.plan import make_plan
from trainers.settings import TrainSettings
from trainers.train import main

SMALL = {"steps": 4, "batch_size": 8, "device": "cpu"}


class FirstLetter(TextTask):
    """Repeat the first of two to four letters."""

    name = "first letter"

    def __init__(self, letters="abcdef", longest=4):
        self.symbols, self.longest = [*letters, "="], longest

    def pair(self, rng):
        letters = self.symbols[:-1]
        rest = [letters[i] for i in rng.integers(len(letters), size=rng.integers(1, self.longest))]
        first, other = (letters[i] for i in rng.permutation(len(letters))[:2])
        return tuple(Prompt([x, *rest, "="], answer=x, sources=[0]) for x in (first, other))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    options = {"width": 16, "layers": 1, "steps": 120, "batch_size": 16, "eval_every": 60}
    with torch.no_grad():  # as in many notebooks
        out = str(tmp_path_factory.mktemp("own"))
        return trainers.train_model(FirstLetter(), out=out, learning_rate=0.02, **options)


def test_a_task_of_ones_own_is_learned_loaded_and_scanned(trained):
    assert trained.summary["final"]["held_out"]["accuracy"] > 0.9
    assert [row["step"] for row in trained.metrics] == [0, 60, 120]
    tokens = torch.tensor([[first, 3, 1, 6] for first in range(6)])
    logits = circuits.load_model(trained.folder)(tokens)
    assert torch.equal(logits, trained.model(tokens))
    assert logits[:, -1].argmax(-1).tolist() == [0, 1, 2, 3, 4, 5]
    results = probes.run(trained.folder, FirstLetter(), probes="patching", examples=16)
    assert results["behaviour"]["accuracy"]["mean"] > 0.9


@pytest.mark.parametrize(
    ("task", "message"),
    [(None, "task of your own"), ("counter", "your own"), (FirstLetter("fedcba"), "another order")],
)
def test_its_folder_is_not_scanned_with_another_task(trained, task, message):
    with pytest.raises(InputError, match=message):
        probes.run(trained.folder, task)


@pytest.mark.slow
@settings(max_examples=4)
@given(st.integers(0, 99), st.sampled_from([0.3, 0.8]), st.sampled_from(["abcd", "abcdef"]))
def test_no_held_out_prompt_is_ever_trained_on(seed, share, letters):
    flags = TrainSettings("own", "unused", seed=seed, train_share=share)
    data = make_plan(flags, own_task=FirstLetter(letters)).data

    def prompts(rows):
        return {
            tuple(row[: end + 1]) for row, (end,) in zip(rows.tokens, rows.queries, strict=True)
        }

    seen = prompts(data.batch(1, 300)) | prompts(data.sets["train"]["stratified"])
    held_out = prompts(data.sets["held_out"]["stratified"])
    assert held_out
    assert not held_out & seen


@pytest.mark.slow
def test_a_task_with_too_few_prompts_to_split_ends(tmp_path):
    """It has four prompts, which at this seed are all on one side at either share."""
    task, options = FirstLetter("ab", 2), SMALL | {"arch": "gru", "width": 8}
    with pytest.raises(InputError, match="leaves none to train on"):
        trainers.train_model(task, out=tmp_path, train_share=0.02, **options)
    run = trainers.train_model(task, out=tmp_path, train_share=0.98, **options)
    assert run.summary["final"]["held_out"] is None


@pytest.mark.parametrize(
    "options", [{"arch": "lstm"}, {"arch": "mamba2"}, {"positions": "learned"}], ids=str
)
def test_any_architecture_takes_it_and_another_task_cannot_resume_it(options, tmp_path):
    task, options = FirstLetter(), SMALL | options | {"width": 16, "layers": 1}
    task.name = "parity"  # a built-in task's name changes nothing
    run = trainers.train_model(task, out=tmp_path, **options)
    tokens = torch.tensor([[1, 2, 6]])
    assert torch.equal(circuits.load_model(tmp_path)(tokens), run.model(tokens))
    task.longest = 3
    with pytest.raises(InputError, match="holds a different run"):
        trainers.train_model(task, out=tmp_path, **options)


def test_it_prints_nothing_and_trains_what_the_command_does(tmp_path, capsys):
    trainers.train_model("counter", out=tmp_path / "a", bits=4, width=8, weight_decay=1, **SMALL)
    assert capsys.readouterr() == ("", "")
    flags = "--task counter --bits 4 --width 8 --weight-decay 1 --steps 4 --batch-size 8"
    assert main([*flags.split(), "--device", "cpu", "--out", str(tmp_path / "b")]) == 0
    for name in ("model.safetensors", "summary.json"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()


@pytest.mark.parametrize(
    "config",
    [{"attn_only": True}, {"positional_embedding_type": "alibi", "act_fn": "relu", "d_head": 3}],
    ids=["fused", "own forward pass"],
)
def test_a_model_in_memory_is_trained_in_place_and_its_folder_gives_it_back(config, tmp_path):
    model, tokens = random_transformer(d_vocab=3, **config), torch.tensor([[0, 1, 2, 1]])
    model.W_E.requires_grad_(False)
    before, embedding = model(tokens), model.W_E.clone()
    run = trainers.train_model("counter", out=tmp_path, model=model, bits=4, **SMALL)
    assert run.model is model
    assert run.metrics[-1]["loss"] < run.metrics[0]["loss"]
    assert not torch.equal(model(tokens), before)
    assert torch.equal(model.W_E, embedding)
    torch.testing.assert_close(circuits.load_model(tmp_path)(tokens), model(tokens))


def test_an_interrupted_model_goes_on_and_another_model_is_refused(tmp_path, monkeypatch):
    def train(model, out):
        return trainers.train_model("counter", out=tmp_path / out, model=model, bits=4, **SMALL)

    def ctrl_c(*arguments, original=loop.accumulate_gradients):
        if (tmp_path / "broken/checkpoints").exists():
            signal.raise_signal(signal.SIGINT)
        return original(*arguments)

    model = random_transformer(d_vocab=3)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="at step 1"):
        patch.setattr(loop, "accumulate_gradients", ctrl_c)
        train(model, "broken")
    with pytest.raises(InputError, match=r"different run \(initial_weights"):
        train(random_transformer(1, d_vocab=3), "broken")
    train(model, "broken")
    assert torch.equal(model.W_U, train(random_transformer(d_vocab=3), "whole").model.W_U)


def test_a_stored_config_cannot_ask_for_a_download(tmp_path):
    trainers.train_model("counter", out=tmp_path, model=random_transformer(d_vocab=3), **SMALL)
    config = json.loads((tmp_path / "config.json").read_text())
    config["architecture"]["lens_settings"]["tokenizer_name"] = str(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="cannot hold 'tokenizer_name'"):
        circuits.load_model(tmp_path)


def hooked():
    model = random_transformer(d_vocab=3)
    model.add_hook("hook_embed", lambda values, hook: 2 * values)
    return model


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        (FirstLetter, {}, "an instance of"),
        (FirstLetter("aab"), {}, "the symbol 'a' twice"),
        (FirstLetter(), {"bits": 4}, "only to a built-in task"),
        (FirstLetter(), {"recipe": "parity-paper"}, "is for --task parity"),
        ("counter", {"stepz": 4}, "Did you mean 'steps'"),
        ("counter", {"steps": "4"}, "--steps must be a whole number"),
        ("counter", {"schedule": "cosine"}, "unknown schedule 'cosine'"),
        ("counter", {"model": lambda: torch.nn.Linear(1, 1)}, "must be a HookedTransformer"),
        ("counter", {"model": hooked}, "remove the hooks"),
        ("counter", {"model": random_transformer}, "has 3 symbols, but the model has 17"),
        ("counter", {"model": lambda: random_transformer(d_vocab=3, n_ctx=9)}, "context of 9"),
        ("parity", {"model": random_transformer, "digits": 3, "width": 8}, "describes a new model"),
    ],
)
def test_bad_input_gets_one_line_and_no_folder(task, options, message, tmp_path):
    options = {name: value() if name == "model" else value for name, value in options.items()}
    with pytest.raises(InputError, match=message):
        trainers.train_model(task, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
