"""What the report and the terminal say, and that a newcomer can follow it."""

import html
import json
import re
import tarfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import probes
from circuits.models.loading.by_name import built_subject
from circuits.support.json_text import to_json
from probes.report.details import position_sentences
from probes.report.formats import percent
from probes.report.linking import Linker
from probes.report.story import Story
from probes.report.terms import terms_for
from tests.reports import render_page, screen_text, typed, visible
from tests.support import random_transformer

ROOT = Path(__file__).parents[3]
JARGON = (
    r"\bnamed\b|\bsources\b|(?<!call a )\bgate\b|\bq\b"
    r"|\d back \d|diagonal/|papers' own|stream into"
)


@pytest.fixture(scope="module")
def circuit():
    return probes.find_circuit(built_subject(8), examples=32, level="nodes")


@pytest.fixture(scope="module")
def terms(circuit):
    return terms_for(circuit.typed)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(ROOT / "tests/compatibility/released.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def test_without_an_explanation_the_roles_are_those_of_the_circuit_that_was_built(circuit):
    (changed, (marker,)), (last, (lookup, carry, output)) = Story.of(circuit.typed).by_token()
    assert changed.startswith("At the changed token") and last == "At the last token"
    assert marker.startswith("L0MLP ") and carry.startswith("L1H0 gives")
    assert lookup == "L0H0 gives 100% of its attention to the same bit of the previous number"
    assert "after the changed one in the carry pairs" in carry, "the bit pairs change another token"
    assert output == "L1MLP computes bit XOR carry"


def test_a_part_whose_edges_help_is_not_said_to_work_against_the_answer(circuit):
    backed_up = json.loads(to_json(dict(circuit)))
    backed_up["roles"]["L0H0"]["acts"]["effect"] |= {"mean": -2, "low": -3, "high": -1}
    assert "against the right answer" not in screen_text(backed_up)
    backed_up["edges"]["named"] = []
    assert "against the right answer" in str(Story.of(typed(backed_up)).by_token())


def test_the_page_opens_with_the_task_and_a_pair_before_the_finding(circuit):
    text = visible(render_page(circuit))
    order = ["write the next number", "clean prompt", "corrupt prompt", "solves the", "L0H0 gives"]
    places = [text.index(words) for words in order]
    assert places == sorted(places)
    assert not re.findall(JARGON, text + screen_text(circuit))
    assert "differ in whether a carry reaches" in text


@pytest.mark.slow
def test_a_null_result_is_short_and_says_what_to_try():
    results = probes.run(random_transformer(d_vocab=12), "addition", digits=3, examples=8)
    assert results["behaviour"]["verdict"] == "fails"
    page = render_page(results)
    unfolded = visible(page[: page.index('<details class="folded">')])
    mistakes = results["behaviour"]["mistakes"]
    for mistake in mistakes:
        first, second = re.fullmatch(r"(\d+)\+(\d+)=", "".join(mistake["prompt"])).groups()
        assert (
            f"{first}+{second}={int(first) + int(second)}{''.join(mistake['predicted'])}"
            in unfolded
        )
    assert len(mistakes) == 5 and "What to try next" in unfolded
    assert len(unfolded.split()) < 200 and "Matters" not in unfolded
    assert "With so few examples" in unfolded
    assert not re.findall(JARGON, visible(page) + screen_text(results))


@pytest.mark.slow
def test_what_a_screen_did_not_measure_is_marked_as_an_estimate():
    model = random_transformer(n_heads=8, d_vocab=12)
    results = probes.run(
        model, "addition", digits=2, examples=4, probes="diagonal,patching", screen=2
    )
    page, frame = render_page(results), results.to_dataframe()
    assert page.count("not measured; a gradient suggests") == 27 - 12
    assert (frame["patching_carry"].count(), frame["patching_carry_estimate"].count()) == (12, 27)
    assert "Only 12 of 27 parts were measured" in screen_text(results)


def test_by_position_leads_with_places_and_adds_a_distance_only_beyond_them():
    scan = probes.run(built_subject(4), examples=8, probes="patching", by_position=True)
    found = json.loads(to_json(dict(scan)))
    patching = found["probes"]["patching"]

    def said():
        return next(x for x in position_sentences(typed(found)) if x.startswith("L0MLP: "))

    def set_all(table, size):
        for cell in (cell for cell in table if cell.startswith("L0MLP@")):
            table[cell] |= dict.fromkeys(("mean", "low", "high"), size)

    set_all(patching["by_position"], 3)
    set_all(patching["by_span"], 3)
    assert said().startswith("L0MLP: 3.00 at the changed token") and "before the" not in said()
    patching["spans"]["twin"] = patching["spans"]["changed"]
    patching["by_span"]["L0MLP@twin"] = patching["by_span"]["L0MLP@changed"]
    assert "“twin”" in said() and "the changed token" not in said(), "they are the same tokens"
    del patching["by_span"]["L0MLP@twin"]
    set_all(patching["by_span"], 1)
    assert re.match(r"L0MLP: 1.00 at the changed token.* 3.00 at \d+ before the last", said())


@pytest.mark.parametrize("probe", ["diagonal", "truth_table", "counterfactuals"])
def test_any_one_probe_makes_a_report(probe):
    alone = probes.run(built_subject(4), examples=8, probes=probe)
    assert "no causal probe was run" in visible(render_page(alone))
    assert "no causal probe was run" in screen_text(alone)


def test_a_released_circuit_still_gets_its_graph(released):
    assert "No circuit" in visible(render_page(probes.Results.load(released / "pairs-circuit")))
    results = probes.Results.load(released / "circuit")
    page = render_page(results)
    heads = [name for name in results["circuit"] if "H" in name]
    graph = page[page.index('id="figure-circuit"') :].split("</figure>")[0]
    assert heads and all(f'data-component="{name}"' in graph for name in heads)
    assert not re.findall(JARGON, visible(page))


@given(st.lists(st.sampled_from(["L0H0", " gap ", "<b>", "&lt;", "“", "”", '"', "patched", " "])))
def test_linking_changes_no_word(terms, pieces):
    text = "".join(pieces)
    linked = str(Linker(terms, {"L0H0"}).explained(text))
    assert html.unescape(re.sub(r"</?(span|a)[^>]*>", "", linked)) == text
    assert "<b>" not in linked


def test_a_share_is_never_rounded_to_all_or_none():
    shares = (0, 0.0001, 0.002, 0.5, 0.997, 0.99999, 1)
    assert [percent(x) for x in shares] == ["0%", "<0.1%", "0.2%", "50%", "99.7%", ">99.9%", "100%"]


def test_the_glossary_has_every_term_of_the_report(terms):
    rows = (ROOT / "docs/glossary.md").read_text().lower().splitlines()
    entries = " ".join(row.split("|")[1] for row in rows if row.startswith("|"))
    assert [term for term in terms if term.lower() not in entries] == []


@pytest.mark.parametrize(
    ("stored", "said"),
    [
        ({"kind": "sources"}, "the same bit of the previous number"),
        ({"kind": "itself"}, "the current token"),
        ({"kind": "span", "detail": "changed hands"}, "“changed hands”"),
        ({"kind": "right answer"}, "the right answer"),
        ({"kind": "distance", "detail": 1}, "the previous token"),
    ],
)
def test_what_a_head_reads_keeps_its_meaning_in_an_earlier_releases_file(circuit, stored, said):
    old = json.loads(to_json(dict(circuit)))
    del old["roles"]["L0H0"]["reads"]["detail"]
    old["roles"]["L0H0"]["reads"] |= stored
    assert f"L0H0 gives 100% of its attention to {said}" in str(Story.of(typed(old)).by_token())
