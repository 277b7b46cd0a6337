"""Verdicts against the committed results and changed ones, and the cache of measurements."""

import cProfile
import json
import shutil
from collections import Counter
from copy import deepcopy
from dataclasses import replace
from inspect import CO_OPTIMIZED
from pathlib import Path

import pytest
from pandas import json_normalize

from circuits import ARTIFACTS
from circuits.runs.folder import RunConfig
from circuits.support.progress import Progress
from probes.claims import architectures, main, measurements, measuring
from probes.claims.evidence import Evidence, read_runs
from probes.claims.figures import draw_figures
from probes.claims.open_claims import NEXT_RUNS
from probes.claims.page import judge_all, render_claims
from trainers.plan import make_plan
from trainers.sweeps.grid import read_grid
from trainers.sweeps.settings import PRESETS, SweepSettings

ROOT, RESULTS = Path(__file__).parents[3], ARTIFACTS / "replication"


@pytest.fixture(scope="module")
def evidence():
    measured = json.loads((RESULTS / "measurements.json").read_text())["measured"]
    return Evidence(read_runs(RESULTS), measured)


def verdicts(evidence):
    return {claim["id"]: claim["verdict"] for claim in judge_all(evidence)}


def changed(evidence, task, kind, accuracy=None, dynamics=None, **training):
    """With other results, or another budget, for every run of this task and architecture."""

    def change(run):
        summary = deepcopy(run.summary)
        if accuracy is not None:
            summary["final"]["held_out"] |= {"uniform": accuracy, "stratified": accuracy}
        if dynamics:
            step = summary["dynamics"]["learned_at"] or run["steps"]
            summary["dynamics"] |= {"class": dynamics, "learned_at": step}
        return replace(run, summary=summary, settings=run.settings | training)

    runs = [change(r) if (r["task"], r["kind"]) == (task, kind) else r for r in evidence.runs]
    return replace(evidence, runs=runs)


@pytest.fixture
def as_when_measured(monkeypatch):
    """Later code would measure everything again, which takes minutes."""
    code = json.loads((RESULTS / "measurements.json").read_text()).get("code")
    monkeypatch.setattr(measurements, "code_digest", lambda: code)


@pytest.mark.slow
def test_the_command_gives_the_verdicts_that_the_readme_counts(tmp_path, as_when_measured):
    (tmp_path / "claims.md").write_text("my notes")
    assert main(["--out", str(tmp_path)]) == 0
    assert (tmp_path / "earlier-1" / "claims.md").read_text() == "my notes"
    committed = ROOT / "docs" / "replication"
    written, kept = ({path.name for path in each.glob("[!.]*.*")} for each in (tmp_path, committed))
    assert written == kept
    claims = json.loads((tmp_path / "claims.json").read_text())
    counts = Counter(claim["verdict"] for claim in claims if "paper" in claim["section"])
    readme = " ".join((ROOT / "README.md").read_text().split())
    assert all(f"{count} {verdict}" in readme for verdict, count in counts.items())


def test_the_committed_runs_are_the_cpu_preset_and_are_small(evidence, tmp_path):
    cells, runs = read_grid(PRESETS / "cpu.toml", tmp_path), {r.name: r for r in evidence.runs}
    assert {cell.name: cell.command for cell in cells} == {k: r.command for k, r in runs.items()}
    for cell in (cell for cell in cells if cell.settings.task == "counter"):
        assert make_plan(cell.settings, cell.command).config == RunConfig.read(RESULTS / cell.name)
    assert sum(path.stat().st_size for path in ARTIFACTS.rglob("*")) < 15e6


@pytest.mark.slow
def test_every_open_claim_names_runs_of_the_paper_preset_and_their_cost(tmp_path):
    claims = json.loads((ROOT / "docs" / "replication" / "claims.json").read_text())
    assert "not run" not in {claim["verdict"] for claim in claims}
    trained = [claim for claim in claims if claim["runs"]]
    assert all(claim["to_settle"] for claim in trained if claim["verdict"] == "inconclusive")
    cells = read_grid(PRESETS / "paper.toml", tmp_path)
    for further in NEXT_RUNS.values():
        chosen = SweepSettings(tmp_path, "paper", only=further.only).chosen(cells)
        budgets = [make_plan(cell.settings).config.training for cell in chosen]
        assert len(budgets) == further.runs
        assert sum(each["steps"] * each["batch_size"] for each in budgets) == further.sequences


def test_failure_refutes_nothing_until_it_has_the_papers_budget(evidence):
    assert verdicts(changed(evidence, "counter", "lstm", 0.5))["lstm"] == "not reproduced"
    assert verdicts(changed(evidence, "counter", "lstm", 0.02))["lstm"] == "inconclusive"
    full = changed(evidence, "counter", "lstm", 0.02, steps=100_000, batch_size=512)
    assert verdicts(full)["lstm"] == "inconclusive"  # the width is still not the paper's
    wide = [replace(run, settings=run.settings | {"width": 2048}) for run in full.runs]
    assert verdicts(replace(full, runs=wide))["lstm"] == "reproduced"
    above = changed(replace(full, runs=wide), "counter", "lstm", 0.12)
    assert verdicts(above)["lstm"] == "inconclusive"  # neither under 6% nor far over it


