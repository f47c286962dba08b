"""A joined export, whose rows repeat their item's attributes. All data is synthetic."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shortlist
from shortlist.data.fingerprint import compute_fingerprint
from shortlist.ingestion.item_data import find_item_values
from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.reader import read_log

ROW = pl.int_range(pl.len())


@pytest.fixture(scope="module")
def items(shop):
    return shop.items.drop("available", strict=False).join(shop.events, "item_id", how="semi")


@pytest.fixture(scope="module")
def export(shop, items):
    return shop.events.join(items, on="item_id", maintain_order="left")


def get_attribute_names(result):
    return [attribute.name for attribute in result.log.schema.item_attributes]


def test_a_joined_export_gives_the_same_log_as_separate_tables(shop, items, export, tmp_path):
    export.write_csv(tmp_path / "export.csv")
    export[:20].write_csv(tmp_path / "part-1.csv")
    export[20:].write_parquet(tmp_path / "part-2.parquet")
    expected = read_log(shop.events, items.drop("launched"))
    assert get_attribute_names(expected) == ["category", "title"]
    for source in (export, tmp_path / "export.csv", tmp_path / "part-*"):
        assert compute_fingerprint(read_log(source).log) == compute_fingerprint(expected.log)


def test_an_item_tables_column_takes_precedence(export, items):
    result = read_log(export.with_columns(category=pl.lit("from the events")), items)
    assert "from the events" not in result.log.catalog.text["category"]
    assert "category" in result.report.unused_columns


def test_only_item_dependent_columns_with_known_names_are_attributes(export):
    extra_columns = {
        "Product Brand": pl.col("item_id").hash() % 5,
        "genres": pl.concat_list("category", pl.lit("new")),
        "author": "user_id",
        "ship_to": "item_id",
        "vendor": pl.struct("category"),
    }
    result = read_log(export.with_columns(**extra_columns))
    assert get_attribute_names(result) == ["category", "genres", "Product Brand", "title"]
    assert result.report.unused_columns == ["launched", "author", "ship_to"]


@pytest.mark.parametrize("order", ["user_id", "timestamp"])
def test_low_cardinality_user_and_event_columns_are_not_item_attributes(export, order):
    extra_columns = {
        "department": pl.col("user_id").hash() % 3,
        "description": pl.format("register {}", ROW % 2),
    }
    result = read_log(export.drop("title").with_columns(**extra_columns).sort(order))
    assert get_attribute_names(result) == ["category"]


@pytest.mark.parametrize("order", ["user_id", "timestamp"])
def test_a_renaming_halfway_through_the_log_keeps_the_column(export, order):
    is_late = pl.col("timestamp") > pl.col("timestamp").median()
    renamed = pl.when(is_late).then(pl.col("category") + " range").otherwise("category")
    assert "category" in get_attribute_names(
        read_log(export.with_columns(category=renamed).sort(order))
    )


@pytest.mark.parametrize(
    ("item_columns", "expected_names"),
    [([], ["title"]), (["LAUNCHED", "price"], ["launched", "price", "title"])],
)
def test_configured_item_columns_are_used_and_give_no_listing_dates(
    export, item_columns, expected_names
):
    result = read_log(export, options=DataOptions(item_columns=item_columns))
    assert get_attribute_names(result) == expected_names
    assert np.isinf(result.log.listed_from).all()


def test_later_values_and_blanks_do_not_change_the_catalog(export):
    is_oldest = pl.col("timestamp") == pl.col("timestamp").min().over("item_id")
    later = pl.when(ROW % 2 == 0).then(pl.lit("on sale"))
    edited = export.with_columns(category=pl.when(is_oldest).then("category").otherwise(later))
    options = DataOptions(item_columns=["category"])
    logs = [read_log(table.reverse(), options=options).log for table in (export, edited)]
    assert logs[0].catalog.text.equals(logs[1].catalog.text)


def test_a_refit_on_a_joined_export_detects_a_missing_item_table(export, model):
    with pytest.raises(shortlist.ShortlistError, match="item table with the column 'launched'"):
        shortlist.fit(export, like=model, progress=False)


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1))
def test_each_item_gets_its_oldest_non_blank_value(rows):
    texts = ["", "a", "N/A", "b"]
    item_codes, seconds, codes = np.array(rows, np.int32).T
    by_time = sorted(rows, key=lambda row: row[1])
    expected = [
        next((texts[code] for row_item, _, code in by_time if row_item == item and code % 2), None)
        for item in range(item_codes.max() + 1)
    ]
    assert (
        find_item_values(item_codes, 1.0 * seconds, codes, pl.Series(texts)).to_list() == expected
    )
