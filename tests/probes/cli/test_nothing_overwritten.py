"""The three commands and `Results.save`, sharing folders with each other and with their inputs."""

import json
import os
import sys
from pathlib import Path

import pytest

import probes
from circuits import InputError
from circuits.support.files import locked
from probes import circuit, compare, scan, verify

pytestmark = pytest.mark.usefixtures("no_figures")

BUILT = ["--model", "counter-built", "--bits", "4"]
PAIRS = "clean,corrupt,answer,wrong_answer\na b c,a d c, x, y\né b c,é d c, y, x\n"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*") if path.is_file()}


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def scan_pairs(tiny_folder):
    def run(pairs, *flags):
        quick = ["--probes", "diagonal", "--no-control"]
        return scan.main(["--model", str(tiny_folder), "--pairs", str(pairs), *quick, *flags])

    return run


@pytest.mark.slow
def test_the_commands_share_a_folder_and_lose_nothing(capsys):
    out, search = Path("out"), [*BUILT, "--examples", "32", "--method", "eap-ig", "--out", "out"]
    assert circuit.main(search) == 0
    found = contents(out)
    assert circuit.main(search) == 0
    assert contents(out) == found and "earlier-" not in capsys.readouterr().out

    assert verify.main([*BUILT, "--circuit", "out", "--out", "out"]) == 0
    assert str(out / "earlier-1") in capsys.readouterr().out
    assert contents(out / "earlier-1") == found
    verified = contents(out)
    assert set(verified) == {"circuit.json", "report.html", "results.json"}

    results = probes.run("counter-built", bits=4, examples=4, probes="diagonal")
    results.save(out)
    assert contents(out / "earlier-2") == {x: verified[x] for x in ("report.html", "results.json")}
    results.save(out)
    assert verify.main([*BUILT, "--out", "out", "--overwrite"]) == 0
    assert sorted(path.name for path in out.glob("earlier-*")) == ["earlier-1", "earlier-2"]
    assert set(contents(out)) == {"circuit.json", "report.html", "results.json"}


def test_no_command_writes_to_a_folder_that_another_is_using(capsys):
    both = ["--models", "counter-built", "counter"]
    with locked(Path("out")):
        for command, flags in [(scan, BUILT), (circuit, BUILT), (verify, BUILT), (compare, both)]:
            assert command.main([*flags, "--out", "out"]) == 2
            assert "another run is using out" in capsys.readouterr().err
        with pytest.raises(InputError, match="another run"):
            probes.verify_model("counter-built", bits=4).save("out")
    assert not Path("out").exists()


def test_a_pair_file_with_an_outputs_name_survives(scan_pairs, capsys):
    Path("results.json").write_text(PAIRS, encoding="cp1252")
    assert scan_pairs("results.json", "--out", ".", "--overwrite") == 0
    assert Path("results.json").read_text(encoding="cp1252") == PAIRS
    screen = capsys.readouterr().out
    assert "new-results.json" in screen
    assert "Windows-1252" in screen and "line 3 reads 'é b c" in screen and "--encoding" in screen
    assert probes.Results.load("new-results.json")["audit"]["encoding"]["name"] == "cp1252"
    assert "Windows-1252" in Path("report.html").read_text(encoding="utf-8")


def test_pair_files_of_one_name_keep_their_results_behind_a_closed_pipe(scan_pairs, monkeypatch):
    files = [Path("a/pairs.csv"), Path("b/pairs.csv")]
    for path in files:
        path.parent.mkdir()
        path.write_text(PAIRS, encoding="utf-8")
        reader, writer = os.pipe()
        os.close(reader)
        with os.fdopen(writer, "w") as unread, monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", unread)
            patch.setattr(sys, "stderr", unread)
            assert scan_pairs(path) == 0
    written = [json.loads(path.read_bytes()) for path in Path("scans").glob("*/results.json")]
    assert sorted(Path(each["run"]["flags"]["pairs"]) for each in written) == files
