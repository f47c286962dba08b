"""Overrides two process-wide parser settings during a read, and restores them afterward."""

import csv
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock

from shortlist.io.limits import MAX_LINE_BYTES

# Unless this variable is set, Polars panics on a time zone that is a fixed offset, such as +05:30.
_TIME_ZONE_VARIABLE = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"

_lock, _restore_callbacks = Lock(), ExitStack()
_active_read_count = 0


@contextmanager
def override_parser_settings() -> Iterator[None]:
    """Within the block, make `csv` accept long cells and Polars accept fixed UTC offsets.

    Neither library has a per-call option. Blocks may be nested or run concurrently in threads, so
    the last block to exit restores the settings.
    """
    global _active_read_count
    with _lock:
        _active_read_count += 1
        if csv.field_size_limit() < MAX_LINE_BYTES:
            _restore_callbacks.callback(csv.field_size_limit, csv.field_size_limit(MAX_LINE_BYTES))
        if _TIME_ZONE_VARIABLE not in os.environ:
            os.environ[_TIME_ZONE_VARIABLE] = "1"
            _restore_callbacks.callback(os.environ.pop, _TIME_ZONE_VARIABLE, None)
    try:
        yield
    finally:
        with _lock:
            _active_read_count -= 1
            if not _active_read_count:
                _restore_callbacks.close()
