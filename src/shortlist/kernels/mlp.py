"""Scores candidates with an ensemble of small MLPs, each with two hidden layers."""

from typing import NamedTuple

import numpy as np

from shortlist.kernels.arrays import Floats, Ints, QuantizedValues
from shortlist.kernels.jit import kernel
from shortlist.kernels.simd import MLP_BLOCK_ROWS, apply_relu_layer

# The bound on an input's magnitude. Saved weights assume it, so a change needs a new model format.
MAX_Z_SCORE = np.float32(5)
QUANTIZATION_STEP = np.float32(MAX_Z_SCORE / 127)  # of an input that is stored as int8

_ONE_AS_BITS, _MANTISSA_STEP = np.int32(127 << 23), np.float32(2.0**-23)


class InputEncoding(NamedTuple):
    """An input is a feature on a logarithmic scale, standardized, and zero where it is missing.

    Each feature in `missing_indicators` adds an input that is 1 where the feature is missing.
    """

    features: Ints
    scale: Floats  # the reciprocal of the magnitude above which the encoding is logarithmic
    mean: Floats
    inverse_std: Floats
    missing_indicators: Ints


class MlpEnsemble(NamedTuple):
    """A hidden layer has shape (member_count, input_count + 1, unit_count), with the bias last."""

    encoding: InputEncoding
    first_layer: Floats
    second_layer: Floats
    output_layer: Floats  # (member_count, unit_count)


@kernel
def _encode_block(
    encoding: InputEncoding, features: Floats, start: int, size: int, inputs: Floats
) -> None:
    for index, feature in enumerate(encoding.features):
        values, scale = features[feature, start : start + size], encoding.scale[index]
        mean, inverse_std = encoding.mean[index], encoding.inverse_std[index]
        for row in range(size):
            value = values[row]
            # A float's bits are a piecewise linear approximation of its base-2 logarithm.
            bits = np.float32(abs(value) * scale + np.float32(1)).view(np.int32)
            log = np.copysign(np.float32(np.int32(bits - _ONE_AS_BITS)) * _MANTISSA_STEP, value)
            z_score = min(max((log - mean) * inverse_std, -MAX_Z_SCORE), MAX_Z_SCORE)
            inputs[index, row] = np.float32(0) if np.isnan(value) else z_score
    for index, feature in enumerate(encoding.missing_indicators):
        values = features[feature, start : start + size]
        for row in range(size):
            inputs[len(encoding.features) + index, row] = np.isnan(values[row])


@kernel
def quantize_inputs(encoding: InputEncoding, features: Floats, out: QuantizedValues) -> None:
    """Write `features`, transformed by `encoding`, to `out` in multiples of `QUANTIZATION_STEP`.

    `features` has shape (feature_count, row_count), and `out` (row_count, input_count).
    """
    inputs = np.zeros((out.shape[1], MLP_BLOCK_ROWS), np.float32)
    inverse_step = np.float32(1) / QUANTIZATION_STEP
    for start in range(0, len(out), MLP_BLOCK_ROWS):
        size = min(MLP_BLOCK_ROWS, len(out) - start)
        _encode_block(encoding, features, start, size, inputs)
        for row in range(size):
            for index in range(len(inputs)):
                out[start + row, index] = np.rint(inputs[index, row] * inverse_step)


@kernel
def score_mlps(mlps: MlpEnsemble, features: Floats) -> Floats:
    """Return the score of `mlps` for each row. `features` has shape (feature_count, row_count)."""
    encoding, first_layer, second_layer, output_layer = mlps
    scores = np.zeros(features.shape[1], np.float32)
    inputs = np.zeros((first_layer.shape[1] - 1, MLP_BLOCK_ROWS), np.float32)
    first_activations = np.empty((first_layer.shape[2], MLP_BLOCK_ROWS), np.float32)
    second_activations = np.empty((second_layer.shape[2], MLP_BLOCK_ROWS), np.float32)
    for start in range(0, len(scores), MLP_BLOCK_ROWS):
        block_scores = scores[start : start + MLP_BLOCK_ROWS]
        _encode_block(encoding, features, start, len(block_scores), inputs)
        for member, weights in enumerate(output_layer):
            apply_relu_layer(first_layer[member], inputs, first_activations)
            apply_relu_layer(second_layer[member], first_activations, second_activations)
            for unit, weight in enumerate(weights):
                for row in range(len(block_scores)):
                    block_scores[row] += weight * second_activations[unit, row]
    return scores
