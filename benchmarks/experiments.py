"""Benchmarks of A/B testing. All users, lists and events are simulated.

python -m benchmarks.experiments [false-positives] [power] [three-arms] [ten-million]
python -m benchmarks.experiments overhead --model MODEL
"""

import argparse
import json
import resource
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import polars as pl

import shortlist
from shortlist.data.synthetic import synthetic_shop
from shortlist.experiments.assignment import ArmAssigner
from shortlist.experiments.design import read_experiment
from shortlist.experiments.results import ExperimentResults
from shortlist.parsing.timestamps import SECONDS_PER_DAY
from shortlist.state.exposure_log import EXPOSURE_SCHEMA, SqliteExposureLog
from shortlist.state.protocols import Event
from shortlist.state.store import SqliteStore
from tests.support import simulations
from tests.support.logs import FAST_FIT_OPTIONS
from tests.support.servers import run_server
from tests.support.three_arm_experiment import run_cli_process, run_three_arm_experiment

START_TIME = 1_700_000_000
JSON_HEADERS = {"Content-Type": "application/json"}
ARM_SHARES = (0.5, 0.1, 0.05)
ALL_METRICS = simulations.RARE_METRICS | simulations.METRICS


def measure_false_positives() -> None:
    """Print the rejection rates of A/A tests with one look, and with 14 daily looks."""
    fixed_run_count, sequential_run_count, look_count = 20_000, 1000, 14
    print(f"The smaller arm has {ARM_SHARES} of the users")
    for name, draw_metric in (ALL_METRICS | {"returning users": None}).items():
        user_count = 20_000 if name == "2% rate" else 5000
        if draw_metric:
            rates = simulations.measure_false_positive_rates(
                draw_metric, user_count, ARM_SHARES, fixed_run_count
            )
            print(f"{name}: one look", [_format_rate(rate, fixed_run_count) for rate in rates])
        rates_by_share = [
            simulations.measure_sequential_false_positive_rates(
                draw_metric,
                (round(user_count * share), round(user_count * (1 - share))),
                look_count,
                sequential_run_count,
            )
            for share in ARM_SHARES
        ]
        for kind, rates in zip(
            ("fixed", "always valid"), np.transpose(rates_by_share), strict=True
        ):
            cells = [_format_rate(rate, sequential_run_count) for rate in rates]
            print(f"{name}: {look_count} looks, {kind}", cells, flush=True)


def measure_power_and_coverage(run_count: int = 2000) -> None:
    """Print the power at the size planned for 80%, and the coverage of a 10% lift.

    Each figure comes from `run_count` experiments. Coverage uses 5,000 users per arm.
    """
    for name, mde in {"2% rate": 0.5, "rate": 0.2, "count": 0.2, "revenue": 0.3}.items():
        designs: dict[str, dict] = {"50/50": {}, "95/5": {"share": 0.05}, "5/95": {"share": 0.95}}
        designs["always valid"] = {"always_valid": True}
        if name in simulations.METRICS:
            designs["CUPED"] = {"cuped": True}
        cells = {}
        for label, options in designs.items():
            power = simulations.measure_power(ALL_METRICS[name], mde, run_count, **options)
            cells[label] = _format_rate(power, run_count)
        print(f"{name}: power for {mde:+.0%}", cells, flush=True)
    for name in ("2% rate", "heavy tail", *simulations.METRICS):
        estimates = simulations.simulate_estimates(ALL_METRICS[name], 5000, 0.1, run_count, seed=1)
        coverage = simulations.compute_coverage(estimates, 0.1)
        print(f"{name}: coverage", _format_rate(coverage, run_count), flush=True)


def _format_rate(rate: float, run_count: int) -> str:
    """Format `rate` with its Monte Carlo standard error."""
    return f"{rate:.2%} +- {(rate * (1 - rate) / run_count) ** 0.5:.2%}"


def run_three_arms(directory: Path, user_count: int = 9000) -> None:
    """Print the decision at each stage of a served experiment on `user_count` users.

    All files are written to `directory`.
    """
    shop = synthetic_shop(0.3)
    shortlist.fit(*shop, horizon="14d", **FAST_FIT_OPTIONS).save(directory / "model")
    stages = run_three_arm_experiment(shop, directory / "model", directory, user_count)
    for stage, output in stages.items():
        results = ExperimentResults.model_validate(output)
        decision = results.decision
        print(f"{stage}, exit {output['exit_code']}: {decision.headline} {decision.reason}")
        print(f"  {results.checks[-1].detail}; {results.read[0]}")


