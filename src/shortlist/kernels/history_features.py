"""Features of a query's history, and of its events with each candidate."""

import numpy as np

from shortlist.kernels.arrays import Bools, Candidates, CsrMatrix, Doubles, Floats, Histories, Ints
from shortlist.kernels.candidates import clear_slots, map_slots
from shortlist.kernels.jit import get_row_bounds, get_row_range, kernel
from shortlist.kernels.workspace import Workspace

# A longer gap between events starts a new session (a "visit" in column names). Saved weights
# assume this value, so a change needs a new model format.
SESSION_GAP_SECONDS = 1800.0

USER_COLUMNS = (
    "events",
    "visits",
    "repeat_share",
    "idle",
    "tenure",
    "last_gap",
    "last_visit_events",
    "last_moment_events",
    "recent_events",
    "mean_rating",
    "last_rating",
)
HABIT_COLUMNS = (
    "count",
    "visit_share",
    "visit_share_since_first",
    "visits_since_last",
    "events_since_last",
    "time_since_last",
    "time_since_first",
    "usual_gap",
    "overdue",
    "recent_visits",
    "fading_visits",
    "recent_count",
    "fading_count",
)
CATEGORY_COLUMNS = ("count", "time_since_last", "sales")


@kernel
def compute_user_features(
    histories: Histories, is_last_occurrence: Bools, query_times: Doubles, period: float
) -> Floats:
    """Return a row of `USER_COLUMNS` for each of `histories`, as of its entry in `query_times`.

    `is_last_occurrence` marks a history's last event with each item. `period` is in seconds.
    """
    table = np.full((len(query_times), len(USER_COLUMNS)), np.nan, np.float32)
    times, ratings = histories.time, histories.rating
    for query, now in enumerate(query_times):
        start, end = get_row_bounds(histories.offsets, query)
        row, last = table[query], end - 1
        row[0] = end - start
        if start == end:
            continue
        distinct_count = last_session_size = last_time_count = recent_count = rating_count = 0
        session_count, rating_sum = 1, 0.0
        for event in range(last, start - 1, -1):
            session_count += event < last and times[event + 1] - times[event] > SESSION_GAP_SECONDS
            distinct_count += is_last_occurrence[event]
            last_session_size += session_count == 1
            last_time_count += times[event] == times[last]
            recent_count += now - times[event] < 4 * period
            if not np.isnan(ratings[event]):
                rating_count += 1
                rating_sum += ratings[event]
        row[1], row[2] = session_count, 1 - distinct_count / (end - start)
        row[3], row[4] = now - times[last], now - times[start]
        if last_time_count < end - start:
            row[5] = times[last] - times[last - last_time_count]
        row[6], row[7], row[8] = last_session_size, last_time_count, recent_count
        row[9], row[10] = rating_sum / rating_count, ratings[last]
    return table


