"""The sums that summarize a measure's datasets. They are integers, so they add exactly.

A result is therefore the same however the datasets were divided among tasks, workers and runs.
"""

from dataclasses import dataclass, field

import numpy as np

from qqcover.envelope.limits import FAILED
from qqcover.numerics.kernel import Array, Integers, kernel

EXTREME_COUNT = 10
SCREENING_COUNT = 1024  # the extremes of this many datasets rule out most of the others
# A sum is stored in digits of DIGIT_BITS bits, from 2^MIN_EXPONENT up. 1e10 values can be added to
# one digit before it overflows.
DIGIT_BITS = 28
DIGIT_COUNT = 40
MIN_EXPONENT = -476
MAX_SUM = 2.0 ** (MIN_EXPONENT + DIGIT_BITS * (DIGIT_COUNT - 2) + 51)  # larger values are clipped


@dataclass
class Accumulator:
    """The named integer sums of `replicates` datasets, and the extreme and the failed datasets."""

    replicates: int = 0
    sums: dict[str, Integers] = field(default_factory=dict)
    extremes: list[tuple[float, int]] = field(default_factory=list)  # (value, dataset), descending
    failed: list[int] = field(default_factory=list)  # the indices of the first failed datasets

    def __add__(self, later: Accumulator) -> Accumulator:
        total = Accumulator(self.replicates + later.replicates, dict(self.sums))
        for name, values in later.sums.items():
            total.add(name, values)
        total.extremes = _select_largest(self.extremes + later.extremes)
        total.failed = (self.failed + later.failed)[:EXTREME_COUNT]
        return total

    def add(self, name: str, values: Integers) -> None:
        """Add `values` to the sums `name`. The shorter of the two is padded with zeros."""
        current = self.sums.get(name, values[:0])
        shorter, longer = (current, values) if len(current) < len(values) else (values, current)
        self.sums[name] = longer.copy()
        self.sums[name][: len(shorter)] += shorter

    def list_names(self, prefix: str) -> list[str]:
        """Return the rest of each name that starts with `prefix`, in the order of addition."""
        return [name.removeprefix(prefix) for name in self.sums if name.startswith(prefix)]

    def add_histogram(self, name: str, counts: Integers, start: int, fold_count: int) -> Integers:
        """Add and return the histogram by fold of `counts`, for the datasets from `start` on."""
        histogram = np.zeros((counts.max() + 2) * fold_count, np.int64)
        _fill_histogram(counts, start, fold_count, histogram)
        self.add(name, histogram)
        return histogram.reshape(-1, fold_count)

    def add_counts(self, counts: Integers, start: int, fold_count: int) -> None:
        """Add the `counts` of points outside, for the datasets from `start` on."""
        histogram = self.add_histogram("counts", counts, start, fold_count)
        if histogram[0].any():
            self.record_failures(counts == FAILED, start)
        max_count = len(histogram) - 2
        if max_count > self._get_extreme_threshold():
            self.record_extremes(counts, start)

    def get_counts(self, fold_count: int, name: str = "counts") -> Integers:
        """Return a histogram by fold: row 0 has the failures, and row c + 1 the count c."""
        return self.sums[name].reshape(-1, fold_count)

    def add_sparse_rows(self, name: str, rows: Integers, first_index: int = 0) -> None:
        """Add `rows`, numbered from `first_index`, to a table that stores no row of zeros."""
        for index in np.flatnonzero(rows.any(axis=1)).tolist():
            key = f"{name}/{first_index + index}"
            self.sums[key] = rows[index] + self.sums.get(key, 0)

    def get_sparse_rows(self, name: str) -> list[tuple[int, Integers]]:
        """Return the index and the values of each stored row of the table `name`, in order."""
        parts = ((key.rpartition("/"), values) for key, values in self.sums.items())
        return sorted((int(index), values) for (table, _, index), values in parts if table == name)

    def add_values(
        self,
        name: str,
        values: Array,
        groups: Integers,
        group_count: int,
        weights: Integers | None = None,
    ) -> None:
        """Add each row of `values`, times `weights`, to that row's exact sums by `groups`."""
        weights = np.ones(len(groups), np.int64) if weights is None else weights
        digits = _sum_exactly(np.atleast_2d(values), groups, group_count, weights)
        self.add_sparse_rows(name, digits)

    def get_values(self, name: str, size: int) -> Array:
        """Return the `size` sums of `add_values`, row after row. A sum that overflowed is NaN."""
        total = np.zeros(size)
        for index, digits in self.get_sparse_rows(name):
            total += digits * 2.0 ** (MIN_EXPONENT + DIGIT_BITS * index)
        return np.where(np.abs(total) < MAX_SUM, total, np.nan)

    def record_failures(self, is_failed: np.ndarray, start: int) -> None:
        """Store the first failed datasets. `is_failed` is for the datasets from `start` on."""
        indices = np.flatnonzero(is_failed)[: EXTREME_COUNT - len(self.failed)]
        self.failed += (start + indices).tolist()

    def record_extremes(self, values: np.ndarray, start: int) -> None:
        """Store the largest positive `values`, which are for the datasets from `start` on."""
        if len(values) > SCREENING_COUNT:
            self.record_extremes(values[:SCREENING_COUNT], start)
            values = values[SCREENING_COUNT:]
            start += SCREENING_COUNT
        candidates = np.flatnonzero(values > self._get_extreme_threshold())
        largest = candidates[np.argsort(-values[candidates], kind="stable")[:EXTREME_COUNT]]
        pairs = zip(values[largest].tolist(), (start + largest).tolist(), strict=True)
        self.extremes = _select_largest([*self.extremes, *pairs])

    def _get_extreme_threshold(self) -> float:
        return self.extremes[-1][0] if len(self.extremes) == EXTREME_COUNT else 0


def _select_largest(extremes: list[tuple[float, int]]) -> list[tuple[float, int]]:
    return sorted(extremes, key=lambda pair: (-pair[0], pair[1]))[:EXTREME_COUNT]


@kernel
def _fill_histogram(counts: Integers, start: int, fold_count: int, histogram: Integers) -> None:
    for j in range(len(counts)):
        histogram[np.uint64((counts[j] + 1) * fold_count + ((start + j) & (fold_count - 1)))] += 1


@kernel
def _sum_exactly(values: Array, groups: Integers, group_count: int, weights: Integers) -> Integers:
    """Return the digits of the sums, with shape (DIGIT_COUNT, len(values) * group_count).

    A float is a 53-bit integer times a power of two, so it spans three digits.
    """
    totals = np.zeros((DIGIT_COUNT, len(values) * group_count), np.int64)
    mask = (1 << DIGIT_BITS) - 1
    max_exponent = DIGIT_BITS * (DIGIT_COUNT - 2) - 1
    for row in range(len(values)):
        for i in range(values.shape[1]):
            bits = np.float64(values[row, i]).view(np.int64)
            exponent = min(int(bits >> 52 & 2047) - 1075 - MIN_EXPONENT, max_exponent)
            if exponent >= 0:
                digit = np.uint64(exponent) // np.uint64(DIGIT_BITS)
                shift = exponent - np.int64(digit) * DIGIT_BITS
                factor = (1 | bits >> 63) * weights[i]
                mantissa = (bits & ((1 << 52) - 1)) | (1 << 52)
                upper = mantissa >> (DIGIT_BITS - shift)
                column = np.uint64(row * group_count + groups[i])
                totals[digit, column] += factor * (mantissa << shift & mask)
                totals[digit + np.uint64(1), column] += factor * (upper & mask)
                totals[digit + np.uint64(2), column] += factor * (upper >> DIGIT_BITS)
    return totals
