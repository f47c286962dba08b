"""User tower inference on exported weights. A query's result never depends on its batch."""

from typing import NamedTuple

import numpy as np

from shortlist.kernels.arrays import CsrMatrix, Floats, Histories, Shorts
from shortlist.kernels.jit import fastmath_kernel, get_row_bounds, get_row_range, kernel

NORM_EPSILON = 1e-6
# Rows of the context table. Saved weights assume these values: a change needs a new model format.
GAP_CODES, RATING_CODES = 28, 12


class AttentionWeights(NamedTuple):
    """Weights, named as in the PyTorch model. A matrix has shape (output_count, input_count)."""

    context: Floats
    lag_bias: Floats  # (head_count, window)
    query: Floats
    key: Floats
    value: Floats
    attention_out: Floats
    feedforward_in: Floats
    feedforward_in_bias: Floats
    feedforward_out: Floats
    feedforward_out_bias: Floats
    project: Floats


@fastmath_kernel
def _multiply_vector(matrix: Floats, vector: Floats) -> Floats:
    product = np.empty(len(matrix), np.float32)
    for row in range(len(matrix)):
        total = np.float32(0)
        for column in range(len(vector)):
            total += matrix[row, column] * vector[column]
        product[row] = total
    return product


@kernel
def _add_scaled(sums: Floats, weight: float, values: Floats) -> None:
    for index in range(len(sums)):
        sums[index] += np.float32(weight) * values[index]


@fastmath_kernel
def _apply_layer_norm(values: Floats) -> None:
    total, squared_sum = np.float32(0), np.float32(0)
    for index in range(len(values)):
        total += values[index]
    for index in range(len(values)):
        values[index] -= total / np.float32(len(values))
        squared_sum += values[index] * values[index]
    scale = np.float32(1 / np.sqrt(squared_sum / len(values) + NORM_EPSILON))
    for index in range(len(values)):
        values[index] *= scale


@kernel
def _apply_linear(matrix: Floats, vector: Floats, bias: Floats, min_value: float) -> Floats:
    values = _multiply_vector(matrix, vector)
    for index in range(len(values)):
        values[index] = max(values[index] + bias[index], min_value)
    return values


@kernel
def _encode_event(
    histories: Histories, event: int, first_event: int, max_rating: float
) -> tuple[int, int, int]:
    gap = histories.time[event] - histories.time[max(event - 1, first_event)]
    rating, rating_code = histories.rating[event], 0
    if not np.isnan(rating):
        rating_code = 1 + int(min(max(rating / max_rating, 0), 1) * (RATING_CODES - 2) + 0.5)
    gap_code = min(int(np.log2(1 + gap)), GAP_CODES - 1)
    return gap_code, GAP_CODES + rating_code, GAP_CODES + RATING_CODES + histories.type_idx[event]


@kernel
def encode_contexts(histories: Histories, max_rating: float) -> Shorts:
    """Return three context table rows for each event of `histories`.

    The rows encode the time since the previous event, the rating divided by `max_rating`, and the
    event type.
    """
    codes = np.empty((len(histories.time), 3), np.int16)
    for row in range(len(histories.offsets) - 1):
        start, end = get_row_bounds(histories.offsets, row)
        for event in range(start, end):
            for column, code in enumerate(_encode_event(histories, event, start, max_rating)):
                codes[event, column] = code
    return codes


@kernel
def encode_histories(
    histories: Histories, item_vectors: Floats, model: AttentionWeights, max_rating: float
) -> Floats:
    """Return the output of `model` at the last event of each of `histories`, or zeros if empty.

    An event's embedding is its item's row of `item_vectors`, plus the context rows that
    `encode_contexts` selects with `max_rating`.
    """
    (head_count, window), width = model.lag_bias.shape, item_vectors.shape[1]
    head_width = width // head_count
    user_vectors = np.zeros((len(histories.offsets) - 1, width), np.float32)
    for row in range(len(user_vectors)):
        start, end = get_row_bounds(histories.offsets, row)
        if start == end:
            continue
        states = np.zeros((min(end - start, window), width), np.float32)  # newest first
        for lag in range(len(states)):
            state = states[lag]  # Numba types an iterated row as non-contiguous
            _add_scaled(state, 1.0, item_vectors[histories.item_idx[end - 1 - lag]])
            for code in _encode_event(histories, end - 1 - lag, start, max_rating):
                _add_scaled(state, 1.0, model.context[code])
            _apply_layer_norm(state)
        query, attended = _multiply_vector(model.query, states[0]), np.empty(width, np.float32)
        # With one query, the key and value matrices multiply one vector instead of every event.
        for head in range(head_count):
            head_start, head_end = head * head_width, (head + 1) * head_width
            key_query, pooled = np.zeros(width, np.float32), np.zeros(width, np.float32)
            for index in range(head_start, head_end):
                _add_scaled(key_query, query[index] / np.sqrt(head_width), model.key[index])
            logits = _apply_linear(states, key_query, model.lag_bias[head], -np.inf)
            max_logit, total_weight = logits.max(), 0.0
            for lag in range(len(states)):
                weight = np.exp(np.float64(logits[lag] - max_logit))
                _add_scaled(pooled, weight, states[lag])
                total_weight += weight
            values = _multiply_vector(model.value[head_start:head_end], pooled)
            for index in range(head_width):
                attended[head_start + index] = values[index] / total_weight
        residual = _apply_linear(model.attention_out, attended, states[0], -np.inf)
        hidden = residual.copy()
        _apply_layer_norm(hidden)
        hidden = _apply_linear(model.feedforward_in, hidden, model.feedforward_in_bias, 0.0)
        hidden = _apply_linear(model.feedforward_out, hidden, model.feedforward_out_bias, -np.inf)
        _add_scaled(residual, 1.0, hidden)
        _apply_layer_norm(residual)
        _add_scaled(user_vectors[row], 1.0, _multiply_vector(model.project, residual))
    return user_vectors


@kernel
def sum_embedding_bags(bags: CsrMatrix, table: Floats) -> Floats:
    """Return `bags @ table`."""
    sums = np.zeros((len(bags.offsets) - 1, table.shape[1]), np.float32)
    for row in range(len(sums)):
        for entry in get_row_range(bags.offsets, row):
            _add_scaled(sums[row], np.float64(bags.values[entry]), table[bags.columns[entry]])
    return sums


@kernel
def apply_dense_layer(inputs: Floats, matrix: Floats, bias: Floats, min_value: float) -> Floats:
    """Return `maximum(inputs @ matrix.T + bias, min_value)`."""
    outputs = np.zeros((len(inputs), len(bias)), np.float32)
    for row in range(len(inputs)):
        _add_scaled(outputs[row], 1.0, _apply_linear(matrix, inputs[row], bias, min_value))
    return outputs
