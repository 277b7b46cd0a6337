"""Kills, damage and mistakes leave a run whole."""

import json
import os
import re
import shutil
import signal
import time

import pytest
import torch
from safetensors.torch import load_file, save_file

import circuits
from circuits.models.small.architecture import Architecture
from circuits.runs import folder as runs
from tests.trainers.forked import started
from trainers.train import main

TINY = "--task counter --bits 6 --width 16 --batch-size 8 --device cpu"
SHORT = f"{TINY} --steps 4 --checkpoint-every 2 --snapshot-every 2"


def run(flags, folder):
    return main([*flags.split(), "--out", str(folder)])


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def latest_step(folder):
    return max((int(path.stem[5:]) for path in folder.glob("checkpoints/step-*")), default=0)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    assert run(SHORT, folder) == 0
    return folder


@pytest.fixture
def copy(finished, tmp_path, capsys):
    capsys.readouterr()
    return shutil.copytree(finished, tmp_path / "run")


@pytest.mark.slow
def test_real_kills_end_in_the_weights_of_an_unbroken_run(tmp_path, capsys):
    # With a checkpoint at every step, a kill is likely to land in the middle of a write.
    flags, broken = f"{TINY} --steps 80 --checkpoint-every 1", tmp_path / "broken"
    reached, log = 0, tmp_path / "log"
    for stop in (signal.SIGKILL, signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        with started("trainers.train", [*flags.split(), "--out", broken], log) as trainer:
            while latest_step(broken) < reached + 5 and trainer.is_alive():
                time.sleep(0.01)
            if not reached:
                os.kill(trainer.pid, signal.SIGSTOP)
                assert run(flags, broken) == 2
                assert "another trainer" in capsys.readouterr().err
            os.kill(trainer.pid, stop)
            trainer.join()
        assert trainer.exitcode == (-9 if stop == signal.SIGKILL else 1)
        assert "Traceback" not in log.read_text()
        assert (f"resumed from step {reached}\n" in log.read_text()) == (reached > 0)
        reached = latest_step(broken)
        assert 0 < reached < 80
    assert run(flags, broken) == run(f"{TINY} --steps 80", tmp_path / "whole") == 0
    resumed, whole = contents(broken), contents(tmp_path / "whole")
    for name in ("model.safetensors", "metrics.jsonl", "summary.json"):
        assert resumed[name] == whole[name]
    assert not [name for name in resumed if name.endswith(".partial")]


@pytest.mark.parametrize("arch", ["lstm", "gru", "mamba", "mamba2"])
def test_baselines_resume_exactly(arch, tmp_path, capsys):
    flags = f"{TINY} --arch {arch} --steps 6 --checkpoint-every 3"
    assert run(flags, tmp_path) == 0
    whole = contents(tmp_path)
    (tmp_path / "checkpoints/step-6.safetensors").unlink()
    assert run(flags, tmp_path) == 0
    assert "resumed from step 3" in capsys.readouterr().out
    assert contents(tmp_path) == whole


def test_a_finished_run_is_left_as_it_is(copy, capsys):
    before = contents(copy)
    assert run(SHORT, copy) == 0
    assert "resumed from step 4" in capsys.readouterr().out
    assert contents(copy) == before


def test_snapshots_load(finished):
    first, last = (circuits.load_model(finished / f"snapshots/step-{n}") for n in (0, 4))
    final = load_file(finished / "model.safetensors")["unembed.W_U"]
    assert torch.equal(last.W_U, final)
    assert not torch.equal(first.W_U, final)


@pytest.mark.parametrize("change", ["--seed 1", "--steps 30", "--bits 7", "--arch gru"])
def test_a_different_config_is_refused(change, copy, capsys):
    before = contents(copy)
    assert run(f"{SHORT} {change}", copy) == 2
    assert "holds a different run" in capsys.readouterr().err
    assert contents(copy) == before


@pytest.mark.parametrize("filler", [b"", b"\1" * 40], ids=["truncated", "overwritten"])
@pytest.mark.parametrize(
    "name", ["checkpoints/step-4.safetensors", "model.safetensors", "config.json", "metrics.jsonl"]
)
def test_a_damaged_file_is_named_and_can_be_recovered_from(name, filler, copy, capsys):
    whole = contents(copy)
    (copy / name).write_bytes(whole[name][:-40] + filler)
    damaged = contents(copy)
    assert run(SHORT, copy) == 2
    assert f"{name} is damaged" in capsys.readouterr().err
    assert contents(copy) == damaged
    if name.startswith(("model", "config")):
        with pytest.raises(circuits.InputError, match="damaged"):
            circuits.load_model(copy)
    (copy / name).unlink()
    assert run(f"{SHORT} --seed 1", copy) == 2
    assert run(SHORT, copy) == 0
    assert contents(copy) == whole


def leaves(value, path=()):
    """The path to every value in a JSON document, tables and all."""
    yield path
    for key in value if isinstance(value, dict) else ():
        yield from leaves(value[key], (*path, key))


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("config.json", runs.RunConfig.read),
        ("summary.json", runs.read_summary),
        ("metrics.jsonl", runs.read_metrics),
    ],
)
def test_every_mistyped_field_and_deep_nesting_gets_one_line(name, read, copy):
    text = (copy / name).read_text()
    text = text.splitlines()[0] if name == "metrics.jsonl" else text
    unread = [("kind",), ("data",), ("nothing_held_out",), ("final", "format")]
    damaged = ["[" * 100_000, '{"a":' * 100_000]
    for path in (path for path in leaves(json.loads(text)) if path not in unread):
        holder = document = {"": json.loads(text)}
        *parents, key = ("", *path)
        for parent in parents:
            holder = holder[parent]
        holder[key] = [holder[key]]
        damaged.append(json.dumps(document[""]))
    assert len(damaged) > 25
    for content in damaged:
        (copy / name).write_text(content)
        with pytest.raises(circuits.InputError, match=rf"^\S+{name} [^\n]{{10,200}}$"):
            read(copy)


