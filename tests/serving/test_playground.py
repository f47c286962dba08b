"""The playground page in a browser."""

import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import MARKUP
from tests.support.programs import CHROMIUM
from tests.support.servers import run_server


@pytest.mark.slow
@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH")
def test_the_playground_shows_the_models_lists_and_escapes_titles(model, tmp_path):
    model = model.with_catalog(pl.DataFrame({"item_id": ["item-3"], "title": [MARKUP]}))
    model.save(tmp_path / "model")
    titles, items = model.pipeline.catalog.titles, model.pipeline.schema.items
    with (
        run_server(tmp_path / "model", tmp_path / "state") as server,
        sync_playwright() as playwright,
    ):
        page, page_events = playwright.chromium.launch(executable_path=CHROMIUM).new_page(), []
        for name in ("request", "console", "dialog", "pageerror"):
            page.on(
                name, lambda event: page_events.append(getattr(event, "url", None) or str(event))
            )

        def expect_list(recommendations):
            expected = [titles[items.get_index(item.item_id)] for item in recommendations]
            expect(page.locator("#list button")).to_have_text(expected)

        page.goto(server.playground_url)
        expect(page).to_have_url(f"{server.base_url}/")
        page.reload()
        expect(page.locator("#summary")).to_contain_text("new user")
        page.fill("#search", "onerror")
        page.locator("#search-results button", has_text="onerror").click()
        expect_list(model.recommend(history=["item-3"]))
        expect(page.locator("#list")).to_contain_text(f"Because of {MARKUP}")
        expect(page.locator("#summary")).to_contain_text("retrieve")
        page.click("#history button")
        page.fill("#user", "user-17")
        expect_list(model.recommend("user-17"))
        assert page.locator("img").count() == 0
        allowed_prefixes = str(server.base_url), "data:"
        assert [event for event in page_events if not event.startswith(allowed_prefixes)] == []
