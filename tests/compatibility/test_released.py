"""What the first release stored still opens, and what ran on it still gives the same numbers."""

import csv
import json
import re
import tarfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import circuits
import probes
from tests.compatibility import released_program as program

SCANS = ["scan", "pairs", "in-memory", "own-task", "own-rows"]
CORRECTED = {"low", "high", "p", "q", "named"}
"""Under mean ablation, the release's intervals were too narrow."""
REMOVED = {("flags", "delimited"), ("flags", "edges"), ("search", "faithfulness")}
COUNTED = {"low", "high", "n", "examples", "held_out_examples", "pairs", "prefixes"}
"""The release counted each repeat of a prompt as an observation."""


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("released.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def read(folder, name="results.json"):
    return json.loads(Path(folder, name).read_text())


def table(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def differences(old, new, path=(), corrected=lambda path: False):
    """Each key that is gone, and each number or component's name that changed. Prose may change."""
    if corrected(path) or path == ("run", "versions"):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            if key in new:
                yield from differences(old[key], new[key], (*path, key), corrected)
            elif key == "logit_difference" and "faithfulness" in old:
                yield from differences(old[key], new["metric"], (*path, key), corrected)
            elif (*path, key)[-2:] not in REMOVED:
                yield (*path, key), "is missing"
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, (*path, index), corrected)
    elif isinstance(old, str) and not re.fullmatch(r"L\d+(H\d+|MLP)", old):
        if not isinstance(new, str):
            yield path, old, new
    elif new != (pytest.approx(old, rel=2e-3, abs=2e-3) if isinstance(old, float) else old):
        yield path, old, new


def changes(old, new):
    repeats = "behaviour" in old and "audit" not in old  # these tasks are all small

    def corrected(path):
        by_means = "probes" not in old or path[:2] == ("probes", "ablation")
        exact = "wrong" in old or {"zero", "resample"} & set(path)
        # Pairs were judged against the whole vocabulary, and kept MLPs were "removed" too.
        misjudged = path in (("behaviour", "chance"), ("removed",))
        if misjudged and old.get("behaviour", {}).get("open_ended"):
            return True
        # Swaps have other donors, and a wrong site or a control scores by chance on them.
        if path[:1] == ("interchange",) and path[-1] in ("controls", "sites_tried"):
            return True
        if (
            repeats
            and path
            and path[0] != "data"
            and path[-1] in COUNTED
            and path != ("behaviour", "pairs")
        ):
            return True
        return by_means and not exact and bool(CORRECTED & set(path))

    return list(differences(old, new, corrected=corrected))


def test_the_comparison_sees_a_lost_key_a_changed_number_and_another_component():
    old = {"probes": {"a": 1.0, "b": ["L0H1"], "c": 2, "d": "prose", "low": 0.5}}
    new = {"probes": {"a": 1.01, "b": ["L0H2"], "d": "other prose", "e": 3, "low": 0.4}}
    assert [found[0][1] for found in changes(old, new)] == ["a", "b", "c", "low"]


@pytest.mark.slow
@pytest.mark.parametrize("folder", SCANS)
def test_a_stored_scan_opens_whole(folder):
    results = probes.Results.load(folder)
    assert dict(results) == read(folder)
    rows, frame = table(f"{folder}/components.csv"), results.to_dataframe()
    assert list(frame.index) == [row["component"] for row in rows]
    assert set(rows[0]) <= {"component", "format", *frame.columns}
    results.save("copy")
    assert read("copy") == read(folder)
    for old, new in zip(rows, table("copy/components.csv"), strict=True):
        assert old.items() <= new.items()
    assert rows[0]["component"] in Path("copy/report.html").read_text()
    assert "<iframe" in results._repr_html_()


@pytest.mark.slow
@pytest.mark.parametrize("folder", program.STORED)
def test_a_released_command_gives_every_key_and_the_same_numbers(folder):
    """The scan and the verification are given the released circuit.json."""
    assert program.command(program.STORED[folder], "again") == 0
    for stored in Path(folder).glob("*.json"):
        assert changes(read(folder, stored.name), read("again", stored.name)) == []
    assert {path.name for path in Path(folder).iterdir()} <= {
        path.name for path in Path("again").iterdir()
    }


@pytest.mark.slow
def test_the_released_python_api_gives_the_same_results():
    before = {folder: read(folder) for folder in SCANS}
    for folder in program.from_python():
        assert changes(before[folder], read(folder)) == []


@pytest.mark.parametrize("folder", program.OTHERS)
def test_the_other_flags_work(folder):
    assert program.command(program.OTHERS[folder], folder) == 0


@pytest.mark.parametrize("line", program.REFUSED)
def test_the_flags_that_cannot_be_run_here_are_still_understood(line, capsys):
    assert program.command(line, "refused") == 2
    assert program.REFUSED[line] in capsys.readouterr().err


def test_a_finished_run_loads_and_is_left_as_it_is(capsys):
    names = ["config.json", "metrics.jsonl", "model.safetensors"]
    before, summary = (
        [Path("finished", n).read_bytes() for n in names],
        read("finished", "summary.json"),
    )
    assert program.command(program.TRAIN, "finished") == 0
    assert "resumed from step 30" in capsys.readouterr().out
    assert [Path("finished", name).read_bytes() for name in names] == before
    assert summary.items() <= read("finished", "summary.json").items()
    for folder in ("finished", "finished/snapshots/step-30"):
        stored = load_file("finished/model.safetensors")["unembed.W_U"]
        assert torch.equal(circuits.load_model(folder).W_U, stored)


@pytest.mark.slow
def test_a_stopped_run_resumes_to_where_the_release_ended(capsys):
    assert program.command(program.TRAIN, "stopped") == 0
    assert re.search(r"resumed from step [12]\d\n", capsys.readouterr().out)
    assert changes(read("finished", "summary.json"), read("stopped", "summary.json")) == []


def test_a_finished_sweep_is_recognised(capsys):
    before = table("sweep/runs.csv")
    assert program.command(program.SWEEP) == 0
    assert "2 runs, of which 2 are finished" in capsys.readouterr().out
    for old, new in zip(before, table("sweep/runs.csv"), strict=True):
        assert old.items() <= new.items()
