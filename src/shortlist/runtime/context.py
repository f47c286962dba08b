"""The execution settings of the current call: threads, progress output, Ray and worker processes.

Components are fitted through `fit(log)`, which plugins also implement, so the settings cannot be
passed as an argument. They are stored in a context variable, and scoped to a `with` block.
"""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any


@dataclass
class ProgressClock:
    """The `perf_counter` times at which progress output was enabled and last printed a line."""

    start_time: float
    last_output_time: float


@dataclass(frozen=True)
class ExecutionContext:
    """The settings that apply within one `update_context` block."""

    thread_count: int | None = None  # None means all available CPUs
    progress: ProgressClock | None = None  # None disables progress output
    uses_ray: bool = False
    # Returns the worker process for a job name. It is None outside a `reuse_workers` block.
    get_worker: Callable[[str], subprocess.Popen[bytes]] | None = None


_context = ContextVar("execution", default=ExecutionContext())  # noqa: B039  (it is immutable)


def get_context() -> ExecutionContext:
    """Return the settings of the innermost `update_context` block."""
    return _context.get()


@contextmanager
def update_context(**changes: Any) -> Iterator[None]:
    """Apply `changes` to the fields of `ExecutionContext` for the duration of the block."""
    with _context.set(replace(get_context(), **changes)):
        yield
