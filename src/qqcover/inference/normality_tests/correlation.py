"""Normality tests based on the correlation of the Q-Q plot."""

import math
from functools import lru_cache

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy import special

from qqcover.inference.normality_tests.standardize import (
    prepare_standardization,
    validate_test_arguments,
)
from qqcover.numerics.kernel import Array, kernel


def run_shapiro_wilk(x: Array, alpha: float) -> Array:
    """Test W = (sum a(i) x(i))^2 / sum (x(i) - mean)^2, with Royston's approximations."""
    n = x.shape[1]
    validate_test_arguments("Shapiro-Wilk", n, alpha, min_n=3, max_n=5000)
    w = _compute_weighted_sum(*prepare_standardization(x), _compute_shapiro_weights(n)) ** 2 / (
        n - 1
    )
    return np.heaviside(_compute_shapiro_critical_value(n, alpha) - w, 1)


def run_shapiro_francia(x: Array, alpha: float) -> Array:
    """Test W', the squared correlation with Blom's scores.

    The null distribution of log(1 - W') is approximated as normal (Royston, 1993).
    """
    n = x.shape[1]
    validate_test_arguments("Shapiro-Francia", n, alpha, min_n=5, max_n=5000)
    scores = _compute_blom_scores(n)
    w = _compute_weighted_sum(*prepare_standardization(x), scores) ** 2 / (
        (n - 1) * scores @ scores
    )
    u = math.log(n)
    v = math.log(math.log(n))
    mean = -1.2725 + 1.0521 * (v - u)
    sd = 1.0308 - 0.26758 * (v + 2 / u)
    return np.heaviside(-math.expm1(mean - sd * special.ndtri(alpha)) - w, 1)


def _compute_blom_scores(n: int) -> Array:
    return special.ndtri((np.arange(1, n + 1) - 0.375) / (n + 0.25))


@lru_cache(maxsize=128)
def _compute_shapiro_weights(n: int) -> Array:
    """Return `n` normal scores of unit norm, with Royston's corrections at each end."""
    if n == 3:
        return np.array([-1, 0, 1]) / math.sqrt(2)
    scores = _compute_blom_scores(n)
    corrections = [
        polyval(n**-0.5, [0, 0.042981, -0.293762, -1.752461, 5.682633, -3.582633]),
        polyval(n**-0.5, [0, 0.221157, -0.147981, -2.071190, 4.434685, -2.706056]),
    ]
    corrected_count = 2 if n > 5 else 1
    outer = scores[-corrected_count:] / np.linalg.norm(scores) + corrections[-corrected_count:]
    inner = scores[corrected_count:-corrected_count]
    inner *= math.sqrt((1 - 2 * outer @ outer) / (inner @ inner))
    return np.concatenate([-outer[::-1], inner, outer])


@lru_cache(maxsize=128)
def _compute_shapiro_critical_value(n: int, alpha: float) -> float:
    """Return the critical W: exact for `n` = 3, else from a normalizing transform of 1 - W."""
    if n == 3:
        return math.sin(math.pi / 3 + alpha * math.pi / 6) ** 2
    z = -special.ndtri(alpha)
    if n <= 11:
        mean = polyval(n, [0.544, -0.39978, 0.025054, -6.714e-4])
        sd = math.exp(polyval(n, [1.3822, -0.77857, 0.062767, -0.0020322]))
        return -math.expm1(0.459 * n - 2.273 - math.exp(-mean - sd * z))
    mean = polyval(math.log(n), [-1.5861, -0.31082, -0.083751, 0.0038915])
    sd = math.exp(polyval(math.log(n), [-0.4803, -0.082676, 0.0030302]))
    return -math.expm1(mean + sd * z)


@kernel
def _compute_weighted_sum(x: Array, mean: Array, inverse_sd: Array, weights: Array) -> Array:
    n, dataset_count = x.shape
    total = np.zeros(dataset_count)
    for i in range(n):
        weight = weights[i]
        for j in range(dataset_count):
            total[j] += weight * (x[i, j] - mean[j]) * inverse_sd[j]
    return total
