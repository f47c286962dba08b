"""A synthetic shop for demos and tests. Metrics on it do not predict accuracy on real logs."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.random import Generator

from shortlist.errors import ShortlistError
from shortlist.kernels.arrays import Longs

_BASE_USER_COUNT, _BASE_ITEM_COUNT, _DAY_COUNT = 3000, 600, 180
_MIN_SCALE, _MAX_SCALE = 0.01, 1000
_START_TIME = np.datetime64("2024-01-01", "ms")
_PRODUCTS_BY_CATEGORY = {
    "coffee": ("beans", "espresso", "filter papers", "grinder"),
    "tea": ("green tea", "black tea", "teapot", "infuser"),
    "baking": ("flour", "yeast", "cake tin", "rolling pin"),
    "garden": ("seeds", "trowel", "planter", "gloves"),
    "stationery": ("notebook", "pencils", "ink", "fountain pen"),
    "camping": ("gas canister", "lantern", "tent", "flask"),
    "bath": ("soap", "shampoo", "towel", "sponge"),
    "pets": ("kibble", "treats", "collar", "basket"),
}
_CATEGORY_COUNT = len(_PRODUCTS_BY_CATEGORY)
_STYLES = ("classic", "everyday", "deluxe", "compact", "rustic", "bright", "organic")


class Shop(NamedTuple):
    """The three tables of a synthetic dataset."""

    events: pl.DataFrame
    items: pl.DataFrame
    users: pl.DataFrame


def synthetic_shop(scale: float = 1.0, seed: int = 0) -> Shop:
    """Generate purchases with preferences, skewed popularity, launches, complements and repeats.

    There are 3,000 * `scale` users and 600 * sqrt(`scale`) items. `seed` is the random seed.
    """
    if not _MIN_SCALE <= scale <= _MAX_SCALE:
        raise ShortlistError(f"scale is {scale:g}: give a number from {_MIN_SCALE} to {_MAX_SCALE}")
    rng, user_count = np.random.default_rng(seed), round(_BASE_USER_COUNT * scale)
    item_count = max(round(_BASE_ITEM_COUNT * scale**0.5), 2 * _CATEGORY_COUNT)
    is_new = rng.random(item_count) < 0.3
    launch_days = np.where(is_new, rng.integers(_DAY_COUNT, size=item_count), -30)
    launch_days[:_CATEGORY_COUNT] = -30  # every category has an item from the start
    ages = rng.integers(18, 76, user_count)

    basket_users = np.arange(user_count).repeat(1 + rng.negative_binomial(1.5, 0.2, user_count))
    basket_seconds = rng.integers(_DAY_COUNT * 86_400, size=len(basket_users))
    basket_sizes = 1 + rng.poisson(1.5, len(basket_users))
    order = np.lexsort((basket_seconds, basket_users))
    basket_idx = order.repeat(basket_sizes[order])
    user_idx, seconds = basket_users[basket_idx], basket_seconds[basket_idx]
    days, event_count = seconds // 86_400, len(seconds)

    # Each user prefers two categories, and the first depends on age.
    primary = (ages * _CATEGORY_COUNT // 76 + rng.integers(3, size=user_count)) % _CATEGORY_COUNT
    secondary = rng.integers(_CATEGORY_COUNT, size=user_count)
    categories = np.where(rng.random(event_count) < 0.35, secondary[user_idx], primary[user_idx])
    categories = np.where(rng.random(event_count) < 0.2, rng.permutation(categories), categories)
    item_idx = _sample_items(rng, categories, days, launch_days)
    item_idx = _add_sequential_patterns(rng, item_idx, user_idx, days, launch_days)

    prices = rng.lognormal(2.3, 0.7, item_count).round(2)
    item_ids = pl.Series([f"item-{number}" for number in rng.permutation(item_count) + 1])
    user_ids = pl.Series([f"user-{index + 1}" for index in range(user_count)])
    events = {
        "user_id": user_ids[user_idx],
        "item_id": item_ids[item_idx],
        "timestamp": _convert_to_datetimes(seconds),
        "price": prices[item_idx],
    }
    category_names = np.resize([*_PRODUCTS_BY_CATEGORY], item_count)
    products = [_PRODUCTS_BY_CATEGORY[name] for name in category_names]
    items = {
        "item_id": item_ids,
        "title": [f"{rng.choice(_STYLES)} {rng.choice(names)}" for names in products],
        "category": category_names,
        "launched": _convert_to_datetimes(launch_days * 86_400).dt.date(),
    }
    regions = rng.choice(["north", "south", "east", "west"], user_count)
    users = pl.DataFrame({"user_id": user_ids, "age": ages, "region": regions})
    sorted_events = pl.DataFrame(events).sort("timestamp", maintain_order=True)
    return Shop(sorted_events, pl.DataFrame(items), users)


def generate_detailed_shop() -> Shop:
    """Generate a small shop that also has event types, ratings, quantities and item tags."""
    events, items, users = synthetic_shop(0.1)
    rng = np.random.default_rng(1)
    events = events.with_columns(
        type=rng.choice(["view", "buy"], events.height),
        rating=rng.integers(1, 6, events.height),
        quantity=rng.integers(1, 4, events.height),
    )
    tags = [rng.choice(["gift", "sale", "eco"], 2).tolist() for _ in range(items.height)]
    return Shop(events, items.with_columns(tags=pl.Series(tags)), users)


def _sample_items(rng: Generator, categories: Longs, days: Longs, launch_days: Longs) -> Longs:
    """Sample an item from each event's category. New items get a boost that decays."""
    popularity = rng.lognormal(0, 1.1, len(launch_days))
    item_idx = np.empty_like(categories)
    group_keys = days * _CATEGORY_COUNT + categories
    order = group_keys.argsort(kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(group_keys[order])) + 1):
        item_ages = days[rows[0]] - launch_days
        candidates = np.arange(categories[rows[0]], len(launch_days), _CATEGORY_COUNT)
        candidates = candidates[item_ages[candidates] >= 0]
        weights = popularity[candidates] * (1 + 4 * np.exp(-item_ages[candidates] / 14))
        item_idx[rows] = rng.choice(candidates, len(rows), p=weights / weights.sum())
    return item_idx


def _add_sequential_patterns(
    rng: Generator, item_idx: Longs, user_idx: Longs, days: Longs, launch_days: Longs
) -> Longs:
    """Replace some items by a complement of the user's previous item, and some by a repeat."""
    rows, first_rows = np.arange(len(item_idx)), user_idx.searchsorted(user_idx)
    complements = (item_idx[rows - 1] + _CATEGORY_COUNT) % len(launch_days)
    is_eligible = (rows > first_rows) & (launch_days[complements] <= days)
    item_idx = np.where(is_eligible & (rng.random(len(rows)) < 0.25), complements, item_idx)
    earlier_rows = rng.integers(first_rows, rows + 1)
    return np.where(rng.random(len(rows)) < 0.25, item_idx[earlier_rows], item_idx)


def _convert_to_datetimes(seconds: Longs) -> pl.Series:
    return pl.Series(_START_TIME + seconds.astype("timedelta64[s]"))
