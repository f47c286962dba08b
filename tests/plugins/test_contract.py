"""Every built-in source and feature satisfies the contract, with zero tolerance."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

from shortlist.components import Source
from shortlist.plugins.contract import FEATURE_RULES, SOURCE_RULES, ComponentHarness
from shortlist.sources.tower import Tower
from tests.support.logs import BUILT_IN_KINDS

RULE_CASES = [
    pytest.param(
        component_class,
        check,
        id=f"{kind}-{rule}",
        marks=[pytest.mark.slow] if issubclass(component_class, Tower) else [],
    )
    for kind, component_class in BUILT_IN_KINDS.items()
    for rule, check in (
        SOURCE_RULES if issubclass(component_class, Source) else FEATURE_RULES
    ).items()
]
# A tower is excluded, since a fit with one more item starts from other random weights.
NON_TOWER_CLASSES = [cls for cls in BUILT_IN_KINDS.values() if not issubclass(cls, Tower)]


@pytest.fixture(scope="module")
def get_harness(detailed_log):
    return cache(lambda component_class: ComponentHarness(component_class(), detailed_log, 0))


@pytest.mark.parametrize(("component_class", "check"), RULE_CASES)
def test_a_built_in_component_passes_each_rule(component_class, check, get_harness, detailed_log):
    if detailed_log.schema.task.horizon.is_global_time_split:
        assert component_class().applies(detailed_log.schema)
    check(get_harness(component_class))


@pytest.mark.parametrize("component_class", NON_TOWER_CLASSES)
def test_restock_approximates_a_refit_for_an_added_item(component_class, get_harness):
    harness = get_harness(component_class)
    extended = harness.with_added_item()
    state = harness.component.restock(harness.state, harness.log.schema, extended.log.schema)
    actual, expected = extended.compute_values(state)[..., -1], extended.values[..., -1]
    is_known = ~np.isnan(actual)
    assert_allclose(actual[is_known], expected[is_known], rtol=0.3, atol=0.02)
