"""A Numba cache that is keyed on all kernel sources.

Numba's default cache key covers only the file that defines a function, although the compiled code
also contains callees and global constants from other files.
"""

import hashlib
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import config
from numba.core.caching import CompileResultCacheImpl, FunctionCache

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_DIRECTORY_PREFIX = "shortlist-kernels-"
_PACKAGE_IMPORT = re.compile(rb"^from shortlist\.([\w.]+) import", re.MULTILINE)


class _KernelCacheImpl(CompileResultCacheImpl):  # type: ignore[misc]
    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        # Numba has selected a writable root: NUMBA_CACHE_DIR, __pycache__ or the user's cache.
        root = Path(self.locator.get_cache_path())
        directory = root / f"{_DIRECTORY_PREFIX}{_hash_kernel_sources()}"
        _remove_stale_builds(directory, Path(function.__code__.co_filename).stem)
        # Numba's own key omits NUMBA_BOUNDSCHECK.
        self.locator._cache_path = str(directory / "bounds" if config.BOUNDSCHECK else directory)


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Stores compiled kernels in a directory that is named by the hash of all their sources."""

    _impl_class = _KernelCacheImpl

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # the disk is full, or a newer install removed the directory
            super().save_overload(signature, compiled)


@cache
def _hash_kernel_sources() -> str:
    """Hash the modules in `kernels/`, other modules that define kernels, and their imports."""
    sources = {path: path.read_bytes() for path in _PACKAGE_DIRECTORY.rglob("*.py")}
    paths = set()
    for path, source in sources.items():
        if path.parent.name == "kernels" or b"kernels.jit" in source:
            modules = [name.decode().replace(".", "/") for name in _PACKAGE_IMPORT.findall(source)]
            paths |= {path, *(_PACKAGE_DIRECTORY / f"{module}.py" for module in modules)}
    content = b"\0".join(sources[path] for path in sorted(paths & sources.keys()))
    return hashlib.sha256(content).hexdigest()[:16]


@cache
def _remove_stale_builds(current_directory: Path, module_name: str) -> None:
    """Delete builds with another source hash, and Numba's default cache for `module_name`."""
    root = current_directory.parent
    for directory in root.glob(f"{_DIRECTORY_PREFIX}*"):
        if directory != current_directory:
            shutil.rmtree(directory, ignore_errors=True)
    with suppress(OSError):
        for path in root.glob(f"{module_name}.*.nb[ic]"):
            path.unlink()
