"""The decorators that compile and cache kernels, and the row accessors that kernels inline."""

from collections.abc import Callable
from contextlib import suppress
from typing import cast

import numba
from numba.core.event import Event, Listener, register

from shortlist.kernels.arrays import Longs
from shortlist.kernels.cache import KernelCache
from shortlist.runtime.progress import log_progress


class _CompilationListener(Listener):  # type: ignore[misc]
    """Logs the first compilation, to explain the delay."""

    has_logged = False

    def on_start(self, event: Event) -> None:
        if not self.has_logged and event.data["dispatcher"].__module__.startswith("shortlist."):
            self.has_logged = True
            log_progress("compiling kernels as they are first used; later runs reuse them")

    def on_end(self, event: Event) -> None:
        pass


register("numba:compile", _CompilationListener())


def kernel[Function: Callable[..., object]](function: Function, **options: object) -> Function:
    """Compile `function` on first use, to run without the GIL.

    `options` are passed to `numba.njit`.
    """
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", **options)
    with suppress(RuntimeError):  # no cache directory is writable, so each process compiles
        dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def fastmath_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Like `kernel`, but float sums in `function` may be reordered, so that they vectorize."""
    return kernel(function, fastmath={"reassoc", "contract"})


@kernel
def get_row_bounds(offsets: Longs, row: int) -> tuple[int, int]:
    """Return the start and end of `row` in the flat arrays that `offsets` delimits."""
    return offsets[row], offsets[row + 1]


@kernel
def get_row_range(offsets: Longs, row: int) -> range:
    """Return the positions of `row` in the flat arrays that `offsets` delimits."""
    return range(offsets[row], offsets[row + 1])