@kernel
def fill_habit_features(
    histories: Histories, query_times: Doubles, period: float, candidates: Candidates, out: Floats
) -> None:
    """Fill `out` with the `HABIT_COLUMNS` of `candidates` in `histories`, as of `query_times`.

    The remaining rows of `out` get each event type's count and time since its last event.
    `period` is in seconds. All values are NaN for a candidate that is not in the history.
    """
    count, session_share, share_since_first = out[0], out[1], out[2]
    sessions_since_last, events_since_last = out[3], out[4]
    time_since_last, time_since_first, mean_gap, overdue = out[5], out[6], out[7], out[8]
    recent_sessions, decayed_sessions = out[9], out[10]
    recent_count, decayed_count = out[11], out[12]
    by_type, times = out[len(HABIT_COLUMNS) :], histories.time
    out[:] = np.nan
    for query, now in enumerate(query_times):
        start, end = get_row_bounds(histories.offsets, query)
        first_row, end_row = get_row_bounds(candidates.offsets, query)
        oldest_sessions = np.full(end_row - first_row, -1, np.int32)
        session, slots = 0, map_slots(candidates, query)  # sessions are numbered from the newest
        for event in range(end - 1, start - 1, -1):
            session += event < end - 1 and times[event + 1] - times[event] > SESSION_GAP_SECONDS
            slot = slots[histories.item_idx[event]] - 1
            if slot < 0:
                continue
            row, age = first_row + slot, now - times[event]
            if oldest_sessions[slot] < 0:
                count[row] = session_share[row] = recent_sessions[row] = decayed_sessions[row] = 0
                recent_count[row] = decayed_count[row] = 0
                sessions_since_last[row], events_since_last[row] = session, end - 1 - event
                time_since_last[row] = age
            count[row] += 1
            time_since_first[row] = age
            if oldest_sessions[slot] != session:
                oldest_sessions[slot] = session
                session_share[row] += 1  # a count until it is divided below
                recent_sessions[row] += np.exp2(-session / 3)
                decayed_sessions[row] += np.exp2(-session / 15)
                recent_count[row] += np.exp2(-age / (2 * period))
                decayed_count[row] += np.exp2(-age / (10 * period))
            column = 2 * histories.type_idx[event]
            if column < len(by_type):
                if np.isnan(by_type[column, row]):
                    by_type[column, row], by_type[column + 1, row] = 0, age
                by_type[column, row] += 1
        clear_slots(candidates, query)
        for row in range(first_row, end_row):
            session_count = session_share[row]
            if session_count > 1:
                mean_gap[row] = (time_since_first[row] - time_since_last[row]) / (session_count - 1)
                overdue[row] = time_since_last[row] / max(mean_gap[row], 1)
            share_since_first[row] = session_count / (oldest_sessions[row - first_row] + 2)
            session_share[row] = session_count / (session + 2)


@kernel
def fill_category_features(
    histories: Histories,
    query_times: Doubles,
    item_groups: Ints,
    target_shares: Floats,
    workspace: Workspace,
    candidates: Candidates,
    out: Floats,
) -> None:
    """Fill `out` with the `CATEGORY_COLUMNS` of `candidates` in `histories`, as of `query_times`.

    `item_groups` has shape (item_count, attribute_count), with 0 for a missing value.
    `target_shares` has each group's share of the target events. `workspace` has an entry per group.
    """
    counts, ages, _ = workspace
    for query, now in enumerate(query_times):
        events = get_row_range(histories.offsets, query)
        for event in events:
            for group in item_groups[histories.item_idx[event]]:
                counts[group] += 1
                ages[group] = now - histories.time[event]
        for row in get_row_range(candidates.offsets, query):
            for attribute, group in enumerate(item_groups[candidates.item_idx[row]]):
                out[3 * attribute, row] = counts[group] if group else np.nan
                out[3 * attribute + 1, row] = ages[group] if group and counts[group] else np.nan
                out[3 * attribute + 2, row] = target_shares[group] if group else np.nan
        for event in events:
            for group in item_groups[histories.item_idx[event]]:
                counts[group] = ages[group] = 0


@kernel
def count_history_items(
    histories: Histories, half_life: float, item_factors: Floats, workspace: Workspace
) -> CsrMatrix:
    """Return the distinct items of each of `histories`, with decayed counts times `item_factors`.

    An event's weight halves every `half_life` seconds before the history's newest event.
    `workspace` has an entry per item.
    """
    offsets = np.zeros_like(histories.offsets)
    items = np.empty_like(histories.item_idx)
    counts = np.zeros(len(items), np.float32)
    item_entries, size = workspace.indexes, 0  # entries are 1-based
    for row in range(len(offsets) - 1):
        start, end = get_row_bounds(histories.offsets, row)
        for event in range(start, end):
            item = histories.item_idx[event]
            if item_entries[item] <= offsets[row]:
                item_entries[item], items[size] = size + 1, item
                size += 1
            exponent = min((histories.time[end - 1] - histories.time[event]) / half_life, 60)
            counts[item_entries[item] - 1] += item_factors[item] * np.exp2(np.float32(-exponent))
        offsets[row + 1] = size
    for item in items[:size]:
        item_entries[item] = 0
    return CsrMatrix(offsets, items[:size], counts[:size])
