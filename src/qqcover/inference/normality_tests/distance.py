"""Normality tests based on the distance between the empirical and the fitted normal cdf."""

import math
from functools import lru_cache

import numpy as np
from numba import uint64
from scipy import special
lazy from statsmodels.stats import diagnostic

from qqcover.errors import InputError
from qqcover.inference.normality_tests.standardize import (
    prepare_standardization,
    validate_test_arguments,
)
from qqcover.numerics.kernel import Array, kernel

CELLS_PER_SD = 64  # interpolates Phi and log Phi to within 1e-10
# D'Agostino and Stephens (1986), table 4.9. Each piece is (upper bound, a, b, c). For statistic s,
# a + b s + c s^2 is log(1 - p) in the first two pieces and log p in the others.
PValuePieces = tuple[tuple[float, float, float, float], ...]
ANDERSON_PIECES: PValuePieces = (
    (0.2, -13.436, 101.14, -223.73),
    (0.34, -8.318, 42.796, -59.938),
    (0.6, 0.9177, -4.279, -1.38),
    (13.0, 1.2937, -5.709, 0.0186),
)
CRAMER_PIECES: PValuePieces = (
    (0.0275, -13.953, 775.5, -12542.61),
    (0.051, -5.903, 179.546, -1515.29),
    (0.092, 0.886, -31.62, 10.897),
    (1.1, 1.111, -34.242, 12.832),
)
LILLIEFORS_SIZES = np.array([*range(4, 21), 25, 30, 40, 50, 100, 200, 400, 800, 1600])


def run_anderson_darling(x: Array, alpha: float) -> Array:
    """Test the Anderson-Darling statistic of the standardized values z.

    A^2 = -n - mean((2i - 1) log Phi(z(i)) + (2n + 1 - 2i) log Phi(-z(i))).
    """
    n = x.shape[1]
    validate_test_arguments("Anderson-Darling", n, alpha, min_n=5)
    # Every standardized value satisfies |z| < sqrt(n).
    a2 = _compute_anderson_statistic(
        *prepare_standardization(x), _tabulate_cubics(math.isqrt(n) + 1, log=True)
    )
    return np.heaviside(
        a2 * (1 + 0.75 / n + 2.25 / n**2) - _compute_critical_value(ANDERSON_PIECES, alpha), 1
    )


def run_cramer_von_mises(x: Array, alpha: float) -> Array:
    """Test W^2 = 1 / 12n + sum (Phi(z(i)) - (2i - 1) / 2n)^2 of the standardized values z."""
    n = x.shape[1]
    validate_test_arguments("Cramér-von Mises", n, alpha, min_n=8)
    w2 = _compute_cramer_statistic(
        *prepare_standardization(x), _tabulate_cubics(math.isqrt(n) + 1, log=False)
    )
    return np.heaviside(w2 * (1 + 0.5 / n) - _compute_critical_value(CRAMER_PIECES, alpha), 1)


def run_lilliefors(x: Array, alpha: float) -> Array:
    """Test D, the maximum distance between the empirical and the fitted normal cdf."""
    n = x.shape[1]
    validate_test_arguments("Lilliefors", n, alpha, min_n=4)
    if not 0.001 <= alpha <= 0.99:
        raise InputError(
            f"the Lilliefors test is tabulated for alpha 0.001 to 0.99, not {alpha:g}."
        )
    return np.heaviside(
        _compute_max_excess(*prepare_standardization(x), *_compute_lilliefors_limits(n, alpha)), 1
    )


@lru_cache(maxsize=128)
def _compute_critical_value(pieces: PValuePieces, alpha: float) -> float:
    """Return the statistic whose p-value under `pieces` equals `alpha`."""
    for piece, (end, a, b, c) in enumerate(pieces):
        discriminant = b * b - 4 * c * (a - math.log(1 - alpha if piece < 2 else alpha))
        if discriminant >= 0:
            root = (math.copysign(math.sqrt(discriminant), b) - b) / (2 * c)
            if root < end:
                return root
    return end


