"""The ranker's MLPs: kernels match a NumPy reference, and gradients match finite differences."""

from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from shortlist.kernels.mlp import (
    QUANTIZATION_STEP,
    InputEncoding,
    MlpEnsemble,
    quantize_inputs,
    score_mlps,
)
from shortlist.pipeline.config import MlpSettings
from shortlist.runtime.resources import limit_threads
from shortlist.training.examples import Examples
from shortlist.training.mlp import LOSS_EXPONENT, compute_gradients, extend_ensemble, train_mlps

SEEDS = st.integers(0, 2**32)


def encode_with_numpy(encoding, features):
    values = features[encoding.features].T.astype(np.float64)
    fraction, exponent = np.frexp(1 + np.abs(values.clip(-1e30, 1e30)) * encoding.scale)
    logarithms = np.copysign(exponent + 2 * fraction - 2, values)
    standardized = ((logarithms - encoding.mean) * encoding.inverse_std).clip(-5, 5)
    return np.hstack(
        [np.nan_to_num(standardized), np.isnan(features[encoding.missing_indicators].T)]
    )


def score_with_numpy(first, second, output, inputs):
    hidden = np.maximum(inputs @ first[:-1] + first[-1], 0)
    return np.maximum(hidden @ second[:-1] + second[-1], 0) @ output


@given(SEEDS, st.integers(0, 100))
def test_kernels_match_numpy_for_a_batch_and_for_a_single_row(seed, row_count):
    rng = np.random.default_rng(seed)
    features = (rng.normal(size=(6, row_count)) * 10.0 ** rng.integers(-6, 9, (6, 1))).astype("f4")
    is_special = rng.random(features.shape) < 0.2
    features[is_special] = rng.choice([np.nan, np.inf, -np.inf, 0], is_special.sum())
    scale, mean, inverse_std = 0.1 + rng.random((3, 4), np.float32)
    encoding = InputEncoding(np.int32([5, 0, 2, 3]), scale, mean, inverse_std, np.int32([2]))
    layers = [rng.normal(size=shape).astype("f4") for shape in ((2, 6, 16), (2, 17, 8), (2, 8))]
    ensemble, inputs = MlpEnsemble(encoding, *layers), encode_with_numpy(encoding, features)
    scores = score_mlps(ensemble, features)
    expected = sum(score_with_numpy(*member, inputs) for member in zip(*layers, strict=True))
    assert_allclose(scores, expected, rtol=1e-3, atol=1e-3)
    assert_array_equal(score_mlps(ensemble, features[:, -1:].copy()), scores[-1:])
    quantize_inputs(encoding, features, quantized := np.empty(inputs.shape, np.int8))
    assert_allclose(quantized * QUANTIZATION_STEP, inputs, atol=0.51 * QUANTIZATION_STEP)


@given(SEEDS)
def test_gradients_match_finite_differences_of_the_loss(seed):
    rng, offsets = np.random.default_rng(seed), np.array([0, 1, 6, 15])
    quantized, labels = rng.integers(-40, 40, (15, 3), dtype=np.int8), rng.random(15) < 0.3
    labels[offsets[:-1]] = True
    layers = [rng.normal(size=shape) / 2 for shape in ((4, 8), (9, 8), (8,))]

    def compute_loss(layers):
        odds, total = np.exp(score_with_numpy(*layers, quantized * float(QUANTIZATION_STEP))), 0
        for start, end in pairwise(offsets):
            group_odds, is_target = odds[start:end], labels[start:end]
            probabilities = group_odds[is_target] / (
                group_odds[is_target] + group_odds[~is_target].sum()
            )
            total -= (probabilities**LOSS_EXPONENT).sum() / LOSS_EXPONENT / is_target.sum() ** 0.5
        return total

    deltas = [1e-7 * rng.normal(size=layer.shape) for layer in layers]
    gradients = compute_gradients(layers, quantized, labels, offsets)
    perturbed = [layer + delta for layer, delta in zip(layers, deltas, strict=True)]
    actual = compute_loss(perturbed) - compute_loss(layers)
    expected = sum(
        (gradient * delta).sum() for gradient, delta in zip(gradients, deltas, strict=True)
    )
    assert_allclose(actual, expected, rtol=1e-2, atol=1e-11)


def test_a_planted_ratio_is_learned_identically_with_any_thread_count():
    rng = np.random.default_rng(0)
    values = np.exp(rng.normal(size=(2, 2000, 10))) * [[[1e-6]], [[1e9]]]
    target_idx = (values[0] / values[1]).argmax(axis=1)
    features = np.vstack([values.reshape(2, -1), np.full((2, 20_000), [[np.nan], [3]])]).astype(
        "f4"
    )
    chunks = [
        Examples(features, (np.arange(10) == target_idx[:, None]).ravel(), np.full(2000, 10), None)
    ]
    settings, scores = MlpSettings(members=2), []
    for thread_count in (1, 2):
        with limit_threads(thread_count):
            ensemble = train_mlps(chunks, np.arange(4, dtype=np.int32), settings, 0)
            scores.append(score_mlps(extend_ensemble(ensemble, chunks, settings, 0), features))
    assert np.mean(scores[0].reshape(2000, 10).argmax(axis=1) == target_idx) > 0.9
    assert_array_equal(*scores)
