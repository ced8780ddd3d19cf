import shutil

import pytest

from benchmarks.generate import Job
from tests.harness import require_module, require_program
from tests.views.samples import analysed, hostile_job
from tests.views.tmux import Terminal


@pytest.fixture(scope="session")
def analysis(tmp_path_factory):
    return analysed(tmp_path_factory.mktemp("run"), Job(nodes=3))


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    return analysed(tmp_path_factory.mktemp("hostile"), hostile_job())


# Playwright keeps an event loop running, which must not outlast the tests that need it.
@pytest.fixture(scope="module")
def browser():
    require_module("playwright")
    require_program("chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_page(browser, tmp_path):
    """Opens HTML from a file, offline. A console message, a dialog or a request fails the test."""
    pages, complaints = [], []

    def open_page(html, **options):
        path = tmp_path / f"page{len(pages)}.html"
        path.write_text(html, encoding="utf-8")
        options = {"viewport": {"width": 1280, "height": 800}} | options
        pages.append(page := browser.new_page(offline=True, **options))
        page.set_default_timeout(10_000)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("dialog", lambda dialog: (complaints.append("a dialog"), dialog.dismiss()))
        page.on("request", lambda r: r.url == path.as_uri() or complaints.append(r.url))
        page.goto(path.as_uri())
        if page.locator("#charts").count():
            page.wait_for_selector("html[data-ready]")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert complaints == []


@pytest.fixture
def terminal(tmp_path, tmp_path_factory):
    """A shell in a real terminal of 80 by 24."""
    require_program("tmux")
    # A socket's path must be short.
    made = Terminal(tmp_path_factory.mktemp("t") / "s", tmp_path)
    yield made
    made.close()
