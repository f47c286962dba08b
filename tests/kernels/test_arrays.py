"""Helpers for ragged arrays."""

import numpy as np
from hypothesis import given
from numpy.testing import assert_array_equal

from shortlist.kernels.arrays import expand_ranges
from tests.support.random_arrays import random_generators


@given(random_generators)
def test_expand_ranges_concatenates_the_ranges(rng):
    starts = rng.integers(10, size=6)
    ends = starts + rng.integers(4, size=6)
    _, positions = expand_ranges(starts, ends)
    assert_array_equal(positions, np.concatenate([*map(np.arange, starts, ends, strict=True)]))
