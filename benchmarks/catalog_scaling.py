"""Measures a fit and a request, before and after adding synthetic unsold items to a catalog.

    python -m benchmarks.catalog_scaling DIRECTORY [--preset fast] [--added-count 1000000]

DIRECTORY holds `events.parquet` and `items.parquet`, with the columns `item_id` and `title`. An
added title is a random draw of the real titles' words. Every item gets a synthetic category.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import shortlist
from benchmarks.measurement import (
    SHORTLIST_COMMAND,
    measure_call_ms,
    measure_commands,
    print_header,
    print_row,
)

CATEGORY_COUNT, WORDS_PER_TITLE = 20, 4
REQUEST_COUNT, REQUESTS_PER_TURN = 2000, 50
CONTROLS = {
    "plain": {},
    "`where`": {"where": {"category": ["c0", "c1", "c2", "c3", "c4", "c5", "c6", "c7"]}},
    "`cap`": {"cap": {"category": 1}},
}


def make_item_table(items: pl.DataFrame, added_count: int) -> pl.DataFrame:
    """Return `items` and `added_count` synthetic ones, with a `category` column."""
    rng = np.random.default_rng(0)
    words = items["title"].str.extract_all(r"\w+").explode(empty_as_null=False).drop_nulls()
    columns = [words[rng.integers(len(words), size=added_count)] for _ in range(WORDS_PER_TITLE)]
    added = pl.select(
        item_id=pl.format("added-{}", pl.int_range(added_count)),
        title=pl.concat_str(columns, separator=" "),
    )
    table = pl.concat([items.select("item_id", "title"), added])
    return table.with_columns(category=pl.format("c{}", pl.int_range(pl.len()) % CATEGORY_COUNT))


def measure_median_ms(models: list[shortlist.Recommender], controls: dict) -> list[float]:
    """Return the median latency of each of `models` under `controls`. They take turns."""
    user_ids = np.random.default_rng(0).choice(models[0].user_ids, REQUEST_COUNT).tolist()
    latencies: list[list[float]] = [[] for _ in models]
    for start in range(0, REQUEST_COUNT, REQUESTS_PER_TURN):
        for model, values in zip(models, latencies, strict=True):
            recommend = partial(model.recommend, **controls)
            turn = user_ids[start : start + REQUESTS_PER_TURN]
            values += [measure_call_ms(recommend, user_id) for user_id in turn]
    return np.median(latencies, axis=1).tolist()


def print_comparison(name: str, original: float, *enlarged: float) -> None:
    """Print the table row `name`, with each of `enlarged` and its ratio to `original`."""
    cells = [f"{value:.3g} ({value / original:.2f}x)" for value in enlarged]
    print_row(name, f"{original:.3g}", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--preset", default="fast")
    parser.add_argument("--added-count", type=int, default=1_000_000)
    arguments = parser.parse_args()
    items = pl.read_parquet(arguments.directory / "items.parquet")
    table = make_item_table(items, arguments.added_count)
    fit_command = [*SHORTLIST_COMMAND, "fit", arguments.directory / "events.parquet"]
    fit_command += ["--preset", arguments.preset, "--horizon", "14d"]

    with tempfile.TemporaryDirectory() as directory:
        models, fit_seconds = [], []
        for name, rows in (("original", table.head(len(items))), ("enlarged", table)):
            item_file, model_directory = Path(directory, f"{name}.parquet"), Path(directory, name)
            rows.write_parquet(item_file)
            command = [*fit_command, "--items", item_file, "--out", model_directory]
            fit_seconds.append(measure_commands(command).seconds)
            models.append(shortlist.load(model_directory))
        models.append(models[0].with_catalog(table.slice(len(items))))

        print_header(f"`{arguments.preset}`", "Original", "Added before the fit", "Added later")
        print_comparison("Fit, s", *fit_seconds)
        for name, controls in CONTROLS.items():
            print_comparison(f"Request, {name}, ms", *measure_median_ms(models, controls))


if __name__ == "__main__":
    main()
