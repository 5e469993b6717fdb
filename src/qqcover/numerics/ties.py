"""Breaking ties without random numbers.

A count stands for an interval of probability. Its rows are spread evenly over that interval, so
the result depends on neither a seed nor the order of the rows.
"""

import math
from functools import lru_cache

import numpy as np

from qqcover.numerics.kernel import Array, Integers, kernel

GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
# Levels that differ by this share a hash slot, which only spreads them less evenly.
MAX_SLOT_COUNT = 1 << 16


def spread_ties(levels: Array, order: Integers) -> Array:
    """Return the fractions (j + 1/2) / m, for j < m, for the m rows at each integer level.

    `levels` has shape (dataset_count, n). `order`, of shape (1, n) or (dataset_count, n), sorts the
    rows so that similar predictors are adjacent. Along it, the fractions advance by about the
    golden ratio, so any run of adjacent rows is also spread evenly.
    """
    n = levels.shape[1]
    slot_count = min(1 << (4 * n).bit_length(), MAX_SLOT_COUNT)
    return _assign_fractions(np.ascontiguousarray(levels), order, _get_strides(n), slot_count)


@kernel
def _compute_strides(n: int) -> Integers:
    """Return, for each m <= `n`, a stride near m times the golden ratio and coprime with m."""
    strides = np.zeros(n + 1, np.int64)
    for m in range(2, n + 1):
        stride = int(m * GOLDEN_RATIO)
        while math.gcd(stride, m) > 1:
            stride += 1
        strides[m] = stride
    return strides


_get_strides = lru_cache(maxsize=8)(_compute_strides)


@kernel
def _assign_fractions(levels: Array, order: Integers, strides: Integers, slot_count: int) -> Array:
    dataset_count, n = levels.shape
    fractions = np.empty((dataset_count, n))
    slot = np.empty(n, np.uint64)
    tie_counts = np.zeros(slot_count, np.int64)
    tie_indices = np.zeros(slot_count, np.int64)
    for d in range(dataset_count):
        rows = order[d % len(order)]
        for i in range(n):
            level = levels[d, i]
            slot[i] = np.int64(level if abs(level) < 1e18 else 0.0) & (slot_count - 1)
        for i in range(n):
            tie_counts[slot[i]] += 1
            tie_indices[slot[i]] = 0
        for row in rows:
            s = slot[np.uint64(row)]
            m = tie_counts[s]
            j = tie_indices[s] + strides[np.uint64(m)]
            tie_indices[s] = j = j - m if j >= m else j
            fractions[d, np.uint64(row)] = (j + 0.5) / m
        for i in range(n):
            tie_counts[slot[i]] = 0
    return fractions
