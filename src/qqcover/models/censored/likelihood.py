"""The location-scale likelihood of responses that are known to lie in intervals.

The standardized error (y - eta) * sqrt(weight) / scale is standard normal, or has the smallest
extreme value distribution, whose survival function is exp(-exp(z)).
"""

from math import erfc
from typing import NamedTuple

import numpy as np

from qqcover.numerics.kernel import Array, Integers, kernel
from qqcover.numerics.newton import LikelihoodDerivatives

LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)
MAX_ERFC_ARGUMENT = 35.0  # Above this z, the normal tail is close to underflow.


class ResponseIntervals(NamedTuple):
    """The bounds of each response, with shape (dataset_count, n).

    They are equal for an exact value, and one of them is infinite for a censored value.
    """

    lower: Array
    upper: Array

    @property
    def centers(self) -> Array:
        """The midpoint of each finite interval, and the finite bound of any other."""
        lower = np.where(np.isinf(self.lower), self.upper, self.lower)
        return (lower + np.where(np.isinf(self.upper), lower, self.upper)) / 2

    def collapse_narrow(self, max_width: Array) -> ResponseIntervals:
        """Return a copy in which each interval narrower than `max_width` is its midpoint."""
        is_narrow = self.upper - self.lower < max_width
        midpoints = (self.lower + self.upper) / 2
        return ResponseIntervals(*(np.where(is_narrow, midpoints, bound) for bound in self))


def compute_derivatives(
    intervals: ResponseIntervals,
    weights: Array,
    is_extreme_value: bool,
    dataset_indices: Integers,
    eta: Array,
    log_scale: Array,
) -> LikelihoodDerivatives:
    """Return the log-likelihood of the datasets at `dataset_indices`, and its derivatives.

    `eta` has shape (len(dataset_indices), n), and `log_scale` has one column. The value omits the
    term log(weight) / 2 of each exact row.
    """
    lower, upper, eta, log_scale = map(np.ascontiguousarray, (*intervals, eta, log_scale))
    rows, sums = _accumulate_rows(
        lower, upper, np.sqrt(weights), is_extreme_value, dataset_indices, eta, log_scale
    )
    return LikelihoodDerivatives(
        sums[0], rows[0], rows[1], sums[1, :, None], sums[2, :, None, None], rows[2:]
    )


@kernel
def _compute_log_density(z: float, is_extreme_value: bool) -> tuple[float, float, float]:
    """Return the log density at `z` and its first two derivatives."""
    if is_extreme_value:
        hazard = np.exp(z)
        return z - hazard, 1 - hazard, -hazard
    return -z * z / 2 - LOG_ROOT_TWO_PI, -z, -1.0


@kernel
def _compute_normal_log_survival(z: float) -> float:
    if z < MAX_ERFC_ARGUMENT:
        return np.log(erfc(z / np.sqrt(2.0)) / 2)
    return -z * z / 2 - LOG_ROOT_TWO_PI - np.log(z + 1 / (z + 2 / (z + 3 / z)))


@kernel
def _compute_log_probability(a: float, b: float, is_extreme_value: bool) -> float:
    """Return log P(a < Z < b), where one of `a` and `b` may be infinite."""
    if is_extreme_value:
        log_from = -np.exp(a)
        log_beyond = -np.exp(b)
    else:
        if a + b < 0:  # The tail that is subtracted must be the small one.
            a, b = -b, -a
        log_from = _compute_normal_log_survival(a)
        log_beyond = _compute_normal_log_survival(b) if b < np.inf else -np.inf
    if log_beyond == -np.inf:
        return log_from
    return log_from + np.log(-np.expm1(log_beyond - log_from))


@kernel
def _differentiate_bound(
    z: float, sign: float, log_probability: float, is_extreme_value: bool
) -> tuple[float, float, float]:
    """Return `z` and two derivatives of `log_probability` in that bound; all 0 if it is infinite.

    `sign` is -1 for the lower bound and 1 for the upper.
    """
    if np.isinf(z):
        return 0.0, 0.0, 0.0
    log_density, slope, _ = _compute_log_density(z, is_extreme_value)
    if log_density == -np.inf:
        return 0.0, 0.0, 0.0
    first = sign * np.exp(log_density - log_probability)
    return z, first, first * (slope - first)


@kernel
def _accumulate_rows(
    lower: Array,
    upper: Array,
    root_weights: Array,
    is_extreme_value: bool,
    dataset_indices: Integers,
    eta: Array,
    log_scale: Array,
) -> tuple[Array, Array]:
    """Return (score, curvature, mixed) by row and (value, gradient, information) by dataset."""
    dataset_count, n = eta.shape
    rows = np.empty((3, dataset_count, n))
    sums = np.zeros((3, dataset_count))
    for j in range(dataset_count):
        d = dataset_indices[j]
        inverse_scale = np.exp(-log_scale[j, 0])
        for i in range(n):
            factor = root_weights[i] * inverse_scale
            a = (lower[d, i] - eta[j, i]) * factor
            # d_a, d_ab and so on are derivatives of the row's log-likelihood in its bounds a and b.
            b = d_b = d_bb = d_ab = 0.0
            if lower[d, i] == upper[d, i]:
                value, d_a, d_aa = _compute_log_density(a, is_extreme_value)
                value -= log_scale[j, 0]
                sums[1, j] -= 1
            elif is_extreme_value and upper[d, i] == np.inf:
                value = d_a = d_aa = -np.exp(a)
            else:
                b = (upper[d, i] - eta[j, i]) * factor
                value = _compute_log_probability(a, b, is_extreme_value)
                a, d_a, d_aa = _differentiate_bound(a, -1.0, value, is_extreme_value)
                b, d_b, d_bb = _differentiate_bound(b, 1.0, value, is_extreme_value)
                d_ab = -d_a * d_b
            rows[0, j, i] = -factor * (d_a + d_b)
            rows[1, j, i] = -factor * factor * (d_aa + 2 * d_ab + d_bb)
            rows[2, j, i] = -factor * (d_a + d_b + d_aa * a + d_ab * (a + b) + d_bb * b)
            sums[0, j] += value
            sums[1, j] -= d_a * a + d_b * b
            sums[2, j] -= d_a * a + d_b * b + d_aa * a * a + 2 * d_ab * a * b + d_bb * b * b
    return rows, sums
