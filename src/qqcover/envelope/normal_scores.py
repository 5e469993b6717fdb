"""Converts each point of a curve to a normal score, given its distribution in simulations."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from qqcover.numerics.kernel import Array, kernel

TAIL_PROBABILITY = 0.025
# The quantiles at these probabilities determine a transform.
PILOT_PROBABILITIES = TAIL_PROBABILITY, 0.5, 1 - TAIL_PROBABILITY
TAIL_SCORE = float(-ndtri(TAIL_PROBABILITY))
MIN_TAIL_DISTANCE = 1e-6  # A rank that the line passes through, such as a quartile, never varies.
MAX_SKEWNESS = 2.0  # The Cornish-Fisher expansion fails beyond this.


class TailTransform(NamedTuple):
    """One tail: the score t lies unit * expm1(curvature * t) / curvature from the median."""

    unit: Array
    curvature: Array

    @classmethod
    def from_distances(
        cls, distance: Array, opposite_distance: Array, weights: Array | float
    ) -> TailTransform:
        """Fit the tail whose quantile is at `distance` from the median, scaled by `weights`.

        It is a shifted lognormal if `distance` exceeds `opposite_distance`, and otherwise normal.
        """
        curvature = np.log(np.clip(distance / opposite_distance, 1 + 1e-6, 100)) / TAIL_SCORE
        unit = distance * curvature / np.expm1(curvature * TAIL_SCORE)
        return cls(unit * weights, curvature * weights)

    def compute_distance(self, score: float) -> Array:
        """Return each point's distance from the median at `score`."""
        return self.unit * np.expm1(np.minimum(self.curvature * score, 200)) / self.curvature


class NormalScoreTransform(NamedTuple):
    """The median and the two tails of each point of a curve."""

    median: Array
    below: TailTransform
    above: TailTransform

    @classmethod
    def from_quantiles(
        cls, lower: Array, median: Array, upper: Array, weights: Array | None = None
    ) -> NormalScoreTransform:
        """Fit the quantiles at PILOT_PROBABILITIES.

        `weights` scale the lower limits, and the reversed `weights` scale the upper limits.
        """
        below = np.maximum(median - lower, MIN_TAIL_DISTANCE)
        above = np.maximum(upper - median, MIN_TAIL_DISTANCE)
        return cls(
            median,
            TailTransform.from_distances(below, above, 1.0 if weights is None else weights),
            TailTransform.from_distances(above, below, 1.0 if weights is None else weights[::-1]),
        )

    @classmethod
    def from_moments(
        cls, mean: Array, variance: Array, third_moment: Array
    ) -> NormalScoreTransform:
        """Fit the Cornish-Fisher quantiles, which need fewer simulations than empirical ones."""
        sd = np.sqrt(variance)
        skew_shift = sd * np.clip(third_moment / (variance * sd), -MAX_SKEWNESS, MAX_SKEWNESS) / 6
        center = mean + skew_shift * (TAIL_SCORE * TAIL_SCORE - 1)
        margin = TAIL_SCORE * sd
        return cls.from_quantiles(center - margin, mean - skew_shift, center + margin)

    def compute_max_scores(self, curves: Array) -> Array:
        """Return the largest absolute score in each row of `curves`, (dataset_count, points)."""
        by_point = np.asfortranarray(curves).T
        return _compute_max_scores(by_point, self.median, *self.below, *self.above)

    def compute_limits(self, score: float) -> tuple[Array, Array]:
        """Return the values of each point at -`score` and at `score`."""
        lower = self.median - self.below.compute_distance(score)
        return lower, self.median + self.above.compute_distance(score)

    def compute_scores(self, curve: Array) -> Array:
        """Return the signed score of each point of `curve`, which has shape (points,)."""
        deviation = curve - self.median
        unit, curvature = np.where(deviation > 0, self.above, self.below)
        return np.sign(deviation) * np.log1p(curvature * np.abs(deviation) / unit) / curvature


@kernel
def _compute_max_scores(
    by_point: Array,
    median: Array,
    lower_unit: Array,
    lower_curvature: Array,
    upper_unit: Array,
    upper_curvature: Array,
) -> Array:
    """Return the largest absolute score in each column of `by_point`, (points, dataset_count)."""
    point_count, dataset_count = by_point.shape
    max_scores = np.zeros(dataset_count)
    for i in range(point_count):
        lower_factor = 1 / lower_unit[i]
        upper_factor = 1 / upper_unit[i]
        for j in range(dataset_count):
            deviation = by_point[i, j] - median[i]
            linear_score = max(deviation * upper_factor, -deviation * lower_factor)
            if linear_score > max_scores[j]:  # Curvature only lowers a score, so most need no log.
                curvature = upper_curvature[i] if deviation > 0 else lower_curvature[i]
                max_scores[j] = max(max_scores[j], np.log1p(curvature * linear_score) / curvature)
    return max_scores
