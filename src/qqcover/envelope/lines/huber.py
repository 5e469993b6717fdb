"""The robust line: Huber regression of x(i) on z(i), by the algorithm of R's MASS::rlm."""

import numpy as np

from qqcover.distributions.axis import ReferenceQuantiles
from qqcover.envelope.lines.line import (
    ReferenceLine,
    constrain_fixed_parameters,
    fit_instrumental_line,
)
from qqcover.numerics.kernel import Array, Integers, kernel
from qqcover.numerics.sorting import quantile, sort_rows

# The defaults of rlm, so that the lines agree.
MAX_ITERATIONS = 20
TOLERANCE = 1e-4
HUBER_THRESHOLD = 1.345 / 0.6745  # in units of the median absolute residual


@constrain_fixed_parameters
def fit_huber_line(x: Array, axis: ReferenceQuantiles) -> ReferenceLine:
    """Fit a line to each sorted row of `x` by iteratively reweighted least squares.

    The start is the least squares line, and the weights are min(1, 1.345 s / |r|).
    """
    z = axis.quantiles
    intercept, slope = fit_instrumental_line(x, axis, z)
    active = np.flatnonzero(np.isfinite(slope))
    for _ in range(MAX_ITERATIONS):
        if not len(active):
            break
        residuals, absolute_residuals = _compute_residuals(x.T, z, active, intercept, slope)
        threshold = HUBER_THRESHOLD * quantile(sort_rows(absolute_residuals.T), 0.5)
        active = _apply_irls_step(residuals, z, threshold, active, intercept, slope)
    return ReferenceLine(intercept, slope)


@kernel
def _compute_residuals(
    by_rank: Array, z: Array, active: Integers, intercept: Array, slope: Array
) -> tuple[Array, Array]:
    """Return the `active` datasets' residuals and their absolute values, each (n, len(active))."""
    residuals = np.empty((len(z), len(active)))
    absolute_residuals = np.empty((len(z), len(active)))
    for i in range(len(z)):
        for k in range(len(active)):
            j = np.uint64(active[k])
            residuals[i, k] = by_rank[i, j] - intercept[j] - slope[j] * z[i]
            absolute_residuals[i, k] = abs(residuals[i, k])
    return residuals, absolute_residuals


@kernel
def _apply_irls_step(
    residuals: Array, z: Array, threshold: Array, active: Integers, intercept: Array, slope: Array
) -> Integers:
    """Update `intercept` and `slope` in place, and return the unconverged datasets' indices."""
    n, active_count = residuals.shape
    w = np.zeros(active_count)
    wz = np.zeros(active_count)
    wzz = np.zeros(active_count)
    wr = np.zeros(active_count)
    wzr = np.zeros(active_count)
    rr = np.zeros(active_count)
    z_sum = 0.0
    z_squares = 0.0
    for i in range(n):
        z_i = z[i]
        z_sum = z_sum + z_i
        z_squares = z_squares + z_i * z_i
        for k in range(active_count):
            r = residuals[i, k]
            weight = threshold[k] / max(threshold[k], abs(r))
            w[k] += weight
            wz[k] += weight * z_i
            wzz[k] += weight * z_i * z_i
            wr[k] += weight * r
            wzr[k] += weight * z_i * r
            rr[k] += r * r
    unconverged = np.empty(active_count, np.int64)
    unconverged_count = 0
    for k in range(active_count):
        if threshold[k] > 0:
            slope_step = (w[k] * wzr[k] - wz[k] * wr[k]) / (w[k] * wzz[k] - wz[k] * wz[k])
            intercept_step = (wr[k] - slope_step * wz[k]) / w[k]
            intercept[active[k]] += intercept_step
            slope[active[k]] += slope_step
            squared_change = (
                n * intercept_step * intercept_step
                + 2 * intercept_step * slope_step * z_sum
                + slope_step * slope_step * z_squares
            )
            unconverged[unconverged_count] = active[k]
            unconverged_count += squared_change > TOLERANCE**2 * rr[k]
    return unconverged[:unconverged_count]
