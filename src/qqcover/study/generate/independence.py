"""Reject a user distribution whose datasets would repeat from one block to the next."""

import numpy as np

from qqcover.errors import InputError
from qqcover.numerics.kernel import Array, Sampler
from qqcover.numerics.seeds import create_rng

MAX_PROBE_COUNT = 512
MIN_PROBE_COUNT = 128
PROBE_VALUE_COUNT = 1 << 18
# By Hoeffding's bound, a sound function goes past this with a chance below exp(-18).
MAX_Z_SCORE = 6


def validate_rng_use(name: str, draw: Sampler, n: int) -> None:
    """Raise InputError if the results of `draw` under two different seeds are correlated."""
    size = min(max(PROBE_VALUE_COUNT // n // 2 * 2, MIN_PROBE_COUNT), MAX_PROBE_COUNT), n
    one, other = (draw(create_rng("independence", which), size)[:, :1000] for which in (0, 1))
    a = _compute_mid_ranks(one)
    b = _compute_mid_ranks(other)
    # The second pair finds a shared scale, as when a seeded generator picks out the outliers.
    if (
        max(_compute_agreement_z_score(a, b), _compute_agreement_z_score(np.abs(a), np.abs(b)))
        > MAX_Z_SCORE
    ):
        raise InputError(
            f"{name} repeats its random values whatever its `rng`, so most datasets would be "
            "copies. Take all randomness from `rng`, and set no seed in the function."
        )


def _compute_mid_ranks(x: Array) -> Array:
    """Return the mid-ranks of all entries of `x`, scaled to (-1, 1), in the shape of `x`."""
    _, which, counts = np.unique(x, return_inverse=True, return_counts=True)
    return ((2 * counts.cumsum() - counts) / x.size - 1)[which].reshape(x.shape)


def _compute_agreement_z_score(a: Array, b: Array) -> float:
    """Return a z-score for the correlation of `a` and `b`. Differencing removes fixed patterns."""
    terms = ((a[::2] - a[1::2]) * (b[::2] - b[1::2])).sum(axis=1)
    return float(terms.sum() / (np.sqrt(terms @ terms) or 1))
