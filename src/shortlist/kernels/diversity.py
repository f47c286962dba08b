"""Reorders a ranked list by maximal marginal relevance (MMR), under per-group caps."""

import numpy as np

from shortlist.kernels.arrays import Floats, Ints
from shortlist.kernels.jit import kernel


@kernel
def renumber_groups(group_by_item: Ints, items: Ints, workspace: Ints, out: Ints) -> None:
    """Write to `out` a compact group index for each of `items`, or -1 if it has no group.

    The new indexes are below `len(items)`. `group_by_item` has each item's original group index,
    and `workspace` has an entry per original group.
    """
    for index, item in enumerate(items):
        group = group_by_item[item]
        if group >= 0 and not workspace[group]:
            workspace[group] = index + 1
        out[index] = workspace[group] - 1 if group >= 0 else -1
    for item in items:
        workspace[max(group_by_item[item], 0)] = 0


@kernel
def rerank_with_mmr(
    scores: Floats,
    similarities: Floats,
    diversity: float,
    groups: Ints,
    caps: Ints,
    prefix: Ints,
    k: int,
) -> Ints:
    """Select up to `k` positions of a list with descending `scores`, starting with `prefix`.

    The square matrix `similarities` covers the head of the list, which is reordered with the MMR
    weight `diversity`. `groups` has a row for each of `caps`, with each entry's group or -1.
    """
    pool_size = len(similarities)
    score_range = max(scores[0] - scores[pool_size - 1], 1e-9) if pool_size else 1.0
    group_counts = np.zeros((len(caps), groups.max() + 2 if groups.size else 1), np.int32)
    is_pending, max_similarity = np.ones(len(scores), np.bool_), np.zeros(pool_size, np.float32)
    selected = np.empty(min(k, len(scores)), np.int32)
    size = first_pending = 0
    for _ in range(len(scores)):
        if size == len(selected):
            break
        while not is_pending[first_pending]:
            first_pending += 1
        best, best_value = first_pending, -np.inf
        if size < len(prefix):
            best, best_value = prefix[size], np.inf
        for position in range(first_pending, pool_size):
            relevance = (scores[position] - scores[0]) / score_range
            value = (1 - diversity) * relevance - diversity * max_similarity[position]
            if is_pending[position] and value > best_value:
                best, best_value = position, value
        is_pending[best], is_within_caps = False, True
        for cap, group in enumerate(groups[:, best]):
            is_within_caps &= group < 0 or group_counts[cap, group] < caps[cap]
        if is_within_caps:
            selected[size] = best
            size += 1
            for cap, group in enumerate(groups[:, best]):
                group_counts[cap, group] += 1
            for index in range(pool_size if best < pool_size else 0):
                max_similarity[index] = max(max_similarity[index], similarities[best, index])
    return selected[:size]
