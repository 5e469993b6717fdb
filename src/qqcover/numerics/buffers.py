"""Recycled memory for the large arrays that a study creates for every block of datasets.

The C allocator returns such arrays to the operating system, and the page faults of obtaining them
again would cost a seventh of the coverage study's time.
"""

import weakref
from collections import deque

import numpy as np

from qqcover.numerics.kernel import Array, allocate_aligned

MIN_LENGTH = 1 << 17
MAX_LENGTH = 1 << 20

_free_buffers: deque[Array] = deque(maxlen=8)


def allocate_recycled(length: int) -> Array:
    """Return `length` uninitialized, aligned floats. Their memory is reused once they are freed."""
    if not MIN_LENGTH <= length <= MAX_LENGTH:
        return allocate_aligned(length)
    try:
        buffer = _free_buffers.pop()
    except IndexError:
        buffer = allocate_aligned(MAX_LENGTH)
    # Through the memoryview, `array` is the base of all its views, and so outlives them.
    array = np.frombuffer(buffer.data, count=length)
    weakref.finalize(array, _free_buffers.append, buffer)
    return array
