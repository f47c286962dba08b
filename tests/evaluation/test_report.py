"""The HTML report, rendered in Chromium."""

from base64 import b64decode
from xml.etree import ElementTree

import polars as pl
import pytest

import shortlist
from tests.support.browser import MARKUP, open_page
from tests.support.logs import FAST_FIT_OPTIONS
from tests.support.programs import CHROMIUM

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH"),
]


@pytest.fixture(scope="module")
def evaluation(shop):
    """An evaluation with HTML markup in a column name, a variant name and a list name."""
    items = shop.items.rename({"category": MARKUP})
    lists = {
        MARKUP: shop.events.drop("price")
        .tail(2000)
        .with_columns(period=1 + pl.int_range(pl.len()) % 2)
    }
    config = FAST_FIT_OPTIONS["config"] | {
        "ranker": {"trees": 10},
        "variants": {MARKUP: {"pool_without": "ease"}},
    }
    options = FAST_FIT_OPTIONS | {"config": config, "horizon": "14d", "periods": 2, "lists": lists}
    return shortlist.evaluate(shop.events, items, **options)


@pytest.fixture(scope="module")
def page_and_events(evaluation, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    evaluation.save(directory)
    with open_page(directory / "report.html") as (page, browser_events):
        yield page, browser_events


def test_verdict_precedes_the_charts(page_and_events, evaluation):
    page, _ = page_and_events
    verdict = page.locator(".verdict")
    assert verdict.inner_text() == evaluation.results.verdict
    assert verdict.bounding_box()["y"] < page.locator("img").first.bounding_box()["y"]


def test_every_chart_renders_offline(page_and_events):
    page, browser_events = page_and_events
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert len(widths) == 8
    assert min(widths) > 0
    assert [event for event in browser_events if not event.startswith("data:")] == [page.url]


def test_user_supplied_markup_is_escaped(page_and_events):
    page, _ = page_and_events
    assert page.inner_text("body").count(MARKUP) >= 4
    assert page.locator("img[onerror], script").count() == 0
    chart = b64decode(page.locator("img").first.get_attribute("src").partition(",")[2])
    assert MARKUP in ElementTree.fromstring(chart).itertext()


def test_expanded_details_fit_a_mobile_viewport(page_and_events):
    page, _ = page_and_events
    page.set_viewport_size({"width": 390, "height": 800})
    page.locator("summary").first.click()
    assert page.locator("details table").first.is_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
