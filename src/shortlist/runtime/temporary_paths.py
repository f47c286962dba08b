"""Temporary paths that are also removed on SIGTERM, whose default action skips `finally` blocks."""

import os
import shutil
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

_registered_paths: set[Path] = set()


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a new directory with mode 0700 in the system's temporary directory."""
    directory = Path(mkdtemp(prefix="shortlist-"))
    with remove_on_exit(directory):
        yield directory


@contextmanager
def remove_on_exit(path: Path) -> Iterator[Callable[[], None]]:
    """Remove the file or directory at `path` when the block ends, or SIGTERM ends the process.

    Calling the yielded function cancels the removal.
    An existing SIGTERM handler is never replaced, and only the main thread can install one.
    """
    path = path.absolute()
    is_main_thread = threading.current_thread() is threading.main_thread()
    _registered_paths.add(path)
    if is_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _handle_sigterm)
    try:
        yield lambda: _registered_paths.discard(path)
    finally:
        if path in _registered_paths:
            _remove_path(path)
        _registered_paths.discard(path)
        # A Python handler cannot interrupt native code, so restore the default action early.
        is_installed = signal.getsignal(signal.SIGTERM) is _handle_sigterm
        if is_main_thread and is_installed and not _registered_paths:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _handle_sigterm(signal_number: int, _frame: object) -> None:
    for path in _registered_paths.copy():
        _remove_path(path)
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)
    os._exit(128 + signal_number)  # the default action does not terminate PID 1 in a container


def _remove_path(path: Path) -> None:
    """Remove the directory or the file at `path`, if there is one."""
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()
