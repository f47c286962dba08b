"""Finds the histories most similar to a query's recent events, and counts their items' votes."""

from typing import NamedTuple

import numpy as np

from shortlist.kernels.arrays import Candidates, CsrMatrix, Floats, Ints, Longs
from shortlist.kernels.candidates import clear_slots, map_slots
from shortlist.kernels.jit import get_row_bounds, get_row_range, kernel
from shortlist.kernels.prefetch import CACHE_LINE_ENTRIES, prefetch
from shortlist.kernels.workspace import Workspace

VOTE_COLUMNS = ("next", "closest", "before", "likeness")
VOTE_WINDOW = 20  # the number of events on each side of a match that get a vote
SIMILARITY_BINS = 256  # a histogram of similarities selects the neighbors without a sort

# The decay per lag of the votes for the main score, `next`, `closest` and `before`.
_LAG_DECAYS = 0.92, 0.6, 0.85, 0.88
_LAG_WEIGHTS = np.array([decay ** np.arange(VOTE_WINDOW) for decay in _LAG_DECAYS], np.float32)
_BACKWARD_WEIGHT = np.float32(0.4)
# By distance from the match: a shared item that is ten events away has half the weight.
_DISTANCE_WEIGHTS = (1 / (1 + np.arange(256) / 10)).astype(np.float32)


class SequenceIndex(NamedTuple):
    """Concatenated histories, delimited by -1, and each item's occurrences, newest first."""

    item: Ints
    offsets: Longs  # one row of occurrences per item
    # (occurrence_count, 2): the history, and the position in `item`, negated at a history's end.
    occurrences: Ints


@kernel
def find_neighbors(
    profiles: CsrMatrix, sequences: SequenceIndex, history_count: int, k: int
) -> CsrMatrix:
    """Return up to `k` matches per profile, as positions in `sequences.item` with a similarity.

    `sequences` has `history_count` histories. A history's match is the newest item in the query's
    row of `profiles` that the history contains. A history that ends at its match is skipped, which
    excludes the query's own history.
    """
    _, item_offsets, occurrences = sequences
    query_count, offsets, size = len(profiles.offsets) - 1, np.zeros_like(profiles.offsets), 0
    neighbors, values = np.empty(query_count * k, np.int32), np.empty(query_count * k, np.float32)
    for query in range(query_count):
        entries = get_row_range(profiles.offsets, query)
        occurrence_count, max_similarity = 0, np.float32(1e-9)
        for entry in entries:
            start, end = get_row_bounds(item_offsets, profiles.columns[entry])
            occurrence_count += end - start
            prefetch(occurrences, 2 * start)
            max_similarity += profiles.values[entry]
        # Histories are looked up in a hash table, so the cost does not grow with the user count.
        bucket_count, capacity = 1, occurrence_count + 2
        while bucket_count < min(history_count, 2 * occurrence_count):
            bucket_count *= 2
        buckets = np.zeros(bucket_count, np.uint32)  # 1-based slots in the next three arrays
        histories, matches = np.empty(capacity, np.int32), np.empty(capacity, np.int32)
        similarities = np.zeros(capacity, np.float32)
        next_slot, mask = np.uint32(1), np.uint32(bucket_count - 1)
        may_collide = bucket_count < history_count
        for entry in entries:
            weight = profiles.values[entry]
            start, end = get_row_bounds(item_offsets, profiles.columns[entry])
            for index in range(np.uint64(start), np.uint64(end)):
                history, position = occurrences[index, 0], occurrences[index, 1]
                bucket = np.uint32(history) & mask
                while may_collide and buckets[bucket] and histories[buckets[bucket]] != history:
                    bucket = np.uint32(bucket + 1) & mask
                # Written unconditionally, because a branch here would be unpredictable.
                histories[next_slot], matches[next_slot] = history, position
                is_new = np.uint32(buckets[bucket] == 0)
                own_slot = buckets[bucket] = np.uint32(buckets[bucket] + is_new * next_slot)
                next_slot = np.uint32(next_slot + is_new)
                distance = min(abs(abs(position) - matches[own_slot]), len(_DISTANCE_WEIGHTS) - 1)
                similarities[own_slot] += weight * _DISTANCE_WEIGHTS[np.uint32(distance)]

        bin_scale = np.float32(SIMILARITY_BINS - 1) / max_similarity
        histogram, slots = np.zeros(SIMILARITY_BINS, np.int32), range(1, np.int64(next_slot))
        for slot in slots:
            is_match = matches[np.uint32(slot)] > 0
            histogram[np.uint32(similarities[np.uint32(slot)] * bin_scale)] += is_match
        min_bin, quota = SIMILARITY_BINS - 1, k  # `quota` neighbors come from `min_bin`
        while min_bin > 0 and histogram[min_bin] < quota:
            quota -= histogram[min_bin]
            min_bin -= 1
        for slot in slots:
            bin_index = np.int64(similarities[slot] * bin_scale)
            if bin_index >= min_bin and matches[slot] > 0 and (bin_index > min_bin or quota > 0):
                quota -= bin_index == min_bin
                neighbors[size], values[size] = matches[slot], similarities[slot]
                size += 1
        offsets[query + 1] = size
    return CsrMatrix(offsets, neighbors[:size], values[:size])


