"""The terminal's summary fits one screen, and says no more than was measured."""

import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from probes.report import terminal
from probes.report.terminal import LINES, TerminalSummary, labelled
from tests.probes.report.placed import placed_results
from tests.reports import headline, render_page, screen_text, visible

TEXTS = st.text("ab 字\n", min_size=1, max_size=200).filter(str.strip)


def printed(summary, width):
    screen = io.StringIO()
    with pytest.MonkeyPatch.context() as patch:
        console = Console(file=screen, width=width, force_terminal=True, color_system=None)
        patch.setattr(terminal, "Console", lambda **_: console)
        terminal.print_screen(summary)
    return screen.getvalue().splitlines()


@given(st.lists(st.lists(TEXTS, min_size=1, max_size=8), max_size=12), st.sampled_from([80, 120]))
def test_any_summary_fits_a_screen_with_its_warnings(topics, width):
    rows = [row for n, texts in enumerate(topics) for row in labelled(f"topic {n}", texts)]
    lines = printed(TerminalSummary("The finding.", [*rows, ("warning", "Beware.")]), width)
    assert len(lines) <= LINES and lines[0] == "The finding." and "Beware." in lines[-1]


def test_a_long_topic_is_cut_with_a_mark_and_crowds_out_no_other():
    rows = [*labelled("roles", (f"step {n}" for n in range(40))), ("control", "passed")]
    *steps, last = TerminalSummary("The finding.", rows).fitted()
    assert [text for _, text in steps] == [*(f"step {n}" for n in range(19)), "step 19 […]"]
    assert last == ("control", "passed")


@pytest.mark.parametrize("scored", [False, True])
def test_the_benchmarks_areas_are_given_only_for_a_ranking(scored, no_figures):
    curves = {key: [1] for key in ("shares", "by_signed_score", "by_absolute_score")}
    found = placed_results() | {"areas": curves | {"cpr": 0.8, "cmd": 0.2, "scored": scored}}
    assert ["CPR" in text for text in (screen_text(found), render_page(found))] == [scored] * 2


def test_a_figure_that_says_little_leads_nowhere(no_figures):
    found = json.loads(json.dumps(placed_results())) | {"hardest": "mean"}
    own, floor = ({"mean": x, "low": x, "high": x} for x in (0.4, 0.37))
    found["alone"]["agreement"] = found["by_ablation"]["scrambled"]["alone"]["agreement"] = own
    found["by_ablation"]["scrambled"]["nothing"]["agreement"] = floor
    opening, tests = map(visible, render_page(found).split('<section id="tests">'))
    assert "agreement" not in (headline(found) + screen_text(found) + opening).lower()
    assert "says little here: it is 37% with everything ablated, under scrambled" in tests
    floor |= {"mean": 0.1}
    assert "top-1 agreement 40%" in screen_text(found)


@pytest.mark.parametrize(
    ("removed", "said"), [(0.9451, "94.5%"), (0.94996, "94.996%"), (0.94, "94%")]
)
def test_a_headline_does_not_round_up_to_the_bar_that_it_misses(removed, said):
    found = placed_results()
    found["search"] |= {"bar": {"kl_removed": 0.95}, "meets_bar": False, "examples": 8}
    found["alone"]["kl_removed"] = {"mean": removed, "low": 0.9, "high": 1}
    assert f"get {said} of the way" in headline(found) and "0.95 or more" in headline(found)
