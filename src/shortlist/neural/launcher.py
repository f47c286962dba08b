"""Runs jobs in a new interpreter, so that no fork or `__main__` guard is needed."""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np

from shortlist.errors import ShortlistError
from shortlist.runtime.context import get_context, update_context
from shortlist.runtime.progress import log_progress_throttled
from shortlist.runtime.resources import OPENMP_SPIN_ENVIRONMENT, get_thread_count

type Arrays = dict[str, np.ndarray]
type Job = dict[str, Any]  # settings and data, by name

PROGRESS_PREFIX, READY_LINE, DONE_LINE = "progress: ", "ready for a job", "job done"


def report_progress(message: str) -> None:
    """Send `message` from a worker to the progress log of its parent."""
    print(PROGRESS_PREFIX + message, flush=True)


@contextmanager
def reuse_workers() -> Iterator[None]:
    """Reuse one worker per job name within the block, because importing PyTorch is slow."""
    with ExitStack() as workers:
        get_worker = cache(lambda name: workers.enter_context(_start_worker(name)))
        with update_context(get_worker=get_worker):
            yield


def run_job(job_name: str, settings: Job, data: Job) -> Arrays:
    """Call `run(settings | data)` of the module `job_name` in this package, in a worker.

    The job is sent through a pipe, so a killed process leaves no training data on disk.
    """
    if (get_worker := get_context().get_worker) is None:
        with reuse_workers():
            return run_job(job_name, settings, data)
    worker, last_output_line = get_worker(job_name), ""
    assert worker.stdin is not None
    assert worker.stdout is not None
    for raw_line in worker.stdout:
        line = raw_line.decode(errors="replace").strip()
        if line == READY_LINE:
            try:
                pickle.dump(settings | data, worker.stdin)
                worker.stdin.flush()
            except OSError:  # the worker has exited, and its output contains the error
                with suppress(OSError):
                    worker.stdin.close()
        elif line == DONE_LINE:
            with suppress(EOFError, pickle.UnpicklingError):  # the worker was killed mid-write
                output: Arrays = pickle.load(worker.stdout)
                return output
        elif line.startswith(PROGRESS_PREFIX):
            log_progress_throttled(line.removeprefix(PROGRESS_PREFIX))
        elif line:
            last_output_line = line
    cause = last_output_line or "it was killed, which often means that memory ran out"
    raise ShortlistError(f"the {job_name} process failed with status {worker.wait()}: {cause}")


def _start_worker(job_name: str) -> subprocess.Popen[bytes]:
    overrides = {
        # The worker finds its packages where this process does, even if a notebook set the path.
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "OMP_NUM_THREADS": str(get_thread_count()),
        "MKL_NUM_THREADS": str(get_thread_count()),
        # glibc would otherwise unmap each step's tensors, and then page-fault them in again.
        "MALLOC_MMAP_THRESHOLD_": str(2**28),
        "MALLOC_TRIM_THRESHOLD_": str(2**29),
    }
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "shortlist.neural.worker", job_name],
        env=OPENMP_SPIN_ENVIRONMENT | os.environ | overrides,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
