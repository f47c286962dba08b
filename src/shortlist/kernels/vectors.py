"""Search and scoring by inner product with item vectors."""

from heapq import heappop, heappush, heapreplace
from typing import NamedTuple

import numpy as np

from shortlist.kernels.arrays import Candidates, Floats, Histories, Index, Ints, Longs
from shortlist.kernels.item_filter import ItemFilter, is_allowed
from shortlist.kernels.jit import fastmath_kernel, get_row_bounds, get_row_range, kernel
from shortlist.kernels.workspace import Workspace

RECENT_EVENT_COUNT = 5
ITEMS_PER_BLOCK = 512

# A heap entry is (score, -item), so the lower index wins a tie. An empty entry decodes to item -1.
_EMPTY_HEAP_ENTRY = np.float32(-np.inf), np.int64(1)


class HnswGraph(NamedTuple):
    """HNSW links in FAISS's layout.

    The links of an item at a level start at `offsets[item] + level_starts[level]`.
    """

    offsets: Longs
    links: Ints  # padded with -1
    level_starts: Ints
    entry: Ints  # one element: the item at which a search starts


@fastmath_kernel
def dot_rows(left: Floats, left_row: Index, right: Floats, right_row: Index) -> np.float32:
    """Return `left[left_row] @ right[right_row]`."""
    total = np.float32(0)
    for index in range(left.shape[1]):
        total += left[np.uint64(left_row), index] * right[np.uint64(right_row), index]
    return total


@fastmath_kernel
def _score_items(vectors: Floats, items: Ints, user: Floats, out: Floats) -> None:
    """Score four `items` at a time, to share each load from `user` and overlap cache misses.

    The length of `out` must be a multiple of four.
    """
    last = len(items) - 1
    for start in range(0, len(items), 4):
        item0, item1 = np.uint32(items[start]), np.uint32(items[min(start + 1, last)])
        item2 = np.uint32(items[min(start + 2, last)])
        item3 = np.uint32(items[min(start + 3, last)])
        sum0 = sum1 = sum2 = sum3 = np.float32(0)
        for index in range(len(user)):
            sum0 += vectors[item0, index] * user[index]
            sum1 += vectors[item1, index] * user[index]
            sum2 += vectors[item2, index] * user[index]
            sum3 += vectors[item3, index] * user[index]
        out[start], out[start + 1], out[start + 2], out[start + 3] = sum0, sum1, sum2, sum3


@kernel
def search_exact(
    users: Floats, vectors: Floats, items: Ints, item_filter: ItemFilter, k: int
) -> Ints:
    """For each of `users`, return the `k` rows `items` of `vectors` with the top inner product.

    Only items that `item_filter` allows are returned, and rows are padded with -1. A zero user
    vector gets a row of -1.
    """
    has_vector = [dot_rows(users, query, users, query) > 0 for query in range(len(users))]
    heaps = [[_EMPTY_HEAP_ENTRY] * k for _ in range(len(users))]
    scores = np.empty(ITEMS_PER_BLOCK, np.float32)
    # A block of items stays in the CPU cache while all queries are scored against it.
    for start in range(0, len(items), ITEMS_PER_BLOCK):
        block = items[start : start + ITEMS_PER_BLOCK]
        for query, heap in enumerate(heaps):
            if not has_vector[query]:
                continue
            min_score = heap[0][0]
            _score_items(vectors, block, users[query], scores)
            for index in range(len(block)):
                item, score = np.int64(block[index]), scores[index]
                if score > min_score and is_allowed(item_filter, query, item):
                    heapreplace(heap, (score, -item))
                    min_score = heap[0][0]
    top_items = np.empty((len(users), k), np.int32)
    for query, heap in enumerate(heaps):
        for rank in range(k - 1, -1, -1):
            top_items[query, rank] = -heappop(heap)[1]
    return top_items


