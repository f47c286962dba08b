"""`shortlist serve` as a real process on loopback."""

import json
import shutil
import signal
import socket
import subprocess
import sys

import polars as pl
import psutil
import pytest

from shortlist.state.exposure_log import SqliteExposureLog
from tests.support.servers import ADMIN_KEY, run_server, wait_until
from tests.support.stress import count_events_lost_on_kill, count_failures_during_reloads

pytestmark = pytest.mark.slow


def test_a_kill_loses_no_acknowledged_event(model_directory, tmp_path):
    for _ in range(2):
        acknowledged_count, lost_count = count_events_lost_on_kill(
            model_directory, tmp_path / "state"
        )
        assert acknowledged_count > 0
        assert lost_count == 0


def request_available_items(server):
    """Send 20 requests on new connections, so that they are spread over the workers."""
    body, headers = {"only": ["item-1", "item-2"]}, {"Connection": "close"}
    replies = [server.post("/v1/recommend", json=body, headers=headers) for _ in range(20)]
    return {item["item_id"] for reply in replies for item in reply.json()["items"]}


def test_two_workers_share_a_catalog_file_reloads_and_an_experiment(
    run_cli, model, other_model, model_directory, tmp_path
):
    source_directory = shutil.copytree(model_directory, tmp_path / "model")
    catalog_path = tmp_path / "stock.csv"
    catalog_path.write_text("item_id,available\nitem-1,no\n")
    run_cli("ab plan --baseline 0.1 --mde 0.1 --arm control=model --arm b=source:ease --out t.toml")
    options = "--catalog", catalog_path, "--experiment", "t.toml"
    with run_server(source_directory, tmp_path / "state", *options, workers=2) as server:
        assert request_available_items(server) == {"item-2"}
        assert "shortlist_lists_total 20.0" in server.get("/metrics").text
        catalog_path.write_text("item_id,available\nitem-1,yes\nitem-2,no\n")
        wait_until(lambda: request_available_items(server) == {"item-1"})

        request_count, failure_count = count_failures_during_reloads(
            server, source_directory, [other_model, model, other_model]
        )
        assert request_count > 0
        assert failure_count == 0
        wait_until(lambda: server.log_path.read_text().count(f'"model": "{other_model.name}"') >= 3)

        assert len(psutil.Process(server.process.pid).children()) >= 2
        server.process.kill()  # the workers must flush their exposures and exit
        server.process.wait()
        wait_until(lambda: server.log_path.read_text().count('"stopped"') == 2)
    exposures = pl.concat(SqliteExposureLog(tmp_path / "state").read_batches("t"))
    assert exposures.height == request_count
    assert exposures["arm"].n_unique() == 2
    assert exposures.n_unique(["user_id", "arm"]) == exposures.n_unique("user_id")


def test_the_log_from_startup_to_sigterm_is_json_without_the_key(
    run_cli, model_directory, tmp_path
):
    with run_server(model_directory, tmp_path / "state") as server:
        port = server.base_url.port
        assert "cannot listen" in run_cli(f"serve MODEL --port {port} --state other", 1).err
        with socket.create_connection(("127.0.0.1", port)) as connection:  # loopback, with no key
            connection.sendall(
                f"GET /v1/browse HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n\r\n".encode()
            )
            assert b" 401 " in connection.recv(100)
        server.post("/v1/recommend", json={"user_id": "user-17"})
        server.process.terminate()
        assert server.process.wait(30) in (0, -signal.SIGTERM)
    log_text = server.log_path.read_text()
    assert (tmp_path / "state" / "api-key").read_text() not in log_text
    log_events = [json.loads(line)["event"] for line in log_text.splitlines()]
    assert log_events == ["starting", "ready", "request", "request", "stopped"]


def test_schemathesis_finds_no_server_error_and_no_reply_outside_the_schema(
    model_directory, tmp_path
):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    checks += ",response_schema_conformance"
    with run_server(model_directory, tmp_path / "state") as server:
        command = [sys.executable, "-m", "schemathesis.cli", "run"]
        command += [f"{server.base_url}/openapi.json"]
        command += ["--checks", checks, "--max-examples", "30", "--seed", "0"]
        command += ["--phases", "coverage,fuzzing", "--suppress-health-check", "all"]
        command += ["--header", f"Authorization: Bearer {ADMIN_KEY}"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-2000:]
    assert '"status": 500' not in server.log_path.read_text()
