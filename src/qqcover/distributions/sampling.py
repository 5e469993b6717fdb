"""Fast samplers for any distribution, by inversion of uniform values."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray
lazy from scipy.stats import rv_continuous

from qqcover.distributions.families import Distribution, is_discrete
from qqcover.errors import InputError
from qqcover.numerics import cubics
from qqcover.numerics.kernel import Array, Integers, Sampler, kernel, summing_kernel
from qqcover.numerics.sorting import get_sort_memory_order, sort_rows
from qqcover.numerics.uniform import draw_exchangeable_uniform, draw_uniform

# A tail probability's exponent and first bits choose one cubic piece of the quantile function,
# so the pieces shrink toward either tail. The exact quantile function is used beyond them.
OCTAVE_COUNT = 22
PIECE_BITS = 5
PIECE_COUNT = OCTAVE_COUNT << PIECE_BITS
TOLERANCE = 1e-7  # a piece's maximum error, relative to the tail probability
NODES = (1 - np.cos(np.pi * (np.arange(4) + 0.5) / 4)) / 2  # Chebyshev nodes on (0, 1)
HALF_STEP = 2.0**-54  # moves a uniform value to the middle of its step, away from 0

BLOCK_SIZE = 256  # values processed together, which fit in the L1 cache
MAX_COUNTS = 1 << 18
GUIDE_SIZE = 1 << 14  # equal intervals of (0, 1), most of which lie within one count's probability

# Replaces a flat array of uniform values by quantiles, and returns whether all are finite.
Inverse = Callable[[Array], bool]


def create_sampler(distribution: Distribution, exchangeable: bool = False) -> Sampler:
    """Return a sampler of `distribution`. If `exchangeable`, values come in any order."""
    return _create_sampler(distribution, exchangeable, False)


def create_sorted_sampler(distribution: Distribution) -> Sampler:
    """Return a sampler of sorted datasets of `distribution`, at half the cost of sorting."""
    return _create_sampler(distribution, True, True)


def _create_sampler(distribution: Distribution, exchangeable: bool, ordered: bool) -> Sampler:
    if shift := is_discrete(distribution) and _get_location(distribution):
        # SciPy would round the shifted counts, and can miss them by a last digit in its cdf.
        unshifted = distribution.dist(
            *distribution.args[: distribution.dist.numargs], **distribution.kwds | {"loc": 0}
        )
        counts = _create_sampler(unshifted, exchangeable, ordered)
        return lambda rng, size: counts(rng, size) + shift
    invert = create_inverse_cdf(distribution)

    def draw(rng: np.random.Generator, size: tuple[int, int]) -> Array:
        if invert:
            x = (
                draw_exchangeable_uniform(rng, size, ordered)
                if exchangeable
                else draw_uniform(rng, size)
            )
            if invert(x.ravel("K")):  # quantiles keep the order of their probabilities
                return x
        else:
            x = _draw_by_scipy(distribution, rng, size)
        return sort_rows(x) if ordered else x

    return draw


def _get_location(distribution: Distribution) -> float:
    return next(
        iter(distribution.args[distribution.dist.numargs :]), distribution.kwds.get("loc", 0)
    )


@lru_cache(maxsize=256)
def create_inverse_cdf(distribution: Distribution) -> Inverse | None:
    with np.errstate(all="ignore"):
        return (
            _create_count_inverse(distribution)
            if is_discrete(distribution)
            else _create_continuous_inverse(distribution)
        )


def _draw_by_scipy(
    distribution: Distribution, rng: np.random.Generator, size: tuple[int, int]
) -> Array:
    try:
        return np.asarray(distribution.rvs(size=size, random_state=rng), float)
    except (ArithmeticError, RuntimeError, ValueError) as error:
        raise InputError(f"SciPy cannot draw from this distribution: {error}") from None


def create_mixture_sampler(components: Sequence[Sampler], weights: Sequence[float]) -> Sampler:
    edges = np.cumsum(weights)[:-1]

    def draw(rng: np.random.Generator, size: tuple[int, int]) -> Array:
        order = get_sort_memory_order(size[1])
        u = draw_uniform(rng, size).ravel(order)
        x = components[0](rng, size).ravel(order)
        for edge, component in zip(edges, components[1:], strict=True):
            _select_component(edge, u, x, component(rng, size).ravel(order))
        return x.reshape(size, order=order)

    return draw


@kernel
def _select_component(edge: float, u: Array, x: Array, other: Array) -> None:
    """Copy `other` into `x` where `u` >= `edge`, without the mispredicted branches of np.where."""
    for i in range(len(u)):
        current = x[i]
        replacement = other[i]
        x[i] = current if u[i] < edge else replacement


def _create_continuous_inverse(distribution: Distribution) -> Inverse | None:
    if _has_iterative_quantiles(distribution):
        return None
    piece = np.arange(PIECE_COUNT)
    width = 2.0 ** -(piece // (1 << PIECE_BITS) + 2 + PIECE_BITS)
    start = width * ((2 << PIECE_BITS) - 1 - piece % (1 << PIECE_BITS))
    p = start[:, None] + width[:, None] * np.append(NODES, 0.5)
    try:
        x = np.stack([distribution.ppf(p), distribution.isf(p)], axis=1)
    except ArithmeticError, RuntimeError, ValueError:  # SciPy can fail in the tails,
        return None
    if np.isnan(x[: 1 << PIECE_BITS]).any():  # or even near the median.
        return None
    middle = x[..., 4:]
    pieces = (x[..., :4] - middle) @ np.linalg.inv(np.vander(NODES, increasing=True)).T
    # The interpolation error is largest at the midpoint.
    error = np.abs(pieces @ 0.5 ** np.arange(4))
    max_error = TOLERANCE * (1 << PIECE_BITS) * np.abs(x[..., 3] - x[..., 0])
    pieces[..., :1] += middle
    pieces[~(error <= max_error + 1e-14 * np.abs(x[..., 4]))] = np.nan
    table = np.append(pieces, np.full(8, np.nan))
    return partial(_invert_continuous, distribution, table)


def _has_iterative_quantiles(distribution: Distribution) -> bool:
    """Return whether SciPy inverts `distribution` by a slow search, but samples it directly."""
    if not hasattr(distribution, "dist"):
        return False
    generator_type = type(distribution.dist)
    return (
        generator_type._ppf is rv_continuous._ppf and generator_type._rvs is not rv_continuous._rvs
    )


def _invert_continuous(distribution: Distribution, table: Array, values: Array) -> bool:
    buffer = np.empty(len(values), np.int64)
    miss_count = _interpolate_quantiles(
        values, table, buffer, np.zeros(BLOCK_SIZE, np.uint32), np.zeros(BLOCK_SIZE)
    )
    if not len(missed := buffer[:miss_count]):
        return True
    p = values[missed]
    values[missed] = np.where(
        p < 0.5, distribution.ppf(p + HALF_STEP), distribution.isf(1 - p - HALF_STEP)
    )
    return bool(np.isfinite(values[missed]).all())


@summing_kernel
def _interpolate_quantiles(
    u: Array, table: Array, missed: Integers, table_indices: NDArray[np.uint32], t: Array
) -> int:
    """Replace `u` by quantiles. List indices that `table` lacks in `missed`; return their count."""
    miss_count = 0
    for first in range(0, len(u), BLOCK_SIZE):
        block = u[first : first + BLOCK_SIZE]
        for i in range(len(block)):
            bits = np.float64(min(block[i], (1 - 2 * HALF_STEP) - block[i])).view(np.uint64)
            piece = np.uint64((1022 << PIECE_BITS) - 1) - (bits >> np.uint64(52 - PIECE_BITS))
            table_indices[i] = min(piece, np.uint64(PIECE_COUNT)) * np.uint64(8) + np.uint64(
                4 * (block[i] >= 0.5)
            )
            t[i] = np.int64(bits & np.uint64((1 << 52 - PIECE_BITS) - 1)) * 2.0 ** (PIECE_BITS - 52)
        for i in range(0, BLOCK_SIZE, cubics.VECTOR_WIDTH):
            cubics.evaluate_cubics(table, table_indices, t, i)  # type: ignore[call-arg]
        has_miss = False
        for i in range(len(block)):
            has_miss |= t[i] != t[i]
            block[i] = t[i] if t[i] == t[i] else block[i]
        for i in range(len(block) if has_miss else 0):
            if t[i] != t[i]:
                missed[miss_count] = first + i
                miss_count += 1
    return miss_count


def _create_count_inverse(distribution: Distribution) -> Inverse | None:
    """Return a tabulated inverse CDF, or None if it needs over MAX_COUNTS entries."""
    if type(distribution.dist)._cdf.__qualname__.startswith("rv_discrete"):
        return None  # SciPy would sum the pmf anew for each count
    median = float(distribution.median())
    half_width = 16
    while not distribution.cdf(median - half_width) + distribution.sf(median + half_width) < 1e-15:
        if (half_width := half_width * 2) > MAX_COUNTS:
            return None
    counts = np.arange(max(median - half_width, distribution.support()[0]), median + half_width + 1)
    cdf = np.maximum.accumulate(np.append(distribution.cdf(counts[:-1]), 1.0))
    edges = np.searchsorted(cdf, np.arange(GUIDE_SIZE + 1) / GUIDE_SIZE, side="right")
    guide = np.where(edges[:-1] == edges[1:], edges[:-1], ~edges[:-1]).astype(np.int32)
    return partial(_look_up_counts, cdf, guide, counts[0])


@kernel
def _look_up_counts(cdf: Array, guide: NDArray[np.int32], min_count: float, u: Array) -> bool:
    """Replace `u` by counts. `guide` holds each interval's count, or ~(index to search from)."""
    for i in range(len(u)):
        k = np.int64(guide[np.uint64(np.int64(u[i] * GUIDE_SIZE))])
        if k < 0:
            k = ~k
            while cdf[k] <= u[i]:
                k += 1
        u[i] = min_count + k
    return True
