"""Opens any table source, and translates read failures to one-line errors that name the file."""

import csv
import lzma
import os
import sqlite3
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from compression.zstd import ZstdError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote
from zipfile import BadZipFile

import narwhals as nw
import polars as pl
from fastexcel import FastExcelError
from narwhals.typing import IntoFrame

from shortlist.errors import ShortlistError, summarize_error
from shortlist.io import locations
from shortlist.io.databases import read_postgres
from shortlist.io.formats import read_file
from shortlist.io.layouts import NO_LAYOUT, Layout, is_auxiliary_file
from shortlist.io.locations import InputFile, InputLocation
from shortlist.io.parser_settings import override_parser_settings
from shortlist.io.read_request import ROWS_PER_BATCH, ReadRequest
from shortlist.runtime.temporary_paths import create_temporary_directory

type TableSource = str | os.PathLike[str] | IntoFrame

_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_CORRUPTION_ERRORS = (
    *(EOFError, zlib.error, lzma.LZMAError, ZstdError, BadZipFile, tarfile.TarError, csv.Error),
    *(pl.exceptions.PolarsError, pl.exceptions.PanicException, FastExcelError, NotImplementedError),
)


@dataclass(repr=False)  # a database URL or a query may contain a password
class TableInput:
    """One table that is ready to be read."""

    name: str  # for messages
    content: pl.DataFrame | str | list[InputFile]  # a str is a database URL
    fragment: str | None = None  # a sheet, a table or a query
    unread_names: Sequence[str] = ()  # other files in the same directory or archive

    def read_batches(self, request: ReadRequest) -> Iterator[tuple[str, pl.DataFrame, Layout]]:
        """Yield at least one batch, as a tuple of the file name, the rows and the file's layout.

        `request` contains the read options, and collects the warnings.
        """
        if self.unread_names:
            request.warnings.add(f"did not read {self.unread_names!r:.200}")
        if isinstance(self.content, pl.DataFrame):
            for frame in list(self.content.iter_slices(ROWS_PER_BATCH)) or [self.content]:
                yield self.name, frame, NO_LAYOUT
        elif isinstance(self.content, str):
            with _translate_read_errors(self.name):
                for frame in read_postgres(self.content, self.fragment):
                    yield self.name, frame, NO_LAYOUT
        else:
            for file in self.content:
                with _translate_read_errors(file.name):
                    frames, layout = read_file(file, self.fragment, request)
                    for frame in frames:
                        if file.name != self.name:
                            frame = _add_partition_columns(frame, file)
                        yield file.name, frame, layout


@contextmanager
def open_tables(source: TableSource, role: str) -> Iterator[dict[str, TableInput]]:
    """Open `source` as the table for `role`, such as "events", and yield the tables by role.

    A directory or an archive may also contain tables for other roles. All of them can be read only
    inside the `with` block.
    """
    with override_parser_settings(), ExitStack() as cleanup:
        if isinstance(source, str | os.PathLike):
            yield _open_location(InputLocation.parse(source), role, cleanup)
        else:
            yield {role: TableInput(role, _convert_to_polars(source, role))}


def _open_location(location: InputLocation, role: str, cleanup: ExitStack) -> dict[str, TableInput]:
    """Return the tables at `location` by role. Extracted files are removed when `cleanup` exits."""
    if location.is_url:
        if not location.address.lower().startswith("postgres"):
            raise ShortlistError(f"{role}: only postgresql:// URLs can be read: export a file")
        return {role: TableInput(location.name, location.address, location.fragment)}
    with _translate_read_errors(location.name):
        path = Path(location.address)
        if path.name.lower().endswith(_ARCHIVE_SUFFIXES) and path.is_file():
            directory = cleanup.enter_context(create_temporary_directory())
            return _select_tables(location, locations.extract_archive(path, directory), role)
        files = location.list_files()
        if path.is_dir():
            return _select_tables(location, files, role)
        if not files:
            raise ShortlistError("no such file: give a file, directory, glob or URL")
        return {role: TableInput(location.name, files, location.fragment)}


def _select_tables(
    location: InputLocation, files: list[InputFile], role: str
) -> dict[str, TableInput]:
    """Assign the `files` of a directory or an archive to tables, by role."""
    if pattern := location.fragment:
        groups = {role: locations.match_files(pattern, files)}
    else:
        groups = locations.group_by_role(files) or {role: files}
    if not groups.get(role):
        names = [file.basename for file in files]
        raise ShortlistError(f"no {role} file among {names!r:.200}: add '#FILE' to the path")
    used_files = {file for group in groups.values() for file in group}
    unread_names = [file.basename for file in files if not (pattern or file in used_files)]
    stem = groups[role][0].basename.partition(".")[0].lower()
    for name in unread_names:
        if name.lower().startswith(stem) and not is_auxiliary_file(name):
            raise ShortlistError(
                f"{name!r} may contain more {role}: add '#PATTERN' to the path, "
                f"such as '#{stem}*', to select the files to read"
            )
    tables = {
        group_role: TableInput(group[0].name if len(group) == 1 else location.name, group)
        for group_role, group in groups.items()
    }
    tables[role].unread_names = unread_names
    return tables


def _add_partition_columns(frame: pl.DataFrame, file: InputFile) -> pl.DataFrame:
    """Add a column for each Hive partition directory, such as `date=2024-03-31`."""
    partitions = (name.partition("=") for name in Path(file.name).parent.parts)
    return frame.with_columns(
        pl.lit(None if value == _NULL_PARTITION else unquote(value), pl.String).alias(key)
        for key, _, value in partitions
        if key and value and key not in frame
    )


def _convert_to_polars(source: IntoFrame, role: str) -> pl.DataFrame:
    if nw.dependencies.is_pandas_dataframe(source):
        levels = [name for name in source.index.names if name is not None and name not in source]
        source = source.reset_index(levels) if levels else source
    try:
        return nw.from_native(source).lazy().collect().to_polars()
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise ShortlistError(
            f"{role}: {summarize_error(error)}. Give a path, or a pandas, Polars or Arrow frame "
            "with one type in each column"
        ) from error


@contextmanager
def _translate_read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except ShortlistError as error:
        raise ShortlistError(f"{name}: {error}") from None
    except UnicodeError as error:
        raise ShortlistError(
            f"{name}: the file is not {getattr(error, 'encoding', 'utf-8').upper()} text: give its "
            "--encoding, such as cp1252, latin-1 or utf-16-le"
        ) from error
    except (OSError, sqlite3.Error, *_CORRUPTION_ERRORS) as error:
        message = f"{name}: cannot be read ({summarize_error(error)})"
        if not isinstance(error, sqlite3.Error) and not getattr(error, "errno", None):
            message += ": the file is truncated or corrupted, so export or copy it again"
        raise ShortlistError(message) from error
