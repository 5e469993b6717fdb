"""The parametric bootstrap: simulations under the null hypothesis, from which bands are built."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qqcover.distributions.axis import ReferenceQuantiles, SortedResidualGroup
from qqcover.envelope.lines.line import LineEstimator, standardize_in_place
from qqcover.envelope.normal_scores import PILOT_PROBABILITIES
from qqcover.errors import DegenerateDataError, InputError
from qqcover.numerics.kernel import Array, Integers, kernel
from qqcover.numerics.sorting import quantile

MAX_BATCH_VALUES = 1 << 20  # The number of values that are simulated at a time.
MAX_PARALLEL_BATCH_VALUES = 1 << 17  # Smaller, so that every thread gets a batch.
MAX_ATTEMPTS_PER_DRAW = 50
MAX_BUFFER_SIZE = 1 << 24  # The number of values that are stored to find quantiles.

# Maps a batch's curves, each (dataset_count, points), to an array of shape (any, dataset_count).
type BatchSummarizer = Callable[[list[Array]], Array]


class SimulatedBatch(NamedTuple):
    """The sorted residuals of a batch's accepted simulations, and their other statistics."""

    groups: Iterable[SortedResidualGroup]
    curves: Sequence[Array] = ()  # Each is (dataset_count, points); `groups` index its rows.


@dataclass
class SimulationStats:
    """The counts of simulations and failed refits, with the hooks that run and report them."""

    simulation_count: int = 0
    failure_count: int = 0
    on_progress: Callable[[], None] | None = None
    # An ordered `map` over batches. If it is set, each batch has its own random stream.
    parallel_map: Callable[..., Iterator[Any]] | None = None


