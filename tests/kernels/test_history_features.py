"""Features of a history, compared with NumPy references."""

import numpy as np
from hypothesis import given

from shortlist.kernels import history_features, profiles
from shortlist.kernels.arrays import row_of_each
from shortlist.kernels.workspace import get_workspace
from tests.support.random_arrays import (
    ITEM_COUNT,
    QUERY_COUNT,
    assert_close,
    make_candidates,
    make_histories,
    make_row_slices,
    random_generators,
    run_fill_kernel,
    to_dense,
)

PERIOD = 2000.0


def count_later_sessions(times):
    """Return, for each event time in `times`, the number of sessions that start after it."""
    sessions = np.cumsum(np.diff(times, prepend=times[0]) > history_features.SESSION_GAP_SECONDS)
    return sessions[-1] - sessions


@given(random_generators)
def test_user_features_match_their_definitions(rng):
    histories = make_histories(rng)
    now = histories.time.max(initial=0) + 10
    is_last = profiles.mark_last_occurrences(histories, get_workspace(ITEM_COUNT))
    query_times = np.full(QUERY_COUNT, now)
    table = history_features.compute_user_features(histories, is_last, query_times, PERIOD)
    for actual, row in zip(table, make_row_slices(histories.offsets), strict=True):
        items, times, ratings = (values[row] for values in histories[1:4])
        expected = {"events": len(items)}
        if len(items):
            later_sessions, distinct_times = count_later_sessions(times), np.unique(times)
            known_ratings = ratings[~np.isnan(ratings)]
            expected |= {
                "visits": later_sessions[0] + 1,
                "repeat_share": 1 - len(set(items)) / len(items),
                "idle": now - times[-1],
                "tenure": now - times[0],
                "last_gap": np.diff(distinct_times)[-1] if len(distinct_times) > 1 else np.nan,
                "last_visit_events": (later_sessions == 0).sum(),
                "last_moment_events": (times == times[-1]).sum(),
                "recent_events": (now - times < 4 * PERIOD).sum(),
                "mean_rating": known_ratings.mean() if len(known_ratings) else np.nan,
                "last_rating": ratings[-1],
            }
        assert_close(actual, [expected.get(name, np.nan) for name in history_features.USER_COLUMNS])


@given(random_generators)
def test_habit_features_match_their_definitions(rng):
    histories, candidates = make_histories(rng), make_candidates(rng)
    now, columns = histories.time.max(initial=0) + 10, history_features.HABIT_COLUMNS
    arguments = histories, np.full(QUERY_COUNT, now), PERIOD, candidates
    table = run_fill_kernel(
        history_features.fill_habit_features, *arguments, column_count=len(columns) + 4
    )
    queries = row_of_each(candidates.offsets)
    for actual, query, item in zip(table.T, queries, candidates.item_idx, strict=True):
        row = make_row_slices(histories.offsets)[query]
        events = np.flatnonzero(histories.item_idx[row] == item)
        if not len(events):
            assert np.isnan(actual).all()
            continue
        later_sessions = count_later_sessions(histories.time[row])
        ages, event_sessions = now - histories.time[row][events], later_sessions[events]
        sessions = np.unique(event_sessions)
        session_ages = np.array([ages[event_sessions == session].min() for session in sessions])
        mean_gap = np.ptp(ages) / (len(sessions) - 1) if len(sessions) > 1 else np.nan
        expected = {
            "count": len(events),
            "visit_share": len(sessions) / (later_sessions[0] + 2),
            "visit_share_since_first": len(sessions) / (sessions[-1] + 2),
            "visits_since_last": sessions[0],
            "events_since_last": len(later_sessions) - 1 - events[-1],
            "time_since_last": ages[-1],
            "time_since_first": ages[0],
            "usual_gap": mean_gap,
            "overdue": ages[-1] / mean_gap,
            "recent_visits": (0.5 ** (sessions / 3)).sum(),
            "fading_visits": (0.5 ** (sessions / 15)).sum(),
            "recent_count": (0.5 ** (session_ages / (2 * PERIOD))).sum(),
            "fading_count": (0.5 ** (session_ages / (10 * PERIOD))).sum(),
        }
        assert_close(actual[: len(columns)], [expected[name] for name in columns])
        for type_idx, type_features in enumerate(actual[len(columns) :].reshape(2, 2)):
            type_ages = ages[histories.type_idx[row][events] == type_idx]
            assert_close(
                type_features, [len(type_ages), type_ages.min()] if len(type_ages) else [np.nan] * 2
            )


@given(random_generators)
def test_category_features_match_their_definitions(rng):
    histories, candidates, now = make_histories(rng), make_candidates(rng), 1e6
    groups_by_attribute = rng.choice([0, 1, 2], ITEM_COUNT), rng.choice([3, 4, 5, 6], ITEM_COUNT)
    item_groups = np.stack(groups_by_attribute, axis=1).astype(np.int32)
    query_times, shares = np.full(QUERY_COUNT, now), rng.random(7, np.float32)
    arguments = histories, query_times, item_groups, shares, get_workspace(7), candidates
    table = run_fill_kernel(history_features.fill_category_features, *arguments, column_count=6)
    for row, query in enumerate(row_of_each(candidates.offsets)):
        events = make_row_slices(histories.offsets)[query]
        for attribute, group in enumerate(item_groups[candidates.item_idx[row]]):
            is_in_group = item_groups[histories.item_idx[events], attribute] == group
            times = histories.time[events][is_in_group]
            expected = [len(times), now - times[-1] if len(times) else np.nan, shares[group]]
            actual = table[3 * attribute : 3 * attribute + 3, row]
            assert_close(actual, expected if group else [np.nan] * 3)


@given(random_generators)
def test_history_item_counts_decay_from_the_newest_event(rng):
    histories, factors = make_histories(rng), rng.random(ITEM_COUNT, np.float32)
    queries = row_of_each(histories.offsets)
    ages = histories.time[histories.offsets[queries + 1] - 1] - histories.time
    expected = np.zeros((QUERY_COUNT, ITEM_COUNT))
    np.add.at(expected, (queries, histories.item_idx), 0.5 ** (ages / 9000))
    workspace = get_workspace(ITEM_COUNT)
    actual = history_features.count_history_items(histories, 9000.0, factors, workspace)
    assert_close(to_dense(actual), expected * factors)
