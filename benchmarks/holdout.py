"""Command-line options and the test split that the benchmarks on one log share."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from shortlist.ingestion.reader import read_log
from shortlist.kernels.arrays import Doubles
from shortlist.metrics.uncertainty import bootstrap_paired_lifts
from shortlist.pipeline.config import Config, load_config
from shortlist.splitting.backtests import EvaluationProtocol, Split, create_test_splits

# The events, items and users: as Parquet files, or as in Kaggle's H&M competition.
FILE_LAYOUTS = (
    ("events.parquet", "items.parquet", "users.parquet"),
    ("transactions_train.csv", "articles.csv", "customers.csv"),
)


def create_parser(description: str | None) -> ArgumentParser:
    """Create a parser of the log directory and the split options, with `description` as help."""
    parser = ArgumentParser(description=description)
    parser.add_argument("directory", type=Path, help=" or ".join(map(", ".join, FILE_LAYOUTS)))
    parser.add_argument("--horizon", default="7d")
    parser.add_argument("--repeats", default="allow")
    parser.add_argument("--min-rating", type=float, help="0 gives the published protocols")
    parser.add_argument("--ties", default="file")
    parser.add_argument("--dev", action="store_true", help="test on the period before the last")
    return parser


def create_config(arguments: Namespace, preset: str, overrides: Any = None) -> Config:
    """Return `preset` with the task options in `arguments` and the config mapping `overrides`."""
    options = {name: getattr(arguments, name) for name in ("horizon", "repeats", "min_rating")}
    return load_config(overrides, preset=preset, **options)


def find_tables(directory: Path) -> list[Path | None]:
    """Return the events, items and users files in `directory`, with None for a missing one."""
    for names in FILE_LAYOUTS:
        paths = [path if (path := directory / name).exists() else None for name in names]
        if paths[0]:
            return paths
    raise SystemExit(f"{directory} has neither events.parquet nor transactions_train.csv")


def load_split(arguments: Namespace) -> Split:
    """Read the log that `arguments` name, and hold out its last period."""
    options = create_config(arguments, "fast").data.model_copy(update={"ties": arguments.ties})
    events, items, users = find_tables(arguments.directory)
    log = read_log(events, items, users, options).log
    for _ in range(2 if arguments.dev else 1):
        (split,) = create_test_splits(log, EvaluationProtocol(), options)
        log = split.train_log
    return split


def format_lift(scores: Doubles, baseline_scores: Doubles) -> str:
    """Format the lift of per-user `scores` over `baseline_scores`, with its 95% interval."""
    return str(bootstrap_paired_lifts(scores[None], baseline_scores[None])[0] or "too few hits")
