"""Uniform random values from parallel SFC64 generators.

NumPy's SFC64 produces one value per call, which would be a quarter of a study's run time. Here the
same recurrence runs in SIMD lanes that are seeded from a NumPy generator.
"""

import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from qqcover.numerics.buffers import allocate_recycled
from qqcover.numerics.kernel import Array, allocate_aligned, kernel
from qqcover.numerics.sorting import (
    MAX_NETWORK_SIZE,
    apply_sorting_network,
    build_sorting_network,
    get_sort_memory_order,
)

LANE_COUNT = 32
UNROLL_COUNT = 4  # generator steps per load of the state into registers
TILE_SIZE = 128  # samples per pass through the sorting network
Words = NDArray[np.uint64]


def draw_uniform(
    rng: np.random.Generator, size: tuple[int, ...], order: Literal["C", "F"] | None = None
) -> Array:
    """Return an array of shape `size` of uniform multiples of 2^-53 in [0, 1).

    The memory `order` defaults to the one that sorts fastest.
    """
    values = np.empty(math.prod(size))
    _fill_uniform(rng.bit_generator.random_raw(3 * LANE_COUNT), values)
    return values.reshape(size, order=order or get_sort_memory_order(size[1]))


def draw_exchangeable_uniform(
    rng: np.random.Generator, size: tuple[int, int], ordered: bool = False
) -> Array:
    """Return uniform samples of shape `size` = (dataset_count, n), in any order within rows.

    `ordered=True` sorts each row and leaves its values unchanged. Rows too long for the sorting
    network are always sorted: they are cumulative sums of exponential spacings, normalized to a
    total of 1.
    """
    dataset_count, n = size
    if n <= MAX_NETWORK_SIZE:
        by_rank = allocate_recycled(n * dataset_count).reshape(n, dataset_count)
        pairs = build_sorting_network(n) if ordered else build_sorting_network(n)[:0]
        words = allocate_aligned((n // UNROLL_COUNT + 1) * UNROLL_COUNT * TILE_SIZE // 2).view(
            np.uint64
        )
        state = rng.bit_generator.random_raw(3 * LANE_COUNT)
        _fill_small_samples(state, pairs, words, words.view(np.uint32), by_rank)
        return by_rank.T
    spacings = draw_uniform(rng, (n + 1, dataset_count), "C")
    np.log(np.subtract(1, spacings, out=spacings), out=spacings)
    _accumulate_spacings(spacings)
    return spacings[:n].T


@kernel
def _accumulate_spacings(spacings: Array) -> None:
    """Replace each column of `spacings` by its cumulative sum divided by its total."""
    total = np.zeros(spacings.shape[1])
    for i in range(len(spacings)):
        for j in range(len(total)):
            total[j] += spacings[i, j]
            spacings[i, j] = total[j]
    factor = (1 - 2.0**-52) / total  # keeps every value below 1
    for i in range(len(spacings)):
        for j in range(len(total)):
            spacings[i, j] *= factor[j]


@kernel
def _fill_uniform(state: Words, values: Array) -> None:
    words = np.empty(32 * LANE_COUNT, np.uint64)
    for start in range(0, len(values), len(words)):
        _run_sfc64(state, start // LANE_COUNT, words)
        chunk = values[start : start + len(words)]
        for i in range(len(chunk)):
            chunk[i] = np.int64(words[i] >> np.uint64(11)) * 2.0**-53


@kernel
def _fill_small_samples(
    state: Words, pairs: Words, words: Words, tile: NDArray[np.uint32], by_rank: Array
) -> None:
    """Fill `by_rank`, of shape (n, dataset_count), with uniform values sorted by `pairs`.

    Each value has 32 independent leading bits, which sort twice as fast as a float64. The values of
    one sample share the 21 trailing bits. Each is therefore exactly uniform, tails included, and
    two are independent except for a tie, which has probability 2^-32. `tile` is a view of `words`.
    """
    n, dataset_count = by_rank.shape
    for start in range(0, dataset_count, TILE_SIZE):
        _run_sfc64(state, start // TILE_SIZE * (len(words) // LANE_COUNT), words)
        apply_sorting_network(tile, TILE_SIZE, pairs)
        trailing = tile[n * TILE_SIZE :]
        for i in range(n):
            leading = tile[i * TILE_SIZE :]
            target = by_rank[i, start : start + TILE_SIZE]
            for j in range(len(target)):
                bits = np.int64(leading[j]) << 21 | np.int64(trailing[j]) >> 11
                target[j] = bits * 2.0**-53


@kernel
def _run_sfc64(state: Words, counter: int, words: Words) -> None:
    """Fill `words` with random bits and advance `state`.

    `state` holds a for all lanes, then b, then c.
    """
    a = state[:LANE_COUNT]
    b = state[LANE_COUNT : 2 * LANE_COUNT]
    c = state[2 * LANE_COUNT :]
    for step in range(0, len(words) // LANE_COUNT, UNROLL_COUNT):
        rows = words[step * LANE_COUNT :]
        for j in range(LANE_COUNT):
            x = a[j]
            y = b[j]
            z = c[j]
            for k in range(UNROLL_COUNT):
                bits = x + y + np.uint64(counter + step + k)
                rows[k * LANE_COUNT + j] = bits
                x = y ^ (y >> np.uint64(11))
                y = z + (z << np.uint64(3))
                z = ((z << np.uint64(24)) | (z >> np.uint64(40))) + bits
            a[j] = x
            b[j] = y
            c[j] = z
