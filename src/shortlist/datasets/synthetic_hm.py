"""A synthetic log with the size and shape of H&M's, to measure time and memory but not accuracy.

The distributions were set to match public samples of that log: see benchmarks/hm_statistics.py.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.random import Generator

from shortlist.data.synthetic import Shop
from shortlist.errors import ShortlistError
from shortlist.kernels.arrays import Doubles, Longs, compute_offsets

_BASE_EVENT_COUNT, _BASE_USER_COUNT, _BASE_ITEM_COUNT = 31_800_000, 1_370_000, 105_000
_MIN_SCALE, _MAX_SCALE, _MIN_ITEMS, _MAX_ITEMS = 0.001, 10, 1000, 5_000_000
_DAY_COUNT, _DEPARTMENT_COUNT, _FAVORITES_PER_USER, _WORD_COUNT = 734, 299, 3, 3000
_START_DATE = np.datetime64("2018-09-20")

# The probability of each purchase pattern. Other events are sampled from all items by demand.
_PATTERN_PROBABILITIES = (
    0.095,  # a repeat of the basket's previous item
    0.14,  # a variant of the basket's previous item
    0.08,  # a complement of the basket's previous item
    0.025,  # a repeat of any earlier item
    0.02,  # a variant of any earlier item
    0.25,  # an item from a favorite department
)
# Each attribute's cardinality, and the level at which it varies.
_ATTRIBUTES = {
    "product_type": (131, "product"),
    "product_group": (19, "department"),
    "appearance": (30, "item"),
    "colour": (50, "item"),
    "shade": (8, "item"),
    "colour_family": (20, "item"),
    "range": (10, "department"),
    "range_group": (5, "department"),
    "section": (56, "department"),
    "garment_group": (21, "department"),
}


class _Catalog(NamedTuple):
    """Arrays with one entry per item. Items are sorted by product, and products by department."""

    products: Longs
    departments: Longs
    launch_days: Doubles
    lifetime_days: Doubles
    popularity: Doubles

    def compute_demand(self, day: float) -> Doubles:
        """Return each item's demand on `day`, which rises after launch and then decays."""
        ages = np.maximum(day - self.launch_days, 0)
        decay = np.exp(-ages / self.lifetime_days) + 0.02 * np.exp(-ages / (4 * self.lifetime_days))
        demand: Doubles = self.popularity * (1 - np.exp(-ages / 5)) * decay
        return demand


def generate_hm_log(scale: float = 1.0, seed: int = 0, item_count: int | None = None) -> Shop:
    """Generate a log with `scale` times H&M's events and users, from the random seed `seed`.

    `item_count` is the catalog size. None means 105,000 * sqrt(`scale`).
    """
    if not _MIN_SCALE <= scale <= _MAX_SCALE:
        raise ShortlistError(f"scale is {scale:g}: give a number from {_MIN_SCALE} to {_MAX_SCALE}")
    item_count = round(_BASE_ITEM_COUNT * scale**0.5) if item_count is None else item_count
    if not _MIN_ITEMS <= item_count <= _MAX_ITEMS:
        raise ShortlistError(f"--items is {item_count:,}: give {_MIN_ITEMS:,} to {_MAX_ITEMS:,}")
    rng, user_count = np.random.default_rng(seed), round(_BASE_USER_COUNT * scale)
    catalog = _generate_catalog(rng, item_count)
    is_young = rng.random(user_count) < 0.62
    ages = np.where(is_young, rng.gamma(3, 3.3, user_count), rng.normal(35, 9, user_count))
    ages = (17 + ages.clip(0, 75)).astype(int)
    user_idx, days = _generate_baskets(rng, user_count, round(_BASE_EVENT_COUNT * scale))
    item_idx = _generate_purchases(rng, catalog, user_idx, days, ages)

    order = days.astype(np.int16).argsort(kind="stable")
    user_idx, days, item_idx = user_idx[order], days[order], item_idx[order]
    items, users = _generate_item_table(rng, catalog), _generate_user_table(rng, ages)
    list_prices = rng.lognormal(-3.55, 0.6, item_count)[catalog.products]
    is_clearance = days - catalog.launch_days[item_idx] > 1.5 * catalog.lifetime_days[item_idx]
    events = {
        "user_id": users["user_id"][user_idx],
        "item_id": items["item_id"][item_idx],
        "timestamp": _START_DATE + days,
        "price": (list_prices[item_idx] * np.where(is_clearance, 0.6, 1)).astype(np.float32),
    }
    return Shop(pl.DataFrame(events), items, users)


