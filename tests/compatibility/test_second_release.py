"""What commit 3759643 stored opens whole: scans, circuits of each kind, a proof, a comparison."""

import csv
import json
import tarfile
from pathlib import Path

import pytest

import probes
from circuits import InputError
from circuits.models.loading.by_name import built_subject
from tests.compatibility.store_second import ARCHIVE, STORED
from tests.reports import render_page, screen_text

BUILT_EDGES = {
    "embed -> L0H0.V",
    "embed -> L0MLP",
    "L0MLP -> L1H0.K",
    "L0H0 -> L1MLP",
    "L1H0 -> L1MLP",
    "L1MLP -> logits",
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("second")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


def contents(file):
    text = Path(file).read_text()
    return json.loads(text) if file.suffix == ".json" else list(csv.DictReader(text.splitlines()))


@pytest.mark.parametrize("name", STORED)
def test_saving_it_again_loses_nothing(name, stored, tmp_path, no_figures):
    results = probes.Results.load(stored / name)
    assert dict(results) == contents(stored / name / "results.json")
    assert all(len(results.to_dataframe(table)) for table in results.tables)
    assert results["run"]["model"].split(",")[0] in screen_text(results)
    results.save(tmp_path)
    for file in (stored / name).iterdir():
        old, new = contents(file), contents(tmp_path / file.name)
        assert old.items() <= new.items() if isinstance(old, dict) else old == new, file.name


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nodes", "exact", "comparison"])
def test_its_figures_are_drawn(name, stored):
    results = probes.Results.load(stored / name)
    assert render_page(results).count('data-download="svg"') == len(results.figures) > 1


@pytest.mark.parametrize(
    "file", ["edges", "edges/results.json", "edges/mib.json", "exact", "evaluated/circuit.json"]
)
def test_its_circuits_of_edges_are_the_one_that_was_built(file, stored):
    assert set(map(str, probes.Circuit.load(stored / file).edges)) == BUILT_EDGES


def test_its_mib_file_and_its_circuit_of_nodes_still_do_the_task(stored):
    study = probes.Study(built_subject(4), examples=16)
    for file in ("edges/mib.json", "nodes"):
        score = study.score(probes.Circuit.load(stored / file))
        assert score.faithfulness.mean == pytest.approx(1, abs=0.01)


def test_a_circuit_whose_examples_were_not_recorded_is_not_called_held_out(stored):
    assert "held-out" not in screen_text(probes.Results.load(stored / "edges"))


def test_its_comparison_keeps_its_findings(stored):
    results = probes.Results.load(stored / "comparison")
    table = results.to_dataframe("findings")
    assert list(table.holds) == [
        x for each in results["findings"] for x in each["by_model"].values()
    ]
    assert "L1MLP matters under patching, carry pairs" in set(table.finding)
    assert "the circuit has an edge from L1MLP to the output" in set(table.finding)


@pytest.mark.parametrize(
    ("name", "path", "message"),
    [
        ("edges", ("alone", "faithfulness"), r"alone\.faithfulness: it is missing"),
        ("comparison", ("models", "counter", "effects"), r"counter\.effects: it is missing"),
        ("scan", ("behaviour", "accuracy", "mean"), r"behaviour\.accuracy\.mean: it is missing"),
    ],
)
def test_a_damaged_file_is_refused_by_the_key_that_it_lacks(name, path, message, stored, tmp_path):
    damaged = inner = contents(stored / name / "results.json")
    for key in path[:-1]:
        inner = inner[key]
    del inner[path[-1]]
    (tmp_path / "results.json").write_text(json.dumps(damaged))
    with pytest.raises(InputError, match=f"is damaged: .*{message}"):
        probes.Results.load(tmp_path)
