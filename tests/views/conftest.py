"""A real browser, for the report."""

import json
import shutil

import pytest

from sweep.views.html import write_report

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
LAPTOP = {"viewport": {"width": 1366, "height": 768}}
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}


class Report:
    """A page that waits to be drawn before it is read."""

    def __init__(self, page):
        self.page = page

    @property
    def drawn(self):
        assert self.page.wait_for_selector("body[data-drawn]").get_attribute("data-drawn") == "true"
        return self.page

    def open(self, sweep):
        self.page.goto(f"file://{write_report(sweep.folder, sweep.state)}")
        return self

    def text(self, selector):
        return self.drawn.inner_text(selector)

    def texts(self, selector):
        return [" ".join(text.split()) for text in self.drawn.locator(selector).all_text_contents()]

    def rows(self, table):
        script = "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
        return self.page.eval_on_selector_all(f"{table} tr", script)

    def column(self, title):
        head, *rows = self.rows("#trials")
        return [row[head.index(title)] for row in rows]

    def traces(self, chart, name=None):
        # Playwright's own transfer of long arrays is slow.
        found = json.loads(self.drawn.eval_on_selector(chart, "(c) => JSON.stringify(c.data)"))
        return [trace for trace in found if trace.get("name") == name]

    def trials_in(self, chart, name=None):
        ids = (each for trace in self.traces(chart, name) for each in trace.get("customdata", ()))
        return {int(each) for each in ids if each}

    def click_on(self, selector):
        """Click where an element is drawn, though plotly's own layer lies above it."""
        self.drawn.locator(selector).first.click(force=True)

    def filter(self, text):
        """Give the trials that pass a filter, as far as the table's first page shows them."""
        self.page.fill("[name=filter]", text)
        return set(map(int, self.column("Trial")))

    def tooltip(self, selector):
        """Point at an element, and read what appears."""
        self.drawn.locator(selector).first.scroll_into_view_if_needed()
        self.page.evaluate("new Promise(requestAnimationFrame)")  # scrolling hides a tooltip
        self.page.locator(selector).first.hover(force=True)
        return self.page.wait_for_selector("#tooltip").inner_text()

    def in_sight(self, selector):
        box, window = self.page.locator(selector).first.bounding_box(), self.page.viewport_size
        return 0 <= box["x"] <= window["width"] - box["width"] and (
            0 <= box["y"] <= window["height"] - box["height"]
        )

    @property
    def focused(self):
        return self.page.evaluate("document.activeElement.id || document.activeElement.textContent")


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("no Chromium is on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def laptop(browser):
    context = browser.new_context(offline=True, **LAPTOP)
    context.new_page()  # keeps its window, as a new one takes a second
    return context


@pytest.fixture
def phone(browser):
    return browser.new_context(offline=True, **PHONE)


@pytest.fixture
def report(request):
    """A page that may neither raise an error nor ask for anything but itself."""
    page, trouble = request.getfixturevalue(getattr(request, "param", "laptop")).new_page(), []
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: trouble.append(error.stack))
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("request", lambda asked: ".html" in asked.url or trouble.append(asked))
    yield Report(page)
    page.close()
    assert trouble == []
