"""The page in a real Chromium: what it draws, what can be clicked, and that text stays text."""

import csv
import json
from copy import deepcopy
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

import probes
from circuits.models.loading.by_name import built_subject
from circuits.support.json_text import to_json
from tests.probes.report.pages import downloaded, opened
from tests.probes.report.placed import placed_results
from tests.reports import notebook_html, print_results, render_page
from tests.support import scan

pytestmark = pytest.mark.slow

HOSTILE = [
    "</script><script>window.ran = 1</script>",
    "<img src=x onerror='window.ran = 1'>",
    "<!--<script>",
    "[/bold]{{ 1 + 1 }}\x1b[2J",
]
FORMULA = "=1+$x_$</text>"
COLOURED = """canvas => {
    const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    let count = 0;
    for (let i = 0; i < data.length; i += 4) count += data[i + 2] > data[i] + 100;
    return count > 20;
}"""


@pytest.fixture(scope="module")
def results():
    found = scan(built_subject(8), examples=32, by_position=True, sets=("<b>x</b>=L0H0",))
    found = json.loads(to_json(found))
    found["run"]["model"] = found["run"]["command"] = "".join(HOSTILE)
    found["behaviour"]["pairs"]["carry"]["example"]["clean"][:4] = HOSTILE
    found["behaviour"]["example"]["tokens"][:4] = HOSTILE
    found["roles"]["L0H0"]["views"]["typical"]["tokens"][:4] = HOSTILE
    found["roles"]["L0MLP"]["acts"]["words"] = HOSTILE[1:2]
    found["probes"]["patching"]["positions"]["0"]["words"] = [FORMULA]
    return found


@pytest.fixture(scope="module")
def page(browser, results, tmp_path_factory):
    yield from opened(browser, tmp_path_factory.mktemp("scan"), render_page(results))


@pytest.fixture
def notebook(browser, tmp_path):
    circuit = probes.find_circuit(built_subject(8), examples=32, places=False, ablation="mean")
    yield from opened(browser, tmp_path, f"<meta charset=utf-8>{notebook_html(circuit)}")


@pytest.fixture
def placed(browser, tmp_path):
    yield from opened(browser, tmp_path, render_page(placed_results(HOSTILE[1], FORMULA)))


def test_text_stays_text(page):
    assert HOSTILE[0] in page.locator("h1").inner_text()
    assert "".join(HOSTILE[:3]) in page.locator(".pair .prompt").first.inner_text().replace(
        " <", "<"
    )
    assert page.locator("#behaviour .token").all_text_contents()[2:5] == HOSTILE[:3]
    assert page.get_by_text("<b>x</b>", exact=True).count() == 2
    assert page.locator("svg text", has_text=FORMULA).count() == 1


def test_a_cell_tells_its_value_and_opens_its_component(page, results):
    cell = page.locator('#figure-patching-bit-pairs [data-component="L0H0"]')
    cell.hover()
    expect(page.locator("#tip")).to_have_text("L0H0: 20.00 [20.00, 20.00]")
    cell.click()
    panel = page.locator("#inspector")
    expect(panel.locator("h2")).to_have_text("L0H0: head 0 of layer 0")
    expect(panel).to_contain_text("100% of its attention to the same bit of the previous number")
    expect(panel.locator("tr", has_text="patching, bit pairs")).to_contain_text("20.00 [20.00")
    expect(panel.locator("tr", has_text="patching, carry pairs")).to_contain_text("0.00 [0.00")
    expect(panel.locator("tr", has_text="the last token")).to_have_count(1)
    assert panel.locator(".token").all_text_contents()[:3] == HOSTILE[:3]

    prompts = panel.get_by_label("Prompt")
    labels = [text.split(":")[0] for text in prompts.locator("option").all_text_contents()]
    assert labels == [
        "A typical prompt",
        "Mean of 31 prompts laid out like it",  # one of the 32 draws is a repeat
        "The worst prompt",
    ]
    before = panel.locator(".pattern").get_attribute("id")
    prompts.select_option(index=2)
    assert panel.locator(".pattern").get_attribute("id") != before
    page.wait_for_function(COLOURED, arg=panel.locator("canvas").element_handle())
    page.keyboard.press("Escape")
    expect(panel).to_be_hidden()


def test_the_keyboard_moves_among_cells_and_comes_back_from_the_panel(page):
    figure = page.locator("#figure-mean-ablation")
    figure.get_by_role("button", name="Download mean-ablation.csv").focus()
    for key in ("Tab", "ArrowDown", "ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#inspected")).to_contain_text("L1H2")
    page.keyboard.press("Escape")
    expect(figure.locator('[data-component="L1H2"]')).to_be_focused()


def test_tables_sort_by_number_and_sections_have_links(page):
    table = page.locator("#components table").nth(2)
    for reverse in (False, True):
        table.get_by_role("button", name="Sort by Effect").press("Enter")
        effects = [float(x.split()[0]) for x in table.locator("td:nth-child(2)").all_inner_texts()]
        assert effects == sorted(effects, reverse=reverse) and len(set(effects)) > 2
    page.locator("#contents").get_by_text("Methods").click()
    assert page.url.endswith("#methods")
    expect(page.locator("#methods h2")).to_be_in_viewport()
    page.evaluate("location.hash = 'L1MLP'")
    expect(page.locator("#inspected")).to_contain_text("L1MLP")
    page.keyboard.press("Escape")


