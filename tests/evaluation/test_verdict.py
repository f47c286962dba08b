"""The verdict and its caveats on synthetic logs with no signal or few users."""

import pytest

import shortlist
from tests.support.evaluation import FAST_EVALUATION_OPTIONS
from tests.support.logs import make_random_log


@pytest.mark.slow
def test_a_random_log_gives_no_positive_verdict():
    results = shortlist.evaluate(make_random_log(), **FAST_EVALUATION_OPTIONS).results
    assert "outperforms" not in results.verdict


@pytest.mark.slow
def test_too_few_users_give_no_verdict_interval_or_tuning(tmp_path):
    options = FAST_EVALUATION_OPTIONS | {"horizon": "7d"}
    evaluation = shortlist.evaluate(make_random_log(20, 40, 1000), **options)
    results = evaluation.results
    assert results.verdict.startswith("Too few users")
    assert not any(system.model_lift for system in results.systems.values())
    assert results.fits[0].baselines == {}
    evaluation.save(tmp_path)
    assert "Too few users" in (tmp_path / "report.html").read_text()


def test_a_fallback_to_a_single_source_produces_a_caveat():
    options = FAST_EVALUATION_OPTIONS | {"horizon": 1}
    results = shortlist.evaluate(make_random_log(9, 12, 60), **options).results
    assert results.fits[0].shipped in results.cautions[0]
