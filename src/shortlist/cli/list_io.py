"""Input and output of the commands that produce recommendation lists.

This module loads numerical libraries, so import it only inside a command function.
"""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from shortlist.cli.output import escape_control_characters, print_stderr, print_stdout
from shortlist.errors import ShortlistError
from shortlist.ingestion.options import DataOptions
from shortlist.io.tables import read_table
from shortlist.io.writers import encode_csv, write_frames
from shortlist.recommender.batch import add_explanation_column, build_result_frame
from shortlist.recommender.model import Recommendations, Recommender, load
from shortlist.reports.text_table import format_table
from shortlist.settings import validate_settings

MAX_ALIGNED_ROWS = 200


def load_model(directory: Path, catalog: str | None, threads: int | None = None) -> Recommender:
    """Load the model in `directory`, and apply the item updates in the table `catalog`, if any.

    `threads` is the thread count. None means all available CPUs.
    """
    model = load(directory, threads=threads)
    return model.with_catalog(catalog) if catalog else model


def read_user_ids(source: str, encoding: str | None, model: Recommender) -> list[str]:
    """Read the user ids in the table `source`, and warn about ids that `model` does not know.

    `encoding` is the text encoding. None means UTF-8.
    """
    options = validate_settings(DataOptions, {"encoding": encoding})
    table = read_table(source, "users", options.encoding)
    column = table.parse_id_column("user_id")
    if column.null_count():
        print_stderr(f"{table.name}: skipped {column.null_count():,} rows with no user_id")
    user_ids = column.drop_nulls().to_list()
    if unknown := [user_id for user_id in user_ids if user_id not in model.pipeline.schema.users]:
        print_stderr(
            f"{len(unknown):,} users, such as {unknown[0]!r}, are unknown and treated as new"
        )
    return user_ids


def report_unknown_items(item_ids: list[str]) -> None:
    """Warn that `item_ids`, if there are any, were skipped."""
    if item_ids:
        print_stderr(f"Skipped unknown items: {', '.join(map(repr, dict.fromkeys(item_ids)))}")


def build_list_frame(
    items: Recommendations, model: Recommender, user_id: str | None = None
) -> pl.DataFrame:
    """Convert the `items` that `model` recommended to a result frame.

    `user_id` fills the column of that name, and is None for a list that has no user.
    """
    vocabulary = model.pipeline.schema.items
    item_idx = vocabulary.get_indexes(item.item_id for item in items)[None]
    scores = np.array([[item.score for item in items]], np.float32)
    frame = build_result_frame(pl.Series([user_id], dtype=pl.String), item_idx, scores, vocabulary)
    explanations = [item.why for item in items if item.why]
    return add_explanation_column(frame, explanations) if explanations else frame


def add_titles(frames: Iterable[pl.DataFrame], model: Recommender) -> Iterator[pl.DataFrame]:
    """Add the column `title` to each of `frames`, if the catalog of `model` has titles."""
    titles = pl.Series("title", model.pipeline.catalog.titles, pl.String)
    for frame in frames:
        item_idx = model.pipeline.schema.items.get_indexes(frame["item_id"])
        yield frame.with_columns(titles[item_idx]) if titles.count() else frame


def convert_to_kaggle_format(
    frames: Iterable[pl.DataFrame], user_ids: list[str]
) -> Iterator[pl.DataFrame]:
    """Convert `frames` to `customer_id,prediction`, with a row for every one of `user_ids`."""
    remaining_users = dict.fromkeys(user_ids)
    for frame in frames:
        if len(invalid_ids := frame["item_id"].filter(frame["item_id"].str.contains(r"\s"))):
            raise ShortlistError(
                f"the item id {invalid_ids[0]!r:.60} has a space, which separates ids in Kaggle's "
                "format: omit --format"
            )
        rows = frame.group_by(customer_id="user_id", maintain_order=True).agg(
            prediction=pl.col("item_id").str.join(" ")
        )
        for user_id in rows["customer_id"]:
            del remaining_users[user_id]
        yield rows
    columns = {"customer_id": list(remaining_users), "prediction": None}
    yield pl.DataFrame(columns, dict.fromkeys(columns, pl.String))


def write_lists(frames: Iterable[pl.DataFrame], output_file: Path | None) -> None:
    """Write `frames` to `output_file`, or to stdout if `output_file` is None.

    Stdout receives CSV, except that a terminal receives an aligned table if there are at most
    `MAX_ALIGNED_ROWS` rows.
    """
    if output_file:
        print_stderr(f"Wrote {write_frames(frames, output_file):,} rows to {output_file}")
    elif not sys.stdout.isatty():
        sys.stdout.flush()
        sys.stdout.buffer.writelines(encode_csv(frames))
        sys.stdout.buffer.flush()
    else:
        frames, buffered = iter(frames), []
        for frame in frames:
            buffered.append(frame)
            if sum(map(len, buffered)) > MAX_ALIGNED_ROWS:
                for chunk in encode_csv(chain(buffered, frames)):
                    print_stdout(chunk.decode(), end="")
                return
        print_table(pl.concat(buffered))


def write_single_list(
    items: Recommendations,
    model: Recommender,
    fallback_note: str,
    titles: bool | None,
    user_id: str | None = None,
    output_file: Path | None = None,
) -> None:
    """Write the `items` that `model` recommended to `output_file`, or to stdout if it is None.

    `user_id` is None for a list that has no user. `fallback_note` is printed to stderr if the list
    is a fallback. `titles` is whether to add the title column; None adds it only on stdout.
    """
    report_unknown_items(items.unknown_items)
    if items.fallback:
        print_stderr(fallback_note)
    frame = build_list_frame(items, model, user_id)
    frames = [frame if output_file or user_id is not None else frame.drop("user_id")]
    has_titles = not output_file if titles is None else titles
    write_lists(add_titles(frames, model) if has_titles else frames, output_file)


def print_table(frame: pl.DataFrame) -> None:
    """Print `frame` with aligned columns."""
    rows = (map(_format_cell, row) for row in frame.rows())
    print_stdout(format_table(frame.columns, rows), end="")


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return "" if value is None else escape_control_characters(str(value))
