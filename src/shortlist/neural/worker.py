"""The process that `launcher.run_job` starts. It reads pickled jobs from standard input."""

import os
import pickle
import sys
from importlib import import_module
from queue import SimpleQueue
from threading import Thread
from typing import Any, BinaryIO

from shortlist.neural.launcher import DONE_LINE, READY_LINE, Job


def _read_jobs(pipe: BinaryIO, jobs: SimpleQueue[Job]) -> None:
    """Move jobs from `pipe` to `jobs`, and exit the process when the parent closes `pipe`."""
    try:
        while True:
            jobs.put(pickle.load(pipe))
    finally:
        os._exit(1)


def _detach_stdin() -> BinaryIO:
    """Return a duplicate of standard input, and redirect the original to the null device.

    On Windows, loading a DLL can deadlock while a thread is blocked reading standard input.
    """
    pipe = os.fdopen(os.dup(0), "rb")
    null_descriptor = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null_descriptor, 0)
    os.close(null_descriptor)
    return pipe


def _run_next_job(module: Any, jobs: SimpleQueue[Job]) -> None:
    print(f"\n{READY_LINE}", flush=True)
    output = module.run(jobs.get())
    print(f"\n{DONE_LINE}", flush=True)
    pickle.dump(output, sys.stdout.buffer)
    sys.stdout.buffer.flush()


def main(job_name: str) -> None:
    """Run jobs with the module `job_name` of this package, until the parent closes the pipe."""
    pipe = _detach_stdin()
    module = import_module(f"shortlist.neural.{job_name}")  # before a thread blocks on the pipe
    jobs: SimpleQueue[Job] = SimpleQueue()
    Thread(target=_read_jobs, args=[pipe, jobs], daemon=True).start()
    while True:
        _run_next_job(module, jobs)


if __name__ == "__main__":
    main(sys.argv[1])
