"""The study of a model that can add: its verdicts follow its record, and its page quotes it."""

import json
from copy import deepcopy
from pathlib import Path

import pytest

from circuits.models.loading import ARTIFACTS
from probes.claims import adder
from probes.claims.evidence import Evidence
from probes.report.formats import interval

RUNS = json.loads((ARTIFACTS / "adder.json").read_text())["runs"]


def verdicts(runs):
    return [check.judge(Evidence([], {"adder": runs})).verdict for check in adder.CHECKS]


def effects(runs, run, family):
    return runs[run]["patching"][family]["components"]


def test_each_verdict_changes_with_the_measurement_that_it_rests_on():
    assert verdicts(RUNS) == ["inconclusive", "reproduced", "not reproduced"]
    runs = deepcopy(RUNS)
    effects(runs, "four-digits", "digit")["L24H2"]["named"] = True
    effects(runs, "hundreds", "carry")["L24H0"]["normalised"]["mean"] = 0.4
    runs["tens"]["truth_table"]["mlps"]["L24MLP"]["computes"] = ["carry_in"]
    assert verdicts(runs) == ["reproduced", "inconclusive", "reproduced"]


@pytest.mark.parametrize(("family", "heads"), [("digit", ["L24H2", "L24H9"]), ("carry", ["L24H0"])])
def test_the_page_quotes_the_record(family, heads):
    page = (Path(__file__).parents[2] / "docs" / "adder.md").read_text()
    tables = adder.tables_of(RUNS, family)
    assert len(tables) >= 4
    for setting, table in tables.items():
        (row,) = (line for line in page.splitlines() if line.startswith(f"| {setting} |"))
        assert all(interval(table[head]["normalised"]) in row for head in heads)
