"""An explanation as numbered steps: on the page, in the picture, in the terminal and in Python."""

import json
import re
from contextlib import contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

import probes
from circuits.models.loading.by_name import built_subject
from probes.report.algorithm import MOST_STEPS, Algorithm
from probes.report.figures.catalogue import charts
from probes.results.account import Account
from tests.probes.report.explained import account, explained_results, failing, looks, part
from tests.probes.report.pages import opened
from tests.probes.report.placed import placed_results
from tests.probes.report.test_report_words import JARGON
from tests.reports import render_page, screen_text, typed, visible

EXPLAINED = True
STEPS = [
    "At “A”, L0MLP passes on “name” mostly through 2 neurons.",
    "At “B”, L1H0 looks for the token after an earlier copy, and passes on “order”.",
    "At the last token, L3H0 takes part; what it passes on is not explained.",
    "At the last token, L4H1, L4H0 and L5H0 look at “A”, pass on mainly “name” (some also "
    "“order”), and copy the token that they read. 2 of them are steered by “order”.",
    "At the last token, L5H1 passes on “name”, and suppresses the token that it reads.",
]
FAILURE = "The explanation's claims do not hold together: they lose most in L3H0 at the last token"
HOSTILE = "<img src=x onerror='window.ran = 1'>$\\q$\x1b[2J"
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True}


def printed(found):
    return str(probes.Explanation.model_validate_json(json.dumps(found))).splitlines()


@pytest.fixture
def visit(browser, tmp_path):
    return lambda source, **device: contextmanager(opened)(browser, tmp_path, source, **device)


@pytest.fixture(scope="module")
def source():
    return render_page(explained_results())


def test_an_explanation_prints_as_its_steps_and_their_joint_test():
    *steps, folded, joint = printed(account())
    assert steps == [f"{n}. {step}" for n, step in enumerate(STEPS, 1)]
    assert folded == "Not listed: 6 other parts."
    assert re.findall(r"([\d.]+) \[", joint) == ["0.90", "0.94", "0.20"]
    assert "not clearly worse" not in joint
    assert "not clearly worse" in printed(account() | {"shuffled": account()["kl_removed"]})[-1]


def test_a_users_claims_get_a_verdict_however_little_is_at_stake():
    found = account()
    found["parts"]["L3H0 @ last"]["given"] = True
    idle = part("L2H0 @ last", ["name"], 0, given=True)
    idle["L2H0 @ last"]["looks"] = looks("distance", 1, holds=False) | {"given": True}
    found["parts"] |= idle
    lines = printed(found)
    assert lines[:3] == [
        "Your claim that L2H0 at the last token passes on only “name” holds, but only because "
        "little is at stake.",
        "Your claim that L2H0 at the last token looks at the previous token cannot be tested, "
        "since where it looks there hardly matters.",
        "Your claim that L3H0 at the last token passes on only “order” does not hold.",
    ]
    assert "3. At the last token, L2H0 passes on little that differs between prompts." in lines


def test_an_mlp_that_passes_on_each_places_own_word_is_one_step():
    parts = part("L0MLP @ A", ["A"], 1) | part("L0MLP @ B#2", ["B"], 0.5)
    parts |= part("L1MLP @ B", ["B"], 0.5) | part("L0MLP @ last", ["A"], 0.5)
    assert printed(account() | {"parts": parts})[:-1] == [
        "1. At “A” and the second “B”, L0MLP passes on what stands there.",
        "2. At the last token, L0MLP passes on “A”.",
        "3. At “B”, L1MLP passes on “B”.",
    ]


PARTS = st.dictionaries(
    st.tuples(st.integers(0, 5), st.integers(0, 3), st.sampled_from(["A", "B", "last"])),
    st.tuples(st.sampled_from("uvwx"), st.sampled_from([0, 0.01, 1]), st.booleans(), st.booleans()),
    max_size=40,
)


