"""The page as a newcomer meets it: its slider, tables, panel and downloads, on any device."""

import csv
import json
import re
from contextlib import contextmanager
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

import probes
from circuits.models.loading.by_name import built_subject
from circuits.support.json_text import to_json
from tests.probes.report.pages import downloaded, opened
from tests.probes.report.placed import EFFECTS, placed_results
from tests.reports import render_page

pytestmark = pytest.mark.slow

NOTEBOOK = {"viewport": {"width": 900, "height": 700}}
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True}
HEADS = [f"L{layer}H{head}" for layer in range(2) for head in range(4)]
PARTS = [*HEADS, "L0MLP", "L1MLP"]
NEAR_TIES = {"L0H1": 0.0003, "L0H2": 0.0001, "L0H3": 0.0002}
POINT_ON = """line => {
    const middle = line.getPointAtLength(line.getTotalLength() / 2);
    const {x, y} = middle.matrixTransform(line.getScreenCTM());
    return [x, y];
}"""
ON_TOP = """shape => {
    const {x, y, width, height} = shape.getBoundingClientRect();
    return document.elementFromPoint(x + width / 2, y + height / 2) === shape;
}"""
WATCH_LABELS = """() => {
    const write = CanvasRenderingContext2D.prototype.fillText;
    window.written = [];
    CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
        if (this.canvas.closest("#inspector")) written.push(text);
        return write.call(this, text, ...rest);
    };
}"""


def estimate(mean, spread=0.01):
    return {"mean": mean, "low": mean - spread, "high": mean + spread}


def compared(first, second, spread):
    values = {"short": estimate(first), "long": estimate(second)}
    return {"values": values, "differences": {"long": estimate(second - first, spread)}}


@pytest.fixture(scope="module")
def scan():
    """Of the hand-built counter, with conditions, a control and some figures written in."""
    found = probes.run(built_subject(8), examples=16, probes="diagonal,ablation")
    found = json.loads(to_json(dict(found)))
    sweep = found["probes"]["ablation"]["methods"]["mean"]
    sweep["named"] = [name for name in PARTS if name != "L1H3"]
    for name, mean in NEAR_TIES.items():
        found["attribution"]["components"][name] = estimate(mean, 1)
    effects = {name: compared(5, 6, 4) for name in PARTS} | {"L1H2": compared(9, 4, 1)}
    rates = dict.fromkeys(["accuracy", "pairwise_accuracy"], compared(0.5, 0.6, 0.3))
    found["conditions"] = {
        "column": "length",
        "baseline": "short",
        "examples": {"short": 8, "long": 8},
        "tested": 14,
        "behaviour": rates | {"logit_difference": compared(3, 1, 0.5), "gap": compared(3, 4, 2)},
        "effects": {"ablation/mean": effects},
    }
    effect = sweep["components"]["L0H0"] | {"members": ["L1H1"]}
    found["control"] = {
        **dict.fromkeys(["passed", "attends", "causal", "bos"], True),
        **dict.fromkeys(["token_accuracy", "gap"], estimate(0.9)),
        "task": "induction",
        "examples": 16,
        "heads": {"L1H1": effect | estimate(0.87)},
        "patching": {"top_heads": effect, "random_heads": effect},
    }
    found["roles"]["L0H1"]["reads"]["mass"] = estimate(0.02)
    return found


@pytest.fixture(scope="module")
def sources(scan):
    placed = placed_results()
    stray = placed["alone"] | {
        "size": 2,
        "edges": ["embed -> L7MLP @ last", "L7MLP -> logits @ last"],
    }
    placed["curve"].insert(0, stray)
    return {"scan": render_page(scan), "circuit": render_page(placed)}


@pytest.fixture
def visit(browser, sources, tmp_path):
    def of(source, **device):
        return contextmanager(opened)(browser, tmp_path, sources.get(source, source), **device)

    return of


def names_in(table):
    return table.locator("tbody td:first-child").all_inner_texts()


def test_each_stop_of_the_slider_is_a_part_of_the_circuit_and_says_whose_effects_it_shows(visit):
    with visit("circuit") as page:
        graph, panel = page.locator("#sizes figure:visible"), page.locator("#inspector")
        titles = page.locator("#sizes figcaption b").all_text_contents()
        assert titles == ["The best 3 edges", f"The circuit: {len(EFFECTS)} edges"]
        page.locator("#size").press("Home")
        expect(graph.locator("figcaption")).to_contain_text("effect is that in the whole circuit")
        for box in graph.locator("svg [data-component]").all():
            box.dispatch_event("click")
            expect(panel.locator("h2")).to_have_text(box.get_attribute("data-tip"))

        graph.locator('svg [data-component~="L4H0"]').click()
        panel.locator('[data-component="L4H0"]').first.click()
        edges = panel.locator(".report-table").last
        assert names_in(edges) == [
            "L0MLP → L4H0's values at “A”",
            "L4H0 → the output at the last token",
        ]
        expect(edges).to_contain_text("Effect in the whole circuit")
        rows = [*csv.DictReader(downloaded(page, graph.get_by_text("Data"))[1].splitlines())]
        assert [row["measured_in"] for row in rows] == ["the whole circuit"] * 3
        page.locator("#size").press("End")
        expect(panel).to_be_hidden()


