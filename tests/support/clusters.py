"""A Ray cluster of several nodes on this machine's loopback address."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress

import psutil

HOST = "127.0.0.2"  # Ray would replace 127.0.0.1 with the public address
START_COMMAND = [sys.executable, "-u", "-m", "ray.scripts.scripts", "start"]
RAY_ENVIRONMENT = {
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_health_check_period_ms": "500",
}


def kill_process_tree(root):
    with suppress(psutil.Error):
        for process in [*root.children(recursive=True), root]:
            with suppress(psutil.Error):
                process.kill()


def is_running_task(node):
    with suppress(psutil.Error):
        return any(child.name() == "ray::_run_task" for child in node.children(recursive=True))
    return False


@contextmanager
def run_two_node_cluster(cpus_per_node):
    """Start a head node and a worker node, each with `cpus_per_node` CPUs and its own directory.

    Yield the head node's address and the worker node's process.
    """
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        port = probe.getsockname()[1]
    address, nodes = f"{HOST}:{port}", []
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as directory:
        head_options = [
            "--head",
            f"--port={port}",
            "--include-dashboard=false",
            f"--temp-dir={directory}",
        ]
        options = ["--block", f"--node-ip-address={HOST}", f"--num-cpus={cpus_per_node}"]
        options += ["--object-store-memory=500000000", "--min-worker-port=0", "--max-worker-port=0"]
        try:
            for role_options in (head_options, [f"--address={address}"]):
                node = psutil.Popen(
                    [*START_COMMAND, *role_options, *options],
                    env=os.environ | RAY_ENVIRONMENT,
                    cwd=tempfile.mkdtemp(dir=directory),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    text=True,
                )
                nodes.append(node)
                lines = []
                for line in node.stdout:
                    lines.append(line)
                    if "Ray runtime started" in line:
                        break
                else:
                    raise RuntimeError("".join(lines))
            yield address, nodes[1]
        finally:
            for node in nodes:
                kill_process_tree(node)
                node.stdout.close()
                node.wait()


def kill_node_when_busy(node, driver):
    """Kill `node` while it runs a task. Return False if the `driver` process exits first."""
    while driver.poll() is None:
        if is_running_task(node):
            kill_process_tree(node)
            return True
        time.sleep(0.02)
    return False
