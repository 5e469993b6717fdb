"""Base classes for the distributions of counts."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from qqcover.models.glm.family import (
    MAX_NORMAL_SCORE,
    Family,
    SaddlepointFamily,
    compute_modified_root,
)
from qqcover.models.glm.masses import MIN_MASS, MassRecurrence
from qqcover.numerics.kernel import Array, Integers
from qqcover.numerics.normal import normal_quantile
from qqcover.numerics.uniform import draw_uniform

# above this normal score, a sum close to 1 has lost the upper tail to rounding
MAX_SUMMED_SCORE = 5.0
RESIDUAL_KINDS_WITHOUT_DEVIANCE = {"quantile": True, "randomized": True, "pearson": True}


class DiscreteFamily(Family):
    """A distribution on the non-negative integers."""

    @property
    def support_upper(self) -> Array | float:
        return np.inf

    @property
    def zero_probability(self) -> Array:
        return np.exp(self.log_zero_probability())

    @abstractmethod
    def log_zero_probability(self) -> Array:
        """Return log P(Y = 0) for each row."""

    @abstractmethod
    def sum_cdf(self, y: Array, fractions: Array) -> Array:
        """Return P(Y < y) + fractions * P(Y = y) by summing masses, or NaN where that is slow."""

    def compute_quantile_residuals(self, y: Array, get_fractions: Callable[[], Array]) -> Array:
        """Return Phi^-1(P(Y < y) + get_fractions() * P(Y = y))."""
        mass_fractions = get_fractions()
        score = normal_quantile(self.sum_cdf(y, mass_fractions))
        if (needs_fallback := ~((score > -MAX_NORMAL_SCORE) & (score < MAX_SUMMED_SCORE))).any():
            score[needs_fallback] = self.select_rows(needs_fallback).interpolate_tail_probabilities(
                y[needs_fallback], mass_fractions[needs_fallback]
            )
        return score

    def interpolate_tail_probabilities(self, y: Array, fractions: Array) -> Array:
        """Return the quantile residuals of `y` at `fractions`, using log tail probabilities."""
        lower_score = np.where(y > 0, self.compute_normal_score(y - 1), -np.inf)
        upper_score = np.where(y < self.support_upper, self.compute_normal_score(y), np.inf)
        is_upper_tail = lower_score > 0
        log_larger_tail = log_ndtr(np.where(is_upper_tail, -lower_score, upper_score))
        log_smaller_tail = log_ndtr(np.where(is_upper_tail, -upper_score, lower_score))
        fraction = np.where(is_upper_tail, 1 - fractions, fractions)
        score = ndtri_exp(
            log_larger_tail
            + np.log(fraction + (1 - fraction) * np.exp(log_smaller_tail - log_larger_tail))
        )
        return np.where(np.isnan(self.mean), np.nan, np.where(is_upper_tail, -score, score))


class CountFamily(DiscreteFamily, SaddlepointFamily):
    """A Poisson, binomial or negative binomial distribution.

    The variance is E + quadratic_coefficient * E^2, where E is the expected count.
    """

    max_summed_count: ClassVar[int] = 250  # Up to this count, summing masses is fastest.

    @property
    @abstractmethod
    def quadratic_coefficient(self) -> Array: ...

    @property
    def variance(self) -> Array:
        return self.expected * (1 + self.quadratic_coefficient * self.expected)

    @abstractmethod
    def compute_natural_score_and_curvature(self, y: Array) -> tuple[Array, Array]:
        """Return the score and negated second derivative at `y`, on the natural link's scale."""

    def compute_score_and_curvature(self, y: Array) -> tuple[Array, Array]:
        """Return the score and negated second derivative at `y`, with respect to eta."""
        score, curvature = self.compute_natural_score_and_curvature(y)
        if self.link == self.natural_link:
            return score, curvature
        first_derivative, second_derivative = self.compute_link_derivatives()
        return (
            score * first_derivative,
            curvature * first_derivative * first_derivative - score * second_derivative,
        )

    def compute_natural_information(self) -> Array:
        """Return the curvature at E(y), which is its expectation because it is linear in y."""
        return self.compute_natural_score_and_curvature(self.expected)[1]

    def log_zero_probability(self) -> Array:
        return np.log1p(self.quadratic_coefficient * self.expected) * (
            -1 / self.quadratic_coefficient
        )

    def create_mass_recurrence(self) -> MassRecurrence:
        start = self.expected / (1 + self.quadratic_coefficient * self.expected)
        return MassRecurrence(self.zero_probability, start, start * self.quadratic_coefficient)

    def sum_cdf(self, y: Array, fractions: Array) -> Array:
        return self.create_mass_recurrence().sum_masses(y, fractions, self.max_summed_count)

    def draw_responses(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        with np.errstate(all="ignore"):  # The recurrence is undefined at a probability of 1.
            masses = self.create_mass_recurrence()
        # For larger counts, NumPy's samplers are faster.
        has_small_counts = (self.expected + 3 * np.sqrt(self.variance)).max() < 100
        if has_small_counts and masses.zero_mass.min() > MIN_MASS:
            return masses.ppf(draw_uniform(rng, shape, "C"))
        return self.draw_large_counts(rng, shape).astype(np.float64)

    @abstractmethod
    def draw_large_counts(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Integers: ...

    def compute_saddlepoint_score(self, y: Array) -> Array:
        """Return the saddlepoint normal score of `y`.

        It uses Daniels's second continuity correction.
        """
        corrected_y = y + 0.5
        mean = self.expected
        sd = np.sqrt(self.variance)
        skewness = (1 + 2 * self.quadratic_coefficient * mean) / sd
        return compute_modified_root(
            self.compute_deviance_residuals(corrected_y), (corrected_y - mean) / sd, skewness
        )
