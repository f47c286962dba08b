"""The model directory: a JSON manifest, and one subdirectory with the files that it checksums.

A save fills a new subdirectory and then replaces the manifest, which is one atomic step.
"""

import hashlib
import json
import os
import re
import shutil
import uuid
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from shortlist.errors import ShortlistError
from shortlist.io.writers import check_writable, translate_write_errors
from shortlist.persistence.migrations import MIGRATIONS, Manifest, migrate_manifest
from shortlist.persistence.serialization import deserialize, serialize
from shortlist.runtime.temporary_paths import remove_on_exit

FORMAT = "shortlist-model"
FORMAT_VERSION = len(MIGRATIONS) + 1
MANIFEST = "manifest.json"

_LOCK_FILE = ".lock"
_PARTS_NAME = re.compile(r"parts-[0-9a-f]{12}")
_HEADER_KEYS = ("format", "version", "checksum")


def check_destination(directory: Path) -> None:
    """Raise an error unless `directory` is new, is empty or holds a model."""
    if not directory.exists():
        check_writable(directory, [])
    elif not directory.is_dir() or not _is_model_directory(directory):
        raise ShortlistError(
            f"{directory}: exists and is not a model: choose a new or empty directory"
        )


def write_model_directory(directory: Path, contents: dict[str, Any]) -> None:
    """Atomically replace the model in `directory` with the serialized `contents`."""
    check_destination(directory)
    parts = directory / f"parts-{uuid.uuid4().hex[:12]}"
    directory.mkdir(parents=True, exist_ok=True)
    with translate_write_errors(directory), FileLock(directory / _LOCK_FILE):
        with remove_on_exit(parts) as keep_parts:
            parts.mkdir()
            tree = serialize(contents, partial(_write_file, parts))
            checksums = {path.name: _hash_file(path) for path in sorted(parts.iterdir())}
            body = {"parts": parts.name, "checksums": checksums, "contents": tree}
            header = {"format": FORMAT, "version": FORMAT_VERSION, "checksum": _hash_body(body)}
            _write_file(parts, MANIFEST, json.dumps(header | body, indent=1).encode())
            _sync_directory(parts)
            keep_parts()
        (parts / MANIFEST).replace(directory / MANIFEST)
        _sync_directory(directory)
        for path in directory.iterdir():
            if path != parts and _PARTS_NAME.fullmatch(path.name):
                shutil.rmtree(path, ignore_errors=True)


def read_model_checksum(directory: Path) -> str:
    """Return the checksum of the manifest in `directory`, which covers all of the model's files."""
    return str(_read_manifest(directory)["checksum"])


def read_model_directory(directory: Path) -> dict[str, Any]:
    """Return the contents of `directory` in the current format, with records as dicts.

    A concurrent save removes the files of the manifest that it replaces, and the read is then
    retried. No lock is taken, since a reader may lack write permission.
    """
    while True:
        manifest = _read_manifest(directory)
        try:
            return _read_parts(directory, migrate_manifest(manifest))
        except ShortlistError, OSError:
            if _read_manifest(directory)["parts"] == manifest["parts"]:
                raise


def _is_model_directory(directory: Path) -> bool:
    """Return whether `directory` is empty, or holds a complete, partial or corrupted model."""
    paths = list(directory.iterdir())
    has_parts = any(_PARTS_NAME.fullmatch(path.name) and path.is_dir() for path in paths)
    if directory / MANIFEST not in paths:
        is_empty = all(path.name == _LOCK_FILE and not path.stat().st_size for path in paths)
        return has_parts or is_empty
    try:
        manifest = json.loads((directory / MANIFEST).read_bytes())
    except ValueError, RecursionError:
        return has_parts
    return isinstance(manifest, dict) and manifest.get("format") == FORMAT


def _read_parts(directory: Path, manifest: Manifest) -> dict[str, Any]:
    parts = directory / Path(manifest["parts"]).name
    paths = {name: parts / Path(name).name for name in manifest["checksums"]}
    for name, path in paths.items():
        if not path.is_file() or _hash_file(path) != manifest["checksums"][name]:
            raise _create_corruption_error(directory, f"{parts.name}/{name}")
    return dict(deserialize(manifest["contents"], paths))


def _read_manifest(directory: Path) -> Manifest:
    if not (directory / MANIFEST).is_file():
        raise ShortlistError(f"{directory}: has no {MANIFEST}: give a directory that `fit` wrote")
    try:
        manifest: Manifest = json.loads((directory / MANIFEST).read_bytes())
        name, version, checksum = (manifest[key] for key in _HEADER_KEYS)
        is_newer = name == FORMAT and version > FORMAT_VERSION
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise _create_corruption_error(directory, MANIFEST) from error
    if is_newer:
        raise ShortlistError(
            f"{directory}: has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}: upgrade Shortlist"
        )
    body = {key: value for key, value in manifest.items() if key not in _HEADER_KEYS}
    if (name, checksum) != (FORMAT, _hash_body(body)) or type(version) is not int or version < 1:
        raise _create_corruption_error(directory, MANIFEST)
    return manifest


def _write_file(directory: Path, name: str, content: bytes | np.ndarray) -> None:
    with (directory / name).open("xb") as file:
        if isinstance(content, bytes):
            file.write(content)
        else:
            np.save(file, content, allow_pickle=False)
        file.flush()
        os.fsync(file.fileno())


def _sync_directory(directory: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_body(body: object) -> str:
    return hashlib.sha256(json.dumps(body).encode()).hexdigest()


def _create_corruption_error(directory: Path, file_name: str) -> ShortlistError:
    return ShortlistError(
        f"{directory}: {file_name} is missing or corrupted: restore the directory or fit again"
    )
