"""Scores gradient-boosted trees by replaying their splits over blocks of rows.

LightGBM's split j keeps the left rows in their leaf and moves the right rows to leaf j + 1. So
every row starts in leaf 0, and each split is one branch-free pass that vectorizes. Values are
first binned to bytes by the model's own thresholds, so that a vector holds many rows.
"""

from typing import NamedTuple

import numpy as np

from shortlist.kernels.arrays import Bytes, Doubles, Floats, Ints
from shortlist.kernels.jit import kernel
from shortlist.kernels.simd import TREE_BLOCK_ROWS, apply_tree_splits

MAX_LEAF_COUNT = 256  # a leaf index is one byte
# Thresholds or trees per pass over a block. Saved thresholds are padded to a multiple of it, so a
# change needs a new model format.
STRIDE = 4
MAX_FLOAT32 = np.finfo(np.float32).max  # only a NaN's fill value can exceed every threshold


class TreeEnsemble(NamedTuple):
    """The trees as flat arrays.

    An input is a feature in which NaN is replaced by a fill value. The fill value takes the branch
    that the input's splits assign to missing values.
    """

    input_feature: Ints
    input_fill: Floats
    threshold_offsets: Ints  # one row per input: sorted, and padded to `STRIDE` with infinity
    thresholds: Floats
    tree_offsets: Ints  # into the splits; the leaves of tree t start at tree_offsets[t] + t
    split_input: Ints
    split_leaf: Bytes
    split_bin: Bytes  # the index of the split's threshold among those of its input
    leaf_value: Doubles


@kernel
def _bin_block(trees: TreeEnsemble, features: Floats, start: int, size: int, bins: Bytes) -> None:
    """Set `bins[input, row]` to the number of the input's thresholds below the row's value."""
    values, counts = np.zeros(TREE_BLOCK_ROWS, np.float32), np.empty(TREE_BLOCK_ROWS, np.int32)
    input_features, fills, offsets, thresholds = trees[:4]
    padded_size = (size + 63) // 64 * 64
    for index, feature in enumerate(input_features):
        raw_values, fill = features[feature, start : start + size], fills[index]
        for row in range(size):
            values[row] = fill if np.isnan(raw_values[row]) else min(raw_values[row], MAX_FLOAT32)
        for row in range(padded_size):
            counts[row] = 0
        for position in range(offsets[index], offsets[index + 1], STRIDE):
            first, second = thresholds[position], thresholds[position + 1]
            third, fourth = thresholds[position + 2], thresholds[position + 3]
            for row in range(padded_size):
                value = values[row]
                counts[row] += (
                    (value > first) + (value > second) + (value > third) + (value > fourth)
                )
        for row in range(padded_size):
            bins[index, row] = counts[row]


@kernel
def score_trees(trees: TreeEnsemble, features: Floats) -> Floats:
    """Return the score of `trees` for each row. `features` has shape (feature_count, row_count)."""
    offsets, inputs, split_leaves, split_bins, leaf_values = trees[4:]
    scores, tree_count = np.empty(features.shape[1], np.float32), len(offsets) - 1
    bins = np.zeros((len(trees.input_feature), TREE_BLOCK_ROWS), np.uint8)
    leaves, totals = np.empty((STRIDE, TREE_BLOCK_ROWS), np.uint8), np.empty(TREE_BLOCK_ROWS)
    for start in range(0, len(scores), TREE_BLOCK_ROWS):
        size = min(TREE_BLOCK_ROWS, len(scores) - start)
        _bin_block(trees, features, start, size, bins)
        totals[:] = 0
        for base in range(0, tree_count, STRIDE):
            group_size = min(STRIDE, tree_count - base)
            for lane in range(group_size):
                begin, end = offsets[base + lane], offsets[base + lane + 1]
                apply_tree_splits(inputs, split_leaves, split_bins, begin, end, bins, leaves[lane])
            if group_size == STRIDE:
                values0 = leaf_values[offsets[base] + base :]
                values1 = leaf_values[offsets[base + 1] + base + 1 :]
                values2 = leaf_values[offsets[base + 2] + base + 2 :]
                values3 = leaf_values[offsets[base + 3] + base + 3 :]
                for row in range(size):
                    pair_sum = values0[leaves[0, row]] + values1[leaves[1, row]]
                    totals[row] += pair_sum + (values2[leaves[2, row]] + values3[leaves[3, row]])
            else:
                for tree in range(base, tree_count):
                    for row in range(size):
                        totals[row] += leaf_values[offsets[tree] + tree + leaves[tree - base, row]]
        for row in range(size):
            scores[start + row] = totals[row]
    return scores
