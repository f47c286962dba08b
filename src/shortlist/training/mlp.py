"""Trains the ranker's MLPs, which learn smooth effects much faster than trees do."""

from functools import partial
from math import ceil

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from shortlist.kernels.arrays import (
    Bools,
    Floats,
    Ints,
    Longs,
    compute_offsets,
    expand_ranges,
    row_of_each,
)
from shortlist.kernels.mlp import QUANTIZATION_STEP, InputEncoding, MlpEnsemble, quantize_inputs
from shortlist.pipeline.config import MlpSettings
from shortlist.runtime.resources import map_in_threads
from shortlist.training.examples import Examples, concatenate_labels, count_rows

ENCODING_SAMPLE_ROWS = 20_000
MIN_STEP_COUNT, WARMUP_STEP_COUNT = 600, 20
MIN_BATCH_GROUPS, MAX_BATCH_GROUPS = 8, 32
LOSS_EXPONENT = 0.3  # down-weights targets that rank far below the top k
ADAM_BETA1, ADAM_BETA2 = np.float32(0.9), np.float32(0.999)


def train_mlps(
    chunks: list[Examples], feature_idx: Ints, settings: MlpSettings, seed: int
) -> MlpEnsemble:
    """Train `settings.members` MLPs on the columns `feature_idx` of `chunks`, with `seed`."""
    return _train_ensemble(_fit_encoding(chunks, feature_idx), chunks, settings, [seed, 0])


def extend_ensemble(
    ensemble: MlpEnsemble, chunks: list[Examples], settings: MlpSettings, seed: int
) -> MlpEnsemble:
    """Double `ensemble` with `settings.members` MLPs that are trained on `chunks`, with `seed`."""
    added = _train_ensemble(ensemble.encoding, chunks, settings, [seed, 1])
    first, second, output = map(np.concatenate, zip(ensemble[1:], added[1:], strict=True))
    return MlpEnsemble(ensemble.encoding, first, second, output / np.float32(2))


def _train_ensemble(
    encoding: InputEncoding, chunks: list[Examples], settings: MlpSettings, seeds: list[int]
) -> MlpEnsemble:
    labels, group_sizes = concatenate_labels(chunks)
    input_count = len(encoding.features) + len(encoding.missing_indicators)
    inputs, offsets = np.empty((len(labels), input_count), np.int8), compute_offsets(group_sizes)
    blocks = np.split(inputs, np.cumsum([len(chunk.labels) for chunk in chunks]))

    def encode_chunk(index: int) -> None:
        quantize_inputs(encoding, chunks[index].features, blocks[index])

    list(map_in_threads(encode_chunk, range(len(chunks))))
    rngs = [np.random.default_rng([*seeds, index]) for index in range(settings.members)]
    with threadpool_limits(1, "blas"):  # each member uses one thread
        members = list(map_in_threads(partial(_train_mlp, inputs, labels, offsets, settings), rngs))
    first, second, output = map(np.stack, zip(*members, strict=True))
    return MlpEnsemble(encoding, first, second, output / settings.members)


