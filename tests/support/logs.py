"""Small synthetic logs."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

import shortlist
import shortlist.pipeline.config  # noqa: F401  (registers every component kind)
from shortlist.components import Component

# Captured before any test loads a plugin.
BUILT_IN_KINDS = Component.get_classes_by_kind()
START_TIME = datetime(2024, 1, 1)
FAST_FIT_OPTIONS = {
    "preset": "fast",
    "progress": False,
    "config": {"training": {"windows": 2, "most_windows": 2}, "ranker": {"trees": 60}},
}


def make_events(rows, *extra_columns):
    """Return a frame of `rows`, which are (user, item, day, *values of `extra_columns`)."""
    rows = [
        (user, item, START_TIME + timedelta(days=day), *rest) for user, item, day, *rest in rows
    ]
    names = ["user_id", "item_id", "timestamp", *extra_columns]
    return pl.DataFrame(rows, names, orient="row")


def make_random_log(user_count=1500, item_count=300, event_count=20_000, seed=0):
    """Return `event_count` uniformly random events over 100 days, from the random `seed`.

    The events are sampled from `user_count` users and `item_count` items.
    """
    rng = np.random.default_rng(seed)
    users = rng.integers(user_count, size=event_count)
    items = rng.integers(item_count, size=event_count)
    days = rng.random(event_count) * 100
    return make_events(
        (f"u{user}", f"i{item}", day) for user, item, day in zip(users, items, days, strict=True)
    )


def get_item_ids(recommendations):
    return [entry.item_id for entry in recommendations]


def make_markov_log():
    """Return events from a Markov chain over items, and each item's most likely successor."""
    rng = np.random.default_rng(0)
    successors, rows = rng.permutation(200), []
    for user in range(600):
        item = rng.integers(200)
        for day in range(12):
            rows.append((f"u{user}", f"i{item}", day + rng.random() / 2))
            item = successors[item] if rng.random() < 0.7 else rng.integers(200)
    return make_events(rows), successors


UNUSUAL_IDS = [
    "0108775015",
    "007",
    "7",
    "NA",
    "null",
    "0",
    "1" * 20,
    "123456.7890",
    "gid://shop/P/1",
]


def get_user_history(log, user):
    user_index = log.schema.users.get_index(user)
    item_idx = log.events.item_idx[
        log.events.offsets[user_index] : log.events.offsets[user_index + 1]
    ]
    return [log.schema.items.texts[index] for index in item_idx]
