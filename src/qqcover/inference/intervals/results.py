"""The interface that every interval method implements, and its results."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from qqcover.numerics.kernel import Array


class CoefficientIntervals(NamedTuple):
    """Confidence intervals and tests of 0. Each array has shape (dataset_count, k).

    A failed fit is NaN throughout. A coefficient whose uncertainty the data cannot bound has an
    infinite `se`, infinite limits and a `p_value` of NaN. A bootstrap's `df` is NaN.
    """

    estimate: Array
    se: Array
    df: Array
    low: Array
    high: Array
    p_value: Array


class TermTests(NamedTuple):
    """Tests that all coefficients of a term are 0. Each array is (dataset_count, term_count).

    `statistic` is on the scale of F: Wald's chi-square divided by the coefficient count `df`.
    """

    df: Array
    denominator_df: Array
    statistic: Array
    p_value: Array


# (denominator_df, statistic, p_value), each broadcastable to (dataset_count,)
type JointTest = tuple[Array | float, Array, Array]


class CoefficientInference(ABC):
    """What one method infers about the coefficients of a batch of fits."""

    name: str  # the name of the method, as a table shows it

    @abstractmethod
    def compute_intervals(self, level: float) -> CoefficientIntervals:
        """Return each coefficient's confidence interval at `level`, and its test of 0."""

    @abstractmethod
    def test_coefficients(self, columns: Sequence[int]) -> JointTest:
        """Test that the coefficients at the indices `columns` are all 0."""