def measure_large_analysis(directory: Path, user_count: int = 1_000_000) -> None:
    """Time `ab analyze` and a user deletion on a state directory that is built in `directory`.

    It has ten lists of ten items for each of `user_count` users over 14 days, and two posted
    events per user.
    """
    plan_options = "--baseline 1 --sd 2 --mde 0.02 --arms 3 --metric plays --from-list"
    run_cli_process(directory, f"ab plan {plan_options} --out t.toml").check_returncode()
    experiment, rng = read_experiment(directory / "t.toml"), np.random.default_rng(0)
    store = SqliteStore(directory / "state", create=True)
    log = SqliteExposureLog(directory / "state", create=True)
    log.register_experiment(experiment)
    user_ids = pl.Series([f"user-{index:08x}" for index in range(user_count)])
    item_ids = pl.Series([f"item-{index:06}" for index in range(50_000)])
    arms = pl.Series(map(ArmAssigner(experiment), user_ids))
    chunk_count, chunk_size = 500, user_count // 50  # about the size that a worker compresses
    for chunk_index in range(chunk_count):
        user_idx = rng.integers(user_count, size=chunk_size)
        chunk_positions = chunk_index + np.sort(rng.random(chunk_size))
        times = START_TIME + 14 * SECONDS_PER_DAY * chunk_positions / chunk_count
        item_idx = (len(item_ids) * rng.random(10 * chunk_size) ** 3).astype(int)
        lists = item_ids[item_idx].reshape((chunk_size, 10))
        latencies = rng.gamma(4, 0.3, chunk_size)
        columns = [times, user_ids[user_idx], arms[user_idx], ["m"] * chunk_size, lists, latencies]
        exposures = pl.DataFrame(dict(zip(EXPOSURE_SCHEMA, columns, strict=True))).cast(
            EXPOSURE_SCHEMA
        )
        log.add_parquet_chunk(experiment.name, exposures)
        play_probabilities = 0.1 * (1 + 0.05 * (exposures["arm"] == "c").to_numpy())
        played = exposures.filter(rng.random(chunk_size) < play_probabilities)
        rows = played.select("user_id", pl.col("items").list.first(), pl.col("time") + 60).rows()
        rows += [
            (user_id, "earlier", START_TIME - SECONDS_PER_DAY)
            for user_id in user_ids[user_idx[: chunk_size // 10]]
        ]
        store.add_events([Event(None, *row, "play", None, None, None) for row in rows])
    start_time = time.perf_counter()
    process = run_cli_process(directory, "ab analyze state --out report")
    seconds, usage = time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN)
    process.check_returncode()
    print(process.stdout)
    print(
        f"{seconds:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU and "
        f"{usage.ru_maxrss / 2**20:.1f} GiB; the log has {log.path.stat().st_size / 2**20:.0f} MiB"
    )
    start_time = time.perf_counter()
    deleted_count = log.delete_users([user_ids[0]], time.time())
    print(f"Deleting a user's {deleted_count} lists: {time.perf_counter() - start_time:.1f} s")


def measure_serving_overhead(
    directory: Path, model_directory: Path | None, round_count: int = 30, batch_size: int = 500
) -> None:
    """Compare the request latency of two servers of `model_directory`, one running an A/A test.

    In each of `round_count` rounds, both get the same `batch_size` requests, in alternating order.
    Their state is kept in `directory`.
    """
    assert model_directory is not None, "overhead requires --model"
    plan_options = "--baseline 0.1 --mde 0.1 --arm control=model --arm b=model"
    run_cli_process(directory, f"ab plan {plan_options} --out t.toml").check_returncode()
    user_ids = shortlist.load(model_directory).user_ids
    seconds = np.empty((2, round_count, batch_size))
    with ExitStack() as stack:
        servers = [
            stack.enter_context(
                run_server(model_directory, directory / f"state-{index}", "--no-auth", *options)
            )
            for index, options in enumerate([[], ["--experiment", directory / "t.toml"]])
        ]
        for round_index in range(round_count):
            first_index = round_index * batch_size
            batch = [
                user_ids[(first_index + offset) % len(user_ids)] for offset in range(batch_size)
            ]
            for server_index in (round_index % 2, 1 - round_index % 2):
                port = servers[server_index].base_url.port
                with closing(HTTPConnection("127.0.0.1", port)) as connection:
                    latencies = [_time_request(connection, user_id) for user_id in batch]
                seconds[server_index, round_index] = latencies
    statistics = {"median": np.median, "mean": np.mean, "p99": partial(np.quantile, q=0.99)}
    for name, compute_statistic in statistics.items():
        baseline_ms, experiment_ms = (1e3 * compute_statistic(values) for values in seconds)
        print(
            f"{name}: {baseline_ms:.3f} ms without and {experiment_ms:.3f} ms with, "
            f"{experiment_ms / baseline_ms - 1:+.1%}"
        )


def _time_request(connection: HTTPConnection, user_id: str) -> float:
    body, start_time = json.dumps({"user_id": user_id}).encode(), time.perf_counter()
    connection.request("POST", "/v1/recommend", body, JSON_HEADERS)
    assert b'"items"' in connection.getresponse().read()
    return time.perf_counter() - start_time


def main() -> None:
    """Run each benchmark that the command line names, in its own temporary directory."""
    benchmarks = {
        "false-positives": lambda _: measure_false_positives(),
        "power": lambda _: measure_power_and_coverage(),
        "three-arms": run_three_arms,
        "ten-million": measure_large_analysis,
        "overhead": lambda directory: measure_serving_overhead(directory, arguments.model),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="+", choices=benchmarks)
    parser.add_argument("--model", type=lambda text: Path(text).absolute())
    arguments = parser.parse_args()
    for name in arguments.benchmarks:
        with tempfile.TemporaryDirectory() as directory:
            benchmarks[name](Path(directory))


if __name__ == "__main__":
    main()
