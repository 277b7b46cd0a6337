"""Sweeps: grids, local processes, and a real Dask scheduler with two workers on loopback."""

import csv
import os
import shlex
import shutil
import signal
import threading
import time
from contextlib import contextmanager
from unittest.mock import Mock

import dask
import psutil
import pytest
from distributed import Client, LocalCluster
from hypothesis import given, settings
from hypothesis import strategies as st

from circuits.commands import parse_flags
from circuits.models.small.architecture import Architecture
from circuits.support.files import locked
from tests.trainers.forked import start_server, started
from trainers import sweep
from trainers.plan import make_plan
from trainers.settings import TrainSettings
from trainers.sweeps import jobs
from trainers.sweeps.grid import read_grid
from trainers.sweeps.jobs import first_free
from trainers.sweeps.settings import PRESETS

GRID = """
[defaults]
task = "counter"
bits = 6
width = 16
batch-size = 8
steps = 60
checkpoint_every = 5
eval_every = 60

[[grid]]
name = "good"
arch = ["transformer", "gru"]

[[grid]]
name = "diverges"
learning_rate = 1e30
"""
GOOD = ["good_arch=transformer_seed=0", "good_arch=gru_seed=0"]


def run(folder, *flags, grid=GRID):
    (folder / "grid.toml").write_text(grid)
    return sweep.main(["--grid", str(folder / "grid.toml"), "--out", str(folder / "out"), *flags])


@pytest.fixture(autouse=True)
def quick_ticks(monkeypatch):
    monkeypatch.setattr("trainers.sweeps.cluster.TICK_SECONDS", 0.1)


def outputs(folder):
    names = ["runs.csv", *(f"{name}/model.safetensors" for name in GOOD)]
    return [(folder / "out" / name).read_bytes() for name in names]


def killing_a_trainer(folder, killed, times=1):
    """Kills the child of ours that holds the first run's lock, once it has a checkpoint."""
    run_folder = folder / "out" / GOOD[0]

    def ended():
        table = folder / "out" / "runs.csv"
        return table.exists() and f"{GOOD[0]},good,unfinished" not in table.read_text()

    def watch():
        while len(killed) < times and not ended():
            time.sleep(0.02)
            if any(run_folder.glob("checkpoints/step-[1-9]*.safetensors")):
                for child in psutil.Process().children(recursive=True):
                    if child.pid not in killed and holds(child, run_folder / ".lock"):
                        os.kill(child.pid, signal.SIGKILL)
                        killed.append(child.pid)

    threading.Thread(target=watch, daemon=True).start()


def holds(process, path):
    try:
        return any(file.path == str(path) for file in process.open_files())
    except psutil.Error:
        return False


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    start_server()
    assert run(folder, "--workers", "2") == 1
    return folder


@pytest.mark.slow
def test_a_failed_run_spares_the_others_and_finished_ones_are_skipped(local, capsys):
    rows = list(csv.DictReader((local / "out" / "runs.csv").read_text().splitlines()))
    assert [(row["run"], row["status"]) for row in rows] == [
        *((name, "done") for name in GOOD),
        ("diverges_seed=0", "failed"),
    ]
    assert "NaN" in rows[2]["error"]
    assert rows[1]["parameters"] == str(3 * 64 + 3 * 16 * (64 + 16 + 2) + 16 * 3 + 3)
    written = (local / "out" / GOOD[0] / "summary.json").stat().st_mtime_ns
    assert run(local) == 1
    shown = capsys.readouterr().out
    assert "3 runs, of which 2 are finished\nestimated cost" in shown
    assert (local / "out" / GOOD[0] / "summary.json").stat().st_mtime_ns == written
    table = (local / "out" / "runs.csv").read_bytes()
    assert run(local, "--only", "good*") == 0
    assert (local / "out" / "runs.csv").read_bytes() == table  # the failure is still listed
    assert run(local, grid=GRID.replace("bits = 6", "bits = 7")) == 2
    assert "holds a different run" in capsys.readouterr().err


@pytest.mark.slow
def test_a_closed_pipe_stops_no_sweep(tmp_path):
    grid = GRID.replace("steps = 60", "steps = 1").split('[[grid]]\nname = "diverges"')[0]
    (tmp_path / "grid.toml").write_text(grid)
    flags = ["--grid", tmp_path / "grid.toml", "--out", tmp_path, "--scheduler"]
    with (
        cluster_of(1) as cluster,
        started("trainers.sweep", [*flags, cluster.scheduler_address]) as process,
    ):
        process.join()
        assert process.exitcode == 0
    assert (tmp_path / "runs.csv").read_text().count(",good,done,") == 2


