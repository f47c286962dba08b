"""Runs `shortlist serve` on a free loopback port, for tests and benchmarks."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

ADMIN_KEY = "an-admin-key-for-tests"
ADMIN_HEADERS = {"Authorization": f"Bearer {ADMIN_KEY}"}
STARTUP_TIMEOUT_SECONDS = 180


class ServerClient(httpx.Client):
    """Starts a server process and sends requests to it. `run_server` documents the arguments."""

    def __init__(self, model, state, *options, entry, python):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        super().__init__(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)
        self.log_path = Path(f"{state}.log")
        self.output_path = Path(f"{state}.out")
        command = [*python, *entry, "serve", model, "--state", state]
        with self.log_path.open("w") as log, self.output_path.open("w") as output:
            self.process = subprocess.Popen(
                [*map(str, [*command, "--port", port, *options])],
                env=os.environ | {"SHORTLIST_ADMIN_KEY": ADMIN_KEY, "SHORTLIST_API_KEY": ""},
                stdout=output,
                stderr=log,
                start_new_session=True,
            )

    @property
    def playground_url(self):
        """The playground's URL as the server printed it, or "" if it generated no key."""
        return self.output_path.read_text().removeprefix("Playground:").strip()

    @property
    def authorization(self):
        """The header with the generated key, which this client sends once the server is ready."""
        key = self.playground_url.partition("#key=")[2]
        return {"Authorization": f"Bearer {key}"} if key else {}

    def wait_until_ready(self, worker_count):
        """Wait until `worker_count` workers have started and the server replies."""
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while time.monotonic() < deadline and self.process.poll() is None:
            with suppress(httpx.TransportError):
                ready_count = self.log_path.read_text().count('"ready"')
                if ready_count >= worker_count and self.get("/healthz"):
                    return
            time.sleep(0.05)
        raise RuntimeError(f"the server did not start:\n{self.log_path.read_text()}")

    def kill(self):
        """Send SIGKILL to the server and its workers."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def wait_until(predicate):
    """Poll `predicate` until it is true, for at most 30 seconds."""
    deadline = time.monotonic() + 30
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def run_server(
    model, state, *options, workers=1, entry=("-m", "shortlist"), python=(sys.executable,)
):
    """Serve the model directory `model` with the state directory `state`. Yield a `ServerClient`.

    `options` and `workers` are passed to `serve`. The command starts with `python` and `entry`.
    """
    server = ServerClient(model, state, "--workers", workers, *options, entry=entry, python=python)
    try:
        server.wait_until_ready(workers)
        server.headers.update(server.authorization)
        yield server
    finally:
        server.kill()
        server.close()
