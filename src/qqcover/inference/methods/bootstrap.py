"""Nonparametric bootstrap confidence intervals. Rows are resampled within each group.

The datasets of one call share their resamples, so a statistic is a matrix product. This adds no
bias, and a study's Monte Carlo standard errors account for the dependence.
"""

from collections.abc import Callable
from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from qqcover.inference.methods.data import MethodData, MethodResults
from qqcover.inference.methods.means import compute_dfbeta
from qqcover.numerics.kernel import Array, Integers

MAX_BLOCK_SIZE = 1 << 16  # Resampled statistics per block, chosen to fit the CPU cache.
MAX_COUNT_MATRIX_SIZE = 1 << 22  # entries in one matrix of resample counts


class BootstrapStatistic(NamedTuple):
    """A statistic that can be evaluated on stratified resamples of the rows."""

    # Maps a slice of datasets and counts of shape (draws, n) to shape (dataset_count, draws).
    evaluate_resamples: Callable[[slice, Array], Array]
    # Returns the full estimate minus each leave-one-out estimate, with shape (dataset_count, n).
    compute_jackknife_changes: Callable[[], Array]
    strata: Integers  # (n,)


def compute_percentile_interval(
    data: MethodData, level: float, rng: np.random.Generator, draws: int = 999
) -> MethodResults:
    """Return the percentile confidence interval at `level` from `draws` resamples."""
    return _run_bootstrap(
        data, partial(_compute_interval, level=level, rng=rng, draws=draws, use_bca=False)
    )


def compute_bca_interval(
    data: MethodData, level: float, rng: np.random.Generator, draws: int = 999
) -> MethodResults:
    """Return Efron's bias-corrected and accelerated interval at `level` from `draws` resamples."""
    return _run_bootstrap(
        data, partial(_compute_interval, level=level, rng=rng, draws=draws, use_bca=True)
    )


def _run_bootstrap(
    data: MethodData, compute_interval: Callable[[BootstrapStatistic, int], MethodResults]
) -> MethodResults:
    if data.is_one_sample:
        return compute_interval(
            ONE_SAMPLE_STATISTICS.get(data.target, _create_mean_statistic)(data.y), len(data.y)
        )
    if any(data.target in factor and len(factor) + 1 == len(data.names) for factor in data.factors):
        return data.compare_groups(
            lambda first, second: compute_interval(
                _create_difference_statistic(first, second), len(first)
            )
        )
    return compute_interval(_create_coefficient_statistic(data), len(data.y))