@given(PARTS)
def test_steps_are_few_lose_no_part_and_state_only_what_holds(drawn):
    parts = {}
    for (layer, head, place), (variable, at_stake, carries, ruled) in drawn.items():
        name, rule = f"L{layer}H{head} @ {place}", looks("largest", holds=ruled)
        parts |= part(name, [variable], at_stake, carries, looks=rule)
    algorithm = Algorithm(Account.model_validate(account() | {"parts": parts}))
    assert len(algorithm.steps) <= MOST_STEPS
    layers = [step.parts[0].component.layer for step in algorithm.steps]
    assert layers == sorted(layers)
    told = [(x, step.sentence()) for step in algorithm.steps + algorithm.weaker for x in step.parts]
    assert sorted(f"{x.component} @ {x.place}" for x, _ in told) == sorted(parts)
    for each, sentence in told:
        shown = each.output.holds and each.output.at_stake.mean > 0
        assert (f"“{each.carries[0]}”" in sentence) == shown
        assert ("largest" in sentence) == each.looks.holds


def test_the_terminal_has_every_step_and_says_first_if_they_fail():
    lines = screen_text(explained_results()).splitlines()
    steps = [found[1] for line in lines if (found := re.search(r"\d\. (At .*)", line))]
    assert len(steps) == len(STEPS) and f"{steps[1]}." == STEPS[1]
    assert "0.90 [0.89, 0.91]" in str(lines) and "do not hold" not in str(lines)
    failed = screen_text(placed_results() | {"explanation": failing()})
    assert FAILURE in failed.splitlines()[1]
    assert printed(failing())[0] == f"{FAILURE}."


def test_the_terminal_leaves_out_the_weakest_steps_and_not_the_last():
    parts = {}
    for layer, at_stake in enumerate([0.5, 0.1, 0.4, 0.3, 0.1, 0.3, 0.9]):
        parts |= part(f"L{layer}H0 @ last", [f"v{layer}"], at_stake)
    text = screen_text(placed_results() | {"explanation": account() | {"parts": parts}})
    assert re.findall(r"(\d)\. At ", text) == ["1", "3", "4", "6", "7"]
    assert "and 2 weaker steps, in the report" in text


def test_without_an_explanation_one_line_says_why(no_figures):
    found = placed_results() | {"explanation": {"skipped": "the prompts are too few"}}
    for text in (screen_text(found), visible(render_page(found))):
        assert text.count("No explanation: the prompts are too few") == 1 and "At " not in text


def test_the_pictures_boxes_are_the_steps():
    drawing = charts(typed(explained_results()))["circuit"].draw()
    at = {text.get_text(): text.get_position() for text in drawing.figure.axes[0].texts}
    for tag, member in {"1: name": "MLP", "2: order": "1.0", "4: name": "5.0"}.items():
        column = [x for x in drawing.figure.axes[0].texts if x.get_position()[0] == at[tag][0]]
        assert member in [text.get_text() for text in column]
    assert f"2. {STEPS[1]}" in at and "3" in at
    tips = {mark.tip for marks in drawing.marks.values() for mark in marks}
    assert {f"Step {n}. {step}" for n, step in enumerate(STEPS, 1)} <= tips


@pytest.mark.slow
def test_the_page_opens_with_the_steps_and_each_opens_its_evidence(visit, source):
    with visit(source) as page:
        steps = page.locator("#algorithm > ol > li")
        assert steps.locator(".step").all_inner_texts() == STEPS
        expect(steps.last).to_be_in_viewport()
        expect(page.locator("#algorithm table:visible")).to_have_count(0)
        for summary in steps.locator("summary").all():
            summary.press("Enter")

        def rows(step):
            return [x.split("\t") for x in steps.nth(step).locator("tbody tr").all_inner_texts()]

        assert rows(2) == [
            ["It passes on “order”", "no", "0.300 [0.290, 0.310]", "0.240 [0.230, 0.250]"],
            [
                "It looks for the largest number",
                "no",
                "0.004 [-0.006, 0.014]",
                "0.003 [-0.007, 0.013]",
            ],
        ]
        assert {row[0] for row in rows(3) if row[1] == "yes"} >= {
            "Its queries bring “order”",
            "It passes on “name” and “mood”",
            "It passes on mainly “name”",
        }
        assert rows(0)[2][0] == "L0N7" and "80% of its variance" in rows(0)[2][1]
        for step, words in [
            (1, "70% [69%, 71%] of its attention"),
            (1, "cannot tell that rule from looking at the previous token"),
            (1, "cannot tell “order” from “position of B”"),
            (4, "direct effect on the logit difference is -1.00 [-1.01, -0.99]"),
        ]:
            expect(steps.nth(step)).to_contain_text(words)
        weaker = page.locator("#weaker .step", has_text="L2MLP")
        expect(weaker).to_be_hidden()
        page.get_by_text("6 other parts").click()
        expect(weaker).to_be_visible()


