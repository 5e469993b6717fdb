"""The parametric bootstrap of the usual t and Wald statistics, for any model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from qqcover.dataset import Dataset
from qqcover.inference.intervals.results import (
    CoefficientInference,
    CoefficientIntervals,
    JointTest,
)
from qqcover.inference.intervals.wald import compute_wald_statistic, select_block
from qqcover.models.model import Fit, Model
from qqcover.numerics.kernel import Array

DEFAULT_DRAWS = 1999
MAX_CHUNK_SIZE = 1 << 21  # the number of simulated values that are held at once


@dataclass(frozen=True)
class ParametricBootstrapInference(CoefficientInference):
    """Every dataset has its own `draws` simulations, which are the same for intervals and tests."""

    model: Model
    dataset: Dataset
    fit: Fit
    draws: int
    seed: int
    name: str = "parametric_bootstrap"

    def compute_intervals(self, level: float) -> CoefficientIntervals:
        estimate = self.fit.coefficients
        se = self.model.compute_standard_errors(self.dataset, self.fit)
        critical, p_value = np.full((2, *estimate.shape), np.nan)
        for index in np.flatnonzero(np.isfinite(estimate).all(axis=1)).tolist():
            replicates = np.concatenate(
                [
                    np.abs(errors) / np.sqrt(covariance.diagonal(axis1=1, axis2=2))
                    for errors, covariance in self._generate_refits(index)
                ]
            )
            for j, t in enumerate(np.abs(estimate[index] / se[index])):
                ordered = self._sort_usable(replicates[:, j])
                if len(ordered):
                    rank = int((1 - level) * (len(ordered) + 1) + 1e-9)
                    critical[index, j] = ordered[-rank] if rank else np.inf
                    p_value[index, j] = _compute_p_value(ordered, t)
        margin = critical * se
        return CoefficientIntervals(
            estimate, se, np.full(se.shape, np.nan), estimate - margin, estimate + margin, p_value
        )

    def test_coefficients(self, columns: Sequence[int]) -> JointTest:
        def compute_statistic(errors: Array, covariance: Array) -> Array:
            return compute_wald_statistic(errors[:, columns], select_block(covariance, columns))

        statistic = compute_statistic(
            self.fit.coefficients, self.model.compute_covariance(self.dataset, self.fit)
        )
        p_value = np.full(len(statistic), np.nan)
        for index in np.flatnonzero(np.isfinite(statistic)).tolist():
            replicates = [compute_statistic(*refit) for refit in self._generate_refits(index)]
            if len(ordered := self._sort_usable(np.concatenate(replicates))):
                p_value[index] = _compute_p_value(ordered, statistic[index])
        return np.nan, statistic, p_value

    def _generate_refits(self, index: int) -> Iterator[tuple[Array, Array]]:
        """Yield the estimation errors and covariances of simulations of the dataset at `index`."""
        model = self.model
        design = self.dataset.design.select_dataset(index)
        censoring = None if self.dataset.censoring is None else self.dataset.censoring[[index]]
        observed = Dataset(design, self.dataset.response[[index]], censoring)
        source = model.get_bias_corrected_fit(observed, self.fit.select_datasets([index]))
        rng = np.random.default_rng([self.seed, index])
        chunk_size = max(MAX_CHUNK_SIZE // (design.n * design.k), 1)
        for start in range(0, self.draws, chunk_size):
            size = min(chunk_size, self.draws - start)
            simulated = model.simulate_datasets(observed, source, rng, size)
            refit = model.fit(simulated, source)
            yield (
                refit.coefficients - source.coefficients,
                model.compute_covariance(simulated, refit),
            )

    def _sort_usable(self, replicates: Array) -> Array:
        """Return the `replicates` of successful refits in order, or none if most refits failed."""
        usable = np.sort(replicates[~np.isnan(replicates)])
        return usable if 2 * len(usable) >= self.draws else usable[:0]


def infer_parametric_bootstrap(
    model: Model, dataset: Dataset, fit: Fit, rng: np.random.Generator, draws: int = DEFAULT_DRAWS
) -> ParametricBootstrapInference:
    """Refer the usual statistics to their distribution in `draws` refitted simulations."""
    return ParametricBootstrapInference(model, dataset, fit, draws, int(rng.integers(1 << 62)))


def _compute_p_value(ordered: Array, statistic: float) -> float:
    """Return the Monte Carlo p-value of `statistic` among the sorted replicates `ordered`."""
    return float(1 - np.searchsorted(ordered, statistic) / (len(ordered) + 1))
