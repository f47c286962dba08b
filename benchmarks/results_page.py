"""Evaluates the presets on MovieLens-1M, and generates docs/results.md.

    python -m benchmarks.results_page ML_1M_DIRECTORY WORK_DIRECTORY [--only RUN ...] [--threads N]

ML_1M_DIRECTORY is the output of `shortlist data download ml-1m`. A run whose results are already
in WORK_DIRECTORY is skipped. The run `timed` needs an otherwise idle machine.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from jinja2 import StrictUndefined, Template
from joblib import Memory

import shortlist
from shortlist.neural.launcher import run_job
from shortlist.sources import sequential_tower, two_tower

TEMPLATE_PATH = Path(__file__).with_suffix(".md.jinja")
PAGE_PATH = Path(__file__).parents[1] / "docs" / "results.md"
PRESETS = ("classic", "fast", "default")
PROTOCOLS = {
    "last5": {"horizon": "5", "min_rating": 0},
    "liked": {"horizon": "5", "min_rating": 4},
    "temporal": {"horizon": "10%", "min_rating": 0},
}
COMMON_OPTIONS = {"ties": "item", "min_history": 5, "repeats": "exclude", "ablations": False}
CLASSIC_OPTIONS = {"preset": "classic", **PROTOCOLS["last5"]}
# Each changes one thing in `classic-last5`, and is compared with that run's lists.
CLASSIC_OVERRIDES = {
    "occupation": {"features": {"segments": {"most_categories": 32}}},
    "sequential": {
        "sources": {"two-tower": {"kind": "sequential-tower", "width": 128, "epochs": 3}}
    },
}
RUNS = {
    "timed": CLASSIC_OPTIONS | {"ablations": True},
    **{
        f"{preset}-{protocol}": options | {"preset": preset, "seeds": 3}
        for preset in PRESETS
        for protocol, options in PROTOCOLS.items()
    },
    **{name: CLASSIC_OPTIONS | {"config": config} for name, config in CLASSIC_OVERRIDES.items()},
}
RUNS["fast-last5"]["ablations"] = True  # for its latency curve


def run_evaluation(name: str, arguments: argparse.Namespace) -> None:
    """Evaluate the run `name`, and save its report in the work directory of `arguments`."""
    work_directory, options = arguments.work_directory, COMMON_OPTIONS | RUNS[name]
    tables = (arguments.directory / f"{table}.parquet" for table in ("events", "items", "users"))
    if name in CLASSIC_OVERRIDES:
        options["lists"] = {"classic": work_directory / "classic-last5/two-stage.parquet"}
    # Runs that train a tower on the same events, settings and seed share one training job.
    memory = Memory(None if name == "timed" else work_directory / "towers", verbose=0)
    sequential_tower.run_job = two_tower.run_job = memory.cache(run_job)
    evaluation = shortlist.evaluate(*tables, **options, threads=arguments.threads)
    evaluation.save(work_directory / name)
    print(f"{name}\n{evaluation}\n", flush=True)


def render_page(runs: dict[str, Any]) -> str:
    """Render the page from `runs`, the parsed results.json of each run by name."""
    template = Template(
        TEMPLATE_PATH.read_text("utf-8"), undefined=StrictUndefined, trim_blocks=True
    )
    return template.render(runs=runs, presets=PRESETS, protocols=PROTOCOLS).rstrip() + "\n"


def main() -> None:
    """Run the missing evaluations, and write the page once all runs have results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    result_paths = {name: arguments.work_directory / name / "results.json" for name in RUNS}
    for name in arguments.only:
        if not result_paths[name].exists():
            run_evaluation(name, arguments)
    if all(map(Path.exists, result_paths.values())):
        runs = {name: json.loads(path.read_bytes()) for name, path in result_paths.items()}
        PAGE_PATH.write_text(render_page(runs), "utf-8")


if __name__ == "__main__":
    main()