@kernel
def count_votes(
    neighbors: CsrMatrix, sequences: SequenceIndex, workspace: Workspace
) -> tuple[CsrMatrix, Floats, Floats]:
    """Count the votes of `neighbors` for the items around their matches in `sequences`.

    Returns the main scores, each score entry's votes (a column per row of `_LAG_WEIGHTS`), and each
    query's mean similarity. A neighbor's weight is its similarity to the power 3, or to the power 6
    for `closest`. `workspace` has an entry per item.
    """
    query_count, item_count = len(neighbors.offsets) - 1, len(sequences.offsets) - 1
    _, matches, similarities = neighbors
    capacity = min(2 * VOTE_WINDOW * len(matches), query_count * item_count) + 1
    offsets, mean_similarities = np.zeros_like(neighbors.offsets), np.zeros(query_count, np.float32)
    items, votes = np.empty(capacity, np.int32), np.zeros((capacity, len(_LAG_WEIGHTS)), np.float32)
    item_entries, size = workspace.indexes, 0  # entries are 1-based
    for query in range(query_count):
        (start, end), first_entry = get_row_bounds(neighbors.offsets, query), size
        for match in matches[start:end]:
            for shift in range(-VOTE_WINDOW, VOTE_WINDOW + CACHE_LINE_ENTRIES, CACHE_LINE_ENTRIES):
                prefetch(sequences.item, match + shift)
        total = closest_total = np.float32(1e-30)
        for similarity in similarities[start:end]:
            total += similarity**3
            closest_total += similarity**6
            mean_similarities[query] += similarity**4
        mean_similarities[query] /= total
        for neighbor in range(start, end):
            cube = similarities[neighbor] ** 3
            weight, closest_weight = cube / total, cube * cube / closest_total
            for direction in (1, -1):
                for lag in range(VOTE_WINDOW):
                    item = sequences.item[np.uint64(matches[neighbor] + direction * (lag + 1))]
                    if item < 0:
                        break
                    is_new = item_entries[np.uint32(item)] <= first_entry
                    entry = np.uint32(size if is_new else item_entries[np.uint32(item)] - 1)
                    item_entries[np.uint32(item)], items[entry] = entry + 1, item
                    size += is_new
                    if direction > 0:
                        votes[entry, 0] += weight * _LAG_WEIGHTS[0, lag]
                        votes[entry, 1] += weight * _LAG_WEIGHTS[1, lag]
                        votes[entry, 2] += closest_weight * _LAG_WEIGHTS[2, lag]
                    else:
                        votes[entry, 3] += weight * _LAG_WEIGHTS[3, lag]
        offsets[query + 1] = size
    scores = np.empty(size, np.float32)
    for row in range(size):
        item_entries[items[row]] = 0
        scores[row] = votes[row, 0] + _BACKWARD_WEIGHT * votes[row, 3]
    return CsrMatrix(offsets, items[:size], scores), votes, mean_similarities


@kernel
def gather_votes(
    scores: CsrMatrix, votes: Floats, mean_similarities: Floats, candidates: Candidates, out: Floats
) -> None:
    """Write to `out` the main score and the `VOTE_COLUMNS` of `candidates`.

    `scores`, `votes` and `mean_similarities` are the result of `count_votes`.
    """
    for query, mean_similarity in enumerate(mean_similarities):
        start, slots = candidates.offsets[query], map_slots(candidates, query)
        for row in get_row_range(candidates.offsets, query):
            out[0, row] = out[1, row] = out[2, row] = out[3, row] = 0
            out[4, row] = mean_similarity
        for entry in get_row_range(scores.offsets, query):
            slot = slots[np.uint32(scores.columns[entry])] - 1
            if slot >= 0:
                out[0, start + slot] = scores.values[entry]
                for column in range(1, len(_LAG_WEIGHTS)):
                    out[column, start + slot] = votes[entry, column]
        clear_slots(candidates, query)
