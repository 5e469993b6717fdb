"""The negative binomial family: counts with variance mean + mean^2 / theta."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import betainc, betaln, xlogy

from qqcover.dataset import Design
from qqcover.models.glm.discrete import CountFamily
from qqcover.models.glm.families.poisson import PoissonModel
from qqcover.models.glm.family import Family, add_parameter_derivatives, log_ratio
from qqcover.models.glm.model import StartingValues
from qqcover.models.glm.search import ParameterRange
from qqcover.models.links import MIN_MEAN, log
from qqcover.models.model import Fit
from qqcover.numerics.kernel import Array, Integers, summing_kernel
from qqcover.numerics.newton import LikelihoodDerivatives, VarianceInflationScale
from qqcover.numerics.stirling import (
    MIN_SERIES_ARGUMENT,
    compute_stirling_difference,
    compute_stirling_series,
)

MIN_THETA = 1e-4
MAX_THETA = 1e6  # times 1 + mean(y); the variance is then Poisson to about 1e-6
MAX_INFLATION_DISTANCE = 0.22  # below one standard error at n = 20, and not binding at large n


class NegativeBinomialDistribution(CountFamily):
    """The probabilities of a negative binomial distribution, however `theta` is parameterized."""

    theta: Array
    max_summed_count = 1000  # The incomplete beta function is slow.

    @property
    def quadratic_coefficient(self) -> Array:
        return 1 / self.theta

    def deviance(self, y: Array) -> Array:
        """Return 2 (y log(y / mean) - (y + theta) log((y + theta) / (mean + theta)))."""
        count_log_ratio, pooled_log_ratio = self._compute_log_ratios(y)
        return 2 * (y * count_log_ratio - self.theta * pooled_log_ratio)

    def _compute_log_ratios(self, y: Array) -> tuple[Array, Array]:
        """Return log(y / (r mean)) and log(r), where r = (y + theta) / (mean + theta)."""
        probability = self.theta / (self.mean + self.theta)
        difference = (y - self.mean) * probability
        weighted = (y + self.theta) * probability
        count_log_ratio = log_ratio(y + MIN_MEAN, weighted * (self.mean / self.theta), difference)
        return count_log_ratio, log_ratio(weighted, self.theta, difference)

    def log_density(self, y: Array) -> Array:
        return (
            -betaln(self.theta, y + 1)
            - np.log(y + self.theta)
            - self.theta * np.log1p(self.mean / self.theta)
            + xlogy(y, self.mean / (self.mean + self.theta))
        )

    def draw_large_counts(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Integers:
        rate = rng.standard_gamma(self.theta, shape) * (self.mean / self.theta)
        # NumPy's maximum rate; only a very small theta reaches it.
        return rng.poisson(np.minimum(rate, 1e18))

    def cdf(self, y: Array) -> Array:
        return betainc(self.theta, y + 1, self.theta / (self.mean + self.theta))

    def sf(self, y: Array) -> Array:
        return betainc(y + 1, self.theta, self.mean / (self.mean + self.theta))

    def get_effective_size(self, y: Array) -> Array:
        return np.minimum(y, self.theta)


@dataclass(frozen=True)
class NegativeBinomialFamily(NegativeBinomialDistribution):
    """A negative binomial distribution whose theta does not depend on the mean."""

    theta: Array

    def compute_natural_score_and_curvature(self, y: Array) -> tuple[Array, Array]:
        probability = self.theta / (self.mean + self.theta)
        return (y - self.mean) * probability, self.mean * probability * (
            1 + y / self.theta
        ) * probability

    def compute_natural_derivatives(self, y: Array) -> LikelihoodDerivatives:
        """Return the derivatives at `y`. Up to a constant, each row's log-likelihood is

        -deviance / 2 - log(1 + y / theta) / 2 + delta(y + theta) - delta(theta).
        """
        count_log_ratio, pooled_log_ratio = self._compute_log_ratios(y)
        mixed = np.empty(y.shape)
        theta = self.theta.ravel()
        value, first, second = _sum_theta_terms(y, self.mean, theta, pooled_log_ratio, mixed)
        value -= np.vecdot(y, count_log_ratio) + np.einsum("dn->d", np.log1p(y / self.theta)) / 2
        return add_parameter_derivatives(
            LikelihoodDerivatives(value, *self.compute_natural_score_and_curvature(y)),
            first,
            -second,
            mixed,
        )


@summing_kernel
def _sum_theta_terms(
    y: Array, mean: Array, thetas: Array, log_ratios: Array, mixed: Array
) -> Array:
    """Sum each dataset's terms in delta and `log_ratios`, and fill the `mixed` derivatives.

    Return the sums and the log-likelihood's first two derivatives for theta, with shape (3,
    dataset_count).
    """
    dataset_count, n = y.shape
    sums = np.empty((3, dataset_count))
    for j in range(dataset_count):
        theta = thetas[j]
        # Shift small arguments into the series' range by a recurrence that all rows share.
        shift = np.ceil(MIN_SERIES_ARGUMENT - theta) if theta < MIN_SERIES_ARGUMENT else 0.0
        base_terms = compute_stirling_series(theta + shift)
        value = 0.0
        first = 0.0
        second = 0.0
        for i in range(n):
            count = y[j, i]
            inverse_mean = 1 / (mean[j, i] + theta)
            difference = (count - mean[j, i]) * inverse_mean
            inverse_count = 1 / (count + theta)
            half_term = count * inverse_count * (0.5 / theta)
            series_terms = compute_stirling_series(theta + max(count, shift))
            value += series_terms[0] - base_terms[0] + theta * log_ratios[j, i]
            first += series_terms[1] - base_terms[1] + half_term + (log_ratios[j, i] - difference)
            second += (
                series_terms[2]
                - base_terms[2]
                - half_term * (inverse_count + 1 / theta)
                + difference * difference * inverse_count
            )
            mixed[j, i] = -mean[j, i] * inverse_mean * difference
        for step in range(int(shift)):
            exceeding_count = 0
            for i in range(n):
                exceeding_count += y[j, i] > step
            if not exceeding_count:
                break
            differences = compute_stirling_difference(theta + step)
            value -= exceeding_count * differences[0]
            first -= exceeding_count * differences[1]
            second -= exceeding_count * differences[2]
        sums[0, j] = value
        sums[1, j] = first
        sums[2, j] = second
    return sums


class NegativeBinomialModel(PoissonModel):
    family: ClassVar[type[Family]] = NegativeBinomialFamily
    name = "a negative binomial model"
    response_parameters: ClassVar[tuple[str, ...]] = ("theta",)
    dispersion_parameter = "theta"
    fits_dispersion = True
    nested_distributions: ClassVar[tuple[str, ...]] = ("poisson",)

    def get_parameter_ranges(self, design: Design, y: Array) -> dict[str, ParameterRange]:
        unit = 1 + np.einsum("dn->d", y) / design.n
        return {"theta": ParameterRange(VarianceInflationScale(unit), MIN_THETA, MAX_THETA * unit)}

    def generate_starts(self, design: Design, y: Array) -> Iterator[StartingValues]:
        """Yield two starts, since a small sample can have a second maximum at the Poisson limit."""
        for mean, parameters in super().generate_starts(design, y):
            yield mean, parameters | {"theta": 1.0}
            yield mean, parameters | {"theta": MAX_THETA * (1 + y.mean(axis=1))}

    def compute_fit_distances(self, fit: Fit, refit: Fit) -> list[Array]:
        """Compare the mean log ratio of the fitted variance to the Poisson variance."""
        observed, simulated = (
            np.log1p(estimate.mean / estimate.parameters["theta"][:, None]).mean(axis=1)
            for estimate in (fit, refit)
        )
        return [(simulated - observed) / MAX_INFLATION_DISTANCE]


negative_binomial = NegativeBinomialModel(log)