@lru_cache(maxsize=16)
def _tabulate_cubics(max_z: int, log: bool) -> Array:
    """Return Hermite cubics of Phi, or of log Phi, on [-max_z, max_z], shape (cell_count, 4)."""
    z = np.arange(-max_z * CELLS_PER_SD, max_z * CELLS_PER_SD + 1) / CELLS_PER_SD
    value = special.log_ndtr(z) if log else special.ndtr(z)
    slope = np.exp(-z * z / 2 - log * value) / (math.sqrt(2 * math.pi) * CELLS_PER_SD)
    increment = np.diff(value)
    left = slope[:-1]
    right = slope[1:]
    return np.column_stack(
        [value[:-1], left, 3 * increment - 2 * left - right, left + right - 2 * increment]
    )


@lru_cache(maxsize=128)
def _compute_lilliefors_limits(n: int, alpha: float) -> tuple[Array, Array]:
    """Return the lower and upper standardized values at which each rank attains the critical D.
    statsmodels tabulates D for some n up to 1600.

    Its linear interpolation has a type I error rate of 0.037 at alpha = 0.05 and n = 500, so this
    interpolates sqrt(n) D, which is almost linear in 1 / sqrt(n).
    """
    above = np.searchsorted(LILLIEFORS_SIZES, n)
    beyond = above == len(LILLIEFORS_SIZES)
    sizes = LILLIEFORS_SIZES[-5:] if beyond else LILLIEFORS_SIZES[max(above - 1, 0) :][:2]
    x = sizes[::-1] ** -0.5
    scaled = np.array([_find_tabulated_distance(size, alpha) for size in sizes[::-1]]) / x
    limit = np.polyfit(x, scaled, 1)[1]
    critical = np.interp(n**-0.5, [0, *x], [limit, *scaled]) / math.sqrt(n)
    lower = special.ndtri(np.maximum(np.arange(1, n + 1) / n - critical, 0))
    return lower, -lower[::-1]


def _find_tabulated_distance(n: int, alpha: float) -> float:
    """Return the D at which statsmodels' p-value is `alpha`, by bisection on a sample's skew."""
    scores = special.ndtri((np.arange(n) + 0.5) / n)
    low = 0.0
    high = 16.0
    for _ in range(48):
        skew = (low + high) / 2
        distance, p = diagnostic.lilliefors(np.expm1(skew * scores))
        # The p-value is clipped to the table's range, 0.001 to 0.99.
        if p < max(alpha, 0.001 + 1e-12):
            high = skew
        else:
            low = skew
    return float(distance)


@kernel
def _evaluate_cubic(z: float, cubics: Array) -> float:
    position = z * CELLS_PER_SD + len(cubics) // 2
    cell = uint64(int(position if 0 < position < len(cubics) else 0.0))  # NaN reads cell 0
    t = position - cell
    return cubics[cell, 0] + t * (cubics[cell, 1] + t * (cubics[cell, 2] + t * cubics[cell, 3]))


@kernel
def _compute_anderson_statistic(x: Array, mean: Array, inverse_sd: Array, cubics: Array) -> Array:
    n, dataset_count = x.shape
    total = np.zeros(dataset_count)
    for i in range(n):
        weight = (2 * i + 1) / n
        for j in range(dataset_count):
            z = (x[i, j] - mean[j]) * inverse_sd[j]
            below = _evaluate_cubic(z, cubics)
            above = _evaluate_cubic(-z, cubics)
            total[j] -= 1 + weight * below + (2 - weight) * above
    return total


@kernel
def _compute_cramer_statistic(x: Array, mean: Array, inverse_sd: Array, cubics: Array) -> Array:
    n, dataset_count = x.shape
    total = np.full(dataset_count, 1 / (12 * n))
    for i in range(n):
        for j in range(dataset_count):
            z = (x[i, j] - mean[j]) * inverse_sd[j]
            total[j] += (_evaluate_cubic(z, cubics) - (i + 0.5) / n) ** 2
    return total


@kernel
def _compute_max_excess(
    x: Array, mean: Array, inverse_sd: Array, lower: Array, upper: Array
) -> Array:
    """Return each dataset's maximum excess over `lower` and `upper`; negative if all are inside."""
    n, dataset_count = x.shape
    excess = np.empty(dataset_count)
    for j in range(dataset_count):
        excess[j] = np.nan if math.isnan(inverse_sd[j]) else -np.inf
    for i in range(n):
        low = lower[i]
        high = upper[i]
        for j in range(dataset_count):
            z = (x[i, j] - mean[j]) * inverse_sd[j]
            beyond = max(low - z, z - high)
            excess[j] = beyond if beyond > excess[j] else excess[j]
    return excess
