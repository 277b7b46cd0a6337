"""Users' text stays text on a terminal, in a CSV file and in a figure."""

import csv
import io
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

from circuits.support.errors import Notice
from circuits.support.figures import LINE_BREAK, labels_as_text
from circuits.support.progress import show_progress
from circuits.support.text import csv_text, printable, say

MARKUP = st.lists(st.sampled_from([*"$\\{}^%=+-@,\"'\n\r\t\x1b\x9b a", "\\$", "\\q"])).map("".join)


def texts_in(figure):
    svg = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg, format="svg")
    return [each.text for each in ElementTree.fromstring(svg.getvalue()).findall(".//{*}text")]


@given(st.text())
def test_printable_text_is_printable_and_plain_text_is_unchanged(text):
    assert printable(text).isprintable()
    assert (printable(text) == text) == text.isprintable()


def test_each_thing_said_is_one_line(capsys):
    say("a\nb\x1b[2J", "naïve")
    assert capsys.readouterr().out == "a\\nb\\x1b[2J\nnaïve\n"
    assert str(Notice("a\x07")) == "a\\x07"


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_progress_shows_escape_codes_and_markup_as_text(terminal, monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": terminal, "TERM": "xterm", "COLUMNS": "200"}.items():
        monkeypatch.setenv(name, value)
    clock = iter(range(0, 1000, 10))
    monkeypatch.setattr("circuits.support.progress.monotonic", lambda: next(clock))
    with show_progress() as progress:
        progress.step("[/a]\x1b]0;step\x07")
        progress.update(0.5, "[/b]\x1b]0;remark\x07")
    shown = capsys.readouterr().err
    assert ("\x1b" in shown) == (terminal == "1"), "only the live bar has codes of its own"
    assert "[/a]\\x1b]0;step\\x07" in shown and "[/b]\\x1b]0;remark\\x07" in shown
    assert "\x07" not in shown


@given(MARKUP, MARKUP)
def test_no_heading_or_cell_is_a_formula(heading, text):
    written = csv_text([{heading: text}]).splitlines()
    for (cell,), given_text in zip(csv.reader(written), (heading, text), strict=True):
        assert not cell.lstrip().startswith(tuple("=+-@"))
        assert printable(given_text) in (cell, cell.removeprefix("'"))


def test_ordinary_cells_are_written_as_they_are():
    rows = [{"a": -1.5, "b": "x-y, é", "c": True}, {"a": np.float32(-2), "b": None, "d": "=1"}]
    assert csv_text(rows) == 'a,b,c,d\r\n-1.5,"x-y, é",True,\r\n-2.0,,,\'=1\r\n'


@settings(max_examples=6)
@given(MARKUP)
@example("US$ 5% or CA$")
@example("\\$a\\\\$\x1b\n$\\frac{$")
def test_labels_show_as_written_even_on_ticks_and_legends_made_later(text):
    label = f"({text})"
    figure = Figure()
    axes, twin = figure.subplots(1, 2, sharey=True)
    axes.plot([0, 1], label=label)
    axes.set(title=f"first{LINE_BREAK}{label}", xlabel=label, xticks=[])
    axes.set_yticks([0, 1], [label, label])
    twin.set_xticks([])
    figure.legend()
    labels_as_text(figure)
    axes.legend()
    axes.yaxis.reset_ticks()
    assert sorted(texts_in(figure)) == [printable(label)] * 6 + ["first"]
