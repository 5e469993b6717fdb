"""The linear negative binomial family (NB1): counts with variance mean (1 + dispersion)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from qqcover.dataset import Design
from qqcover.models.glm.discrete import RESIDUAL_KINDS_WITHOUT_DEVIANCE
from qqcover.models.glm.families.negative_binomial import (
    MAX_INFLATION_DISTANCE,
    NegativeBinomialDistribution,
)
from qqcover.models.glm.families.poisson import PoissonModel
from qqcover.models.glm.family import Family, add_parameter_derivatives
from qqcover.models.glm.model import StartingValues
from qqcover.models.glm.search import ParameterRange
from qqcover.models.links import log
from qqcover.models.model import Fit
from qqcover.numerics.kernel import Array
from qqcover.numerics.newton import LikelihoodDerivatives, VarianceInflationScale
from qqcover.numerics.stirling import gamma_remainder

MIN_DISPERSION = 1e-6  # The variance is then Poisson to 1e-6.
MAX_DISPERSION = 1e15
MIN_THETA = 1e-100  # keeps 1 / theta^2 finite


@dataclass(frozen=True)
class LinearInflationScale(VarianceInflationScale):
    """The transform t = log(1 + x / unit), for a parameter x that increases the variance."""

    def link(self, x: Array | float) -> Array:
        return np.log1p(x / self.unit)

    def inverse(self, t: Array) -> Array:
        return self.unit * np.expm1(t)

    def compute_derivatives(self, x: Array) -> tuple[Array, Array]:
        return x + self.unit, x + self.unit


@dataclass(frozen=True)
class NegativeBinomial1Family(NegativeBinomialDistribution):
    """A negative binomial distribution with theta = mean / dispersion."""

    dispersion: Array

    @property
    def theta(self) -> Array:  # type: ignore[override]
        return self.mean / self.dispersion + MIN_THETA

    def _compute_theta_terms(self, y: Array) -> tuple[Array, Array, Array]:
        """Return the terms of the log mass at `y` in theta, and their score and curvature.

        The derivatives are with respect to log(theta), at a fixed dispersion.
        """
        theta = self.theta
        total = y + theta
        remainder = gamma_remainder(total) - gamma_remainder(theta)
        log_ratio = np.log1p(y / theta) - np.log1p(self.dispersion)
        score = theta * (remainder[1] + log_ratio)
        curvature = theta * (y / total - theta * remainder[2]) - score
        return remainder[0] + theta * log_ratio + y * np.log(total), score, curvature

    def compute_natural_score_and_curvature(self, y: Array) -> tuple[Array, Array]:
        return self._compute_theta_terms(y)[1:]

    def compute_natural_derivatives(self, y: Array) -> LikelihoodDerivatives:
        value, score, curvature = self._compute_theta_terms(y)
        dispersion = self.dispersion[:, 0]
        inflation = 1 + dispersion
        excess = (y - self.mean).sum(axis=1) / inflation
        quasi_information = self.compute_natural_information()
        # These are with respect to log(dispersion).
        gradient = excess - score.sum(axis=1)
        information = (curvature - quasi_information).sum(axis=1) + excess * dispersion / inflation
        mixed = quasi_information - curvature
        value = value.sum(axis=1) - y.sum(axis=1) * np.log1p(1 / dispersion)
        return add_parameter_derivatives(
            LikelihoodDerivatives(value, score, curvature),
            gradient / dispersion,
            (information + gradient) / dispersion**2,
            mixed / self.dispersion,
        )

    def compute_natural_information(self) -> Array:
        """Return the quasi-likelihood information, which matches Pearson residuals as scores."""
        return self.mean / (1 + self.dispersion)


class NegativeBinomial1Model(PoissonModel):
    family: ClassVar[type[Family]] = NegativeBinomial1Family
    name = "a linear negative binomial (NB1) model"
    has_orthogonal_parameters = False
    residual_kinds = RESIDUAL_KINDS_WITHOUT_DEVIANCE
    response_parameters: ClassVar[tuple[str, ...]] = ("dispersion",)
    dispersion_parameter = "dispersion"
    fits_dispersion = True
    nested_distributions: ClassVar[tuple[str, ...]] = ("poisson",)

    def get_parameter_ranges(self, design: Design, y: Array) -> dict[str, ParameterRange]:
        return {
            "dispersion": ParameterRange(LinearInflationScale(1.0), MIN_DISPERSION, MAX_DISPERSION)
        }

    def generate_starts(self, design: Design, y: Array) -> Iterator[StartingValues]:
        """Yield a start at the dispersion of a constant mean, and one at the Poisson limit."""
        for mean, parameters in super().generate_starts(design, y):
            yield mean, parameters | {"dispersion": y.var(axis=1) / mean.mean(axis=1)}
            yield mean, parameters | {"dispersion": MIN_DISPERSION}

    def compute_fit_distances(self, fit: Fit, refit: Fit) -> list[Array]:
        """Compare the log ratio of the fitted variance to the Poisson variance."""
        observed, simulated = (np.log1p(x.parameters["dispersion"]) for x in (fit, refit))
        return [(simulated - observed) / MAX_INFLATION_DISTANCE]


negative_binomial_1 = NegativeBinomial1Model(log)
