"""The Gaussian family with a log or inverse link. The identity link uses least squares."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from qqcover.dataset import Dataset, Design
from qqcover.errors import InputError
from qqcover.models.glm.family import Family, RowDerivatives
from qqcover.models.glm.model import GLM, StartingValues
from qqcover.models.links import identity, log
from qqcover.models.model import Fit, create_fit_masking_failures
from qqcover.numerics.kernel import Array
from qqcover.numerics.newton import LikelihoodDerivatives


@dataclass(frozen=True)
class GaussianFamily(Family):
    """A normal distribution with variance scale^2 / weight in each row."""

    natural_link = identity

    scale: Array | float = 1.0

    @property
    def variance(self) -> Array:
        return self.scale**2 / self.weights

    def deviance(self, y: Array) -> Array:
        return self.weights * (y - self.mean) ** 2

    def log_density(self, y: Array) -> Array:
        return (self.compute_normal_score(y) ** 2 + np.log(2 * np.pi * self.variance)) / -2

    def compute_natural_derivatives(self, y: Array) -> LikelihoodDerivatives:
        """Use the variance of `y` as the scale, so convergence does not depend on its unit."""
        precision = self.weights / (self.weights.mean() * y.var(axis=1, keepdims=True))
        score = precision * (y - self.mean)
        return LikelihoodDerivatives(np.vecdot(score, y - self.mean) / -2, score, precision)

    def compute_natural_row_derivatives(self, y: Array) -> RowDerivatives:
        precision = 1 / self.variance
        score = precision * (y - self.mean)
        square = score * (y - self.mean)
        return RowDerivatives(
            square / -2 - np.log(self.scale),
            score,
            precision,
            gradient=((square - 1) / self.scale)[None],
            information=((3 * square - 1) / self.scale**2)[None, None],
            mixed=(2 * score / self.scale)[None],
        )

    def compute_natural_information(self) -> Array:
        return np.ones_like(self.mean) / self.variance

    def draw_responses(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return self.mean + np.sqrt(self.variance) * rng.standard_normal(shape)

    def compute_normal_score(self, y: Array) -> Array:
        return self.compute_pearson_residuals(y)


class GaussianModel(GLM):
    """A Gaussian GLM. As in least squares, scale^2 = sum(w e^2) / (n - k)."""

    family = GaussianFamily
    name = "a normal model"
    links = "identity", "log", "inverse"
    support_lower = -np.inf
    max_mean = np.inf
    dispersion_parameter = "scale"
    residual_kinds: ClassVar[dict[str, bool]] = {"quantile": True, "deviance": False}

    def generate_starts(self, design: Design, y: Array) -> Iterator[StartingValues]:
        """Yield `y` clipped to positive values, where the link is defined."""
        yield np.maximum(y, np.abs(y).mean(axis=1, keepdims=True) / 100), {}

    def validate_response(self, dataset: Dataset) -> None:
        design = dataset.design
        (y,) = dataset.response
        if np.ptp(y) == 0:
            raise InputError("the response is constant, so the residual variance is 0.")
        if y.max() <= 0:
            raise InputError(f"no response is above 0, but {self.title} has only positive means.")
        (scale,) = self.fit(dataset).parameters["scale"]
        if scale**2 < 1e-20 * np.mean(design.weights * y**2):
            raise InputError("the model is a perfect fit, so the residual variance is 0.")

    def fit(self, dataset: Dataset, start: Fit | None = None) -> Fit:
        design = dataset.design
        fit = super().fit(dataset, start)
        rss = self.predict_distribution(design, fit).deviance(dataset.response).sum(axis=1)
        return create_fit_masking_failures(
            fit.coefficients, fit.mean, scale=np.sqrt(rss / self.get_residual_df(design))
        )

    def get_residual_df(self, design: Design) -> float:
        return design.n - design.k

    def log_likelihood(self, dataset: Dataset, fit: Fit) -> Array:
        """Return the log-likelihood at its maximum, where variance = rss / n."""
        design = dataset.design
        scale = fit.parameters["scale"] * np.sqrt(self.get_residual_df(design) / design.n)
        return (
            self.create_distribution(design, fit.mean, scale=scale)
            .log_density(dataset.response)
            .sum(axis=1)
        )


gaussian = GaussianModel(log)
