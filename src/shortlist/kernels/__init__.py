"""Single-threaded Numba kernels, which take and return arrays.

They release the GIL, so callers run them from threads. The compiled code is cached under a hash of
all kernel sources (see `cache.py`), so an edit to any of them recompiles every kernel.
"""
