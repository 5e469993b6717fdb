"""Size-adjusted power, by the threshold on points outside and by a band's confidence level."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from qqcover.numerics.kernel import Array
from qqcover.study.results.rates import RateCurve


class AdjustedPower(NamedTuple):
    """The power at type I error rate alpha. Both fields are in jackknife form."""

    setting: Array  # the threshold or the confidence level that gives size alpha
    power: Array


def has_nominal_size(null: RateCurve, alpha: float) -> bool:
    """Return whether the rate under `null` is within alpha / 5 and 4 standard errors of `alpha`."""
    standard_error = np.sqrt(alpha * (1 - alpha) / null.tested_count)
    return bool(abs(null.compute_rates([1])[0, 0] - alpha) <= alpha / 5 + 4 * standard_error)


def get_unadjusted_power(
    null: RateCurve, alternative: RateCurve, alpha: float, setting: float
) -> AdjustedPower | None:
    """Return the power at `setting`, or None if the size under `null` is not `alpha`."""
    if not has_nominal_size(null, alpha):
        return None
    power = alternative.compute_rates([1])[0]
    return AdjustedPower(np.full_like(power, setting), power)


def adjust_by_count(null: RateCurve, alternative: RateCurve, alpha: float) -> AdjustedPower:
    """Return the power at the threshold with size `alpha`, interpolated as in a randomized test."""
    thresholds = np.arange(len(null.positives) + 1)
    sizes = null.compute_rates(thresholds)
    powers = alternative.compute_rates(thresholds)
    below = np.maximum((sizes >= alpha).sum(axis=0) - 1, 0)
    columns = np.arange(sizes.shape[1])
    fraction = (sizes[below, columns] - alpha) / (sizes[below, columns] - sizes[below + 1, columns])
    power = (1 - fraction) * powers[below, columns] + fraction * powers[below + 1, columns]
    return AdjustedPower(below + fraction, power)


def adjust_by_width(
    null: RateCurve, alternative: RateCurve, alpha: float, levels: tuple[float, ...]
) -> AdjustedPower | None:
    """Return the power at the confidence level with size `alpha`, or None if `levels` have none.

    The curves count the `levels` at which any point is outside. Interpolation uses the normal
    scores of size, power and level, which are almost linear in one another.
    """
    level_counts = np.arange(1, len(levels) + 1)
    sizes = null.compute_rates(level_counts)
    powers = alternative.compute_rates(level_counts)
    if not sizes[0, 0] >= alpha > sizes[-1, 0]:
        return None
    below = np.clip((sizes >= alpha).sum(axis=0) - 1, 0, len(levels) - 2)
    bracket = np.array([below, below + 1])
    columns = np.arange(sizes.shape[1])

    def compute_scores(rates: Array, curve: RateCurve) -> Array:
        min_rate = 0.5 / curve.tested_count  # A rate of 0 or 1 has an infinite score.
        return ndtri(np.clip(rates[bracket, columns], min_rate, 1 - min_rate))

    high_score, low_score = compute_scores(sizes, null)
    fraction = (high_score - ndtri(alpha)) / (high_score - low_score)
    fraction = np.nan_to_num(fraction, posinf=0, neginf=0)
    weights = np.array([1 - fraction, fraction])
    power = ndtr((weights * compute_scores(powers, alternative)).sum(axis=0))
    level_scores = -ndtri((1 - np.array(levels)) / 2)
    level = 1 - 2 * ndtr(-(weights * level_scores[bracket]).sum(axis=0))
    max_power, min_power = powers[bracket, columns]
    return AdjustedPower(level, np.clip(power, min_power, max_power))
