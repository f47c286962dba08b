"""The scalar parser, the column parser and the batch converter agree.

The Hypothesis profile in conftest.py makes the examples deterministic.
"""

from datetime import UTC, datetime, timedelta, timezone
from math import isnan

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortlist import ShortlistError
from shortlist.parsing.timestamps import parse_timestamp, parse_timestamps, preparse_timestamps
from tests.support.input_files import EVENTS, TIMESTAMP, assert_reads_as_reference_log

# The range starts in 1974, so that an epoch time in any unit has the magnitude of that unit.
DATETIMES = st.datetimes(datetime(1974, 1, 1), datetime(2099, 12, 31))
DATE_FORMATS = st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y-%-m-%-d", "%Y/%-m/%-d"])
TIME_FORMATS = st.sampled_from(["%H:%M", "%H:%M:%S", "%H:%M:%S.%f"])
OFFSET_FORMATS = st.sampled_from(["", "Z", " UTC", " GMT", "%z", "%:z"])
TIME_ZONES = st.integers(-48, 56).map(lambda count: timezone(count * timedelta(minutes=15)))


def assert_parsers_agree(value):
    """Assert that all parsers agree to the microsecond, and return the result in seconds."""
    seconds, column = parse_timestamp(value), pl.Series([value])
    assert parse_timestamps(column)[0] == pytest.approx(seconds * 1e6, rel=0, abs=1)
    assert parse_timestamps(preparse_timestamps(column, None))[0] == parse_timestamps(column)[0]
    return seconds


@given(DATETIMES, DATE_FORMATS)
def test_parsers_agree_on_year_first_dates(value, date_format):
    expected = datetime(value.year, value.month, value.day, tzinfo=UTC).timestamp()
    assert assert_parsers_agree(value.strftime(date_format)) == expected


@given(DATETIMES, TIME_ZONES, DATE_FORMATS, st.sampled_from("T "), TIME_FORMATS, OFFSET_FORMATS)
def test_parsers_agree_on_iso_datetimes(
    value, time_zone, date_format, separator, time_format, offset_format
):
    value = value.replace(tzinfo=time_zone if "%" in offset_format else UTC)
    text = value.strftime(date_format + separator + time_format + offset_format)
    assert 0 <= value.timestamp() - assert_parsers_agree(text) < 60


@given(DATETIMES, st.sampled_from(["s", "ms", "us", "ns"]), st.sampled_from([int, float, str]))
def test_parsers_agree_on_epoch_times(value, unit, convert):
    assert_parsers_agree(convert(np.datetime64(value, unit).astype(int).item()))


@given(DATETIMES, st.sampled_from([8, 10, 12, 14]), st.sampled_from([int, float, str]))
def test_parsers_agree_on_compact_dates(value, digit_count, convert):
    digits = value.strftime("%Y%m%d%H%M%S")[:digit_count]
    expected = datetime(*value.timetuple()[: digit_count // 2 - 1], tzinfo=UTC).timestamp()
    assert assert_parsers_agree(convert(digits)) == expected


@given(DATETIMES | DATETIMES.map(datetime.date))
def test_parsers_agree_on_typed_values(value):
    assert parse_timestamp(np.datetime64(value)) == assert_parsers_agree(value)


def test_an_epoch_time_that_is_an_invalid_compact_date_stays_an_epoch_time():
    assert assert_parsers_agree(2_024_133_100) == 2_024_133_100


@pytest.mark.parametrize("text", ["soon", "2024-02-30", "2024-03-31 25:00", "2024-03-31 10:00 CST"])
def test_both_parsers_reject_invalid_text(text):
    with pytest.raises(ShortlistError, match="cannot be parsed"):
        parse_timestamp(text)
    with pytest.raises(ShortlistError, match="is not a timestamp"):
        parse_timestamps(pl.Series([text]))


@pytest.mark.parametrize("value", [None, float("nan"), np.datetime64("NaT", "s")])
def test_a_missing_scalar_is_nan(value):
    assert isnan(parse_timestamp(value))


def test_a_column_of_spreadsheet_serial_dates_is_detected(tmp_path):
    events = EVENTS.with_columns((TIMESTAMP.dt.epoch("s") / 86_400 + 25_569).round(6))
    assert_reads_as_reference_log(tmp_path / "log.csv", events.write_csv())
