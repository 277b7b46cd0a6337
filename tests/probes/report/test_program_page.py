"""A program's page, in a browser."""

import pytest
from playwright.sync_api import expect

import probes
from tests.probes.report.pages import opened
from tests.probes.report.test_report import HOSTILE
from tests.reports import render_page

pytestmark = pytest.mark.slow


@pytest.fixture
def page(browser, tmp_path):
    results = probes.decompile_model("counter-built", bits=4).typed
    example = {"prompt": HOSTILE, "model": HOSTILE[0], "program": HOSTILE[1]}
    changed = results.model_dump(mode="json") | {"disagree": 1, "examples": [example]}
    changed["program"] += f"# {HOSTILE[0]}{HOSTILE[1]}\n"
    yield from opened(browser, tmp_path, render_page(changed))


def test_a_click_on_a_line_marks_its_part_and_symbols_stay_text(page):
    page.get_by_text("bit = token(i - 4)").click()
    expect(page.locator("#parts .marked")).to_have_attribute("data-part", "L0H0")
    page.locator('[data-part="L1H0"]').click()
    expect(page.locator('[aria-pressed="true"]')).to_contain_text("no_carry = any(")
    expect(page.locator(".code")).to_contain_text(HOSTILE[1])
