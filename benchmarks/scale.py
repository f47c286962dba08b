"""Measures time and memory on synthetic logs that are shaped like H&M's.

    python -m benchmarks.scale WORK_DIRECTORY 0.01 0.1 1 0.1:10000 [--preset fast]

Each size is SCALE or SCALE:ITEM_COUNT. The logs and models are kept in WORK_DIRECTORY.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measurement import (
    SHORTLIST_COMMAND,
    measure_commands,
    measure_requests_ms,
    print_header,
    print_row,
)

REQUEST_COUNT, K = 3000, 12


def measure_size(size: str, arguments: argparse.Namespace) -> list[str]:
    """Generate the log of `size` if it is missing, and return its table row under `arguments`."""
    scale, _, item_count = size.partition(":")
    directory = arguments.work_directory / f"hm{size.replace(':', '-')}"
    events, users, items, batch_users, lists = (
        directory / f"{name}.parquet" for name in ("events", "users", "items", "batch", "lists")
    )
    if not users.exists():
        generate = ["data", "synth", "--shape", "hm", "--scale", scale, "--out", directory]
        generate += ["--items", item_count] if item_count else []
        measure_commands([*SHORTLIST_COMMAND, *generate])
    model = directory / "model"
    user_ids = pl.read_parquet(users, columns=[0])
    user_ids.sample(fraction=arguments.user_fraction, seed=0).write_parquet(batch_users)
    fit = ["fit", events, "--items", items, "--users", users, "--horizon", "7d"]
    fit += ["--preset", arguments.preset, "--out", model]
    recommend = ["recommend", model, "--for", batch_users, "-k", K, "--out", lists]
    costs = [measure_commands([*SHORTLIST_COMMAND, *command]) for command in (fit, recommend)]
    request_users = user_ids.to_series().sample(REQUEST_COUNT, seed=0, shuffle=True)
    latencies_ms = measure_requests_ms(model, request_users, K)
    return [
        *(
            f"{pl.scan_parquet(path).select(pl.len()).collect().item():,}"
            for path in (events, users, items)
        ),
        *(f"{cost.seconds:.0f} s, {cost.peak_memory_gib:.1f} GiB" for cost in costs),
        *(f"{latency_ms:.2f}" for latency_ms in np.quantile(latencies_ms, [0.5, 0.99])),
    ]


def main() -> None:
    """Print one table row for each size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("sizes", nargs="+")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--user-fraction", type=float, default=1, help="for batch recommendation")
    arguments = parser.parse_args()
    print_header("Events", "Users", "Items", "Fit", "Batch", "Request p50 (ms)", "p99 (ms)")
    for size in arguments.sizes:
        print_row(*measure_size(size, arguments))


if __name__ == "__main__":
    main()
