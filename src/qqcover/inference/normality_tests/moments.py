"""Omnibus normality tests based on skewness and kurtosis."""

import math

import numpy as np

from qqcover.inference.normality_tests.standardize import (
    prepare_standardization,
    validate_test_arguments,
)
from qqcover.numerics.kernel import Array, kernel


def run_jarque_bera(x: Array, alpha: float) -> Array:
    """Test n (skewness^2 + (kurtosis - 3)^2 / 4) / 6 against its asymptotic chi-squared(2)."""
    n = x.shape[1]
    validate_test_arguments("Jarque-Bera", n, alpha, min_n=3)
    skewness, kurtosis = _compute_skewness_and_kurtosis(*prepare_standardization(x))
    return _test_chi_squared(n / 6 * (skewness**2 + (kurtosis - 3) ** 2 / 4), alpha)


def run_dagostino(x: Array, alpha: float) -> Array:
    """Test K^2, the sum of the squared normal scores of the skewness and the kurtosis."""
    n = x.shape[1]
    validate_test_arguments("D'Agostino", n, alpha, min_n=8)
    skewness, kurtosis = _compute_skewness_and_kurtosis(*prepare_standardization(x))
    k2 = _compute_skewness_score(skewness, n) ** 2 + _compute_kurtosis_score(kurtosis, n) ** 2
    return _test_chi_squared(k2, alpha)


def _test_chi_squared(statistic: Array, alpha: float) -> Array:
    return np.heaviside(statistic + 2 * math.log(alpha), 1)


def _compute_skewness_score(skewness: Array, n: int) -> Array:
    """Return the normal score of `skewness`, from Johnson's SU curve (D'Agostino, 1970)."""
    variance = 6 * (n - 2) / ((n + 1) * (n + 3))
    kurtosis = 3.0 * (n * n + 27 * n - 70) * (n + 1) * (n + 3)
    kurtosis /= (n - 2) * (n + 5) * (n + 7) * (n + 9)
    w2 = math.sqrt(2 * (kurtosis - 1)) - 1
    return np.arcsinh(skewness * math.sqrt((w2 - 1) / (2 * variance))) / math.sqrt(math.log(w2) / 2)


def _compute_kurtosis_score(kurtosis: Array, n: int) -> Array:
    """Return the normal score of `kurtosis` (Anscombe and Glynn, 1983).

    It fits a reciprocal chi-squared distribution and applies the cube root transform.
    """
    mean = 3 * (n - 1) / (n + 1)
    variance = 24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
    skewness = 6 * (n * n - 5 * n + 2) / ((n + 7) * (n + 9))
    skewness *= math.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    df = 6 + 8 / skewness * (2 / skewness + math.sqrt(1 + 4 / skewness**2))
    ratio = (1 - 2 / df) / (1 + (kurtosis - mean) * math.sqrt(2 / ((df - 4) * variance)))
    return (1 - 2 / (9 * df) - np.cbrt(ratio)) * math.sqrt(4.5 * df)


@kernel
def _compute_skewness_and_kurtosis(x: Array, mean: Array, inverse_sd: Array) -> tuple[Array, Array]:
    """Return the skewness and kurtosis of each column of `x`, from moments with divisor n."""
    n, dataset_count = x.shape
    third = np.zeros(dataset_count)
    fourth = np.zeros(dataset_count)
    divisor_correction = math.sqrt(n / (n - 1))
    for i in range(n):
        for j in range(dataset_count):
            z = (x[i, j] - mean[j]) * inverse_sd[j] * divisor_correction
            third[j] += z * z * z
            fourth[j] += z * z * z * z
    for j in range(dataset_count):
        third[j] = third[j] / n
        fourth[j] = fourth[j] / n
    return third, fourth
