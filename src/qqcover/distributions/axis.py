"""The horizontal axis of a Q-Q plot: a distribution's quantiles at the plotting positions."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from qqcover.distributions.families import Distribution
from qqcover.errors import InputError
from qqcover.numerics.kernel import Array, Integers

MAX_CACHED_QUANTILE_COUNT = 1 << 24  # the total over the cached axes of estimated shapes
# The line for a subset of the ranks; it weights each rank by the probability that it represents.
RANK_SUBSET_LINE = "trimmed"
# The fraction trimmed at each end suffices for heavy tails, and costs a normal mean 2% efficiency.
TRIM_FRACTION = 0.04
# The standard error of an estimated line's intercept, in interquartile ranges over sqrt(n). It was
# tuned for the type I error rate.
LINE_ERROR = 0.25
# The same for a fixed location, near which quantiles can be equal in floating point.
MIN_LINE_ERROR = 1e-9


def r_positions(n: int) -> Array:
    """Return `n` plotting positions: those of R's `ppoints`."""
    a = 3 / 8 if n <= 10 else 1 / 2
    return (np.arange(1, n + 1) - a) / (n + 1 - 2 * a)


def scipy_positions(n: int) -> Array:
    """Return `n` plotting positions: Filliben's medians, as in SciPy's `probplot`."""
    positions = (np.arange(1, n + 1) - 0.3175) / (n + 0.365)
    positions[[0, -1]] = 1 - 0.5 ** (1 / n), 0.5 ** (1 / n)
    return positions


def statsmodels_positions(n: int) -> Array:
    """Return `n` plotting positions: i / (n + 1), as in statsmodels."""
    return np.arange(1, n + 1) / (n + 1)


def compute_trimmed_weights(positions: Array) -> tuple[Array, Array]:
    """Return the weights at `positions` of a trimmed mean and a trimmed Gini mean difference."""
    edges = np.concatenate([[0], (positions[1:] + positions[:-1]) / 2, [1]])
    weights = np.diff(edges.clip(TRIM_FRACTION, 1 - TRIM_FRACTION)) / (1 - 2 * TRIM_FRACTION)
    return weights, weights * (positions - weights @ positions)


@dataclass(frozen=True, eq=False)
class ReferenceQuantiles:
    """The quantiles of a standard distribution at the plotting `positions`, of shape (n,)."""

    law: Distribution
    positions: Array
    known: tuple[float, float] | None = None  # the location and scale, if the model fixes them
    estimates: dict[str, float] = field(default_factory=dict)  # the estimated shape parameters
    name: str = "Theoretical"  # as in "Normal quantiles"
    # The location and the scale that a sample's reference fixes, which every band respects.
    fixed_location_scale: tuple[float | None, float | None] = None, None

    @property
    def n(self) -> int:
        return len(self.positions)

    @cached_property
    def quantiles(self) -> Array:
        return self._ppf(self.positions)

    @cached_property
    def quartiles(self) -> Array:
        return self._ppf(np.array([0.25, 0.5, 0.75]))

    @cached_property
    def moments(self) -> tuple[float, float]:
        try:
            return float(self.law.mean()), float(self.law.std())
        except (ArithmeticError, RuntimeError, ValueError) as error:
            raise InputError(f"SciPy cannot find this reference's mean and sd: {error}") from None

    @cached_property
    def trimmed_weights(self) -> tuple[Array, Array]:
        return compute_trimmed_weights(self.positions)

    @cached_property
    def standard_errors(self) -> Array:
        """The asymptotic standard error of each order statistic, sqrt(P (1 - P) / n) / f(z)."""
        p = self.positions
        with np.errstate(divide="ignore"):
            return np.sqrt(p * (1 - p) / self.n) / self.law.pdf(self.quantiles)

    @cached_property
    def order_statistic_sds(self) -> Array:
        """Each order statistic's sd, with a rough allowance for the error of a free location."""
        p = self.positions
        (lower, _, upper) = self.quartiles
        # Finite differences replace 1 / f(z), which may be infinite and overstates the ends.
        sds = np.gradient(self.quantiles, p) * np.sqrt(p * (1 - p))
        allowance = LINE_ERROR if self.fixed_location_scale[0] is None else MIN_LINE_ERROR
        return np.hypot(sds, allowance * (upper - lower)) / np.sqrt(self.n)

    def _ppf(self, p: Array) -> Array:
        with np.errstate(over="ignore"):  # SciPy can overflow at extreme shapes.
            return self.law.ppf(p)


class SortedResidualGroup(NamedTuple):
    """The sorted residuals of those datasets in a batch that share an axis."""

    datasets: slice | Integers
    values: Array
    axis: ReferenceQuantiles


