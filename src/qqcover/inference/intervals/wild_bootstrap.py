"""The wild bootstrap of the robust t statistic, with the null imposed.

No bootstrap sample is built. A draw's statistic depends on its weights only through sums over the
clusters, and on the hypothesized value through a ratio of quadratics, so one matrix product serves
the test at every value, and the interval is the set of values that it does not reject.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from qqcover.dataset import Dataset
from qqcover.inference.intervals.results import (
    CoefficientInference,
    CoefficientIntervals,
    JointTest,
)
from qqcover.inference.intervals.sandwich import find_unbounded_coefficients
from qqcover.inference.intervals.wald import compute_wald_statistic
from qqcover.inference.intervals.working_model import WorkingModel
from qqcover.models.model import Fit, Model
from qqcover.numerics.kernel import Array, kernel

DEFAULT_DRAWS = 1999
# Fewer clusters have too few patterns of Rademacher's signs, and get Webb's six weights.
MIN_RADEMACHER_CLUSTERS = 8
WEBB_WEIGHTS = np.outer([-1, 1], np.sqrt([0.5, 1, 1.5])).ravel()
MAX_CHUNK_SIZE = 1 << 18  # the number of signs that are unpacked at once
TIE_TOLERANCE = 1e-9
BISECTION_STEPS = 24  # on the arctangent of t


@dataclass(frozen=True)
class WildBootstrapInference(CoefficientInference):
    """Every dataset has its own `draws` weight vectors, or all of them if there are no more."""

    working: WorkingModel
    draws: int
    seed: int
    name: str = "wild_bootstrap"

    @property
    def is_exhaustive(self) -> bool:
        """Whether `draws` can cover all sign vectors, of which v and -v are equivalent."""
        return MIN_RADEMACHER_CLUSTERS <= self.working.cluster_count <= self.draws.bit_length()

    @cached_property
    def is_unbounded(self) -> NDArray[np.bool_]:
        """Whether each coefficient lacks a robust variance, with shape (dataset_count, k)."""
        mask = find_unbounded_coefficients(self.working)
        return np.broadcast_to(mask, self.working.estimate.shape)

    def compute_intervals(self, level: float) -> CoefficientIntervals:
        working = self.working
        estimate = working.estimate
        k, n = working.influence.shape[1:]
        count = working.cluster_count
        se = np.sqrt(working.compute_sandwich(working.influence).diagonal(axis1=1, axis2=2))
        t = estimate / se
        results = np.full((3, *estimate.shape), np.nan)
        residual_sums = self._sum_projections(working.residuals[:, None])[:, 0]
        for j in range(k):
            influence = working.influence[:, [j]]
            influence = influence / np.linalg.norm(influence, axis=2, keepdims=True)
            loadings = self._sum_projections(influence)[:, 0]
            scores = working.sum_products(influence, working.residuals[:, None])[:, 0, 0]
            shares = working.sum_products(influence, influence)[:, 0, 0]
            for index in np.flatnonzero(np.isfinite(t[:, j]) & ~self.is_unbounded[:, j]).tolist():
                design_index = index % len(loadings)
                scale = np.linalg.norm(scores[index])
                coefficients = self._compute_polynomials(
                    index,
                    np.array([scores[index] / scale, shares[design_index]]),
                    np.array([residual_sums[index] / scale, loadings[design_index]]),
                )
                results[:, index, j] = _invert_test(
                    coefficients, t[index, j], 1 - level, not self.is_exhaustive
                )
        upper_t, lower_t, p_value = results
        correction = np.sqrt(count / (count - 1) * (n - 1) / (n - k))
        return CoefficientIntervals(
            estimate,
            se * correction + np.where(self.is_unbounded, np.inf, 0),
            np.full(estimate.shape, np.nan),
            estimate - upper_t * se,
            estimate - lower_t * se,
            p_value,
        )

    def test_coefficients(self, columns: Sequence[int]) -> JointTest:
        working = self.working
        influence = working.influence[:, columns]
        estimate = (working.estimate / working.units)[:, columns]
        scores = working.sum_products(influence, working.residuals[:, None])[:, :, 0]
        statistic = compute_wald_statistic(estimate, scores @ scores.mT)
        statistic[self.is_unbounded[:, columns].any(axis=1)] = np.nan
        shift = np.linalg.solve(influence @ influence.mT, estimate[:, :, None])
        null_residuals = working.residuals[:, None] + shift.mT @ influence
        null_scores = working.sum_products(influence, null_residuals)[:, :, 0]
        null_sums = self._sum_projections(null_residuals)[:, 0]
        loadings = self._sum_projections(influence)
        p_value = np.full(len(estimate), np.nan)
        for index in np.flatnonzero(np.isfinite(statistic)).tolist():
            replicates = []
            for weights in self._generate_weights(index):
                refitted = (weights @ null_sums[index].T) @ loadings[index % len(loadings)]
                scores = weights[:, None] * null_scores[index] - refitted.swapaxes(0, 1)
                replicates.append(
                    compute_wald_statistic(weights @ null_scores[index].T, scores @ scores.mT)
                )
            ratios = np.nan_to_num(np.concatenate(replicates) / statistic[index], nan=np.inf)
            count = ((ratios > 1 + TIE_TOLERANCE) * 0.5 + (ratios > 1 - TIE_TOLERANCE) * 0.5).sum()
            is_sampled = not self.is_exhaustive
            p_value[index] = (count + is_sampled) / (len(ratios) + is_sampled)
        return np.nan, statistic, p_value

    def _sum_projections(self, rows: Array) -> Array:
        """Return each cluster's products of `rows` with the basis, (d, rows, k, cluster_count)."""
        return self.working.sum_products(rows, self.working.basis.vectors)

    def _generate_weights(self, dataset_index: int) -> Iterator[Array]:
        """Yield the same weights on each call, in chunks of shape (draw_count, cluster_count)."""
        count = self.working.cluster_count
        if self.is_exhaustive:
            yield 1.0 - 2 * (np.arange(1 << (count - 1))[:, None] >> np.arange(count) & 1)
            return
        rng = np.random.default_rng([self.seed, dataset_index])
        if count < MIN_RADEMACHER_CLUSTERS:
            yield rng.choice(WEBB_WEIGHTS, (self.draws, count))
            return
        chunk_size = max(MAX_CHUNK_SIZE // count, 16)
        for start in range(0, self.draws, chunk_size):
            size = min(chunk_size, self.draws - start) * count
            bits = np.unpackbits(np.frombuffer(rng.bytes(-(-size // 8)), np.uint8), count=size)
            yield (1 - 2 * bits.view(np.int8)).astype(np.float64).reshape(-1, count)

    def _compute_polynomials(self, dataset_index: int, scores: Array, sums: Array) -> Array:
        """Return each draw's statistic as polynomials in the observed t, with shape (5, draws).

        The null residuals are linear in t. `scores`, (2, cluster_count), and `sums`,
        (2, k, cluster_count), hold the constant and the slope of their products with the influence
        and the basis. The numerator has 2 coefficients, and the squared denominator has 3.
        """
        loadings = sums[1]
        k, count = loadings.shape
        rows = np.concatenate(
            [scores, sums.reshape(-1, count), (scores[:, None] * loadings).reshape(-1, count)]
        )
        totals = np.hstack([rows @ weights.T for weights in self._generate_weights(dataset_index)])
        refitted, weighted = totals[2:].reshape(2, 2, k, -1)
        products = np.einsum(
            "akb,ckb->acb", refitted, loadings @ loadings.T @ refitted - 2 * weighted
        )
        numerator = totals[:2]
        if count < MIN_RADEMACHER_CLUSTERS:
            (weights,) = self._generate_weights(dataset_index)
            squares = np.square(weights.T)
            norms = scores[1] @ squares  # The statistic does not depend on the weights' scale.
            products = (products + scores[:, None] * scores @ squares) / norms
            numerator = numerator / np.sqrt(norms)
        else:
            products += (scores @ scores.T)[:, :, None]
        return np.array(
            [*numerator, products[0, 0], products[0, 1] + products[1, 0], products[1, 1]]
        )


def infer_wild_bootstrap(
    model: Model, dataset: Dataset, fit: Fit, rng: np.random.Generator, draws: int = DEFAULT_DRAWS
) -> WildBootstrapInference:
    """Flip the signs of rows, or of whole clusters. Outside least squares, flip the scores."""
    working = WorkingModel.from_fit(model, dataset, fit)
    return WildBootstrapInference(working, draws, int(rng.integers(1 << 62)))


@kernel
def _compute_p_value(polynomials: Array, t: float, is_sampled: bool) -> float:
    """Return the fraction of draws whose statistic exceeds |`t`|, counting a tie as one half."""
    count = 0
    for b in range(polynomials.shape[1]):
        numerator = (polynomials[0, b] + t * polynomials[1, b]) ** 2
        bound = t * t * (polynomials[2, b] + t * (polynomials[3, b] + t * polynomials[4, b]))
        # Equal weights reproduce the data, where rounding error in `bound` grows with t^4.
        is_data = abs(polynomials[1, b]) > 1 - TIE_TOLERANCE
        count += 1 if is_data else 2 * (numerator >= bound)
    return (count / 2 + is_sampled) / (polynomials.shape[1] + is_sampled)


@kernel
def _invert_test(
    polynomials: Array, t: float, alpha: float, is_sampled: bool
) -> tuple[float, float, float]:
    """Return the positive and negative critical values at `alpha`, and the p-value of `t`."""
    p_value = _compute_p_value(polynomials, t, is_sampled)
    limits = np.empty(2)
    for side in range(2):
        sign = 1 - 2 * side
        accepted = 0.0
        rejected = np.pi / 2
        # The p-value need not be monotone, so start from `t` for the interval to agree with it.
        if sign * t > 0 and p_value > alpha:
            accepted = np.arctan(abs(t))
        elif sign * t > 0:
            rejected = np.arctan(abs(t))
        for _ in range(BISECTION_STEPS):
            middle = (accepted + rejected) / 2
            if _compute_p_value(polynomials, sign * np.tan(middle), is_sampled) > alpha:
                accepted = middle
            else:
                rejected = middle
        limits[side] = sign * (np.inf if rejected == np.pi / 2 else np.tan(accepted))
    return limits[0], limits[1], p_value
