"""Measures the latency of one request through the Python API, and of each of its stages.

    python -m benchmarks.request_latency MODEL

Between requests LightGBM scores 310 rows with 191 trees of 63 leaves. That evicts the CPU caches,
as other work on a server would, and gives a reference time from the same run.
"""

import argparse
from collections.abc import Callable
from functools import partial

import lightgbm
import numpy as np

import shortlist
from benchmarks.measurement import measure_call_ms

WARM_UP_COUNT, PROFILED_REQUEST_COUNT = 20, 500


def create_reference_call() -> Callable[[], object]:
    """Return a call that runs the LightGBM reference workload."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(20_000, 38))
    labels = np.sin(rows @ rng.normal(size=38)) + rows[:, 0] * rows[:, 1]
    parameters = {"num_leaves": 63, "verbosity": -1, "num_threads": 1}
    booster = lightgbm.train(parameters, lightgbm.Dataset(rows, labels), 191)
    return partial(booster.predict, rows[:310], num_threads=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--users", type=int, default=3000, help="for each kind of request")
    arguments = parser.parse_args()
    model, reference_call = shortlist.load(arguments.model), create_reference_call()
    schema, events = model.pipeline.schema, model.events
    active_users = np.flatnonzero(np.diff(events.offsets))
    users = np.random.default_rng(0).permutation(active_users)[: arguments.users].tolist()
    histories = [events.item_idx[slice(*events.offsets[user : user + 2])] for user in users]
    requests = {
        "known user": [partial(model.recommend, schema.users.get_id(user)) for user in users],
        "history of ids": [
            partial(model.recommend, history=[*map(schema.items.get_id, history.tolist())])
            for history in histories
        ],
    }

    print(f"{'ms':<28}{'median':>8}{'p99':>8}{'LightGBM':>10}{'ratio':>7}")
    for name, calls in requests.items():
        pairs = [(measure_call_ms(call), measure_call_ms(reference_call)) for call in calls]
        median, reference = np.median(pairs[WARM_UP_COUNT:], axis=0)
        p99 = np.quantile(pairs[WARM_UP_COUNT:], 0.99, axis=0)[0]
        print(f"{name:<28}{median:8.3f}{p99:8.3f}{reference:10.3f}{median / reference:7.2f}")
    profiles = []
    for call in requests["known user"][:PROFILED_REQUEST_COUNT]:
        profiles.append(call().seconds)
        reference_call()
    for stage in profiles[0]:
        latencies = [1000 * seconds[stage] for seconds in profiles]
        print(f"  {stage:<26}{np.median(latencies):8.3f}{np.quantile(latencies, 0.99):8.3f}")


if __name__ == "__main__":
    main()
