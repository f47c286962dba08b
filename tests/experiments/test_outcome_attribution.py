"""Which events count toward an exposed user's metric and covariate."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from shortlist import ShortlistError
from shortlist.experiments.design import Metric
from shortlist.experiments.exposures import aggregate_exposures
from shortlist.experiments.outcomes import parse_outcomes
from shortlist.ingestion.options import DataOptions
from shortlist.io.tables import Table
from shortlist.state.exposure_log import EXPOSURE_SCHEMA

FIRST_EXPOSURE_TIME = datetime(2024, 3, 10, 12, 0, 0, 400_000)
EXPOSURES = [(3, "b"), (0, "a"), (1, "c"), (2, "c")]  # (days since first exposure, item id)
EVENTS = pl.DataFrame(
    [
        ("u", item_id, FIRST_EXPOSURE_TIME + timedelta(hours=hours), *details)
        for item_id, hours, *details in [
            ("a", -30, "buy", 1, 1),  # before the experiment
            ("a", 0, "Buy", 2, 3),  # at the time of the exposure
            ("b", 1, "buy", 4, 1),  # before the item's exposure
            ("a", 2, "view", None, 1),
            ("a", 50, "buy", 8, 1),  # after the attribution window
            ("a", 51, "buy", 8, -1),  # a returned purchase
            ("b", 73, "buy", 16, 1),
            ("b", 200, "buy", 32, 1),  # after the experiment
        ]
    ],
    ["user_id", "item_id", "timestamp", "type", "price", "quantity"],
    orient="row",
)


@pytest.fixture(autouse=True)
def _merge_after_every_batch(monkeypatch):
    monkeypatch.setattr("shortlist.experiments.exposures.MAX_UNMERGED_ROWS", 0)


def compute_metric_and_covariate(event_table, **metric_options):
    start_time = FIRST_EXPOSURE_TIME.replace(tzinfo=UTC).timestamp()
    rows = [(start_time + day * 86_400, "u", "b", "m", [item_id], 1) for day, item_id in EXPOSURES]
    batches = (pl.DataFrame([row], EXPOSURE_SCHEMA, orient="row") for row in rows)
    metric = Metric(name="m", **metric_options)
    outcomes = parse_outcomes(Table(event_table, "events"), metric, DataOptions())
    values = aggregate_exposures(batches, outcomes, metric).metrics["m"]
    return np.r_[values.numerator, values.covariate.numerator].tolist()


def test_all_positive_events_count_by_default():
    assert compute_metric_and_covariate(EVENTS) == [5, 1]


@pytest.mark.parametrize("event_types", [(), "buy"])
def test_revenue_is_price_times_quantity(event_types):
    assert compute_metric_and_covariate(EVENTS, events=event_types, measure="revenue") == [34, 1]


def test_the_measure_any_is_binary():
    assert compute_metric_and_covariate(EVENTS, measure="any")[0] == 1


def test_events_with_the_same_event_id_count_once():
    assert compute_metric_and_covariate(EVENTS.with_columns(event_id="item_id")) == [1, 1]


@pytest.mark.parametrize("resolution", ["1us", "1s", "1d"])
def test_from_list_counts_recently_exposed_items_at_any_time_resolution(resolution):
    events = EVENTS.with_columns(pl.col("timestamp").dt.truncate(resolution))
    assert compute_metric_and_covariate(events, events="buy", from_list=True) == [2, 1]


def test_an_absent_event_type_is_an_error():
    with pytest.raises(ShortlistError, match="no event has the type play"):
        compute_metric_and_covariate(EVENTS, events="play")
