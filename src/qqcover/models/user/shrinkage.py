"""Allowance for predictions that have been fitted to the observations that they predict.

With many parameters, as in a hierarchical model or a smoother, the residuals of a correct model are
narrower than its predictive draws, and increase with the fitted values.
"""

from typing import NamedTuple, Self

import numpy as np

from qqcover.numerics.kernel import Array

MAX_DRAW_COUNT = 400  # The correlations between rows are estimated from this many draws.
# Below these multiples of 1 / sqrt(n), shrinkage does not raise the type I error.
MIN_SQUARED_CORRELATION = 0.4
MIN_SMOOTHING = 0.05
BOUND_FACTOR = 1.5  # The margin for sampling error where the bound is tight, as for pairs of rows.
MIN_VARIANCE_RATIO = 0.2  # the residuals' variance ratio at a leverage of 2/3


class ShrinkageCorrection(NamedTuple):
    """Bounds on the effects of fitting, applied alike to the data and to each draw.

    With the mean leverage h, the data's normal scores have the variance 1 - 2r and the covariance r
    with the standardized fitted values, where r = h / (1 + h). If each parameter affects at least
    two rows, r squared is at most the sum of a row's squared correlations with the other rows.
    """

    direction: Array  # The fitted values, centered and of unit norm, with shape (n,).
    max_projection: float
    max_inflation: float

    @classmethod
    def from_draws(cls, draws: Array, fitted: Array) -> Self | None:
        """Estimate the bounds from `draws`, (draw_count, n), or return None if they are trivial."""
        draws = draws[:MAX_DRAW_COUNT]
        n = len(fitted)
        squared_correlation = _sum_squared_correlations(draws)
        # The estimate's standard error is 2 / draw_count.
        if squared_correlation < max(MIN_SQUARED_CORRELATION / np.sqrt(n), 6 / len(draws)):
            return None
        bound = BOUND_FACTOR * np.sqrt(squared_correlation)
        centered = fitted - fitted.mean()
        norm = np.linalg.norm(centered) or np.inf
        max_inflation = max(1 - 2 * bound, MIN_VARIANCE_RATIO) ** -0.5
        return cls(centered / norm, bound * draws.std(axis=0).sum() / norm, max_inflation)

    def apply(self, scores: Array) -> Array:
        """Remove from `scores`, (dataset_count, n), a positive slope and a variance below 1."""
        projections = (scores @ self.direction).clip(0, self.max_projection)
        scores = scores - projections[:, None] * self.direction
        sds = np.sqrt(np.mean(scores**2, axis=1, keepdims=True))
        return scores / sds.clip(1 / self.max_inflation, 1)


def _sum_squared_correlations(draws: Array) -> float:
    """Estimate the mean over rows of the sum of their squared correlations with the other rows."""
    first, second = (half - half.mean(axis=0) for half in np.array_split(draws, 2))
    for half in first, second:
        norms = np.linalg.norm(half, axis=0)
        half /= np.where(norms > 0, norms, np.inf)
    # The product of two independent estimates of a correlation is unbiased for its square.
    diagonal = np.square(first).sum(axis=0) @ np.square(second).sum(axis=0)
    return float(np.square(first @ second.T).sum() - diagonal) / draws.shape[1]


def estimate_smoothing(responses: Array, fitted: Array) -> tuple[float, bool]:
    """Return a fit's mean leverage, and whether its residuals correlate with its fitted values.

    The simulated `responses` and their `fitted` values have shape (dataset_count, n). A projection,
    such as least squares, gives no correlation, whereas a penalized or averaged fit does.
    """
    is_fitted = ~np.isnan(fitted[:, 0])
    noise, change = (np.diff(values[is_fitted], axis=0) for values in (responses, fitted))
    total = np.square(noise).sum() or np.inf
    covariance = np.sum(change * (noise - change)) / total
    is_smoother = abs(covariance) > MIN_SMOOTHING / np.sqrt(responses.shape[1])
    return float(np.sum(change * noise) / total), bool(is_smoother)
