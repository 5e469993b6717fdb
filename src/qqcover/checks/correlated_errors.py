"""Correlation within clusters and along time, estimated from residuals and added to simulations.

A Gaussian copula keeps each row's distribution, so this serves any model. Its latent variable is
the sum of a cluster's effect, an autoregression within each cluster, and noise between the rows at
one time. Its parameters make the residuals of refitted simulations match the observed ones.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.signal import lfilter
from scipy.special import ndtr

from qqcover.dataset import Dataset, Design
from qqcover.models.model import Fit, Model
from qqcover.models.series import select_series_groups
from qqcover.numerics.kernel import Array, Integers

MAX_ORDER = 3  # of the autoregression
MAX_CORRELATION = 0.98
MAX_GAP = 30  # in median gaps; a longer one is shortened to this
CALIBRATION_STEP_COUNT = 6
MAX_POOL_SIZE, MIN_POOL_SIZE = 1024, 64  # independent simulations, which give the rows' quantiles
MAX_POOL_VALUES = 1 << 22
CALIBRATION_VALUE_COUNT = 50_000  # rows times simulations in each step of the calibration

type Simulator = Callable[[np.random.Generator, int], Array]  # returns (draws, n)


@dataclass(frozen=True)
class RowLayout:
    """Each row's cluster, and its position on a regular grid of times within that cluster."""

    clusters: Integers  # (n,), all 0 for a single series
    positions: Integers  # (n,), increasing through the clusters, with MAX_ORDER unused between them
    has_time: bool

    @classmethod
    def from_design(cls, design: Design) -> Self:
        """Return the layout of `design`. Without `time`, each row has a position of its own."""
        clusters = np.zeros(design.n, int) if design.cluster is None else design.cluster.codes
        time = np.arange(design.n, dtype=float) if design.time is None else design.time
        if design.cluster is None and (series := select_series_groups(design, time)):
            clusters = series[1]
        order = np.lexsort([time, clusters])
        gaps, is_new = np.diff(time[order]), np.diff(clusters[order]) > 0
        within = gaps[~is_new & (gaps > 0)]
        steps = np.rint(gaps / (np.median(within) if len(within) else 1)).clip(gaps > 0, MAX_GAP)
        positions = np.zeros(design.n, int)
        positions[order[1:]] = np.where(is_new, MAX_ORDER + 1, steps).cumsum()
        return cls(clusters, positions, design.time is not None)

    def compute_moments(self, residuals: Array) -> Array:
        """Return the correlation in a cluster, then that left at a lag of 0 to MAX_ORDER.

        They are pooled over the datasets of `residuals`, (dataset_count, n). NaN means no pairs.
        """
        residuals = residuals[np.isfinite(residuals).all(axis=1)]
        residuals = residuals / np.sqrt(np.mean(residuals**2, axis=1, keepdims=True))
        moments = np.full(MAX_ORDER + 2, np.nan)
        if self.clusters.any():
            moments[0] = _average_products(residuals, self.clusters, 0)
            means = _sum_by_code(residuals, self.clusters) / np.bincount(self.clusters)
            residuals = residuals - means[:, self.clusters]
        if self.has_time:
            products = [
                _average_products(residuals, self.positions, lag) for lag in range(MAX_ORDER + 1)
            ]
            moments[1:] = np.array(products) / np.mean(residuals**2)
        return moments


