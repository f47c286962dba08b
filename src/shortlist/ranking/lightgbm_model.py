"""Compiles a LightGBM model to the arrays that the tree kernel reads."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from shortlist.kernels.arrays import Floats, padded
from shortlist.kernels.gbdt import MAX_FLOAT32, MAX_LEAF_COUNT, STRIDE, TreeEnsemble

type Node = dict[str, Any]

MAX_THRESHOLD_COUNT = 255  # for one feature, since a bin index is a byte


def compile_lightgbm_model(model: dict[str, Any]) -> TreeEnsemble:
    """Compile `model`, a result of `Booster.dump_model()` that has only numerical splits."""
    splits: list[Node] = []
    leaves: list[Node] = []
    tree_offsets = [0]
    for tree in model["tree_info"]:
        # Splits come first. The root of a tree with no split is a leaf with no index.
        nodes = sorted(
            _iterate_nodes(tree["tree_structure"]),
            key=lambda node: (node.get("leaf_index", -1), node.get("split_index")),
        )
        splits += nodes[: tree["num_leaves"] - 1]
        leaves += nodes[tree["num_leaves"] - 1 :]
        tree_offsets.append(len(splits))
    inputs: dict[tuple[int, float], int] = {}
    split_input = np.array(
        [inputs.setdefault(_get_input_key(split), len(inputs)) for split in splits], np.int32
    )
    thresholds = _round_down(np.array([split["threshold"] for split in splits], np.float64))
    rows, split_bin = [thresholds[:0]], np.empty(len(splits), int)
    for index in range(len(inputs)):
        is_input = split_input == index
        distinct, split_bin[is_input] = np.unique(thresholds[is_input], return_inverse=True)
        rows.append(padded(distinct, len(distinct) + -len(distinct) % STRIDE, np.inf))
    if any(np.diff(tree_offsets) >= MAX_LEAF_COUNT) or any(split_bin >= MAX_THRESHOLD_COUNT):
        raise ValueError("a tree may have at most 256 leaves, and a feature 255 thresholds")
    return TreeEnsemble(
        np.array([feature for feature, _ in inputs], np.int32),
        np.array([fill_value for _, fill_value in inputs], np.float32),
        np.cumsum([len(row) for row in rows], dtype=np.int32),
        np.concatenate(rows),
        np.array(tree_offsets, np.int32),
        split_input,
        np.fromiter(map(_find_split_leaf, splits), np.uint8),
        split_bin.astype(np.uint8),
        np.array([leaf["leaf_value"] for leaf in leaves], np.float64),
    )


def _iterate_nodes(node: Node) -> Iterator[Node]:
    yield node
    if "split_index" in node:
        yield from _iterate_nodes(node["left_child"])
        yield from _iterate_nodes(node["right_child"])


def _get_input_key(split: Node) -> tuple[int, float]:
    """Return the feature of `split`, and a fill value that sends NaN to the default branch."""
    if split["decision_type"] != "<=" or split["missing_type"] == "Zero":
        raise ValueError("categorical and zero-as-missing splits are not supported")
    fill_value = -np.inf if split["default_left"] else np.inf
    return split["split_feature"], fill_value if split["missing_type"] == "NaN" else 0.0


def _find_split_leaf(node: Node) -> Any:
    """Return the index of the leaf that `node` split, which its leftmost descendant inherits."""
    return _find_split_leaf(node["left_child"]) if "split_index" in node else node["leaf_index"]


def _round_down(thresholds: np.ndarray) -> Floats:
    """Round `thresholds` down to float32, which preserves `x > threshold` for every float32 x."""
    nearest = thresholds.clip(-MAX_FLOAT32, MAX_FLOAT32).astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, -MAX_FLOAT32), nearest)
