"""Runs a three-arm experiment on a real server. Each stage after the first injects one failure."""

import json
import re
import shlex
import subprocess
import sys

import polars as pl

import shortlist
from shortlist.pipeline.config import load_config
from shortlist.state.exposure_log import SqliteExposureLog
from tests.support.logs import FAST_FIT_OPTIONS
from tests.support.servers import wait_until
from tests.support.simulated_users import start_user_simulator

PLAN_COMMAND = """ab plan --baseline 3 --sd 3 --mde 30% --metric plays --event play --from-list
    --arm control=caller --arm one-source=model:one-source --arm many-source=model
    --contrast one-source:control --contrast many-source:one-source
    --guardrail retention=-10% --guardrail latency=+50 --out row.toml"""


def run_cli_process(directory, command_line):
    """Run `shortlist` with the arguments in `command_line`, as a subprocess in `directory`."""
    arguments = [sys.executable, "-m", "shortlist", *shlex.split(command_line)]
    return subprocess.run(arguments, cwd=directory, capture_output=True, text=True, check=False)


def run_three_arm_experiment(shop, model_directory, directory, user_count, day_count=8):
    """Return each stage's `ab analyze` JSON, with the exit code added as `exit_code`.

    The experiment simulates `user_count` users for `day_count` days. The many-source arm serves the
    model in `model_directory`, and the one-source arm serves a model that is fitted on `shop`. All
    files are written to `directory`. The first stage writes a report to `directory`/lift.
    """
    _fit_single_source_model(shop).save(directory / "one-source")
    run_cli_process(directory, PLAN_COMMAND).check_returncode()
    plan_path = directory / "row.toml"  # its salt is random, so replace it for reproducibility
    plan_path.write_text(re.sub(r"(?m)^salt.*", 'salt = "simulated"', plan_path.read_text()))
    with start_user_simulator(model_directory, directory, user_count) as simulator:

        def analyze_logs(options=""):
            simulator.disconnect()
            log = SqliteExposureLog(directory / "state")
            wait_until(lambda: sum(map(len, log.read_batches("row"))) == simulator.exposure_count)
            process = run_cli_process(directory, f"ab analyze state --json {options}")
            assert process.stdout, process.stderr
            return json.loads(process.stdout) | {"exit_code": process.returncode}

        simulator.simulate_days(day_count)
        stages = {"lift": analyze_logs("--out lift")}
        pl.DataFrame(simulator.novelty_plays).write_parquet(directory / "novelty.parquet")
        stages["novelty"] = analyze_logs("--outcomes novelty.parquet")
        # The single-source model lacks this item, so that arm's lists are empty.
        for index in range(user_count // 3):
            simulator.request_list(f"user-{index}", only=["item-7"])
        stages["guardrail"] = analyze_logs()
        # The single-source model rejects this filter, so its arm's new users are never logged.
        for index in range(user_count // 2):
            simulator.request_list(f"newcomer-{index}", where={"category": "tea"})
        stages["sample-ratio"] = analyze_logs()
    return stages


def _fit_single_source_model(shop):
    """Fit a model without item-7, and without the item table that `where` filters need."""
    sources = {name: {"enabled": False} for name in load_config(preset="fast").sources}
    sources["item-knn"] = {"top": 20, "decay": 0.93, "trials": 0}
    config = FAST_FIT_OPTIONS["config"] | {"sources": sources}
    events = shop.events.filter(pl.col("item_id") != "item-7")
    return shortlist.fit(events, **FAST_FIT_OPTIONS | {"config": config})
