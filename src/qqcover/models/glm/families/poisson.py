"""The Poisson family: counts whose variance equals their mean."""

from typing import ClassVar

import numpy as np
from scipy.special import gammainc, gammaincc, gammaln, xlogy

from qqcover.dataset import Dataset
from qqcover.models.glm.discrete import CountFamily
from qqcover.models.glm.family import Family, weighted_log_ratio
from qqcover.models.glm.masses import MassRecurrence
from qqcover.models.glm.model import GLM
from qqcover.models.glm.validation import MAX_COUNT, validate_counts
from qqcover.models.links import log
from qqcover.numerics.kernel import Array, Integers, summing_kernel
from qqcover.numerics.newton import LikelihoodDerivatives


class PoissonFamily(CountFamily):
    @property
    def quadratic_coefficient(self) -> Array:
        return np.zeros(1)

    @property
    def variance(self) -> Array:
        return self.mean

    def log_zero_probability(self) -> Array:
        return -self.mean

    def create_mass_recurrence(self) -> MassRecurrence:
        return MassRecurrence(np.exp(-self.mean), self.mean, self.quadratic_coefficient)

    def deviance(self, y: Array) -> Array:
        """Return 2 (y log(y / mean) - (y - mean))."""
        difference = y - self.mean
        return 2 * (weighted_log_ratio(y, self.mean, difference) - difference)

    def log_density(self, y: Array) -> Array:
        return xlogy(y, self.mean) - self.mean - gammaln(y + 1)

    def compute_natural_score_and_curvature(self, y: Array) -> tuple[Array, Array]:
        return y - self.mean, self.mean

    def compute_natural_information(self) -> Array:
        return self.mean

    def compute_natural_derivatives(self, y: Array) -> LikelihoodDerivatives:
        log_mean = self.eta if self.link == log and self.eta is not None else np.log(self.mean)
        return LikelihoodDerivatives(*_compute_value_and_score(y, self.mean, log_mean), self.mean)

    def draw_large_counts(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Integers:
        return rng.poisson(self.mean, shape)

    def cdf(self, y: Array) -> Array:
        return gammaincc(y + 1, self.mean)

    def sf(self, y: Array) -> Array:
        return gammainc(y + 1, self.mean)

    def get_effective_size(self, y: Array) -> Array:
        return y


@summing_kernel
def _compute_value_and_score(y: Array, mean: Array, log_mean: Array) -> tuple[Array, Array]:
    """Return each dataset's sum of y log(mean) - mean, and each row's score y - mean."""
    values = np.empty(len(y))
    score = np.empty(y.shape)
    for j in range(len(y)):
        total = 0.0
        for i in range(y.shape[1]):
            total += y[j, i] * log_mean[j, i] - mean[j, i]
            score[j, i] = y[j, i] - mean[j, i]
        values[j] = total
    return values, score


class PoissonModel(GLM):
    family: ClassVar[type[Family]] = PoissonFamily
    name = "a Poisson model"
    links = "log", "identity"
    max_mean = MAX_COUNT / 10  # keeps simulated counts below MAX_COUNT
    discrete = True
    response_parameters: ClassVar[tuple[str, ...]] = ()

    def validate_response(self, dataset: Dataset) -> None:
        validate_counts(dataset.design, dataset.response[0], "pass log(exposure) as `offset`")


poisson = PoissonModel(log)
