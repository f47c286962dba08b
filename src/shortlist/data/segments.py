"""Segments: groups of users who share a value of one attribute."""

import numpy as np

from shortlist.data.log import Log
from shortlist.data.schema import Attribute, Schema
from shortlist.kernels.arrays import Doubles, Ints, row_of_each

MAX_SEGMENT_COUNT = 24
MIN_SEGMENT_USERS = 10


def select_segment_attributes(schema: Schema) -> list[Attribute]:
    """Return the user attributes of `schema` whose segments cover most users that have a value."""
    if (names := schema.segment_columns) is not None:
        return [attribute for attribute in schema.user_attributes if attribute.name in names]
    return [
        attribute
        for attribute in schema.user_attributes
        if attribute.kind not in ("list", "text")
        and 2 * np.count_nonzero(assign_segments(attribute)) > len(attribute.tokens.columns)
    ]


def assign_segments(attribute: Attribute) -> Ints:
    """Return each user's 1-based segment by `attribute`, and a last entry for user index -1.

    A missing or rare value, and an unknown user, give 0.
    """
    offsets, labels, _ = attribute.tokens
    user_counts = np.bincount(labels)
    top_labels = np.argsort(-user_counts, kind="stable")[:MAX_SEGMENT_COUNT]
    top_labels = np.sort(top_labels[user_counts[top_labels] >= MIN_SEGMENT_USERS])
    label_segments = np.zeros_like(user_counts)
    label_segments[top_labels] = np.arange(1, len(top_labels) + 1)
    segments = np.zeros(len(offsets), np.int32)
    segments[row_of_each(offsets)] = label_segments[labels]
    return segments


def compute_segment_lifts(
    log: Log, segments: Ints, half_life: float, prior_count: float
) -> Doubles:
    """Return observed over expected target events in `log`, of shape (segment_count, item_count).

    `segments` has each user's segment, and events decay with `half_life`, in periods.
    `prior_count` is added to both counts, which shrinks the ratio towards 1. Row 0 is all ones.
    """
    counts = log.compute_segment_counts(segments, half_life, targets_only=True)
    counts[0] = 0
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1e-30)
    lifts: Doubles = (counts + prior_count) / (expected + prior_count)
    return lifts
