"""Helpers for leakage tests."""

from datetime import timedelta

import polars as pl

from shortlist.ingestion.reader import read_log
from shortlist.pipeline.config import load_config
from shortlist.splitting.label_windows import create_label_windows
from shortlist.training.dataset import fit_pipeline, select_applicable_components


def compute_newest_window(tables, horizon, preset):
    """Fit a pipeline on the events before the newest label window.

    `tables` are the events, items and users, and `horizon` and `preset` are config options. Return
    the pipeline, the truncated log that it was fitted on, and the window.
    """
    config = load_config(preset=preset, horizon=horizon, target="buy", repeats="allow")
    log = read_log(*tables, config.data).log
    window = create_label_windows(log, config.training)[0]
    past = log.truncate(window.history_ends)
    return fit_pipeline(past, select_applicable_components(config, log.schema)), past, window


def aggregate_item_totals(events):
    """Return per-item aggregates of `events`, under names that do not indicate leakage."""
    is_recent = pl.col("timestamp") > pl.col("timestamp").max() - timedelta(days=14)
    totals = (
        events.with_columns(is_recent=is_recent)
        .group_by("item_id")
        .agg(
            a=pl.len(),
            b=pl.col("timestamp").max(),
            c=pl.col("price").sum(),
            d=pl.col("is_recent").sum(),
        )
    )
    return totals.with_columns(
        e=pl.col("a").rank(descending=True),
        f=pl.when(pl.col("a") > pl.col("a").quantile(0.8)).then(pl.lit("x")).otherwise(pl.lit("y")),
        g=(pl.col("b").max() - pl.col("b")).dt.total_hours(),
        h=pl.col("a").rank("ordinal"),
        k=pl.col("b").dt.strftime("%m/%d/%Y"),
        l=pl.col("b").dt.strftime("%d %b %Y"),
        m=pl.format("{} sold", "a"),
        n=pl.when(pl.col("d") > 0).then(pl.lit("shop|active")).otherwise(pl.lit("shop|idle")),
    )
