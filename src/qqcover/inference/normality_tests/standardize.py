"""Argument validation and standardization, shared by the normality tests."""

import math

import numpy as np

from qqcover.errors import InputError
from qqcover.numerics.kernel import Array, kernel


def validate_test_arguments(
    test_name: str, n: int, alpha: float, min_n: int, max_n: float = math.inf
) -> None:
    """Raise InputError unless `min_n` <= `n` <= `max_n` and 0 < `alpha` < 1."""
    if n < min_n:
        raise InputError(f"the {test_name} test needs n of at least {min_n}, not {n}.")
    if n > max_n:
        raise InputError(f"the {test_name} test is calibrated up to n = {max_n}, not for n = {n}.")
    if not 0 < alpha < 1:
        raise InputError(f"the {test_name} test needs alpha between 0 and 1, not {alpha:g}.")


def prepare_standardization(x: Array) -> tuple[Array, Array, Array]:
    """Return `x` transposed to shape (n, dataset_count), with each dataset's mean and 1 / sd."""
    by_rank = np.ascontiguousarray(x.T)
    return by_rank, *_compute_mean_and_inverse_sd(by_rank)


@kernel
def _compute_mean_and_inverse_sd(x: Array) -> tuple[Array, Array]:
    """Return the mean and 1 / sd of each sorted column of `x`.

    Deviations are divided by the range, so no square overflows and a constant column gives NaN.
    """
    n, dataset_count = x.shape
    mean = np.zeros(dataset_count)
    squares = np.zeros(dataset_count)
    inverse_scale = np.empty(dataset_count)
    for i in range(n):
        for j in range(dataset_count):
            mean[j] += x[i, j] - x[0, j]
    for j in range(dataset_count):
        mean[j] = x[0, j] + mean[j] / n
        inverse_scale[j] = 1 / (x[n - 1, j] - x[0, j])
    for i in range(n):
        for j in range(dataset_count):
            squares[j] += ((x[i, j] - mean[j]) * inverse_scale[j]) ** 2
    for j in range(dataset_count):
        inverse_scale[j] *= math.sqrt((n - 1) / squares[j])
    return mean, inverse_scale
