"""One user's weight in any item statistic is bounded. All data is synthetic."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import shortlist
from tests.support.logs import FAST_FIT_OPTIONS, get_item_ids, make_random_log


def add_repeats(events, item_ids, interval, count=2000):
    """Append `count` events of one user, which cycle through `item_ids` up to the log's end."""
    end = events["timestamp"].max()
    repeats = {
        "user_id": "repeater",
        "item_id": [item_ids[index % len(item_ids)] for index in range(count)],
        "timestamp": [end - index * interval for index in range(count)],
    }
    return pl.concat([events, pl.DataFrame(repeats)], how="diagonal_relaxed")


@pytest.mark.slow
@pytest.mark.parametrize("horizon", ["14d", "3"])
@pytest.mark.parametrize("interval", [timedelta(seconds=1), timedelta(hours=2)], ids=str)
def test_one_user_cannot_promote_an_item(shop, horizon, interval):
    popular_item_id = shop.events["item_id"].mode()[0]
    events = add_repeats(shop.events, ["rare-item", popular_item_id], interval)
    model = shortlist.fit(events, horizon=horizon, **FAST_FIT_OPTIONS)
    assert "rare-item" not in get_item_ids(model.recommend("a new user"))
    assert "rare-item" not in get_item_ids(model.similar(popular_item_id, k=1))
    assert "rare-item" not in get_item_ids(model.recommend(history=[popular_item_id], k=3))


def test_one_user_does_not_decide_whether_repeats_are_allowed():
    events = make_random_log().unique(["user_id", "item_id"], keep="first", maintain_order=True)
    events = add_repeats(events, ["rare-item"], timedelta(seconds=1))
    assert shortlist.check(events, progress=False).as_dict()["repeats"] is False


def test_ordinary_repeats_are_kept(shop):
    log = shortlist.check(shop.events, progress=False).log
    assert log.fitting_view.n_events > 0.97 * log.n_events
    assert np.array_equal(log.fitting_view.counts > 0, log.counts > 0)