@dataclass
class NullSampler:
    """Simulates the curves of datasets for which the model is correct.

    The first curve is always the standardized Q-Q plot. A user's band receives this object.
    """

    axis: ReferenceQuantiles
    simulator: Callable[[np.random.Generator, int], SimulatedBatch]
    line: LineEstimator
    rng: np.random.Generator
    draws: int
    stats: SimulationStats = field(default_factory=SimulationStats)
    copies: int = 1  # The number of independent envelopes that a study builds at once.
    max_batch_size: int | None = None
    cache: dict[int, NDArray[np.float32]] | None = None  # Lets many levels share one simulation.
    _attempts_per_draw: float = 1.0

    def simulate(self, rng: np.random.Generator, draws: int) -> Iterable[SortedResidualGroup]:
        """Return the sorted, unstandardized residuals of `draws` simulations."""
        return self.simulator(rng, draws).groups

    def samples(self, draws: int | None = None) -> Iterator[Array]:
        """Yield batches of shape (sample_count, n), with `draws` samples in all.

        Each sample is sorted, and standardized by its own line. Failed refits are counted in
        `stats` and omitted.
        """
        batches = self.summarize_batches(lambda curves: curves[0].T, draws)
        return (np.asfortranarray(batch.T) for batch in batches)

    def quantiles(self, levels: Sequence[float], draws: int | None = None) -> list[Array]:
        """Return the samples' quantile at each of `levels`, with shape (n,) or (copies, n)."""
        return self._simulate_quantiles(levels, draws)[0]

    def run_pilot(self, draws: int) -> list[Array]:
        """Return each curve in `draws` simulations, with shape (simulation_count, points).

        The Q-Q plots can exceed memory, so they are reduced to their PILOT_PROBABILITIES quantiles.
        """
        quantiles, curves = self._simulate_quantiles(PILOT_PROBABILITIES, draws)
        return [np.array(quantiles), *curves]

    def summarize_batches(
        self, summarize: BatchSummarizer, draws: int | None = None
    ) -> Iterator[Array]:
        """Yield `summarize` of each batch of `draws` simulations, without the failed refits."""
        draws = self._resolve_draws(draws)
        parallel_map = self.stats.parallel_map
        batch_size = self._choose_batch_size()
        max_attempt_count = MAX_ATTEMPTS_PER_DRAW * draws
        attempt_count = 0
        accepted_count = 0
        success_count = 0
        while accepted_count < draws and attempt_count < max_attempt_count:
            if attempt_count > accepted_count:  # Replace the discarded simulations, with a margin.
                self._attempts_per_draw = 1.15 * attempt_count / (accepted_count + 1)
            requested = ceil((draws - accepted_count) * self._attempts_per_draw)
            requested = min(requested, max_attempt_count - attempt_count)
            sizes = [min(batch_size, requested - i) for i in range(0, requested, batch_size)]
            rngs = self.rng.spawn(len(sizes)) if parallel_map else [self.rng] * len(sizes)
            batches = (parallel_map or map)(partial(self._simulate_batch, summarize), rngs, sizes)
            for size, (summary, is_failed) in zip(sizes, batches, strict=True):
                summary = summary[:, : draws - accepted_count]
                is_failed = is_failed[: draws - accepted_count]
                failure_count = int(is_failed.sum())
                attempt_count += size
                accepted_count += len(is_failed)
                success_count += len(is_failed) - failure_count
                self.stats.simulation_count += len(is_failed)
                self.stats.failure_count += failure_count
                if self.stats.on_progress:
                    self.stats.on_progress()
                if failure_count < len(is_failed):
                    yield summary[:, ~is_failed] if failure_count else summary
                if accepted_count == draws:
                    break
        if 2 * success_count < draws:
            raise DegenerateDataError(
                f"only {success_count} of {draws} simulations from the fitted model could be "
                "refitted; the parametric bootstrap requires at least half."
            )

    def presimulate(self, draws: int) -> NullSampler:
        """Return a sampler with `draws` simulations precomputed, if they fit in one batch.

        The pilot and the main simulation then share a batch's fixed cost.
        """
        if draws * self.axis.n > MAX_PARALLEL_BATCH_VALUES:
            return self
        ends: list[int] = []

        def stack_curves(curves: list[Array]) -> Array:
            ends[:] = accumulate(curve.shape[1] for curve in curves)
            return np.vstack([curve.T for curve in curves]) if len(curves) > 1 else curves[0].T

        batches = list(self.summarize_batches(stack_curves, draws))
        stacked = batches[0] if len(batches) == 1 else np.hstack(batches)
        curves = np.split(stacked, ends[:-1])
        return _PrecomputedSampler(**vars(self), curves=curves, requested_count=draws)

    def _resolve_draws(self, draws: int | None) -> int:
        """Return `draws` or else the sampler's default, and raise InputError if both are 0."""
        if not self.draws and not draws:
            raise InputError("this band simulates, so it needs `draws`.")
        return draws or self.draws

    def _choose_batch_size(self) -> int:
        """Return the number of simulations in a batch."""
        n = self.axis.n
        max_values = MAX_PARALLEL_BATCH_VALUES if self.stats.parallel_map else MAX_BATCH_VALUES
        return self.max_batch_size or max(max_values // n, min(16, 8 * MAX_BATCH_VALUES // n), 1)

    def _simulate_batch(
        self, summarize: BatchSummarizer, rng: np.random.Generator, size: int
    ) -> tuple[Array, NDArray[np.bool_]]:
        """Return the summary of `size` simulations, and a mask of those whose refit failed."""
        with np.errstate(all="ignore"):  # A simulation that overflows is counted as a failure.
            lazy_groups, curves = self.simulator(rng, size)
            groups = list(lazy_groups)
            if not groups:
                return np.empty((0, 0)), np.empty(0, bool)
            parts = [self._standardize(group) for group in groups]
            samples = parts[0]
            if not isinstance(groups[0].datasets, slice):
                # Groups are ordered by shape, but any prefix of a batch must be a random sample.
                rows = np.concatenate([group.datasets for group in groups])
                samples = np.asfortranarray(np.concatenate(parts)[rows.argsort()])
                curves = [curve[np.sort(rows)] for curve in curves]
            return summarize([samples, *curves]), np.isnan(samples[:, 0])

    def _standardize(self, group: SortedResidualGroup) -> Array:
        """Standardize the samples of `group` in place, and return them on the sampler's axis."""
        _, samples, axis = group
        standardize_in_place(samples, self.line(samples, axis))
        if axis.estimates == self.axis.estimates:
            return samples
        # The group has other shape estimates, so its deviations are rescaled by their sds.
        sd_ratios = self.axis.order_statistic_sds / axis.order_statistic_sds
        return self.axis.quantiles + (samples - axis.quantiles) * sd_ratios

    def _simulate_quantiles(
        self, levels: Sequence[float], draws: int | None
    ) -> tuple[list[Array], list[Array]]:
        """Return the Q-Q plot's quantiles at `levels`, and the same simulations' other curves."""
        draws = self._resolve_draws(draws)
        z = self.axis.quantiles
        ranks = _select_knot_ranks(self.axis.n, max(512, MAX_BUFFER_SIZE // draws))
        cache = {} if self.cache is None else self.cache
        curves: list[Array] = []
        if draws not in cache:
            cache[draws], curves = self._simulate_sorted_deviations(ranks, draws)
        deviations = [quantile(cache[draws], level) for level in levels]
        if not isinstance(ranks, slice):
            return [z + np.interp(z, z[ranks], values) for values in deviations], curves
        return [(z + values.reshape(len(z), -1).T).squeeze() for values in deviations], curves

    def _simulate_sorted_deviations(
        self, ranks: slice | Integers, draws: int
    ) -> tuple[NDArray[np.float32], list[Array]]:
        """Return the sorted deviations from the axis at `ranks`, and the other curves.

        There is one row for each rank and copy. Single precision sorts twice as fast.
        """
        z = self.axis.quantiles[ranks]
        buffer = np.empty((len(z), self.copies * draws), np.float32)
        filled_count = 0
        other_batches = []
        point_counts: list[int] = []

        def stack_curves(curves: list[Array]) -> Array:
            point_counts[:] = [curve.shape[1] for curve in curves[1:]]
            parts = [curves[0].T[ranks], *(curve.T for curve in curves[1:])]
            return np.vstack(parts) if point_counts else parts[0]

        for batch in self.summarize_batches(stack_curves, self.copies * draws):
            _store_deviations(np.ascontiguousarray(batch), z, buffer, filled_count)
            filled_count += batch.shape[1]
            other_batches.append(batch[len(z) :].copy())
        filled_count -= filled_count % self.copies
        rows = buffer[:, :filled_count].reshape(len(z) * self.copies, -1)
        rows.sort(axis=1)
        ends = np.cumsum(point_counts, dtype=int)
        return rows, np.split(np.hstack(other_batches).T, ends, axis=1)[:-1]


@dataclass(kw_only=True)
class _PrecomputedSampler(NullSampler):
    """Serves precomputed simulations. Each request bears its fraction of the failures."""

    curves: list[Array]  # Each has shape (points, simulation_count).
    requested_count: int
    served_count: int = 0

    def summarize_batches(
        self, summarize: BatchSummarizer, draws: int | None = None
    ) -> Iterator[Array]:
        """Yield `summarize` of the next `draws` simulations, as one batch."""
        success_count = self.curves[0].shape[1]
        start = self.served_count * success_count // self.requested_count
        self.served_count += self._resolve_draws(draws)
        stop = self.served_count * success_count // self.requested_count
        yield summarize([curve[:, start:stop].T for curve in self.curves])


@kernel
def _store_deviations(by_rank: Array, z: Array, buffer: NDArray[np.float32], start: int) -> None:
    """Write `by_rank` - `z` into `buffer` from the column `start`, clipped to float32's range."""
    for i in range(len(z)):
        row = buffer[i, start:]
        for j in range(by_rank.shape[1]):
            row[j] = min(max(by_rank[i, j] - z[i], -1e37), 1e37)


def _select_knot_ranks(n: int, max_count: int) -> slice | Integers:
    """Return all `n` ranks, or at most `max_count` of them that are denser toward the ends."""
    if n <= max_count:
        return slice(None)
    depths = np.geomspace(1, n / 2, max_count // 4) - 1
    ranks = np.concatenate([depths, n - 1 - depths, np.linspace(0, n - 1, max_count // 2)])
    return np.unique(ranks.round().astype(np.int64))
