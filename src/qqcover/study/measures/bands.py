"""Count the points outside a band, for many datasets at once."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from qqcover.catalogue.lines import LINES
from qqcover.distributions.axis import SortedResidualGroup
from qqcover.envelope.limits import FAILED, Limits, count_outside
from qqcover.envelope.null import NullSampler, SimulationStats
from qqcover.errors import InputError
from qqcover.goodness_of_fit.factory import create_procedure
from qqcover.goodness_of_fit.procedure import BandRule
from qqcover.numerics.kernel import Array, Integers, kernel
from qqcover.study.config.specs import BandSpec, UserCall
from qqcover.study.generate.sources import DatasetBlock
from qqcover.study.measures import user_methods
from qqcover.study.measures.nulls import (
    NullDistributionCache,
    NullSummary,
    choose_default_draws,
    has_shared_null,
)
from qqcover.study.measures.rejections import (
    BandPlot,
    DatasetLayout,
    RejectionResults,
    ResidualRecorder,
    get_extra_levels,
    iterate_residual_groups,
)

# To find the level at which a band has size alpha, it is also evaluated at the levels with these
# normal scores. That costs more than the band itself, so the replicates and n are limited.
LEVEL_GRID_SCORES = np.r_[1:40:2, 40:81:5] / 10
LEVEL_GRID_MAX_REPLICATES = 1 << 16
LEVEL_GRID_MAX_N = 5000
# The shape of a tile in `count_rejecting_levels`, which fits in the L1 cache.
TILE_DATASETS = 8
TILE_RANKS = 32


class BandLimits(NamedTuple):
    """The limits for a group of datasets, whose dataset j has band j modulo band_count."""

    lower: Array  # (n, band_count)
    upper: Array
    # Shape (band_count, 1 + level_count, 2, n), with the band's own level first. The last axis is
    # padded with NaN to a multiple of TILE_RANKS.
    by_level: Array

    @classmethod
    def from_levels(cls, n: int, by_level: Array) -> Self:
        """Return the limits for the first `n` ranks of `by_level`."""
        lower, upper = by_level[:, 0, :, :n].transpose(1, 2, 0).copy()
        return cls(lower, upper, by_level)


class BandRecorder(ResidualRecorder):
    """A recorder of the number of points outside a built-in band or a user's band."""

    spec: BandSpec

    def __init__(self, spec: BandSpec, layout: DatasetLayout) -> None:
        super().__init__(spec, layout)
        options = spec.options
        user_rule = _create_user_rule(spec.user_call) if spec.user_call else None
        draws = choose_default_draws(self.layout, self.qq)
        self.procedure = create_procedure(self.qq, options, draws, user_rule)
        self.draws = self.procedure.draws
        self.estimate_line = self.procedure.base_rule
        band = self.procedure.band
        name = spec.user_call.function.name if spec.user_call else options.band
        is_noisy = band.pointwise or user_rule is not None
        self.nulls = NullDistributionCache(
            self.procedure, self.layout, name, options.seed, is_noisy
        )
        self.is_calibrated = band.simulated and not is_noisy
        # A user's band repeats its simulations at each level.
        repeats_simulations = user_rule and band.simulated
        is_expensive = not self.qq.axes.reuses_axes or (
            repeats_simulations and not has_shared_null(self.layout, self.qq)
        )
        if self.is_calibrated:
            self.levels = get_extra_levels(spec)
        elif spec.n <= LEVEL_GRID_MAX_N and not is_expensive:
            self.levels = tuple(1 - 2 * ndtr(-LEVEL_GRID_SCORES))
        combine = partial(BandLimits.from_levels, self.qq.n)
        self._single_level = NullSummary(partial(self._compute_limits, levels=()), combine)
        self._all_levels = NullSummary(partial(self._compute_limits, levels=self.levels), combine)

    @property
    def epoch_length(self) -> int:
        return self.nulls.epoch_length

    def get_limits(self, block: DatasetBlock, group: SortedResidualGroup) -> BandLimits:
        """Return the standardized limits for the datasets of `group`, at the band's own level."""
        return self.nulls.get_summaries(self._single_level, block, group, SimulationStats())

    def create_plots(self, label: str, block: DatasetBlock, index: int) -> dict[str, BandPlot]:
        (group,) = iterate_residual_groups(block, self.qq, slice(index, index + 1))
        if np.isnan(group.values).any():
            return {}
        (location,), (scale,) = self.estimate_line(group.values, group.axis)
        if not 0 < scale < np.inf:
            scale = np.nan
        lower, upper, _ = self.get_limits(block, group)
        limits = Limits(location + scale * lower[:, 0], location + scale * upper[:, 0])
        row_indices = np.argsort(block.compute_residuals(self.qq)[index], kind="stable")
        (intercept,), (slope,) = LINES[self.procedure.line].load()(group.values, group.axis)
        rows = block.design.input_positions[row_indices]
        line = intercept, slope
        return {label: BandPlot(self.procedure, group.axis, rows, group.values[0], limits, line)}

    def _test_group(
        self, block: DatasetBlock, group: SortedResidualGroup, stats: SimulationStats
    ) -> RejectionResults:
        uses_levels = self.levels and (
            self.is_calibrated or block.datasets.start < LEVEL_GRID_MAX_REPLICATES
        )
        summary = self._all_levels if uses_levels else self._single_level
        lower, upper, by_level = self.nulls.get_summaries(summary, block, group, stats)
        line = self.estimate_line(group.values, group.axis)
        counts = count_outside(group.values, line, lower, upper)
        has_no_band = np.isnan(lower[0])
        if has_no_band.any():
            counts[np.resize(has_no_band, len(counts))] = FAILED
        level_counts = None
        if uses_levels:
            level_counts = np.zeros(len(counts), np.int64)
            tile = np.zeros(TILE_DATASETS * TILE_RANKS)
            count_rejecting_levels(group.values.T, *line, by_level, tile, level_counts)
        out_of_support = self.qq.model.find_out_of_support(block.y[group.datasets])
        if out_of_support is not None:
            is_rejected = out_of_support.any(axis=1)
            counts[is_rejected] = np.maximum(counts, out_of_support.sum(axis=1))[is_rejected]
            if level_counts is not None:
                level_counts[is_rejected] = len(self.levels)
        return RejectionResults(counts, rejecting_level_counts=level_counts)

    def _compute_limits(self, null: NullSampler | None, levels: tuple[float, ...]) -> Array:
        """Return `BandLimits.by_level` for each copy in `null`. All `levels` share simulations."""
        n = self.qq.n
        copy_count = null.copies if null else 1
        limits = np.full((copy_count, 1 + len(levels), 2, n + -n % TILE_RANKS), np.nan)
        if null is None:
            return limits
        if not self.is_calibrated:
            null = replace(null, cache={})
        rng_state = null.rng.bit_generator.state

        def compute_at_level(level: float) -> Array:
            null.rng.bit_generator.state = rng_state
            return np.reshape(self.procedure.rule(null, level), (2, -1, n)).swapaxes(0, 1)

        limits[:, 0, :, :n] = compute_at_level(self.procedure.level)
        for level_index, level in enumerate(levels, 1):
            with suppress(InputError):  # The band is undefined at this level.
                limits[:, level_index, :, :n] = compute_at_level(level)
        return limits


