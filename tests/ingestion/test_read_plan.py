"""A later export is read with an earlier read's decisions. All data is synthetic."""

from datetime import UTC, datetime

import polars as pl
import pytest

from shortlist import ShortlistError
from shortlist.data.fingerprint import compute_fingerprint
from shortlist.data.synthetic import generate_detailed_shop
from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.read_plan import ReadPlan
from shortlist.ingestion.reader import read_log
from tests.support.input_files import LAYOUT_DIRECTORY
from tests.support.logs import make_random_log

ROW = pl.int_range(pl.len())
EVENTS = make_random_log(30, 20, 300)
ITEMS = pl.DataFrame({"item_id": [f"i{item}" for item in range(20)]})
USERS = pl.DataFrame({"user_id": [f"u{user}" for user in range(30)]})


def add_columns(table, **columns):
    """Add each of `columns`, repeating its values to the height of `table`."""
    return table.with_columns(
        pl.Series(name, values * table.height).head(table.height)
        for name, values in columns.items()
    )


def infer_plan(*tables, **options):
    """Return the plan of a read, after a round trip through JSON."""
    plan = read_log(*tables, options=DataOptions(**options)).plan
    return ReadPlan.model_validate_json(plan.model_dump_json())


def get_kinds(result):
    return {column.name: column.kind for column in result.log.catalog.columns}


def get_timestamp(month, day):
    return datetime(2024, month, day, tzinfo=UTC).timestamp()


@pytest.mark.parametrize("path", sorted(LAYOUT_DIRECTORY.glob("*/")), ids=lambda path: path.name)
def test_rereading_with_the_plan_gives_the_same_log_plan_and_notes(path):
    expected, actual = read_log(path), read_log(path, plan=infer_plan(path))
    assert compute_fingerprint(actual.log) == compute_fingerprint(expected.log)
    assert actual.plan == expected.plan
    assert actual.notes == expected.notes


def test_a_plan_contains_no_ids():
    events, items, users = generate_detailed_shop()
    text = infer_plan(events, items, users).model_dump_json()
    assert [value for value in (*users["user_id"], *items["item_id"]) if value in text] == []


@pytest.mark.parametrize(
    ("first_date", "month", "day"), [("25/03/2024", 4, 3), ("03/25/2024", 3, 4)]
)
def test_ambiguous_dates_are_read_in_the_planned_order(first_date, month, day):
    plan = infer_plan(add_columns(EVENTS, timestamp=[first_date]))
    result = read_log(add_columns(EVENTS, timestamp=["03/04/2024"]), plan=plan)
    assert result.log.cutoff == get_timestamp(month, day)


def test_dates_with_equal_day_and_month_do_not_determine_the_date_order():
    plan = infer_plan(add_columns(EVENTS, timestamp=["03/03/2024"]))
    with pytest.raises(ShortlistError, match="ambiguous"):
        read_log(add_columns(EVENTS, timestamp=["03/04/2024"]), plan=plan)


def test_an_explicit_time_format_overrides_the_plan():
    plan = infer_plan(add_columns(EVENTS, timestamp=["25/03/2024"]))
    options = DataOptions(time_format="month-first")
    result = read_log(add_columns(EVENTS, timestamp=["03/04/2024"]), options=options, plan=plan)
    assert result.log.cutoff == get_timestamp(3, 4)


@pytest.mark.parametrize(
    ("first_time", "later_time", "expected_format"),
    [("25/03/2024", "03/26/2024", "month-first"), (1711324800, 1711411200000, "milliseconds")],
)
def test_a_changed_time_format_is_inferred_and_reported(first_time, later_time, expected_format):
    plan = infer_plan(add_columns(EVENTS, timestamp=[first_time]))
    result = read_log(add_columns(EVENTS, timestamp=[later_time]), plan=plan)
    assert result.log.cutoff == get_timestamp(3, 26)
    assert any(f"read plan to {expected_format!r}" in note for note in result.notes)


def test_the_planned_date_order_is_kept_after_an_export_with_typed_dates():
    plan = infer_plan(add_columns(EVENTS, timestamp=["25/03/2024"]))
    assert read_log(EVENTS, plan=plan).plan.formats == {"time": "day-first"}


@pytest.mark.parametrize(
    ("first_price", "later_price", "expected"),
    [
        ("7,50", "1.234", 1234),
        ("7,50", "1,250", 1.25),
        ("$7.50", "1,250", 1250),
        ("7,50", "7.5", 7.5),
    ],
)
def test_prices_use_the_planned_decimal_mark_where_it_applies(first_price, later_price, expected):
    plan = infer_plan(add_columns(EVENTS, price=[first_price]))
    result = read_log(add_columns(EVENTS, price=[later_price]), plan=plan)
    assert result.log.amounts["price"][0] == expected


def test_a_new_column_with_a_known_name_does_not_take_a_planned_role():
    events = EVENTS.with_columns(client_id="item_id").rename({"user_id": "USER_ID"})
    assert read_log(events, plan=infer_plan(EVENTS)).plan.columns["user"] == "USER_ID"


def test_a_new_column_may_take_an_unplanned_role():
    result = read_log(add_columns(EVENTS, price=[2.5]), plan=infer_plan(EVENTS))
    assert result.log.schema.measures == ["price"]


