"""Sandwich covariances with leverage adjustments: HC3, and Bell and McCaffrey's HC2 or CR2."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qqcover.dataset import Dataset
from qqcover.inference.intervals.results import (
    CoefficientInference,
    CoefficientIntervals,
    JointTest,
)
from qqcover.inference.intervals.wald import (
    WaldInference,
    compute_t_intervals,
    compute_wald_statistic,
    run_f_test,
    select_block,
)
from qqcover.inference.intervals.working_model import WorkingModel
from qqcover.models.model import Fit, Model
from qqcover.numerics.kernel import Array

LEVERAGE_TOLERANCE = 1e-7  # A leverage within this distance of 1 leaves no residual.
# A coefficient has no robust variance if errors that leave no residual cause this fraction of it.
MAX_UNOBSERVED_FRACTION = 1e-4


@dataclass(frozen=True)
class SandwichCovariance:
    """The covariance in which each cluster's residuals are multiplied by (I - H)^-`exponent`.

    For independent rows, `exponent` may hold one value for each row.
    """

    working: WorkingModel
    exponent: float | Array

    @cached_property
    def influence(self) -> Array:
        """The adjusted weight of each residual in each coefficient, (1 or dataset_count, k, n)."""
        return _adjust_influence(self.working, self.exponent)

    @cached_property
    def is_unbounded(self) -> NDArray[np.bool_]:
        """Whether each coefficient depends on a row or cluster that the model fits exactly."""
        return find_unbounded_coefficients(self.working)

    @cached_property
    def covariance(self) -> Array:
        """The covariance, (dataset_count, k, k), with infinite variances where `is_unbounded`."""
        covariance = self.working.compute_sandwich(self.influence)
        np.einsum("dkk->dk", covariance)[:] += np.where(self.is_unbounded, np.inf, 0)
        return covariance


class SandwichDf(NamedTuple):
    """The df of a sandwich covariance under the working model, each (1 or dataset_count,)."""

    wishart_df: Array  # of the Wishart distribution with the same total variance
    trace_df: Array  # of the chi-square distribution that matches its trace


@dataclass(frozen=True)
class BellMcCaffreyInference(CoefficientInference):
    """HC2 or CR2, with degrees of freedom under the working model's errors."""

    sandwich: SandwichCovariance
    name: str = "bell_mccaffrey"

    @cached_property
    def df(self) -> Array:
        """Each coefficient's degrees of freedom, with shape (1 or dataset_count, k)."""
        is_unbounded = self.sandwich.is_unbounded
        df = np.full(is_unbounded.shape, np.nan)
        for j in np.flatnonzero(~is_unbounded.all(axis=0)).tolist():
            df[:, j] = self.match_moments([j]).wishart_df
        return df

    def compute_intervals(self, level: float) -> CoefficientIntervals:
        estimate = self.sandwich.working.estimate
        se = np.sqrt(self.sandwich.covariance.diagonal(axis1=1, axis2=2))
        return compute_t_intervals(estimate, se, self.df, level)

    def test_coefficients(self, columns: Sequence[int]) -> JointTest:
        """Run Pustejovsky and Tipton's approximate Hotelling test, or return NaN if df <= 0."""
        statistic = compute_wald_statistic(
            self.sandwich.working.estimate[:, columns],
            select_block(self.sandwich.covariance, columns),
        )
        return self.run_hotelling_test(statistic, columns)

    def run_hotelling_test(self, statistic: Array, columns: Sequence[int]) -> JointTest:
        """Refer Wald's `statistic` for `columns` to Hotelling's distribution."""
        q = len(columns)
        wishart_df = self.match_moments(columns).wishart_df
        df = np.where(wishart_df > q - 1, wishart_df - q + 1, np.nan)
        return run_f_test(statistic * df / wishart_df, q, df)

    def match_moments(self, columns: Sequence[int]) -> SandwichDf:
        """Return the df of the covariance of standardized contrasts in `columns`.

        The scores of clusters g and h have the covariance C = [g = h] P_g - B_g B_h'. The entries'
        variances add up to the sum of tr(C C) + tr(C)^2, and the trace has 2 sum of tr(C C').
        """
        working = self.sandwich.working
        q = len(columns)
        influence = self.standardize_influence(columns)
        projections = working.sum_products(influence, working.basis.vectors)
        removed = np.einsum("dsag,dtag->dstg", projections, projections)
        diagonal = working.sum_products(influence, influence) - removed
        squares = _sum_squares(diagonal) - _sum_squares(removed)
        total = (
            squares + _sum_squares(diagonal.trace(0, 1, 2)) - _sum_squares(removed.trace(0, 1, 2))
        )
        count, _, k, cluster_count = projections.shape
        flat = projections.reshape(count, q * k, cluster_count)
        trace_moments = np.zeros((count, k, k))
        for s in range(q):  # One contrast at a time needs only q k^2 floats.
            moments = (projections[:, s] @ flat.mT).reshape(count, k, q, k)
            total += _sum_squares(moments) + np.einsum("datb,dbta->d", moments, moments)
            trace_moments += moments[:, :, s]
        return SandwichDf(q * (q + 1) / total, q * q / (squares + _sum_squares(trace_moments)))

    def compute_whitening(self, columns: Sequence[int]) -> Array:
        """Return the map, (d, q, q), of `columns` to uncorrelated contrasts with variance 1."""
        loadings = self.sandwich.working.basis.r_inverse[:, columns]
        if len(columns) == 1:
            return 1 / np.linalg.norm(loadings, axis=2, keepdims=True)
        return np.linalg.inv(np.linalg.qr(loadings.mT, mode="r").mT)

    def standardize_influence(self, columns: Sequence[int]) -> Array:
        """Return the adjusted influence on the standardized contrasts in `columns`, (d, q, n)."""
        return self.compute_whitening(columns) @ self.sandwich.influence[:, columns]


