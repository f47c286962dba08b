"""Measures top-k accuracy on public logs, through the public Python API.

    python -m benchmarks.accuracy DATA_DIRECTORY [--tasks NAME ...] [--presets NAME ...]

docs/benchmarks.md describes the files in DATA_DIRECTORY. The splits and metrics are computed here,
not by `shortlist.evaluate`, so that they are independent of the code that they measure.
"""

import argparse
import tempfile
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from hashlib import blake2b
from pathlib import Path
from typing import Any, Literal, NamedTuple

import polars as pl

import shortlist
from benchmarks.measurement import build_peer_command, measure_commands, print_header, print_row
from shortlist.recommender.request import Request

PAIR = ["user_id", "item_id"]


class Peer(NamedTuple):
    """A class in peer_systems.py, with the hyperparameters that validation selected."""

    label: str
    system: str
    settings: dict[str, dict[str, float]]  # by class name, including the classes that it builds on


@dataclass(frozen=True)
class Task:
    """A log, its split and its metric. Options that `shortlist evaluate` also has mean the same."""

    label: str
    directory_name: str
    horizon: str
    best_peer: Peer
    ties: Literal["file", "item", "shuffle"] = "file"
    repeats: Literal["allow", "exclude"] = "exclude"
    metric: Literal["NDCG", "MAP"] = "NDCG"
    k: int = 10
    min_rating: float | None = None
    min_history: int = 0
    # Set where the item table was derived from the events, so that a row implies a later event.
    training_items_only: bool = False


class Split(NamedTuple):
    """The training events in time order, and the distinct (user, item) pairs to predict."""

    training_events: pl.DataFrame
    targets: pl.DataFrame

    @property
    def test_users(self) -> pl.Series:
        """The sorted ids of the users who have a target."""
        return self.targets["user_id"].unique().sort()


def _create_ease_peer(ridge: float) -> Peer:
    return Peer("EASE", "Ease", {"Ease": {"ridge": ridge}, "Popular": {"days": 9000}})


def _create_rebuy_peer(popular_days: float) -> Peer:
    settings = {"Rebuy": {"half_life_days": 90.0}, "Popular": {"days": popular_days}}
    return Peer("rebuy", "Rebuy", settings)


def _create_rectools_peer(popular_days: float, neighbor_count: int, ridge: float) -> Peer:
    settings: dict[str, dict[str, float]] = {
        "TwoStage": {"candidate_count": 50},
        "Popular": {"days": popular_days},
        "ItemKnn": {"neighbor_count": neighbor_count},
        "Als": {"factors": 128, "alpha": 40, "ridge": 100},
        "Ease": {"ridge": ridge},
    }
    return Peer("RecTools", "TwoStage", settings)


_create_movielens_task = partial(Task, directory_name="ml-1m", min_rating=0)
_create_retail_task = partial(Task, repeats="allow", metric="MAP", k=12)
TASKS = {
    "ml1m-last5": _create_movielens_task(
        "MovieLens-1M, leave-last-5, ties by item id",
        horizon="5",
        ties="item",
        best_peer=_create_ease_peer(1000),
    ),
    "ml1m-liked": _create_movielens_task(
        "MovieLens-1M, leave-last-5, ties by item id, rated ≥ 4",
        horizon="5",
        ties="item",
        min_rating=4,
        best_peer=_create_ease_peer(4000),
    ),
    "ml1m-shuffled": _create_movielens_task(
        "MovieLens-1M, leave-last-5, ties shuffled",
        horizon="5",
        ties="shuffle",
        best_peer=_create_ease_peer(1000),
    ),
    "ml1m-last1": _create_movielens_task(
        "MovieLens-1M, leave-last-1", horizon="1", best_peer=_create_ease_peer(250)
    ),
    "ml1m-temporal": _create_movielens_task(
        "MovieLens-1M, last 10%, ties by item id",
        horizon="10%",
        ties="item",
        min_history=5,
        best_peer=_create_ease_peer(16_000),
    ),
    "beauty": Task(
        "Amazon Beauty, leave-last-1, ties shuffled",
        "amazon-beauty",
        "1",
        _create_rectools_peer(9000, 1600, 64),
        ties="shuffle",
        training_items_only=True,
    ),
    "online-retail": _create_retail_task(
        "Online Retail, last 14 days",
        "online-retail",
        "14d",
        _create_rebuy_peer(4),
        training_items_only=True,
    ),
    "complete-journey": _create_retail_task(
        "Complete Journey, last 7 days", "grocery", "7d", _create_rebuy_peer(60)
    ),
    "hm": _create_retail_task(
        "H&M (one week), last day", "hm-week", "1d", _create_rectools_peer(4, 100, 4)
    ),
}


def split_events(events: pl.DataFrame, task: Task) -> Split:
    """Split `events` by the horizon of `task`, and select the test events that are targets."""
    tie_breakers = {
        "file": [],
        "item": [pl.col("item_id").cast(pl.Int64)],
        "shuffle": [pl.format("{} {}", *PAIR).map_elements(_hash_text, pl.UInt64)],
    }
    events = events.sort("timestamp", *tie_breakers[task.ties], maintain_order=True)
    is_test = _build_test_filter(task.horizon)
    training_events, test_events = events.remove(is_test), events.filter(is_test)
    if task.min_rating is not None:
        test_events = test_events.filter(pl.col("rating") >= task.min_rating)
    if task.repeats == "exclude":
        test_events = test_events.join(training_events, PAIR, how="anti")
    if task.min_history:
        long_histories = training_events.filter(pl.len().over("user_id") >= task.min_history)
        test_events = test_events.join(long_histories, "user_id", how="semi")
    return Split(training_events, test_events.select(PAIR).unique())