class Plot(NamedTuple):
    """One dataset's points, line and band."""

    axis: ReferenceQuantiles
    intercept: float
    slope: float
    observed: Array
    lower: Array
    upper: Array


@dataclass(frozen=True, eq=False)
class AxisRule:
    """A rule that assigns an axis to each dataset; this base class assigns the same one to all."""

    reuses_axes: ClassVar[bool] = True  # whether datasets often share an axis

    fixed: ReferenceQuantiles | None  # None where the axis depends on estimates
    known: tuple[float, float] | None = None  # the location and scale of every axis
    is_fully_specified: bool = False  # whether the user fixed both location and scale
    normal: bool = False  # whether the errors should be normal
    is_partly_specified: bool = False  # the reference fixes just one of the location and the scale
    in_logs: bool = False  # the points are logarithms, so that the slope is a shape
    # The line that best estimates the fitted distribution, or None to choose by `has_sd`.
    preferred_line: str | None = None

    @classmethod
    def from_axis(cls, axis: ReferenceQuantiles, normal: bool = False) -> AxisRule:
        return cls(axis, axis.known, normal=normal)

    @property
    def has_sd(self) -> bool:
        return self.fixed is not None and bool(np.isfinite(self.fixed.moments[1]))

    @property
    def may_be_bounded(self) -> bool:
        """Whether an estimated line could leave a point outside the support."""
        bounded = self.fixed is not None and bool(np.isfinite(self.fixed.law.support()).any())
        return bounded and not self.known

    @property
    def fit_line(self) -> str:
        """The name of the line that estimates the fitted distribution's location and scale."""
        if self.known:
            return "known"
        return self.preferred_line or ("moments" if self.has_sd else "quartile")

    def select_ranks(self, ranks: Integers) -> AxisRule:
        """Return the rule for datasets that hold only the order statistics at `ranks`."""
        assert self.fixed
        axis = replace(self.fixed, positions=self.fixed.positions[ranks])
        return replace(self, fixed=axis, preferred_line=RANK_SUBSET_LINE)

    def group_by_axis(
        self,
        ordered: Array,
        parameters: Mapping[str, Array],
        origin: ReferenceQuantiles | None = None,
        only_near: bool = False,
    ) -> Iterator[SortedResidualGroup]:
        """Group the sorted residuals `ordered` by axis, given the `parameters` of their fits.

        For simulations, `origin` is the axis that they were drawn from. With `only_near`, those
        whose estimates are far from it are omitted.
        """
        assert self.fixed
        yield SortedResidualGroup(slice(None), ordered, self.fixed)


class EstimatedAxes(AxisRule):
    """An axis rule whose shape parameters are estimated from each dataset."""

    def __init__(
        self, positions: Array, known: tuple[float, float] | None = None, **traits: Any
    ) -> None:
        super().__init__(None, known, **traits)
        self.positions = positions
        self._get_cached_axis: Callable[[tuple[float, ...]], ReferenceQuantiles] = lru_cache(
            max(MAX_CACHED_QUANTILE_COUNT // len(positions), 8)
        )(self.axis)

    def estimate(self, ordered: Array, parameters: Mapping[str, Array], simulated: bool) -> Array:
        """Return the estimated shapes of `ordered`, with shape (dataset_count, shape_count)."""
        raise NotImplementedError

    def axis(self, shapes: tuple[float, ...]) -> ReferenceQuantiles:
        raise NotImplementedError

    def is_near(self, shapes: tuple[float, ...], origin: tuple[float, ...]) -> bool:
        raise NotImplementedError

    def group_by_axis(
        self,
        ordered: Array,
        parameters: Mapping[str, Array],
        origin: ReferenceQuantiles | None = None,
        only_near: bool = False,
    ) -> Iterator[SortedResidualGroup]:
        shapes = self.estimate(ordered, parameters, bool(origin))
        failed = np.isnan(ordered[:, 0]) & bool(origin)
        if origin and failed.any():
            yield SortedResidualGroup(
                np.flatnonzero(failed), np.asfortranarray(ordered[failed]), origin
            )
        distinct, axis_indices = np.unique(
            np.nan_to_num(shapes, nan=1.0), axis=0, return_inverse=True
        )
        for index, values in enumerate(map(tuple, distinct.tolist())):
            if origin and only_near and not self.is_near(values, tuple(origin.estimates.values())):
                continue
            datasets = np.flatnonzero((axis_indices.ravel() == index) & ~failed)
            axis = (self._get_cached_axis if origin or self.reuses_axes else self.axis)(values)
            yield SortedResidualGroup(datasets, np.asfortranarray(ordered[datasets]), axis)