def _fit_encoding(chunks: list[Examples], feature_idx: Ints) -> InputEncoding:
    stride = max(count_rows(chunks) // ENCODING_SAMPLE_ROWS, 1)
    sample = np.hstack([chunk.features[feature_idx, ::stride] for chunk in chunks])
    scale, mean, inverse_std = np.zeros((3, len(feature_idx)), np.float32)
    for index, column in enumerate(sample):
        values = column[np.isfinite(column)].astype(np.float64)
        if len(values) and values.min() < values.max():
            scale[index] = 1 / max(np.median(abs(values[values != 0])), 1e-20)
            logarithms = np.copysign(np.log2(1 + abs(values) * scale[index]), values)
            mean[index], inverse_std[index] = logarithms.mean(), 1 / (logarithms.std() + 1e-6)
    # Features that are always missing together share one indicator.
    indicators = {
        is_missing.tobytes(): feature
        for is_missing, feature in zip(np.isnan(sample), feature_idx, strict=True)
        if 0.01 < is_missing.mean() < 0.99
    }
    indicator_idx = np.fromiter(indicators.values(), np.int32)
    return InputEncoding(feature_idx, scale, mean, inverse_std, indicator_idx)


def _train_mlp(
    inputs: NDArray[np.int8],
    labels: Bools,
    offsets: Longs,
    settings: MlpSettings,
    rng: np.random.Generator,
) -> list[Floats]:
    """Run AdamW, with a learning rate that warms up and then decays linearly to zero."""
    first_width, second_width = settings.units
    shapes = [(inputs.shape[1] + 1, first_width), (first_width + 1, second_width), (second_width,)]
    layers = [(rng.uniform(-1, 1, shape) / shape[0] ** 0.5).astype(np.float32) for shape in shapes]
    moments = [np.zeros((2, *shape), np.float32) for shape in shapes]
    order = np.concatenate([rng.permutation(len(offsets) - 1) for _ in range(settings.epochs)])
    batch_size = np.clip(len(order) // MIN_STEP_COUNT, MIN_BATCH_GROUPS, MAX_BATCH_GROUPS)
    batches = np.array_split(order, ceil(len(order) / batch_size))
    for step, batch in enumerate(batches, 1):
        batch_offsets, rows = expand_ranges(offsets[batch], offsets[batch + 1])
        gradients = compute_gradients(layers, inputs.take(rows, 0), labels[rows], batch_offsets)
        rate = settings.learning_rate * min(step / WARMUP_STEP_COUNT, 1 - (step - 1) / len(batches))
        bias_correction = (1 - ADAM_BETA2**step) ** 0.5 / (1 - ADAM_BETA1**step)
        for layer, gradient, (mean, mean_square) in zip(layers, gradients, moments, strict=True):
            mean += (1 - ADAM_BETA1) * (gradient - mean)
            mean_square += (1 - ADAM_BETA2) * (gradient * gradient - mean_square)
            layer *= 1 - rate * settings.weight_decay
            layer -= rate * bias_correction * mean / (np.sqrt(mean_square) + 1e-8)
    return layers


def compute_gradients(
    layers: list[Floats], quantized_inputs: NDArray[np.int8], labels: Bools, offsets: Longs
) -> list[Floats]:
    """Return the gradient of the loss for each of `layers`, whose last rows are the biases.

    `quantized_inputs` and `labels` have a row for each candidate, in groups that `offsets` delimit.
    """
    first, second, output = layers
    inputs = quantized_inputs.astype(np.float32)
    first_activations = _apply_relu(inputs @ (QUANTIZATION_STEP * first[:-1]), first[-1])
    second_activations = _apply_relu(first_activations @ second[:-1], second[-1])
    score_gradients = _compute_score_gradients(second_activations @ output, labels, offsets)
    second_deltas = np.outer(score_gradients, output)
    second_deltas *= second_activations > 0
    first_deltas = second_deltas @ second[:-1].T
    first_deltas *= first_activations > 0
    ones = np.ones_like(score_gradients)
    return [
        np.vstack([QUANTIZATION_STEP * (inputs.T @ first_deltas), ones @ first_deltas]),
        np.vstack([first_activations.T @ second_deltas, ones @ second_deltas]),
        score_gradients @ second_activations,
    ]


def _apply_relu(values: Floats, bias: Floats) -> Floats:
    values += bias
    return np.maximum(values, 0, out=values)


def _compute_score_gradients(scores: Floats, labels: Bools, offsets: Longs) -> Floats:
    """Return the gradient of the loss with respect to `scores`.

    A target's loss is -p^LOSS_EXPONENT, where p is its softmax probability against its group's
    negatives. Targets do not compete with each other. A group's weight is the square root of its
    target count.
    """
    starts, group_idx = offsets[:-1], row_of_each(offsets)
    odds = np.exp(np.maximum(scores - np.maximum.reduceat(scores, starts)[group_idx], -30))
    totals = np.add.reduceat(odds * ~labels, starts)[group_idx] + odds
    weights = np.add.reduceat(labels, starts, dtype=np.float32)[group_idx] ** -0.5
    target_weights = labels * weights * (odds / totals) ** LOSS_EXPONENT
    negative_gradients = np.add.reduceat(target_weights / totals, starts)[group_idx] * odds
    return np.where(labels, target_weights * (odds / totals - 1), negative_gradients)
