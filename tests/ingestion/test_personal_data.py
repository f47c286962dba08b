"""Personal contact data never appears in a model or a message. All test data is fictitious."""

import polars as pl
import pytest

import shortlist
from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.reader import read_log
from tests.support.logs import FAST_FIT_OPTIONS, make_random_log

USER_COUNT = 60
EVENTS = make_random_log(USER_COUNT, 30, 600)
USER_IDS = [f"u{row}" for row in range(USER_COUNT)]
ITEM_IDS = [f"i{row}" for row in range(30)]


def format_values(*templates, count=USER_COUNT):
    """Return `count` values from `templates`. Each occurs twice, so that it can become a label."""
    return [templates[row // 2 % len(templates)].format(10 + row // 2) for row in range(count)]


def get_user_attributes(columns, **options):
    users = pl.DataFrame({"user_id": USER_IDS} | columns)
    result = read_log(EVENTS, users=users, options=DataOptions(**options))
    return [attribute.name for attribute in result.log.schema.user_attributes]


@pytest.mark.parametrize(
    "name",
    [
        *("First Name", "lastName", "surname", "name", "customer_name", "Vorname", "Prénom"),
        *("E-Mail", "Phone", "mobile_number", "Default Address Phone", "Default Address Address1"),
        *("address_line_2", "Billing Street", "Straße", "Default Address Company", "Note"),
        *("contact_number", "phone_e164"),
    ],
)
def test_a_contact_column_is_excluded_by_its_name(name):
    assert get_user_attributes({name: format_values("x{}")}) == []


@pytest.mark.parametrize(
    "templates",
    [
        ["someone{}@example.com"],
        ["'+1 613 555 01{}"],
        ["(613) 555-01{}"],
        ["020 7946 00{}"],
        ["{} Larkspur Road"],
        ["Lindenweg {}"],
        ["192.0.2.{}"],
        ["41555501{}"],
        ["4477009001{}"],
        ["Mary Quill{}", "John Vance{}", "Tamsin Garcia{}"],
        ["Emma", "Noah", *(f"Tamsin{letter}" for letter in "abcdefghijklmn")],
    ],
)
def test_a_contact_column_is_excluded_by_its_values(templates):
    assert get_user_attributes({"field": format_values(*templates)}) == []


def test_uncommon_names_are_excluded_when_nearly_all_differ():
    names = [f"{first}ko {last}sen" for first in "BDFGHJ" for last in "ABCDEFGHIJ"]
    assert get_user_attributes({"field": names}) == []


@pytest.mark.parametrize(
    ("name", "templates"),
    [
        ("Default Address City", ["New York", "San Jose", "St Thomas", "San Antonio"]),
        ("Default Address Country Code", ["US", "CA"]),
        ("Default Address Zip", ["021{}-1234", "0{}10-100"]),
        ("postcode", ["K1A {}B"]),
        ("age", ["{}"]),
        ("income", ["10000-20000", "20000-30000"]),
        ("segment_name", ["Big Spender", "New Customer"]),
        ("Accepts Email Marketing", ["yes", "no"]),
        ("has_phone", ["1", "0"]),
        ("email_domain", ["example.com", "example.org"]),
        ("joined", ["2020-01-01", "2021-02-03"]),
    ],
)
def test_a_coarse_column_is_kept(name, templates):
    assert get_user_attributes({name: format_values(*templates)}) == [name]


@pytest.mark.parametrize("dtype", [pl.String, pl.Int64, pl.Float64])
@pytest.mark.parametrize(("name", "start"), [("field", 14155550100), ("phone_primary", 5550100)])
def test_digit_only_phone_numbers_are_excluded(name, start, dtype):
    assert get_user_attributes({name: pl.Series(range(start, start + 60)).cast(dtype)}) == []


@pytest.mark.parametrize(
    ("name", "templates"),
    [
        ("num_comments", ["3", "5", "9"]),
        ("num_comments", ["{}"]),
        ("device_mobile", ["ios", "android"]),
        ("prefers_email", ["daily", "weekly"]),
        ("favorite_brand", ["Tom Ford", "Michael Kors", "Zara"]),
        ("location", ["San Antonio", "St. Thomas", "Dallas"]),
        ("mobile_last_seen", ["17000000{}"]),
    ],
)
def test_a_category_count_or_time_that_resembles_contact_data_is_kept(name, templates):
    assert get_user_attributes({name: format_values(*templates)}) == [name]


def test_an_items_shipping_company_is_kept():
    items = pl.DataFrame({"item_id": ITEM_IDS, "shipping_company": ["DHL", "UPS"] * 15})
    assert read_log(EVENTS, items).log.catalog.text.columns == ["shipping_company"]


@pytest.mark.parametrize("placeholder", [None, "", "not given"])
@pytest.mark.parametrize("name", ["phone", "field"])
def test_a_mostly_blank_phone_column_is_excluded(name, placeholder):
    phones = [str(4155550100 + row) for row in range(5)]
    assert get_user_attributes({name: phones + [placeholder] * (USER_COUNT - 5)}) == []


def test_a_small_tables_contact_column_is_excluded():
    users = pl.DataFrame({"user_id": USER_IDS[:4], "address": ["x", "x", "y", "y"]})
    assert not read_log(EVENTS, users=users).log.schema.user_attributes


def test_a_repeated_address_in_a_joined_export_is_excluded():
    export = EVENTS.with_columns(address="user_id", category="item_id")
    assert "address" not in read_log(export, export).log.catalog.text.columns


@pytest.mark.parametrize("option", ["keep_columns", "drop_columns"])
def test_config_may_name_a_contact_column_but_cannot_keep_it(option):
    assert get_user_attributes({"phone": format_values("x{}")}, **{option: ["phone"]}) == []


def test_an_items_name_author_and_address_are_kept():
    names, streets = (format_values(text, count=30) for text in ("Mary Smith {}", "{} High Street"))
    columns = {"name": names, "author_name": names, "address": streets}
    log = read_log(EVENTS, pl.DataFrame({"item_id": ITEM_IDS} | columns)).log
    assert log.catalog.text.columns == [*columns]


def test_a_joined_exports_contact_columns_are_excluded():
    export = EVENTS.with_columns(
        pl.format("x{}", "user_id").alias("Billing Name"),
        phone="user_id",
        description=pl.format("for {}@example.com", "item_id"),
        category="item_id",
    )
    options = DataOptions(item_columns=["Billing Name", "phone", "category"])
    catalog = read_log(export, options=options).log.catalog
    assert catalog.text.columns == ["category"]
    assert not any(catalog.titles)


def test_contact_columns_are_excluded_if_the_item_table_is_a_joined_export():
    export = EVENTS.with_columns(last_name="user_id", category="item_id")
    assert "last_name" not in read_log(export, export).log.catalog.text.columns


@pytest.fixture(scope="module")
def customers():
    columns = {
        "First Name": format_values("Zephyrine", "Zephyros"),
        "Default Address Address1": format_values("{} Zephyr Lane", "{} Zephyr Hill"),
        "Default Address City": format_values("Ottawa", "Leeds"),
    }
    return pl.DataFrame({"user_id": USER_IDS} | columns)


@pytest.mark.slow
def test_a_saved_model_holds_no_contact_value(customers, tmp_path):
    shortlist.fit(EVENTS, users=customers, **FAST_FIT_OPTIONS).save(tmp_path / "model")
    paths = [path for path in (tmp_path / "model").rglob("*") if path.is_file()]
    assert [path.name for path in paths if b"zephyr" in path.read_bytes().lower()] == []


def test_check_reports_the_excluded_columns(customers):
    report = shortlist.check(EVENTS, users=customers, progress=False).as_dict()
    assert report["refused_columns"] == [
        f"user column {name!r}: it holds personal contact data" for name in customers.columns[1:3]
    ]


def test_a_key_mismatch_does_not_quote_an_email_address():
    users = pl.DataFrame({"user_id": ["someone@example.com"], "age": [30]})
    with pytest.raises(shortlist.ShortlistError, match="'user_id' has an e-mail address:"):
        read_log(EVENTS, users=users)