@pytest.mark.slow
def test_a_killed_process_is_resumed(local, tmp_path):
    killing_a_trainer(tmp_path, killed := [])
    assert run(tmp_path, "--workers", "2") == 1
    assert killed
    assert outputs(tmp_path) == outputs(local)


@contextmanager
def cluster_of(workers, **scheduler):
    """Its workers are forked from the server that local runs use, which has the libraries."""
    start_server()
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", **scheduler}
    with (
        dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}),
        LocalCluster(n_workers=workers, **options) as cluster,
    ):
        yield cluster


@pytest.mark.slow
def test_a_cluster_survives_a_killed_worker_and_gives_the_local_results(local, tmp_path):
    with cluster_of(2) as cluster, Client(cluster) as client:
        workers = set(client.run(os.getpid).values())
        killing_a_trainer(tmp_path, killed := [])
        assert run(tmp_path, "--scheduler", cluster.scheduler_address) == 1
    assert len(workers) == 2
    assert killed[0] in workers
    assert outputs(tmp_path) == outputs(local)


@pytest.mark.parametrize("allowed_failures", [0, 3])
@pytest.mark.slow
def test_a_run_that_kills_its_worker_has_three_tries_and_spares_the_queue(
    allowed_failures, tmp_path
):
    grid = GRID.replace('"gru"]', "]\nsteps = 99999").replace("learning_rate = 1e30", "steps = 1")
    with cluster_of(1, allowed_failures=allowed_failures) as cluster:
        killing_a_trainer(tmp_path, killed := [], times=4)
        assert run(tmp_path, "--scheduler", cluster.scheduler_address, grid=grid) == 1
    assert len(killed) == 3
    killer, queued = csv.DictReader((tmp_path / "out" / "runs.csv").read_text().splitlines())
    assert killer["error"] == "error: its worker was killed 3 times"
    assert queued["status"] == "done"
    assert not list((tmp_path / "out").glob(".*"))


def test_a_dry_run_builds_only_small_models_and_refuses_what_cannot_fit(
    tmp_path, monkeypatch, capsys
):
    def build(shape, original=Architecture.build):
        assert shape.width <= 128
        return original(shape)

    monkeypatch.setattr(Architecture, "build", build)
    for module in ("circuits.support.memory", "trainers.sweeps.local"):
        monkeypatch.setattr(f"{module}.machine_memory", lambda: 8 * 10**9)
    grid = '[[grid]]\ntask = "counter"\nbits = 4\nheads = 3\nwidth = [2046, 2052, 6144]'
    flags = ["--dry-run", "--device", "cpu", "--workers", "2"]
    assert run(tmp_path, *flags, grid=grid) == 2
    assert "width=6144_seed=0: training 906,178,563 parameters needs" in capsys.readouterr().err
    assert run(tmp_path, *flags, "--only", "*=20*", grid=grid) == 0
    assert "with 1 such worker\n" in capsys.readouterr().out  # each takes over 4 GB


def test_a_dry_run_times_mamba_on_the_start_of_a_long_sequence(tmp_path, monkeypatch):
    lengths = []

    def forward(model, tokens):
        lengths.append(tokens.shape[1])
        return model.head.bias.expand(*tokens.shape, -1)

    monkeypatch.setattr("circuits.models.small.mamba.Mamba.forward", forward)
    grid = '[[grid]]\ntask = "counter"\narch = "mamba"\nbits = 32\nnumbers = 64'
    assert run(tmp_path, "--dry-run", grid=grid) == 0
    assert lengths == [640, 640]


@pytest.mark.slow
def test_an_edited_table_is_moved_aside(local, tmp_path):
    shutil.copytree(local / "out", tmp_path / "out")
    table = tmp_path / "out" / "runs.csv"
    table.write_text(edited := table.read_text().replace(",done,", ",checked,", 1))
    assert run(tmp_path, "--only", "good*") == run(tmp_path, "--only", "good*") == 0
    (moved,) = (tmp_path / "out").glob("earlier-*")
    assert moved.read_text() == edited


def test_a_second_sweep_on_one_folder_is_refused(tmp_path, capsys):
    with locked(tmp_path / "out"):
        assert run(tmp_path) == 2
    assert "another run is using" in capsys.readouterr().err