def _generate_catalog(rng: Generator, item_count: int) -> _Catalog:
    variant_counts = np.minimum(rng.pareto(1.55, item_count) * 1.15 + 1, 75).astype(int)
    products = np.arange(item_count).repeat(variant_counts)[:item_count]
    product_count = products[-1] + 1
    departments = np.sort(_sample_skewed(rng, _DEPARTMENT_COUNT, product_count))[products]
    is_staple = rng.random(product_count) < 0.04
    launch_days = rng.uniform(-170, _DAY_COUNT, product_count)[products]
    launch_days += rng.exponential(12, item_count)
    lifetime_days = rng.lognormal(3.55, 0.5, product_count) * np.where(is_staple, 6, 1)
    popularity = rng.lognormal(0, 1.3, product_count)[products] * rng.lognormal(0, 1, item_count)
    return _Catalog(products, departments, launch_days, lifetime_days[products], popularity)


def _generate_baskets(rng: Generator, user_count: int, event_count: int) -> tuple[Longs, Longs]:
    """Return each event's user index and day, sorted by user and then by day."""
    activity = rng.lognormal(0, 1.45, user_count).clip(max=220)
    event_counts = 1 + rng.multinomial(event_count - user_count, activity / activity.sum())
    user_idx = np.arange(user_count).repeat(event_counts)
    starts_basket = rng.random(event_count) < rng.beta(2.4, 7, user_count)[user_idx]
    starts_basket[compute_offsets(event_counts)[:-1]] = True
    # Days are sampled on a circle of twice the length and then reflected, so that the first and
    # last weeks have as many events as the others.
    period, basket_users = 2 * _DAY_COUNT, user_idx[starts_basket]
    spans = period * (1 - rng.random(user_count) ** (event_counts / 12))
    first_days = rng.random(user_count) * period
    days = first_days[basket_users] + spans[basket_users] * rng.random(len(basket_users))
    days = days.astype(int) % period
    days = np.sort(basket_users * _DAY_COUNT + np.minimum(days, period - 1 - days)) % _DAY_COUNT
    return user_idx, days[starts_basket.cumsum() - 1]


