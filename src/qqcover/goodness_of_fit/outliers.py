"""The detection of gross outliers, and the second test without them.

A gross outlier biases the fit, which puts other points outside the band too. After a rejection, the
other rows are therefore tested again. That changes what the rejection is attributed to.
"""

from dataclasses import replace

import numpy as np

from qqcover.goodness_of_fit.result import GoodnessOfFitResult
from qqcover.numerics.kernel import Integers

# The probability of any of the n values being so extreme, at the scale that the quartiles give.
OUTLIER_TAIL_PROBABILITY = 0.02
MIN_DISTANCE_RATIO = 1.7  # Relative to the next point. The end of a heavy tail seldom exceeds it.
MAX_OUTLIER_COUNT = 5  # More are a heavy tail or a second population.
MIN_ROWS_PER_OUTLIER = 15
MIN_REMAINING_ROW_COUNT = 4
# The other rows must fit the model. The second test has type I errors too, so only a p-value below
# this fraction of alpha counts against them.
REFIT_ALPHA_FRACTION = 0.1
# An extreme point is attributed to heteroscedasticity if that is rejected with the point, and has
# a p-value below this threshold without it.
HETEROSCEDASTICITY_P_THRESHOLD = 0.25


def get_max_outlier_count(n: int) -> int:
    """Return the largest number of rows among `n` that can be called outliers."""
    return min(max(n // MIN_ROWS_PER_OUTLIER, 1), MAX_OUTLIER_COUNT)


def find_outlier_ranks(result: GoodnessOfFitResult) -> Integers:
    """Return the ranks of the few extreme points that are outside, and far from all the others."""
    x = result.judged
    axis = result.axis
    n = len(x)
    no_ranks = np.empty(0, np.int64)
    if not result.flagged.get("shape"):
        return no_ranks
    lower_quartile, median, upper_quartile = np.quantile(x, [0.25, 0.5, 0.75])
    if not upper_quartile > lower_quartile:
        return no_ranks
    distances = (x - median) * np.ptp(axis.quartiles) / (upper_quartile - lower_quartile)
    tail = OUTLIER_TAIL_PROBABILITY / 2 / n
    lower_fence, upper_fence = axis.law.ppf(np.array([tail, 1 - tail])) - axis.quartiles[1]
    excess = np.maximum(distances / lower_fence, distances / upper_fence)

    end_count = min(n, MAX_OUTLIER_COUNT + 1)
    end_ranks = np.unique(np.r_[:end_count, n - end_count : n])
    max_count = max(min(get_max_outlier_count(n), n - MIN_REMAINING_ROW_COUNT), 0)
    candidates = end_ranks[np.argsort(-excess[end_ranks])][: max_count + 1]
    # The first gap separates the outliers, even from points whose residuals they have inflated.
    is_gap = excess[candidates[:-1]] > np.maximum(MIN_DISTANCE_RATIO * excess[candidates[1:]], 1)
    if not is_gap.any():
        return no_ranks
    ranks = np.sort(candidates[: is_gap.argmax() + 1])
    return ranks if result.outside[ranks].any() else no_ranks


def merge_outlier_refit(
    result: GoodnessOfFitResult,
    refit: GoodnessOfFitResult,
    ranks: Integers,
    has_further_outliers: bool,
) -> tuple[GoodnessOfFitResult, float, float] | None:
    """Return `result` with the limits of `refit`, which was tested without the points at `ranks`.

    The shift and scale that map the residuals of `refit` to those of `result` are returned too.
    None means that the outliers do not explain the rejection. `has_further_outliers` says that
    other outliers explain a rejection of `refit`.
    """
    others = np.delete(result.x, ranks)
    # Overdispersed counts have a long tail whose end is no outlier, so every diagnostic counts.
    p_value = refit.p_value if refit.data.model.discrete else refit.p_values["shape"]
    is_rejected = p_value <= REFIT_ALPHA_FRACTION * result.alpha and not has_further_outliers
    if is_rejected or len(refit.x) != len(others):
        return None
    is_heteroscedastic = refit.p_values.get("spread", 1) < HETEROSCEDASTICITY_P_THRESHOLD
    if result.flagged.get("spread") and is_heteroscedastic:
        return None
    scale = float(others.std() / refit.x.std())
    rescaled = refit.rescale_band(others, scale)
    all_ranks = np.arange(len(result.x))
    nearest = (all_ranks - np.searchsorted(ranks, all_ranks)).clip(max=len(others) - 1)
    merged = replace(result, lower=rescaled.lower[nearest], upper=rescaled.upper[nearest])
    if not merged.outside[ranks].all():
        return None
    # The outliers' own influence shows only in the first test.
    influence = {
        item.diagnostic.aspect: item
        for item in result.diagnostic_results
        if item.diagnostic.aspect == "influence" and item.p_value <= result.alpha
    }
    retested = [
        item for item in refit.diagnostic_results if item.diagnostic.aspect not in influence
    ]
    merged = replace(merged, results=[result.results[0], *retested, *influence.values()])
    return merged, float(others.mean() - scale * refit.x.mean()), scale
