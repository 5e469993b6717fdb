"""The limits of a band, and the count of the points outside them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qqcover.envelope.lines.line import ReferenceLine
from qqcover.numerics.kernel import Array, Integers, allocate_aligned, kernel

FAILED = -1  # The count of a dataset that cannot be tested.
RANKS_PER_PASS = 4  # Each pass reads a dataset's line only once.
VECTOR_WIDTH = 64  # The number of datasets in the vectorized inner loop.


class Limits(NamedTuple):
    """The lower and upper limit at each point.

    A Q-Q band is standardized: a dataset's limits are its intercept + slope * limit.
    """

    lower: Array
    upper: Array

    def is_outside(self, values: Array) -> NDArray[np.bool_]:
        """Return a mask of the `values` that are strictly beyond a limit."""
        return (values < self.lower) | (values > self.upper)

    def make_monotone(self) -> Limits:
        """Return the tightest nondecreasing limits that hold the same sorted samples."""
        upper = np.minimum.accumulate(self.upper[::-1])[::-1]
        return Limits(np.maximum.accumulate(self.lower), upper)


def count_outside(x: Array, line: ReferenceLine, lower: Array, upper: Array) -> Integers:
    """Count the points outside in each row of `x`, or return FAILED where `line` is unusable.

    `lower` and `upper` have shape (n, band_count), and dataset j uses band j modulo band_count.
    """
    n, band_count = lower.shape
    if band_count in (1, VECTOR_WIDTH) and len(x) >= VECTOR_WIDTH and n * band_count < 10_000:
        aligned = allocate_aligned(2 * n * VECTOR_WIDTH).reshape(2, n, VECTOR_WIDTH)
        aligned[0] = lower
        aligned[1] = upper
        lower, upper = aligned
    counts = np.zeros(len(x), np.int64)
    _count_outside(x.T, line.intercept, line.slope, lower, upper, counts)
    return counts


@kernel
def _count_outside(
    by_rank: Array, intercept: Array, slope: Array, lower: Array, upper: Array, counts: Integers
) -> None:
    """Add the points outside in `by_rank`, of shape (n, dataset_count), to `counts`."""
    n, dataset_count = by_rank.shape
    band_count = lower.shape[1]
    for rank in range(0, n, RANKS_PER_PASS):
        for start in range(0, dataset_count, band_count):
            for band in range(min(band_count, dataset_count - start)):
                j = np.uint64(start + band)
                a = intercept[j]
                b = slope[j]
                count = counts[j]
                for step in range(RANKS_PER_PASS):
                    i = np.uint64(min(rank + step, n - 1))
                    x = by_rank[i, j]
                    is_outside = (x < a + b * lower[i, band]) | (x > a + b * upper[i, band])
                    count += is_outside & (rank + step < n)
                counts[j] = count
    for k in range(dataset_count):
        is_usable = (slope[k] > 0) & (slope[k] < np.inf) & (abs(intercept[k]) < np.inf)
        counts[k] = counts[k] if is_usable else FAILED
