"""Measures the time and memory of commands and the latency of calls, and prints result tables."""

import json
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

import shortlist

SHORTLIST_COMMAND = [sys.executable, "-m", "shortlist"]
POLL_INTERVAL_SECONDS = 0.25  # polling more often would slow the measured command


class Measurement(NamedTuple):
    """The cost of a sequence of commands, and the output of the last one."""

    seconds: float
    peak_memory_gib: float  # resident size, summed over a command's process tree
    output: str


def measure_commands(*commands: Iterable[object]) -> Measurement:
    """Run `commands`, each a list of arguments, in order. Exit if one of them fails."""
    start, peak_bytes, output = time.perf_counter(), 0, ""
    for command in commands:
        arguments = list(map(str, command))
        with tempfile.TemporaryFile("w+") as output_file:
            process = subprocess.Popen(arguments, stdout=output_file, stderr=output_file)
            while process.poll() is None:
                with suppress(psutil.Error):  # a process may exit while it is being read
                    root = psutil.Process(process.pid)
                    tree = [root, *root.children(recursive=True)]
                    peak_bytes = max(peak_bytes, sum(node.memory_info().rss for node in tree))
                with suppress(subprocess.TimeoutExpired):
                    process.wait(POLL_INTERVAL_SECONDS)
            output_file.seek(0)
            output = output_file.read()
        if process.returncode:
            raise SystemExit(
                f"{output[-2000:]}\n{shlex.join(arguments)} exited with code {process.returncode}"
            )
    return Measurement(time.perf_counter() - start, peak_bytes / 2**30, output)


def measure_call_ms(function: Callable[..., object], *arguments: object) -> float:
    """Return the milliseconds that one call of `function` with `arguments` takes."""
    start = time.perf_counter()
    function(*arguments)
    return 1000 * (time.perf_counter() - start)


def measure_requests_ms(model_directory: Path, user_ids: Iterable[str], k: int) -> list[float]:
    """Time one top-`k` request for each of `user_ids` to the model in `model_directory`."""
    model = shortlist.load(model_directory)
    model.recommend()  # loads the kernels
    return [measure_call_ms(model.recommend, user_id, k) for user_id in user_ids]


def build_peer_command(
    python: Path, split_directory: Path, system: str, settings: object, **options: object
) -> list[object]:
    """Return the command that runs peer_systems.py under `python` on `split_directory`.

    `system`, `settings` and `options` are the fields of that script's `Job`.
    """
    job = json.dumps({"system": system, "settings": settings, **options})
    return [python, Path(__file__).with_name("peer_systems.py"), split_directory, job]


def print_row(*cells: object) -> None:
    """Print `cells` as one row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: str) -> None:
    """Print the header of a Markdown table with the column `titles`."""
    print_row(*titles)
    print("|---" * len(titles) + "|")