def test_a_wrong_size_in_the_config_is_seen_before_the_model_is_built(copy, monkeypatch):
    config = json.loads((copy / "config.json").read_text())
    config["architecture"] |= {"width": 8192, "layers": 64}
    (copy / "config.json").write_text(json.dumps(config))
    monkeypatch.delattr(Architecture, "build")
    with pytest.raises(circuits.InputError, match="does not hold the model"):
        circuits.load_model(copy)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        # Each layer has 12 matrices of width x width, and 13 vectors; 8 more are outside them.
        ("counter --width 8192", f"{2 * (12 * 8192**2 + 13 * 8192) + 8 * 8192 + 3:,} parameters"),
        ("counter --width 8192 --arch lstm", "this machine has 8.0"),
        ("counter --width 8192 --arch mamba2", "lower --width"),
        ("counter --bits 64 --numbers 64 --batch-size 65536", "--batch-size"),
        ("parity --digits 4000", "lower --digits"),
    ],
)
def test_what_cannot_fit_is_refused_unbuilt(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("circuits.support.memory.machine_memory", lambda: 8 * 10**9)
    monkeypatch.delattr(Architecture, "build")
    assert run(f"--device cpu --task {flags}", tmp_path / "run") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "run").exists()


def test_a_strangers_summary_is_moved_aside(tmp_path, capsys):
    for name in ("summary.json", "earlier-summary.json"):
        (tmp_path / name).write_text(name)
    assert run(f"{TINY} --steps 1", tmp_path) == 0
    assert "earlier-earlier-summary.json" in capsys.readouterr().err
    assert (tmp_path / "earlier-earlier-summary.json").read_text() == "summary.json"
    assert (tmp_path / "earlier-summary.json").read_text() == "earlier-summary.json"


def test_a_rerun_keeps_the_files_that_the_user_edited(copy, finished):
    weights = load_file(copy / "model.safetensors")
    save_file({name: 0 * values for name, values in weights.items()}, copy / "model.safetensors")
    edited = {"model.safetensors": (copy / "model.safetensors").read_bytes()}
    for name in ("summary.json", "curves.png"):
        edited[name] = (copy / name).read_bytes() + b" "
        (copy / name).write_bytes(edited[name])
    assert run(SHORT, copy) == run(SHORT, copy) == 0
    assert contents(copy) == contents(finished) | {f"earlier-{k}": x for k, x in edited.items()}


def test_the_plain_engine_never_uses_the_fused_pass(tmp_path, monkeypatch):
    monkeypatch.delattr("circuits.models.small.forward.fused_logits")
    assert run(f"{TINY} --steps 1 --engine plain", tmp_path) == 0
    with pytest.raises(NameError, match="fused_logits"):
        run(f"{TINY} --steps 1", tmp_path / "fast")


def test_a_later_format_is_refused(copy):
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"format": 2}))
    with pytest.raises(circuits.InputError, match="has format 2"):
        circuits.load_model(copy)


def test_another_models_folder_is_never_overwritten(tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "theirs")
    assert run(SHORT, folder) == 2
    assert contents(folder) == contents(tiny_folder)
    assert not (folder / ".lock").exists()


def test_a_full_disk_leaves_the_last_checkpoint(finished, tmp_path, monkeypatch, capsys):
    def fsync(descriptor):
        if list(tmp_path.glob("checkpoints/.step-4*")):
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as disk:
        disk.setattr(os, "fsync", fsync)
        assert run(SHORT, tmp_path) == 1
    assert "No space left" in capsys.readouterr().err
    assert latest_step(tmp_path) == 2
    assert run(SHORT, tmp_path) == 0
    assert contents(tmp_path)["model.safetensors"] == contents(finished)["model.safetensors"]


def test_a_nan_loss_stops_and_keeps_finite_weights(tmp_path, capsys):
    assert run(f"{TINY} --learning-rate 1e6 --checkpoint-every 1", tmp_path) == 1
    failed, saved = re.search(r"at step (\d+) \(step (\d+) is", capsys.readouterr().err).groups()
    assert latest_step(tmp_path) == int(saved) == int(failed) - 1
    assert circuits.load_model(tmp_path)(torch.tensor([[0, 1, 2]])).isfinite().all()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--task countr", "Did you mean 'counter'?"),
        ("--task counter --arch lsmt", "Did you mean 'lstm'?"),
        ("--task counter --recipe parity-paper", "is for --task parity"),
        ("--task counter --steps 0", "--steps must be"),
        ("--task counter --steps 5 --epochs 5", "not both"),
        ("--task counter --learning-rate nan", "--learning-rate"),
        ("--task counter --train-share 1.5", "--train-share"),
        ("--task counter --width 60", "multiple of 8"),
        ("--task counter --arch gru --positions learned", "only to --arch transformer"),
        ("--task counter --checkpoint-every 0", "--checkpoint-every"),
        ("--task parity --bits 8", "--bits does not apply"),
        ("--task parity --train-share 0.5", "use --train-size"),
        ("--task addition --epochs 2", "use --steps"),
    ],
)
def test_bad_flags_get_one_line_and_no_folder(flags, message, tmp_path, capsys):
    assert run(flags, tmp_path / "run") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "run").exists()