def test_conditions_say_what_differs_and_leave_no_part_out_in_silence(visit):
    with visit("scan") as page:
        section = page.locator("#conditions")
        expect(section.locator("li")).to_have_text(
            "“long” differs from “short” in the logit difference (by -2.00 [-2.50, -1.50]) and the "
            "effect of L1H2 under mean ablation."
        )
        behaviour, effects = section.locator("table").all()
        assert names_in(behaviour) == ["“short”", "“long”", "“long” minus “short”"]
        assert names_in(effects) == ["L1H2", *(x for x in PARTS if x not in ("L1H2", "L1H3"))]
        expect(section.locator("td", has_text="differs")).to_have_count(2)
        expect(section).to_contain_text("Not shown: 1 part,")


def test_tables_sort_by_exact_values_above_their_sums(visit):
    with visit("scan") as page:
        table = page.locator("#lens table")
        for expected in (["L0H2", "L0H3", "L0H1"], ["L0H1", "L0H3", "L0H2"]):
            table.get_by_role("button", name="Sort by Logits").click()
            names = names_in(table)
            assert [name for name in names if name in NEAR_TIES] == expected
            assert names[-1] == "All together"


def test_nothing_is_cut_off_in_print(visit):
    clipped = """() => [...document.querySelectorAll("main :is(.scroll, .canvas)")]
        .filter(x => x.scrollWidth > x.clientWidth + 1 || x.scrollHeight > x.clientHeight + 1)
        .map(x => x.closest("section").id)"""
    for name in ("scan", "circuit"):
        with visit(name, viewport={"width": 560, "height": 900}) as page:
            assert page.evaluate(clipped), "on a screen, some must scroll"
            page.emulate_media(media="print")
            page.evaluate("dispatchEvent(new Event('beforeprint'))")
            page.wait_for_function(f"!({clipped})().length")
            assert page.locator("main > section > details:not([open])").count() == 0


def test_a_rows_name_stays_in_view_on_a_phone(visit):
    with visit("scan", **PHONE) as page:
        box = page.locator("#conditions .scroll").first
        box.scroll_into_view_if_needed()
        assert box.evaluate("x => (x.scrollLeft = 1000, x.scrollLeft)") > 100
        name = box.locator("tbody td").first
        assert name.evaluate(ON_TOP) and name.bounding_box()["width"] < 180


def test_an_idle_head_has_no_worst_prompt_and_a_control_head_has_its_own_panel(visit):
    with visit("scan") as page:
        panel = page.locator("#inspector")
        page.locator('#figure-attention [data-component="L0H1"]').click()
        prompts = panel.get_by_label("Prompt").locator("option").all_text_contents()
        assert prompts[0] == "One prompt" and not re.search("worst|typical|reads", str(prompts))

        for opener in page.locator('#control [data-component="L1H1"]').all():
            opener.click()
            expect(panel.locator("h2")).to_have_text("L1H1 in the positive control")
            expect(panel.locator("tr", has_text="token to copy")).to_contain_text("87% [86%, 88%]")
            expect(panel).not_to_contain_text("mean ablation")
        page.locator('#figure-mean-ablation [data-component="L1H1"]').click()
        expect(panel).to_contain_text("mean ablation")


def test_attention_over_a_whole_answer_is_named_as_that_wherever_it_stands(visit):
    with visit("scan") as page:
        page.locator('#figure-attention [data-component="L0H0"]').click()
        for place in ("#summary", "#figure-attention", "#figure-first-token", "#inspector"):
            expect(page.locator(place)).to_contain_text("on average over all the answer's tokens")


def test_an_attention_grid_labels_every_token_and_gives_its_numbers(visit, scan):
    view = scan["roles"]["L0H0"]["views"]["typical"]
    with visit("scan", **PHONE) as page:
        page.evaluate(WATCH_LABELS)
        page.locator('#figure-attention [data-component="L0H0"]').tap()
        labels = [f"{token} ({at})" for at, token in enumerate(view["tokens"])]
        on_both_axes = "labels => labels.every(x => written.filter(y => y === x).length >= 2)"
        page.wait_for_function(on_both_axes, arg=labels)
        panel = page.locator("#inspector")
        chart, frame = (panel.locator(x).bounding_box()["width"] for x in ("canvas", ".pattern"))
        assert chart <= frame, "or the last column is cut off"
        shares = [f"{x:.0%}" if x else "" for x in view["pattern"][view["at"]]]
        strip = panel.locator(".tokens").first.locator("small").all_text_contents()
        assert strip[: len(shares)] == shares and "100%" in shares
        panel.get_by_text("As numbers").tap()
        row = panel.locator(".weights tbody tr").nth(view["at"]).locator("td").all_inner_texts()
        assert [int(x) / 100 for x in row] == view["pattern"][view["at"]]


