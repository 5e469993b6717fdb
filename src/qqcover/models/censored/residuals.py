"""Quantile residuals of responses that are known to lie in intervals, without random numbers.

Every function takes the intervals' bounds as normal scores: ndtri of the fitted CDF.
"""

import numpy as np
from scipy.special import log_ndtr, ndtr

from qqcover.models.censored.likelihood import LOG_ROOT_TWO_PI, ResponseIntervals
from qqcover.numerics.intervals import invert_mixture_cdf
from qqcover.numerics.kernel import Array, Integers, kernel
from qqcover.numerics.normal import normal_quantile

MIN_TAIL_PROBABILITY = 1e-300


def spread_residuals(scores: ResponseIntervals) -> Array:
    """Return a residual within each row's interval, such that all are standard normal together.

    The rows that are censored on one side get evenly spaced quantiles of the mixture of their
    conditional distributions, in the order of their bounds. So do the rows with finite intervals.
    """
    lower, upper = scores
    residuals = lower.copy()
    for sign, bounds, is_censored in (1, lower, upper == np.inf), (-1, upper, lower == -np.inf):
        if is_censored.any():
            tails = np.maximum(ndtr(-sign * bounds[is_censored]), MIN_TAIL_PROBABILITY)
            spread = _spread_tails(tails, is_censored.sum(axis=1))
            residuals[is_censored] = -sign * normal_quantile(spread)
    is_cell = (lower < upper) & np.isfinite(upper - lower)
    if is_cell.any():
        starts = np.where(is_cell, lower, np.inf)
        order = starts.argsort(axis=1)
        ends = np.sort(np.where(is_cell, upper, np.inf), axis=1)
        _spread_cells(starts, ends, order, is_cell.sum(axis=1), residuals)
    return residuals


def compute_expected_magnitudes(scores: ResponseIntervals) -> Array:
    """Return each row's expected absolute residual given its interval, signed as its mean is.

    Unlike `spread_residuals`, a row's value does not depend on the other rows. A finite interval
    gives its midpoint.
    """
    lower, upper = scores
    residuals = (lower + upper) / 2
    for sign, bounds, is_censored in (1, lower, upper == np.inf), (-1, upper, lower == -np.inf):
        z = sign * bounds[is_censored]
        log_tail = log_ndtr(-z) + LOG_ROOT_TWO_PI
        means = np.exp(-z * z / 2 - log_tail)
        residuals[is_censored] = sign * np.where(z > 0, means, 2 * np.exp(-log_tail) - means)
    return residuals


@kernel
def _spread_tails(tails: Array, counts: Integers) -> Array:
    """Return the quantiles (i + 1/2) / m of a mixture of m uniform distributions on (0, tail).

    `tails` concatenates the datasets, whose m are in `counts`. Each tail gets the quantile of its
    own rank, which is below it.
    """
    quantiles = np.empty(len(tails))
    start = 0
    for count in counts:
        order = start + np.argsort(-tails[start : start + count])
        open_count = 0
        density = 0.0
        for rank in range(count):
            # The mass above q is open_count - q * density, over the tails that exceed q.
            while (
                open_count < count and open_count - tails[order[open_count]] * density < rank + 0.5
            ):
                density += 1 / tails[order[open_count]]
                open_count += 1
            quantiles[order[rank]] = (open_count - rank - 0.5) / density
        start += count
    return quantiles


@kernel
def _spread_cells(
    starts: Array, sorted_ends: Array, order: Integers, counts: Integers, residuals: Array
) -> None:
    """Set the `residuals` of each dataset's first `counts` rows in `order` to mixture quantiles."""
    for j in range(len(counts)):
        if not counts[j]:
            continue
        lower = np.empty((1, counts[j]))
        upper = np.empty((1, counts[j]))
        for rank in range(counts[j]):
            lower[0, rank] = starts[j, order[j, rank]]
            upper[0, rank] = sorted_ends[j, rank]
        quantiles = invert_mixture_cdf(lower, upper)
        for rank in range(counts[j]):
            residuals[j, order[j, rank]] = quantiles[0, rank]
