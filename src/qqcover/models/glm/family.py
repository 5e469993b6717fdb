"""Base classes of response distributions.

An instance holds one distribution per row, with parameters in arrays that broadcast together.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from qqcover.models.links import MIN_MEAN, Link, log
from qqcover.numerics.kernel import Array
from qqcover.numerics.newton import LikelihoodDerivatives
from qqcover.numerics.normal import normal_quantile

MIN_SADDLEPOINT_SIZE = 250  # from this size the saddlepoint normal score is accurate to 1e-5
MAX_NORMAL_SCORE = 35.0  # beyond this normal score, the tail probability is close to underflow


class RowDerivatives(NamedTuple):
    """The terms of `LikelihoodDerivatives` for each row, with shape (..., dataset_count, n)."""

    value: Array
    score: Array
    curvature: Array
    gradient: Array  # (m, dataset_count, n)
    information: Array  # (m, m, dataset_count, n)
    mixed: Array  # (m, dataset_count, n)


@dataclass(frozen=True)
class Family(ABC):
    """A response distribution that defines its derivatives on the scale of `natural_link`.

    The chain rule converts them to any other link.
    """

    natural_link: ClassVar[Link] = log

    mean: Array  # the inverse link of eta
    trials: Array
    weights: Array
    link: Link
    # set if already computed, as during optimization
    eta: Array | None = field(default=None, kw_only=True)

    @property
    def expected(self) -> Array:
        """The expected response of each row."""
        return self.mean

    @property
    @abstractmethod
    def variance(self) -> Array:
        """The variance of each row's response."""

    @property
    def zero_probability(self) -> Array:
        """P(Y = 0) for each row."""
        return np.zeros_like(self.mean)

    def cdf(self, y: Array) -> Array:
        """Return P(Y <= y) for `y` in the support."""
        return ndtr(self.compute_normal_score(y))

    @abstractmethod
    def log_density(self, y: Array) -> Array:
        """Return the log density or log mass at `y`, including constants."""

    @abstractmethod
    def draw_responses(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Return random responses with the given `shape`."""

    def select_rows(self, mask: NDArray[np.bool_], shape: tuple[int, ...] = (-1,)) -> Self:
        """Return the distributions of the rows in `mask`, with parameters reshaped to `shape`."""
        arrays = {data_field.name: getattr(self, data_field.name) for data_field in fields(self)}
        del arrays["link"], arrays["eta"]
        selected = {
            name: np.broadcast_to(x, mask.shape)[mask].reshape(shape) for name, x in arrays.items()
        }
        return replace(self, eta=None, **selected)  # type: ignore[arg-type]

    # Derivatives

    @abstractmethod
    def compute_natural_derivatives(self, y: Array) -> LikelihoodDerivatives:
        """Return the log-likelihood of `y`, up to a constant, and its derivatives.

        They are with respect to the natural link and the optimized parameters.
        """

    @abstractmethod
    def compute_natural_information(self) -> Array:
        """Return each row's Fisher information on the natural link's scale."""

    def compute_derivatives(self, y: Array) -> LikelihoodDerivatives:
        """Return the log-likelihood of `y` and its derivatives for eta and the parameters."""
        return self._convert_to_link(self.compute_natural_derivatives(y))

    def compute_row_derivatives(self, y: Array) -> RowDerivatives:
        """Return the derivatives of each row of `y`, for eta and for every other parameter."""
        return self._convert_to_link(self.compute_natural_row_derivatives(y))

    def compute_natural_row_derivatives(self, y: Array) -> RowDerivatives:
        """Return `compute_row_derivatives` on the natural link's scale, with rows as datasets."""
        rows = self.select_rows(np.ones(y.shape, bool), (-1, 1))
        value, score, curvature, gradient, information, mixed = rows.compute_natural_derivatives(
            y.reshape(-1, 1)
        )
        m = len(mixed)
        return RowDerivatives(
            *(x.reshape(y.shape) for x in (value, score, curvature)),
            gradient=gradient.T.reshape(m, *y.shape),
            information=information.T.reshape(m, m, *y.shape),
            mixed=mixed.reshape(m, *y.shape),
        )  # type: ignore[misc]

    def _convert_to_link[Derivatives: (LikelihoodDerivatives, RowDerivatives)](
        self, derivatives: Derivatives
    ) -> Derivatives:
        """Apply the chain rule to `derivatives`, from the natural link to `link`."""
        if self.link == self.natural_link:
            return derivatives
        first_derivative, second_derivative = self.compute_link_derivatives()
        return derivatives._replace(
            score=derivatives.score * first_derivative,
            curvature=derivatives.curvature * first_derivative * first_derivative
            - derivatives.score * second_derivative,
            mixed=derivatives.mixed * first_derivative
            if derivatives.mixed.size
            else derivatives.mixed,
        )

    def compute_information(self) -> Array:
        """Return each row's Fisher information for eta."""
        if self.link == self.natural_link:
            return self.compute_natural_information()
        first_derivative, _ = self.compute_link_derivatives()
        return self.compute_natural_information() * first_derivative * first_derivative

    def compute_link_derivatives(self) -> tuple[Array, Array]:
        """Return the first and second derivatives of the natural link with respect to eta."""
        first, second = self.link.compute_derivatives(self.mean)
        natural_first, natural_second = self.natural_link.compute_derivatives(self.mean)
        first_derivative = first / natural_first
        return first_derivative, (
            second - natural_second * first_derivative * first_derivative
        ) / natural_first

    # Residuals

    def compute_scores(self, y: Array) -> Array:
        """Return the score of `y` with respect to the mean, standardized to variance 1."""
        return self.compute_pearson_residuals(y)

    def compute_pearson_residuals(self, y: Array) -> Array:
        return (y - self.expected) / np.sqrt(self.variance)

    def deviance(self, y: Array) -> Array:
        raise NotImplementedError

    def compute_deviance_residuals(self, y: Array) -> Array:
        return np.copysign(np.sqrt(np.abs(self.deviance(y))), y - self.expected)

    def compute_quantile_residuals(self, y: Array, get_fractions: Callable[[], Array]) -> Array:
        """Return the quantile residuals of `y`.

        Only a discrete family calls `get_fractions`, for each row's position within P(Y = y).
        """
        return self.compute_normal_score(y)

    @abstractmethod
    def compute_normal_score(self, y: Array) -> Array:
        """Return Phi^-1(P(Y <= y)), which is finite and accurate for any `y` in the support."""


class SaddlepointFamily(Family):
    """A family that computes normal scores from the smaller tail probability.

    Where that is slow or underflows, it uses the saddlepoint approximation.
    """

    def compute_normal_score(self, y: Array) -> Array:
        score = np.full(y.shape, np.nan)
        is_small = np.broadcast_to(self.get_effective_size(y) < MIN_SADDLEPOINT_SIZE, y.shape)
        score[is_small] = normal_quantile(self.select_rows(is_small).cdf(y[is_small]))
        if (is_upper_tail := score > 4).any():
            score[is_upper_tail] = -normal_quantile(
                self.select_rows(is_upper_tail).sf(y[is_upper_tail])
            )
        if (needs_fallback := ~(np.abs(score) < MAX_NORMAL_SCORE)).any():
            score[needs_fallback] = self.select_rows(needs_fallback).compute_saddlepoint_score(
                y[needs_fallback]
            )
        return score

    @abstractmethod
    def cdf(self, y: Array) -> Array: ...

    @abstractmethod
    def sf(self, y: Array) -> Array: ...

    @abstractmethod
    def compute_saddlepoint_score(self, y: Array) -> Array:
        """Return the approximate normal score of `y`, with error O(effective size^(-3/2))."""

    @abstractmethod
    def get_effective_size(self, y: Array) -> Array:
        """Return the quantity that governs the saddlepoint approximation's accuracy at `y`."""


class ContinuousFamily(SaddlepointFamily):
    """A continuous distribution whose CDF has a series expansion."""

    @abstractmethod
    def sum_cdf(self, y: Array) -> Array:
        """Return P(Y <= y) from a series, accurate to about 1e-12, or NaN where that is slow."""

    def compute_quantile_residuals(self, y: Array, get_fractions: Callable[[], Array]) -> Array:
        score = normal_quantile(self.sum_cdf(y))
        if (needs_fallback := ~(np.abs(score) < 4)).any():
            score[needs_fallback] = self.select_rows(needs_fallback).compute_normal_score(
                y[needs_fallback]
            )
        return score


def compute_modified_root(root: Array, wald: Array, skewness: Array) -> Array:
    """Return Barndorff-Nielsen's r* = r + log(wald / r) / r, where r is `root`.

    Near r = 0, use its limit r + skewness / 6.
    """
    return root + np.where(np.abs(root) < 0.005, skewness / 6, np.log(wald / root) / root)


def log_ratio(a: Array, b: Array, difference: Array) -> Array:
    """Return log(a / b) to full precision for any ratio, given `difference` = a - b."""
    relative_difference = np.abs(difference)
    relative_difference /= np.minimum(a, b)
    return np.copysign(
        np.log1p(relative_difference, out=relative_difference), difference, out=relative_difference
    )


def weighted_log_ratio(y: Array, b: Array, difference: Array) -> Array:
    """Return y log(y / b), which is 0 at y = 0, given `difference` = y - b."""
    return y * log_ratio(y + MIN_MEAN, b, difference)


def add_parameter_derivatives(
    derivatives: LikelihoodDerivatives, first: Array, second: Array, mixed: Array
) -> LikelihoodDerivatives:
    """Return `derivatives` extended by one parameter.

    `first` is its gradient, `second` its negated second derivative, and `mixed` its negated mixed
    derivative with eta.
    """
    return derivatives._replace(
        gradient=first[:, None], information=second[:, None, None], mixed=mixed[None]
    )