def infer_hc3(model: Model, dataset: Dataset, fit: Fit, rng: np.random.Generator) -> WaldInference:
    """Use MacKinnon and White's HC3 on the usual df, or CR3 on cluster_count - 1 df."""
    working = WorkingModel.from_fit(model, dataset, fit)
    is_clustered = working.clusters is not None
    df = working.cluster_count - 1 if is_clustered else model.get_residual_df(dataset.design)
    covariance = SandwichCovariance(working, 1.0).covariance
    return WaldInference("hc3", fit.coefficients, covariance, lambda _: df)


def infer_bell_mccaffrey(
    model: Model, dataset: Dataset, fit: Fit, rng: np.random.Generator
) -> BellMcCaffreyInference:
    """Use HC2, or CR2 for clusters, with Satterthwaite's degrees of freedom."""
    return BellMcCaffreyInference(
        SandwichCovariance(WorkingModel.from_fit(model, dataset, fit), 0.5)
    )


def find_unbounded_coefficients(working: WorkingModel) -> NDArray[np.bool_]:
    """Return a mask, (1 or dataset_count, k), of the coefficients that have no robust variance.

    An example is the effect of a treatment that only one cluster received.
    """
    observed = np.square(_adjust_influence(working, 0.0)).sum(axis=2)
    return observed < (1 - MAX_UNOBSERVED_FRACTION) * np.square(working.influence).sum(axis=2)


def _adjust_influence(working: WorkingModel, exponent: float | Array) -> Array:
    """Multiply each cluster's influence by the pseudoinverse of I - H, raised to `exponent`."""

    def compute_factors(leverage: Array) -> Array:
        has_residual = leverage < 1 - LEVERAGE_TOLERANCE
        return has_residual / np.where(has_residual, 1 - leverage, 1) ** exponent

    basis = working.basis
    if working.clusters is None:
        return working.influence * compute_factors(basis.leverage)[:, None]
    codes = working.clusters.codes
    row_sizes = np.bincount(codes)[codes]
    order = np.argsort(codes, kind="stable")
    adjusted = np.empty(basis.vectors.shape)
    for size in np.unique(row_sizes):
        rows = order[row_sizes[order] == size].reshape(-1, size)
        blocks = np.nan_to_num(basis.vectors[:, :, rows].swapaxes(1, 2))
        # A cluster's block of H is blocks' blocks, which has the eigenvalues of blocks blocks'.
        is_wide = size > blocks.shape[2]
        leverage, axes = np.linalg.eigh(blocks @ blocks.mT if is_wide else blocks.mT @ blocks)
        adjustment = axes * compute_factors(leverage)[:, :, None] @ axes.mT
        adjusted[:, :, rows] = (adjustment @ blocks if is_wide else blocks @ adjustment).swapaxes(
            1, 2
        )
    return basis.r_inverse @ adjusted


def _sum_squares(values: Array) -> Array:
    """Return the sum of squares of `values` over all axes but the first."""
    flat = values.reshape(len(values), -1)
    return np.vecdot(flat, flat)
