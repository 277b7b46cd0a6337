"""The page in a real Chromium, and hostile text on the page and in the terminal."""

import json
import os
import shutil
from copy import deepcopy

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright

from circuits.models.loading import built_subject
from circuits.text import printable
from probes.core.storage import to_json
from probes.report import print_results, render_page
from probes.report.formats import percent
from tests.support import scan

HOSTILE = [
    "</script><script>window.ran = 1</script>",
    "<img src=x onerror='window.ran = 1'>",
    "<!--<script>",
    "[/bold]{{ 1 + 1 }}\x1b[2J",
]
COLOURED_PIXELS = """canvas => {
    const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    let count = 0;
    for (let i = 0; i < data.length; i += 4) count += data[i + 2] > data[i] + 100;
    return count;
}"""


@pytest.fixture(scope="module")
def results():
    found = scan(built_subject(8), examples=32, residual=True, sets=("<b>x</b>=L0H0",))
    found["run"]["model"] = found["run"]["command"] = "".join(HOSTILE)
    found["attention_views"]["tokens"][:4] = found["behaviour"]["example"]["tokens"][:4] = HOSTILE
    return json.loads(to_json(found))


@pytest.fixture(scope="module")
def browser():
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None and not os.environ.get("CI"):
        pytest.skip("no Chromium on PATH; install one or set CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


def test_the_page_draws_offline_and_text_stays_text(results, browser, tmp_path):
    path = tmp_path / "report.html"
    path.write_text(render_page(results), encoding="utf-8")
    page, problems, requests = browser.new_page(offline=True), [], []
    page.on("console", lambda line: line.type == "error" and problems.append(line.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())

    heads, canvases = list(results["attention_views"]["heads"]), page.locator("#viewer canvas")
    canvases.nth(len(heads)).wait_for()
    for canvas in canvases.all():
        page.wait_for_function(f"c => ({COLOURED_PIXELS})(c) > 20", arg=canvas.element_handle())
    assert canvases.last.bounding_box()["width"] > 400
    canvases.nth(1).hover()
    page.get_by_text(f"{heads[1]} Zoomed").wait_for()
    canvases.last.hover()

    assert page.evaluate("[...document.images].filter(i => i.naturalWidth > 0).length") == 12
    assert page.evaluate("window.ran") is None
    assert page.locator(".token").all_text_contents()[2:5] == HOSTILE[:3]
    assert HOSTILE[0] in page.locator("h1").inner_text()
    assert page.get_by_text("<b>x</b>", exact=True).count() == 2
    assert problems == []
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]


@pytest.mark.parametrize("probe", ["diagonal", "patching", "truth_table", "counterfactuals"])
def test_any_one_probe_makes_a_report(probe, tmp_path, capsys):
    alone = scan(built_subject(8), examples=16, probes=probe)
    print_results(alone)
    no_cause = "no causal probe was run"
    assert (no_cause in render_page(alone)) == (probe != "patching")
    assert (no_cause in " ".join(capsys.readouterr().out.split())) == (probe != "patching")


def test_the_terminal_shows_escape_codes_and_markup_as_text(results, tmp_path, capsys):
    before = deepcopy(results)
    print_results(results)
    shown = capsys.readouterr().out
    assert "\x1b" not in shown
    assert "set <b>x</b>:" in shown
    assert "[/bold]{{1+1}}\\x1b[2J" in "".join(shown.split())
    assert results == before


@given(st.text())
def test_inert_text_is_printable_and_plain_text_is_unchanged(text):
    assert printable(text).isprintable()
    assert (printable(text) == text) == text.isprintable()


def test_a_share_is_never_rounded_to_all_or_none():
    shares = (0, 0.0001, 0.002, 0.5, 0.997, 0.99999, 1)
    assert [percent(x) for x in shares] == ["0%", "<0.1%", "0.2%", "50%", "99.7%", ">99.9%", "100%"]
