"""Equivalent inputs give the same `Log`, and invalid input gives an error that names the cause."""

from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import shortlist
from shortlist import ShortlistError
from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.reader import read_log
from shortlist.parsing.ids import normalize_id
from tests.support.logs import UNUSUAL_IDS, get_user_history, make_random_log

EVENTS = make_random_log(30, 20, 300).with_columns(pl.col("timestamp").dt.truncate("1s"))
TIME = pl.col("timestamp")


def assert_same_log(actual, expected):
    assert actual.schema.users == expected.schema.users
    assert actual.schema.items == expected.schema.items
    assert actual.schema.task == expected.schema.task
    for actual_array, expected_array in zip(actual.events, expected.events, strict=True):
        assert_array_equal(actual_array, expected_array)


def test_unusual_ids_at_the_end_of_a_long_csv_are_preserved(tmp_path):
    items = [str(row + 100) for row in range(30_000)] + UNUSUAL_IDS
    pl.DataFrame({"user_id": "u", "item_id": items}).write_csv(tmp_path / "log.csv")
    assert get_user_history(read_log(tmp_path / "log.csv").log, "u") == items


@given(st.lists(st.text(min_size=1).map(normalize_id).filter(bool), min_size=1))
def test_any_normalized_text_is_an_id(items):
    assert (
        get_user_history(read_log(pl.DataFrame({"user_id": "u", "item_id": items})).log, "u")
        == items
    )


def test_all_file_and_frame_types_give_the_same_log(tmp_path):
    EVENTS.write_parquet(tmp_path / "log.parquet")
    EVENTS.write_csv(tmp_path / "log[1].csv")
    renamed = EVENTS.rename({"user_id": "User ID", "item_id": " ITEM_ID", "timestamp": "Timestamp"})
    text = renamed.write_csv(separator=";", line_terminator="\r\n")
    (tmp_path / "renamed.csv").write_text("\ufeff" + text + "\r\n;;\r\n", "utf-8", newline="")
    (tmp_path / "titled.csv").write_text("Orders, 2024\n\n" + EVENTS.write_csv().replace(",", ", "))
    zone_aware = EVENTS.to_pandas().set_index("timestamp").tz_localize("UTC").tz_convert("+05:30")
    zone_aware.to_parquet(tmp_path / "offset.parquet")
    sources = [tmp_path / "log.parquet", str(tmp_path / "log[1].csv"), tmp_path / "renamed.csv"]
    sources += [tmp_path / "titled.csv", tmp_path / "offset.parquet", zone_aware]
    categorical = EVENTS.to_pandas().astype({"item_id": "category"})
    for source in (*sources, EVENTS.to_pandas(), categorical, EVENTS.to_arrow(), EVENTS.lazy()):
        assert_same_log(read_log(source).log, read_log(EVENTS).log)


@pytest.mark.parametrize(
    "times",
    [
        *(TIME.dt.epoch(unit) for unit in ("s", "ms", "us", "ns")),
        TIME.dt.epoch("ns").cast(str),
        TIME.dt.epoch("s").cast(float),
        TIME.dt.epoch("s") * pl.when(pl.int_range(pl.len()) % 10 == 0).then(1000).otherwise(1),
        TIME.dt.strftime("%Y%m%d%H%M%S").cast(int),
        TIME.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
        TIME.dt.strftime("%Y/%m/%d %H:%M:%S UTC"),
        (TIME + timedelta(hours=2)).dt.strftime("%Y-%m-%d %H:%M:%S+02:00"),
        (TIME - timedelta(hours=5)).dt.strftime("%Y-%m-%d %H:%M:%S -0500"),
        TIME.dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo"),
    ],
)
def test_all_time_formats_give_the_same_log(times):
    assert_same_log(read_log(EVENTS.with_columns(times)).log, read_log(EVENTS).log)


@pytest.mark.parametrize(
    ("unit", "message"), [("s", " seconds"), ("ms", "millis"), ("us", "micros"), ("ns", "nanos")]
)
def test_the_time_unit_and_range_are_reported(unit, message):
    report = str(shortlist.check(EVENTS.with_columns(TIME.dt.epoch(unit)), preset="fast"))
    assert message in report
    assert f"since 1970, from {EVENTS['timestamp'].min().isoformat()}Z to" in report


def test_an_unescaped_quote_that_merges_rows_is_rejected(tmp_path):
    titles = ['"Big tv', *["mug"] * 20, 'tv 40"']
    (tmp_path / "log.csv").write_text(
        "user_id,item_id,title\n" + "".join(f"u,i,{title}\n" for title in titles)
    )
    with pytest.raises(ShortlistError, match="stray quote in column 'title'"):
        read_log(tmp_path / "log.csv")


def test_integer_ids_stored_as_floats_join_with_text_ids():
    events = pd.DataFrame({"user_id": [5863, None, 7], "item_id": [42, 42, 43]})
    result = read_log(events, pl.DataFrame({"item_id": ["42"]}))
    assert get_user_history(result.log, "5863") == ["42"]
    assert get_user_history(read_log(events.dropna().astype(str)).log, "5863") == ["42"]
    assert any("covers 50.0%" in note for note in result.notes)


@pytest.mark.parametrize(
    ("tables", "options", "message"),
    [
        ([EVENTS.rename({"user_id": "who"})], {}, "events: no 'user_id' column among 'who'"),
        ([EVENTS.clear()], {}, "no usable events"),
        ([EVENTS.with_columns(timestamp=pl.lit("03/04/2021"))], {}, "ambiguous.*--time-format"),
        ([EVENTS.with_columns(rating=pl.lit("good"))], {}, "'rating' contains 'good'"),
        ([EVENTS.with_columns(user_id=np.float64(2**60))], {}, "store ids as text"),
        ([EVENTS.rename({"timestamp": "when"})], {}, "--column time=when"),
        ([EVENTS, pl.DataFrame({"item_id": ["x"]})], {}, "items: no item_id matches"),
        ([EVENTS], {"min_rating": 4}, "needs a 'rating' column"),
        ([EVENTS], {"target": "buy"}, "needs a 'type' column"),
        ([EVENTS.with_columns(type=pl.lit("view"))], {"target": "buy"}, r"from \['view'\]"),
        ([EVENTS], {"horizon": "900d"}, "longer than the log"),
        ([EVENTS.drop("timestamp")], {"horizon": "7d"}, "needs a timestamp"),
        ([EVENTS.with_columns(price=pl.lit([1]))], {}, "'price' contains List"),
        ([EVENTS.with_columns(TIME - TIME)], {}, "'timestamp' contains Duration"),
        ([EVENTS.with_columns(type=pl.lit("buy"), rating=2)], {"min_rating": 4}, "rated 4 or more"),
        ([[1, 2]], {}, "Give a path"),
        (["absent.csv"], {}, "absent.csv: no such file"),
    ],
)
def test_invalid_input_raises_a_one_line_error(tables, options, message):
    with pytest.raises(ShortlistError, match=message) as error:
        read_log(*tables, options=DataOptions(**options))
    assert "\n" not in str(error.value)
