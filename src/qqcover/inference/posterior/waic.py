"""WAIC = -2 sum over observations of (log mean p - var log p), with moments over the posterior."""

from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp, softmax

from qqcover.inference.posterior.density import BayesianRegression, ParameterBatch
from qqcover.numerics.kernel import Array

MIN_DRAWS = 2400
MAX_DRAWS = 40_000
TARGET_VALUE_COUNT = 4_000_000
VALUES_PER_BLOCK = 500_000
GRID_SIZE = 20_000
# Margins in log(tau) beyond the smallest and largest possible mode. The density decays slowly to
# the left and doubly exponentially to the right.
GRID_LOWER_MARGIN = 15
GRID_UPPER_MARGIN = 3


def compute_student_waic(
    model: BayesianRegression, points: ParameterBatch, rng: np.random.Generator
) -> float:
    """Return the WAIC of the Student-t `model`, from a random subset of `points`."""
    rows = rng.permutation(len(points.theta))[: _choose_draw_count(model)]
    return _compute_waic(
        model, lambda block: model.log_likelihoods(points.take(rows[block])), len(rows)
    )


def compute_gaussian_waic(model: BayesianRegression, rng: np.random.Generator) -> float:
    """Return the WAIC of the normal-error model with the same coefficient and precision priors.

    Given tau, theta is normal and integrates out, so log(tau) is drawn from a fine grid.
    """
    priors = model.priors
    min_rss, max_rss = model.compute_rss_range()
    count = model.n + 2 * priors.precision_shape
    low = np.log((count - model.k) / (max_rss + 2 * model.precision_rate)) - GRID_LOWER_MARGIN
    grid = np.linspace(
        low, np.log(count / (min_rss + 2 * model.precision_rate)) + GRID_UPPER_MARGIN, GRID_SIZE
    )

    tau = np.exp(grid)[:, None]
    precision = tau + model.prior_root_precision**2
    mean = (
        tau * model.least_squares + model.prior_root_precision * model.prior_scaled_mean
    ) / precision
    squares = min_rss + ((mean - model.least_squares) ** 2).sum(axis=1)
    log_likelihood = (model.n * grid - np.exp(grid) * squares) / 2
    mass = softmax(log_likelihood + model.log_prior(mean, grid) - np.log(precision).sum(axis=1) / 2)

    draws = _choose_draw_count(model)
    cells = np.searchsorted(mass.cumsum(), (np.arange(draws) + 0.5) / draws)
    theta = rng.normal(mean[cells], precision[cells] ** -0.5)
    tau = tau[cells]

    def log_likelihoods(block: slice) -> Array:
        squares = model.compute_residuals(theta[block]) ** 2
        return (np.log(tau[block] / (2 * np.pi)) - tau[block] * squares) / 2

    return _compute_waic(model, log_likelihoods, draws)


def _choose_draw_count(model: BayesianRegression) -> int:
    return min(max(TARGET_VALUE_COUNT // model.n, MIN_DRAWS), MAX_DRAWS)


def _compute_waic(
    model: BayesianRegression, log_likelihoods: Callable[[slice], Array], draws: int
) -> float:
    """Compute WAIC in blocks of draws, because an array of shape (draws, n) may exceed memory."""
    # Subtracting this offset avoids cancellation in the variance.
    offset = log_likelihoods(slice(1))[0]
    log_total = np.full(model.n, -np.inf)
    total, total_squares = np.zeros((2, model.n))
    size = max(VALUES_PER_BLOCK // model.n, 1)
    for start in range(0, draws, size):
        block = log_likelihoods(slice(start, start + size)) - offset
        log_total = np.logaddexp(log_total, logsumexp(block, axis=0))
        total += block.sum(axis=0)
        total_squares += (block**2).sum(axis=0)
    variance = (total_squares - total**2 / draws) / (draws - 1)
    lppd = (offset + log_total - np.log(draws)).sum() + model.log_root_weights
    return float(-2 * (lppd - variance.sum()))