def _hash_text(text: str) -> int:
    """A hash that, unlike Polars', is the same in every version."""
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest())


def _build_test_filter(horizon: str) -> pl.Expr:
    """True for the test rows of a table that is in time order."""
    timestamp = pl.col("timestamp")
    if horizon.isdigit():
        events_from_end = timestamp.cum_count(reverse=True)
        return ((events_from_end <= int(horizon)) & (pl.len() > int(horizon))).over("user_id")
    size = float(horizon[:-1])
    if horizon.endswith("%"):
        return timestamp >= timestamp.get((pl.len() * (1 - size / 100)).cast(pl.Int64))
    return timestamp > timestamp.max() - timedelta(days=size)


def compute_metric(lists: pl.DataFrame, split: Split, task: Task) -> float:
    """Average the metric of `task` over the test users of `split`.

    `lists` has each user's items in rank order. A user with no list scores zero. Duplicates are
    dropped before ranks are assigned, and so are seen items if `task` excludes repeats.
    """
    lists = lists.select(PAIR).unique(maintain_order=True)
    if task.repeats == "exclude":
        lists = lists.join(split.training_events, PAIR, how="anti", maintain_order="left")
    row_number = pl.col("item_id").cum_count().over("user_id")
    hits = (
        lists.with_columns(rank=row_number)
        .filter(pl.col("rank") <= task.k)
        .join(split.targets, PAIR, how="semi", maintain_order="left")
    )
    # Both metrics divide a list's total gain by that of the ideal list.
    ideal_hits = split.targets.with_columns(rank=row_number).filter(pl.col("rank") <= task.k)
    rank = pl.col("rank")
    gain = row_number / rank if task.metric == "MAP" else 1 / (rank + 1).log(2)
    actual, ideal = (
        table.with_columns(gain=gain).group_by("user_id").agg(pl.sum("gain"))
        for table in (hits, ideal_hits)
    )
    gains = actual.join(ideal, "user_id", suffix="_ideal")
    return float((gains["gain"] / gains["gain_ideal"]).sum()) / ideal.height


def recommend_with_shortlist(
    split: Split, task: Task, directory: Path, source: str | None, **fit_options: Any
) -> pl.DataFrame:
    """Fit on `split` with `fit_options` and the side tables in `directory`, and return the lists.

    `task` sets the horizon and the list length. With a `source`, that source alone ranks the items.
    """
    items, users = (
        pl.read_parquet(path) if path.exists() else None
        for path in (directory / "items.parquet", directory / "users.parquet")
    )
    if items is not None and task.training_items_only:
        items = items.join(split.training_events, "item_id", how="semi", maintain_order="left")
    fit_options |= {"horizon": task.horizon, "repeats": task.repeats, "min_rating": task.min_rating}
    model = shortlist.fit(split.training_events, items, users, progress=False, **fit_options)
    if source is None:
        return model.recommend_many(split.test_users, task.k)
    rows = [
        (user_id, item.item_id)
        for user_id in split.test_users
        for item in model.execute(Request(user_id, task.k), scenario=f"source:{source}")
    ]
    return pl.DataFrame(rows, schema=PAIR, orient="row")


def recommend_with_peer(split: Split, task: Task, python: Path) -> pl.DataFrame:
    """Run the best peer of `task` on `split` under the interpreter `python`; return its lists."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        split.training_events.write_parquet(directory / "events.parquet")
        split.test_users.to_frame().write_parquet(directory / "ask.parquet")
        _, system, settings = task.best_peer
        days = int(task.horizon[:-1]) if task.horizon.endswith("d") else None
        job = {"k": task.k, "repeats": task.repeats == "allow", "horizon_days": days}
        job["last_n"] = int(task.horizon) if task.horizon.isdigit() else None
        measure_commands(build_peer_command(python, directory, system, settings, **job))
        return pl.read_parquet(directory / "lists.parquet")


def main() -> None:
    """Print one row for each task, and one column for each system."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--presets", nargs="*", default=["fast", "default"])
    parser.add_argument("--config", help="a TOML file that overrides each preset")
    parser.add_argument("--source", help="rank by this source alone, without the ranker")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--peer-python", type=Path, help="also run the best peer, with this Python")
    parser.add_argument("--markdown", action="store_true", help="print a Markdown table")
    arguments = parser.parse_args()
    options = {"source": arguments.source, "config": arguments.config, "threads": arguments.threads}

    header = ["Task", "Log and test set", "Metric", *(f"`{name}`" for name in arguments.presets)]
    if arguments.peer_python:
        header.append("Best peer")
    print_tab_separated = partial(print, sep="\t", flush=True)
    (print_header if arguments.markdown else print_tab_separated)(*header)
    for name in arguments.tasks:
        task = TASKS[name]
        directory = arguments.data_directory / task.directory_name
        if not (events_path := directory / "events.parquet").exists():
            parser.error(f"task {name} needs {events_path}: see docs/benchmarks.md#data")
        split = split_events(pl.read_parquet(events_path), task)
        cells = [f"`{name}`", task.label, f"{task.metric}@{task.k}"]
        for preset in arguments.presets:
            lists = recommend_with_shortlist(split, task, directory, preset=preset, **options)
            cells.append(f"{compute_metric(lists, split, task):.4f}")
        if arguments.peer_python:
            lists = recommend_with_peer(split, task, arguments.peer_python)
            cells.append(f"{compute_metric(lists, split, task):.4f} ({task.best_peer.label})")
        (print_row if arguments.markdown else print_tab_separated)(*cells)


if __name__ == "__main__":
    main()
