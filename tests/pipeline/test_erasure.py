"""An erased user is unknown to the model and absent from its directory. All data is synthetic."""

import polars as pl
import pytest

import shortlist
from shortlist import ShortlistError
from shortlist.data.synthetic import synthetic_shop
from tests.support.logs import FAST_FIT_OPTIONS, get_item_ids, make_events

USER_ID = "user-117"


def read_all_bytes(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())


def test_an_erased_user_is_unknown_and_the_original_model_is_unchanged(model):
    original_list = model.recommend(USER_ID, explain=True)
    erased = model.without_users([USER_ID, "unknown-user"])
    assert erased.recommend(USER_ID, explain=True) == erased.recommend("new", explain=True)
    assert erased.recommend(USER_ID).fallback
    assert erased.recommend("").fallback
    assert set(model.user_ids) - set(erased.user_ids) == {USER_ID}
    assert len(erased.user_ids) == len(model.user_ids) - 1
    assert model.recommend(USER_ID, explain=True) == original_list


def test_other_users_keep_their_recommendations(model):
    user_ids = [user_id for user_id in model.user_ids if user_id != USER_ID][:200]
    before, after = (
        version.recommend_many(user_ids) for version in (model, model.without_users([USER_ID]))
    )
    assert before.join(after, on=["user_id", "item_id"]).height > 0.98 * before.height


def test_the_command_erases_users_from_the_directory(run_cli, model, tmp_path):
    model.save("model")
    assert USER_ID.encode() in read_all_bytes(tmp_path / "model")
    assert "Erased 1 of 2" in run_cli(f"delete-user model --user {USER_ID} --user nobody").out
    assert USER_ID.encode() not in read_all_bytes(tmp_path / "model")
    assert shortlist.load("model").recommend(USER_ID).fallback


def test_erasing_most_or_all_users_keeps_the_columns_and_drops_their_labels(tmp_path):
    events, items, users = synthetic_shop(0.1)
    region = pl.when(pl.int_range(pl.len()) < 2).then(pl.lit("rare-region")).otherwise("region")
    model = shortlist.fit(events, items, users.with_columns(region=region), **FAST_FIT_OPTIONS)
    for user_ids in (users["user_id"][:-3], users["user_id"]):
        model.without_users(user_ids).save(tmp_path / "model")
        erased = shortlist.load(tmp_path / "model")
        assert erased.pipeline.columns == model.pipeline.columns
        assert len(erased.recommend(history=["item-3"])) == 10
        assert b"rare-region" not in read_all_bytes(tmp_path / "model")


def test_an_erased_users_sequence_is_not_used_for_retrieval():
    rows = [("a", item, day) for day, item in enumerate(["x", "private"])]
    rows += [(f"u{user}", item, day) for user in range(3) for day, item in enumerate("yz")]
    model = shortlist.fit(make_events(rows), horizon=1, **FAST_FIT_OPTIONS)

    def get_sources(version):
        [row] = [
            row for row in version.recommend(history=["x"], explain=True) if row[0] == "private"
        ]
        return row.why.sources

    assert "sequence-knn" in get_sources(model)
    assert "sequence-knn" not in get_sources(model.without_users(["a"]))


def test_user_ids_must_be_a_list_which_may_be_empty(model):
    with pytest.raises(ShortlistError, match="must be a list"):
        model.without_users(USER_ID)
    assert get_item_ids(model.without_users([]).recommend(USER_ID)) == get_item_ids(
        model.recommend(USER_ID)
    )
