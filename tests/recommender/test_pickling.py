"""A model can be pickled and deep-copied after any call."""

import copy
import pickle

import polars as pl
import pytest

import shortlist


@pytest.mark.parametrize(
    "copy_model", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_a_copy_made_after_every_kind_of_call_gives_the_same_recommendations(
    model_directory, shop, copy_model
):
    user_id, item_id = shop.events.select("user_id", "item_id").row(0)
    controls = {
        "where": {"category": shop.items["category"][0]},
        "cap": {"category": 3},
        "diversity": 0.3,
        "explain": True,
    }
    model = shortlist.load(model_directory).with_catalog(pl.DataFrame({"item_id": ["added"]}))
    model.similar(item_id, **controls)
    model.recommend_many([user_id], **controls)
    expected = model.recommend(user_id, **controls)
    assert copy_model(model).recommend(user_id, **controls) == expected