def test_a_worker_sets_the_allocator_itself(tmp_path, monkeypatch):
    """On a cluster, no command of ours has run in its process."""
    monkeypatch.setattr(jobs, "tune_memory", allocator := Mock())
    monkeypatch.setattr("torch.set_num_threads", Mock())
    (tmp_path / "grid.toml").write_text(GRID.replace("steps = 60", "steps = 1"))
    assert jobs.train_cell(read_grid(tmp_path / "grid.toml", tmp_path)[1], "cpu") is None
    allocator.assert_called_once()


def test_runs_take_one_gpu_each(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with first_free("ab") as first:
        with first_free("ab") as second:
            assert (first, second) == (0, 1)
        with first_free("ab") as again:
            assert again == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("bits = 6", "bitz = 6"), "Did you mean 'bits'?"),
        (("bits = 6", "bits = 6.5"), "must be a whole number"),
        (("bits = 6", "bits = true"), "must be a whole number"),
        (("bits = 6", "bits = []"), "empty list"),
        (("bits = 6", "bits = [6, 6]"), "two runs are named"),
        (("bits = 6", "bits = [6, 99]"), "--bits must be from 2 to 64"),
        (("bits = 6", 'endian = "small"'), "Choose from big, little"),
        (("bits = 6", "bits = "), "as TOML"),
        (("bits = 6", "bits = " + "9" * 5000), "as TOML"),
        (("bits = 6", "bits = " + "[" * 5000), "nested too deeply"),
        (("bits = 6", "bits = " + "{a = " * 5000), "nested too deeply"),
        (("bits = 6", "bits" + ".a" * 50_000 + " = 6"), "nested too deeply"),
        (("bits = 6", "bits = [[6]]"), "must be a whole number"),
        (('"gru"', '"../rnn"'), "unknown architecture"),
        (('"good"', '"../up"'), "letters, digits and hyphens"),
        (("[defaults]", "[[defaults]]"), "[defaults] must be a table"),
        (("[defaults]", ""), "out of place"),
        (("[defaults]", "format = 2\n[defaults]"), "format 2"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_bad_grid_is_refused_before_anything_trains(change, message, tmp_path, capsys):
    assert run(tmp_path, grid=GRID.replace(*change)) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@settings(max_examples=10)
@given(
    st.lists(st.floats(0, 2), min_size=1, max_size=3, unique=True),
    st.lists(st.integers(0, 9), min_size=1, max_size=3, unique=True),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_each_cell_has_a_command_that_trains_it(tmp_path_factory, decays, seeds, encoding):
    folder = tmp_path_factory.getbasetemp()
    text = f'[[grid]]\r\ntask = "counter"\r\nweight_decay = {decays}\r\nseed = {seeds}\r\n'
    (folder / "any.toml").write_bytes(text.encode(encoding))
    cells = read_grid(folder / "any.toml", folder)
    parsed = [parse_flags("", TrainSettings, shlex.split(cell.command)[3:]) for cell in cells]
    assert [(p.weight_decay, p.seed) for p in parsed] == [(d, s) for d in decays for s in seeds]


@pytest.mark.slow
def test_the_quick_preset(tmp_path, monkeypatch):
    """Every run is checked, and one of each architecture is trained, in this process."""

    def run_here(pool, cells, device):
        yield {cell.name: jobs.train_cell(cell, device) for cell in cells}

    monkeypatch.setattr("trainers.sweeps.local.Processes.run", run_here)
    monkeypatch.setattr("torch.set_num_threads", Mock())
    assert sweep.main(["--preset", "quick", "--only", "arch*", "--out", str(tmp_path)]) == 0
    table = csv.DictReader((tmp_path / "runs.csv").read_text().splitlines())
    rows = [row for row in table if row["status"] == "done"]
    assert {row["arch"] for row in rows} == {"transformer", "lstm", "gru", "mamba", "mamba2"}
    assert all(float(row["loss"]) < 0.6 for row in rows)  # guessing gives ln 2


def test_the_paper_preset_has_table_1_at_five_seeds(tmp_path):
    cells = read_grid(PRESETS / "paper.toml", tmp_path)
    assert {cell.settings.seed for cell in cells} == set(range(5))
    training = make_plan(cells[0].settings).config.training
    keys = ("steps", "batch_size", "learning_rate", "weight_decay", "beta2")
    assert [training[key] for key in keys] == [50_000, 512, 1e-3, 1, 0.98]
