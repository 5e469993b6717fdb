"""Refinements of Bell and McCaffrey's method, for the designs on which it misses its level."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtr, stdtrit

from qqcover.inference.intervals.results import CoefficientIntervals, JointTest
from qqcover.inference.intervals.sandwich import (
    LEVERAGE_TOLERANCE,
    BellMcCaffreyInference,
    SandwichCovariance,
)
from qqcover.inference.intervals.wald import compute_wald_statistic, run_f_test, select_block
from qqcover.numerics.kernel import Array

# Johnson's expansion in the skewness and t is not trusted beyond these values.
MAX_SKEWNESS = 1.0
MAX_EXPANDED_T = 2.5


@dataclass(frozen=True)
class SkewAdjustedInference(BellMcCaffreyInference):
    """Bell and McCaffrey's method for independent rows, extended on the side of the skew.

    Skewed errors make an estimate and its standard error correlated, so that the t interval misses
    on one side. That limit moves out by Johnson's term skewness * (2 t^2 + 1) / 6. The errors'
    skewness is pooled over all rows, so the term is small if the design is symmetric.
    """

    name: str = "adjusted_hc2"
    # Each row's information, (dataset_count, n), if the response is a count.
    count_information: Array | None = None

    @cached_property
    def error_skewness(self) -> Array:
        """The skewness of the standardized residuals, with shape (dataset_count,)."""
        working = self.sandwich.working
        variances = np.maximum(1 - working.basis.leverage, LEVERAGE_TOLERANCE)
        return _compute_skewness(working.residuals / np.sqrt(variances)) * variances.shape[1] ** 0.5

    def compute_intervals(self, level: float) -> CoefficientIntervals:
        working = self.sandwich.working
        estimate = working.estimate
        # The exponent rises from HC2's to HC3's, since one residual shows little of a large error.
        covariance = SandwichCovariance(working, (1 + working.basis.leverage) / 2).covariance
        se = np.sqrt(
            np.maximum(covariance.diagonal(axis1=1, axis2=2), self._compute_min_variance())
        )
        # A coefficient that depends on an exactly fitted row can only borrow the pooled variance.
        is_pooled = self.sandwich.is_unbounded
        residual_df = working.residuals.shape[1] - estimate.shape[1]
        se = np.where(is_pooled, np.sqrt(working.compute_pooled_variances()), se)
        df = np.where(is_pooled, residual_df, self.df)
        skewness = self.error_skewness[:, None] * _compute_skewness(working.influence)
        critical = stdtrit(df, (1 + level) / 2)
        t = estimate / se
        return CoefficientIntervals(
            estimate,
            se,
            np.broadcast_to(df, se.shape),
            estimate - se * _extend_t(critical, -skewness),
            estimate + se * _extend_t(critical, skewness),
            2 * stdtr(df, -_shrink_t(np.abs(t), -np.sign(t) * skewness)),
        )

    def test_coefficients(self, columns: Sequence[int]) -> JointTest:
        """Run Hotelling's test, adjusted for the skewness of the most significant contrast."""
        if len(columns) == 1:
            intervals = self.compute_intervals(0.95)
            df = intervals.df[:, columns[0]]
            return run_f_test(stdtrit(df, intervals.p_value[:, columns[0]] / 2) ** 2, 1, df)
        working = self.sandwich.working
        q = len(columns)
        estimate = working.estimate[:, columns]
        covariance = select_block(self.sandwich.covariance, columns)
        statistic = compute_wald_statistic(estimate, covariance)
        is_valid = np.isfinite(statistic)[:, None, None]
        contrast = np.linalg.solve(np.where(is_valid, covariance, np.eye(q)), estimate[:, :, None])
        influence = np.vecmat(
            contrast[:, :, 0] * working.units[:, columns], working.influence[:, columns]
        )
        skewness = self.error_skewness * _compute_skewness(influence)
        return self.run_hotelling_test(
            _shrink_t(np.sqrt(q * statistic), -skewness) ** 2 / q, columns
        )

    def _compute_min_variance(self) -> Array | float:
        """Return the coefficients' variance due to overdispersion that grows with the mean.

        The few largest means dominate the sandwich, and their residuals are usually too small.
        """
        if (information := self.count_information) is None:
            return 0.0
        working = self.sandwich.working
        residual_variances = 1 - working.basis.leverage
        excess = (np.square(working.residuals) - residual_variances).sum(axis=1)
        slope = excess / np.vecdot(residual_variances, information)
        return slope[:, None] * np.matvec(working.influence**2, information) * working.units**2


@dataclass(frozen=True)
class ClusterTraceInference(BellMcCaffreyInference):
    """Bell and McCaffrey's intervals for clusters, with an ANOVA-type test of several terms.

    With few clusters the covariance is nearly singular, and Hotelling's test seldom rejects. This
    statistic divides by the covariance's trace, with Box's correction of the numerator's df.
    """

    def test_coefficients(self, columns: Sequence[int]) -> JointTest:
        working = self.sandwich.working
        q = len(columns)
        whitening = self.compute_whitening(columns) / working.units[:, None, columns]
        estimate = np.matvec(whitening, working.estimate[:, columns])
        covariance = whitening @ select_block(self.sandwich.covariance, columns) @ whitening.mT
        trace = covariance.trace(0, 1, 2)
        wishart_df, trace_df = self.match_moments(columns)
        # The estimated df is divided by its bias under the working model, where the truth is q.
        bias = (1 + 2 / trace_df) / (1 + (q + 1) / wishart_df)
        df = np.minimum(trace**2 / np.square(covariance).sum(axis=(1, 2)) / bias, q)
        return run_f_test(np.vecdot(estimate, estimate) / trace, df, trace_df)


def _compute_skewness(weights: Array) -> Array:
    """Return sum(w^3) / sum(w^2)^(3/2) along the last axis of `weights`."""
    squares = weights * weights
    return np.vecdot(squares, weights) / squares.sum(axis=-1) ** 1.5


def _extend_t(t: Array, skewness: Array) -> Array:
    """Return the critical value `t` plus Johnson's term, if `skewness` is positive."""
    return t + skewness.clip(0, MAX_SKEWNESS) * (2 * np.minimum(t, MAX_EXPANDED_T) ** 2 + 1) / 6


def _shrink_t(t: Array, skewness: Array) -> Array:
    """Return the critical value that `_extend_t` maps to `t`, or 0 if there is none."""
    skewness = skewness.clip(0, MAX_SKEWNESS)
    excess = np.maximum(t - skewness / 6, 0)
    root = 2 * excess / (1 + np.sqrt(1 + 4 / 3 * skewness * excess))
    return np.where(root < MAX_EXPANDED_T, root, excess - skewness * MAX_EXPANDED_T**2 / 3)
