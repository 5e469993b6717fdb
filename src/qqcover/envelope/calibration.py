"""The global envelope test: the probability of any point outside any band is 1 - level.

A pilot simulation estimates how each point of each statistic varies, which gives every curve a
maximum normal score. These are converted to one scale of evidence, and the test statistic is the
largest evidence. A second simulation gives its critical value, and each band holds the curves that
do not exceed it. This is an exact Monte Carlo test whatever the pilot's errors, and a p-value is at
most alpha exactly when a point is outside.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qqcover.envelope.classical import TIE_TOLERANCE
from qqcover.envelope.limits import Limits
from qqcover.envelope.null import NullSampler
from qqcover.envelope.statistic import EnvelopeStatistic, OrderStatistics
from qqcover.errors import DegenerateDataError
from qqcover.numerics.kernel import Array, Integers
from qqcover.numerics.levels import compute_alpha

# The log tail probability of a maximum score is nearly linear in its square. The line is fitted
# through these two probabilities; smaller ones would rest on too few simulations.
TAIL_PROBABILITIES = np.array([0.2, 0.03])
MIN_TAIL_SLOPE = 0.7  # Squared score per unit of log probability; about 2 for a normal score.
# A nearly constant statistic, such as the zero count where none is expected, is treated as normal.
MIN_SQUARED_SCORE = 0.5
NORMAL_SQUARED_SCORES = np.array([1.64, 4.71])  # At TAIL_PROBABILITIES.


class EnvelopeTestResult(NamedTuple):
    """The outcome of a test, with one element for each statistic."""

    p_values: Array  # Adjusted for multiple testing.
    evidence: Array  # About -log p. It ranks the statistics whose p-values tie.
    limits: list[Limits]


def choose_pilot_count(draws: int) -> int:
    """Return the number of pilot simulations for a test with `draws` simulations."""
    return min(max(draws // 4, 200), 10_000)


def compute_calibrated_band(null: NullSampler, level: float) -> Limits:
    """Return the global envelope at `level` of the Q-Q plot alone."""
    statistics = [OrderStatistics(null.axis, null.line)]
    test = GlobalEnvelopeTest(null, statistics, choose_pilot_count(null.draws))
    return test.compute_limits([_find_critical_value(test.scores[0], level)])[0]


class GlobalEnvelopeTest:
    """A simultaneous test of `statistics`, which describe the curves that `null` simulates.

    The type I error rate is divided among them in proportion to their `alpha_weight`.
    """

    def __init__(
        self, null: NullSampler, statistics: Sequence[EnvelopeStatistic], pilot_count: int
    ) -> None:
        null = null.presimulate(pilot_count + null.draws)
        self.statistics = statistics
        self.transforms = [
            statistic.fit_transform(pilot)
            for statistic, pilot in zip(statistics, null.run_pilot(pilot_count), strict=True)
        ]
        self.alpha_weights = np.array([statistic.alpha_weight for statistic in statistics])
        scores = np.hstack(list(null.summarize_batches(self._compute_max_scores))) + TIE_TOLERANCE
        # A single statistic's order does not depend on the data, so it is sorted only once.
        self.scores = np.sort(scores) if len(statistics) == 1 else scores

    def run(self, curves: Sequence[Array], level: float) -> EnvelopeTestResult:
        """Test one dataset's `curves`, each of shape (1, points), at the confidence `level`."""
        observed = self._compute_max_scores(curves)
        for index, statistic in enumerate(self.statistics):
            if statistic.is_impossible(curves[index][0]):
                observed[index] = np.inf
        origin, slope = self._fit_evidence_scales(observed)
        null_evidence = np.sort(((self.scores**2 - origin) / slope).max(axis=0), kind="stable")
        evidence = ((observed**2 - origin) / slope)[:, 0]
        p_values = _compute_p_values(np.searchsorted(null_evidence, evidence), len(null_evidence))
        squared_scores = origin + slope * _find_critical_value(null_evidence, level)
        critical_scores = np.sqrt(np.maximum(squared_scores, 0))[:, 0]
        return EnvelopeTestResult(p_values, evidence, self.compute_limits(critical_scores))

    def compute_limits(self, scores: Sequence[float] | Array) -> list[Limits]:
        """Return each statistic's band, which holds the curves with at most its score."""
        return [
            statistic.adjust_limits(Limits(*transform.compute_limits(score)))
            for statistic, transform, score in zip(
                self.statistics, self.transforms, scores, strict=True
            )
        ]

    def _compute_max_scores(self, curves: Sequence[Array]) -> Array:
        """Return the maximum scores of `curves`, with shape (statistic_count, dataset_count)."""
        pairs = zip(self.transforms, curves, strict=True)
        return np.array([transform.compute_max_scores(curve) for transform, curve in pairs])

    def _fit_evidence_scales(self, observed: Array) -> tuple[Array, Array]:
        """Return the origin and slope that turn squared scores into log(weight / probability).

        The `observed` scores count as one more simulation, which keeps the test exact.
        """
        if len(observed) == 1:
            return np.zeros((1, 1)), np.ones((1, 1))
        pooled = np.sort(np.hstack([self.scores, observed]), axis=1)
        indices = ((pooled.shape[1] - 1) * (1 - TAIL_PROBABILITIES)).astype(int)
        squares = pooled[:, indices] ** 2
        squares[squares[:, 1] < MIN_SQUARED_SCORE] = NORMAL_SQUARED_SCORES
        near_tail, far_tail = TAIL_PROBABILITIES
        slope = np.maximum(np.diff(squares) / np.log(near_tail / far_tail), MIN_TAIL_SLOPE)
        weights = self.alpha_weights[:, None]
        origin = squares[:, 1:] - slope * np.log(np.maximum(weights, 1e-300) / far_tail)
        return np.where(weights > 0, origin, 1e300), slope


def _compute_p_values(smaller_counts: Integers, draws: int) -> Array:
    """Return the Monte Carlo p-values of statistics that exceed `smaller_counts` of `draws`."""
    return (draws + 1 - smaller_counts) / (draws + 1)


def _find_critical_value(sorted_statistics: Array, level: float) -> float:
    """Return the largest of `sorted_statistics` whose p-value is above 1 - `level`."""
    draws = len(sorted_statistics)
    is_rejected = _compute_p_values(np.arange(draws + 1), draws) <= compute_alpha(level)
    if not is_rejected[-1]:
        raise DegenerateDataError(f"{draws} draws are too few for the level {level:g}.")
    return sorted_statistics[is_rejected.argmax() - 1]
