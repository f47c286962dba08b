"""Compares Shortlist with its peers on one log: accuracy, total time, peak memory and latency.

    python -m benchmarks.peers DIRECTORY WORK_DIRECTORY --peer-python PYTHON [--horizon 7d]

PYTHON is the interpreter of an environment with peer_requirements.txt installed. The first run
tunes the peers on the period before the test, and keeps the result in WORK_DIRECTORY. The systems
run one after another, so the machine should be otherwise idle.
"""

import json
import time
from argparse import Namespace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.holdout import create_config, create_parser, find_tables, format_lift, load_split
from benchmarks.measurement import (
    SHORTLIST_COMMAND,
    build_peer_command,
    measure_commands,
    measure_requests_ms,
    print_header,
    print_row,
)
from shortlist.evaluation.baselines import search_grid
from shortlist.evaluation.external_lists import read_external_lists
from shortlist.io.tables import read_table
from shortlist.kernels.arrays import Doubles
from shortlist.metrics.ranking import METRICS
from shortlist.splitting.backtests import EvaluationProtocol, create_validation_split, export_splits

REQUEST_COUNT = 100
# The initial value and the search grid of each hyperparameter. Later peers build on earlier ones.
SEARCH_GRIDS: dict[str, dict[str, tuple[float, list[float]]]] = {
    "Popular": {"days": (64, [4**power for power in range(8)])},
    "ItemKnn": {"neighbor_count": (50, [2, 5, 20, 50, 150, 400, 1600, 5000])},
    "Ease": {"ridge": (1000, [1000 * 3.0**power for power in range(-6, 6)])},
    "Als": {
        "factors": (32, [8, 16, 32, 64, 128, 256]),
        "alpha": (4, [0.25, 1, 4, 16, 64, 256]),
        "ridge": (10, [0.1, 1, 10, 100, 1000]),
    },
    "TwoStage": {"candidate_count": (50, [25, 50, 100, 200, 400])},
}
PEER_LABELS = {
    "TwoStage": "RecTools two-stage",
    "SasRec": "RecTools SASRec",
    "Ease": "EASE in NumPy",
    "Als": "implicit ALS",
    "ItemKnn": "implicit item-kNN",
}


class Result(NamedTuple):
    """One system's accuracy and cost on the test split."""

    user_scores: Doubles
    seconds: float  # from process start until all lists are written
    peak_memory_gib: float
    latencies_ms: list[float]


