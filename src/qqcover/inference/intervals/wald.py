"""Wald's t intervals and F tests from a covariance and degrees of freedom."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, fdtrc, stdtr, stdtrit

from qqcover.dataset import Dataset
from qqcover.inference.intervals.results import (
    CoefficientInference,
    CoefficientIntervals,
    JointTest,
)
from qqcover.models.model import Fit, Model
from qqcover.numerics.kernel import Array

MIN_EIGENVALUE = 1e-10  # A correlation matrix with a smaller eigenvalue is singular.


@dataclass(frozen=True)
class WaldInference(CoefficientInference):
    """Estimates of shape (dataset_count, k), and their covariance, (dataset_count, k, k).

    `compute_df` maps contrasts, (1 or dataset_count, m, k), to the degrees of freedom of their
    estimated variances, which broadcast to (dataset_count, m).
    """

    name: str
    estimate: Array
    covariance: Array
    compute_df: Callable[[Array], Array | float]

    def compute_intervals(self, level: float) -> CoefficientIntervals:
        se = np.sqrt(self.covariance.diagonal(axis1=1, axis2=2))
        df = self.compute_df(np.eye(self.estimate.shape[1])[None])
        return compute_t_intervals(self.estimate, se, df, level)

    def test_coefficients(self, columns: Sequence[int]) -> JointTest:
        """Combine the df of uncorrelated contrasts by Fai and Cornelius's method."""
        block = select_block(self.covariance, columns)
        contrasts = np.zeros((len(block), len(columns), self.estimate.shape[1]))
        contrasts[:, :, columns] = np.linalg.eigh(np.nan_to_num(block, posinf=0)).eigenvectors.mT
        df = np.broadcast_to(self.compute_df(contrasts), contrasts.shape[:2])
        # The F distribution's mean matches that of the squared t statistics, if they have one.
        combined_df = 2 + 1 / (1 / (df - 2)).mean(axis=1)
        statistic = compute_wald_statistic(self.estimate[:, columns], block)
        return run_f_test(
            statistic, len(columns), np.where(df.min(axis=1) > 2, combined_df, df.min(axis=1))
        )


def infer_usual(
    model: Model, dataset: Dataset, fit: Fit, rng: np.random.Generator
) -> WaldInference:
    """Use the model's own covariance, with t for normal errors and z otherwise."""
    df = model.get_residual_df(dataset.design)
    return WaldInference(
        "usual", fit.coefficients, model.compute_covariance(dataset, fit), lambda _: df
    )


def compute_t_intervals(
    estimate: Array, se: Array, df: Array | float, level: float
) -> CoefficientIntervals:
    """Return the t intervals at `level`. `df` broadcasts to the shape of `estimate`."""
    margin = stdtrit(df, (1 + level) / 2) * se
    return CoefficientIntervals(
        estimate,
        se,
        np.broadcast_to(df, estimate.shape),
        estimate - margin,
        estimate + margin,
        2 * stdtr(df, -np.abs(estimate / se)),
    )


def select_block(covariance: Array, columns: Sequence[int]) -> Array:
    """Return the rows and columns `columns` of each matrix in `covariance`."""
    return covariance[:, columns][:, :, columns]


def compute_wald_statistic(estimate: Array, covariance: Array) -> Array:
    """Return estimate' covariance^-1 estimate / q, or NaN if `covariance` is singular.

    `estimate` has shape (..., q), and `covariance` has shape (..., q, q).
    """
    se = np.sqrt(covariance.diagonal(axis1=-2, axis2=-1))
    correlation = covariance / se[..., None] / se[..., None, :]
    eigenvalues, eigenvectors = np.linalg.eigh(np.nan_to_num(correlation, posinf=0, neginf=0))
    eigenvalues[eigenvalues < MIN_EIGENVALUE] = np.nan
    return (np.vecmat(estimate / se, eigenvectors) ** 2 / eigenvalues).mean(axis=-1)


def run_f_test(statistic: Array, df: Array | float, denominator_df: Array | float) -> JointTest:
    """Refer `statistic` to the F distribution. `denominator_df` may be infinite."""
    p_value = np.where(
        np.isinf(denominator_df),
        chdtrc(df, df * statistic),
        fdtrc(df, denominator_df, statistic),
    )
    return denominator_df, statistic, p_value
