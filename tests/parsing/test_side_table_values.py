"""Dates, numbers and blanks in an item table."""

import polars as pl

from shortlist.ingestion.reader import read_log
from tests.support.input_files import (
    EVENTS,
    EXPECTED_FINGERPRINT,
    ITEMS,
    ROW_INDEX,
    read_fingerprint,
    write_file,
)
from tests.support.logs import make_random_log


def test_localized_dates_and_numbers_are_parsed(tmp_path):
    text = ITEMS.write_csv(separator=";", decimal_comma=True, date_format="%d.%m.%Y")
    content = "Stock list\n" + text.replace("item_id", "Product ID")
    actual = read_fingerprint(EVENTS, write_file(tmp_path / "items.csv", content))
    assert actual == read_fingerprint(EVENTS, ITEMS)
    assert actual != EXPECTED_FINGERPRINT


def test_serial_dates_full_width_letters_and_a_total_row_are_accepted(tmp_path):
    text = ITEMS.with_columns(pl.col("released").cast(pl.Int32) + 25_569).write_csv()
    content = text.replace("group 1", "\uff47roup 1", 1) + "Total,,18,\n"
    path = write_file(tmp_path / "items.csv", content)
    assert read_fingerprint(EVENTS, path) == read_fingerprint(EVENTS, ITEMS)


def test_a_comma_separated_list_is_not_parsed_as_a_decimal():
    items = ITEMS.select("item_id", sizes=pl.format("{},{}", ROW_INDEX % 4, ROW_INDEX % 7))
    assert [column.kind for column in read_log(EVENTS, items).log.catalog.columns] == ["list"]


def test_a_value_that_is_treated_as_blank_is_reported():
    item_ids = [f"i{index}" for index in range(100)]
    items = pl.DataFrame({"item_id": item_ids, "size": ["?", *"123" * 33]})
    notes = read_log(make_random_log(10, 100, 1000), items).notes
    assert any("1 value" in note and "'?'" in note for note in notes)