@pytest.mark.slow
def test_a_box_and_a_part_say_what_their_step_says(visit, source):
    with visit(source, **PHONE) as page:
        panel = page.locator("#inspector")
        page.locator('#figure-circuit [data-component~="L4H0"]').tap()
        expect(panel.locator("p").first).to_have_text(f"Step 4. {STEPS[3]}")
        page.get_by_label("Close").tap()
        page.locator('#algorithm > ol [data-component="L1H0"]').tap()
        expect(panel.locator("p").first).to_have_text(f"Step 2. {STEPS[1]}")
        expect(panel.locator("p").nth(1)).to_have_text("At “A”, L1H0 passes on “order”.")
        expect(panel).to_contain_text("cannot tell that rule")
        assert panel.locator(".scroll").first.evaluate("x => x.scrollWidth <= x.clientWidth")
        page.locator(".evidence").evaluate_all("all => all.forEach(x => x.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        heading = page.locator(".evidence th", has_text="Holds").first
        assert heading.bounding_box()["height"] < 60, "no word of it is broken up"


@pytest.mark.slow
def test_claims_that_fail_together_say_so_before_any_step_and_in_the_picture(visit):
    with visit(render_page(placed_results() | {"explanation": failing()})) as page:
        expect(page.locator("h1 + #algorithm > :first-child")).to_have_text(f"{FAILURE}.")
        expect(page.locator("#figure-circuit svg")).to_contain_text("do not hold together")


@pytest.mark.slow
def test_users_names_stay_text_in_the_steps(visit):
    spelt = HOSTILE.replace("\x1b", "\\x1b")
    found = explained_results(HOSTILE[:-4], HOSTILE)
    assert "\x1b" not in screen_text(found) + "".join(printed(found["explanation"]))
    with visit(render_page(found)) as page:
        expect(page.locator(".step").first).to_contain_text(f"passes on “{spelt}”")
        expect(page.locator("#figure-circuit svg")).to_contain_text("$\\q$\\x1b[2J")
        page.locator('#algorithm > ol [data-component="L0MLP"]').click()
        expect(page.locator("#inspector td").first).to_have_text(f"It passes on “{spelt}”")
    explanation = probes.Explanation.model_validate(found["explanation"])
    with visit(f"<meta charset=utf-8>{explanation._repr_html_()}") as page:
        first = page.frame_locator("iframe").locator("#algorithm > ol > li").first
        first.get_by_text("Evidence").click()
        expect(first.get_by_text(f"It passes on “{spelt}”")).to_be_visible()


@pytest.mark.slow
def test_the_built_counters_graph_and_steps_are_what_was_built():
    results = probes.find_circuit(built_subject(8), examples=32, level="nodes")
    page = render_page(results)
    text = visible(page)
    assert not re.findall(JARGON, text)
    assert "L0H0 looks at the token 8 back, and passes on “bit”" in text
    assert re.search(r"last token, L1H0[^.]* passes on “carry”", text)
    labels = " ".join(x.get_text() for x in results.figure("circuit").axes[0].texts)
    assert re.search(r"L0H0 \d\. looks at the token 8 back, and passes on “bit”", labels)
    assert "L0H0 acts most" not in page, "a rule that holds replaces its role"
