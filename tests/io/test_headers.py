"""Header detection and column names."""

import pytest

from tests.support.input_files import (
    CLEAN_CSV,
    EVENTS,
    EXPECTED_FINGERPRINT,
    assert_read_fails,
    assert_reads_as_reference_log,
    read_fingerprint,
    write_file,
)


def format_with_header(*names):
    return EVENTS.rename(dict(zip(EVENTS.columns, names, strict=True))).write_csv()


VALID_FILES = {
    "upper case": format_with_header("USER_ID", "ITEM_ID", "TIMESTAMP", "PRICE"),
    "words": format_with_header(" Customer ID ", "Product-Id", "Order Date (UTC)", "Unit Price"),
    "camel case": format_with_header("userId", "SKU", "createdAt", "price"),
    "line breaks": format_with_header("User\nID", "Item\nID", "Order\nDate", "Price"),
    "column named *": EVENTS.to_pandas().to_csv(index_label="*"),
    "reversed columns": EVENTS.select(reversed(EVENTS.columns)).write_csv(),
    "unnamed index column": EVENTS.to_pandas().to_csv(),
    "title line": "Orders, 2024\n\n" + CLEAN_CSV,
    "metadata lines": 'Customer,all,,\nMade on,"1 May, 2024",,\n,,,\n' + CLEAN_CSV,
    "Excel separator line": "sep=;\n" + EVENTS.write_csv(separator=";"),
}
INVALID_FILES = {
    "no header": ("1,2,3\n4,5,6\n", "pass --header"),
    "duplicate names": ("user_id,item_id,item_id\n1,2,3\n", "two columns are named 'item_id'"),
    "two user columns": ("user_id,Customer ID,sku\n1,2,3\n", "'user_id' and 'Customer ID'"),
    "two time columns": ("user,item,date,created\n1,2,3,4\n", "'date' and 'created'"),
    "unknown date column": ("user,item,shipped\n1,2,31/01/2024\n", "--column time=shipped"),
}


@pytest.mark.parametrize("case", VALID_FILES)
def test_every_header_gives_the_same_log(case, tmp_path):
    assert_reads_as_reference_log(tmp_path / "log.csv", VALID_FILES[case])


@pytest.mark.parametrize("case", INVALID_FILES)
def test_a_missing_or_ambiguous_header_is_rejected(case, tmp_path):
    assert_read_fails(tmp_path / "log.csv", *INVALID_FILES[case])


def test_options_describe_a_file_with_no_header(tmp_path):
    time_format = "%Hh%M on %j of %Y"
    text = EVENTS.write_csv(datetime_format=time_format, include_header=False)
    fingerprint = read_fingerprint(
        write_file(tmp_path / "log.csv", text.encode("cp1252")),
        header=["who", "what", "when", "price"],
        columns={"user": "Who", "item": "what", "time": "when"},
        time_format=time_format,
        encoding="cp1252",
    )
    assert fingerprint == EXPECTED_FINGERPRINT
