"""The study of a model that can add: its verdicts follow its record, and its page quotes it."""

import json
from copy import deepcopy
from pathlib import Path

import pytest

from circuits.models.loading import ARTIFACTS
from probes import scan
from probes.claims import adder, adder_record
from probes.claims.evidence import Evidence
from probes.report.formats import interval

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
    page = (Path(__file__).parents[2] / "docs" / "adder.md").read_text()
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


def test_recording_one_run_keeps_the_others(tiny_folder, tmp_path):
    flags = "--probes patching --flip digit --examples 8 --seed 5 --no-control"
    out = tmp_path / "runs" / "units"
    assert scan.main(["--model", str(tiny_folder), *flags.split(), "--out", str(out)]) == 0
    record = tmp_path / "adder.json"
    record.write_bytes((ARTIFACTS / "adder.json").read_bytes())
    adder_record.condense(adder_record.RecordSettings(out.parent, record), "")
    after = json.loads(record.read_text())["runs"]
    assert after.pop("units")["seed"] == 5
    assert after == {name: run for name, run in RUNS.items() if name != "units"}
