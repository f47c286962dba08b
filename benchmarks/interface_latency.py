"""Times each command, Python call and HTTP route on synthetic shop logs of three sizes.

    python -m benchmarks.interface_latency [--preset fast]

It starts with an empty kernel cache, so the first command includes Numba's compilation.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import numpy as np
import polars as pl

import shortlist
from benchmarks.measurement import SHORTLIST_COMMAND, measure_call_ms, measure_commands, print_row
from shortlist.data.synthetic import synthetic_shop
from tests.support.servers import ADMIN_HEADERS, run_server

MIN_REPETITIONS, MAX_REPETITIONS, TIME_BUDGET_MS = 3, 200, 500
TABLE_ARGUMENTS = "events.csv --items items.csv --users users.csv"
COMMANDS = {
    "--help": "--help",
    "data synth": "data synth --shape shop --scale {scale} --out synth",
    "check": f"check {TABLE_ARGUMENTS}",
    "fit": f"fit {TABLE_ARGUMENTS} --preset {{preset}} --out model",
    "recommend --user": "recommend model --user user-7",
    "recommend --all": "recommend model --all --out lists.parquet",
    "similar": "similar model item-3",
    "evaluate": f"evaluate {TABLE_ARGUMENTS} --preset {{preset}} --out report",
    "ab plan": "ab plan --baseline 0.1 --mde 0.05",
    "ab analyze": "ab analyze arms.csv --metric spend",
}
# These read the state directory that the server leaves.
STATE_COMMANDS = {
    "events export": "events export state --out posted.csv",
    "events delete": "events delete state --user user-7",
}
REQUEST_OPTIONS = {
    "": {},
    "k=1000": {"k": 1000},
    "history=1,000 ids": {"history": [f"item-{1 + index % 50}" for index in range(1000)]},
    "where": {"where": {"category": "tea"}},
    "cap": {"cap": {"category": 2}},
    "diversity": {"diversity": 0.3},
    "explain": {"explain": True},
}
GET_ROUTES = ("/", "/healthz", "/metrics", "/openapi.json", "/v1/browse?q=tea")


def measure_median(call: Callable[[int], object]) -> str:
    """Format the median latency of `call`, which takes the index of the repetition."""
    latencies_ms: list[float] = []
    for index in range(MAX_REPETITIONS):
        if index >= MIN_REPETITIONS and sum(latencies_ms) >= TIME_BUDGET_MS:
            break
        latencies_ms.append(measure_call_ms(call, index))
    return f"{float(f'{np.median(latencies_ms):.2g}'):g} ms"  # two significant digits


def time_commands(templates: dict[str, str], **fields: object) -> dict[str, str]:
    """Time each command line in `templates`, formatted with `fields`."""
    times = {}
    for name, template in templates.items():
        command = [*SHORTLIST_COMMAND, *template.format(**fields).split()]
        times[name] = f"{measure_commands(command).seconds:.1f} s"
    return times


def time_calls(
    model: shortlist.Recommender, user_ids: list[str], item_ids: list[str]
) -> dict[str, str]:
    """Time the methods of `model`, with the next of `user_ids` or `item_ids` in each call."""
    catalog_update = pl.DataFrame({"item_id": ["new"], "category": ["tea"]})
    calls: dict[str, Callable[[int], object]] = {
        f"recommend({name})": lambda index, options=options: model.recommend(
            user_ids[index], **options
        )
        for name, options in REQUEST_OPTIONS.items()
    }
    calls |= {
        "recommend_many(100 users)": lambda index: model.recommend_many(
            user_ids[index : index + 100]
        ),
        "similar()": lambda index: model.similar(item_ids[index]),
        "with_catalog()": lambda _: model.with_catalog(catalog_update),
        "save()": lambda _: model.save("copy"),
        "load()": lambda _: shortlist.load("model"),
    }
    return {name: measure_median(call) for name, call in calls.items()}


def time_routes(user_ids: list[str], item_ids: list[str]) -> dict[str, str]:
    """Time the server's routes, with the next of `user_ids` or `item_ids` in each request."""
    body_builders = {
        "/v1/recommend": lambda index: {"user_id": user_ids[index]},
        "/v1/similar": lambda index: {"item_id": item_ids[index]},
        "/v1/events": lambda index: {
            "events": [{"user_id": user_ids[index], "item_id": item_ids[index]}]
        },
        "/v1/admin/catalog": lambda index: {
            "items": [{"item_id": item_ids[index], "available": False}]
        },
        "/v1/admin/delete-user": lambda index: {"user_id": user_ids[-1 - index]},
        "/v1/admin/reload": lambda _: None,
    }
    start = time.perf_counter()
    with run_server(Path("model"), Path("state").absolute()) as client:
        times = {"serve": f"{time.perf_counter() - start:.1f} s"}
        client.headers.update(ADMIN_HEADERS)
        for route in body_builders:
            times[route] = measure_median(
                lambda index, route=route: client.post(
                    route, json=body_builders[route](index)
                ).raise_for_status()
            )
        for route in GET_ROUTES:
            times[route] = measure_median(
                lambda _, route=route: client.get(route).raise_for_status()
            )
    return times


def time_interfaces(scale: float, preset: str) -> dict[str, str]:
    """Time every interface with `preset` on a shop of `scale`, in the current directory."""
    shop = synthetic_shop(scale)
    spend = shop.events.group_by("user_id").agg(spend=pl.sum("price")).sort("user_id")
    arms = spend.with_columns(arm=np.resize(["control", "new"], len(spend)))
    for name, table in (shop._asdict() | {"arms": arms}).items():
        table.write_csv(f"{name}.csv")
    times = {"Events; items": f"{shop.events.height:,}; {shop.items.height:,}"}
    times |= time_commands(COMMANDS, scale=scale, preset=preset)
    model = shortlist.load("model")
    user_ids, item_ids = (
        np.resize(list(ids), 2 * MAX_REPETITIONS).tolist()
        for ids in (model.user_ids, model.pipeline.schema.items.texts)
    )
    times |= time_calls(model, user_ids, item_ids) | time_routes(user_ids, item_ids)
    return times | time_commands(STATE_COMMANDS)


def main() -> None:
    """Print one row for each interface, and one column for each log size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="fast")
    parser.add_argument("--scales", type=float, nargs="+", default=(0.03, 2, 20))
    parser.add_argument("--warm", action="store_true", help="use the existing kernel cache")
    arguments, columns = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as cache_directory:
        if not arguments.warm:
            os.environ["NUMBA_CACHE_DIR"] = cache_directory
            for cache_state in ("cold", "warm"):
                print(cache_state, time_commands({"demo": f"demo --out {cache_directory}/demo"}))
        for scale in arguments.scales:
            with tempfile.TemporaryDirectory() as directory, chdir(directory):
                columns.append(time_interfaces(scale, arguments.preset))
    for name in columns[0]:
        print_row(name, *(column[name] for column in columns))


if __name__ == "__main__":
    main()
