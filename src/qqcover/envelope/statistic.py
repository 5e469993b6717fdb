"""What the global envelope test needs to know about each functional statistic that it tests."""

from functools import lru_cache
from typing import ClassVar

import numpy as np

from qqcover.distributions.axis import ReferenceQuantiles
from qqcover.envelope.limits import Limits
from qqcover.envelope.lines.line import LineEstimator, get_known_line
from qqcover.envelope.normal_scores import NormalScoreTransform
from qqcover.numerics.kernel import Array


class EnvelopeStatistic:
    """A curve, or a single number, whose points are each roughly normal under the model."""

    alpha_weight: float = 1.0  # Its part of the type I error rate, relative to the others' parts.
    min_variance: ClassVar[float] = 1e-8  # Gives a band to a point that never varies.

    def fit_transform(self, pilot: Array) -> NormalScoreTransform:
        """Fit the normal scores to the `pilot` curves, of shape (simulation_count, points)."""
        mean = pilot.mean(axis=0)
        deviations = pilot - mean
        squares = deviations * deviations
        variance = squares.mean(axis=0) + self.min_variance
        sd = np.sqrt(variance)
        # Noise in these estimates costs power, so what the points do not establish is shrunk away.
        noise = np.full(len(mean), 1 / len(pilot))
        skewness = shrink_to_zero((squares * deviations).mean(axis=0) / sd**3, 6 * noise)
        mean = sd * shrink_to_zero(mean / sd, noise)
        logs = np.log(variance)
        variance = np.exp(logs.mean() + shrink_to_zero(logs - logs.mean(), 2 * noise))
        variance = self.inflate_variance(variance)
        return NormalScoreTransform.from_moments(mean, variance, skewness * variance**1.5)

    def inflate_variance(self, variance: Array) -> Array:
        """Return each point's `variance`, increased where a departure is less likely."""
        return variance

    def is_impossible(self, curve: Array) -> bool:
        """Return whether `curve`, of shape (points,), has probability 0 under the model."""
        return False

    def adjust_limits(self, limits: Limits) -> Limits:
        """Return `limits` as they are displayed. No curve may change its side of them."""
        return limits


class OrderStatistics(EnvelopeStatistic):
    """The sorted residuals of a Q-Q plot on `axis`, standardized by their own `line`."""

    def __init__(
        self, axis: ReferenceQuantiles, line: LineEstimator, alpha_weight: float = 1.0
    ) -> None:
        self.axis = axis
        self.line = line
        self.alpha_weight = alpha_weight

    @property
    def support(self) -> tuple[float, float]:
        """The bounds of the standardized values, which exist only if nothing is estimated."""
        return self.axis.law.support() if self.line is get_known_line else (-np.inf, np.inf)

    def fit_transform(self, pilot: Array) -> NormalScoreTransform:
        """Fit the normal scores to `pilot`, the (3, n) quantiles at PILOT_PROBABILITIES."""
        lower, median, upper = pilot
        weights = compute_rank_weights(self.axis.n)
        return NormalScoreTransform.from_quantiles(lower, median, upper, weights)

    def is_impossible(self, curve: Array) -> bool:
        """Return whether the sorted `curve` extends beyond the support."""
        lower, upper = self.support
        return bool(curve[0] < lower or curve[-1] > upper)

    def adjust_limits(self, limits: Limits) -> Limits:
        """Return monotone `limits` within the support, or infinite ones if nothing is tested."""
        if not self.alpha_weight:
            return Limits(np.full(self.axis.n, -np.inf), np.full(self.axis.n, np.inf))
        lower, upper = limits.make_monotone()
        support_lower, support_upper = self.support
        return Limits(np.maximum(lower, support_lower), np.minimum(upper, support_upper))


def shrink_to_zero(estimates: Array, variances: Array) -> Array:
    """Return the empirical Bayes means of `estimates`, whose errors have the `variances`."""
    prior_variance = max(float(np.mean(estimates**2 - variances)), 0.0)
    return estimates * prior_variance / (prior_variance + variances)


@lru_cache(maxsize=4)
def compute_rank_weights(n: int) -> Array:
    """Return the relative distance of the lower limit at each of `n` ranks.

    The upper limits mirror it. Departures show most at the ends, so the limits tighten there: by
    0.3 / j if they face outward and by 0.4 / j^2 if inward, for rank j from the nearer end.
    """
    rank = np.arange(1, n + 1)
    depth = np.minimum(rank, n + 1 - rank)
    return np.where(2 * rank <= n, 1 - 0.3 / depth, 1 - 0.4 / depth**2)
