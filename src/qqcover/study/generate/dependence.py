"""Generate errors that are correlated along a time or in a plane."""

import math
from functools import cached_property

import numpy as np
lazy from scipy.spatial.distance import cdist

from qqcover.errors import InputError
from qqcover.numerics.autoregression import filter_autoregressive
from qqcover.numerics.kernel import Array
from qqcover.study.config.specs import DependenceSpec, DesignSpec, DistributionSpec
from qqcover.study.generate.distributions import Population

MAX_SPATIAL_ROWS = 4000  # Spatial errors are drawn through a dense Cholesky factor.


def create_position_columns(design: DesignSpec) -> dict[str, Array]:
    """Return each row's `time`, `east` and `north`, with shape (n,).

    Unless the design has a fixed column of that name, `time` numbers the rows from 1 within the
    first grouping, and `east` and `north` place the rows on a square grid with a spacing of 1.
    """
    groups = _get_series_codes(design)
    order = np.argsort(groups, kind="stable")
    time = np.empty(design.n)
    time[order] = 1 + np.arange(design.n) - np.searchsorted(groups[order], groups[order])
    north, east = np.divmod(np.arange(design.n, dtype=float), math.isqrt(design.n - 1) + 1)
    defaults = {"time": time, "east": east, "north": north}
    return defaults | {name: np.array(x.values) for name, x in design.columns if name in defaults}


class ErrorDependence:
    """The transformation of independent errors to those that `spec` describes for `design`.

    It keeps the mean and variance of `distribution`. A user's function is taken to have mean 0.
    """

    def __init__(
        self, spec: DependenceSpec, design: DesignSpec, distribution: DistributionSpec
    ) -> None:
        self.spec = spec
        self.mean = 0.0 if distribution.calls else np.nan_to_num(Population(distribution).mean)
        self.positions = create_position_columns(design)
        for name in sorted(self.positions.keys() & dict(design.covariates).keys()):
            raise InputError(
                f"dependent errors follow a fixed {name!r}, so rename the covariate {name!r}."
            )
        if spec.spatial_range and design.n > MAX_SPATIAL_ROWS:
            raise InputError(f"spatial_range takes an n of at most {MAX_SPATIAL_ROWS:,}.")
        groups = _get_series_codes(design)
        self.order = np.lexsort([self.positions["time"], groups])
        is_continued = np.append(False, np.diff(groups[self.order]) == 0)
        self.correlations = spec.autocorrelation * is_continued

    @cached_property
    def spatial_root(self) -> Array:
        """The Cholesky factor of the correlation exp(-distance / spatial_range), (n, n)."""
        points = np.column_stack([self.positions["east"], self.positions["north"]])
        correlations = np.exp(-cdist(points, points) / self.spec.spatial_range)
        # Rows at the same coordinates would make the matrix singular.
        return np.linalg.cholesky(correlations + 1e-9 * np.eye(len(points)))

    def correlate_errors(self, errors: Array, rng: np.random.Generator) -> Array:
        """Return the dependent version of `errors`, (dataset_count, n)."""
        spec = self.spec
        errors = errors - self.mean
        if spec.spatial_range:
            errors = errors @ self.spatial_root.T
        if spec.autocorrelation:
            ordered = np.ascontiguousarray(errors[:, self.order])
            errors[:, self.order] = filter_autoregressive(ordered, self.correlations)
        if spec.period:  # A random phase keeps the mean of every row at 0.
            cycles = self.positions["time"] / spec.period + rng.random((len(errors), 1))
            errors += spec.amplitude * np.sin(2 * np.pi * cycles)
        return errors + self.mean


def _get_series_codes(design: DesignSpec) -> np.ndarray:
    """Return each row's group in the first grouping of `design`, or zeros if it has none."""
    return np.array(design.random[0].codes) if design.random else np.zeros(design.n, np.int64)
