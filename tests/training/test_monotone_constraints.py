"""Monotone constraints follow the kind of a feature, not its name."""

import shortlist
from shortlist.training.gbdt import compute_monotone_constraints
from tests.support.logs import FAST_FIT_OPTIONS


def test_a_renamed_feature_keeps_its_monotone_constraints(model, shop):
    features = {"momentum": {"enabled": False}, "sales": {"kind": "momentum"}}
    options = FAST_FIT_OPTIONS | {"config": FAST_FIT_OPTIONS["config"] | {"features": features}}
    renamed = shortlist.fit(*shop, horizon="14d", **options)
    actual = compute_monotone_constraints(renamed.pipeline, renamed.ranker)
    assert actual[renamed.ranker.input_columns.index("sales.share_6")] == 1
    assert sum(actual) == sum(compute_monotone_constraints(model.pipeline, model.ranker))