@kernel
def search_graph(
    users: Floats,
    vectors: Floats,
    graph: HnswGraph,
    item_filter: ItemFilter,
    k: int,
    ef_search: int,
    max_visits: int,
    workspace: Workspace,
) -> Ints:
    """Approximate `search_exact` by a beam search of `graph` that keeps `ef_search` items.

    `users`, `vectors`, `item_filter` and `k` are as in `search_exact`. A query that visits more
    than `max_visits` items gets a row of -1. `workspace` has an entry per item.
    """
    offsets, links, level_starts, entry = graph
    top_items = np.full((len(users), k), -1, np.int32)
    new_items, scores = np.empty(level_starts[1], np.int64), np.empty(level_starts[1], np.float32)
    for query in range(len(users)):
        if dot_rows(users, query, users, query) == 0:
            continue
        nearest = np.int64(entry[0])
        max_score = dot_rows(vectors, nearest, users, query)
        for level in range(len(level_starts) - 2, 0, -1):
            start = -1
            while start != offsets[nearest]:
                start = offsets[nearest]
                for link in range(level_starts[level], level_starts[level + 1]):
                    item = np.int64(links[start + link])
                    if item >= 0 and dot_rows(vectors, item, users, query) > max_score:
                        nearest, max_score = item, dot_rows(vectors, item, users, query)

        # Items that are not allowed are traversed, but never enter the beam.
        beam = [_EMPTY_HEAP_ENTRY] * max(ef_search, k)
        if is_allowed(item_filter, query, nearest):
            heapreplace(beam, (max_score, -nearest))
        frontier, visit_count = [(-max_score, nearest)], 0
        is_visited, visited_items = workspace.flags, [nearest]
        is_visited[nearest] = True
        while len(frontier) and -frontier[0][0] >= beam[0][0] and visit_count <= max_visits:
            start, new_count = offsets[heappop(frontier)[1]], 0
            for item in links[start : start + len(new_items)]:
                if item >= 0 and not is_visited[item]:
                    is_visited[item], new_items[new_count] = True, item
                    visited_items.append(np.int64(item))
                    new_count += 1
            for index in range(new_count):  # a separate loop, so that the cache misses overlap
                scores[index] = dot_rows(vectors, new_items[index], users, query)
            for index in range(new_count):
                if scores[index] > beam[0][0]:
                    heappush(frontier, (-scores[index], new_items[index]))
                    if is_allowed(item_filter, query, new_items[index]):
                        heapreplace(beam, (scores[index], -new_items[index]))
            visit_count += new_count
        for visited_item in visited_items:
            is_visited[visited_item] = False
        while len(beam) and visit_count <= max_visits:
            item = -heappop(beam)[1]
            if len(beam) < k:
                top_items[query, len(beam)] = item
    return top_items


@kernel
def fill_vector_features(
    users: Floats, vectors: Floats, histories: Histories, candidates: Candidates, out: Floats
) -> None:
    """Fill four rows of `out` from the `vectors` of `candidates`.

    The rows are the exponential of the inner product with `users`, the cosine with the last item
    in `histories`, and the maximum and mean cosine over the last `RECENT_EVENT_COUNT` items.
    A zero user vector or an empty history gives 0.
    """
    out[:] = 0
    recent_norms = np.empty(RECENT_EVENT_COUNT, np.float32)
    for query in range(len(users)):
        start, end = get_row_bounds(histories.offsets, query)
        recent_items = histories.item_idx[max(end - RECENT_EVENT_COUNT, start) : end][::-1]
        for lag in range(len(recent_items)):
            item = np.int64(recent_items[lag])
            recent_norms[lag] = np.sqrt(dot_rows(vectors, item, vectors, item))
        has_vector = dot_rows(users, query, users, query) > 0
        for row in get_row_range(candidates.offsets, query):
            item = np.int64(candidates.item_idx[row])
            if has_vector:
                # The clamp keeps the exponential finite in float32.
                out[0, row] = np.exp(min(dot_rows(vectors, item, users, query), np.float32(80)))
            norm = np.sqrt(dot_rows(vectors, item, vectors, item))
            for lag, recent in enumerate(recent_items):
                cosine = dot_rows(vectors, item, vectors, np.int64(recent))
                cosine /= max(norm * recent_norms[lag], np.float32(1e-12))
                if lag == 0:
                    out[1, row] = out[2, row] = cosine
                out[2, row] = max(out[2, row], cosine)
                out[3, row] += cosine / len(recent_items)