def _compute_interval(
    statistic: BootstrapStatistic,
    dataset_count: int,
    level: float,
    rng: np.random.Generator,
    draws: int,
    use_bca: bool,
) -> MethodResults:
    n = len(statistic.strata)
    estimate = statistic.evaluate_resamples(slice(None), np.ones((1, n)))[:, 0]
    acceleration = _compute_acceleration(statistic) if use_bca else None
    se = np.empty(dataset_count)
    limits = np.empty((dataset_count, 2))
    sizes = np.diff([*range(0, draws, max(MAX_COUNT_MATRIX_SIZE // n, 1)), draws])
    shared_counts = (
        [_draw_resample_counts(rng, statistic.strata, draws)] if len(sizes) == 1 else None
    )
    step = max((MAX_BLOCK_SIZE if shared_counts else MAX_COUNT_MATRIX_SIZE) // draws, 1)
    for first in range(0, dataset_count, step):
        block = slice(first, first + step)
        count_matrices = shared_counts or (
            _draw_resample_counts(rng, statistic.strata, size) for size in sizes
        )
        values = np.hstack(
            [statistic.evaluate_resamples(block, counts) for counts in count_matrices]
        )
        values.sort(axis=1)
        values -= estimate[block, None]
        valid_count = np.full((len(values), 1), draws)
        # A resample with collinear terms has no estimate.
        if np.isnan(values[:, -1]).any():
            missing = np.isnan(values)
            valid_count = valid_count - missing.sum(axis=1, keepdims=True)
            values[missing] = 0
        total = values.sum(axis=1)
        squares = np.einsum("db,db->d", values, values)
        se[block] = np.sqrt(
            np.maximum(squares - total**2 / valid_count[:, 0], 0) / (valid_count[:, 0] - 1)
        )
        z = np.tile(ndtri([(1 - level) / 2, (1 + level) / 2]), (len(values), 1))
        if acceleration is not None:
            # A tie contributes one half to the bias correction.
            excess = np.sign(values).sum(axis=1, keepdims=True)
            bias = ndtri(0.5 - excess / (2 * valid_count))
            z = bias + (bias + z) / (1 - acceleration[block, None] * (bias + z))
        limits[block] = estimate[block, None] + _compute_quantiles(values, ndtr(z), valid_count)
    return {"estimate": estimate, "se": se, "low": limits[:, 0], "high": limits[:, 1]}


def _draw_resample_counts(rng: np.random.Generator, strata: Integers, draws: int) -> Array:
    """Return how often each resample contains each row, with shape (draws, n)."""
    counts = np.empty((draws, len(strata)))
    for stratum in np.unique(strata):
        rows = np.flatnonzero(strata == stratum)
        indices = rng.integers(len(rows), size=(draws, len(rows)))
        indices += len(rows) * np.arange(draws)[:, None]
        counts[:, rows] = np.bincount(indices.ravel(), minlength=indices.size).reshape(draws, -1)
    return counts


def _compute_acceleration(statistic: BootstrapStatistic) -> Array:
    """Return the BCa acceleration of each dataset (Efron and Tibshirani, equation 15.36)."""
    jackknife_changes = statistic.compute_jackknife_changes()
    squares = 0
    cubes = 0
    for stratum in np.unique(statistic.strata):
        stratum_changes = jackknife_changes[:, statistic.strata == stratum]
        influence = (stratum_changes - stratum_changes.mean(axis=1, keepdims=True)) * (
            1 - 1 / stratum_changes.shape[1]
        )
        squares += np.einsum("dn,dn->d", influence, influence)
        cubes += np.einsum("dn,dn,dn->d", influence, influence, influence)
    return cubes / (6 * np.asarray(squares) ** 1.5)


def _compute_quantiles(ordered: Array, p: Array, valid_count: Integers) -> Array:
    """Return the type 7 quantiles `p` of each `ordered` row's first `valid_count` values."""
    position = p * (valid_count - 1)
    below = np.clip(np.nan_to_num(position), 0, np.maximum(valid_count - 2, 0)).astype(np.int64)
    low, high = (np.take_along_axis(ordered, below + step, axis=1) for step in (0, 1))
    return low + (position - below) * (high - low)


def _create_single_stratum(y: Array) -> Integers:
    return np.zeros(y.shape[1], np.int64)


def _create_mean_statistic(y: Array) -> BootstrapStatistic:
    # Dividing last keeps ties exact for integer data.
    n = y.shape[1]
    return BootstrapStatistic(
        lambda block, counts: y[block] @ counts.T / n, lambda: y, _create_single_stratum(y)
    )


def _create_variance_statistic(y: Array) -> BootstrapStatistic:
    n = y.shape[1]
    x = y - y[:, :1]

    def evaluate_resamples(block: slice, counts: Array) -> Array:
        return (n * (x[block] ** 2 @ counts.T) - (x[block] @ counts.T) ** 2) / (n * (n - 1))

    return BootstrapStatistic(
        evaluate_resamples,
        lambda: (x - x.mean(axis=1, keepdims=True)) ** 2,
        _create_single_stratum(y),
    )


def _create_median_statistic(y: Array) -> BootstrapStatistic:
    n = y.shape[1]
    ordered = np.sort(y) + 0 * y.sum(axis=1, keepdims=True)

    def evaluate_resamples(block: slice, counts: Array) -> Array:
        cumulative_counts = counts.cumsum(axis=1)
        low, high = ((cumulative_counts <= rank).sum(axis=1) for rank in ((n - 1) // 2, n // 2))
        return (ordered[block].take(low, axis=1) + ordered[block].take(high, axis=1)) / 2

    def compute_changes() -> Array:
        low, high = (rank + (np.arange(n) <= rank) for rank in ((n - 2) // 2, (n - 1) // 2))
        return -(ordered[:, low] + ordered[:, high]) / 2

    return BootstrapStatistic(evaluate_resamples, compute_changes, _create_single_stratum(y))


ONE_SAMPLE_STATISTICS: dict[str | float, Callable[[Array], BootstrapStatistic]] = {
    "median": _create_median_statistic,
    "variance": _create_variance_statistic,
}


def _create_difference_statistic(baseline: Array, group: Array) -> BootstrapStatistic:
    """Return the statistic mean(`group`) - mean(`baseline`), stratified by group."""
    m = baseline.shape[1]
    n = group.shape[1]
    scaled = np.hstack([-n * baseline, m * group])
    return BootstrapStatistic(
        lambda block, counts: scaled[block] @ counts.T / (m * n),
        lambda: np.hstack([-baseline / (m - 1), group / (n - 1)]),
        np.repeat([0, 1], [m, n]),
    )


def _create_coefficient_statistic(data: MethodData) -> BootstrapStatistic:
    """Return the statistic for the target's least squares coefficient.

    Each resample is refitted by Gaussian elimination in the orthonormal basis of the terms.
    """
    assert data.matrix is not None
    basis = data.basis
    k = len(data.names)
    coordinates, residuals, _ = basis.project_responses(data.y)
    estimate = basis.to_coefficients(coordinates)[:, data.target_index]
    vectors = np.broadcast_to(basis.vectors, (len(data.y), *basis.vectors.shape[1:]))
    loadings = np.broadcast_to(basis.r_inverse[:, data.target_index], coordinates.shape).T

    def evaluate_resamples(block: slice, counts: Array) -> Array:
        """Return estimate + loadings' (Q' W Q)^-1 Q' W e, where W = diag(`counts`)."""
        q = vectors[block]
        pairs = combinations_with_replacement(range(k), 2)
        gram = {(a, b): (q[:, a] * q[:, b]) @ counts.T for a, b in pairs}
        right = [(q[:, a] * residuals[block]) @ counts.T for a in range(k)]
        left = [loading[block, None] for loading in loadings]
        total = estimate[block, None]
        for a in range(k):
            inverse = 1 / np.where(gram[a, a] > 1e-10, gram[a, a], np.nan)
            total = total + left[a] * right[a] * inverse
            for b in range(a + 1, k):
                factor = gram[a, b] * inverse
                left[b] = left[b] - factor * left[a]
                right[b] = right[b] - factor * right[a]
                for c in range(b, k):
                    gram[b, c] -= factor * gram[a, c]
        return total

    dummy_indices = [data.names.index(name) for factor in data.factors for name in factor]
    strata = np.unique(data.matrix[0, [0, *dummy_indices]], axis=1, return_inverse=True)[1].ravel()
    return BootstrapStatistic(
        evaluate_resamples, lambda: compute_dfbeta(basis, residuals, data.target_index), strata
    )
