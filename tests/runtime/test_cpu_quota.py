"""Thread pools are limited to the CPU quota of a container."""

import builtins
import io
import os

import lightgbm
from threadpoolctl import threadpool_info

import shortlist
from shortlist.runtime.resources import get_thread_count, limit_threads
from tests.support.logs import FAST_FIT_OPTIONS, make_random_log


def test_every_library_is_limited_to_a_quota_of_two_cpus_on_a_large_host(monkeypatch):
    quota_path, lightgbm_thread_counts = "/sys/fs/cgroup/cpu.max", set()
    real_exists, real_open, real_train = os.path.exists, open, lightgbm.train

    def open_with_quota(path, *args, **kwargs):
        if path == quota_path:
            return io.StringIO("200000 100000")
        return real_open(path, *args, **kwargs)

    def record_train(parameters, *args, **kwargs):
        lightgbm_thread_counts.add(parameters["num_threads"])
        return real_train(parameters, *args, **kwargs)

    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(os.path, "exists", lambda path: path == quota_path or real_exists(path))
    monkeypatch.setattr(builtins, "open", open_with_quota)
    monkeypatch.setattr(lightgbm, "train", record_train)
    shortlist.fit(make_random_log(600, 100, 8000), horizon="14d", **FAST_FIT_OPTIONS)
    assert lightgbm_thread_counts == {2}
    with limit_threads(None):
        assert get_thread_count() == 2
        assert {pool["num_threads"] for pool in threadpool_info()} == {2}
