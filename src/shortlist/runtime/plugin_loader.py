"""Executes the plugin files that the user specifies. No other module loads external code."""

import hashlib
import os
import sys
import traceback
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType

from shortlist.errors import ShortlistError

_loaded_sources: dict[Path, bytes] = {}


def load_plugin(file: str | os.PathLike[str]) -> ModuleType:
    """Execute the Python `file`, so that configs and saved models can use its component kinds."""
    path = Path(file).resolve()
    try:
        execute_plugins({path: path.read_bytes()})
    except OSError as error:
        raise ShortlistError(f"{file}: the plugin cannot be read: {error.strerror}") from error
    return sys.modules[_get_module_name(path)]


def get_loaded_plugins() -> dict[Path, bytes]:
    """Return each loaded plugin's source code by path, for `execute_plugins` in another process."""
    return dict(_loaded_sources)


def execute_plugins(sources: Mapping[Path, bytes]) -> None:
    """Execute each plugin in `sources`, unless the same code is already loaded from its path."""
    for path, code in sources.items():
        if _loaded_sources.get(path) == code:
            continue
        _loaded_sources.pop(path, None)
        loader = SourceFileLoader(_get_module_name(path), str(path))
        module = sys.modules[loader.name] = module_from_spec(ModuleSpec(loader.name, loader))
        module.__file__ = str(path)
        try:
            exec(compile(code, path, "exec"), vars(module))
        except Exception as error:
            reason = format_plugin_error(path, error)
            raise ShortlistError(f"{path}: the plugin failed: {reason}") from error
        _loaded_sources[path] = code


def format_plugin_error(path: Path, error: Exception) -> str:
    """Format `error` on one line, with the innermost line number of `path` in its traceback."""
    frames = traceback.extract_tb(error.__traceback__)
    locations = [f", at line {frame.lineno}" for frame in frames if frame.filename == str(path)]
    return f"{type(error).__name__}: {' '.join(str(error).split())}{''.join(locations[-1:])}"


def _get_module_name(path: Path) -> str:
    """Return a module name from a hash of `path`. The file name could shadow another module."""
    return f"_plugin_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
