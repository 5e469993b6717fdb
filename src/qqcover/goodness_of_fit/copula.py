"""Simulation of the dependence that an imported fit declares by its clustered or HAC covariance.

Each row keeps its distribution under the model. A Gaussian copula joins the rows, with an
exchangeable correlation within clusters and an AR(1) correlation along time.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr

from qqcover.dataset import Dataset
from qqcover.diagnostics.pairs import CellPairs, create_lag_pairs
from qqcover.models.observation import FittedBatch
from qqcover.numerics.autoregression import filter_autoregressive
from qqcover.numerics.kernel import Array, Integers
from qqcover.numerics.seeds import create_rng

MIN_POOL_SIZE = 64  # independent responses, whose order statistics stand for each row's quantiles
CALIBRATION_VALUE_COUNT = 50_000
MIN_CALIBRATION_COUNT, MAX_CALIBRATION_COUNT = 4, 100
BISECTION_COUNT = 7
MAX_CORRELATION = 0.999

type ResponseSampler = Callable[[np.random.Generator, int], Array]


@dataclass(frozen=True)
class GaussianCopula:
    """The correlation of latent normal variables, one for each row.

    Attributes
    ----------
    clusters : ndarray of shape (n,) or None
    lags : CellPairs or None
        The rows' times, within clusters, with the pairs at lag 1.
    cluster_correlation : float
        The fraction of variance that a cluster's rows share.
    tie_correlation : float
        The fraction of the remaining variance that follows the AR(1) process.
    lag_correlation : float
        The correlation of that process at lag 1.
    """

    clusters: Integers | None
    lags: CellPairs | None
    cluster_correlation: float = 0.0
    tie_correlation: float = 1.0
    lag_correlation: float = 0.0

    @classmethod
    def fit(cls, data: FittedBatch, simulate: ResponseSampler) -> Self:
        """Return the copula under which refits of `simulate` have the correlations of `data`.

        This is indirect inference, so it allows for the fit and for discrete responses.
        """
        design = data.design
        clusters = design.cluster.codes if design.cluster else None
        lags = None if design.time is None else create_lag_pairs(design.time, clusters, 1)
        copula = cls(clusters, lags)
        if lags and lags.tie_count:
            copula = copula._match_correlation("tie_correlation", 0, lags, 0, data, simulate)
        if lags and len(lags.distances):
            copula = copula._match_correlation("lag_correlation", -1, lags, 1, data, simulate)
        if clusters is not None:
            pairs = CellPairs.from_classes(clusters, [])
            copula = copula._match_correlation("cluster_correlation", 0, pairs, 0, data, simulate)
        return copula

    def simulate_responses(
        self, simulate: ResponseSampler, rng: np.random.Generator, draws: int
    ) -> Array:
        """Return `draws` dependent responses whose rows are distributed as those of `simulate`."""
        pool = np.sort(simulate(rng, max(draws, MIN_POOL_SIZE)), axis=0)
        latent = rng.standard_normal((draws, pool.shape[1]))
        if self.lags:
            correlations = np.zeros(self.lags.cells.max() + 1)
            correlations[self.lags.pairs[1]] = self.lag_correlation
            innovations = rng.standard_normal((draws, len(correlations)))
            series = filter_autoregressive(innovations, correlations)
            latent = _mix_normals(series[:, self.lags.cells], latent, self.tie_correlation)
        if self.clusters is not None:
            effects = rng.standard_normal((draws, self.clusters.max() + 1))
            latent = _mix_normals(effects[:, self.clusters], latent, self.cluster_correlation)
        ranks = np.minimum(ndtr(latent) * len(pool), len(pool) - 1).astype(np.int64)
        return np.ascontiguousarray(np.take_along_axis(pool, ranks, axis=0))

    def _match_correlation(
        self,
        parameter: str,
        lower: float,
        pairs: CellPairs,
        column: int,
        data: FittedBatch,
        simulate: ResponseSampler,
    ) -> Self:
        """Return a copy whose `parameter`, from `lower` to 1, reproduces a correlation of `data`.

        That is `column` of the correlations of `pairs`.
        """
        observed = pairs.compute_correlations(data)[0, column]
        draws = CALIBRATION_VALUE_COUNT // data.design.n
        draws = min(max(draws, MIN_CALIBRATION_COUNT), MAX_CALIBRATION_COUNT)
        upper = MAX_CORRELATION
        copula = self
        for _ in range(BISECTION_COUNT):
            middle = (lower + upper) / 2
            copula = replace(self, **{parameter: middle})  # type: ignore[arg-type]
            y = copula.simulate_responses(simulate, create_rng("copula"), draws)
            fit = data.model.fit(Dataset(data.design, y), data.fit)
            batch = FittedBatch(data.model, data.design, y, fit, residuals=y)
            correlations = pairs.compute_correlations(batch)[:, column]
            is_too_low = np.nansum(correlations - observed) < 0
            lower, upper = (middle, upper) if is_too_low else (lower, middle)
        return copula


def _mix_normals(shared: Array, own: Array, shared_fraction: float) -> Array:
    """Return the standard normal sum with `shared_fraction` of its variance from `shared`."""
    return np.sqrt(shared_fraction) * shared + np.sqrt(1 - shared_fraction) * own
