"""The thread count and memory limit of the process."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from math import ceil
from pathlib import Path

from shortlist.runtime.context import get_context, update_context

# By default, idle OpenMP threads spin for so long that a fit on shared cores is many times slower.
OPENMP_SPIN_ENVIRONMENT = {"GOMP_SPINCOUNT": "10000"}

_CGROUP_ROOT, _CGROUP_MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def get_thread_count() -> int:
    """Return the context's thread count, or else the CPU count that affinity and cgroups allow."""
    from joblib import cpu_count

    return get_context().thread_count or min([int(cpu_count()), *_read_cpu_quotas()])


def use_threads(count: int | None) -> AbstractContextManager[None]:
    """Use `count` threads in thread pools and LightGBM. None keeps the current thread count."""
    return update_context(thread_count=count or get_thread_count())


@contextmanager
def limit_threads(count: int | None) -> Iterator[None]:
    """Use `count` threads in thread pools, LightGBM, BLAS and OpenMP within the block.

    None means the value of `get_thread_count`.
    """
    import scipy.linalg  # noqa: F401  (a BLAS can be limited only once it is loaded)
    from threadpoolctl import threadpool_limits

    with use_threads(count), threadpool_limits(get_thread_count()):
        yield


def map_in_threads[Job, Result](
    function: Callable[[Job], Result], jobs: Iterable[Job]
) -> Iterator[Result]:
    """Yield `function(job)` for each of `jobs` in order, with a bounded buffer of results."""
    thread_count = get_thread_count()
    with ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(function, jobs, buffersize=2 * thread_count)


def get_memory_limit() -> int:
    """Return the minimum of the machine's total memory and its cgroup limits, in bytes.

    Free memory is not used, because it varies between runs and would make fits irreproducible.
    """
    import psutil

    limits = [psutil.virtual_memory().total]
    for directory in _list_cgroup_directories("memory"):
        limits += _read_integers(directory, "memory.max", "memory.limit_in_bytes")
    return min(limits)


def _read_cpu_quotas() -> Iterator[int]:
    for directory in _list_cgroup_directories("cpu"):
        match _read_integers(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                yield ceil(quota / period)


def _list_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield this process's v1 or v2 cgroup and its ancestors, whose limits all apply."""
    with suppress(OSError):
        for line in _CGROUP_MEMBERSHIP.read_text(errors="surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount = _CGROUP_ROOT / controller if controllers else _CGROUP_ROOT
                cgroup = Path(path.lstrip("/"))
                yield from map(mount.joinpath, (cgroup, *cgroup.parents))


def _read_integers(directory: Path, *file_names: str) -> list[int]:
    """Return the integers in the files `file_names` of `directory`.

    Missing files are skipped, as are the values `max` and `-1`, which mean no limit.
    """
    tokens = []
    for name in file_names:
        with suppress(OSError):
            tokens += (directory / name).read_text().split()
    return [int(token) for token in tokens if token.isdigit()]
