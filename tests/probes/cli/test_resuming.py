"""A killed scan or search goes on with the same command, and ends with the same bytes."""

import os
import shutil
import signal
from importlib import import_module
from itertools import count

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from circuits import Prompt, TextTask
from probes.cli.resuming import open_journal
from probes.graph.sites import Component
from probes.records import Packed
from probes.search.options import CircuitOptions
from probes.stats.samples import Sample, Units
from probes.study.journal import FolderJournal
from probes.study.opening import Arguments
from probes.study.study import Study
from tests.support import random_transformer, rng, save_tiny_checkpoint
from tests.trainers.forked import start_server
from trainers.sweeps.local import process_context

SMALL = "--model counter-built --bits 4 --examples 32"
COMMANDS = {
    "scan": ("probes.scan", f"{SMALL} --ablation mean,zero --by-position --compare-metrics", 6),
    "nodes": ("probes.circuit", f"{SMALL} --level nodes", 2),
    "edges": ("probes.circuit", f"{SMALL} --ablation mean --no-places --size 6", 2),
    "places": ("probes.circuit", f"{SMALL} --size 8", 2),
}
"""Each with the number of steps after which it is killed."""


def run(module, flags, out):
    """Into `out`, from its parent, so that the command line is the same for every folder."""
    out.parent.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(out.parent)
        return import_module(module).main([*flags.split(), "--out", out.name])


def run_until_killed(module, flags, out, steps):
    """The kill comes in the middle of saving the next step, at its worst moment."""
    calls, fsync = count(1), os.fsync
    os.fsync = lambda file: (
        os.kill(os.getpid(), signal.SIGKILL) if next(calls) > 2 * steps + 1 else fsync(file)
    )
    run(module, flags, out)