@kernel
def count_rejecting_levels(
    by_rank: Array, intercepts: Array, slopes: Array, by_level: Array, tile: Array, counts: Integers
) -> None:
    """Set `counts` to the number of further levels at which each dataset has a point outside.

    `by_rank` has shape (n, dataset_count), `by_level` is as in `BandLimits`, `tile` is a buffer,
    and `counts` must start at 0.
    """
    n, dataset_count = by_rank.shape
    level_count = by_level.shape[1] - 1
    for first_dataset in range(0, dataset_count, TILE_DATASETS):
        tile_width = min(TILE_DATASETS, dataset_count - first_dataset)
        for first_rank in range(0, n, TILE_RANKS):
            min_count = level_count
            for i in range(min(TILE_RANKS, n - first_rank)):
                rank = np.uint64(first_rank + i)
                for d in range(tile_width):
                    value = by_rank[rank, np.uint64(first_dataset + d)]
                    tile[np.uint64(d * TILE_RANKS + i)] = value
            for d in range(tile_width):
                j = first_dataset + d
                intercept = intercepts[j]
                slope = slopes[j]
                band = np.uint64(j % len(by_level))
                # Most tiles leave the count unchanged, so the bisection starts just above it.
                low = counts[j]
                high = level_count
                level = low + 1
                while low < high:
                    outside_count = 0
                    level_index = np.uint64(level)
                    for i in range(TILE_RANKS):
                        x = tile[np.uint64(d * TILE_RANKS + i)]
                        rank = np.uint64(first_rank + i)
                        lower = intercept + slope * by_level[band, level_index, 0, rank]
                        upper = intercept + slope * by_level[band, level_index, 1, rank]
                        outside_count += (x < lower) | (x > upper)
                    if outside_count:
                        low = level
                    else:
                        high = level - 1
                    level = (low + high + 1) // 2
                counts[j] = low
                min_count = min(min_count, low)
            if min_count == level_count:  # This is common after one tile, for a wrong model.
                break


def _create_user_rule(call: UserCall) -> BandRule:
    """Return a band rule that runs the user's function `call` and validates its limits."""
    name = call.function.name
    function = user_methods.bind_options(call, "null", "level")

    def compute_limits(null: NullSampler, level: float) -> Limits:
        rng_state = repr(null.rng.bit_generator.state)
        returned = function(null, level)
        if not null.draws and repr(null.rng.bit_generator.state) != rng_state:
            raise InputError(
                f"{name} uses null.rng, so it needs `draws` to count its Monte Carlo error."
            )
        try:
            lower, upper = np.array(returned[:2], dtype=float).reshape(2, null.axis.n)
        except TypeError, ValueError, KeyError, IndexError:
            raise InputError(
                f"{name} must return (lower, upper), each of length n = {null.axis.n}."
            ) from None
        if not (lower <= upper).all():
            raise InputError(f"{name} returned NaN, or a lower limit above an upper one.")
        return Limits(lower, upper)

    return compute_limits
