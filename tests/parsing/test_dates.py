"""Date formats in a file's time column."""

import pytest

from tests.support.input_files import (
    CSV_HEADER,
    EVENTS,
    TIMESTAMP,
    assert_read_fails,
    assert_reads_as_reference_log,
)

DATE_FORMATS = {
    "day first": "%d/%m/%Y %H:%M",
    "month first": "%-m/%-d/%y %-H:%M",
    "dots": "%d.%m.%Y %H:%M:%S",
    "12-hour clock": "%m/%d/%Y %-I:%M:%S %p",
    "abbreviated month": "%d-%b-%y %H:%M",
    "full month and weekday": "%A, %B %-d, %Y at %-I:%M%P",
    "JavaScript": "%a %b %d %Y %H:%M:%S GMT+0000 (UTC)",
    "ISO 8601 basic": "%Y%m%dT%H%M%SZ",
    "Japanese": "%Y年%-m月%-d日 %H:%M",
    "RFC 2822": "%a, %d %b %Y %H:%M:%S GMT",
}


@pytest.mark.parametrize("case", DATE_FORMATS)
def test_every_date_format_gives_the_same_log(case, tmp_path):
    events = EVENTS.with_columns(TIMESTAMP.dt.strftime(DATE_FORMATS[case]))
    assert_reads_as_reference_log(tmp_path / "log.csv", events.write_csv())


def test_separate_date_and_time_columns_are_combined(tmp_path):
    events = EVENTS.with_columns(date=TIMESTAMP.dt.date(), time=TIMESTAMP.dt.time())
    assert_reads_as_reference_log(tmp_path / "log.csv", events.drop("timestamp").write_csv())


@pytest.mark.parametrize(
    ("dates", "expected_cause"),
    [
        (["03/04/2021", "12/11/2021"], "--time-format day-first or month-first"),
        (["24/03/25", "24/03/14"], "--time-format day-first or year-first"),
        (["13/04/2021", "04/14/2021"], "'04/14/2021' is not a timestamp"),
        (["2021-04-13 10:00:00 CST"], "is not a timestamp"),
    ],
    ids=["day or month first", "day or year first", "mixed orders", "time zone abbreviation"],
)
def test_ambiguous_dates_are_rejected(dates, expected_cause, tmp_path):
    rows = "".join(f"u,i{index},{date},1\n" for index, date in enumerate(dates))
    assert_read_fails(tmp_path / "log.csv", CSV_HEADER + rows, expected_cause)
