"""A task in a file, from training to a verified circuit, as in docs/own-task.md."""

import csv
import json
import re
import shutil
from itertools import product
from pathlib import Path

import pytest
import torch

import circuits
import probes
import trainers
from circuits import console
from circuits.support.errors import Notice
from circuits.tasks.encoding import Vocabulary
from circuits.tasks.task_file import load_task, source_of
from probes import scan, verify
from trainers import sweep, train
from trainers.sweeps import local
from trainers.sweeps.grid import read_grid
from trainers.sweeps.jobs import train_cell

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]
EXAMPLE = (ROOT / "docs" / "examples" / "lookup.py").read_text()
PAGE = (ROOT / "docs" / "own-task.md").read_text()
SYMBOLS = "abcd0123"


def commands_on_the_page():
    block = re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1]
    return [line.split()[1:] for line in block.replace("\\\n", "").splitlines()]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Where the page's commands have been run, as they stand."""
    here = tmp_path_factory.mktemp("own")
    (here / "docs" / "examples").mkdir(parents=True)
    (here / "docs" / "examples" / "lookup.py").write_text(EXAMPLE)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(here)
        for arguments in commands_on_the_page():
            assert console.main(arguments) == 0
    return here


def written(tmp_path, source, name="Lookup"):
    path = tmp_path / "lookup.py"
    path.write_bytes(source) if isinstance(source, bytes) else path.write_text(source)
    return f"{path}:{name}"


def verifying(folder, tmp_path, *flags):
    return verify.main(["--model", f"{folder}/runs/lookup", "--out", f"{tmp_path}/out", *flags])


def test_the_page_goes_from_training_to_a_verified_circuit(folder):
    assert EXAMPLE[EXAMPLE.index("from itertools") :] in PAGE
    model = circuits.load_model(folder / "runs/lookup")
    tokens = torch.tensor([[*w, 4 + i] for w in product(range(4), repeat=4) for i in range(4)])
    right = tokens.gather(1, tokens[:, -1:] - 4)[:, 0]
    assert torch.equal(model(tokens)[:, -1].argmax(-1), right)
    for name in ("verify", "circuit-verify"):
        found = probes.Results.load(folder / f"scans/runs-lookup-Lookup-{name}")
        assert (found["states"], found["wrong"], found["exhaustive"]) == (1024, 0, True)
        assert found["by_stratum"] == {str(i): {"states": 256, "wrong": 0} for i in range(4)}
    edges = found["run"]["circuit"]["edges"]
    # The index must reach a head's query, and the letters its values.
    assert {edge[-2:] for edge in edges if edge.startswith("embed")} >= {".Q", ".V"}
    assert not list(folder.rglob("__pycache__"))


def test_a_variable_with_four_values_is_tabled_and_swapped(folder):
    run, task = folder / "runs/lookup", f"{folder}/docs/examples/lookup.py:Lookup"
    table = probes.run(run, task, probes="truth_table", examples=32)["probes"]["truth_table"]
    assert table["cells"] == [f"letter={letter}" for letter in "abcd"]
    # The one layer's heads have fetched the letter before the MLP runs.
    assert sorted(table["mlps"]["L0MLP"]["receives"]) == [f"letter is {x}" for x in "abcd"]
    swaps = probes.find_circuit(run, task, examples=64, subspaces=False)["interchange"]
    found = swaps["variables"]["letter"]
    assert len(found["direction"]["write"]) == 3
    assert found["when_it_should_change"]["mean"] > 0.5
    assert found["controls"]["random_direction"]["when_it_should_change"]["mean"] < 0.2


def test_the_default_search_says_where_the_letter_and_the_index_are_read(folder):
    run, task = folder / "runs/lookup", f"{folder}/docs/examples/lookup.py:Lookup"
    found = probes.find_circuit(run, task, examples=64, method="eap-ig")
    assert found["ablations"] == ["corrupt", "scrambled", "mean"]
    from_the_input = {(x.port, x.at) for x in found.circuit if x.sender.name == "embed"}
    assert from_the_input >= {("V", "source"), ("Q", "last")}


def test_edits_are_measured_and_shown(folder, tmp_path, no_figures):
    edits = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
    task = written(tmp_path, f"{EXAMPLE}\n{edits}")
    flags = f"--model {folder}/runs/lookup --probes counterfactuals --examples 16 --no-control"
    assert scan.main([*flags.split(), "--task", task, "--out", str(tmp_path / "s")]) == 0
    families = probes.Results.load(tmp_path / "s")["probes"]["counterfactuals"]["families"]
    rates = {k: (x["expected_change_rate"], x["change_rate"]["mean"]) for k, x in families.items()}
    assert rates == {"change the letter asked for": (1, 1), "change another letter": (0, 0)}
    assert "change another letter" in (tmp_path / "s" / "report.html").read_text()


