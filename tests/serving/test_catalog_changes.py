"""Precedence among a posted catalog change, the `--catalog` file and a newer item table."""

import time
from dataclasses import replace

import polars as pl
import pytest

from tests.support.workers import fit_small_model, post_json, start_worker


@pytest.fixture(scope="module")
def priced_model(shop):
    items = shop.items.select("item_id", price=pl.int_range(pl.len()) + 100.5)
    model = fit_small_model(shop.events.tail(2000), items)
    return model.with_catalog(pl.DataFrame({"item_id": ["item-1"], "price": "10"}))


@pytest.fixture
def save_refitted_model(priced_model, tmp_path):
    """Return a function that saves a model whose item table has `cells` for item-1.

    If `fitted_at` is None, the current time is used.
    """

    def save_refitted_model(fitted_at=None, **cells):
        model = priced_model.with_catalog(pl.DataFrame({"item_id": ["item-1"]} | cells))
        replace(model, fitted_at=fitted_at or time.time()).save(tmp_path / "model")

    return save_refitted_model


@pytest.fixture
def create_client(save_refitted_model, tmp_path):
    save_refitted_model()
    return lambda **options: start_worker(
        model=tmp_path / "model", state=tmp_path / "state", **options
    )


@pytest.fixture
def blocklist_path(tmp_path):
    path = tmp_path / "block.csv"
    path.write_text("item_id,available\nitem-1,no\n")
    return path


def post_change(client, item_id="item-1", **cells):
    post_json(client, "admin/catalog", items=[{"item_id": item_id} | cells])


def is_recommended(client, item_id="item-1", **where):
    return bool(post_json(client, "recommend", only=[item_id], where=where)["items"])


def test_a_reset_applies_the_catalog_file_again(create_client, blocklist_path):
    client = create_client(catalog=blocklist_path)
    post_change(client, available=True)
    post_change(client, "item-2", available=False)
    post_json(client, "admin/catalog", items=[], reset=True)
    assert not is_recommended(client)
    assert is_recommended(client, "item-2")
    assert not is_recommended(create_client(catalog=blocklist_path))


def test_a_reset_without_the_file_lasts_until_the_file_is_given_again(
    create_client, blocklist_path
):
    create_client(catalog=blocklist_path)
    client = create_client()
    post_json(client, "admin/catalog", items=[], reset=True)
    assert is_recommended(client)
    assert not is_recommended(create_client(catalog=blocklist_path))


def test_a_restart_keeps_a_change_that_overrides_the_file(create_client, blocklist_path):
    post_change(create_client(catalog=blocklist_path), available=True)
    assert is_recommended(create_client(catalog=blocklist_path))


def test_a_table_that_blocks_an_item_later_overrides_an_unblock(create_client, save_refitted_model):
    client = create_client()
    post_change(client, available=True)
    save_refitted_model(available=False)
    post_json(client, "admin/reload")
    assert not is_recommended(client)
    assert not is_recommended(create_client())


@pytest.mark.parametrize(
    ("table_prices", "expected"),
    [(["15"], 15), (["10"], 12), (["10.0"], 12), (["12", "10"], 10)],
)
def test_a_table_overrides_a_change_only_by_changing_the_value(
    create_client, save_refitted_model, table_prices, expected
):
    client = create_client()
    post_change(client, price=12)
    for price in table_prices:
        save_refitted_model(price=price)
        post_json(client, "admin/reload")
    assert is_recommended(client, price=expected)


def test_a_block_survives_a_table_that_changes_another_column(create_client, save_refitted_model):
    client = create_client()
    post_change(client, available=False, price=12)
    save_refitted_model(price="15")
    post_json(client, "admin/reload")
    assert not is_recommended(client)


def test_a_change_posted_after_the_fit_began_takes_precedence(create_client, save_refitted_model):
    client, fitted_at = create_client(), time.time()
    post_change(client, price=12)
    save_refitted_model(fitted_at, price="15")
    post_json(client, "admin/reload")
    assert is_recommended(client, price=12)


@pytest.mark.parametrize(("later_price", "expected"), [(None, 12), (20, 20)])
def test_a_rollback_restores_the_change_unless_it_was_posted_again(
    create_client, save_refitted_model, later_price, expected
):
    client = create_client()
    post_change(client, price=12)
    save_refitted_model(price="15")
    post_json(client, "admin/reload")
    post_change(client, price=later_price)
    post_json(client, "admin/rollback")
    assert is_recommended(client, price=expected)


@pytest.mark.parametrize("is_in_file", [False, True])
def test_an_item_that_the_table_makes_available_is_unblocked_unless_the_file_blocks_it(
    create_client, save_refitted_model, blocklist_path, is_in_file
):
    save_refitted_model(available=False)
    client = create_client(catalog=blocklist_path if is_in_file else None)
    post_change(client, available=False)
    save_refitted_model(available=True)
    post_json(client, "admin/reload")
    assert is_recommended(client) != is_in_file


def test_a_block_stays_when_the_table_drops_the_items_row(
    create_client, save_refitted_model, shop, tmp_path
):
    save_refitted_model(available=False)
    client = create_client()
    post_change(client, available=False)
    events = pl.concat([shop.events.filter(item_id="item-1").head(1), shop.events.tail(2000)])
    items = shop.items.filter(pl.col("item_id") != "item-1")
    fit_small_model(events, items).save(tmp_path / "model")
    post_json(client, "admin/reload")
    assert not is_recommended(client)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [({"item-1": None}, False), ({}, False), ({"item-1": True}, True)],
    ids=["blank", "no row", "true"],
)
def test_only_an_explicit_value_removes_a_block(
    create_client, save_refitted_model, shop, tmp_path, cells, expected
):
    save_refitted_model(available=False)
    client = create_client()
    post_change(client, available=False)
    events = pl.concat([shop.events.filter(item_id="item-1").head(1), shop.events.tail(2000)])
    rows = list(({"item-2": True} | cells).items())
    items = pl.DataFrame(rows, ["item_id", "available"], orient="row")
    fit_small_model(events, items).save(tmp_path / "model")
    post_json(client, "admin/reload")
    assert is_recommended(client) == expected
