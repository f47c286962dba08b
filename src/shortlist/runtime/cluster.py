"""Runs jobs in this process, or distributes them over a Ray cluster."""

import dataclasses
import io
import os
import pickle
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from importlib.util import find_spec
from itertools import batched, chain
from math import ceil
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from shortlist.errors import ShortlistError
from shortlist.runtime.context import get_context, update_context
from shortlist.runtime.plugin_loader import execute_plugins, get_loaded_plugins
from shortlist.runtime.resources import (
    get_memory_limit,
    get_thread_count,
    limit_threads,
    map_in_threads,
    use_threads,
)

FIRST_PYTHON_WITHOUT_RAY = (3, 15)  # as in the marker of the `ray` extra in pyproject.toml
# The memory estimate of a fit excludes concurrent jobs, so these constants limit concurrency.
MAX_CONCURRENT_JOBS, MEMORY_BYTES_PER_JOB = 8, 2 * 2**30


@contextmanager
def use_cluster(address: str | None) -> Iterator[None]:
    """Make `map_distributed` use the Ray cluster at `address` within the block.

    The address "local" starts a cluster on this machine, and None keeps the current setting. A
    connection that the calling program has already opened is reused and left open.
    """
    with ExitStack() as stack:
        if address is not None:
            _connect_to_ray(address, stack)
            stack.enter_context(update_context(uses_ray=True))
        yield


def map_distributed[Shared, Job, Result](
    function: Callable[[Shared, Job], Result], shared: Shared, jobs: Iterable[Job]
) -> Iterator[Result]:
    """Yield `function(shared, job)` for each of `jobs`, in order.

    On a cluster, `shared` is sent only once. A nested call on a Ray worker runs locally.
    """
    if get_context().uses_ray:
        return _map_on_workers(function, shared, jobs, get_thread_count())
    return (function(shared, job) for job in jobs)


def map_single_threaded[Shared, Job, Result](
    function: Callable[[Shared, Job], Result], shared: Shared, jobs: Iterable[Job]
) -> Iterator[Result]:
    """Yield `function(shared, job)` for each of `jobs`, in order, with one thread per job.

    The jobs run concurrently, which is faster than `map_distributed` for many jobs that parallelize
    poorly.
    """
    max_jobs_in_memory = ceil(get_memory_limit() / MEMORY_BYTES_PER_JOB)
    batch_size = min(get_thread_count(), MAX_CONCURRENT_JOBS, max_jobs_in_memory)
    batches = batched(jobs, batch_size, strict=False)
    return chain.from_iterable(map_distributed(partial(_run_batch, function), shared, batches))


def _run_batch(function: Callable[..., Any], shared: object, jobs: Iterable[Any]) -> list[Any]:
    def run_job(job: object) -> object:
        with use_threads(1):
            return function(shared, job)

    with threadpool_limits(1):
        return list(map_in_threads(run_job, jobs))


def _connect_to_ray(address: str, stack: ExitStack) -> None:
    """Connect unless Ray is already initialized, and register the shutdown on `stack`."""
    if find_spec("ray") is None:
        if sys.version_info >= FIRST_PYTHON_WITHOUT_RAY:
            raise ShortlistError(
                "--ray (ray= in Python) is unavailable, because Ray has no build for Python 3.15: "
                "omit the option, or install Shortlist with its `ray` extra on Python 3.14"
            )
        raise ShortlistError(
            "--ray (ray= in Python) needs Ray: install Shortlist with its `ray` extra "
            "(in a checkout, pip install '.[ray]'), or omit the option"
        )
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    if ray.is_initialized():
        return
    options: dict[str, Any] = {}
    if address == "local":
        # Ray would otherwise replace the loopback address with the machine's public one.
        ray._private.ray_constants.ENABLE_RAY_CLUSTER = False
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        options = {"_node_ip_address": "127.0.0.1", "include_dashboard": False}
    try:
        ray.init(address, logging_level="error", log_to_driver=False, **options)
    except (OSError, ValueError, RuntimeError) as error:
        raise ShortlistError(
            f"cannot connect to Ray at {address!r:.80}: {error}. Give `local`, or run on a node "
            "of a running cluster and give its HOST:PORT"
        ) from error
    stack.callback(ray.shutdown)


def _map_on_workers(
    function: Callable[..., Any], shared: object, jobs: Iterable[Any], thread_count: int
) -> Iterator[Any]:
    import ray

    cpu_counts = [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]]
    # Every task uses the driver's thread count, because BLAS rounding depends on it.
    cpus_per_task = max(min(thread_count, max(cpu_counts)), 1)
    task = ray.remote(_run_task).options(num_cpus=cpus_per_task, max_retries=3)
    shared_refs, pending_refs = None, deque[Any]()

    def wait_for_oldest_task() -> object:
        try:
            result = pickle.loads(ray.get(pending_refs.popleft()))
        except ray.exceptions.RayError as error:
            raise ShortlistError(f"a task failed on the Ray cluster: {error}") from error
        if isinstance(result, ShortlistError):
            raise result
        return result

    for job in jobs:
        # Ray resolves a top-level reference for every task, but not a reference inside a list.
        shared_refs = shared_refs or [ray.put(_serialize(shared))]
        payload = _serialize((function, job))
        pending_refs.append(task.remote(shared_refs, payload, thread_count, get_loaded_plugins()))
        if len(pending_refs) > 2 * max(sum(cpu_counts) / cpus_per_task, 2):
            yield wait_for_oldest_task()
    while pending_refs:
        yield wait_for_oldest_task()


def _run_task(
    shared_refs: list[Any], payload: bytes, thread_count: int, plugins: dict[Path, bytes]
) -> bytes:
    execute_plugins(plugins)
    function, job = pickle.loads(payload)
    with limit_threads(thread_count):
        try:
            return _serialize(function(_fetch_shared(*shared_refs), job))
        except ShortlistError as error:
            return _serialize(error)


@lru_cache(maxsize=1)
def _fetch_shared(object_ref: Any) -> object:
    import ray

    return pickle.loads(ray.get(object_ref))


def _serialize(value: object) -> bytes:
    """Pickle `value`, without the cached properties of its dataclasses.

    Arrays that Ray serializes arrive read-only, which would make Numba recompile every kernel.
    """
    from ray.cloudpickle import CloudPickler

    class FieldsOnlyPickler(CloudPickler):  # type: ignore[misc]
        def reducer_override(self, obj: Any) -> Any:
            if dataclasses.is_dataclass(cls := type(obj)):
                return cls, tuple(getattr(obj, field.name) for field in dataclasses.fields(obj))
            return super().reducer_override(obj)

    FieldsOnlyPickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()
