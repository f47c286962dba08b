"""A (user, item) key does not overflow 32 bits."""

import numpy as np
import polars as pl
from numpy.testing import assert_array_equal

from shortlist.ingestion.options import compute_repeat_share
from shortlist.ingestion.reader import read_log
from shortlist.metrics.ranking import Targets
from shortlist.splitting.label_windows import compute_seen_mask


def test_pairs_of_many_users_and_items_do_not_overflow():
    users, items = np.arange(60_000), np.arange(60_000) % 50_000
    log = read_log(pl.DataFrame({"user_id": users, "item_id": items})).log
    user_idx, item_idx, ends = log.user_idx, log.events.item_idx, log.events.offsets[1:]
    assert compute_repeat_share(log.events) == 0
    assert compute_seen_mask(log, ends, user_idx, item_idx).all()
    assert not compute_seen_mask(log, ends, user_idx, (item_idx + 1) % 50_000).any()
    assert_array_equal(Targets.from_pairs(user_idx, item_idx, 60_000).item_idx, item_idx)
