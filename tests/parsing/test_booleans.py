"""The parser of boolean values."""

import polars as pl
import pytest

from shortlist.parsing.booleans import parse_booleans


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *((value, True) for value in (" Yes ", "T", "1,00", 1, 1.0, True)),
        *((value, False) for value in ("FALSE", "n", "0.0", 0, False)),
        *((value, None) for value in ("", "soon", "10", -1, None)),
    ],
)
def test_text_and_typed_values_are_parsed(value, expected):
    assert parse_booleans(pl.Series([value])).item() is expected


def test_extra_false_values_are_false():
    assert parse_booleans(pl.Series([-1.0, 1.0]), "-1").to_list() == [False, True]
