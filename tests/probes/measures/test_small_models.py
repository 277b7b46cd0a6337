"""The same probes on each task's own vocabulary, with models that have learned nothing."""

import numpy as np
import pytest

from circuits.models.loading.subject import Subject
from circuits.support.json_text import to_json
from circuits.tasks.registry import TASKS
from probes.report.csv_table import components_csv
from tests.reports import headline, render_page, typed
from tests.support import random_transformer, scan


def untrained(task, **config):
    model = random_transformer(n_layers=2, d_vocab=len(TASKS[task].symbols), **config)
    return Subject("untrained", model, 256, task)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "flags", "skipped"),
    [
        ("addition", {"digits": 2}, set()),
        ("counter", {"bits": 9, "endian": "little", "numbers": 3}, set()),
        ("induction", {"length": 6}, {"truth_table", "counterfactuals"}),
        ("parity", {"digits": 30}, set()),
    ],
)
def test_every_task_runs_or_says_why_not(task, flags, skipped):
    flags = {"examples": 24, "ablation": "resample,mean,zero", "residual": True, **flags}
    results = scan(untrained(task), **flags)
    assert {name for name, probe in results["probes"].items() if "skipped" in probe} == skipped
    assert not results["named"].get("truth_table/computes")
    assert f"does not solve the {task} task" in headline(results)
    assert "its answers depend" not in render_page(results)
    assert len(components_csv(typed(results)).splitlines()) == 11
    assert to_json(results) == to_json(scan(untrained(task), **flags))


def test_one_example_gives_numbers_but_names_nothing():
    results = scan(untrained("parity"), examples=1, digits=9)
    assert results["probes"]["patching"]["named"] == results["probes"]["ablation"]["named"] == []
    assert "normalised" not in results["probes"]["patching"]["components"]["L0H0"]
    assert "NaN" not in to_json(results)


def test_the_parity_papers_measures_under_uniform_attention():
    subject = untrained("parity")
    for block in subject.model.blocks:
        block.attn.W_Q.data.zero_()
        block.attn.b_Q.data.zero_()
    results = scan(subject, examples=40, probes="diagonal", digits=20)
    digits = np.array([len(example["tokens"]) - 7 for example in results["data"]["examples"]])
    three = np.minimum(digits, 3)
    expected = {
        "last_over_digits": 1 / digits,
        "last_three_over_digits": three / digits,
        "last_over_all": 1 / (digits + 7),
        "last_three_over_all": three / (digits + 7),
        "top1_rate": 1 / digits,
    }
    for measure, values in expected.items():
        found = results["probes"]["diagonal"]["digits"][measure]
        figures = found["heads"]["L1H2"]["mean"], found["layers"]["L0"]["mean"], found["uniform"]
        assert figures == pytest.approx([values.mean()] * 3, abs=1e-6)
    assert results["probes"]["diagonal"]["named"] == []


def test_a_probes_numbers_do_not_depend_on_which_others_ran():
    alone, together = (
        scan(untrained("addition"), examples=8, probes=probes)["probes"]["ablation"]
        for probes in ("ablation", "patching,ablation,counterfactuals")
    )
    assert alone == together
    other_seed = scan(untrained("addition"), examples=8, probes="ablation", seed=1)
    assert other_seed["probes"]["ablation"] != alone
