"""`fit(like=...)` rejects lost data or a worse model, and accepts normal changes in an export."""

from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import shortlist
from shortlist import ShortlistError
from shortlist.data.synthetic import Shop
from tests.support.logs import FAST_FIT_OPTIONS

pytestmark = pytest.mark.slow

ROW, TIME = pl.int_range(pl.len()), pl.col("timestamp")


@pytest.fixture(scope="module")
def export(shop):
    events = shop.events.sort("timestamp").with_columns(
        type=pl.when(ROW % 3 == 0).then(pl.lit("view")).otherwise(pl.lit("purchase"))
    )
    return Shop(events, shop.items.with_columns(available=ROW % 4 > 0), shop.users)


@pytest.fixture(scope="module")
def earlier_cutoff(export):
    return export.events["timestamp"].max() - timedelta(days=7)


@pytest.fixture(scope="module")
def earlier_model(export, earlier_cutoff):
    events = export.events.filter(earlier_cutoff > TIME)
    return shortlist.fit(events, *export[1:], horizon="28d", **FAST_FIT_OPTIONS)


@pytest.fixture
def refit(monkeypatch, export, earlier_model):
    """Run the guards of `fit`. Training is stubbed out, and returns `result`."""

    def refit(like=earlier_model, result=earlier_model, force=False, **tables):
        fitted = SimpleNamespace(model=result)
        monkeypatch.setattr("shortlist.training.fit.fit_log", lambda *_: fitted)
        return shortlist.fit(*export._replace(**tables), like=like, force=force, progress=False)

    return refit


def replace_validation(model, **fields):
    validation = replace(model.summary.validation, **fields)
    return replace(model, summary=replace(model.summary, validation=validation))


SIDE_TABLE_LOSSES = {
    "10% of the rows": lambda table: table.head(table.height // 10),
    "70% of the rows": lambda table: table.head(table.height * 7 // 10),
    "one column dropped": lambda table: table.drop(table.columns[1]),
    "one column blank": lambda table: table.with_columns(pl.lit(None).alias(table.columns[1])),
    "most ids changed": lambda table: table.with_columns(
        pl.nth(0) + pl.when(ROW % 10 > 0).then(pl.lit("x")).otherwise(pl.lit(""))
    ),
    "no table": lambda table: None,
}


@pytest.mark.parametrize("loss", SIDE_TABLE_LOSSES)
@pytest.mark.parametrize("role", ["item", "user"])
def test_a_side_table_that_lost_data_is_rejected(refit, export, role, loss):
    table = SIDE_TABLE_LOSSES[loss](getattr(export, f"{role}s"))
    with pytest.raises(ShortlistError, match=f"had an? {role} table"):
        refit(**{f"{role}s": table})


def test_an_item_table_of_only_ids_and_titles_is_rejected(refit, export):
    with pytest.raises(ShortlistError, match="missing or blank"):
        refit(items=export.items.select("item_id", "title"))


@pytest.mark.parametrize("blank_columns", [{}, {"available": None}])
def test_an_item_table_that_lost_its_availability_is_rejected(refit, export, blank_columns):
    with pytest.raises(ShortlistError, match="no 'available' value"):
        refit(items=export.items.drop("available").with_columns(**blank_columns))


@pytest.mark.parametrize("share", [0.55, 0.8])
def test_a_newest_first_export_that_was_truncated_is_rejected(refit, export, share):
    with pytest.raises(ShortlistError, match="looks truncated"):
        refit(events=export.events.reverse().head(int(share * export.events.height)))


def test_a_log_that_lost_a_rare_event_type_is_rejected(refit, export, earlier_model):
    events = earlier_model.events
    type_idx = np.where(np.arange(len(events.time)) % 100 == 0, np.uint8(2), events.type_idx)
    schema = replace(earlier_model.pipeline.schema, event_types=["purchase", "view", "wishlist"])
    pipeline = replace(earlier_model.pipeline, schema=schema)
    like = replace(earlier_model, pipeline=pipeline, events=events._replace(type_idx=type_idx))
    with pytest.raises(ShortlistError, match="has 0 'wishlist' events"):
        refit(like=like)


def test_a_log_whose_new_events_lack_the_target_type_is_rejected(refit, export, earlier_cutoff):
    event_type = pl.when(earlier_cutoff > TIME).then("type").otherwise(pl.lit("view"))
    with pytest.raises(ShortlistError, match="new events has the type 'purchase'"):
        refit(events=export.events.with_columns(type=event_type))


def test_a_log_that_lost_its_type_column_is_rejected(refit, export):
    with pytest.raises(ShortlistError, match="had a type column"):
        refit(events=export.events.drop("type"))


def test_force_skips_the_guards(refit, export, earlier_model):
    assert (
        refit(events=export.events.tail(5000), items=None, users=None, force=True).name
        == earlier_model.name
    )


def test_a_rolling_window_of_constant_length_is_accepted(refit, export, earlier_model):
    shifted = export.events.with_columns(TIME + timedelta(days=180))
    start = export.events["timestamp"].min() + timedelta(days=90)
    events = pl.concat([export.events, shifted])
    assert (
        refit(events=events.filter(TIME.is_between(start, start + timedelta(173)))).name
        == earlier_model.name
    )


def test_normal_catalog_turnover_is_accepted(refit, export, earlier_model):
    item_ids = pl.when(ROW % 7 == 0).then(pl.lit("new-")).otherwise(pl.lit("")) + pl.col("item_id")
    assert refit(items=export.items.with_columns(item_id=item_ids)).name == earlier_model.name


def test_making_every_item_available_is_accepted(refit, export, earlier_model):
    assert refit(items=export.items.with_columns(available=True)).name == earlier_model.name


def test_a_contact_column_that_the_earlier_model_used_is_not_a_loss(refit, export, earlier_model):
    schema = earlier_model.pipeline.schema
    attributes = [*schema.user_attributes, replace(schema.user_attributes[0], name="surname")]
    pipeline = replace(earlier_model.pipeline, schema=replace(schema, user_attributes=attributes))
    users = export.users.with_columns(surname="user_id")
    assert (
        refit(like=replace(earlier_model, pipeline=pipeline), users=users).name
        == earlier_model.name
    )


def test_a_clean_log_is_accepted_after_a_model_with_an_outlier_cutoff(refit, earlier_model):
    events, snapshot = earlier_model.events, earlier_model.pipeline.snapshot
    times = events.time.copy()
    times[-1] = cutoff = snapshot.cutoff + 50 * 86_400
    pipeline = replace(earlier_model.pipeline, snapshot=snapshot._replace(cutoff=cutoff))
    like = replace(earlier_model, pipeline=pipeline, events=events._replace(time=times))
    assert refit(like=like).name == earlier_model.name


def test_an_earlier_score_from_one_user_is_not_compared(refit, earlier_model):
    like = replace_validation(earlier_model, user_count=1, selected_ndcg=1.0, standard_error=0.0)
    assert refit(like=like).name == earlier_model.name


def test_a_new_score_from_few_users_is_not_compared(refit, earlier_model):
    result = replace_validation(earlier_model, user_count=25, selected_ndcg=0.0, standard_error=0.0)
    assert (
        refit(like=replace_validation(earlier_model, user_count=35), result=result).summary
        == result.summary
    )


def test_losing_nearly_all_validation_users_is_rejected(refit, earlier_model):
    with pytest.raises(ShortlistError, match="fewer than 30 users to validate on"):
        refit(
            like=replace_validation(earlier_model, user_count=200),
            result=replace_validation(earlier_model, user_count=2),
        )
