"""Ids are normalized identically in files, frames, Python and the command line."""

from dataclasses import replace

import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import shortlist
from shortlist.data.vocabulary import Vocabulary
from shortlist.ingestion.reader import read_log
from shortlist.io.tables import Table
from shortlist.parsing.ids import normalize_id
from tests.support.logs import get_item_ids, make_events

COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"


def rename_ids(model, role, new_texts):
    """Return `model` with unnormalized `role` ids, which model formats 1 and 2 allow.

    `new_texts` maps an id to the text that is stored for it.
    """
    schema = model.pipeline.schema
    texts = [new_texts.get(text, text) for text in getattr(schema, role).texts]
    schema = replace(schema, **{role: Vocabulary(texts)})
    return replace(model, pipeline=replace(model.pipeline, schema=schema))


def block_item(model, item_id):
    return model.with_catalog(pl.DataFrame({"item_id": [item_id], "available": [False]}))


@pytest.mark.parametrize("writer", [None, "csv", "parquet", "ndjson"])
def test_every_format_merges_equivalent_forms_of_an_id(writer, tmp_path):
    source = make_events(
        [("u", COMPOSED, 0), (" u", DECOMPOSED, 1), ("u\u00a0", f"{COMPOSED}\t", 2)]
    )
    if writer:
        path = tmp_path / f"events.{writer}"
        getattr(source, f"write_{writer}")(path)
        source = path
    schema = read_log(source).log.schema
    assert schema.users.texts == ["u"]
    assert schema.items.texts == [COMPOSED]


def test_an_item_table_joins_on_normalized_ids():
    items = pl.DataFrame({"item_id": [f"{DECOMPOSED} ", "tea"], "available": [False, True]})
    log = read_log(make_events([("u", COMPOSED, 0), ("u", "tea", 1)]), items).log
    assert not log.catalog.available[log.schema.items.get_index(COMPOSED)]


@given(st.text(" \t\x1f\x85\u00a0\u2000\u3000\u200bae\u0301\u0323\u00e9\u212b") | st.text())
@example("\x1f a\u0301\x85")
def test_a_column_and_a_single_id_follow_the_same_rule(text):
    table = Table(pl.DataFrame({"item_id": [text]}), "items", has_string_ids=True)
    assert table.parse_id_column("item_id").to_list() == [normalize_id(text) or None]


def test_blocking_a_padded_id_blocks_the_item(model):
    first_id = model.recommend()[0].item_id
    assert first_id not in get_item_ids(block_item(model, f"{first_id} ").recommend())


def test_excluding_a_padded_id_excludes_the_item(model):
    first_id = model.recommend()[0].item_id
    assert first_id not in get_item_ids(model.recommend(exclude=[f" {first_id}"]))


def test_a_padded_user_id_gets_the_same_recommendations(model, shop):
    user_id = shop.events["user_id"][0]
    assert model.recommend(f"{user_id} ") == model.recommend(user_id)


def test_the_command_line_normalizes_history_ids(run_cli, shop):
    item_id = shop.events["item_id"][0]
    expected = run_cli(f"recommend MODEL --history {item_id}").out
    assert run_cli(f"recommend MODEL --history '{item_id} '").out == expected


def test_an_erased_entry_is_not_indexed():
    assert Vocabulary(["a", "", "b", ""]).get_indexes(["a", "b", ""]).tolist() == [0, 2, -1]


@pytest.mark.parametrize("requested", [COMPOSED, f"{DECOMPOSED} "])
def test_a_stored_id_that_is_not_normalized_is_found(model, shop, requested, tmp_path):
    user_id = shop.events["user_id"][0]
    rename_ids(model, "users", {user_id: f"{DECOMPOSED} "}).save(tmp_path / "model")
    assert shortlist.load(tmp_path / "model").recommend(requested) == model.recommend(user_id)


def test_colliding_stored_ids_keep_their_own_indexes():
    vocabulary = Vocabulary(["a ", "a", " a"])
    assert [vocabulary.get_index(text) for text in ("a ", "a", " a", "a\t", "b")] == [
        0,
        1,
        2,
        1,
        -1,
    ]


def test_blocking_an_id_blocks_all_equivalent_stored_ids(model):
    first_id, second_id, third_id = get_item_ids(model.recommend(k=3))
    colliding = rename_ids(model, "items", {first_id: DECOMPOSED, second_id: COMPOSED})
    assert get_item_ids(block_item(colliding, COMPOSED).recommend(k=1)) == [third_id]


@pytest.fixture(scope="module")
def user_pair(shop):
    return shop.events["user_id"].unique(maintain_order=True)[:2].to_list()


@pytest.fixture(scope="module")
def colliding_model(model, user_pair):
    return rename_ids(model, "users", dict(zip(user_pair, ["ann", "ann "], strict=True)))


def test_colliding_stored_users_keep_their_own_recommendations(model, colliding_model, user_pair):
    assert colliding_model.recommend("ann ") == model.recommend(user_pair[1])


def test_a_batch_distinguishes_colliding_stored_users(model, colliding_model, user_pair):
    lists = colliding_model.recommend_many(["ann", "ann "])
    assert lists["item_id"].equals(model.recommend_many(user_pair)["item_id"])


def test_erasing_a_user_erases_all_equivalent_stored_ids(colliding_model):
    assert not {"ann", "ann "} & set(colliding_model.without_users(["ann"]).user_ids)


def test_colliding_stored_items_keep_their_own_neighbors(model):
    first_id, second_id = get_item_ids(model.recommend(k=2))
    colliding = rename_ids(model, "items", {first_id: COMPOSED, second_id: DECOMPOSED})
    scores = [neighbor.score for neighbor in colliding.similar(DECOMPOSED)]
    assert scores == [neighbor.score for neighbor in model.similar(second_id)]


def test_excluding_an_id_excludes_all_equivalent_stored_ids(model):
    first_id, second_id, third_id = get_item_ids(model.recommend(k=3))
    colliding = rename_ids(model, "items", {first_id: DECOMPOSED, second_id: COMPOSED})
    assert get_item_ids(colliding.recommend(k=1, exclude=[DECOMPOSED])) == [third_id]
