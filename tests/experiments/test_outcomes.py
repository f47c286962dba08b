"""Which events count as outcomes, and the resolution of their timestamps."""

import json
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest

from shortlist.experiments.design import Metric, read_experiment
from shortlist.experiments.outcomes import parse_outcomes
from shortlist.ingestion.options import DataOptions
from shortlist.io.tables import Table
from tests.support.workers import post_json


@pytest.mark.parametrize("priced_user_count", [0, 80])
def test_a_posted_event_with_no_price_is_skipped_and_reported(
    create_client, run_cli, priced_user_count
):
    arms = "--arm control=model --arm b=model"
    run_cli(f"ab plan --baseline 5 --sd 9 --mde 0.1 --measure revenue {arms} --out test.toml")
    path = Path("test.toml")
    experiment = read_experiment(path).model_copy(update={"salt": "fixed"})
    path.unlink()
    experiment.save(path)
    user_ids = [f"user-{index}" for index in range(80)]
    events = [{"user_id": user_id, "item_id": "item-1", "price": 5} for user_id in user_ids]
    unpriced_event = {"user_id": "not-enrolled", "item_id": "item-1"}
    with create_client(experiment_file=path, experiment=experiment) as client:
        for user_id in user_ids:
            post_json(client, "recommend", user_id=user_id)
        post_json(client, "events", events=[*events[:priced_user_count], unpriced_event])
    results = json.loads(run_cli("ab analyze state --json").out)
    assert "skipped 1 event with no price" in results["read"]
    assert results["comparisons"][0]["mean"] == (5 if priced_user_count else 0)


@pytest.mark.parametrize(
    ("event_types", "expected"), [((), [1, None, None]), ("dislike", [None, 1, None])]
)
def test_negative_and_impression_types_count_only_if_requested(event_types, expected):
    types = ["play", "dislike", "impression"]
    frame = pl.DataFrame({"user_id": "u", "timestamp": datetime(2024, 1, 1), "type": types})
    metric = Metric(name="m", events=event_types)
    outcomes = parse_outcomes(Table(frame, "events"), metric, DataOptions())
    assert outcomes.events["value"].to_list() == expected


def test_one_user_with_many_events_does_not_determine_the_time_resolution():
    midnight, later = (datetime(2024, 1, 1, 0, 0, second, tzinfo=UTC) for second in (0, 7))
    rows = [("importer", midnight)] * 100 + [(f"user-{index}", later) for index in range(40)]
    table = Table(pl.DataFrame(rows, ["user_id", "timestamp"], orient="row"), "events")
    assert parse_outcomes(table, Metric(name="m"), DataOptions()).time_resolution == 1
