"""Compares the statistics of the synthetic `hm` log with those of real H&M samples.

    python benchmarks/hm_statistics.py SYNTHETIC_DIRECTORY KAGGLE_DIRECTORY [--week WEEK.parquet]

The Kaggle directory may contain a sample of the customers. `--week` is one week of all customers.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

MAX_SAMPLED_USERS = 20_000


def format_quantiles(values: pl.Series) -> str:
    """Format the 25%, 50%, 90% and 99% quantiles of `values`."""
    return " / ".join(f"{value:.0f}" for value in np.quantile(values, [0.25, 0.5, 0.9, 0.99]))


def compute_user_statistics(events: pl.DataFrame, items: pl.DataFrame) -> dict[str, str]:
    """Describe the activity, baskets and repeats of a sample of the users in `events`.

    `items` maps each item to its product.
    """
    users = events["user_id"].unique().sort().head(MAX_SAMPLED_USERS)
    events = events.filter(pl.col("user_id").is_in(users.implode())).join(items, on="item_id")
    span_days = (pl.col("timestamp").max() - pl.col("timestamp").min()).dt.total_days()
    baskets = events.group_by("user_id", "timestamp").len()
    buyers = events.unique(["user_id", "item_id"], maintain_order=True).group_by("item_id").head(2)
    gaps = buyers.group_by("item_id").agg(span_days, pl.len()).filter(pl.col("len") == 2)

    def format_repeat_share(*columns: str) -> str:
        return f"{1 - events.select('user_id', *columns).n_unique() / events.height:.1%}"

    return {
        "events per user": format_quantiles(events.group_by("user_id").len()["len"]),
        "events per basket": format_quantiles(baskets["len"]),
        "days from a user's first event to the last": format_quantiles(
            events.group_by("user_id").agg(span_days)["timestamp"]
        ),
        "days between an item's first two buyers": format_quantiles(gaps["timestamp"]),
        "items per product": format_quantiles(items.group_by("product_code").len()["len"]),
        "repeats of an item": format_repeat_share("item_id"),
        "repeats of an item within a day": format_repeat_share("item_id", "timestamp"),
        "repeats of a product": format_repeat_share("product_code"),
    }


def compute_last_week_statistics(events: pl.DataFrame) -> dict[str, str]:
    """Describe the size and the popularity skew of the last 7 days of `events`."""
    week = events.filter(pl.col("timestamp") > pl.col("timestamp").max() - pl.duration(days=7))
    sales = np.sort(week["item_id"].value_counts()["count"])[::-1]
    shares = (f"{sales[:count].sum() / sales.sum():.0%}" for count in (100, 1000, 5000))
    return {
        "last week: events": f"{week.height:,}",
        "last week: buyers": f"{week['user_id'].n_unique():,}",
        "last week: items sold": f"{len(sales):,}",
        "last week: share of the top 100 / 1,000 / 5,000": " / ".join(shares),
    }


def main() -> None:
    """Print a Markdown table of the real and the synthetic statistics."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("synthetic", type=Path)
    parser.add_argument("kaggle", type=Path)
    parser.add_argument("--week", type=Path)
    options = parser.parse_args()
    names = {"customer_id": "user_id", "article_id": "item_id", "t_dat": "timestamp"}
    events, items = (
        pl.read_csv(options.kaggle / name, infer_schema=False).rename(names, strict=False)
        for name in ("transactions_train.csv", "articles.csv")
    )
    events = events.with_columns(pl.col("timestamp").str.to_date())
    real_statistics = compute_user_statistics(events, items) | compute_last_week_statistics(
        pl.read_parquet(options.week) if options.week else events
    )

    user_count = events["user_id"].n_unique()
    events, items = (
        pl.read_parquet(options.synthetic / f"{name}.parquet") for name in ("events", "items")
    )
    print(f"{events.height:,} synthetic events by {events['user_id'].n_unique():,} users")
    print(f"{events['item_id'].n_unique():,} of {items.height:,} items have events\n")
    users = events["user_id"].unique().sort().head(user_count).implode()
    statistics = compute_user_statistics(events.filter(pl.col("user_id").is_in(users)), items)
    statistics |= compute_last_week_statistics(events)
    print("| Quantiles are 25 / 50 / 90 / 99% | H&M | Synthetic |\n|---|---|---|")
    for name, real_value in real_statistics.items():
        print(f"| {name} | {real_value} | {statistics[name]} |")


if __name__ == "__main__":
    main()
