"""Link functions, which map a model's mean to its linear predictor eta."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import ndtr

from qqcover.numerics.kernel import Array
from qqcover.numerics.normal import normal_quantile

MIN_MEAN = 1e-150  # keeps the logarithm and the reciprocal of a mean finite
MAX_PROBABILITY = 1 - 1e-15  # does the same for 1 - mean


@dataclass(frozen=True)
class Link(ABC):
    """An invertible function eta = g(mean)."""

    name: ClassVar[str]
    scale: ClassVar[str]  # describes the coefficients' scale; empty for the response scale

    @abstractmethod
    def link(self, mean: Array) -> Array:
        """Return the linear predictor eta at `mean`."""

    @abstractmethod
    def inverse(self, eta: Array) -> Array:
        """Return the mean at the linear predictor `eta`."""

    @abstractmethod
    def compute_derivatives(self, mean: Array) -> tuple[Array, Array]:
        """Return the first and second derivatives of the mean with respect to eta, at `mean`."""


class IdentityLink(Link):
    name = "identity"
    scale = ""

    def link(self, mean: Array) -> Array:
        return mean

    def inverse(self, eta: Array) -> Array:
        return eta

    def compute_derivatives(self, mean: Array) -> tuple[Array, Array]:
        return np.ones_like(mean), np.zeros_like(mean)


class LogLink(Link):
    name = "log"
    scale = "log scale"

    def link(self, mean: Array) -> Array:
        return np.log(mean)

    def inverse(self, eta: Array) -> Array:
        mean = np.exp(eta)
        mean += MIN_MEAN
        return mean

    def compute_derivatives(self, mean: Array) -> tuple[Array, Array]:
        return mean, mean


class InverseLink(Link):
    name = "inverse"
    scale = "reciprocal scale"

    def link(self, mean: Array) -> Array:
        return 1 / mean

    def inverse(self, eta: Array) -> Array:
        return 1 / eta

    def compute_derivatives(self, mean: Array) -> tuple[Array, Array]:
        square = mean * mean
        return -square, 2 * square * mean


class LogitLink(Link):
    name = "logit"
    scale = "log odds"

    def link(self, mean: Array) -> Array:
        return np.log(mean / (1 - mean))

    def inverse(self, eta: Array) -> Array:
        return MAX_PROBABILITY / (1 + np.exp(-eta)) + MIN_MEAN

    def compute_derivatives(self, mean: Array) -> tuple[Array, Array]:
        first_derivative = mean * (1 - mean)
        return first_derivative, first_derivative * (1 - 2 * mean)


class ProbitLink(Link):
    name = "probit"
    scale = "probit scale"

    def link(self, mean: Array) -> Array:
        return normal_quantile(mean)

    def inverse(self, eta: Array) -> Array:
        return MAX_PROBABILITY * ndtr(eta) + MIN_MEAN

    def compute_derivatives(self, mean: Array) -> tuple[Array, Array]:
        eta = self.link(mean)
        first_derivative = np.exp(eta * eta / -2) / np.sqrt(2 * np.pi)
        return first_derivative, -eta * first_derivative


class ComplementaryLogLogLink(Link):
    name = "cloglog"
    scale = "complementary log-log scale"

    def link(self, mean: Array) -> Array:
        return np.log(-np.log1p(-mean))

    def inverse(self, eta: Array) -> Array:
        return MIN_MEAN - MAX_PROBABILITY * np.expm1(-np.exp(eta))

    def compute_derivatives(self, mean: Array) -> tuple[Array, Array]:
        hazard = -np.log1p(-mean)
        first_derivative = hazard * (1 - mean)
        return first_derivative, first_derivative * (1 - hazard)


identity = IdentityLink()
log = LogLink()
inverse = InverseLink()
logit = LogitLink()
probit = ProbitLink()
cloglog = ComplementaryLogLogLink()
