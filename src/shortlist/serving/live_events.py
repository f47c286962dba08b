"""Converts a user's posted events to the history that a model has not been fitted on."""

from bisect import bisect_left
from collections import defaultdict
from contextlib import suppress
from math import inf, nan

import numpy as np

from shortlist.data.queries import slice_history
from shortlist.data.schema import Schema
from shortlist.errors import ShortlistError
from shortlist.parsing.timestamps import SECONDS_PER_DAY
from shortlist.recommender.history import HistoryEvent, encode_event_type
from shortlist.recommender.model import Recommender
from shortlist.state.protocols import LiveEvent

MAX_CLOCK_SKEW_SECONDS = 300  # how far a caller's clock may be ahead of the server's
MATCH_TOLERANCE_SECONDS = 60  # the maximum gap between an event's posted and logged times

_EXACT_TOLERANCE_SECONDS = 1e-3

# By type name: the matching `type_idx` values in the log, and whether the type consumes an item.
type EncodedTypes = dict[str | None, tuple[list[int], bool]]
type MatchWindow = tuple[float, float, float]  # a time, and the seconds before and after it


def select_events_not_in_model(
    model: Recommender, user_id: str, events: list[LiveEvent]
) -> list[HistoryEvent]:
    """Return those of the posted `events` of `user_id` that are not in the log of `model`."""
    encoded_types = _encode_types({event.type for event in events}, model.pipeline.schema)
    events = [event for event in events if event.type in encoded_types]
    logged_positions = _find_logged_indexes(model, user_id, events, encoded_types)
    history = []
    cutoff = newest_time = model.pipeline.snapshot.cutoff
    for position, event in enumerate(events):
        if position in logged_positions:
            continue
        timestamp, arrival_time = event.timestamp, event.arrival_time
        # A future timestamp becomes the arrival time if clock skew explains it, and otherwise None.
        if timestamp is not None and timestamp > max(arrival_time, cutoff):
            timestamp = arrival_time if timestamp <= arrival_time + MAX_CLOCK_SKEW_SECONDS else None
        if timestamp is None:
            # The event is the newest so far, unless a later fit's log extends past its arrival.
            timestamp = arrival_time if arrival_time < min(model.fitted_at, cutoff) else newest_time
        newest_time = max(newest_time, timestamp)
        rating = nan if event.rating is None else event.rating
        history.append(HistoryEvent(event.item_id, timestamp, event.type, rating))
    return history


def _encode_types(type_names: set[str | None], schema: Schema) -> EncodedTypes:
    """Encode `type_names`, omitting the types that are unknown or that a history ignores."""
    encoded_types: EncodedTypes = {}
    for name in type_names:
        with suppress(ShortlistError):  # a type that only an experiment or another model has
            if name is None:
                target_indexes = [*map(schema.event_types.index, schema.target_types)]
                encoded_types[name] = target_indexes or [0], True
            elif encoded := encode_event_type(name, schema):
                encoded_types[name] = [encoded[0]], encoded[1]
    return encoded_types


def _find_logged_indexes(
    model: Recommender, user_id: str, events: list[LiveEvent], encoded_types: EncodedTypes
) -> set[int]:
    """Return the indexes of those `events` that are in the log of `model`.

    Each logged event matches at most one posted event and the exact duplicates of that event.
    """
    schema, log_end = model.pipeline.schema, model.pipeline.snapshot.cutoff + SECONDS_PER_DAY
    item_indexes = {
        position: schema.items.get_index(event.item_id)
        for position, event in enumerate(events)
        if event.arrival_time < model.fitted_at
        or (schema.has_times and event.timestamp is not None and event.timestamp < log_end)
    }
    if not item_indexes:
        return set()
    user_log = slice_history(model.events, schema.users.get_index(user_id))
    log_times, posted_items = defaultdict(list), set(item_indexes.values())
    for index, item_idx in enumerate(user_log.item_idx.tolist()):
        if item_idx in posted_items:
            log_times[item_idx, int(user_log.type_idx[index])].append(float(user_log.time[index]))
    logged_positions, matched_keys = set(), set()
    # Match consuming events first, so that a view cannot match a later purchase in an untyped log.
    positions = sorted(item_indexes, key=lambda index: not encoded_types[events[index].type][1])
    for position in positions:
        event, item_idx = events[position], item_indexes[position]
        type_indexes, is_consumed = encoded_types[event.type]
        key = item_idx, event.type, event.timestamp
        if key in matched_keys or any(
            _remove_matching_event(times, _compute_match_windows(event, model, is_consumed))
            for type_idx in type_indexes
            if (times := log_times.get((item_idx, type_idx)))
        ):
            logged_positions.add(position)
            if event.timestamp is not None and event.timestamp <= event.arrival_time:
                matched_keys.add(key)  # a fit merges the rows that share an item, type and time
    return logged_positions


def _compute_match_windows(
    event: LiveEvent, model: Recommender, is_consumed: bool
) -> list[MatchWindow]:
    """Return the time windows in which a logged event of `model` matches `event`.

    An event that was posted before the fit is expected in the log, unless the log is untyped and
    `is_consumed` is False. An expected event matches within a day, because the log may use another
    time zone. Any other event has a smaller tolerance.
    """
    schema, snapshot = model.pipeline.schema, model.pipeline.snapshot
    is_expected = event.arrival_time < model.fitted_at and (is_consumed or schema.event_types)
    timestamp = event.arrival_time if event.timestamp is None else event.timestamp
    if not schema.has_times:
        return [(0, inf, inf)] if is_expected else []
    if is_expected:
        # An export replaces a timestamp in the future with the arrival time.
        centers = timestamp, min(timestamp, event.arrival_time)
        windows = [(center, SECONDS_PER_DAY, SECONDS_PER_DAY) for center in centers]
        # A fit replaces an outlier timestamp with the log's start time.
        if timestamp > snapshot.cutoff + SECONDS_PER_DAY:
            windows.append((snapshot.start_time, MATCH_TOLERANCE_SECONDS, MATCH_TOLERANCE_SECONDS))
        return windows
    if timestamp >= model.fitted_at:
        return [(timestamp, _EXACT_TOLERANCE_SECONDS, _EXACT_TOLERANCE_SECONDS)]
    is_in_log_period = timestamp <= snapshot.cutoff
    tolerance = MATCH_TOLERANCE_SECONDS if is_in_log_period else _EXACT_TOLERANCE_SECONDS
    return [(timestamp, max(tolerance, _estimate_time_resolution(model)), tolerance)]


def _remove_matching_event(times: list[float], windows: list[MatchWindow]) -> bool:
    """Remove one time that is in `windows` from sorted `times`; return whether there was one.

    The first window that contains a time is used, and the time nearest its center is removed.
    """
    for center, seconds_before, seconds_after in windows:
        next_index = bisect_left(times, center)
        if matches := [
            time
            for time in times[max(next_index - 1, 0) : next_index + 1]
            if center - seconds_before < time < center + seconds_after
        ]:
            del times[bisect_left(times, min(matches, key=lambda time: abs(time - center)))]
            return True
    return False


def _estimate_time_resolution(model: Recommender) -> float:
    """Return the resolution in seconds of most of the log's times, or 0 if it is under a second."""
    sample = model.events.time[:: 1 + len(model.events.time) // 64]
    for resolution in (SECONDS_PER_DAY, 60, 1):
        if 2 * np.count_nonzero(sample % resolution) < len(sample):
            return resolution
    return 0