def test_a_renamed_column_is_inferred_and_reported():
    result = read_log(EVENTS.rename({"item_id": "sku"}), plan=infer_plan(EVENTS))
    assert any("item column changed from 'item_id'" in note for note in result.notes)


def test_an_explicit_column_overrides_the_plan():
    events = EVENTS.with_columns(account="user_id")
    options = DataOptions(columns={"user": "account"})
    result = read_log(events, options=options, plan=infer_plan(events))
    assert result.plan.columns["user"] == "account"


def test_an_unused_column_stays_unused():
    plan = infer_plan(add_columns(EVENTS, label=[0, 1, 2]))
    assert read_log(add_columns(EVENTS, label=[0, 1]), plan=plan).log.n_events == EVENTS.height


def test_a_planned_outcome_column_with_other_values_is_rejected():
    plan = infer_plan(add_columns(EVENTS, label=[0, 1]))
    with pytest.raises(ShortlistError, match="'label' holds '2': write 0 or 1"):
        read_log(add_columns(EVENTS, label=[0, 1, 2]), plan=plan)


def test_planned_item_columns_of_a_joined_export_are_kept():
    plan = infer_plan(EVENTS.with_columns(brand="item_id"))
    assert "brand" in get_kinds(read_log(EVENTS.with_columns(brand="user_id"), plan=plan))


def test_the_planned_join_key_resolves_an_ambiguous_item_table():
    items = ITEMS.rename({"item_id": "sku"})
    result = read_log(EVENTS, items.with_columns(id=ROW), plan=infer_plan(EVENTS, items))
    assert result.plan.items.key == "sku"


@pytest.mark.parametrize(
    ("first_values", "later_values", "expected_kind"),
    [
        ([1.5, 7.0], [*range(20)], "number"),
        (["a", "b"], ["1.5", "7"], "category"),
        (["a|b", "b"], ["a", "b"], "list"),
    ],
)
def test_an_attribute_keeps_its_planned_kind(first_values, later_values, expected_kind):
    plan = infer_plan(EVENTS, add_columns(ITEMS, size=first_values))
    items = add_columns(ITEMS, SIZE=later_values)
    assert get_kinds(read_log(EVENTS, items)) != {"SIZE": expected_kind}
    assert get_kinds(read_log(EVENTS, items, plan=plan)) == {"SIZE": expected_kind}


def test_a_kind_that_no_longer_parses_is_inferred_and_reported():
    plan = infer_plan(EVENTS, add_columns(ITEMS, size=[1.5, 7.0]))
    result = read_log(EVENTS, add_columns(ITEMS, size=["S", "XL"], weight=[1.5, 2.5]), plan=plan)
    assert get_kinds(result) == {"size": "category", "weight": "number"}
    assert any("'size' changed from 'number'" in note for note in result.notes)


def test_ambiguous_attribute_dates_are_read_in_the_planned_order():
    plan = infer_plan(EVENTS, add_columns(ITEMS, released=["03/25/2020"]))
    result = read_log(EVENTS, add_columns(ITEMS, released=["03/04/2020"]), plan=plan)
    assert result.log.catalog.text["released"][0].startswith("2020-03-04")


def test_a_leaking_column_stays_excluded_unless_it_is_kept_explicitly():
    plan = infer_plan(EVENTS, EVENTS.group_by("item_id").agg(score=pl.len()))
    items = add_columns(ITEMS, score=[1.5, 2.5])
    assert not read_log(EVENTS, items, plan=plan).log.schema.item_attributes
    options = DataOptions(keep_columns=["score"])
    assert read_log(EVENTS, items, options=options, plan=plan).log.schema.item_attributes


def test_a_personal_column_stays_excluded():
    plan = infer_plan(EVENTS, None, USERS.with_columns(field=pl.format("{}@example.com", ROW)))
    result = read_log(EVENTS, None, add_columns(USERS, field=["a", "b"]), plan=plan)
    assert not result.log.schema.user_attributes


def test_returns_stay_ignored_when_an_export_has_no_loans():
    plan = infer_plan(add_columns(EVENTS, type=["rent", "buy", "return"]))
    result = read_log(add_columns(EVENTS, type=["buy", "return"]), plan=plan)
    assert result.log.schema.ignored_types == ["return"]


def test_a_configured_type_may_be_absent_from_consecutive_exports():
    options, events = DataOptions(negative="meh"), add_columns(EVENTS, type=["play"])
    plan = infer_plan(add_columns(EVENTS, type=["play", "meh"]), negative="meh")
    plan = read_log(events, options=options, plan=plan).plan
    assert read_log(events, options=options, plan=plan).log.schema.target_types == ["play"]


@pytest.mark.parametrize(
    ("later_ratings", "expected_threshold"),
    [([1, 2, 3, 4], 3), ([1] * 16 + [2, 2, 3, 5], 3), ([*range(1, 11)], 5.5), ([-5, 5], 0)],
)
def test_the_rating_rule_is_kept_on_the_same_scale(later_ratings, expected_threshold):
    plan = infer_plan(add_columns(EVENTS, rating=[1, 2, 3, 4, 5]))
    result = read_log(add_columns(EVENTS, rating=later_ratings), plan=plan)
    assert result.log.schema.task.negative_below == expected_threshold
