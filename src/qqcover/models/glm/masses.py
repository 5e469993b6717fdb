"""Cumulative probabilities as sums of terms that follow a recurrence.

The rows of a tile advance together, so the loops vectorize. A tile's columns are at constant
offsets in one array, which lets the compiler prove that they do not alias. These are not summing
kernels, because fast-math would turn multiplication by a reciprocal back into division.
"""

from typing import NamedTuple

import numpy as np

from qqcover.numerics.kernel import Array, kernel

MIN_MASS = 1e-290  # A smaller first term may have underflowed.
MAX_SERIES_TERMS = 400
SERIES_TOLERANCE = 1e-13  # a term's size relative to the partial sum
TILE_SIZE = 64
# offsets of a tile's columns
TERM, START, GROWTH, COUNT, SUM, END = range(0, 6 * TILE_SIZE, TILE_SIZE)


class MassRecurrence(NamedTuple):
    """The probability masses of small counts: p(j + 1) = p(j) (start + growth j) / (j + 1)."""

    zero_mass: Array  # p(0)
    start: Array
    growth: Array

    def sum_masses(self, y: Array, fractions: Array, max_count: int) -> Array:
        """Return P(Y < y) + fractions * P(Y = y), or NaN if y > `max_count` or p(0) underflows."""
        return _sum_masses(max_count, *broadcast_and_flatten(y.shape, y, fractions, *self)).reshape(
            y.shape
        )

    def ppf(self, uniform: Array) -> Array:
        """Return the smallest y with P(Y <= y) > `uniform`."""
        return _invert_cdf(*broadcast_and_flatten(uniform.shape, uniform, *self)).reshape(
            uniform.shape
        )


def sum_series(first_term: Array, start: Array, growth: Array, base: Array) -> Array:
    """Sum the terms t(j + 1) = t(j) (start + growth j) / (base + j), with t(0) = `first_term`.

    The sum is NaN if it needs more than MAX_SERIES_TERMS terms.
    """
    return _sum_series(
        *broadcast_and_flatten(first_term.shape, first_term, start, growth, base)
    ).reshape(first_term.shape)


def broadcast_and_flatten(shape: tuple[int, ...], *arrays: Array) -> list[Array]:
    """Return each of `arrays` broadcast to `shape` and flattened."""
    return [(x if x.shape == shape else np.full(shape, x)).ravel() for x in arrays]


@kernel
def _sum_masses(
    max_count: int, y: Array, fractions: Array, zero_mass: Array, start: Array, growth: Array
) -> Array:
    """Sum the masses by Horner's rule, from `y` down to 0."""
    totals = np.empty(len(y))
    tile = np.zeros(END)
    for tile_start in range(0, len(y), TILE_SIZE):
        width = min(TILE_SIZE, len(y) - tile_start)
        step_count = 0
        for i in range(width):
            row = np.uint64(tile_start + i)
            tile[SUM + i] = fractions[row]
            tile[COUNT + i] = y[row]
            tile[START + i] = start[row]
            tile[GROWTH + i] = growth[row]
            step_count = max(step_count, int(y[row] if y[row] <= max_count else 0.0))
        for j in range(step_count - 1, -1, -1):
            reciprocal = 1 / (j + 1)
            for i in range(TILE_SIZE):
                next_sum = 1 + tile[SUM + i] * (
                    (tile[START + i] + tile[GROWTH + i] * j) * reciprocal
                )
                tile[SUM + i] = next_sum if j < tile[COUNT + i] else tile[SUM + i]
        for i in range(width):
            row = np.uint64(tile_start + i)
            is_valid = (y[row] <= max_count) & (zero_mass[row] > MIN_MASS)
            totals[row] = tile[SUM + i] * zero_mass[row] if is_valid else np.nan
    return totals


@kernel
def _invert_cdf(uniform: Array, zero_mass: Array, start: Array, growth: Array) -> Array:
    y = np.empty(len(uniform))
    tile = np.zeros(END)
    for tile_start in range(0, len(y), TILE_SIZE):
        width = min(TILE_SIZE, len(y) - tile_start)
        for i in range(width):
            row = np.uint64(tile_start + i)
            # The masses sum to 1 only up to rounding error.
            tile[SUM + i] = uniform[row] * (1 - 1e-12)
            tile[TERM + i] = zero_mass[row]
            tile[COUNT + i] = 0.0
            tile[START + i] = start[row]
            tile[GROWTH + i] = growth[row]
        j = 0
        any_active = True
        while any_active:
            reciprocal = 1 / (j + 1)
            any_active = False
            for i in range(TILE_SIZE):
                tile[SUM + i] -= tile[TERM + i]
                is_active = (tile[SUM + i] >= 0) & (tile[TERM + i] > 0)
                tile[COUNT + i] += 1.0 if is_active else 0.0
                tile[TERM + i] *= (
                    (tile[START + i] + tile[GROWTH + i] * j) * reciprocal if is_active else 0.0
                )
                any_active |= is_active
            j += 1
        for i in range(width):
            y[np.uint64(tile_start + i)] = tile[COUNT + i]
    return y


@kernel
def _sum_series(term: Array, start: Array, growth: Array, base: Array) -> Array:
    totals = np.empty(len(term))
    tile = np.zeros(END)
    for tile_start in range(0, len(term), TILE_SIZE):
        width = min(TILE_SIZE, len(term) - tile_start)
        for i in range(width):
            row = np.uint64(tile_start + i)
            tile[TERM + i] = term[row] if term[row] > MIN_MASS else np.nan
            tile[SUM + i] = tile[TERM + i]
            tile[START + i] = start[row]
            tile[GROWTH + i] = growth[row]
            tile[COUNT + i] = base[row]
        for j in range(MAX_SERIES_TERMS):
            any_active = False
            for i in range(TILE_SIZE):
                ratio = (tile[START + i] + tile[GROWTH + i] * j) / (tile[COUNT + i] + j)
                is_active = tile[TERM + i] > SERIES_TOLERANCE * tile[SUM + i]
                tile[TERM + i] *= ratio if is_active else 0.0
                tile[SUM + i] += tile[TERM + i]
                any_active |= is_active
            if not any_active:
                break
        for i in range(width):
            totals[np.uint64(tile_start + i)] = tile[SUM + i] if tile[TERM + i] == 0 else np.nan
    return totals
