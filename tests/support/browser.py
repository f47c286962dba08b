"""A headless browser with no network access."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.programs import CHROMIUM

# HTML, invalid TeX and non-ASCII text, all of which a report must display literally.
MARKUP = "<img src=x onerror=alert(1)>$\\frac{$ & 映画"


@contextmanager
def open_page(path):
    """Open the HTML file `path` offline.

    Yields the page, and a list of its requested URLs, console messages, dialogs and errors.
    """
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page, page_events = browser.new_context(offline=True).new_page(), []

        def record_event(event):
            page_events.append(getattr(event, "url", None) or str(event))

        for event_name in ("request", "console", "dialog", "pageerror"):
            page.on(event_name, record_event)
        page.goto(path.as_uri())
        yield page, page_events
