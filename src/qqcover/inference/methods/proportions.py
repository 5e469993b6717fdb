"""Confidence intervals for a proportion, from one sample of 0s and 1s."""

from collections.abc import Callable

import numpy as np
from scipy.special import betaincinv, ndtri

from qqcover.errors import InputError
from qqcover.inference.methods.data import IndexedResults, MethodData, MethodResults
from qqcover.numerics.kernel import Array, Integers, kernel


def compute_wald_interval(
    data: MethodData, level: float, rng: np.random.Generator
) -> IndexedResults:
    """Return p +/- z sqrt(p (1 - p) / n), clipped to [0, 1]."""

    def compute_interval(p: Array, n: int) -> MethodResults:
        se = np.sqrt(p * (1 - p) / n)
        z = ndtri((1 + level) / 2)
        return {"se": se, "low": np.maximum(p - z * se, 0), "high": np.minimum(p + z * se, 1)}

    return _evaluate_by_count(data, compute_interval)


def compute_wilson_interval(
    data: MethodData, level: float, rng: np.random.Generator
) -> IndexedResults:
    """Return the interval that inverts the score test at `level`."""

    def compute_interval(p: Array, n: int) -> MethodResults:
        low, high = compute_score_limits(p, n, ndtri((1 + level) / 2))
        return {"low": low, "high": high}

    return _evaluate_by_count(data, compute_interval)


def compute_clopper_pearson_interval(
    data: MethodData, level: float, rng: np.random.Generator
) -> IndexedResults:
    """Return the interval that inverts both one-sided binomial tests at (1 - level) / 2."""

    def compute_interval(p: Array, n: int) -> MethodResults:
        k = np.rint(p * n)
        tail = (1 - level) / 2
        return {
            "low": np.where(k > 0, betaincinv(np.maximum(k, 1), n - k + 1, tail), 0),
            "high": np.where(k < n, betaincinv(k + 1, np.maximum(n - k, 1), 1 - tail), 1),
        }

    return _evaluate_by_count(data, compute_interval)


def compute_score_limits(p: Array, n: Array | int, z: Array) -> tuple[Array, Array]:
    """Return Wilson's limits for proportion `p` of `n` trials; they differ even at p = 0 or 1."""
    weight = z * z / n
    centre = (p + weight / 2) / (1 + weight)
    half_width = np.sqrt(weight * (p * (1 - p) + weight / 4)) / (1 + weight)
    return np.clip(centre - half_width, 0, p), np.clip(centre + half_width, p, 1)


def _evaluate_by_count(
    data: MethodData, compute_interval: Callable[[Array, int], MethodResults]
) -> IndexedResults:
    """Call `compute_interval` once for each distinct success count in `data`."""
    y = data.y
    n = data.y.shape[1]
    if not data.is_one_sample:
        raise InputError("it is an interval for one proportion, so the design can have no terms.")
    count, has_non_binary = _count_ones(np.ascontiguousarray(y.T))
    if has_non_binary:
        raise InputError("it needs data of 0s and 1s, such as {family: bernoulli, p: 0.2}.")
    is_observed = np.bincount(count) > 0
    p = np.append(np.arange(n + 1) / n, np.nan)[np.flatnonzero(is_observed)]
    return IndexedResults(
        {"estimate": p} | compute_interval(p, n), (is_observed.cumsum() - 1).take(count)
    )


@kernel
def _count_ones(by_row: Array) -> tuple[Integers, bool]:
    """Return each column's count of ones (n + 1 with NaN), and whether any value is not 0 or 1."""
    n, dataset_count = by_row.shape
    total = np.zeros(dataset_count)
    has_non_binary = False
    for i in range(n):
        for j in range(dataset_count):
            x = by_row[i, j]
            total[j] += x
            has_non_binary |= abs(x * (1 - x)) > 0
    count = np.empty(dataset_count, np.int64)
    for j in range(dataset_count):
        count[j] = total[j] if 0 <= total[j] <= n else n + 1
    return count, has_non_binary
