"""The command as a user meets it: its files, its screen and its refusals."""

import csv
import json
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch

from probes.scan import main
from probes.study.options import PROBES

pytestmark = pytest.mark.usefixtures("no_figures")

QUICK = ["--model", "counter-built", "--bits", "8", "--examples", "16"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_a_scan_writes_the_contract(tmp_path, capsys):
    assert main([*QUICK, "--out", str(tmp_path)]) == 0
    screen = capsys.readouterr()
    assert screen.out.startswith("counter-built solves the counter task")
    assert len(screen.out.splitlines()) <= 23
    assert "patching" in screen.err
    files = contents(tmp_path)
    assert set(files) == {"results.json", "report.html", "components.csv", ".circuit-probes.json"}
    results = json.loads(files["results.json"])
    assert results["format"] == 1
    assert {"model", "revision", "dtype", "bos", "task", "seed", "command"} <= set(results["run"])
    prompts = [tuple(example["tokens"]) for example in results["data"]["examples"]]
    assert (len(prompts), results["behaviour"]["examples"]) == (16, len(set(prompts)))
    assert list(results["probes"]) == list(PROBES)
    for probe, count in (("diagonal", 8), ("patching", 10), ("ablation", 10)):
        components = results["probes"][probe]["components"]
        assert len(components) == count
        assert all(e["low"] <= e["mean"] <= e["high"] for e in components.values())
    rows = {r["component"]: r for r in csv.DictReader(files["components.csv"].decode().split("\n"))}
    assert float(rows["L1H0"]["patching_carry"]) == pytest.approx(20)

    assert main([*QUICK, "--out", str(tmp_path)]) == 0
    assert contents(tmp_path) == files


@pytest.mark.slow
def test_a_pretrained_model_gets_a_control_that_can_fail(
    tiny_folder, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    assert main(["--model", str(tiny_folder), "--examples", "4", "--bos"]) == 0
    (written,) = tmp_path.glob("scans/*-addition/results.json")
    results = json.loads(written.read_text())
    assert results["control"]["passed"] is False
    assert "Positive control FAILED" in capsys.readouterr().out
    assert results["data"]["examples"][0]["tokens"].count(0) == 1  # one BOS, never two


REFUSALS = [
    ("--model pythia-160", "Did you mean 'pythia-160m'?"),
    ("--model counter-bilt", "Did you mean 'counter-built'?"),
    ("--model ./no/such/folder", "unknown model"),
    ("--model counter-built --task adition", "Did you mean 'addition'?"),
    ("--model counter-built --probes patchng", "Did you mean 'patching'?"),
    ("--model counter-built --probes ,", "unknown probe"),
    ("--model counter-built --ablation zeros", "Did you mean 'zero'?"),
    ("--model counter-built --task addition", "cannot encode the addition task"),
    ("--model counter-built --endian little", "made for --endian big"),
    ("--model counter-built --digits 3", "--digits does not apply"),
    ("--model counter-built --probes diagonal --denoise", "--probes leaves out"),
    ("--model counter-built --bos", "no BOS"),
    ("--model counter-built --bits 33", "from 2 to 32"),
    ("--model counter-built --target-bit 20", "from 1 to 19"),
    ("--model counter-built --examples 0", "--examples must be from 1"),
    ("--model counter-built --examples 1000000000", "--examples must be from 1"),
    ("--model counter-built --seed -1", "--seed"),
    ("--model counter-built --offset 99", "--offset 99"),
    ("--model counter-built --sets a=L5H0", "has no L5H0"),
    ("--model counter-built --sets a=head", "not a component"),
    ("--model counter-built --device tpu", "unknown device"),
    (f"--model counter-built --device cuda:{torch.cuda.device_count()}", "CUDA GPUs"),
    ("--model counter-built --out file/below", "is not a folder"),
    ("--model TINY --digits 60", "beyond the model's context of 160"),
    ("--model \x1b[31mred", "unknown model"),
]


@pytest.mark.parametrize(("arguments", "message"), REFUSALS)
def test_bad_input_gets_one_line(arguments, message, tiny_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    assert main([str(tiny_folder) if word == "TINY" else word for word in arguments.split()]) == 2
    screen = capsys.readouterr()
    (line,) = screen.err.splitlines()
    assert message in line
    assert line.isprintable() and len(line) < 200
    assert (screen.out, list(contents(tmp_path))) == ("", ["file"])


@pytest.mark.slow
def test_a_failed_download_is_a_short_error(tmp_path):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": tmp_path}
        command = [sys.executable, "-m", "probes.scan", "--model", "pythia-160m", "--out", tmp_path]
        done = subprocess.run(command, env=os.environ | hub, capture_output=True, text=True)
        server.shutdown()
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert line.startswith("error: could not download EleutherAI/pythia-160m")


def full_disk(descriptor):
    raise OSError(28, "No space left on device")


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (full_disk, "No space left"),
        (lambda _: signal.raise_signal(signal.SIGINT), "interrupted"),
        (lambda _: signal.raise_signal(signal.SIGTERM), "interrupted"),
    ],
)
def test_a_failure_leaves_earlier_results_whole(failure, message, tmp_path, monkeypatch, capsys):
    for name in ("results.json", "report.html", "components.csv"):
        (tmp_path / name).write_text("earlier")
    # Two files are saved for each of three steps; the failure comes at the second of the results.
    before, calls = contents(tmp_path), iter([*[os.fsync] * 8, failure])
    monkeypatch.setattr(os, "fsync", lambda descriptor: next(calls)(descriptor))
    assert main([*QUICK, "--probes", "counterfactuals", "--out", str(tmp_path)]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert contents(tmp_path) == before


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "probes.scan", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--bos, --no-bos" in done.stdout
    assert "tyro" in imported
    assert not imported & {"torch", "scipy", "transformers", "matplotlib"}
