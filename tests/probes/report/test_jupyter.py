"""Two reports in one notebook, run by a real Jupyter server and kernel, in a real browser."""

import json
import os
import secrets
import subprocess
import sys
import time

import nbformat
import pytest
from playwright.sync_api import expect

import probes
from circuits.models.loading.by_name import built_subject
from tests.probes.report.pages import downloaded
from tests.probes.report.placed import placed_results

pytestmark = pytest.mark.slow

OFFLINE = [
    "--LabApp.extension_manager=readonly",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
]


@pytest.fixture
def notebook_url(tmp_path):
    scan = probes.run(built_subject(4), examples=8, probes="ablation")
    cells = []
    for name, results in {"scan": dict(scan), "circuit": placed_results()}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(results))
        cells.append(
            nbformat.v4.new_code_cell(f"import probes\nprobes.Results.load('{name}.json')")
        )
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), tmp_path / "two.ipynb")

    own, token = tmp_path / "jupyter", secrets.token_hex()
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    server = subprocess.Popen(
        [
            sys.executable,
            "-m",
            "notebook",
            "--no-browser",
            "--allow-root",
            "--ip=127.0.0.1",
            "--port=0",
            *OFFLINE,
        ],
        cwd=tmp_path,
        env=os.environ | dict.fromkeys(folders, str(own)) | {"JUPYTER_TOKEN": token},
    )
    try:
        while not any(files := [x.read_text() for x in own.glob("jpserver-*.json")]):
            assert server.poll() is None
            time.sleep(0.2)
        yield f"{json.loads(files[0])['url']}notebooks/two.ipynb?token={token}"
    finally:
        server.terminate()
        server.wait()


def run_cell(page, cell):
    """A notebook that is still starting drops a request, so it is made until one is taken."""
    for _ in range(180):
        if cell.locator("iframe").count():
            return
        if cell.locator(".jp-InputPrompt").inner_text().strip() == "[ ]:":
            cell.locator(".cm-content").click()
            page.keyboard.press("Control+Enter")
        page.wait_for_timeout(1000)
    pytest.fail(f"the cell gave no report: {cell.inner_text()}")


def test_two_reports_in_one_notebook_work_apart(browser, notebook_url):
    page = browser.new_page()
    page.set_default_timeout(60_000)
    page.goto(notebook_url)
    page.locator(".jp-Notebook-ExecutionIndicator[data-status=idle]").wait_for(state="attached")
    for number in range(2):
        run_cell(page, page.locator(".jp-CodeCell").nth(number))
    scan, circuit = (page.locator(".jp-OutputArea iframe").nth(n).content_frame for n in range(2))

    circuit.locator('#figure-circuit [data-component~="L3H0"]').click()
    expect(circuit.locator("#inspected")).to_have_text("L3H0 at the last token")
    expect(scan.locator("#inspector")).to_be_hidden()
    scan.locator('#figure-mean-ablation [data-component="L0H0"]').click()
    expect(scan.locator("#inspector canvas")).to_be_visible()
    page.keyboard.press("Escape")
    expect(scan.locator("#inspector")).to_be_hidden()
    expect(circuit.locator("#inspector")).to_be_visible()

    assert "<svg" in downloaded(page, scan.locator("#figure-mean-ablation").get_by_text("SVG"))[1]
    scan.locator("#contents").get_by_text("Methods").click()
    expect(scan.locator("#methods h2")).to_be_in_viewport()
    assert [frame.url for frame in page.main_frame.child_frames] == ["about:srcdoc"] * 2
    page.close()
