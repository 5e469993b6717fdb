"""Reference lines of a Q-Q plot.

Each function takes `x`, sorted datasets of shape (dataset_count, n), and the reference quantiles
`axis`. It returns an intercept (location) and a slope (scale) for each dataset.
"""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, NamedTuple

import numpy as np

from qqcover.distributions.axis import ReferenceQuantiles, r_positions
from qqcover.distributions.families import NORMAL, Distribution
from qqcover.numerics.kernel import Array, kernel
from qqcover.numerics.sorting import quantile
lazy from qqcover.envelope.lines.robust_scale import compute_qn, compute_sn

# The trimmed line keeps each extreme point at least this fraction of its quantile's distance from
# the bound of the support.
MIN_SUPPORT_MARGIN = 0.1


class ReferenceLine(NamedTuple):
    """An intercept and a slope per dataset. A band requires a positive, finite slope."""

    intercept: Array
    slope: Array


LineEstimator = Callable[[Array, ReferenceQuantiles], ReferenceLine]


def constrain_fixed_parameters(estimator: LineEstimator) -> LineEstimator:
    """Wrap `estimator` so that it respects a location or a scale that the reference fixes.

    The constrained line approximates the unconstrained one at the three quartiles.
    """

    @wraps(estimator)
    def fit_constrained_line(x: Array, axis: ReferenceQuantiles) -> ReferenceLine:
        line = estimator(x, axis)
        location, scale = axis.fixed_location_scale
        if location is None and scale is not None:
            return _fix_slope(line.intercept + (line.slope - scale) * axis.quartiles.mean(), scale)
        if location is None or scale is not None:
            return line
        z = axis.quartiles
        # A ratio of root mean squares is positive even if the values are on the wrong side of the
        # location.
        fitted_values = (line.intercept - location)[:, None] + line.slope[:, None] * z
        return _fix_intercept(location, np.hypot.reduce(fitted_values, axis=1) / np.hypot.reduce(z))

    return fit_constrained_line


@constrain_fixed_parameters
def fit_quartile_line(x: Array, axis: ReferenceQuantiles) -> ReferenceLine:
    """Fit the line through (Q(1/4), lower quartile) and (Q(3/4), upper quartile)."""
    lower = quantile(x, 0.25)
    upper = quantile(x, 0.75)
    slope = (upper - lower) / (axis.quartiles[2] - axis.quartiles[0])
    return ReferenceLine(lower - slope * axis.quartiles[0], slope)


@constrain_fixed_parameters
def fit_moments_line(x: Array, axis: ReferenceQuantiles) -> ReferenceLine:
    """Fit the location and scale that match the mean and sd of each row of `x`."""
    mean, sd = compute_mean_and_sd(x)
    slope = sd / axis.moments[1]
    return ReferenceLine(mean - slope * axis.moments[0], slope)


@constrain_fixed_parameters
def fit_ols_line(x: Array, axis: ReferenceQuantiles) -> ReferenceLine:
    """Fit the least squares regression of x(i) on z(i)."""
    return fit_instrumental_line(x, axis, axis.quantiles)


@constrain_fixed_parameters
def fit_l_moments_line(x: Array, axis: ReferenceQuantiles) -> ReferenceLine:
    """Fit the line whose values at z(i) have the sample's mean and Gini mean difference."""
    return fit_instrumental_line(x, axis, np.arange(axis.n, dtype=float))


def fit_supported_line(x: Array, axis: ReferenceQuantiles) -> ReferenceLine:
    """Fit the L-moments line, constrained to the support of the reference distribution.

    The line rotates about the mean until no extreme point is nearer a bound than its quantile is.
    Unconstrained lines often map a point to a region of zero probability.
    """
    return _constrain_to_support(x, axis, fit_l_moments_line(x, axis), axis.quantiles.mean(), 1.0)