def _generate_purchases(
    rng: Generator, catalog: _Catalog, user_idx: Longs, days: Longs, ages: Longs
) -> Longs:
    """Return each event's item index.

    `user_idx` and `days` have one entry per event, and `ages` has one entry per user.
    """
    patterns = np.cumsum(_PATTERN_PROBABILITIES).searchsorted(rng.random(len(days))).astype(np.int8)
    repeats, variants, complements, later_repeats, later_variants, favorites = (
        np.flatnonzero(patterns == index) for index in range(len(_PATTERN_PROBABILITIES))
    )
    first_rows = user_idx.searchsorted(user_idx)
    continues_basket = np.diff(user_idx * _DAY_COUNT + days, prepend=-1) == 0
    repeats, variants, complements = (
        rows[continues_basket[rows]] for rows in (repeats, variants, complements)
    )
    preferences = _sample_skewed(rng, _DEPARTMENT_COUNT, (len(ages), _FAVORITES_PER_USER))
    preferences = (preferences + ages[:, None] // 8) % _DEPARTMENT_COUNT
    choices = rng.integers(_FAVORITES_PER_USER, size=len(favorites))
    item_idx = np.zeros_like(days)

    def sample_items(rows: Longs, item_groups: Longs, row_groups: Longs) -> None:
        """Set `item_idx[rows]` to items of `row_groups`, sampled by the demand in each row's week.

        `item_groups` is the sorted group index of each item. A row whose group has no demand is
        unchanged.
        """
        weeks = (days[rows] // 7).astype(np.int16)
        offsets = item_groups.searchsorted(np.arange(item_groups[-1] + 3))
        by_week = np.split(weeks.argsort(kind="stable"), np.bincount(weeks).cumsum()[:-1])
        for week, indexes in enumerate(by_week):
            cumulative = np.append(0, catalog.compute_demand(7 * week + 3).cumsum())
            groups = row_groups[indexes].clip(max=item_groups[-1] + 1)
            low, high = cumulative[offsets[groups]], cumulative[offsets[groups + 1]]
            samples = cumulative.searchsorted(low + (high - low) * rng.random(len(low)), "right")
            has_demand = high - low > 1e-6
            item_idx[rows[indexes][has_demand]] = samples[has_demand] - 1

    sample_items(np.arange(len(days)), np.zeros_like(catalog.products), np.zeros_like(days))
    sample_items(favorites, catalog.departments, preferences[user_idx[favorites], choices])
    for rows, earlier_rows, product_offset in (
        (complements, complements - 1, 1),
        (later_variants, rng.integers(first_rows[later_variants], later_variants + 1), 0),
        (variants, variants - 1, 0),
    ):
        products = catalog.products[item_idx[earlier_rows]] + product_offset
        sample_items(rows, catalog.products, products)
    item_idx[later_repeats] = item_idx[rng.integers(first_rows[later_repeats], later_repeats + 1)]
    item_idx[repeats] = item_idx[repeats - 1]
    return item_idx


def _generate_item_table(rng: Generator, catalog: _Catalog) -> pl.DataFrame:
    products, item_count = catalog.products, len(catalog.products)
    levels = {"item": np.arange(item_count), "product": products, "department": catalog.departments}
    words = np.array(list(map("".join, rng.choice([*"abcdeghiklmnoprstu"], (_WORD_COUNT, 6)))))

    def generate_text(word_count: int) -> pl.Series:
        rows = words[_sample_skewed(rng, _WORD_COUNT, (products[-1] + 1, word_count), exponent=6)]
        return pl.Series(map(" ".join, rows.tolist()))[products]

    columns = {
        "item_id": _format_labels("0", rng.permutation(item_count) + 10**8),
        "product_code": _format_labels("p", rng.permutation(item_count)[products]),
        "title": generate_text(3),
        "description": generate_text(24),
        "department": _format_labels("department ", catalog.departments),
    }
    for name, (cardinality, level) in _ATTRIBUTES.items():
        codes = _sample_skewed(rng, cardinality, item_count)
        columns[name] = _format_labels(f"{name} ", codes[levels[level]])
    return pl.DataFrame(columns)


def _generate_user_table(rng: Generator, ages: Longs) -> pl.DataFrame:
    user_count = len(ages)
    user_ids = rng.bytes(32 * user_count).hex(" ", 32).split()
    is_subscriber, area_count = rng.random(user_count) < 0.33, max(user_count // 4, 1)
    columns = {
        "user_id": user_ids,
        "age": pl.Series(np.where(rng.random(user_count) < 0.01, np.nan, ages), nan_to_null=True),
        "club_status": np.where(rng.random(user_count) < 0.92, "active", "pending"),
        "news_frequency": np.where(is_subscriber, "regularly", "never"),
        "postal_code": _format_labels("area ", _sample_skewed(rng, area_count, user_count, 1.5)),
    }
    return pl.DataFrame(columns)


def _sample_skewed(
    rng: Generator, limit: int, shape: int | tuple[int, int], exponent: float = 2.5
) -> Longs:
    """Sample integers in [0, `limit`), of which the lowest are the most frequent."""
    return (limit * rng.random(shape) ** exponent).astype(int)


def _format_labels(prefix: str, codes: Longs) -> pl.Series:
    return prefix + pl.Series(codes).cast(pl.String)