def test_the_user_is_told_when_the_source_has_changed(folder, tmp_path, capsys):
    saved_on_windows = b"\xef\xbb\xbf" + EXAMPLE.encode().replace(b"\n", b"\r\n")
    assert verifying(folder, tmp_path, "--task", written(tmp_path, saved_on_windows)) == 0
    assert "note" not in capsys.readouterr().err
    task = written(tmp_path, EXAMPLE + "# edited\n")
    assert verifying(folder, tmp_path, "--task", task) == 0
    assert "note: lookup.py:Lookup has changed since" in capsys.readouterr().err
    assert probes.Results.load(tmp_path / "out")["run"]["task_source"]["changed"]
    with pytest.warns(Notice, match="has changed"):
        probes.verify_model(folder / "runs/lookup", load_task(task))


def test_the_source_takes_in_the_modules_beside_it_and_an_instances_name(tmp_path):
    (tmp_path / "lookup_sizes.py").write_text("SIZE = 4\n")
    (tmp_path / "lookup_parent.py").write_text(f"import lookup_sizes\n{EXAMPLE}")
    named = written(tmp_path, "from lookup_parent import Lookup\nmine = Lookup()\n", "mine")
    before = source_of(load_task(named))
    assert before.name == "lookup.py:mine"
    (tmp_path / "unrelated.py").write_text("x = 1\n")
    assert source_of(load_task(named)) == before
    (tmp_path / "lookup_sizes.py").write_text("SIZE = 5\n")
    assert source_of(load_task(named)).sha256 != before.sha256


def test_a_bad_value_from_an_inherited_method_is_shown_at_that_method(folder, tmp_path, capsys):
    source = EXAMPLE.replace("stratum=index", "stratum=-1")
    (tmp_path / "lookup_faulty.py").write_text(source)
    task = written(tmp_path, "from lookup_faulty import Lookup\nclass Mine(Lookup): pass", "Mine")
    assert verifying(folder, tmp_path, "--task", task) == 2
    line = source[: source.index("def pair")].count("\n") + 1
    assert f"lookup_faulty.py, line {line}, `def pair" in capsys.readouterr().err


def test_a_run_resumes_after_an_edit_only_if_its_examples_are_the_same(folder, tmp_path, capsys):
    shutil.copytree(folder / "runs/lookup", tmp_path / "run")
    flags = [*commands_on_the_page()[0][1:], "--out", str(tmp_path / "run"), "--task"]
    assert train.main([*flags, written(tmp_path, EXAMPLE + "# edited\n")]) == 0
    assert capsys.readouterr().err.count("has changed since") == 1
    other = EXAMPLE.replace("letter = word[index]", "letter = word[index].replace('a', 'b')")
    assert train.main([*flags, written(tmp_path, other)]) == 2
    assert "now gives other examples" in capsys.readouterr().err