def test_a_hairline_opens_by_a_tap_beside_it(visit):
    effects = {"embed -> L0H0.V @ A": (0, 1), "L0H0 -> logits @ last": (3, 0.5)}
    with visit(render_page(placed_results(effects=effects) | {"curve": []}), **PHONE) as page:
        line = page.locator('#sizes [data-from^="embed"][tabindex]')
        line.scroll_into_view_if_needed()
        x, y = line.evaluate(POINT_ON)
        page.touchscreen.tap(x + 2, y + 2)
        expect(page.locator("#inspected")).to_have_text("the input → L0H0's values at “A”")
        expect(page.locator("#inspector")).to_contain_text("0.00 [-1.00, 1.00]")


def test_the_keyboard_reaches_every_arrow_and_keeps_its_place(visit):
    with visit("circuit") as page:
        graph, focused = page.locator("#figure-circuit"), page.locator(":focus")
        arrows = {x.get_attribute("data-arrow") for x in graph.locator("[data-from]").all()}
        graph.get_by_text("Data").focus()
        page.keyboard.press("Tab")
        page.keyboard.press("Tab")
        reached = []
        for _ in arrows:
            reached.append(focused.get_attribute("data-arrow"))
            page.keyboard.press("ArrowRight")
        assert set(reached) == arrows and reached[0].startswith("embed"), "the strongest is first"

        page.keyboard.press("Enter")
        expect(page.locator("#inspector")).to_be_focused()
        page.keyboard.press("Shift+Tab")
        expect(focused).to_have_attribute("data-arrow", reached[-1])
        assert graph.locator(".faded").count() > 0
        page.keyboard.press("Escape")
        expect(graph.locator(".faded")).to_have_count(0)


@pytest.mark.parametrize("device", [NOTEBOOK, PHONE])
def test_the_panel_never_covers_what_opened_it_and_leaves_nothing_faded(visit, device):
    with visit("circuit", **device) as page:
        box = page.locator('#figure-circuit [data-component~="L3H0"]')
        box.evaluate("x => x.scrollIntoView({block: 'end'})")
        box.click()
        expect(page.locator("#inspector")).to_be_visible()
        assert box.evaluate(ON_TOP)
        page.get_by_label("Close").click()
        page.mouse.move(0, 0)
        expect(page.locator(".faded")).to_have_count(0)
        expect(box).to_be_focused()


def test_a_download_names_its_figure_and_its_model_where_they_can_be_seen(visit, browser):
    with visit("scan") as page:
        figure = page.locator("#figure-mean-ablation")
        name, svg = downloaded(page, figure.get_by_text("SVG"))
        row = next(csv.DictReader(downloaded(page, figure.get_by_text("Data"))[1].splitlines()))
    assert name == "counter-built-mean-ablation.svg"
    assert (row["figure"], row["model"]) == ("Mean ablation", "counter-built")
    root = ElementTree.fromstring(svg)
    heights = {x.text: x.get("y") for x in root.iter("{http://www.w3.org/2000/svg}text")}
    top = float(root.get("viewBox").split()[1])
    assert (
        top + 10 < float(heights["Mean ablation"]) < float(heights["counter-built on counter"]) < 0
    )


def test_a_verification_shows_its_wrong_states(visit):
    subject = built_subject(4)
    subject.model.blocks[1].attn.W_O.data[0] = 0  # without its carry head, it copies the number
    with visit(render_page(probes.verify_model(subject))) as page:
        expect(page.locator("h1")).to_have_text("counter-built: 16 wrong of 16 (every state)")
        row = page.locator("#mistakes tbody tr", has_text="0011").first
        assert row.locator("td").all_inner_texts() == ["0011", "0100", "0011"]
        assert row.locator("mark").all_inner_texts() == ["0", "1", "1"]
        checked = page.locator("#breakdown table").first.locator("td:nth-child(2)")
        assert checked.all_inner_texts() == ["8", "4", "2", "1", "1"]


def test_a_comparisons_heatmap_prints_the_shares_that_its_scale_shows(visit):
    weaker = built_subject(4)
    weaker.model.unembed.W_U.data /= 2
    models = {"whole": built_subject(4), "halved": weaker}
    found = probes.compare_models(models, examples=8, probes="patching", find_circuit=False)
    with visit(render_page(found)) as page:
        figure = page.locator("#figure-patching-bit-pairs")
        texts = figure.locator("svg text").all_text_contents()
        assert "share of the gap" in texts and not {"20.00", "10.00", "20.0", "10.0"} & {*texts}
        assert texts.count("100%") == 1 + 2 * 2, "on the scale, and for L0H0 and L1MLP in each"
        figure.locator('[data-tip^="L0H0 in halved"]').hover()
        expect(page.locator("#tip")).to_contain_text("10.00 [10.00, 10.00] logits, or 100% of the")