def fit_trimmed_line(x: Array, axis: ReferenceQuantiles) -> ReferenceLine:
    """Match the trimmed mean and Gini mean difference, with every point inside the support.

    If the location is fixed, match the trimmed mean absolute distance from it.
    """
    z = axis.quantiles
    trim_weights, contrast = axis.trimmed_weights
    location, scale = axis.fixed_location_scale
    middle = float(trim_weights @ z)
    if location is not None and scale is None:
        slope = _compute_mean_distance(x.T, trim_weights, location) / (trim_weights @ np.abs(z))
        return _constrain_to_support(
            x, axis, _fix_intercept(location, slope), middle, MIN_SUPPORT_MARGIN
        )
    mean = x[:, axis.n // 2] + _compute_mean_and_contrast(x.T, trim_weights)[1]
    if location is None and scale is not None:
        line = _fix_slope(mean - scale * middle, scale)
    else:
        slope = _compute_mean_and_contrast(x.T, contrast / (contrast @ z))[1]
        line = ReferenceLine(mean - slope * middle, slope)
    return _constrain_to_support(x, axis, line, middle, MIN_SUPPORT_MARGIN)


@constrain_fixed_parameters
def fit_median_sn_line(x: Array, axis: ReferenceQuantiles) -> ReferenceLine:
    """Fit the line that matches the median and Rousseeuw and Croux's Sn."""
    return _fit_median_line(x, axis, compute_sn)


@constrain_fixed_parameters
def fit_median_qn_line(x: Array, axis: ReferenceQuantiles) -> ReferenceLine:
    """Fit the line that matches the median and Rousseeuw and Croux's Qn."""
    return _fit_median_line(x, axis, compute_qn)


def get_known_line(x: Array, axis: ReferenceQuantiles) -> ReferenceLine:
    """Return the reference's fixed location and scale, or NaN for a failed dataset."""
    assert axis.known
    location, scale = axis.known
    nan_if_failed = x[:, 0] * 0
    return ReferenceLine(location + nan_if_failed, scale + nan_if_failed)


def fit_location_line(x: Array, axis: ReferenceQuantiles) -> ReferenceLine:
    """Return a line of slope 1 that matches the mean if the location is free, else intercept 0."""
    if axis.fixed_location_scale[0] is not None:
        return ReferenceLine(np.zeros(len(x)), np.ones(len(x)))
    return ReferenceLine(compute_mean_and_sd(x)[0] - axis.moments[0], np.ones(len(x)))


def _fix_slope(intercept: Array, slope: float) -> ReferenceLine:
    return ReferenceLine(intercept, slope + 0 * intercept)  # NaN for a failed dataset


def _fix_intercept(intercept: Any, slope: Array) -> ReferenceLine:
    return ReferenceLine(intercept + 0 * slope, slope)


@np.errstate(divide="ignore", invalid="ignore")
def _constrain_to_support(
    x: Array, axis: ReferenceQuantiles, line: ReferenceLine, pivot: float, min_margin: float
) -> ReferenceLine:
    """Keep each extreme point at least `min_margin` times as far inside the support as its
    quantile.

    The line rotates about z = `pivot`, or about the location if that is fixed. If the scale is
    fixed, only the intercept changes.
    """
    intercept, slope = line
    location, scale = (None, None) if axis.known else axis.fixed_location_scale
    for bound, rank, direction in zip(axis.law.support(), (0, -1), (-1, 1), strict=True):
        if not np.isfinite(bound):
            continue
        target = bound + min_margin * (axis.quantiles[rank] - bound)
        value = x[:, rank]
        is_violated = (direction * (value - intercept - slope * target) > 0) & (slope > 0)
        if scale is not None:
            intercept = np.where(is_violated, value - scale * target, intercept)
        elif location is None:
            pivot_value = intercept + slope * pivot
            slope = np.where(is_violated, (value - pivot_value) / (target - pivot), slope)
            intercept = pivot_value - slope * pivot
        elif bound != 0:
            required_slope = (value - location) / target
            slope = np.where(is_violated & (required_slope > 0), required_slope, slope)
    if location is None and (start := axis.law.support()[0]) > -np.inf:
        # Quantiles can be closer to the lower bound than the rounding error of the steps above.
        intercept = np.minimum(intercept, np.nextafter(x[:, 0] - slope * start, -np.inf))
    return ReferenceLine(intercept, slope)


def fit_instrumental_line(x: Array, axis: ReferenceQuantiles, instrument: Array) -> ReferenceLine:
    """Fit the line through the means with slope cov(x, instrument) / cov(z, instrument)."""
    z = axis.quantiles
    weights = instrument - instrument.mean()
    mean, slope = _compute_mean_and_contrast(x.T, weights / (weights * z).sum())
    return ReferenceLine(mean - slope * z.mean(), slope)


def _fit_median_line(
    x: Array, axis: ReferenceQuantiles, scale: Callable[[Array], Array]
) -> ReferenceLine:
    slope = scale(x) / _compute_consistency_factor(axis.law, scale)
    return ReferenceLine(quantile(x, 0.5) - slope * axis.quartiles[1], slope)


@lru_cache(maxsize=256)
def _compute_consistency_factor(
    distribution: Distribution, scale: Callable[[Array], Array]
) -> float:
    """Return the value for `distribution` of `scale`, a consistent estimator of the normal sd."""
    positions = r_positions(2001)
    reference_scale, normal_scale = (
        scale(candidate.ppf(positions)[None])[0] for candidate in (distribution, NORMAL)
    )
    return reference_scale / normal_scale


def compute_mean_and_sd(x: Array) -> tuple[Array, Array]:
    """Return the mean and the sd (divisor n - 1) of each row of `x`."""
    mean = np.zeros(len(x))
    sd = np.zeros(len(x))
    _compute_mean_and_sd(x.T, mean, sd)
    return mean, sd


# The sums are centred on the middle value, which avoids cancellation under a large offset and gives
# exactly 0 for a constant dataset.


@kernel
def _compute_mean_and_sd(by_rank: Array, total: Array, squares: Array) -> None:
    n, dataset_count = by_rank.shape
    middle = by_rank[n // 2]
    # Unrolled four times, because loading the accumulators costs more than adding to them.
    for i in range(0, n, 4):
        for j in range(dataset_count):
            running_sum = total[j]
            running_squares = squares[j]
            for k in range(4):
                deviation = by_rank[np.uint64(i + k if i + k < n else n // 2), j] - middle[j]
                running_sum = running_sum + deviation
                running_squares = running_squares + deviation * deviation
            total[j] = running_sum
            squares[j] = running_squares
    for j in range(dataset_count):
        squares[j] = np.sqrt((squares[j] - total[j] * total[j] / n) / (n - 1))
        total[j] = middle[j] + total[j] / n


@kernel
def _compute_mean_and_contrast(by_rank: Array, weights: Array) -> tuple[Array, Array]:
    n, dataset_count = by_rank.shape
    middle = by_rank[n // 2]
    total = np.zeros(dataset_count)
    contrast = np.zeros(dataset_count)
    for i in range(n):
        weight = weights[i]
        for j in range(dataset_count):
            deviation = by_rank[i, j] - middle[j]
            total[j] += deviation
            contrast[j] += weight * deviation
    for j in range(dataset_count):
        total[j] = middle[j] + total[j] / n
    return total, contrast


@kernel
def _compute_mean_distance(by_rank: Array, trim_weights: Array, origin: float) -> Array:
    n, dataset_count = by_rank.shape
    total = np.zeros(dataset_count)
    for i in range(n):
        for j in range(dataset_count):
            total[j] += trim_weights[i] * abs(by_rank[i, j] - origin)
    return total


def standardize_in_place(x: Array, line: ReferenceLine) -> None:
    """Replace `x` by (x - intercept) / slope, or NaN where the slope is not in (0, inf)."""
    _standardize_in_place(x.T, *line, np.empty(len(x)))


@kernel
def _standardize_in_place(by_rank: Array, intercept: Array, slope: Array, factor: Array) -> None:
    n, dataset_count = by_rank.shape
    for j in range(dataset_count):
        factor[j] = 1 / slope[j] if 0 < slope[j] < np.inf else np.nan
    for i in range(n):
        for j in range(dataset_count):
            by_rank[i, j] = (by_rank[i, j] - intercept[j]) * factor[j]
