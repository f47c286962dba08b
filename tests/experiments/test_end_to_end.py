"""A three-arm experiment with simulated users, a real server and a real browser."""

import pytest

from tests.support.browser import open_page
from tests.support.experiment_tables import get_check_statuses, get_decision
from tests.support.programs import CHROMIUM
from tests.support.three_arm_experiment import run_three_arm_experiment

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("three-arms")


@pytest.fixture(scope="module")
def results_by_stage(shop, model_directory, output_directory):
    return run_three_arm_experiment(shop, model_directory, output_directory, user_count=1500)


def test_the_true_lift_is_recovered(results_by_stage):
    results = results_by_stage["lift"]
    assert list(get_check_statuses(results).values()) == ["passed"] * 4
    for comparison in results["comparisons"][:2]:
        assert 0 < comparison["low"] < 0.3 < comparison["high"]
        assert comparison["variance_cut"] > 0.1
    assert {guardrail["finding"] for guardrail in results["comparisons"][2:]} == {"held"}
    assert get_decision(results) == "ship many-source"
    assert results["days"] == 7  # eight sessions, 25 hours apart, span 7 days


def test_a_novelty_effect_is_detected(results_by_stage):
    results = results_by_stage["novelty"]
    assert get_check_statuses(results)["novelty"] == "warning"
    assert "fades" in [trend["change"] for trend in results["novelty"]]
    assert get_decision(results) != "ship many-source"


def test_a_guardrail_breach_is_detected(results_by_stage):
    findings = {
        comparison["arm"]: comparison["finding"]
        for comparison in results_by_stage["guardrail"]["comparisons"]
        if comparison["metric"] == "empty_lists"
    }
    assert findings == {"one-source": "breached", "many-source": "held"}


def test_a_sample_ratio_mismatch_is_detected(results_by_stage):
    results = results_by_stage["sample-ratio"]
    assert results["exit_code"] == 3
    assert get_decision(results) == "withheld"
    assert results["comparisons"] == []


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH")
def test_the_report_starts_with_the_decision_and_renders_offline(
    results_by_stage, output_directory
):
    decision = results_by_stage["lift"]["decision"]
    with open_page(output_directory / "lift" / "report.html") as (page, page_events):
        assert page.inner_text("h1 + .verdict") == f"{decision['headline']} {decision['reason']}"
        widths = page.eval_on_selector_all("img", "images => images.map(img => img.naturalWidth)")
        assert len(widths) == 3
        assert min(widths) > 0
        assert [event for event in page_events if not event.startswith("data:")] == [page.url]
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