@dataclass(frozen=True)
class ErrorCorrelation:
    """The parameters of the latent variable."""

    cluster_fraction: float  # of its variance
    serial_fraction: float  # of the remaining variance; the rest is noise
    partial_correlations: tuple[float, ...]  # of the autoregression, from lag 1

    @classmethod
    @np.errstate(all="ignore")  # A moment with no pairs is NaN.
    def from_fit(
        cls,
        model: Model,
        dataset: Dataset,
        fit: Fit,
        simulate: Simulator,
        rng: np.random.Generator,
    ) -> ErrorCorrelation:
        """Estimate the correlation in the `fit` of `dataset`, along its `cluster` and `time`.

        `simulate` draws responses with independent rows.
        """
        layout = RowLayout.from_design(dataset.design)
        observed = layout.compute_moments(model.compute_scores(dataset, fit))
        partial = _convert_moments(observed)[2]
        # The order minimizes BIC.
        gains = -dataset.design.n * np.log1p(-(partial**2)) - np.log(dataset.design.n)
        order = int(gains.cumsum().argmax()) + 1

        def create_correlation(moments: Array) -> ErrorCorrelation:
            cluster_fraction, serial_fraction, partial = _convert_moments(moments)
            return cls(cluster_fraction, serial_fraction, tuple(partial[:order].tolist()))

        quantiles = simulate_quantiles(simulate, dataset.design.n, rng)
        draws = max(CALIBRATION_VALUE_COUNT // dataset.design.n, 20)
        moments = observed.copy()
        for _ in range(CALIBRATION_STEP_COUNT):
            responses = create_correlation(moments).simulate(layout, quantiles, rng, draws)
            simulated = dataset.with_response(responses)
            scores = model.compute_scores(simulated, model.fit(simulated, fit))
            moments += np.nan_to_num(observed - layout.compute_moments(scores))
        return create_correlation(moments)

    def simulate(
        self, layout: RowLayout, quantiles: Array, rng: np.random.Generator, draws: int
    ) -> Array:
        """Return correlated responses, (draws, n), from the rows' `simulate_quantiles`."""
        pool_size, n = quantiles.shape
        latent = np.sqrt(1 - self.serial_fraction) * rng.standard_normal((draws, n))
        if self.serial_fraction:
            latent += np.sqrt(self.serial_fraction) * self._draw_series(layout, rng, draws)
        effects = rng.standard_normal((draws, layout.clusters.max() + 1))
        latent *= np.sqrt(1 - self.cluster_fraction)
        latent += np.sqrt(self.cluster_fraction) * effects[:, layout.clusters]
        ranks = np.minimum(ndtr(latent) * pool_size, pool_size - 1).astype(int)
        return np.ascontiguousarray(quantiles[ranks, np.arange(n)])

    def _draw_series(self, layout: RowLayout, rng: np.random.Generator, draws: int) -> Array:
        """Return each cluster's stationary autoregression at its rows, (draws, n)."""
        starts = np.full(layout.clusters.max() + 1, layout.positions.max())
        np.minimum.at(starts, layout.clusters, layout.positions)
        values = rng.standard_normal((draws, layout.positions.max() + MAX_ORDER + 1))
        coefficients, variance = np.empty(0), 1.0
        # The first values of a series get the innovations that make the filter start stationary.
        initial = np.zeros((draws, len(starts), 0))
        for lag, partial in enumerate(self.partial_correlations):
            value = initial @ coefficients[::-1] + np.sqrt(variance) * values[:, starts + lag]
            initial = np.dstack([initial, value])
            coefficients = np.append(coefficients - partial * coefficients[::-1], partial)
            variance *= 1 - partial**2
        values *= np.sqrt(variance)
        polynomial = np.append(1, -coefficients)
        values[:, starts[:, None] + np.arange(len(coefficients))] = lfilter(polynomial, 1, initial)
        series = [lfilter([1], polynomial, part) for part in np.split(values, starts[1:], axis=1)]
        return np.hstack(series)[:, layout.positions]


def has_unmodeled_correlation(model: Model, design: Design) -> bool:
    """Return whether `design` has a `cluster` or a `time`, and `model` has independent rows."""
    is_independent = not (design.random_terms or model.has_serial_errors)
    return is_independent and (design.cluster is not None or design.time is not None)


def simulate_quantiles(simulate: Simulator, n: int, rng: np.random.Generator) -> Array:
    """Return the sorted responses of each of the `n` rows of `simulate`, (pool_size, n)."""
    pool_size = int(np.clip(MAX_POOL_VALUES // n, MIN_POOL_SIZE, MAX_POOL_SIZE))
    return np.sort(simulate(rng, pool_size), axis=0)


def _convert_moments(moments: Array) -> tuple[float, float, Array]:
    """Return the nearest valid fields of `ErrorCorrelation`, by Durbin and Levinson's recursion."""
    cluster_fraction = float(np.nan_to_num(moments[0]).clip(0, MAX_CORRELATION))
    correlations = np.nan_to_num(moments[2:])
    serial_fraction = float(correlations.any())
    if not np.isnan(moments[1]):  # Times repeat.
        serial_fraction = float(np.clip(max(moments[1], abs(correlations[0])), 1e-3, 1))
        correlations /= serial_fraction
    coefficients, variance, partials = np.empty(0), 1.0, []
    for lag, correlation in enumerate(correlations):
        partial = (correlation - coefficients @ correlations[:lag][::-1]) / variance
        partial = np.clip(partial, -MAX_CORRELATION, MAX_CORRELATION)
        partials.append(0.0 if np.isnan(moments[2 + lag]) else partial)
        coefficients = np.append(coefficients - partial * coefficients[::-1], partial)
        variance *= 1 - partial**2
    return cluster_fraction, serial_fraction, np.array(partials)


def _sum_by_code(values: Array, codes: Integers) -> Array:
    """Return the sums of each row of `values`, (dataset_count, n), for each of `codes`."""
    return np.array([np.bincount(codes, row) for row in values]).reshape(-1, codes.max() + 1)


def _average_products(values: Array, codes: Integers, lag: int) -> float:
    """Return the mean product of `values` at two rows whose `codes` differ by `lag`."""
    sums, counts = _sum_by_code(values, codes), np.bincount(codes)
    if lag:
        total, pair_count = (sums[:, lag:] * sums[:, :-lag]).sum(), counts[lag:] @ counts[:-lag]
    else:
        total, pair_count = (sums**2).sum() - (values**2).sum(), counts @ (counts - 1)
    return float(total / (pair_count * len(values))) if pair_count else np.nan
