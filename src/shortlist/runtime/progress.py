"""Prints progress as plain lines on standard error, for terminals, notebooks and log files."""

import sys
import time
from contextlib import AbstractContextManager

from shortlist.runtime.context import ProgressClock, get_context, update_context

THROTTLE_SECONDS = 10


def enable_progress(is_enabled: bool = True) -> AbstractContextManager[None]:
    """Print progress within the block if `is_enabled`. Outside such a block nothing is printed."""
    now = time.perf_counter()
    return update_context(progress=ProgressClock(now, now) if is_enabled else None)


def log_progress(message: str) -> None:
    """Print `message`, which names the step that is about to start, with the elapsed time."""
    if clock := get_context().progress:
        clock.last_output_time = now = time.perf_counter()
        print(f"[{now - clock.start_time:5.1f} s] {message}", file=sys.stderr, flush=True)


def log_progress_throttled(message: str) -> None:
    """Print `message` unless a line was printed in the last `THROTTLE_SECONDS`."""
    clock = get_context().progress
    if clock and time.perf_counter() - clock.last_output_time >= THROTTLE_SECONDS:
        log_progress(message)
