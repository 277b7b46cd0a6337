"""Opening a page in the browser."""

from playwright.sync_api import expect

expect.set_options(timeout=60_000)  # a busy machine may take longer than the default 5 seconds


def opened(browser, folder, source, **device):
    """Yields the page, and then checks that it ran no text, had no error and asked for nothing."""
    path = folder / "report.html"
    path.write_text(source, encoding="utf-8")
    page, problems, requests = browser.new_page(offline=True, **device), [], []
    page.on("console", lambda line: line.type == "error" and problems.append(line.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    yield page
    assert [frame.evaluate("window.ran") for frame in page.frames] == [None] * len(page.frames)
    assert problems == []
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [path.as_uri()]
    page.close()


def downloaded(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value.suggested_filename, download.value.path().read_text(encoding="utf-8")
