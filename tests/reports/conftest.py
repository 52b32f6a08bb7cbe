import pytest
from playwright.sync_api import sync_playwright

from tests.support.needs import program


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def visit(browser):
    """Opens a report, and fails the test if the page has an error or asks for anything but itself."""
    trouble, pages = [], []

    def open_page(folder, **options):
        url = (folder / "evolver-report.html").as_uri()
        pages.append(page := browser.new_page(offline=True, **options))
        page.on("request", lambda request: request.url == url or trouble.append(request.url))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: trouble.append(message.text))
        page.goto(url)
        page.evaluate("new Promise((done) => setTimeout(done))")  # The page lists its tasks again by a timer.
        return page

    yield open_page
    for page in pages:
        page.close()
    assert trouble == []
