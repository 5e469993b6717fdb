"""Row-wise sorting. Sorted arrays are in Fortran order, so loops over datasets vectorize."""

from functools import cache, partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from qqcover.numerics.kernel import Array, allocate_aligned, kernel

MAX_NETWORK_SIZE = 128  # for larger n, NumPy's row-by-row sort is faster
TILE_SIZE = 64  # datasets per pass through the sorting network


def get_sort_memory_order(n: int) -> Literal["C", "F"]:
    """Return the memory order in which rows of length `n` are sorted without a copy."""
    return "F" if n <= MAX_NETWORK_SIZE else "C"


def sort_rows(x: Array) -> Array:
    """Sort each row of `x`, possibly in place. A row with NaN or infinity becomes all NaN."""
    n = x.shape[1]
    if n <= MAX_NETWORK_SIZE:
        x = np.asfortranarray(x)
        _sort_tiles(x.T, build_sorting_network(n), allocate_aligned(n * TILE_SIZE))
        return x
    # Large samples are often generated already sorted.
    if x.flags.f_contiguous and (ascending := _find_sorted_datasets(x.T)).any():
        x[~ascending] = np.sort(x[~ascending])
    else:
        x = np.ascontiguousarray(x)
        x.sort(axis=1)
    x[~(np.isfinite(x[:, 0]) & np.isfinite(x[:, -1]))] = np.nan
    return np.asfortranarray(x)


@kernel
def _find_sorted_datasets(by_rank: Array) -> NDArray[np.bool_]:
    """Return a mask of the ascending columns of `by_rank`, of shape (n, dataset_count)."""
    n, dataset_count = by_rank.shape
    ascending_pair_count = np.zeros(dataset_count, np.int64)
    for i in range(1, n):
        for j in range(dataset_count):
            ascending_pair_count[j] += by_rank[i - 1, j] <= by_rank[i, j]
    return ascending_pair_count == n - 1


@cache
def build_sorting_network(n: int) -> NDArray[np.uint64]:
    """Return the index pairs of Batcher's merge exchange network for `n` values, in order."""
    pairs = []
    top = 1 << (n - 1).bit_length() >> 1
    p = top
    while p:
        q = top
        r = 0
        d = p
        while d:
            pairs += [(i, i + d) for i in range(n - d) if i & p == r]
            q, r, d = q // 2, p, q - p
        p //= 2
    return np.array(pairs, np.uint64).reshape(-1, 2)


@partial(kernel, inline="always")  # Inlining makes `width` a compile-time constant.
def apply_sorting_network(tile: np.ndarray, width: int, pairs: NDArray[np.uint64]) -> None:
    """Sort `width` datasets in place by the compare-exchange `pairs`.

    Value i of dataset j is tile[i * width + j].
    """
    for pair in range(len(pairs)):
        low = pairs[pair, 0] * np.uint64(width)
        high = pairs[pair, 1] * np.uint64(width)
        for j in range(width):
            a = tile[low + np.uint64(j)]
            b = tile[high + np.uint64(j)]
            tile[low + np.uint64(j)] = a if a < b else b
            tile[high + np.uint64(j)] = a if a > b else b


@kernel
def _sort_tiles(by_rank: Array, pairs: NDArray[np.uint64], tile: Array) -> None:
    n, dataset_count = by_rank.shape
    nan_offset = np.empty(TILE_SIZE)  # Stays 0 for a finite dataset, and becomes NaN otherwise.
    tile[:] = 0.0
    for tile_start in range(0, dataset_count, TILE_SIZE):
        width = min(TILE_SIZE, dataset_count - tile_start)
        nan_offset[:] = 0.0
        for i in range(n):
            source = by_rank[i, tile_start:]
            target = tile[i * TILE_SIZE :]
            for j in range(width):
                target[j] = source[j]
                nan_offset[j] += source[j] * 0.0
        apply_sorting_network(tile, TILE_SIZE, pairs)
        for i in range(n):
            source = tile[i * TILE_SIZE :]
            target = by_rank[i, tile_start:]
            for j in range(width):
                target[j] = source[j] + nan_offset[j]


def quantile(sorted_values: NDArray[np.floating], p: float) -> Array:
    """Return the type 7 quantile at probability `p` of each row of `sorted_values`."""
    values = np.empty(len(sorted_values))
    _interpolate_rank(sorted_values, (sorted_values.shape[1] - 1) * p, values)
    return values


@kernel
def _interpolate_rank(sorted_values: NDArray[np.floating], rank: float, values: Array) -> None:
    lower_index = np.uint64(rank)
    upper_index = lower_index + np.uint64(rank > lower_index)
    weight = rank - lower_index
    for j in range(len(values)):
        values[j] = sorted_values[j, lower_index] + weight * (
            sorted_values[j, upper_index] - sorted_values[j, lower_index]
        )
