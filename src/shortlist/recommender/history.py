"""Parses the history that a caller sends with a request, and appends it to the stored events."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from math import nan
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from shortlist.data.feedback import (
    NEGATIVE_CATEGORIES,
    categorize_type,
    encode_negative_type,
    normalize_type_name,
)
from shortlist.data.log import take_events
from shortlist.data.schema import Schema
from shortlist.errors import ShortlistError
from shortlist.kernels.arrays import Histories
from shortlist.parsing.timestamps import parse_timestamp

type HistoryEntry = str | int | Mapping[str, Any]

MAX_HISTORY_EVENTS = 100_000
MAX_RATING = 1e30  # within float32


class HistoryEvent(NamedTuple):
    """A parsed event. NaN and None mean that a value is absent."""

    item_id: str
    timestamp: float = nan  # seconds since 1970
    type: str | None = None
    rating: float = nan


def parse_history(entries: Iterable[HistoryEntry], schema: Schema) -> list[str | HistoryEvent]:
    """Validate a caller's `entries` for a model with `schema`. A plain item id stays a string."""
    if isinstance(entries, str | bytes | Mapping) or not isinstance(entries, Iterable):
        raise ShortlistError("history must be a list of item ids or of events, oldest first")
    if hasattr(entries, "columns"):
        raise ShortlistError(
            "history is a data frame: give its item_id column, or its rows as dicts"
        )
    entries = list(islice(entries, MAX_HISTORY_EVENTS + 1))
    if len(entries) > MAX_HISTORY_EVENTS:
        raise ShortlistError(
            f"history holds over {MAX_HISTORY_EVENTS:,} events: send only the newest"
        )
    return [entry if isinstance(entry, str) else _parse_entry(entry, schema) for entry in entries]


def append_history(
    stored: Histories, history: Sequence[str | HistoryEvent], schema: Schema, cutoff: float
) -> tuple[Histories, list[str]]:
    """Merge one user's `stored` events and `history` in time order, and list the unknown item ids.

    `schema` encodes the items and types. An event with no time is no earlier than `cutoff`.
    """
    item_ids = [event if isinstance(event, str) else event.item_id for event in history]
    item_idx, size = schema.items.get_indexes(item_ids), len(history)
    times, ratings = np.full(size, nan), np.full(size, nan, np.float32)
    type_idx, consumed = np.full(size, schema.default_type_idx, np.uint8), np.ones(size, np.bool_)
    encoded_types: dict[str | None, Any] = {None: (schema.default_type_idx, True)}
    is_kept = item_idx >= 0
    unknown_ids = [schema.items.resolve_id(item_ids[index]) for index in (~is_kept).nonzero()[0]]
    for index, event in enumerate(history):
        if isinstance(event, str) or not is_kept[index]:
            continue
        if event.type not in encoded_types:
            encoded_types[event.type] = encode_event_type(event.type, schema)
        if (encoded_type := encoded_types[event.type]) is None:
            is_kept[index] = False
            continue
        type_idx[index], consumed[index] = encoded_type
        times[index] = event.timestamp if schema.has_times else nan
        ratings[index] = nan if event.rating == schema.task.unrated_marker else event.rating
    _fill_missing_times(times, cutoff)  # a skipped event has no time, and so is ignored here

    new_columns: list[Any] = [item_idx, times, ratings, type_idx, consumed]
    pairs = zip(stored[1:], new_columns, strict=True)
    columns: list[Any] = [np.concatenate([old, new[is_kept]]) for old, new in pairs]
    events = Histories(np.array([0, len(columns[0])]), *columns)
    return take_events(events, events.offsets, events.time.argsort(kind="stable")), unknown_ids


def encode_event_type(value: object, schema: Schema) -> tuple[int, bool] | None:
    """Return the `type_idx` and `consumed` flag of the event type `value` in `schema`.

    Return None if events of that type are ignored.
    """
    name = normalize_type_name(str(value))
    category = categorize_type(name)
    if name in schema.negative_types:
        return schema.event_types.index(name), False
    if category == "impression" or name in schema.ignored_types:
        return None
    if category in NEGATIVE_CATEGORIES:
        return encode_negative_type(name), False
    if not (types := schema.event_types):
        return None if category is None else (0, category != "browsing")
    if name not in types:
        raise ShortlistError(f"the event type {value!r:.60} is not in the log: choose from {types}")
    return types.index(name), name in schema.target_types


def _parse_entry(entry: HistoryEntry, schema: Schema) -> str | HistoryEvent:
    if not isinstance(entry, Mapping):
        return schema.items.resolve_id(entry)
    if "item_id" not in entry:
        raise ShortlistError("an event in the history has no 'item_id': add it")
    if (item_id := schema.items.resolve_id(entry["item_id"])) not in schema.items:
        return item_id
    type_name, rating = entry.get("type"), entry.get("rating")
    if type_name is not None and encode_event_type(type_name, schema) is None:
        return HistoryEvent(item_id, type=str(type_name))  # its other fields are never read
    if rating is not None and (not isinstance(rating, Real) or abs(rating) > MAX_RATING):  # type: ignore[operator]
        raise ShortlistError(f"history holds the rating {rating!r:.60}: give a number")
    return HistoryEvent(
        item_id,
        parse_timestamp(entry.get("timestamp")) if schema.has_times else nan,
        None if type_name is None else str(type_name),
        nan if rating is None else float(rating),
    )


def _fill_missing_times(times: np.ndarray, cutoff: float) -> None:
    """Replace each NaN in `times`, in place, with the earliest time that follows it.

    If no time follows, use the maximum of `cutoff` and all times.
    """
    is_missing = np.isnan(times)
    if is_missing.any():
        newest = times[~is_missing].max(initial=cutoff)
        following = np.minimum.accumulate(np.where(is_missing, newest, times)[::-1])[::-1]
        times[is_missing] = following[is_missing]
