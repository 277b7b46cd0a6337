"""A task whose every name is markup, from training to the report; and figures that fail."""

import csv
import json
from itertools import product
from xml.etree import ElementTree

import pytest
from matplotlib.figure import Figure

import probes
import trainers
from circuits import Prompt, TextTask
from circuits.support.errors import Notice
from circuits.support.text import printable
from probes.graph.sites import Component
from probes.report.csv_table import components_csv
from probes.report.figures.drawing import Chart, Drawing
from probes.report.figures.export import export
from probes.report.formats import Topic
from probes.results.truth_tables import MlpTable, TruthTableResult
from tests.circuits.support.test_text import texts_in
from tests.reports import print_results, render_page
from trainers.curves import draw_curves

WORDS = ["$\\q$", "=1+1", "\x1b[31m$\\frac{$", "</script>[/b]"]
VARIABLE = "=v<b>x</b>\x1b[2J$\\q$"
TINY = {"layers": 1, "width": 8, "heads": 2, "steps": 2, "batch_size": 8}


def prompt(words, index):
    return Prompt([*words, str(index)], words[index], sources=[index], stratum=index)


class Markup(TextTask):
    name = "=n\x1b]0;t\x07$\\q$[/x]"
    symbols = (*WORDS, *"012")
    stratum_meaning = "US$ 5% or CA$\x1b[1m"

    def pair(self, rng):
        words, index = [WORDS[k] for k in rng.integers(4, size=3)], int(rng.integers(3))
        others = list(words)
        others[index] = WORDS[WORDS.index(words[index]) - 1]
        return prompt(words, index), prompt(others, index)

    def every_prompt(self):
        return (prompt(words, index) for words in product(WORDS, repeat=3) for index in range(3))


def broken(*_, **__):
    raise RuntimeError("no fonts")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trainers.summary.draw_curves", broken)
        with pytest.warns(Notice, match=r"could not draw curves\.png: no fonts"):
            return trainers.train_model(Markup(), out=tmp_path_factory.mktemp("markup"), **TINY)


@pytest.fixture(scope="module")
def results(run):
    return probes.run(run.folder, Markup(), examples=8, probes="patching", by_position=True)


def test_a_run_keeps_its_summary_when_its_curves_fail(run):
    assert json.loads((run.folder / "summary.json").read_text())["final"]["step"] == 2
    assert not (run.folder / "curves.png").exists()


def test_the_curves_show_the_tasks_names_as_written(run, monkeypatch):
    drawn = []
    with monkeypatch.context() as patch:
        patch.setattr(Figure, "savefig", lambda figure, *_, **__: drawn.append(figure))
        draw_curves(run.metrics, Markup.name, Markup.stratum_meaning)
    assert {"=n\\x1b]0;t\\x07$\\q$[/x]", "US$ 5% or CA$\\x1b[1m"} <= set(texts_in(*drawn))


def test_the_terminal_gets_no_escape_code(run, results, capsys):
    for each in (results, probes.verify_model(run.folder, Markup())):
        print_results(each)
    shown = capsys.readouterr().out
    assert shown.replace("\n", "").isprintable()
    assert "wrong by US$ 5% or CA$\\x1b[1m:" in shown and "=n\\x1b]0;t\\x07$\\q$[/x]" in shown


def test_the_page_spells_out_escape_codes(results, no_figures):
    page = render_page(results)
    assert "\x1b" not in page and "=n\\x1b]0;t\\x07$\\q$[/x] task" in page


def test_a_page_does_not_depend_on_those_made_before_it(results, no_figures):
    assert render_page(results) == render_page(results)


def test_a_figure_from_python_keeps_its_words_when_restyled(results):
    figure = results.figure("by-position")
    axes = figure.axes[0]
    axes.xaxis.reset_ticks()
    axes.set_xlabel("$x^2$")
    texts = texts_in(figure)
    for place, found in results["probes"]["patching"]["positions"].items():
        assert printable(f"{'/'.join(found['words'][:2])[:16]} ({place})") in texts
    assert "$x^2$" not in texts, "the user's own label may be mathematics"


def test_a_variables_name_is_no_formula_in_components_csv(results):
    mlp = MlpTable.model_construct(gate=VARIABLE, role="receives", worst_cell=-0.5)
    tables = TruthTableResult.model_construct(mlps={Component("mlp", 0): mlp})
    probed = results.typed.probes.model_copy(update={"truth_table": tables})
    text = components_csv(results.typed.model_copy(update={"probes": probed}))
    *_, row = csv.DictReader(text.splitlines())
    assert (row["gate"], row["gate_worst_cell"]) == ("'=v<b>x</b>\\x1b[2J$\\q$", "-0.5")


def test_checkpoints_that_are_far_apart_get_powers_of_ten_and_not_their_source():
    def draw():
        drawing = Drawing.of_size(4, 2)
        axes = drawing.figure.subplots()
        axes.plot([1, 1000], [0, 1])
        axes.set_xscale("symlog")
        return drawing

    file = export("steps", Chart("", "", draw), Topic("a model", "a task")).file
    texts = ElementTree.fromstring(file).findall(".//{*}text")
    shown = ["".join("".join(each.itertext()).split()) for each in texts]
    assert "103" in shown and "$" not in "".join(shown)


def test_results_are_saved_without_a_figure_that_fails(results, tmp_path, monkeypatch):
    monkeypatch.setattr("probes.report.figures.heatmaps.by_place", broken)
    with pytest.warns(Notice, match="could not draw the figure by-(position|span): no fonts"):
        results.save(tmp_path)
    assert probes.Results.load(tmp_path)["probes"] == results["probes"]
    drawn = {path.stem for path in tmp_path.glob("figures/*")}
    assert drawn == set(results.figures) - {"by-position", "by-span"} and "patching" in drawn
    assert (tmp_path / "report.html").read_text().count("This figure could not be drawn") == 2
