"""`recommend_batches` splits the result of `recommend_many` at user boundaries."""

import polars as pl

from shortlist.recommender import batch


def test_batches_hold_whole_users_and_concatenate_to_the_full_frame(model, monkeypatch):
    expected = model.recommend_many(model.user_ids, 5)
    monkeypatch.setattr(batch, "MAX_BLOCK_USERS", 200)
    frames = list(model.recommend_batches(model.user_ids, 5))
    assert {frame.height for frame in frames[:-1]} == {1000}
    assert pl.concat(frames).equals(expected)
