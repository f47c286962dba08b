"""Number formats in a file's price column."""

import polars as pl
import pytest

from tests.support.input_files import (
    CSV_HEADER,
    EVENTS,
    assert_read_fails,
    assert_reads_as_reference_log,
)


@pytest.mark.parametrize(
    "format_price",
    [
        lambda price: str(price).replace(".", ","),
        "${:,.2f}".format,
        lambda price: f"{price:_.2f} €".replace(".", ",").replace("_", "."),
    ],
    ids=["decimal comma", "dollars", "euros"],
)
def test_every_number_format_gives_the_same_log(format_price, tmp_path):
    events = EVENTS.with_columns(pl.Series("price", map(format_price, EVENTS["price"])))
    assert_reads_as_reference_log(tmp_path / "log.csv", events.write_csv(separator=";"))


def test_an_ambiguous_separator_is_rejected(tmp_path):
    content = CSV_HEADER + 'u,i,1,"1,234"\n'
    assert_read_fails(tmp_path / "log.csv", content, "thousands separator or a decimal separator")
