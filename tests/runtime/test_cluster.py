"""A Ray cluster produces the same results as a single process."""

import os
import pickle
import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

import shortlist
from shortlist import ShortlistError
from shortlist.runtime import cluster
from tests.support.clusters import RAY_ENVIRONMENT, kill_node_when_busy, run_two_node_cluster
from tests.support.logs import FAST_FIT_OPTIONS
from tests.support.plugins import EXAMPLE_PLUGIN, PLUGIN_CONFIG

requires_ray = pytest.mark.skipif(
    find_spec("ray") is None, reason="Ray is not installed; it has no build for Python 3.15"
)

FIT_OPTIONS = FAST_FIT_OPTIONS | {
    "horizon": "14d",
    "threads": 1,
    "config": FAST_FIT_OPTIONS["config"] | PLUGIN_CONFIG,
}
DRIVER_SCRIPT = f"""
import pickle, sys, shortlist
from shortlist.data.synthetic import synthetic_shop
from shortlist.recommender import batch

shortlist.load_plugin({str(EXAMPLE_PLUGIN)!r})
assert batch.MAX_BLOCK_USERS > 100
batch.MAX_BLOCK_USERS = 100

def compute_outputs(ray=None):
    shop = synthetic_shop(0.2)
    model = shortlist.fit(*shop, **{FIT_OPTIONS!r}, ray=ray)
    results = shortlist.evaluate(shop.events, **{FIT_OPTIONS!r}, seeds=2, ray=ray).results
    return dict(
        model_name=model.name,
        lists=model.recommend_many(model.user_ids, ray=ray).rows(),
        metrics={{name: system.metrics for name, system in results.systems.items()}},
        ablations=results.ablations,
    )

with open(sys.argv[1], "wb") as file:
    pickle.dump(compute_outputs(*sys.argv[2:]), file)
"""
LOCAL_CLUSTER_SCRIPT = """
from contextlib import suppress
import psutil
from shortlist import ShortlistError
from shortlist.runtime.cluster import map_distributed, use_cluster

def run_job(message, should_fail):
    if should_fail:
        raise ShortlistError(message)
    return "done"

with use_cluster("local"):
    try:
        for result in map_distributed(run_job, "error from a worker", [False, True]):
            print(result)
    except ShortlistError as error:
        print(error)
    sockets = []
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # some are short-lived
            sockets += process.net_connections()
    print(*{socket.laddr.ip for socket in sockets if socket.status == "LISTEN"})
"""


@pytest.mark.slow
@requires_ray
def test_two_nodes_reproduce_the_local_outputs_when_one_is_killed(tmp_path):
    command = [sys.executable, "-c", DRIVER_SCRIPT]
    subprocess.run([*command, tmp_path / "local"], check=True)
    with run_two_node_cluster(cpus_per_node=1) as (address, worker_node):
        environment = os.environ | RAY_ENVIRONMENT
        driver = subprocess.Popen([*command, tmp_path / "ray", address], env=environment)
        assert kill_node_when_busy(worker_node, driver)
        assert driver.wait() == 0
    expected, actual = (pickle.loads((tmp_path / name).read_bytes()) for name in ("local", "ray"))
    assert expected["ablations"]
    assert actual == expected


@pytest.mark.slow
@requires_ray
def test_a_local_cluster_listens_only_on_loopback_and_propagates_errors():
    command = [sys.executable, "-c", LOCAL_CLUSTER_SCRIPT]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-3000:]
    result, error, addresses = process.stdout.splitlines()
    assert result == "done"
    assert error == "error from a worker"
    assert addresses
    assert set(addresses.split()) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


@pytest.mark.parametrize(
    ("version", "expected"),
    [((3, 14, 0), r"needs Ray.*\[ray\]"), ((3, 15, 0), r"Ray has no build for Python 3\.15")],
)
def test_the_error_explains_why_ray_is_unavailable(version, expected, shop, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setattr(cluster, "sys", SimpleNamespace(version_info=version))
    with pytest.raises(ShortlistError, match=expected):
        shortlist.fit(shop.events, **FAST_FIT_OPTIONS, ray="local")
