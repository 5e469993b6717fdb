"""The decorators that compile a loop with numba, and the array types that loops take."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from qqcover.numerics.kernel_cache import KernelCache

Array = NDArray[np.float64]
Integers = NDArray[np.int64]
Sampler = Callable[[np.random.Generator, tuple[int, int]], Array]

CACHE_LINE_BYTES = 64


def kernel[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Compile `function` on first use, cache it on disk, and release the GIL while it runs.

    `options` are passed to `numba.njit`. The kernels of the coverage study take their output
    arrays from the caller, because allocation is slow to compile.
    """
    options |= {"nogil": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    dispatcher: Any = numba.njit(function, **options)
    with suppress(RuntimeError):  # No cache directory is writable.
        dispatcher._cache = KernelCache(function)
    return dispatcher


def summing_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel whose sums may be reordered so that they vectorize. NaN propagates."""
    return kernel(function, fastmath={"reassoc", "contract", "nsz"})


def allocate_aligned(length: int) -> Array:
    """Allocate `length` uninitialized floats that start on a cache line boundary."""
    buffer = np.empty(length + CACHE_LINE_BYTES // 8)
    start = -buffer.__array_interface__["data"][0] % CACHE_LINE_BYTES // 8
    return buffer[start : start + length]