def test_a_figure_downloads_with_its_data(page, results):
    figure = page.locator("#figure-by-position")
    name, svg = downloaded(page, figure.get_by_text("SVG"))
    texts = [x.text for x in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]
    assert name.endswith("-by-position.svg") and f"{FORMULA} (0)" in texts
    name, data = downloaded(page, figure.get_by_text("Data"))
    rows = {f"{x['component']}@{x['place']}": x for x in csv.DictReader(data.splitlines())}
    measured = results["probes"]["patching"]["by_position"]
    assert {k: float(row["mean"]) for k, row in rows.items()} == {
        k: x["mean"] for k, x in measured.items()
    }
    assert name.endswith("-by-position.csv") and rows["L1H0@0"]["words"] == f"'{FORMULA}"


def test_a_phone_never_scrolls_sideways(page):
    size = page.viewport_size
    page.set_viewport_size({"width": 360, "height": 740})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 360")
    page.set_viewport_size(size)


def test_a_circuit_can_be_explored_in_a_notebook(notebook):
    report = notebook.frame_locator("iframe")
    graph, panel = report.locator("#sizes figure:visible"), report.locator("#inspector")
    expect(graph.locator("b")).to_have_text("The circuit: 6 edges")
    expect(graph.locator(".term", has_text="KL removed")).to_be_visible()
    graph.locator('svg [data-component="L1H0"]').click()
    edges = panel.locator(".report-table").last.locator("td:first-child")
    assert set(edges.all_inner_texts()) == {"L0MLP → L1H0's keys", "L1H0 → L1MLP"}
    lit = graph.locator("[data-from]:not(.faded)").evaluate_all("x => x.map(e => e.dataset.from)")
    assert set(lit) == {"L0MLP", "L1H0"}
    expect(panel.locator("canvas")).to_be_visible()
    panel.locator('[data-component="L1MLP"]').click()
    expect(panel.locator("h2")).to_contain_text("L1MLP")
    panel.get_by_label("Close").click()

    report.locator("#size").press("Home")
    expect(graph.locator("b")).to_contain_text("The best")
    assert 0 < graph.locator("[data-from]").count() / 2 < 6
    for node in graph.locator('svg [data-component^="L"]').all():
        node.dispatch_event("click")
        expect(panel.locator("h2")).to_contain_text(node.get_attribute("data-component"))
        expect(panel).to_contain_text("Its edges in the best")
    assert downloaded(notebook, graph.get_by_text("SVG"))[0].startswith("counter-built-circuit-of-")
    report.locator("#contents").get_by_text("Terms").click()
    expect(report.locator("#terms h2")).to_be_visible()
    assert notebook.frames[1].url == "about:srcdoc"

    hint = report.locator("#figure-size").get_by_text("Scroll sideways")
    expect(hint).to_be_hidden()
    notebook.set_viewport_size({"width": 360, "height": 740})
    expect(hint).to_be_visible()


def test_a_click_opens_a_group_and_the_slider_redraws_the_places(placed):
    graph, panel = placed.locator("#sizes figure:visible"), placed.locator("#inspector")
    expect(graph.locator("svg text", has_text=FORMULA[:8])).to_have_count(1)
    graph.locator('svg [data-component~="L4H1"]').click()
    expect(panel.locator("h2")).to_have_text("L4H0, L4H1 and L5H0 at the last token")
    parts, edges = (panel.locator("table").nth(n).locator("td:first-child") for n in range(2))
    assert parts.all_inner_texts() == ["L4H0", "L4H1", "L5H0"]
    assert f"L0MLP → L5H0's values at “{HOSTILE[1]}”" in edges.all_inner_texts()
    assert not [text for text in edges.all_inner_texts() if "L1H0" in text]

    def lit():
        arrows = graph.locator("[data-from]:not(.faded)")
        return {x.split(" @")[0] for x in arrows.evaluate_all("x => x.map(e => e.dataset.to)")}

    assert lit() == {"L4H0 L4H1 L5H0", "logits"}
    parts.locator('[data-component="L5H0"]').click()
    expect(panel.locator("h2")).to_have_text("L5H0: head 0 of layer 5")
    assert lit() == {"L4H0 L4H1 L5H0", "logits"}
    placed.keyboard.press("Escape")

    placed.locator("#size").press("Home")
    expect(graph.locator("b")).to_have_text("The best 3 edges")
    graph.locator('svg [data-component~="L4H0"]').click()
    expect(panel.locator("h2")).to_have_text("L4H0 at the last token")


def test_the_terminal_shows_escape_codes_and_markup_as_text(results, capsys):
    before = deepcopy(results)
    print_results(results)
    shown = capsys.readouterr().out
    assert "\x1b" not in shown
    assert "set <b>x</b>:" in shown
    assert "[/bold]{{1+1}}\\x1b[2J" in "".join(shown.split())
    assert results == before
