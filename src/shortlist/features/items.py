"""Features of the item: its statistics at the cutoff, and its momentum at the query's time."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import Field, PositiveFloat

from shortlist.components import Feature
from shortlist.data.log import Log
from shortlist.data.queries import VIEWS, Queries, ViewName
from shortlist.data.schema import Attribute, Schema
from shortlist.data.vocabulary import Vocabulary
from shortlist.kernels.arrays import (
    Candidates,
    Doubles,
    Floats,
    Ints,
    compute_offsets,
    pad_offsets,
    padded,
    row_of_each,
)
from shortlist.kernels.counting_sort import sort_by_key
from shortlist.kernels.item_features import (
    Timelines,
    compute_running_counts,
    fill_momentum_features,
    fill_profile_differences,
    gather_item_values,
)

# By column name: a function that returns a value for each item.
type Statistics = dict[str, Callable[[Log], Doubles]]

PRIOR_COUNT = 5.0  # pseudo-events at the global mean that are added to each item's events
MAX_MAGNITUDE = 1e30  # within the range of float32


class ItemStatistics(NamedTuple):
    """The statistics of all items, as of `cutoff`."""

    values: Floats  # (item_count, statistic_count)
    comparable: Floats  # the leading columns of `values`, which are also compared with the history
    default_values: Floats  # the row of an item without events or attributes
    cutoff: float


class ItemFeatures(Feature[ItemStatistics]):
    """Describes the candidate: popularity, rating, price, repeat rate, numeric attributes and the
    growth of its categories, and how far these differ from the mean over the user's history.
    """

    kind = "item"

    views: tuple[ViewName, ...] = Field(
        ("all", "recent"), description="Weightings of the history to compare with."
    )

    def columns(self, schema: Schema) -> list[str]:
        comparable = _get_comparable_statistics(schema)
        differences = [f"{name}.gap_{view}" for view in self.views for name in comparable]
        return [*comparable, *_get_other_statistics(schema), *differences]

    def increasing_columns(self, schema: Schema) -> list[str]:
        return ["late_popularity"]

    def fit(self, log: Log) -> ItemStatistics:
        comparable = _get_comparable_statistics(log.schema)
        functions = [*comparable.values(), *_get_other_statistics(log.schema).values()]
        # An extra item without events or attributes provides the default values.
        items = Vocabulary([*log.schema.items.texts, ""])
        extended_log = replace(log, schema=replace(log.schema, items=items))
        table = np.stack([function(extended_log) for function in functions], axis=1)
        table = table.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE).astype(np.float32)
        values = table[:-1]
        return ItemStatistics(values, values[:, : len(comparable)].copy(), table[-1], log.cutoff)

    def restock(self, state: ItemStatistics, old: Schema, new: Schema) -> ItemStatistics:
        added_rows = np.tile(state.default_values, (len(new.items) - len(old.items), 1))
        table, names = np.vstack([state.values, added_rows]), [*_get_comparable_statistics(new)]
        for attribute in new.item_attributes:
            if attribute.numbers is not None:
                values = _get_numbers(attribute, state.cutoff).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
                table[:, names.index(f"{attribute.name}.value")] = values
        return state._replace(values=table, comparable=table[:, : len(names)].copy())

    def fill(
        self, state: ItemStatistics, queries: Queries, candidates: Candidates, out: Floats
    ) -> None:
        values, comparable, _, _ = state
        gather_item_values(values, candidates, out)
        for index, view in enumerate(self.views):
            rows = out[values.shape[1] + index * comparable.shape[1] :]
            profiles = queries.get_profiles(VIEWS[view])
            fill_profile_differences(comparable, profiles, candidates, rows)


def _get_comparable_statistics(schema: Schema) -> Statistics:
    statistics: Statistics = {
        # A share of the events is comparable between the label windows and the whole log.
        "log_popularity": lambda log: np.log(np.maximum(log.counts, 0.5) / log.n_events),
        "usual_position": _compute_mean_position,
    }
    if "rating" in schema.measures:
        statistics["mean_rating"] = _compute_mean_rating
    if "price" in schema.measures:
        statistics["log_price"] = partial(_compute_mean_log_amount, "price", 0)
    for attribute in schema.item_attributes:
        if attribute.numbers is not None:
            statistics[f"{attribute.name}.value"] = partial(_pad_numbers, attribute)
    return statistics


def _get_other_statistics(schema: Schema) -> Statistics:
    statistics: Statistics = {"late_popularity": _compute_late_popularity}
    if schema.can_recommend_history_items:
        statistics["repeat_rate"] = lambda log: _compute_means(log, ~log.is_last_occurrence)
    has_rating_rule = schema.task.min_rating is not None or schema.task.negative_below is not None
    if has_rating_rule or schema.target_types != schema.event_types:
        statistics["target_rate"] = _compute_target_rate
    if "price" in schema.measures:
        statistics["price_change"] = _compute_price_change
    if "quantity" in schema.measures:
        statistics["log_quantity"] = partial(_compute_mean_log_amount, "quantity", PRIOR_COUNT)
    if schema.task.horizon.is_global_time_split:
        for attribute in schema.select_item_attributes(("category",)):
            statistics[f"{attribute.name}.rise"] = partial(_compute_category_growth, attribute)
    return statistics


def _compute_means(
    log: Log,
    values: np.ndarray,
    prior_count: float = PRIOR_COUNT,
    weights: Doubles | float = 1.0,
    item_idx: Ints | None = None,
) -> Doubles:
    """Return each item's mean of the per-event `values`, weighted by `weights`, ignoring NaN.

    `prior_count` pseudo-events shrink each mean towards the global mean. `item_idx` has the item of
    each value. If it is None, the items of the events in `log` are used.
    """
    item_idx = log.events.item_idx if item_idx is None else item_idx
    weights = np.where(np.isnan(values), 0.0, weights)
    sums = np.bincount(item_idx, np.nan_to_num(values) * weights, log.n_items)
    counts = np.bincount(item_idx, weights, log.n_items)
    with np.errstate(invalid="ignore"):
        means: Doubles = (sums + prior_count * sums.sum() / counts.sum()) / (counts + prior_count)
    return means


def _compute_mean_rating(log: Log) -> Doubles:
    if log.rejections is None:
        return _compute_means(log, log.events.rating)
    ratings = np.append(log.events.rating, log.rejections.rating)
    item_idx = np.append(log.events.item_idx, log.rejections.item_idx)
    return _compute_means(log, ratings, item_idx=item_idx)


def _compute_target_rate(log: Log) -> Doubles:
    if log.rejections is None:
        return _compute_means(log, log.wanted)
    item_idx = np.append(log.events.item_idx, log.rejections.item_idx)
    return _compute_means(log, padded(log.wanted, len(item_idx), False), item_idx=item_idx)


def _compute_late_popularity(log: Log) -> Doubles:
    """Return the logarithm of each item's share of the newest tenth of the events."""
    is_late = log.events.time >= np.quantile(log.events.time, 0.9)
    shares: Doubles = np.maximum(log.per_item(is_late), 0.5) / is_late.sum()
    return np.log(shares)


