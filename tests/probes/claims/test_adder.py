"""The study of a model that can add: its verdicts follow its record, and its page quotes it."""

import json
import shutil
from copy import deepcopy
from pathlib import Path

import pytest

from circuits import ARTIFACTS
from circuits.support.errors import InputError
from probes import scan
from probes.claims import adder, adder_record
from probes.claims.evidence import Evidence
from probes.claims.wording import interval

RUNS = json.loads((ARTIFACTS / "adder.json").read_text())["runs"]


def verdicts(runs):
    return [check.judge(Evidence([], {"adder": runs})).verdict for check in adder.CHECKS]


def effects(runs, run, family):
    return runs[run]["patching"][family]["components"]


def test_each_verdict_changes_with_the_measurement_that_it_rests_on():
    assert verdicts(RUNS) == ["reproduced", "reproduced", "not reproduced"]
    runs = deepcopy(RUNS)
    effects(runs, "four-digits-again", "digit")["L24H2"]["named"] = False
    effects(runs, "hundreds", "carry")["L24H0"]["normalised"]["mean"] = 0.4
    runs["tens"]["truth_table"]["mlps"]["L24MLP"]["computes"] = ["carry_in"]
    assert verdicts(runs) == ["inconclusive", "inconclusive", "reproduced"]


@pytest.mark.parametrize(("family", "heads"), [("digit", ["L24H2", "L24H9"]), ("carry", ["L24H0"])])
def test_the_page_quotes_the_record(family, heads):
    page = (Path(__file__).parents[3] / "docs" / "results" / "adder.md").read_text()
    measured = [name for name, run in RUNS.items() if family in run.get("patching", ())]
    assert len(measured) >= 4
    for name in measured:
        label = "The same" if name.endswith(adder.REPEAT) else adder.setting_of(RUNS[name])
        (row,) = (line for line in page.splitlines() if line.startswith(f"| {label}"))
        table = effects(RUNS, name, family)
        assert all(interval(table[head]["normalised"]) in row for head in heads)


def test_a_repeat_replaces_its_run_only_on_the_pairs_that_it_has():
    def run(**tables):
        patching = {family: {"components": table} for family, table in tables.items()}
        return {"task_settings": {"digits": 4, "column": 2}, "patching": patching}

    runs = {"wide-again": run(digit="repeat"), "wide": run(digit="first", carry="first")}
    assert adder.tables_of(runs, "digit") == {"4 digits, hundreds": "repeat"}
    assert adder.tables_of(runs, "carry") == {"4 digits, hundreds": "first"}


def scanned(model, out, probes="patching", *more):
    flags = f"--probes {probes} --examples 8 --seed 5 --no-control".split()
    assert scan.main(["--model", str(model), *flags, *more, "--out", str(out)]) == 0
    return out


@pytest.fixture(scope="module")
def tiny_run(tiny_folder, tmp_path_factory):
    return scanned(tiny_folder, tmp_path_factory.mktemp("run"), "patching", "--flip", "digit")


def record(run, name, out):
    """Record a copy of the run, alone, under that name."""
    runs = out.parent / f"only-{name}"
    shutil.copytree(run, runs / name)
    adder_record.condense(adder_record.RecordSettings(runs, out), "")
    return json.loads(out.read_text())["runs"]


def test_recording_one_run_keeps_the_others(tiny_run, tmp_path):
    before = record(tiny_run, "tens", tmp_path / "adder.json")
    after = record(tiny_run, "tens-again", tmp_path / "adder.json")
    assert after.pop("tens-again")["seed"] == 5
    assert after == before


def test_the_published_record_is_one_study():
    adder_record._check_one_study(RUNS)
    with pytest.raises(InputError, match="'tens' and 'trial' both measure 3 digits, tens"):
        adder_record._check_one_study(RUNS | {"trial": RUNS["tens"]})


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (json.dumps({"format": 1, "runs": RUNS}), "different models or revisions"),
        ('{"format": 1, "runs": []}', "is damaged"),
    ],
    ids=["another model", "damaged"],
)
def test_a_record_that_the_run_does_not_fit_is_left_as_it_was(
    tiny_run, tmp_path, contents, message
):
    out = tmp_path / "adder.json"
    out.write_text(contents)
    with pytest.raises(InputError, match=message):
        record(tiny_run, "tens", out)
    assert out.read_text() == contents


@pytest.mark.slow
def test_a_run_of_another_task_or_without_patching_is_refused(tiny_folder, tmp_path):
    for name, model, probes in (("a", "counter", "patching"), ("b", tiny_folder, "diagonal")):
        with pytest.raises(InputError, match="not a patching scan or a circuit of the addition"):
            record(scanned(model, tmp_path / name, probes), name, tmp_path / "adder.json")
