"""The sequence-aware neighborhood source."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortlist.data.queries import Queries, take_histories
from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.reader import read_log
from shortlist.kernels.candidates import merge_candidates
from shortlist.kernels.sequence_knn import VOTE_WINDOW
from shortlist.sources import SequenceKnn
from tests.support.logs import make_events, make_random_log


def make_log(events):
    return read_log(events, options=DataOptions(horizon="1")).log


def score_all_items(source, log, user):
    users = np.int32([user])
    queries = Queries(log.schema, users, take_histories(log.events, users), log.cutoff)
    candidates = merge_candidates(np.arange(log.n_items, dtype=np.int32)[None], log.n_items)
    scores = np.empty((1, log.n_items), np.float32)
    source.score_main(source.fit(log), queries, candidates, scores)
    return scores[0]


def compute_reference_scores(source, log, user):
    user_events = np.split(np.arange(log.n_events), log.events.offsets[1:-1])
    distinct_events = [events[log.is_last_occurrence[events]] for events in user_events]
    histories = [log.events.item_idx[events].tolist() for events in distinct_events]
    weights = source.decay ** (user_events[user][-1] - distinct_events[user])
    profile = list(zip(histories[user], weights, strict=True))[::-1][: source.events]
    votes, total_weight = np.zeros(log.n_items), 1e-30
    for history in histories:
        shared = [(history.index(item), weight) for item, weight in profile if item in history]
        if not shared or (match := shared[0][0]) == len(history) - 1:
            continue
        similarity = sum(weight / (1 + abs(position - match) / 10) for position, weight in shared)
        total_weight += similarity**3
        for lag, item in enumerate(history[match + 1 :][:VOTE_WINDOW]):
            votes[item] += similarity**3 * 0.92**lag
        for lag, item in enumerate(history[:match][::-1][:VOTE_WINDOW]):
            votes[item] += 0.4 * similarity**3 * 0.88**lag
    return votes / total_weight


# With many users and few events each, the hash table has fewer buckets than there are users.
@given(st.integers(0, 2**32), st.sampled_from([(8, 30, 300), (400, 200, 1200)]))
def test_scores_equal_the_reference_implementation(seed, log_sizes):
    log = make_log(make_random_log(*log_sizes, seed))
    source = SequenceKnn(neighbours=500, events=5, decay=0.9)
    expected = compute_reference_scores(source, log, 3)
    assert score_all_items(source, log, 3) == pytest.approx(expected, abs=1e-4)


def test_sequence_knn_predicts_from_a_combination_of_two_items():
    next_items = {"ax": "same", "by": "same", "ay": "mixed", "bx": "mixed"}
    histories = [[*pair, next_item] for pair, next_item in next_items.items() for _ in range(9)]
    histories += map(list, next_items)
    rows = [
        (f"u{user}", item, day)
        for user, history in enumerate(histories)
        for day, item in enumerate(history)
    ]
    log = make_log(make_events(rows))
    for user, expected_item in enumerate(next_items.values(), 36):
        user_idx = log.schema.users.get_index(f"u{user}")
        scores = score_all_items(SequenceKnn(neighbours=10), log, user_idx)
        assert log.schema.items.texts[scores.argmax()] == expected_item


def test_a_history_that_ends_at_its_match_is_not_a_neighbor():
    rows = [(f"early{user}", item, day) for user in range(5) for day, item in enumerate("ab")]
    rows += [(f"late{user}", "a", 9) for user in range(50)]
    log = make_log(make_events(rows))
    scores = score_all_items(SequenceKnn(neighbours=10), log, log.schema.users.get_index("late0"))
    assert scores[log.schema.items.get_index("b")] == pytest.approx(1)