@pytest.mark.parametrize(
    ("wrong", "steps", "verdict"),
    [(0, 20_000, "reproduced"), (2870, 20_000, "inconclusive"), (2870, 50_000, "not reproduced")],
)
def test_a_perfect_sample_does_not_outvote_verification(wrong, steps, verdict, evidence):
    runs = changed(evidence, "counter", "transformer", 1.0, steps=steps).runs
    measured = {"exact_seed=0": {"verification": {"states": 2**20, "wrong": wrong}}}
    claim = next(claim for claim in architectures.CLAIMS if claim.id == "transformer-perfect")
    assert claim.judge(Evidence(runs, measured)).verdict == verdict


@pytest.mark.parametrize(
    ("norms", "verdict"),
    [
        ((10, 20, 12), "reproduced"),
        ((10, 20, 19), "not reproduced"),
        ((20, 12, 9), "not reproduced"),
    ],
)
def test_a_collapse_is_a_rise_and_then_a_fall(norms, verdict, evidence):
    run = next(run for run in evidence.runs if run.name == "exact_seed=0")
    step = run.summary["dynamics"]["learned_at"]
    metrics = [{"step": i * step, "weight_norm": norm} for i, norm in enumerate(norms)]
    assert verdicts(Evidence([replace(run, metrics=metrics)]))["norm-collapse"] == verdict


@pytest.mark.parametrize(
    ("claim", "task", "changes", "verdict"),
    [
        ("transformer-perfect", "counter", {"accuracy": 0.99}, "inconclusive"),
        ("transformer-perfect", "counter", {"accuracy": 0.99, "steps": 50_000}, "not reproduced"),
        ("grokking", "counter", {"dynamics": "grokking"}, "reproduced"),
        ("grokking", "counter", {"dynamics": "ordinary learning"}, "not reproduced"),
        ("grokking", "counter", {"dynamics": "not learned"}, "inconclusive"),
        ("grokking", "counter", {"steps": 15_000}, "not run"),
        ("low-decay", "counter", {"dynamics": "not learned"}, "inconclusive"),
        ("parity-plateau", "parity", {"dynamics": "plateau-then-jump"}, "reproduced"),
        ("parity-plateau", "parity", {"dynamics": "ordinary learning"}, "not reproduced"),
        ("parity-not-grokking", "parity", {"dynamics": "not learned"}, "inconclusive"),
        ("parity-pointer", "parity", {"dynamics": "not learned"}, "inconclusive"),
    ],
)
def test_a_changed_run_changes_its_verdict(claim, task, changes, verdict, evidence):
    assert verdicts(changed(evidence, task, "transformer", **changes))[claim] == verdict


@pytest.mark.parametrize(("score", "verdict"), [(0.95, "reproduced"), (0.85, "not reproduced")])
def test_a_changed_measurement_changes_its_verdict(score, verdict, evidence):
    measured = deepcopy(evidence.measured)
    measured["pythia"]["delimited"]["best_offset"]["L8H5"]["s_diag"] = score
    assert verdicts(replace(evidence, measured=measured))["pythia-l8h5"] == verdict


@pytest.mark.parametrize(
    "changes, counts, first_layer",
    [
        ({}, "reproduced", "not reproduced"),
        ({"miscounted": 20, "numbers": 2000}, "reproduced", "not reproduced"),
        ({"miscounted": 21, "numbers": 2000}, "not reproduced", "not reproduced"),
        ({"disagree": 201}, "inconclusive", "inconclusive"),
    ],
)
def test_a_program_decides_only_if_it_is_close_to_its_model(changes, counts, first_layer, evidence):
    name = "exact_seed=0" + measuring.AS_PROGRAM
    measured = evidence.measured | {name: evidence.measured[name] | changes}
    found = verdicts(replace(evidence, measured=measured))
    assert (found["short-program"], found["program-in-first-layer"]) == (counts, first_layer)


def test_a_program_is_also_run_on_the_numbers_that_are_nearly_all_ones(monkeypatch):
    """This one's window stops short for the two highest bits, which even draws do not show."""
    text = (ARTIFACTS / "programs" / "paper-recipe.py").read_text()
    found = {"program": text, "run": {"task_settings": {"bits": 20}}, "variables": []}
    found |= {"states": 1, "disagree": 0}
    monkeypatch.setattr(measuring, "decompile_model", lambda *_, **__: found)
    assert measuring.program("any", "cpu")["miscounted"] == 6


def test_with_no_evidence_nothing_is_run():
    assert set(verdicts(Evidence([])).values()) == {"not run"}
    assert draw_figures(Evidence([])) == {}


