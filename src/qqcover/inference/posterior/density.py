"""The model y = X b + s T(df) / sqrt(w), whose precision is tau = (df - 2) / (df s^2)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln

from qqcover.inference.posterior.priors import Priors
from qqcover.numerics.kernel import Array


class ParameterBatch(NamedTuple):
    """A batch of parameter values, on the scales on which they are sampled."""

    # Shape (point_count, k): the coefficients in the coordinates of a BayesianRegression.
    theta: Array
    log_scale: Array  # log(s)
    log_excess: Array  # log(df - 2)

    @property
    def df(self) -> Array:
        return 2 + np.exp(self.log_excess)

    @property
    def log_precision(self) -> Array:
        return self.log_excess - np.log(self.df) - 2 * self.log_scale

    def take(self, index: NDArray | slice) -> ParameterBatch:
        return ParameterBatch(*(values[index] for values in self))

    @staticmethod
    def concatenate(batches: list[ParameterBatch]) -> ParameterBatch:
        return ParameterBatch(*map(np.concatenate, zip(*batches, strict=True)))


class BayesianRegression:
    """Data and priors, in coordinates theta with orthonormal terms and independent priors.

    The sampler is then invariant to the terms' units and correlations. The prior density of theta
    is exp(-|prior_root_precision * theta - prior_scaled_mean|^2 / 2).
    """

    def __init__(
        self,
        terms: Array,
        y: Array,
        weights: Array,
        has_flat_prior: NDArray[np.bool_],
        priors: Priors,
    ) -> None:
        """Transform `terms`, of shape (k, n) and full rank, and `priors` to the coordinates theta.

        `has_flat_prior` has shape (k,). `priors` must have no setting that is None.
        """
        self.k, self.n = terms.shape
        self.priors = priors
        assert priors.precision_rate is not None
        self.precision_rate = priors.precision_rate
        self.y = y * np.sqrt(weights)
        self.log_root_weights = np.log(weights).sum() / 2
        # A smaller scale is below the rounding error of y.
        self.min_scale = 1e-13 * np.abs(self.y).max()

        # Terms with flat priors come first and are not rotated. Otherwise the rounding error of a
        # large intercept would contaminate the slopes.
        order = np.argsort(~has_flat_prior, kind="stable")
        flat_count = int(has_flat_prior.sum())
        q, r = np.linalg.qr((terms[order] * np.sqrt(weights)).T)
        inverse = np.linalg.inv(r)
        sd = np.sqrt(np.broadcast_to(np.asarray(priors.slope_variance), self.k - flat_count))
        rotation = np.eye(self.k)
        left, singular, rotation[flat_count:, flat_count:] = np.linalg.svd(
            inverse[flat_count:, flat_count:] / sd[:, None]
        )
        self.terms = rotation @ q.T
        # coefficients = theta @ to_coefficients
        self.to_coefficients = rotation @ inverse[np.argsort(order)].T
        self.prior_root_precision = np.pad(singular, (flat_count, 0))
        self.prior_scaled_mean = np.pad((priors.slope_mean / sd) @ left, (flat_count, 0))
        self.least_squares = self.terms @ self.y

    def compute_residuals(self, theta: Array) -> Array:
        return self.y - theta @ self.terms

    def compute_scaled_squares(self, points: ParameterBatch) -> Array:
        """Return (residual / s)^2, with shape (point_count, n)."""
        return (self.compute_residuals(points.theta) * np.exp(-points.log_scale)[:, None]) ** 2

    def log_likelihoods(self, points: ParameterBatch) -> Array:
        """Return each weighted observation's log-likelihood, with shape (point_count, n)."""
        df = points.df[:, None]
        constant = -betaln(df / 2, 0.5) - np.log(df) / 2 - points.log_scale[:, None]
        return constant - (df + 1) / 2 * np.log1p(self.compute_scaled_squares(points) / df)

    def log_prior(self, theta: Array, log_precision: Array) -> Array:
        """Return the log prior density of `theta` and log(tau), up to a constant."""
        slopes = (
            -((self.prior_root_precision * theta - self.prior_scaled_mean) ** 2).sum(axis=1) / 2
        )
        priors = self.priors
        return slopes + _log_gamma_density(
            log_precision, priors.precision_shape, self.precision_rate
        )

    def log_posterior(self, points: ParameterBatch) -> Array:
        """Return the log posterior density of `points`, up to a constant.

        The change of variable from log(tau) to log(s) has a constant Jacobian.
        """
        return (
            self.log_likelihoods(points).sum(axis=1)
            + self.log_prior(points.theta, points.log_precision)
            + _log_gamma_density(points.log_excess, self.priors.df_shape, self.priors.df_rate)
        )

    def compute_rss_range(self) -> tuple[float, float]:
        """Return the residual sums of squares at least squares and at the slopes' prior mean."""
        prior = np.divide(
            self.prior_scaled_mean,
            self.prior_root_precision,
            out=self.least_squares.copy(),
            where=self.prior_root_precision > 0,
        )
        min_rss, max_rss = (self.compute_residuals(np.array([self.least_squares, prior])) ** 2).sum(
            axis=1
        )
        return min_rss, max_rss


def _log_gamma_density(log_value: Array, shape: float, rate: float) -> Array:
    """Return the log density of the log of a gamma variable at `log_value`, up to a constant."""
    return shape * log_value - rate * np.exp(log_value)
