"""Resolves a source string to a database, or to the files of a path, glob, directory or archive.

An optional fragment follows a `#`: a table, a query, a sheet, or a glob of file names.
"""

import glob
import os
import re
import shutil
import tarfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple
from zipfile import ZipFile

from shortlist.errors import ShortlistError
from shortlist.io.layouts import LAYOUTS
from shortlist.io.limits import check_decompressed_size, check_file_count

_URL_PATTERN = re.compile(r"\s*(jdbc:)?[\w+.-]{2,}:(//|/?[^/\\]*@)|[^#]*\bpassword=", re.I)
# Hidden files, documentation, and the files of a Shortlist model directory.
_IGNORED_FILE_PATTERN = re.compile(
    r"(^|/)([._~]|(readme|licen[cs]e)[^/]*$|parts-[0-9a-f]{12}/|manifest\.json$)"
    r"|\.(md|html|pdf|crc)$",
    re.I,
)


class InputFile(NamedTuple):
    """A file to read."""

    path: Path
    name: str  # for messages: differs from `path` for a file extracted from an archive

    @property
    def basename(self) -> str:
        """The last component of `name`."""
        return Path(self.name).name


class InputLocation(NamedTuple):
    """A source string, split at its `#`."""

    address: str  # a path, a glob or a URL
    fragment: str | None  # the text after the `#`, or None if there is none

    @classmethod
    def parse(cls, source: str | os.PathLike[str]) -> InputLocation:
        """Split `source`. A `#` in the name of an existing file does not start the fragment."""
        text = os.fspath(source).removeprefix("sqlite:///")
        if not _URL_PATTERN.match(text):
            text = os.path.expanduser(text)  # noqa: PTH111  (Path normalizes a query's slashes)
            for end in (len(text), *(match.start() for match in re.finditer("#", text))):
                if os.path.exists(text[:end]):  # noqa: PTH110  (Path raises on a long query)
                    return cls(text[:end], text[end + 1 :] or None)
        address, _, fragment = text.partition("#")
        return cls(address, fragment or None)

    @property
    def is_url(self) -> bool:
        """Whether `address` is a URL or a connection string."""
        return bool(_URL_PATTERN.match(self.address))

    @property
    def name(self) -> str:
        """The name for messages and reports, which omits anything that may be a password."""
        label = self.fragment and ("query" if is_query(self.fragment) else self.fragment)
        if self.is_url:
            return f"database {label}" if label and re.fullmatch(r"[\w.]+", label) else "database"
        return f"{self.address}#{label}" if label else self.address

    def list_files(self) -> list[InputFile]:
        """List the files at `address` in natural sort order.

        The hidden files, documentation and model files in a directory are omitted.
        """
        root = Path(self.address)
        if root.is_dir():
            paths: Iterator[Path] = (
                path
                for path in root.rglob("*")
                if not _IGNORED_FILE_PATTERN.search(path.relative_to(root).as_posix())
            )
        elif root.exists():
            return [InputFile(root, self.name)]
        else:
            paths = map(Path, glob.iglob(self.address, recursive=True))  # noqa: PTH207
        files = []
        for path in filter(Path.is_file, paths):
            files.append(InputFile(path, str(path)))
            check_file_count(len(files))
        return sorted(files, key=_get_natural_sort_key)

    def contains_file(self, path: Path) -> bool:
        """Return whether reading this location would read the existing file at `path`."""
        files = [] if self.is_url else self.list_files()
        if Path(self.address).is_dir() and not self.fragment:
            files = list(chain(*group_by_role(files).values())) or files
        return any(path.samefile(file.path) for file in files)


def is_query(fragment: str) -> bool:
    """Return whether `fragment` is a SQL query rather than a table name."""
    return bool(re.match(r"[\s(]*(select|with|table|values)[\s(*]|\s*(--|/\*)", fragment, re.I))


def extract_archive(archive: Path, output_directory: Path) -> list[InputFile]:
    """Extract the data files of `archive` into `output_directory`, and list them in natural order.

    Only regular files are written, and under generated names, which prevents path traversal.
    """
    files, total_bytes = [], 0
    for number, (name, byte_count, content) in enumerate(_iterate_members(archive), 1):
        total_bytes += byte_count
        check_decompressed_size(total_bytes, archive.stat().st_size)
        check_file_count(number)
        name, path = name.removeprefix("./"), output_directory / str(number)
        if content is not None and not _IGNORED_FILE_PATTERN.search(name):
            with path.open("wb") as output_file:
                shutil.copyfileobj(content, output_file)
            files.append(InputFile(path, f"{archive}/{name}"))
    return sorted(files, key=_get_natural_sort_key)


def group_by_role(files: list[InputFile]) -> dict[str, list[InputFile]]:
    """Group `files` as events, items and users, or return {} if their names match no layout."""
    for layout in LAYOUTS:
        groups = {role: match_files(name, files) for role, name in layout.file_patterns.items()}
        if groups.get("events"):
            return {role: group for role, group in groups.items() if group}
    return {}


def match_files(pattern: str, files: list[InputFile]) -> list[InputFile]:
    """Return the `files` whose last path components match the glob `pattern`, ignoring case."""
    return [file for file in files if Path(file.name).match(pattern, case_sensitive=False)]


def _get_natural_sort_key(file: InputFile) -> str:
    """Return a key that sorts part-2 before part-10, because row order may be time order."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name)


def _iterate_members(archive: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    """Yield each member's name, size in bytes and content, which is None unless it is a file."""
    if archive.suffix.lower() == ".zip":
        with ZipFile(archive) as zip_file:
            for entry in zip_file.infolist():
                if entry.flag_bits & 1:
                    raise ShortlistError("the archive is encrypted: extract it first")
                with zip_file.open(entry) as content:
                    yield entry.filename, entry.file_size, None if entry.is_dir() else content
    else:
        with tarfile.open(archive) as tar:
            for member in tar:
                yield member.name, member.size, tar.extractfile(member) if member.isfile() else None
