"""Times `read_log` on a large synthetic CSV file, compared with Polars parsing the same file.

    python benchmarks/ingestion.py DIRECTORY [--rows 30000000] [--runs 3]

Each run is a fresh process, which first reads a small file so that imports and compilation are not
timed. Polars parses twice: to text alone, and with a schema that types the times and numbers.
"""

import argparse
import hashlib
import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl

from shortlist.ingestion.reader import read_log

ROWS_PER_USER, ITEM_COUNT, START_SECOND, SPAN_SECONDS = 23, 105_000, 1_537_401_600, 2 * 365 * 86_400

ID_SCHEMA = {"user_id": pl.String, "item_id": pl.String}
SCHEMAS = {
    "long": ID_SCHEMA | {"timestamp": pl.Date, "price": pl.Float32},
    "short": ID_SCHEMA | {"timestamp": pl.Datetime},
}
READERS = {
    "Polars, as text": lambda path: pl.read_csv(path, infer_schema=False),
    "Polars, typed": lambda path: pl.read_csv(path, schema=SCHEMAS[Path(path).name.split("-")[0]]),
    "read_log": read_log,
}


def write_log(path, shape, row_count):
    """Write a synthetic CSV file of `row_count` rows to `path`.

    The `shape` "long" has 64-digit user ids, dates and prices. "short" has short ids and datetimes.
    """
    rng = np.random.default_rng(0)
    names = [str(user) for user in range(max(row_count // ROWS_PER_USER, 1))]
    if shape == "long":
        names = [hashlib.sha256(name.encode()).hexdigest() for name in names]
    user_ids, prices = pl.Series(names), rng.random(ITEM_COUNT) / 10
    with path.open("wb") as file:
        for start in range(0, row_count, 1_000_000):
            rows = np.arange(start, min(start + 1_000_000, row_count))
            basket_idx = (rows - start) // 3  # three events per basket
            user_idx = rng.integers(len(user_ids), size=len(rows))[basket_idx]
            items = (rng.random(len(rows)) ** 3 * ITEM_COUNT).astype(np.int64)
            seconds = START_SECOND + rows // 3 * 3 * SPAN_SECONDS // row_count
            times = pl.Series(seconds * 1000).cast(pl.Datetime("ms"))
            frame = pl.DataFrame(
                {"user_id": user_ids[user_idx], "item_id": items, "timestamp": times}
            )
            if shape == "long":
                frame = frame.with_columns(
                    pl.col("item_id").cast(pl.String).str.zfill(10),
                    pl.col("timestamp").dt.date(),
                    price=prices[items],
                )
            frame.write_csv(file, include_header=not start, datetime_format="%Y-%m-%d %H:%M:%S")


def measure_reader(reader, warm_up_path, path):
    """Print the wall seconds, CPU seconds and peak GiB of `reader` on `path`, as JSON.

    The file at `warm_up_path` is read first, and is not timed.
    """
    READERS[reader](warm_up_path)
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    result = READERS[reader](path)
    seconds = [time.perf_counter() - wall_start, time.process_time() - cpu_start]
    del result
    print(json.dumps([*seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20]))


def main():
    """Print a Markdown table of each reader's median time and memory."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="where to write the CSV files, up to 4.5 GB")
    parser.add_argument("--rows", type=int, default=30_000_000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    print("| Log | Reader | Seconds | CPU seconds | Peak GiB | `read_log` takes |")
    print("|---" * 6 + "|")
    for shape in SCHEMAS:
        paths = {rows: options.directory / f"{shape}-{rows}.csv" for rows in (10_000, options.rows)}
        for rows, path in paths.items():
            if not path.exists():
                write_log(path, shape, rows)
        runs = {reader: [] for reader in READERS}
        for _ in range(options.runs):
            for reader, measurements in runs.items():
                command = [sys.executable, __file__, "--measure", reader, *paths.values()]
                measurements.append(json.loads(subprocess.check_output(command)))
        medians = {
            reader: [*map(median, zip(*measurements, strict=True))]
            for reader, measurements in runs.items()
        }
        for reader, (wall_seconds, cpu_seconds, peak_gib) in medians.items():
            ratio = medians["read_log"][0] / wall_seconds
            cells = f"{wall_seconds:.1f} | {cpu_seconds:.1f} | {peak_gib:.1f} | {ratio:.2f} times"
            print(f"| {shape} | {reader} | {cells} |", flush=True)


if __name__ == "__main__":
    measure_reader(*sys.argv[2:]) if sys.argv[1:2] == ["--measure"] else main()
