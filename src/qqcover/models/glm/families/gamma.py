"""The gamma family: positive values whose standard deviation is proportional to the mean."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import gammainc, gammaincc

from qqcover.dataset import Dataset, Design
from qqcover.errors import InputError
from qqcover.models.glm.family import (
    MIN_SADDLEPOINT_SIZE,
    ContinuousFamily,
    RowDerivatives,
    compute_modified_root,
)
from qqcover.models.glm.masses import sum_series
from qqcover.models.glm.model import GLM, StartingValues
from qqcover.models.glm.validation import validate_rows
from qqcover.models.least_squares import validate_residual_variance
from qqcover.models.links import log
from qqcover.models.model import Fit, create_fit_masking_failures
from qqcover.numerics.kernel import Array
from qqcover.numerics.newton import LikelihoodDerivatives
from qqcover.numerics.stirling import gamma_remainder


@dataclass(frozen=True)
class GammaFamily(ContinuousFamily):
    """A gamma distribution with shape * weight as each row's shape.

    Deviance and Pearson residuals are not scaled by `shape`.
    """

    shape: Array | float = 1.0

    @property
    def variance(self) -> Array:
        return self.mean**2 / (self.shape * self.weights)

    def deviance(self, y: Array) -> Array:
        """Return 2 weights (y / mean - 1 - log(y / mean))."""
        log_ratios = np.log(y / self.mean)
        return 2 * self.weights * (np.expm1(log_ratios) - log_ratios)

    def log_density(self, y: Array) -> Array:
        return (
            -self.shape * self.deviance(y) / 2
            - np.log(y)
            - gamma_remainder(self.get_effective_size(y))[0]
        )

    def compute_natural_derivatives(self, y: Array) -> LikelihoodDerivatives:
        """Use an average shape of 1, so convergence does not depend on the weights' scale."""
        mean_weight = self.weights.mean()
        curvature = self.weights / mean_weight * y / self.mean
        value = self.deviance(y).sum(axis=1) / (-2 * mean_weight)
        return LikelihoodDerivatives(value, curvature - self.weights / mean_weight, curvature)

    def compute_natural_row_derivatives(self, y: Array) -> RowDerivatives:
        row_shape = self.get_effective_size(y)
        remainder = gamma_remainder(row_shape)
        half_deviance = self.deviance(y) / 2
        ratio = y / self.mean
        return RowDerivatives(
            -self.shape * half_deviance - remainder[0],
            row_shape * (ratio - 1),
            row_shape * ratio,
            gradient=(-half_deviance - self.weights * remainder[1])[None],
            information=(self.weights**2 * remainder[2])[None, None],
            mixed=(self.weights * (1 - ratio))[None],
        )

    def compute_natural_information(self) -> Array:
        return self.get_effective_size(self.mean) * np.ones_like(self.mean)

    def compute_scores(self, y: Array) -> Array:
        return np.sqrt(self.get_effective_size(y)) * (y / self.mean - 1)

    def compute_pearson_residuals(self, y: Array) -> Array:
        return np.sqrt(self.weights) * (y / self.mean - 1)

    def draw_responses(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        row_shape = self.shape * self.weights
        y = rng.standard_gamma(row_shape, shape) * (self.mean / row_shape)
        return np.maximum(y, np.finfo(float).tiny)  # Small shapes underflow to 0.

    def sum_cdf(self, y: Array) -> Array:
        row_shape = self.get_effective_size(y)
        first_term = (
            np.exp(self.log_density(y))
            * y
            / np.where(row_shape < MIN_SADDLEPOINT_SIZE, row_shape, np.nan)
        )
        return sum_series(first_term, row_shape * y / self.mean, np.zeros(1), row_shape + 1)

    def cdf(self, y: Array) -> Array:
        return gammainc(self.get_effective_size(y), self.get_effective_size(y) * y / self.mean)

    def sf(self, y: Array) -> Array:
        return gammaincc(self.get_effective_size(y), self.get_effective_size(y) * y / self.mean)

    def compute_saddlepoint_score(self, y: Array) -> Array:
        root = np.sqrt(self.shape) * self.compute_deviance_residuals(y)
        return compute_modified_root(
            root, self.compute_scores(y), 2 / np.sqrt(self.get_effective_size(y))
        )

    def get_effective_size(self, y: Array) -> Array:
        return self.shape * self.weights


class GammaModel(GLM):
    """A gamma GLM. The shape is estimated after the coefficients, which do not depend on it."""

    family = GammaFamily
    name = "a gamma model"
    links = "log", "inverse", "identity"
    max_mean = 1e100
    residual_kinds: ClassVar[dict[str, bool]] = {
        "quantile": True,
        "deviance": False,
        "pearson": False,
    }
    response_parameters = ("shape",)
    dispersion_parameter = "shape"

    def generate_starts(self, design: Design, y: Array) -> Iterator[StartingValues]:
        yield from super().generate_starts(design, y)
        # There can be another local maximum where the fit passes close to a small value.
        if self.link != log:
            yield y, {}

    def validate_response(self, dataset: Dataset) -> None:
        design = dataset.design
        (y,) = dataset.response
        validate_rows(y > 0, y, "the response is {}, but the gamma family needs positive values")
        validate_residual_variance(design, self.link.link(y))
        if not self.has_bounded_eta and np.isnan(self.fit(dataset).mean).any():
            raise InputError(
                "the gamma shape cannot be estimated: the model is a perfect fit to 7 digits, or "
                "the responses span too many orders of magnitude."
            )

    @np.errstate(all="ignore")
    def fit(self, dataset: Dataset, start: Fit | None = None) -> Fit:
        design = dataset.design
        fit = super().fit(dataset, start)
        deviance = self.predict_distribution(design, fit).deviance(dataset.response).sum(axis=1)
        # A perfect fit, within tolerance, is a failure.
        deviance[deviance < 1e-14 * design.weights.sum()] = np.nan
        return create_fit_masking_failures(
            fit.coefficients, fit.mean, shape=_estimate_shape(deviance, design.weights)
        )


def _estimate_shape(deviance: Array, weights: Array) -> Array:
    """Return the shape a that solves sum(w (log(a w) - digamma(a w))) = deviance / 2.

    Here w is `weights`. The left side is convex and nearly linear in 1 / a, so a few Newton steps
    reach full precision.
    """
    unique_weights, weight_counts = np.unique(weights, return_counts=True)
    dispersion = deviance / len(weights)
    for _ in range(5):
        shapes = unique_weights / dispersion[:, None]
        _, first, second = gamma_remainder(shapes)
        excess = -deviance / 2 - (weight_counts * unique_weights * first).sum(axis=1)
        dispersion = dispersion - excess / (weight_counts * shapes**2 * second).sum(axis=1)
    return 1 / dispersion


gamma = GammaModel(log)
