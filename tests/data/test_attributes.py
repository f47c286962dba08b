"""Column kind inference and label encoding for side tables."""

from datetime import date

import polars as pl
import pytest

from shortlist.data.attributes import build_attribute
from shortlist.data.columns import cast_to_text, infer_column, parse_column


def infer_attribute(values):
    text = cast_to_text(values)
    if text is None or not text.count():
        return None
    column = infer_column(values, text)
    return build_attribute(column, parse_column(column, text))


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("color", ["red", "Red ", "blue", None], "category"),
        ("flag", [True, False, True, False], "category"),
        ("genres", ["a|b", "b", "c|a", None], "list"),
        ("tags", ["a, b", "b, c", "c, a", "a"], "list"),
        ("tags", [["a", "b"], ["b"], [], None], "list"),
        ("weight", [1.5, 2.0, None, 7.0], "number"),
        ("year", ["1995", "2001", "NA", "1995"], "number"),
        ("brandId", [17, 5, 17, 5], "category"),
        ("area", ["0171", "0171", "2044", "9"], "category"),
        ("occupation", list(range(21)), "category"),
        ("released", [date(2020, 1, 1), date(2021, 1, 1), None], "date"),
        ("released", ["2020-01-01", "2021-05-06 10:00:00"], "date"),
        ("created_at", [1_600_000_000, 1_700_000_000], "date"),
        ("constant", ["x", "x"], None),
        ("empty", [None, None], None),
        ("record", [{"a": 1}, {"a": 2}], None),
    ],
)
def test_column_kinds_are_inferred(name, values, kind):
    assert getattr(infer_attribute(pl.Series(name, values * 3)), "kind", None) == kind


def test_titles_are_text_and_unique_codes_are_not_an_attribute():
    titles = infer_attribute(
        pl.Series([f"The {['red', 'blue'][row % 2]} mug no{row}" for row in range(40)])
    )
    assert titles.kind == "text"
    assert titles.labels == ["blue", "red"]
    assert infer_attribute(pl.Series([f"sku{row}" for row in range(40)])) is None


def test_a_label_counts_once_per_row_and_keeps_its_first_position():
    attribute = infer_attribute(pl.Series("tags", ["b|a|b", "a||b", "c|c", None]))
    assert attribute.labels == ["a", "b"]
    assert attribute.tokens.offsets.tolist() == [0, 2, 4, 4, 4]
    assert attribute.tokens.columns.tolist() == [1, 0, 0, 1]
