"""The counting sort."""

import numpy as np
from hypothesis import given
from numpy.testing import assert_array_equal

from shortlist.kernels.counting_sort import sort_by_key
from tests.support.random_arrays import ITEM_COUNT, random_generators


@given(random_generators)
def test_sort_by_key_equals_a_stable_argsort(rng):
    keys = rng.integers(ITEM_COUNT, size=40).astype(np.int32)
    offsets, order = sort_by_key(keys, ITEM_COUNT)
    assert_array_equal(order, np.argsort(keys, kind="stable"))
    assert_array_equal(np.diff(offsets), np.bincount(keys, minlength=ITEM_COUNT))