def test_a_runs_name_stays_text(evidence):
    name = "<b>`x`\x1b"
    runs = [replace(run, name=name) if run.name == "exact_seed=0" else run for run in evidence.runs]
    measured = evidence.measured | {name: evidence.measured["exact_seed=0"]}
    page = render_claims(judge_all(Evidence(runs, measured)), 1, [])
    assert "\x1b" not in page
    assert r"\<b\>\`x\`" in page


def test_changed_weights_are_measured_again(tmp_path, monkeypatch, as_when_measured):
    shutil.copytree(RESULTS / "exact_seed=0", tmp_path / "exact_seed=0")
    shutil.copy(RESULTS / "measurements.json", tmp_path)
    shutil.copy(ARTIFACTS / "counter" / "model.safetensors", tmp_path / "exact_seed=0")
    for name in ("counter", "program"):
        monkeypatch.setattr(measuring, name, lambda model, device: {"from": Path(model).name})
    runs = read_runs(tmp_path)
    found = measurements.gather(runs, tmp_path, tmp_path, False, "cpu", Progress())
    assert found["exact_seed=0"]["from"] == "exact_seed=0"
    assert json.loads((tmp_path / "measurements.json").read_text())["measured"] == found


def test_measurements_last_until_the_code_that_made_them_changes(tmp_path, monkeypatch):
    source, calls = tmp_path / "probes", []
    for folder in ("measures", "report", "claims"):
        (source / folder).mkdir(parents=True)
        (source / folder / "some.py").write_bytes(b"x = [1]\n")

    def measure(model, device):
        calls.append(model)
        return {}

    def measured_after(folder, code):
        (source / folder / "some.py").write_bytes(code)
        calls.clear()
        found = measurements.gather([], RESULTS, tmp_path / "out", False, "cpu", Progress())
        assert set(found) == {"sizes", "pythia", "shipped parity"}  # and none of the shipped runs
        return len(calls)

    monkeypatch.setattr(measurements, "_ROOT", tmp_path)
    monkeypatch.setattr("gc.collect", int)
    monkeypatch.setattr(measuring, "__file__", str(source / "claims" / "some.py"))
    monkeypatch.setattr(measuring, "sizes", lambda names: dict.fromkeys(names, 1))
    monkeypatch.setattr(measuring, "pythia", measure)
    monkeypatch.setattr(measuring, "parity", measure)
    assert measured_after("measures", b"x = [1]\n") == 2
    assert measured_after("report", b"x = [2]\n") == 0
    assert measured_after("measures", b'"""Words."""\r\nx = [  # more\r\n    1,\r\n]\r\n') == 0
    for code in (b"x = [0]", b"x = [False]", b"x = [None]", b"x = []", b"x = ()", b"y = ()"):
        assert measured_after("measures", code) == 2
    assert measured_after("claims", b"x = [2]\n") == 2


@pytest.mark.slow
def test_parity_is_measured_afresh_and_only_by_code_in_the_digest(evidence, monkeypatch):
    def fewer(function, **sizes):
        return lambda *args, **flags: function(*args, **flags | sizes)

    monkeypatch.setattr(measuring, "run", fewer(measuring.run, examples=8, bases=8))
    monkeypatch.setattr(measuring, "verify_model", fewer(measuring.verify_model, samples=100))
    monkeypatch.setattr("probes.verification.parity.PER_LENGTH", 2)
    with cProfile.Profile(builtins=False) as profile:
        found = measuring.parity(str(ARTIFACTS / "parity"), "cpu")
    assert found["fresh"]["states"] == 100
    assert found["fresh"]["wrong"] == found["length_sweep"]["wrong"] == 0
    assert found.keys() >= evidence.measured["shipped parity"].keys() - {"weights"}
    judge_all(replace(evidence, measured=evidence.measured | {"shipped parity": found}))

    # The flag tells functions from the bodies of modules and classes, which run on import.
    ran = {
        Path(call.code.co_filename)
        for call in profile.getstats()
        if call.code.co_flags & CO_OPTIMIZED
    }
    ours = {path for path in ran for name in ("circuits", "probes") if ROOT / name in path.parents}
    assert len(ours) > 20
    assert ours <= set(measurements.measuring_files())


def test_the_models_have_the_stored_sizes(evidence):
    found = measuring.sizes(["transformer-64", "lstm-64", "gru-64"])
    assert found.items() <= evidence.measured["sizes"].items()


@pytest.mark.slow
def test_the_probes_still_measure_what_is_stored_for_one_run(evidence):
    def numbers(record):
        return json_normalize(record).iloc[0].to_dict()

    found = numbers(measuring.probe_counter(str(RESULTS / "short_seed=0"), "cpu"))
    stored = numbers(evidence.measured["short_seed=0"])
    assert len(found) > 100
    for key, value in found.items():
        # A readout's accuracy moves by a whole prompt when rounding differs between machines.
        close = pytest.approx(value, abs=0.02) if isinstance(value, float) else value
        assert stored[key] == close, key


def test_a_sweep_without_runs_is_refused(tmp_path, capsys):
    assert main(["--sweep", str(tmp_path), "--out", str(tmp_path / "out")]) == 2
    assert "no finished run" in capsys.readouterr().err
