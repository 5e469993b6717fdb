"""Quantiles of any number of values, in constant memory and independent of their order.

A value's sign, exponent and leading bits select its bin, so a bin is about a hundredth of the value
wide. Each bin also stores the mean and the variance of its values, so tied values stay exact.
"""

from typing import NamedTuple

import numpy as np

from qqcover.numerics.kernel import Array, Integers, kernel
from qqcover.study.measures.accumulator import Accumulator

BIN_BITS = 6
BIN_COUNT = 1 << BIN_BITS  # for each power of two
OFFSET_BITS = 14  # of a value's offset within its bin; 1e10 squared offsets can be summed


def add_to_histogram(accumulator: Accumulator, name: str, values: Array, weights: Integers) -> None:
    """Add `values`, with the frequencies `weights`, to the histogram `name`. NaN is ignored."""
    rows, first_index, zero_count = _bin_values(values, weights)
    accumulator.add_sparse_rows(name, rows, first_index)
    accumulator.add(f"zeros {name}", np.array([zero_count]))


class Histogram(NamedTuple):
    """Sorted bins. The values of each are treated as evenly spaced, with their mean and sd."""

    counts: Array
    means: Array
    widths: Array

    @classmethod
    def from_accumulator(cls, accumulator: Accumulator, name: str) -> Histogram:
        """Return the histogram that `add_to_histogram` stored as `name`."""
        parts = [np.array([accumulator.sums.get(f"zeros {name}", [0]), [0], [0]], float)]
        for index, sums in accumulator.get_sparse_rows(name):
            exponent, sign_bit = divmod(index, 2)
            counts, totals, squares = sums.reshape(-1, 3).T
            used = np.flatnonzero(counts)
            step = 2.0 ** (min(exponent, 2046) - 1023) / BIN_COUNT
            offsets = totals[used] / counts[used]
            variances = np.maximum(squares[used] / counts[used] - offsets**2, 0)
            means = (-1) ** sign_bit * step * (BIN_COUNT + used + offsets / 2**OFFSET_BITS)
            widths = step * np.sqrt(12 * variances) / 2**OFFSET_BITS
            parts.append(np.array([counts[used], means, widths]))
        bins = np.hstack(parts)
        bins = bins[:, bins[0] > 0]
        return cls(*bins[:, np.argsort(bins[1])])

    def get_order_statistic(self, rank: float) -> float:
        """Return the value that has `rank`, counted from 0."""
        ends = self.counts.cumsum()
        index = min(int(np.searchsorted(ends, rank, side="right")), len(ends) - 1)
        count = self.counts[index]
        fraction = 1 - (ends[index] - rank - 0.5) / count
        # Evenly spaced values of this sd have gaps of width / sqrt(count^2 - 1).
        offset = (fraction - 0.5) * self.widths[index] * count / np.sqrt(max(count**2 - 1, 1))
        return self.means[index] + offset

    def compute_median(self) -> tuple[float, float]:
        """Return the median and its standard error.

        The error comes from the values two binomial standard errors to each side, and from binning.
        """
        if not (total := int(self.counts.sum())):
            return np.nan, np.nan
        get_value = self.get_order_statistic
        median = (get_value((total - 1) // 2) + get_value(total // 2)) / 2
        low, high = np.clip((total - 1) / 2 + np.array([-1, 1]) * np.sqrt(total), 0, total - 1)
        index = np.searchsorted(self.counts.cumsum(), total / 2)
        # This is a tenth of the sd if one bin holds all the values.
        binning_error = self.widths[index] * self.counts[index] / total / 30
        return median, np.hypot((get_value(high) - get_value(low)) / 4, binning_error)

    def count_below(self, x: float) -> float:
        """Return the interpolated number of values below `x`."""
        with np.errstate(all="ignore"):
            fractions = np.nan_to_num((x - self.means) / self.widths, nan=0) + 0.5
        return float(self.counts @ np.clip(fractions, 0, 1))


@kernel
def _bin_values(values: Array, weights: Integers) -> tuple[Integers, int, int]:
    """Return a row of bins for each exponent and sign, the first row's index and the zero count."""
    min_exponent = 2047
    max_exponent = 0
    zero_count = 0
    for i in range(len(values)):
        exponent = int(np.float64(values[i]).view(np.int64) >> 52 & 2047)
        is_binned = (values[i] == values[i]) & (exponent > 0)
        min_exponent = min(min_exponent, exponent if is_binned else 2047)
        max_exponent = max(max_exponent, exponent if is_binned else 0)
        zero_count += weights[i] if exponent == 0 else 0
    rows = np.zeros((2 * max(max_exponent + 1 - min_exponent, 0), 3 * BIN_COUNT), np.int64)
    for i in range(len(values)):
        bits = np.float64(values[i]).view(np.int64)
        exponent = int(bits >> 52 & 2047)
        if exponent > 0 and values[i] == values[i]:
            row = np.uint64(2 * (exponent - min_exponent) + (bits < 0))
            column = np.uint64(3 * (bits >> (52 - BIN_BITS) & (BIN_COUNT - 1)))
            offset = bits >> (52 - BIN_BITS - OFFSET_BITS) & ((1 << OFFSET_BITS) - 1)
            rows[row, column] += weights[i]
            rows[row, column + np.uint64(1)] += weights[i] * offset
            rows[row, column + np.uint64(2)] += weights[i] * offset * offset
    return rows, 2 * min_exponent, zero_count
