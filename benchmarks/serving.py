"""Load, soak, kill and reload benchmarks of a server on loopback. They need wrk.

python -m benchmarks.serving MODEL [load] [soak] [kills] [reloads]
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import psutil

import shortlist
from shortlist.state.directory import StateDirectory
from tests.support.servers import run_server
from tests.support.stress import count_events_lost_on_kill, count_failures_during_reloads

ROUND_COUNT = 20
SCRIPT_HEADER = 'local index = 0\nlocal headers = {["Content-Type"] = "application/json"}\n'
KNOWN_USERS_SCRIPT = """
local bodies = {}
for line in io.lines("bodies.jsonl") do bodies[#bodies + 1] = line end
request = function()
  index = index + 1
  return wrk.format("POST", "/v1/recommend", headers, bodies[index % #bodies + 1])
end
"""
NEW_USERS_SCRIPT = """
init = function(arguments) batch, item = arguments[1], arguments[2] end
request = function()
  index = index + 1
  local user = '"user_id": "new-' .. batch .. "-" .. math.floor(index / 4) .. '"'
  if index % 4 > 0 then
    return wrk.format("POST", "/v1/recommend", headers, "{" .. user .. "}")
  end
  local body = '{"events": [{' .. user .. ', "item_id": ' .. item .. "}]}"
  return wrk.format("POST", "/v1/events", headers, body)
end
"""


def run_wrk(
    server, directory: Path, script: str, connections: int, seconds: int, *arguments
) -> str:
    """Load `server` over `connections` for `seconds`, and return wrk's summary on one line.

    The Lua `script` runs in `directory`, and receives `arguments`.
    """
    authorization = f'headers["Authorization"] = "{server.headers["Authorization"]}"\n'
    (directory / "script.lua").write_text(SCRIPT_HEADER + authorization + script)
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--latency", "-s", "script.lua"]
    report = subprocess.check_output(
        [*command, str(server.base_url), "--", *arguments], cwd=directory, text=True
    )
    prefixes = ("50%", "99%", "Requests/sec", "Non-2xx", "Socket errors")
    return "; ".join(
        " ".join(line.split()) for line in report.splitlines() if line.strip().startswith(prefixes)
    )


def measure_load(model: Path, directory: Path) -> None:
    """Print the latency and throughput of serving `model`, with files in `directory`."""
    bodies = (json.dumps({"user_id": user}) for user in shortlist.load(model).user_ids)
    (directory / "bodies.jsonl").write_text("\n".join(bodies))
    with run_server(model, directory / "state") as server:
        for connections, seconds in ((1, 5), (8, 10), (600, 4)):
            report = run_wrk(server, directory, KNOWN_USERS_SCRIPT, connections, seconds)
            print(f"{connections} connections: {report}")


def measure_memory_growth(model: Path, directory: Path, batch_count: int = 10) -> None:
    """Print the memory of a server of `model` in `directory` after each of `batch_count` runs."""
    item = json.dumps(shortlist.load(model).pipeline.schema.items.get_id(0))
    with run_server(model, directory / "state") as server:
        process = psutil.Process(server.process.pid)
        for batch in range(batch_count):
            report = run_wrk(server, directory, NEW_USERS_SCRIPT, 4, 20, str(batch), item)
            user_count = StateDirectory(directory / "state").export_events().height
            memory_mib = process.memory_info().rss / 2**20
            print(f"{user_count:,} new users: {memory_mib:.1f} MiB; {report}", flush=True)


def measure_kills(model: Path, directory: Path) -> None:
    """Print how many events are lost when servers of `model` in `directory` are killed."""
    rounds = [
        count_events_lost_on_kill(model, directory / "state", 0.2 + 0.013 * index)
        for index in range(ROUND_COUNT)
    ]
    acknowledged_count, lost_count = map(sum, zip(*rounds, strict=True))
    print(f"{ROUND_COUNT} kills: {acknowledged_count:,} events acknowledged, {lost_count} lost")


def measure_reloads(model: Path, directory: Path) -> None:
    """Print how many requests fail while a server in `directory` reloads versions of `model`."""
    base_model, copy = shortlist.load(model), shutil.copytree(model, directory / "model")
    models = [
        replace(base_model, name=f"{base_model.name}-{index}") for index in range(ROUND_COUNT)
    ]
    with run_server(copy, directory / "state", workers=2) as server:
        request_count, failure_count = count_failures_during_reloads(server, copy, models)
    print(
        f"{ROUND_COUNT} reloads on two workers: {request_count:,} requests, {failure_count} failed"
    )


def main() -> None:
    """Run the benchmarks that the command line names."""
    runs = {
        "load": measure_load,
        "soak": measure_memory_growth,
        "kills": measure_kills,
        "reloads": measure_reloads,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("runs", nargs="+", choices=runs)
    arguments = parser.parse_args()
    for name in arguments.runs:
        with tempfile.TemporaryDirectory() as directory:
            runs[name](arguments.model.absolute(), Path(directory))


if __name__ == "__main__":
    main()
