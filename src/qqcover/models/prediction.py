"""The distribution that a fitted model predicts for each row."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from qqcover.distributions.families import Distribution
from qqcover.numerics.kernel import Array


class ResponseDistribution(Protocol):
    """One distribution for each row of each dataset.

    Every result broadcasts to (dataset_count, n), which is the shape of the argument `y`.
    """

    @property
    def expected(self) -> Array:
        """The mean, in the response's units: a binomial's is a count and not a probability."""

    @property
    def variance(self) -> Array:
        """The variance, which is not finite if the distribution has none."""

    @property
    def zero_probability(self) -> Array:
        """P(Y = 0), which is 0 for a continuous distribution."""

    def cdf(self, y: Array) -> Array:
        """Return P(Y <= y) for `y` in the support."""

    def log_density(self, y: Array) -> Array:
        """Return the log density or log mass at `y`, including constants."""


@dataclass(frozen=True)
class LocationScaleDistribution:
    """The distribution of location + scale * Z, where Z has the continuous `standard` one."""

    standard: Distribution
    location: Array
    scale: Array

    @property
    def expected(self) -> Array:
        return self.location + self.scale * self.standard.mean()

    @property
    def variance(self) -> Array:
        return (self.scale * self.standard.std()) ** 2

    @property
    def zero_probability(self) -> Array:
        return np.zeros_like(self.location)

    def cdf(self, y: Array) -> Array:
        return self.standard.cdf((y - self.location) / self.scale)

    def log_density(self, y: Array) -> Array:
        return self.standard.logpdf((y - self.location) / self.scale) - np.log(self.scale)
