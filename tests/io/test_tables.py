"""Ids that were stored as floats, and time zones with a fixed offset."""

import pytest

from shortlist.ingestion.reader import read_log
from tests.support.input_files import (
    CSV_HEADER,
    EVENTS,
    ITEMS,
    assert_read_fails,
    read_fingerprint,
    write_file,
)


def test_float_ids_in_one_file_match_integer_ids_in_another(tmp_path):
    write_file(tmp_path / "1.csv", "user_id,item_id\n5,a\n")
    write_file(tmp_path / "2.csv", "user_id,item_id\n5.0,b\n,c\n")
    assert read_log(tmp_path).log.schema.users.texts == ["5"]


def test_an_id_in_scientific_notation_is_rejected(tmp_path):
    content = CSV_HEADER + "u,1.23457E+11,1,1\n"
    assert_read_fails(tmp_path / "log.csv", content, "may have lost digits")


@pytest.mark.parametrize("is_file", [False, True], ids=["pandas", "Parquet"])
def test_a_side_table_date_may_have_a_fixed_offset(is_file, tmp_path):
    items = ITEMS.to_pandas()
    items["released"] = items["released"].dt.tz_localize("UTC").dt.tz_convert("+05:30")
    items.to_parquet(path := tmp_path / "items.parquet")
    assert read_fingerprint(EVENTS, path if is_file else items) == read_fingerprint(EVENTS, ITEMS)