def _compute_mean_position(log: Log) -> Doubles:
    """Return the mean logarithm of each item's position within the histories that contain it."""
    positions = np.arange(log.n_events) - log.events.offsets[log.user_idx]
    return _compute_means(log, np.log1p(positions))


def _compute_mean_log_amount(
    name: str, prior_count: float, log: Log, weights: Doubles | float = 1.0
) -> Doubles:
    amounts = log.amounts[name]
    logarithms = np.log(np.where(amounts > 0, amounts, np.nan))
    return _compute_means(log, logarithms, prior_count, weights)


def _compute_price_change(log: Log) -> Doubles:
    recent_means = _compute_mean_log_amount("price", 0, log, log.compute_decay_weights(0.3) + 1e-12)
    return recent_means - _compute_mean_log_amount("price", 0, log)


def _pad_numbers(attribute: Attribute, log: Log) -> Doubles:
    return padded(_get_numbers(attribute, log.cutoff), log.n_items, np.nan)


def _get_numbers(attribute: Attribute, cutoff: float) -> Doubles:
    """Return the values of a numeric `attribute`. A date becomes an age at `cutoff`."""
    assert attribute.numbers is not None
    return cutoff - attribute.numbers if attribute.kind == "date" else attribute.numbers


def _compute_category_growth(attribute: Attribute, log: Log) -> Doubles:
    """Return, per item, the ratio of its category's recent to its long-term share of events."""
    items, labels = row_of_each(attribute.tokens.offsets), attribute.tokens.columns
    recent, long_term = (
        np.bincount(labels, log.compute_decayed_counts(half_life)[items]) for half_life in (0.4, 4)
    )
    expected = long_term * recent.sum() / max(long_term.sum(), 1e-30)
    growth = np.full(log.n_items, np.nan)
    growth[items] = ((recent + PRIOR_COUNT) / (expected + PRIOR_COUNT))[labels]
    return growth


class MomentumState(NamedTuple):
    """A timeline of target events for each item, followed by one timeline for all items."""

    timelines: Timelines
    first_time: Doubles  # per timeline
    half_lives: Doubles  # in seconds


class Momentum(Feature[MomentumState]):
    """Gives the candidate's age, the time since its last target event, its share of target events
    at several half-lives, and the ratio of each share to the next, which measures acceleration.
    """

    kind = "momentum"

    half_lives: tuple[PositiveFloat, ...] = Field(
        (0.1, 0.4, 1.5, 6.0), min_length=1, description="Half-lives of the shares, in periods."
    )

    def columns(self, schema: Schema) -> list[str]:
        ratios = [f"rise_{half_life:g}" for half_life in self.half_lives[:-1]]
        return ["age", "idle", *self.increasing_columns(schema), *ratios]

    def increasing_columns(self, schema: Schema) -> list[str]:
        return [f"share_{half_life:g}" for half_life in self.half_lives]

    def fit(self, log: Log) -> MomentumState:
        time_order = np.argsort(log.events.time[log.wanted], kind="stable")
        all_times = log.events.time[log.wanted][time_order]
        offsets, item_order = sort_by_key(log.events.item_idx[log.wanted][time_order], log.n_items)
        times = np.concatenate([all_times[item_order], all_times])
        offsets = np.append(offsets, len(times))
        half_lives = np.array(self.half_lives) * log.schema.task.period
        counts = compute_running_counts(offsets, times, half_lives)
        first_times = np.append(times, np.nan)[offsets[:-1]]
        if log.schema.task.horizon.is_global_time_split:
            # No query precedes the cutoff, so only each timeline's last event is needed.
            has_events = np.diff(offsets) > 0
            last = offsets[1:][has_events] - 1
            offsets, times, counts = compute_offsets(has_events), times[last], counts[last]
        return MomentumState(Timelines(offsets, times, counts), first_times, half_lives)

    def restock(self, state: MomentumState, old: Schema, new: Schema) -> MomentumState:
        (offsets, times, counts), first_times, half_lives = state
        offsets = np.append(pad_offsets(offsets[:-1], len(new.items)), offsets[-1])
        first_times = padded(first_times, len(new.items) + 1, np.nan)
        return MomentumState(Timelines(offsets, times, counts), first_times, half_lives)

    def fill(
        self, state: MomentumState, queries: Queries, candidates: Candidates, out: Floats
    ) -> None:
        fill_momentum_features(*state, queries.time, candidates, out)
