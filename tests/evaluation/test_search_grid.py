"""The search grid on which baselines are tuned."""

from hypothesis import given
from hypothesis import strategies as st

from shortlist.evaluation.baselines import search_grid


@given(st.integers(0, 30), st.integers(0, 30))
def test_the_grid_expands_until_it_contains_the_optimum(initial_value, optimum):
    result = search_grid("x", range(31), initial_value, lambda value: -abs(value - optimum))
    assert result.value == optimum
    assert optimum in (0, 30) or result.grid[0] < optimum < result.grid[-1]
