"""Real runs: every architecture learns, and the detector tells how."""

import json

import pytest
import torch

import circuits
from circuits import ARTIFACTS
from circuits.runs.folder import read_metrics
from probes import scan, verify
from trainers.curves import draw_curves
from trainers.dynamics import classify
from trainers.plan import make_plan
from trainers.settings import TrainSettings
from trainers.summary import closing_lines, summarise
from trainers.train import main


def train(folder, flags):
    assert main([*flags.split(), "--out", str(folder)]) == 0
    return json.loads((folder / "summary.json").read_text())


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize("arch", ["transformer", "lstm", "gru", "mamba", "mamba2"])
@pytest.mark.slow
def test_every_architecture_learns_a_small_counter(arch, tmp_path, capsys):
    flags = f"--task counter --arch {arch} --bits 4 --train-share 1 --batch-size 16"
    sized = "--steps 80 --width 32 --learning-rate 0.01" if "mamba" in arch else "--steps 200"
    summary = train(tmp_path, f"{flags} {sized} --eval-every 200")
    assert summary["final"]["held_out"] is None
    assert "held out accuracy: nothing held out" in capsys.readouterr().out
    tokens = torch.tensor([[*map(int, f"{n:04b}2{(n + 1) % 16:04b}")] for n in range(16)])
    predicted = circuits.load_model(tmp_path)(tokens)[:, 4:-1].argmax(-1)
    assert torch.equal(predicted, tokens[:, 5:])

    assert scan.main(["--model", str(tmp_path), "--examples", "16", "--out", str(tmp_path)]) == 0
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["behaviour"]["accuracy"]["mean"] == 1
    *inside, edits = results["probes"].values()
    assert edits["families"]["last_digit_opposite"]["change_rate"]["mean"] == 1
    for probe in inside[:3] if arch == "transformer" else inside:
        assert ("not a transformer" in probe.get("skipped", "")) == (arch != "transformer")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("arch", ["transformer", "lstm", "gru", "mamba", "mamba2"])
def test_a_gpu_trains_and_verifies_as_the_cpu_does(arch, tmp_path):
    flags, losses = f"--task counter --arch {arch} --bits 6 --steps 5 --device", []
    for device in ("cpu", "cuda"):
        losses.append(train(tmp_path / device, f"{flags} {device}")["final"]["loss"])
    assert losses[1] == pytest.approx(losses[0], rel=0.02)
    assert verify.main(["--model", str(tmp_path / "cuda"), "--out", str(tmp_path)]) == 0


@pytest.mark.slow
def test_the_detector_fires_on_modular_addition(tmp_path, monkeypatch):
    monkeypatch.setattr("trainers.summary.draw_curves", draw_curves)
    summary = train(tmp_path, "--task modular --train-share 0.35 --steps 1500 --eval-every 50")
    assert summary["dynamics"]["class"] == "grokking"
    rows = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert any(r["train"]["accuracy"] > 0.95 and r["held_out"]["accuracy"] < 0.4 for r in rows)
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_detector_is_quiet_when_both_rise_together(tmp_path):
    flags = "--bits 10 --steps 400 --batch-size 32 --eval-every 50"
    summary = train(tmp_path, f"--task counter {flags}")
    assert summary["dynamics"]["class"] == "ordinary learning"
    by_stratum = summary["final"]["held_out"]["by_stratum"]
    assert by_stratum["0"] > 0.9
    assert by_stratum["9"] == by_stratum["10"] == "nothing held out"


@pytest.mark.parametrize("flags", ["parity --digits 6", "addition", "induction --length 4"])
def test_the_other_tasks_train(flags, tmp_path):
    train(tmp_path, f"--task {flags} --steps 10 --layers 1 --width 16 --positions learned")
    first, *_, last = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    assert last["loss"] < first["loss"]


@pytest.mark.slow
def test_curves_are_drawn_with_and_without_held_out_strata():
    """The shipped counter has many strata and both draws, and parity has one draw."""
    counter, parity = (read_metrics(ARTIFACTS / name) for name in ("counter", "parity"))
    for rows in (counter, [row | {"held_out": None} for row in parity]):
        assert draw_curves(rows, "a run", "stratum").startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("train", "held_out", "loss", "chance", "expected"),
    [
        ("0999999", "0001199", "9000000", 0, "grokking"),
        ("0999999", "0000000", "9000000", 0, "not learned"),
        ("0999999", "0099000", "9000000", 0, "fell back"),
        ("5555555", "9999999", "7777777", 0.5, "not learned"),
        ("5555599", "5555599", "7777611", 0.5, "plateau-then-jump"),
        ("0000099", "0000099", "9742100", 0, "ordinary learning"),
        ("0357999", "0246899", "9742100", 0, "ordinary learning"),
        ("0999999", "0888889", "9000000", 0, "ordinary learning"),
    ],
)
def test_the_detector_on_drawn_curves(train, held_out, loss, chance, expected):
    """Each digit is a tenth, at steps 0, 100, 200 and so on."""
    rows = [
        {"step": 100 * i, "loss": int(c) / 10}
        | {"train": {"accuracy": int(a) / 10}, "held_out": {"accuracy": int(b) / 10}}
        for i, (a, b, c) in enumerate(zip(train, held_out, loss, strict=True))
    ]
    assert classify(rows, chance)["class"] == expected


@pytest.mark.parametrize(
    ("train", "held_out", "expected"),
    [
        (
            "099444",
            "009333",
            "fell back; train reached 90% at step 100 and fell back to 40.0%; "
            "held out reached 90% at step 200 and fell back to 30.0%",
        ),
        ("099994", "000000", "not learned; train reached 90% at step 100 and fell back to 40.0%"),
        (
            "099999",
            "099998",
            "ordinary learning; train reached 90% at step 100; "
            "held out reached 90% at step 100 and fell back to 80.0%",
        ),
    ],
)
def test_a_run_that_fell_back_says_so(train, held_out, expected):
    plan = make_plan(TrainSettings("counter", "unused", bits=4))
    rows = [
        {"step": 100 * i, "loss": 1.0, "weight_norm": 1.0}
        | {"train": {"accuracy": int(a) / 10}, "held_out": {"accuracy": int(b) / 10}}
        for i, (a, b) in enumerate(zip(train, held_out, strict=True))
    ]
    assert f"dynamics: {expected}" in closing_lines(plan, summarise(plan, rows))
