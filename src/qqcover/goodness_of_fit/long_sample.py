"""A long sample is tested at a few hundred of its ranks, and only those are simulated.

The line and the estimates read no other ranks, in the data or in a simulation, so the test is as
exact as for a short sample, and its cost does not grow with n.
"""

import numpy as np
from numpy.typing import NDArray

from qqcover.distributions.sampling import create_inverse_cdf
from qqcover.distributions.shapes import select_spaced_ranks
from qqcover.models.observation import ObservationProcess
from qqcover.models.sample import SampleModel
from qqcover.numerics.kernel import Array, Integers

MAX_FULL_SAMPLE_SIZE = 10_000  # Up to this n, every rank is tested.
TAIL_RANK_COUNT = 120
EVEN_RANK_COUNT = 250  # The order statistics between two of these are highly correlated.


def select_tested_ranks(n: int) -> Integers:
    """Return the zero-based ranks to test among `n`: geometric in the tails, and even between."""
    depths = np.geomspace(1, n / 2, TAIL_RANK_COUNT).round().astype(np.int64) - 1
    even = np.linspace(0, n - 1, EVEN_RANK_COUNT).round().astype(np.int64)
    return np.unique(np.concatenate([depths, n - 1 - depths, even, select_spaced_ranks(n)]))


def simulate_order_statistics(
    model: SampleModel,
    ranks: Integers,
    process: ObservationProcess,
    rng: np.random.Generator,
    draws: int,
) -> Array:
    """Return the values that `process` records at `ranks`, with shape (draws, len(ranks)).

    The spacings of uniform order statistics are gamma variables, scaled to sum to 1.
    """
    rank_spacings = np.diff(ranks, prepend=-1, append=ranks[-1] + 1)
    sums = rng.standard_gamma(rank_spacings, (draws, len(rank_spacings))).cumsum(axis=1)
    probabilities = sums[:, :-1] / sums[:, -1:] * (1 - 2.0**-52)
    if invert_in_place := create_inverse_cdf(model.distribution):
        standard = probabilities.copy()
        invert_in_place(standard.ravel())
    else:
        standard = model.distribution.ppf(probabilities)
    y = model.transform_standard_values(standard)
    return process.record_order_statistics(model, ranks, probabilities, y, rng)


def interpolate_limits(
    x: Array, z: Array, ranks: Integers, lower: Array, upper: Array
) -> tuple[Array, Array]:
    """Interpolate `lower` and `upper` from `ranks` to all the sorted values `x`, linearly in `z`.

    An untested point is outside only if an adjacent tested point is.
    """
    repeat_counts = np.diff(ranks, append=len(x))

    def mark_adjacent(is_outside: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return (is_outside | np.append(is_outside[1:], False)).repeat(repeat_counts)

    full_lower = np.interp(z, z[ranks], lower)
    full_upper = np.interp(z, z[ranks], upper)
    full_lower[ranks] = lower  # Interpolation is inexact where quantiles tie.
    full_upper[ranks] = upper
    np.minimum(full_lower, x, out=full_lower, where=~mark_adjacent(x[ranks] < lower))
    np.maximum(full_upper, x, out=full_upper, where=~mark_adjacent(x[ranks] > upper))
    return full_lower, full_upper
