"""Searches a component's state for the data of particular users."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from shortlist.data.log import Log, filter_events
from shortlist.kernels.arrays import Ints
from shortlist.persistence.serialization import get_record_fields

SEQUENCE_LENGTH = 8  # this many consecutive items identify a history


def find_user_data(state: object, log: Log, user_idx: Ints) -> str | None:
    """Describe the first part of `state` with an id, row or history of `user_idx` in `log`.

    Return None if `state` holds no such data.
    """
    schema = log.schema
    user_ids = {schema.users.texts[index] for index in user_idx} - set(schema.items.texts)
    sequences = list(_select_unique_sequences(log, user_idx))
    # An item axis is indistinguishable from a user axis of about the same length.
    has_distinct_axes = abs(len(schema.users) - len(schema.items)) > 2
    for path, value in _iterate_leaves(state, "state"):
        if isinstance(value, str):
            if value in user_ids:
                return f"{path} holds the user id {value!r}"
        elif has_distinct_axes and _has_user_rows(value, len(schema.users), user_idx):
            return f"{path} holds a row for each user"
        elif any(_count_occurrences(value.ravel(), sequence) for sequence in sequences):
            return f"{path} holds a user's history"
    return None


def _iterate_leaves(value: object, path: str) -> Iterator[tuple[str, str | np.ndarray]]:
    if (fields := get_record_fields(value)) is not None:
        value = fields
    elif isinstance(value, pl.DataFrame):
        value = {
            column.name: column.to_numpy() if column.dtype.is_numeric() else column.to_list()
            for column in value
        }
    if isinstance(value, dict):
        for key, child in value.items():
            yield path, str(key)
            yield from _iterate_leaves(child, f"{path}.{key}")
    elif isinstance(value, list | tuple):
        if value and all(isinstance(child, int | float) for child in value):
            yield path, np.array(value)
        else:
            for index, child in enumerate(value):
                yield from _iterate_leaves(child, f"{path}[{index}]")
    elif isinstance(value, str | np.ndarray):
        yield path, value


def _has_user_rows(array: np.ndarray, user_count: int, user_idx: Ints) -> bool:
    """Return whether `array` has a user axis that still holds data of `user_idx`.

    Their rows count as erased if all are equal, or are empty ranges where `array` holds offsets.
    """
    for axis, length in enumerate(array.shape):
        if length in (user_count, user_count + 1):
            rows = np.moveaxis(array, axis, 0)
            is_uniform = np.array_equal(rows[user_idx[1:]], rows[user_idx[:-1]], equal_nan=True)
            is_empty = length > user_count and np.array_equal(rows[user_idx], rows[user_idx + 1])
            if not (is_uniform or is_empty):
                return True
    return False


def _select_unique_sequences(log: Log, user_idx: Ints) -> Iterator[Ints]:
    """Yield each user's last items, with and without repeats, if that sequence occurs only once."""
    for events in (log.events, filter_events(log.events, log.is_last_occurrence)):
        for index in user_idx:
            items = events.item_idx[events.offsets[index] : events.offsets[index + 1]]
            sequence = items[-SEQUENCE_LENGTH:]
            is_varied = len(set(sequence)) > SEQUENCE_LENGTH / 2
            if is_varied and _count_occurrences(events.item_idx, sequence) == 1:
                yield sequence


def _count_occurrences(values: np.ndarray, sequence: Ints) -> int:
    starts = np.flatnonzero(values[: max(len(values) - len(sequence) + 1, 0)] == sequence[0])
    windows = values[starts[:, None] + np.arange(len(sequence))]
    return int((windows == sequence).all(axis=1).sum())
