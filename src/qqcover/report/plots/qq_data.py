"""The data of a Q-Q plot, independent of its rendering."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from qqcover.envelope.limits import Limits
from qqcover.numerics.kernel import Array, Integers


def find_outside_indices(values: Array, lower: Array, upper: Array) -> Integers:
    """Return the indices of `values` outside [lower, upper], in descending order of excess."""
    excess = np.maximum(lower - values, values - upper)
    indices = np.flatnonzero(excess > 0)
    return indices[np.argsort(-excess[indices], kind="stable")]


@dataclass(frozen=True)
class QQPlotData:
    """The points, band limits (each of shape (n,)), line and labels of a Q-Q plot."""

    theoretical: Array
    observed: Array
    lower: Array
    upper: Array
    intercept: float
    slope: float
    get_row_name: Callable[[int], str]  # takes a zero-based rank
    title: str
    band_name: str
    line_name: str
    x_name: str
    y_name: str
    censoring: np.ndarray | None = None  # (n,): -1 if left-censored, 1 if right-censored, else 0

    def select_ranks(self, ranks: Integers) -> QQPlotData:
        """Return a copy with only the points at `ranks`."""
        return replace(
            self,
            theoretical=self.theoretical[ranks],
            observed=self.observed[ranks],
            lower=self.lower[ranks],
            upper=self.upper[ranks],
            get_row_name=lambda rank: self.get_row_name(ranks[rank]),
            censoring=None if self.censoring is None else self.censoring[ranks],
        )

    @property
    def outside(self) -> np.ndarray:
        return Limits(self.lower, self.upper).is_outside(self.observed)

    @property
    def outside_indices(self) -> Integers:
        return find_outside_indices(self.observed, self.lower, self.upper)

    @property
    def line(self) -> Array:
        return self.intercept + self.slope * self.theoretical
