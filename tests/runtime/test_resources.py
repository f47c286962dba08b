"""Memory and CPU limits from nested cgroups."""

import psutil
import pytest

from shortlist.runtime import resources

MEBIBYTE = 2**20


@pytest.fixture
def mount_cgroups(tmp_path, monkeypatch):
    def write_files(membership, files):
        for name, value in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{value}\n")

    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    return write_files


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": MEBIBYTE}),
        ("0::/a/b", {"a/memory.max": "max", "a/b/memory.max": MEBIBYTE, "other/memory.max": 1}),
        ("0::/a/b:c", {"a/memory.max": MEBIBYTE, "a/b:c/memory.max": 2 * MEBIBYTE}),
        ("4:memory:/slurm/job\n3:pids:/x", {"memory/slurm/memory.limit_in_bytes": MEBIBYTE}),
        ("4:memory:/docker/unmounted", {"memory/memory.limit_in_bytes": MEBIBYTE}),
    ],
    ids=["container", "own cgroup", "ancestor", "version 1", "version 1 container"],
)
def test_the_lowest_cgroup_memory_limit_applies(membership, files, mount_cgroups):
    mount_cgroups(membership, files)
    assert resources.get_memory_limit() == MEBIBYTE


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("2:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": 50, "cpu/a/cpu.cfs_period_us": 100}, 1),
        ("2:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": -1, "cpu/a/cpu.cfs_period_us": 100}, 64),
    ],
)
def test_the_lowest_cgroup_cpu_quota_applies(
    membership, files, expected, mount_cgroups, monkeypatch
):
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    mount_cgroups(membership, files)
    assert resources.get_thread_count() == expected


@pytest.mark.usefixtures("mount_cgroups")
def test_without_cgroups_the_limit_is_total_memory():
    assert resources.get_memory_limit() == psutil.virtual_memory().total