def test_opening_a_run_folder_never_runs_code(folder, tmp_path, capsys):
    named = written(tmp_path, f"open({str(tmp_path / 'ran')!r}, 'w')\n{EXAMPLE}")
    shutil.copytree(folder / "runs/lookup", run := tmp_path / "runs/lookup")
    config = json.loads((run / "config.json").read_text())
    assert config["task_source"]["name"] == "lookup.py:Lookup"
    config |= {"task": named, "task_source": config["task_source"] | {"name": named}}
    for stored, said in (
        (config, "give it again with --task"),
        (config | {"symbols": None}, "damaged"),
    ):
        (run / "config.json").write_text(json.dumps(stored))
        assert verifying(tmp_path, tmp_path) == 2
        assert said in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("old", "new", "blamed", "said"),
    [
        ("word.copy()", "word.cpy()", "other = word.cpy()", "AttributeError"),
        ("letter = word[index]", "letter = word[index + 9]", "letter = word[", "IndexError"),
        ("def pair(self, rng):", "def pair(self, rng)", "def pair", "SyntaxError: expected ':'"),
        ("from itertools", "from itertool", "from itertool", "ModuleNotFoundError"),
        ("LETTERS, LENGTH =", "raise SystemExit(3)\nx =", "raise SystemExit", "SystemExit"),
        ("def pair(", "def pairs(", "class Lookup", "abstract method"),
        (", prompt(other, index)", "", "def pair", "must give two Prompts"),
        ("*word, str(index)", "*word, index", "def pair", "must be text"),
        ("*word, str(index)", "*word, '?'", "def pair", "'?' is not one of the task's symbols"),
        ("product(LETTERS,", "product('abc?',", "def every_prompt", "'?' is not one of"),
        ("stratum=index", "stratum=-1", "def pair", "stratum must be from 0"),
        ("sources=[index]", "sources=index", "def pair", "sources must be a list"),
        ("sources=[index]", "sources=[index / 1]", "def pair", "must be whole numbers"),
        ('{"letter": letter}', '{"word": word}', "def pair", "variables must be a dictionary"),
        ("(*LETTERS, *map(str, range(LENGTH)))", "{*'abcd0123'}", "class Lookup", "order varies"),
        ("sources=[index]", "sources=[9]", "def pair", "not the index of a piece"),
        ("(prompt(word, index) for", "(word for", "def every_prompt", "must give Prompts"),
        ("repeat=LENGTH", "repeat=1 // 0", "for word in", "ZeroDivisionError"),
        ("(*LETTERS, *map", "('a', *LETTERS, *map", "class Lookup", "the symbol 'a' twice"),
    ],
)
def test_a_fault_is_shown_at_the_users_line(folder, tmp_path, capsys, old, new, blamed, said):
    source = EXAMPLE.replace(old, new)
    line = source[: source.index(blamed)].count("\n") + 1
    assert verifying(folder, tmp_path, "--task", written(tmp_path, source)) == 2
    error = capsys.readouterr().err.splitlines()[-1]
    assert error.startswith(f"error: {tmp_path / 'lookup.py'}, line {line}, `{blamed}")
    assert said in error and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("lookup.py", "FILE.py:Class"),
        ("lookup.txt:Lookup", "FILE.py:Class"),
        ("missing.py:Lookup", "is not a file"),
        ("lookup.py:Lokup", "Did you mean 'Lookup'"),
        ("lookup.py:prompt", "must be a subclass"),
        ("wide.py:Lookup", "wide.py, line 1"),
    ],
)
def test_a_wrong_name_is_refused_before_anything_is_written(tmp_path, name, said):
    written(tmp_path, EXAMPLE)
    (tmp_path / "wide.py").write_text(EXAMPLE, encoding="utf-16")
    with pytest.raises(circuits.InputError, match=said):
        trainers.train_model(f"{tmp_path}/{name}", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_imported_task_keeps_its_own_exception(folder):
    class Broken(circuits.TextTask):
        symbols = SYMBOLS

        def pair(self, rng):
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        probes.run(circuits.load_model(folder / "runs/lookup"), Broken())


def test_a_grid_finds_tasks_beside_it(tmp_path, monkeypatch):
    (tmp_path / "lookup_base.py").write_text(EXAMPLE)
    short = "class Five(Lookup):\n    symbols = (*Lookup.symbols, '?')\n"
    written(tmp_path, f"from lookup_base import Lookup\n{short}five = Five()\n")
    grid = tmp_path / "grid.toml"
    settings = "steps = 2\nwidth = 8\nbatch_size = 4\narch = 'gru'\n"
    grid.write_text(f"[[grid]]\ntask = ['lookup.py:Lookup', 'lookup.py:five']\n{settings}")
    names = [cell.name for cell in read_grid(grid, tmp_path)]
    assert names == ["grid1_task=Lookup_seed=0", "grid1_task=five_seed=0"]

    def in_this_process(self, cells, device):
        return ({cell.name: train_cell(cell, device)} for cell in cells)

    monkeypatch.setattr(local.Processes, "run", in_this_process)
    monkeypatch.setattr("trainers.summary.draw_curves", lambda *given: b"")
    assert sweep.main(["--grid", str(grid), "--out", str(tmp_path / "out")]) == 0
    with (tmp_path / "out" / "runs.csv").open() as table:
        assert [(row["task"], row["status"]) for row in csv.DictReader(table)] == [
            ("lookup", "done")
        ] * 2
    configs = [json.loads((tmp_path / "out" / name / "config.json").read_text()) for name in names]
    assert [config["architecture"]["vocabulary"] for config in configs] == [8, 9]


def test_a_list_that_lacks_prompts_is_no_proof(folder, tmp_path, capsys):
    source = EXAMPLE.replace("product(LETTERS, repeat=LENGTH)", 'product("abc", repeat=LENGTH)')
    assert verifying(folder, tmp_path, "--task", written(tmp_path, source)) == 2
    assert "every_prompt() lacks 'a" in capsys.readouterr().err


@pytest.mark.parametrize(("symbols", "shown"), [("a b c", "cab"), ("up b stay", "stay up b")])
def test_words_in_a_counterexample_are_kept_apart(symbols, shown):
    assert Vocabulary(symbols.split(), 8).readable([2, 0, 1]) == shown
