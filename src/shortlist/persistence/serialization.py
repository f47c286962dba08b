"""Converts nested values to a JSON tree and its files, and back."""

import dataclasses
import hashlib
import io
import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from types import NoneType
from typing import Any

import numpy as np
import polars as pl

from shortlist.errors import ShortlistError
from shortlist.persistence.deserialization import Record
from shortlist.settings import read_toml

type FileWriter = Callable[[str, bytes | np.ndarray], None]

FILE_KEY, CLASS_KEY = "$file", "$class"
MAX_INLINE_LIST_LENGTH = 500

_STORED_KEYS = read_toml(Path(__file__).with_name("records.toml"))


def get_record_fields(value: Any) -> dict[str, Any] | None:
    """Return the constructor arguments of a dataclass or named tuple `value`, or else None."""
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.init]
        return {name: getattr(value, name) for name in names}
    return value._asdict() if hasattr(value, "_asdict") else None


def serialize(value: Any, write_file: FileWriter, prefix: str = "") -> Any:
    """Return `value` as a JSON tree, in which a reference replaces each large value.

    `write_file(name, content)` stores such a value under a name that starts with `prefix`.
    """

    def store(suffix: str, content: bytes | np.ndarray) -> dict[str, str]:
        write_file(prefix + suffix, content)
        return {FILE_KEY: prefix + suffix}

    if (fields := get_record_fields(value)) is not None:
        _check_stored_keys(type(value), list(fields))
        value = Record(fields, type(value).__name__)
    if isinstance(value, Record):
        return serialize(dict(value), write_file, prefix) | {CLASS_KEY: value.class_name}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        if reserved := value.keys() & {FILE_KEY, CLASS_KEY}:
            raise ShortlistError(f"{prefix[:-1]}: the key {min(reserved)!r} is reserved: rename it")
        return {
            key: serialize(child, write_file, f"{prefix}{_encode_file_name(key)}.")
            for key, child in value.items()
        }
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return store("npy", value)
    if isinstance(value, pl.DataFrame):
        value.write_parquet(buffer := io.BytesIO())
        return store("parquet", buffer.getvalue())
    if isinstance(value, bytes):
        return store("txt", value)
    if isinstance(value, list | tuple):
        is_long = len(value) > MAX_INLINE_LIST_LENGTH
        if is_long and all(isinstance(child, str | None) for child in value):
            return store("json", json.dumps(value).encode())
        return [
            serialize(child, write_file, f"{prefix}{index}.") for index, child in enumerate(value)
        ]
    if isinstance(value, np.number | np.bool_):
        return value.item()
    if isinstance(value, str | int | float | NoneType):
        return value
    raise ShortlistError(
        f"{prefix[:-1]}: this {type(value).__name__} cannot be stored: use numeric arrays, Polars "
        "frames, scalars, lists, named tuples, dataclasses, and dicts with string keys"
    )


def deserialize(tree: Any, paths: Mapping[str, Path]) -> Any:
    """Return the value that `serialize` converted to `tree`.

    A dataclass or named tuple becomes a `Record`. `paths` maps file names to paths.
    """
    if isinstance(tree, list):
        return [deserialize(child, paths) for child in tree]
    if not isinstance(tree, dict):
        return tree
    if FILE_KEY not in tree:
        fields = {key: deserialize(child, paths) for key, child in tree.items() if key != CLASS_KEY}
        return Record(fields, tree[CLASS_KEY]) if CLASS_KEY in tree else fields
    path = paths[tree[FILE_KEY]]
    if path.suffix == ".npy":
        # Copy-on-write pages are still shared, and Numba needs no read-only specialization.
        return np.asarray(np.load(path, mmap_mode="c", allow_pickle=False))
    if path.suffix == ".parquet":
        return pl.read_parquet(path.read_bytes())
    return json.loads(path.read_bytes()) if path.suffix == ".json" else path.read_bytes()


def _check_stored_keys(record_class: type, keys: list[str]) -> None:
    name = record_class.__name__
    if record_class.__module__.startswith("shortlist.") and keys != _STORED_KEYS.get(name):
        raise ShortlistError(
            f"{name} has the fields {keys}, and the format declares {_STORED_KEYS.get(name)}: "
            "store its arrays instead, or update persistence/records.toml and add a migration"
        )


def _encode_file_name(key: str) -> str:
    is_safe = re.fullmatch(r"[\w-]{1,40}", key, re.ASCII)
    return key if is_safe else hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]
