"""The known layouts, as small synthetic files, and as the real files where those are available."""

import os
import shutil
from pathlib import Path

import pytest

import shortlist
from shortlist.ingestion.reader import read_log
from shortlist.io.layouts import LAYOUTS
from shortlist.io.tables import read_table
from tests.support.input_files import LAYOUT_DIRECTORY
from tests.support.logs import FAST_FIT_OPTIONS, get_user_history

TITLE = "Café Nights (1994)"

# By directory: layout name, user and item id formats, the first item's title, side table count.
LAYOUT_CASES = {
    "movielens-100k": ("MovieLens 100K ratings", "{}", "{}", TITLE, 2),
    "movielens-1m": ("MovieLens 1M or 10M ratings", "{}", "{}", TITLE, 2),
    "movielens-10m": ("MovieLens 1M or 10M ratings", "{}", "{}", TITLE, 1),
    "movielens-latest": ("MovieLens", "{}", "{}", TITLE, 1),
    "recbole": ("RecBole", "{}", "{}", TITLE, 2),
    "personalize": ("Amazon Personalize", "{}", "{}", TITLE, 2),
    "rectools": ("RecTools", "{}", "{}", None, 0),
    "gorse": ("Gorse feedback", "{}", "{}", None, 2),
    "ga4": ("GA4", "{}", "{}", TITLE, 0),
    "shopify": ("Shopify orders", "{}@example.com", "{}", TITLE, 2),
    "online-retail": ("UCI Online Retail", "{}", "{}", TITLE, 0),
    "hm": ("Kaggle H&M", "00a{}", "01000000{}", TITLE, 2),
}


@pytest.mark.parametrize("directory", LAYOUT_CASES)
def test_a_layout_is_read_with_no_options(directory):
    name, user_format, item_format, title, side_table_count = LAYOUT_CASES[directory]
    result = read_log(LAYOUT_DIRECTORY / directory)
    log, report = result.log, result.report
    assert report.layout == name
    for user, items in ((1, [11, 12]), (2, [11, 13])):
        assert get_user_history(log, user_format.format(user)) == [*map(item_format.format, items)]
    start = 1_699_920_000 if directory == "hm" else 1_700_000_000  # H&M has no time of day
    assert sorted(log.events.time) == [start + day * 86_400 for day in range(4)]
    assert log.catalog.titles[log.schema.items.get_index(item_format.format(11))] == title
    assert [join.coverage for join in report.joins] == ["100.0%"] * side_table_count
    assert report.rows == log.n_events + report.dropped_rows.total()


def test_every_layout_has_a_file():
    files = LAYOUT_DIRECTORY.glob("*/*")
    detected_names = {read_table(path, "table").layout.name for path in files}
    assert detected_names >= {
        layout.name for layout in LAYOUTS if layout.required_columns or layout.start_pattern
    }


def test_a_layout_is_detected_by_content_and_not_by_file_name(tmp_path):
    names = {"ratings.dat": "a.txt", "movies.dat": "b.txt", "users.dat": "c.txt"}
    paths = [
        shutil.copy(LAYOUT_DIRECTORY / "movielens-1m" / old, tmp_path / new)
        for old, new in names.items()
    ]
    log = read_log(*paths).log
    assert set(log.catalog.titles) == {TITLE, '"Big" Mug, The (1995)', "Tea: A Story (1996)"}


@pytest.mark.parametrize("directory", ["movielens-1m", "recbole", "personalize", "gorse"])
def test_list_columns_of_a_layout_are_parsed_as_lists(directory):
    attributes = read_log(LAYOUT_DIRECTORY / directory).log.schema.item_attributes
    [genres] = [attribute for attribute in attributes if attribute.kind == "list"]
    assert genres.labels == ["comedy", "drama"]


def test_a_hidden_item_of_gorse_is_not_available():
    log = read_log(LAYOUT_DIRECTORY / "gorse").log
    assert [log.schema.items.texts[idx] for idx in (~log.catalog.available).nonzero()[0]] == ["13"]


def test_blank_skus_and_canceled_orders_of_shopify_are_counted():
    dropped_counts = read_log(LAYOUT_DIRECTORY / "shopify").report.dropped_rows
    assert dropped_counts == {"with no item id": 1, "of cancelled or refunded orders": 2}


def test_a_kaggle_submission_has_every_customer(run_cli):
    run_cli(f"fit {LAYOUT_DIRECTORY / 'hm'} --out model --preset fast --repeats exclude")
    run_cli("recommend model --all --format kaggle --out all.csv")
    submission = run_cli(
        f"recommend model --for {LAYOUT_DIRECTORY / 'hm/sample_submission.csv'} --format kaggle"
    ).out
    assert Path("all.csv").read_text() == submission
    header, *known_user_rows, new_user_row = submission.splitlines()
    assert header == "customer_id,prediction"
    assert known_user_rows == ["00a1,0100000013", "00a2,0100000012"]
    item_ids = new_user_row.removeprefix("00a3,").split(" ")
    assert sorted(item_ids) == ["0100000011", "0100000012", "0100000013"]


@pytest.mark.slow
@pytest.mark.skipif("SHORTLIST_RAW" not in os.environ, reason="needs a directory of the real files")
@pytest.mark.parametrize(
    ("file_name", "user_id", "item_id", "title"),
    [
        ("ml-1m.tar.xz", "1", "73", "Misérables, Les (1995)"),
        ("hm-customer-sample.tar.xz", None, "0108775015", "Strap top"),
        ("online_retail.csv.xz", "17850", "85123A", "WHITE HANGING HEART T-LIGHT HOLDER"),
    ],
)
def test_real_files_fit_with_no_options(file_name, user_id, item_id, title):
    model = shortlist.fit(Path(os.environ["SHORTLIST_RAW"], file_name), **FAST_FIT_OPTIONS)
    schema = model.pipeline.schema
    assert model.pipeline.catalog.titles[schema.items.get_index(item_id)] == title
    assert not model.recommend(user_id or model.user_ids[0]).fallback