def kill(*arguments):
    start_server()
    process = process_context().Process(target=run_until_killed, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def files(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def measured(monkeypatch):
    """The names of the steps that are measured rather than read back."""
    names, step = [], FolderJournal.step

    def recording(self, name, kind, measure, rng=None):
        return step(self, name, kind, lambda: (measure(), names.append(name))[0], rng)

    monkeypatch.setattr(FolderJournal, "step", recording)
    return names


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_a_killed_command_resumes_and_ends_with_the_same_bytes(name, tmp_path, measured, capsys):
    module, flags, steps = COMMANDS[name]
    whole, killed = tmp_path / "whole" / "out", tmp_path / "killed" / "out"
    assert run(module, flags, whole) == 0
    every_step = measured.copy()
    kill(module, flags, killed, steps)
    assert list(killed.glob(".unfinished-*/*.partial")) and not (killed / "results.json").exists()

    measured.clear()
    assert run(module, flags, killed) == 0
    assert f"with {steps} of its steps finished" in capsys.readouterr().err
    assert measured == every_step[steps:] != []
    assert files(killed) == files(whole)
    assert not list(killed.glob(".unfinished-*"))


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_any_change_to_what_decides_the_results_starts_afresh(tmp_path, monkeypatch, capsys):
    model, out, pairs = (
        save_tiny_checkpoint(tmp_path / "model"),
        tmp_path / "out",
        tmp_path / "p.csv",
    )
    rows = "clean,corrupt,answer,wrong_answer\nsay a,say b, a, b\nsay c,say d, c, d\n"
    pairs.write_text(rows)
    flags = f"--model {model} --pairs {pairs} --probes patching --no-control"
    monkeypatch.setattr(
        "probes.measures.patching.run", lambda *_: signal.raise_signal(signal.SIGTERM)
    )

    def stopped(flags):
        assert run("probes.scan", flags, out) == 1
        *_, hint, last = (said := capsys.readouterr().err).splitlines()
        assert "the same command will resume" in hint and last == "interrupted"
        return said

    assert "afresh" not in stopped(flags)
    assert "differs in its flags\n" in stopped(f"{flags} --denoise")
    assert "resuming" in stopped(flags)  # the other command cost it nothing
    pairs.write_text(rows.replace("say c", "ask c"))
    assert "differs in its input files, prompts\n" in stopped(flags)
    weights = load_file(model / "model.safetensors")
    weights["embed_out.weight"][3, 3] += 0.01
    save_file(weights, tmp_path / "changed", {"format": "pt"})
    shutil.move(tmp_path / "changed", model / "model.safetensors")
    assert "differs in its model\n" in stopped(flags)
    monkeypatch.setattr("probes.cli.resuming.versions", lambda: {"circuit-probes": "9"})
    assert "differs in its version\n" in stopped(flags)


class FromData(TextTask):
    """`data` stands for files that the task reads, which leave its source unchanged."""

    name, symbols = "from-data", tuple("abcdefghijklmnopq")

    def __init__(self, **data):
        self.data = {"listed": "ab", "edited": "c", "rare": "d"} | data

    def pair(self, rng):
        filler = self.data["rare"] if rng.random() < 0.002 else "e"
        return Prompt(["a", filler], "a"), Prompt(["b", filler], "b")

    def every_prompt(self):
        return (Prompt([letter, "e"], letter) for letter in self.data["listed"])

    def edits(self, rng):
        return {"swap": (Prompt(["a", "e"], "a"), Prompt(["a", self.data["edited"]], "a"))}


@pytest.mark.parametrize("change", [{"listed": "abc"}, {"edited": "f"}, {"rare": "g"}])
def test_a_journal_serves_only_the_same_prompts_wherever_they_came_from(change, tmp_path):
    def journal(**data):
        given = Arguments(random_transformer(), FromData(**data))
        options = given.options(CircuitOptions, exact=True, examples=8)
        study = Study.from_options(options.study, given)
        return open_journal(tmp_path, "circuit", study, options, []).folder, study.examples

    (first, examples), (changed, same_examples) = journal(), journal(**change)
    assert examples == same_examples
    assert first == journal()[0] != changed


def test_a_step_read_back_leaves_the_generator_as_it_did(tmp_path):
    def draws():
        generator, journal = rng(), FolderJournal(tmp_path, "scan", {})
        return journal.step("draw", float, generator.random, generator), generator.random()

    assert draws() == draws() == tuple(rng().random(2))


def test_a_damaged_step_is_measured_again_and_no_other_file_is_removed(tmp_path):
    journal, other = (FolderJournal(tmp_path, "scan", {"flags": flags}) for flags in "12")
    for each in (journal, other):
        each.step("a", str, lambda: "first")
    (file,) = journal.folder.glob("*.json.gz")
    saved = file.read_bytes()
    for damaged in (saved[:-4], saved[:12] + bytes([saved[12] ^ 1]) + saved[13:], b""):
        file.write_bytes(damaged)
        assert journal.step("a", str, lambda: "again") == "again"
    (journal.folder / "notes.txt").write_text("mine")
    journal.clear()
    assert [path.name for path in journal.folder.iterdir()] == ["notes.txt"]
    assert other.has("a")


def test_steps_that_two_comparisons_share_stay_until_the_first_is_finished(tmp_path):
    FolderJournal(tmp_path, "compare", {}, "stopped").step("a", int, lambda: 1)
    other = FolderJournal(tmp_path, "compare", {}, "other")
    assert (other.step("a", int, lambda: 0), other.step("b", int, lambda: 2)) == (1, 2)
    other.clear()
    resumed = FolderJournal(tmp_path, "compare", {}, "stopped")
    assert resumed.finished_steps == 2
    resumed.clear()
    assert not any(tmp_path.iterdir())


def test_a_step_keeps_types_and_every_bit(tmp_path):
    kind = tuple[dict[Component, float], str, Packed[np.ndarray], Sample]
    array = np.float32([[0.1, 3], [2, 1e-40]]).T
    sample = Units([0, 0, 1], weighted=True).sample([1, 1, 4])
    value = {Component("head", 1, 2): 0.1 + 0.2}, "\udcff", array, sample
    FolderJournal(tmp_path, "scan", {}).step("a", kind, lambda: value)
    read = FolderJournal(tmp_path, "scan", {}).step("a", kind, pytest.fail)
    assert read[:2] == value[:2] and read[3].mean == 2
    assert (read[2].dtype, read[2].tobytes()) == (array.dtype, array.tobytes())


@pytest.mark.slow
def test_a_killed_comparison_keeps_each_models_steps(tmp_path, measured, capsys):
    flags = "--models counter-built counter --examples 8 --probes diagonal"
    whole, killed = tmp_path / "whole" / "out", tmp_path / "killed" / "out"
    assert run("probes.compare", flags, whole) == 0
    every_step = measured.copy()
    steps = len(every_step) // 2 + 1  # all of the first model's, and one of the second's
    kill("probes.compare", flags, killed, steps)

    measured.clear()
    assert run("probes.compare", flags, killed) == 0
    assert "counter: resuming, with 1 of its steps finished" in capsys.readouterr().err
    assert measured == every_step[steps:] != []
    assert files(killed) == files(whole)