class PeerBenchmark:
    """Exports the test and validation splits that `arguments` define, and runs systems on them."""

    def __init__(self, arguments: Namespace) -> None:
        self.arguments, self.directory = arguments, arguments.work_directory
        test = load_split(arguments)
        validation = create_validation_split(test, EvaluationProtocol(), match_test_size=True)
        self.splits = {"test": test, "validation": validation}
        for name, split in self.splits.items():
            export_splits([split], self.directory / name)
        known_users = test.window.user_idx[test.history_lengths > 0]
        sampled_users = np.random.default_rng(0).permutation(known_users)[:REQUEST_COUNT]
        self.request_user_ids = [test.train_log.schema.users.texts[idx] for idx in sampled_users]
        self.settings_path = self.directory / "peer_settings.json"
        self.settings = (
            json.loads(self.settings_path.read_text()) if self.settings_path.exists() else {}
        )

    def tune_peer(self, system: str) -> None:
        """Tune the peer `system` on the validation split by coordinate search, and save."""

        @cache
        def evaluate(**candidate: float) -> float:
            measure_commands(self._build_command(system, candidate, "validation", []))
            return self._score_lists("validation").mean()

        best = {name: initial for name, (initial, _) in SEARCH_GRIDS[system].items()}
        for name, (initial, grid) in SEARCH_GRIDS[system].items():
            best[name] = search_grid(
                name, grid, initial, lambda value, name=name: evaluate(**best | {name: value})
            ).value
        self.settings[system] = best
        self.settings_path.write_text(json.dumps(self.settings))

    def run_peer(self, system: str) -> Result:
        """Run the peer `system` on the test split."""
        settings, start = self.settings.get(system, {"epochs": self.arguments.epochs}), time.time()
        command = self._build_command(system, settings, "test", self.request_user_ids)
        _, memory_gib, output = measure_commands(command)
        # The process also times single requests, after it has written the lists.
        seconds = (self.directory / "test/lists.parquet").stat().st_mtime - start
        return Result(
            self._score_lists("test"), seconds, memory_gib, json.loads(output.splitlines()[-1])
        )

    def run_preset(self, preset: str) -> Result:
        """Run `shortlist fit` with `preset`, and then `shortlist recommend`, on the test split."""
        arguments, split, model = self.arguments, self.directory / "test", self.directory / preset
        _, items, users = find_tables(arguments.directory)
        fit = [
            *SHORTLIST_COMMAND,
            "fit",
            split / "events.parquet",
            "--preset",
            preset,
            "--out",
            model,
        ]
        fit += ["--horizon", arguments.horizon, "--repeats", arguments.repeats]
        options = {"--items": items, "--users": users, "--min-rating": arguments.min_rating}
        fit += [f"{option}={value}" for option, value in options.items() if value is not None]
        recommend = [*SHORTLIST_COMMAND, "recommend", model, "--for", split / "ask.parquet"]
        recommend += ["-k", arguments.k, "--out", split / "lists.parquet"]
        seconds, memory_gib, _ = measure_commands(fit, recommend)
        latencies_ms = measure_requests_ms(model, self.request_user_ids, arguments.k)
        return Result(self._score_lists("test"), seconds, memory_gib, latencies_ms)

    def _build_command(
        self, system: str, settings: Any, split_name: str, request_user_ids: list[str]
    ) -> list[object]:
        task = self.splits["test"].train_log.schema.task
        return build_peer_command(
            self.arguments.peer_python,
            self.directory / split_name,
            system,
            self.settings | {system: settings},
            k=self.arguments.k,
            repeats=task.repeats,
            last_n=None if task.horizon.is_global_time_split else int(task.horizon.size),
            horizon_days=max(round(task.period / 86_400), 1),
            request_user_ids=request_user_ids,
        )

    def _score_lists(self, split_name: str) -> Doubles:
        split = self.splits[split_name]
        table = read_table(self.directory / split_name / "lists.parquet", "lists")
        (lists,), _ = read_external_lists(table, [split], self.arguments.k)
        targets = split.window.targets
        return METRICS[self.arguments.metric](targets.mark_hits(lists), targets.counts)


def main() -> None:
    """Tune the peers that have no saved settings, and print one table row for each system."""
    parser = create_parser(__doc__)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("--peer-python", type=Path, required=True)
    parser.add_argument("--metric", choices=METRICS, default="ndcg")
    parser.add_argument("-k", type=int, default=10)
    parser.add_argument("--epochs", type=int, default=30, help="training epochs of SASRec")
    parser.add_argument("--only-tune", action="store_true")
    arguments = parser.parse_args()
    create_config(arguments, "default").check_installed()
    benchmark = PeerBenchmark(arguments)
    for system in SEARCH_GRIDS:
        if system not in benchmark.settings:
            benchmark.tune_peer(system)
        print(f"{system}: {benchmark.settings[system]}", flush=True)
    if arguments.only_tune:
        return
    # Compiles the kernels, so that no measurement includes compilation.
    measure_commands([*SHORTLIST_COMMAND, "demo", "--out", arguments.work_directory / "demo"])
    metric, reference = f"{arguments.metric.upper()}@{arguments.k}", None
    print_header("System", metric, "Change [95% CI]", "Time (s)", "Memory (GiB)", "Request (ms)")
    for system in ("default", "fast", *PEER_LABELS):
        result = (benchmark.run_peer if system in PEER_LABELS else benchmark.run_preset)(system)
        print_row(
            PEER_LABELS.get(system, f"`{system}`"),
            f"{result.user_scores.mean():.4f}",
            format_lift(result.user_scores, reference.user_scores) if reference else "",
            f"{result.seconds:.0f}",
            f"{result.peak_memory_gib:.1f}",
            f"{np.median(result.latencies_ms):.3g}",
        )
        reference = reference or result


if __name__ == "__main__":
    main()
