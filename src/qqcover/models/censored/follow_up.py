"""The censoring times of simulated lifetimes, conditional on the observed ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from qqcover.numerics.kernel import Array


@dataclass(frozen=True)
class FollowUp:
    """The Kaplan-Meier estimate of the censoring distribution, for the conditional bootstrap.

    A censored row keeps its time. Any other draws one from the estimate, given that it was not
    censored before its event (Davison and Hinkley 1997, section 3.5).

    Attributes
    ----------
    times : ndarray of shape (n,)
    is_event : ndarray of shape (n,)
    censoring_times : ndarray of shape (m + 1,)
        The distinct censored times in ascending order, and then infinity.
    cumulative : ndarray of shape (m,)
        The estimated probability of being censored at or before each finite censoring time.
    """

    times: Array
    is_event: NDArray[np.bool_]
    censoring_times: Array
    cumulative: Array

    @classmethod
    def estimate(cls, times: Array, is_event: NDArray[np.bool_]) -> Self:
        """Estimate the censoring distribution. At equal `times`, events precede censorings."""
        censoring_times, counts = np.unique(times[~is_event], return_counts=True)
        later_counts = len(times) - np.sort(times).searchsorted(censoring_times, side="right")
        cumulative = 1 - np.cumprod(later_counts / (later_counts + counts))
        return cls(times, is_event, np.append(censoring_times, np.inf), cumulative)

    def draw_censoring_times(self, rng: np.random.Generator, draws: int) -> Array:
        """Return each row's censoring time in `draws` simulations, with shape (draws, n)."""
        first_indices = self.censoring_times.searchsorted(self.times[self.is_event])
        earlier = np.append(0.0, self.cumulative)[first_indices]
        probabilities = earlier + (1 - earlier) * rng.random((draws, len(earlier)))
        times = np.tile(self.times, (draws, 1))
        times[:, self.is_event] = self.compute_quantiles(probabilities)
        return times

    def compute_quantiles(self, probabilities: Array) -> Array:
        """Return the censoring times at `probabilities`, which are infinite beyond the estimate."""
        return self.censoring_times[self.cumulative.searchsorted(probabilities, side="right")]
