"""The factorization M = L D L' of sparse matrices with one pattern, and M^-1 on that pattern.

The dataset is the last axis of every array, so one vectorized pass through the pattern processes
all datasets.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import lapack

from qqcover.numerics.kernel import Array, Integers, kernel

# from this many dense columns, one blocked LAPACK call per dataset is faster
MIN_LAPACK_COLUMNS = 48


@dataclass(frozen=True)
class SparsityPattern:
    """The entries of a lower triangle in column-major order. Elimination must cause no fill-in."""

    keys: Integers  # column * size + row, ascending
    size: int
    dense_start: int  # the first column of the dense trailing block

    @classmethod
    def from_pairs(
        cls, pairs: list[tuple[Integers, Integers]], size: int, dense_start: int
    ) -> Self:
        """Return the pattern of (row, column) `pairs` and a dense block from `dense_start`."""
        keys = np.concatenate([_encode_key(*pair, size).ravel() for pair in pairs])
        columns, rows = np.triu_indices(size - dense_start)
        corner = _encode_key(rows + dense_start, columns + dense_start, size)
        return cls(
            np.concatenate([np.unique(keys[keys < dense_start * size]), corner]), size, dense_start
        )

    def find_positions(self, rows: Integers, columns: Integers) -> Integers:
        """Return the index in `keys` of each entry (`rows`, `columns`)."""
        return np.searchsorted(self.keys, _encode_key(rows, columns, self.size))

    @cached_property
    def rows(self) -> Integers:
        return self.keys % self.size

    @cached_property
    def column_starts(self) -> Integers:
        """The index of each column's diagonal entry, followed by the total entry count."""
        return np.searchsorted(self.keys, np.arange(self.size + 1) * self.size)


def _encode_key(rows: Integers, columns: Integers, size: int) -> Integers:
    return np.minimum(rows, columns) * size + np.maximum(rows, columns)


class SparseCholesky:
    """The in-place factorization of `entries`, of shape (entry_count, dataset_count).

    Results are NaN for a dataset whose M is not positive definite.
    """

    def __init__(self, pattern: SparsityPattern, entries: Array) -> None:
        split = (
            pattern.dense_start
            if pattern.size - pattern.dense_start >= MIN_LAPACK_COLUMNS
            else pattern.size
        )
        self._pattern = pattern
        self._structure = (pattern.column_starts[: split + 1], pattern.rows)
        self._entries = entries
        _eliminate_columns(pattern.column_starts, pattern.rows, split, pattern.dense_start, entries)
        self._pivots = entries[pattern.column_starts[:split]]
        self.log_determinant: Array = np.log(self._pivots).sum(axis=0)
        self._corners: list[Array] = []
        if split < pattern.size:
            self._factor_corners(pattern.column_starts[split], pattern.size - split)

    @cached_property
    def inverse(self) -> Array:
        """The entries of M^-1 on the pattern, with shape (entry_count, dataset_count)."""
        pattern = self._pattern
        split = len(self._pivots)
        inverse = np.zeros_like(self._entries)
        for j, factor in enumerate(self._corners):
            corner = lapack.dpotri(factor, lower=True)[0].T
            inverse[pattern.column_starts[split] :, j] = corner[self._corner_mask]
        _invert_on_pattern(
            pattern.column_starts, pattern.rows, split, pattern.dense_start, self._entries, inverse
        )
        return inverse

    def solve(self, right_hand_sides: Array) -> Array:
        """Return M^-1 `right_hand_sides`, which has shape (side_count, size, dataset_count)."""
        x = right_hand_sides.copy()
        split = len(self._pivots)
        _solve_triangular(*self._structure, self._entries, x, True)
        x[:, :split] /= self._pivots
        for j, factor in enumerate(self._corners):
            x[:, split:, j] = lapack.dpotrs(factor, x[:, split:, j].T, lower=True)[0].T
        _solve_triangular(*self._structure, self._entries, x, False)
        return x

    def _factor_corners(self, start: int, size: int) -> None:
        """Factor each dataset's dense Schur complement, stored from index `start`."""
        self._corner_mask = ~np.tri(size, k=-1, dtype=bool)
        for j in range(self._entries.shape[1]):
            corner = np.zeros((size, size))
            corner[self._corner_mask] = self._entries[start:, j]
            factor, failed = lapack.dpotrf(corner.T, lower=True, overwrite_a=True, clean=False)
            self.log_determinant[j] += np.nan if failed else 2 * np.log(factor.diagonal()).sum()
            self._corners.append(factor)


@kernel
def _find_entry(
    column_starts: Integers, rows: Integers, dense_start: int, column: int, row: int, position: int
) -> int:
    """Return the index of the entry (`row`, `column`), searching from `position`."""
    if column >= dense_start:
        return column_starts[column] + row - column
    while rows[position] != row:
        position += 1
    return position


@kernel
def _eliminate_columns(
    column_starts: Integers, rows: Integers, column_count: int, dense_start: int, entries: Array
) -> None:
    dataset_count = entries.shape[1]
    ratio = np.empty(dataset_count)
    for column in range(column_count):
        pivot = column_starts[column]
        end = column_starts[column + 1]
        for a in range(pivot + 1, end):
            for j in range(dataset_count):
                ratio[j] = entries[a, j] / entries[pivot, j]
            position = column_starts[rows[a]]
            for b in range(a, end):
                position = _find_entry(column_starts, rows, dense_start, rows[a], rows[b], position)
                for j in range(dataset_count):
                    entries[position, j] -= ratio[j] * entries[b, j]
            for j in range(dataset_count):
                entries[a, j] = ratio[j]


@kernel
def _invert_on_pattern(
    column_starts: Integers,
    rows: Integers,
    column_count: int,
    dense_start: int,
    factor: Array,
    inverse: Array,
) -> None:
    """Fill `inverse` by Takahashi's recurrence S = D^-1 L^-1 + (I - L') S, on the pattern only."""
    dataset_count = factor.shape[1]
    for column in range(column_count - 1, -1, -1):
        pivot = column_starts[column]
        end = column_starts[column + 1]
        for j in range(dataset_count):
            inverse[pivot, j] = 1 / factor[pivot, j]
        for a in range(pivot + 1, end):
            position = column_starts[rows[a]]
            for b in range(a, end):
                position = _find_entry(column_starts, rows, dense_start, rows[a], rows[b], position)
                for j in range(dataset_count):
                    inverse[a, j] -= inverse[position, j] * factor[b, j]
                for j in range(dataset_count if b > a else 0):
                    inverse[b, j] -= inverse[position, j] * factor[a, j]
            for j in range(dataset_count):
                inverse[pivot, j] -= inverse[a, j] * factor[a, j]


@kernel
def _solve_triangular(
    column_starts: Integers, rows: Integers, factor: Array, x: Array, forward: bool
) -> None:
    """Replace `x` by L^-1 x if `forward` is True, and by L'^-1 x otherwise."""
    column_count = len(column_starts) - 1
    for side_index in range(len(x)):
        for step in range(column_count):
            column = step if forward else column_count - 1 - step
            for a in range(column_starts[column] + 1, column_starts[column + 1]):
                target, source = (rows[a], column) if forward else (column, rows[a])
                for j in range(x.shape[2]):
                    x[side_index, target, j] -= factor[a, j] * x[side_index, source, j]
