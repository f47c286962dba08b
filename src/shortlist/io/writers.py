"""Writes tables and text files atomically, and checks that an output is not also an input."""

import errno
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from queue import Queue, ShutDown
from secrets import token_hex
from typing import IO

import polars as pl
from polars.io.plugins import register_io_source

from shortlist.errors import ShortlistError, summarize_error
from shortlist.io.locations import InputLocation
from shortlist.io.tables import read_table
from shortlist.runtime.temporary_paths import remove_on_exit

type InputSources = Iterable[str | os.PathLike[str] | None]

_ID_COLUMN_PATTERN = r"^(.*_id|prediction)$"
_FORMULA_PATTERN = r"^(\s*[=+@-]|[\t\r])"
_TABLE_SUFFIXES = (".parquet", ".csv", ".jsonl", ".ndjson")


def check_table_output(path: Path, inputs: InputSources = ()) -> None:
    """Raise unless a table can be written to `path` without overwriting one of `inputs`.

    Commands call this first, so that they fail before their long-running work.
    """
    if path.suffix.lower() not in _TABLE_SUFFIXES:
        raise ShortlistError(f"{path}: give a file name that ends in {', '.join(_TABLE_SUFFIXES)}")
    check_writable(path, inputs)


def check_writable(path: Path, inputs: InputSources) -> None:
    """Raise if `path` is not writable, or is a file of one of the table sources in `inputs`.

    None entries in `inputs` are ignored.
    """
    if path.is_dir():
        raise ShortlistError(f"{path}: is a directory: give a file name")
    locations = map(InputLocation.parse, filter(None, inputs))
    if path.exists() and any(location.contains_file(path) for location in locations):
        raise ShortlistError(f"{path}: is also an input: choose another output path")
    directory = next(filter(Path.exists, path.absolute().parents))
    if not directory.is_dir() or not os.access(directory, os.W_OK):
        raise ShortlistError(f"{directory}: is not a writable directory: choose another path")


def write_table(frame: pl.DataFrame, path: Path) -> None:
    """Write `frame` to `path`, in the format that its suffix names."""
    write_frames([frame], path)


def write_frames(frames: Iterable[pl.DataFrame], path: Path) -> int:
    """Stream one or more `frames` to `path` as one table, and return its row count."""
    check_table_output(path)
    suffix, row_counts = path.suffix.lower(), []

    def count_rows(frame: pl.DataFrame) -> pl.DataFrame:
        row_counts.append(frame.height)
        return frame

    frames = map(count_rows, frames)
    with _open_atomically(path) as file:
        if suffix == ".parquet":
            _write_parquet(frames, file)
        elif suffix == ".csv":
            file.writelines(encode_csv(frames))
        else:
            file.writelines(frame.write_ndjson().encode() for frame in frames)
    return sum(row_counts)


def encode_csv(frames: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    """Yield `frames` as the chunks of one CSV table.

    Text that a spreadsheet would evaluate as a formula gets a leading apostrophe, except in ids.
    """
    text = pl.selectors.string(include_categorical=True) - pl.selectors.matches(_ID_COLUMN_PATTERN)
    for index, frame in enumerate(frames):
        escaped = frame.with_columns(text.cast(pl.String).str.replace(_FORMULA_PATTERN, "'$1"))
        yield escaped.write_csv(include_header=index == 0).encode()


def write_text(text: str, path: Path, permissions: int = 0o666) -> None:
    """Write `text` to `path` as UTF-8. A new file has the mode `permissions & ~umask`."""
    with _open_atomically(path, permissions) as file:
        file.write(text.encode())


def write_new_tables(tables: dict[str, pl.DataFrame], output_directory: Path) -> None:
    """Write each of `tables` to `output_directory` as NAME.parquet, where NAME is its key.

    If one of these files exists with different content, raise before writing any file, because it
    may be the user's own data.
    """
    paths = {name: output_directory / f"{name}.parquet" for name in tables}
    for name, path in paths.items():
        if path.exists() and not read_table(path, name).frame.equals(tables[name]):
            raise ShortlistError(f"{path}: has other content: remove it, or use another directory")
    for name, path in paths.items():
        write_table(tables[name], path)


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Add `path` to errors such as a full disk, which libraries report without a file name."""
    try:
        yield
    except (OSError, pl.exceptions.ComputeError) as error:
        message = f"cannot be written ({summarize_error(error)}), and is unchanged"
        raise OSError(getattr(error, "errno", None) or errno.EIO, message, str(path)) from error


def _write_parquet(frames: Iterator[pl.DataFrame], file: IO[bytes]) -> None:
    """Stream `frames` to Polars' sink through a queue.

    Polars would otherwise run `frames` on its own threads, without this thread's context variables
    and database connections, and would block this thread's signal handlers until the end.
    """
    first_frame, queue = next(frames), Queue[pl.DataFrame](maxsize=1)

    def drain_queue(*_: object) -> Iterator[pl.DataFrame]:
        with suppress(ShutDown):
            while True:
                yield queue.get()

    source = register_io_source(drain_queue, schema=first_frame.schema, validate_schema=True)
    with ThreadPoolExecutor() as executor, suppress(ShutDown):
        sink = executor.submit(source.sink_parquet, file)
        sink.add_done_callback(lambda _: queue.shutdown())  # unblocks `put` if the sink fails
        try:
            for frame in chain([first_frame], frames):
                queue.put(frame)
        finally:
            queue.shutdown()
    sink.result()


@contextmanager
def _open_atomically(path: Path, permissions: int = 0o666) -> Iterator[IO[bytes]]:
    """Yield a temporary file, which is synced to disk and renamed to `path` when the block ends."""
    target = path.resolve()  # so that a symbolic link is preserved
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{target.name:.200}.{token_hex(4)}")
    opener = partial(os.open, mode=permissions)
    with remove_on_exit(temporary_path):
        with translate_write_errors(path), open(temporary_path, "xb", opener=opener) as file:
            if target.exists():
                temporary_path.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
