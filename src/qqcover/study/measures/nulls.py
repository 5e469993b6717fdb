"""The sharing of null simulations between datasets, for bands and critical values.

If all datasets have the same null distribution, each fold has its own simulations. They are
redrawn after each epoch, which has a few times as many datasets per fold as there are draws.
Otherwise each dataset has its own parametric bootstrap.
"""

import os
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from qqcover.dataset import Design
from qqcover.diagnostics.qq import QQPlot
from qqcover.distributions.axis import ReferenceQuantiles, SortedResidualGroup
from qqcover.envelope.null import MAX_BATCH_VALUES, NullSampler, SimulationStats
from qqcover.errors import DegenerateDataError
from qqcover.goodness_of_fit.procedure import Procedure
from qqcover.models.model import Fit
from qqcover.numerics.kernel import Array
from qqcover.numerics.seeds import create_rng
from qqcover.study.generate.blocks import floor_power_of_two, get_fold_count, get_max_block_size
from qqcover.study.generate.sources import DatasetBlock
from qqcover.study.measures.cache import FutureCache, get_or_build
from qqcover.study.measures.rejections import DatasetLayout, get_dataset_indices

# These determine the default number of draws.
PER_DATASET_DRAWS = 400
SHARED_VALUE_COUNT = 2e7  # draws times n, in the simulations of one fold
MIN_SHARED_DRAWS = 1000
MAX_SHARED_DRAWS = 7000
MAX_ESTIMATED_SHAPE_DRAWS = 2000

MAX_CACHED_VALUES = 1 << 22  # n times folds times cached epochs


class NullSummary[Combined](NamedTuple):
    """A quantity that is computed from a null distribution, such as a band's limits."""

    # Returns an array with one entry on axis 0 for each of the sampler's copies, or NaN for None.
    compute: Callable[[NullSampler | None], Array]
    # Converts the concatenated arrays of a group of datasets to the form in which they are used.
    combine: Callable[[Array], Combined]


def has_shared_null(layout: DatasetLayout, qq: QQPlot) -> bool:
    """Return whether the residuals of all datasets with `layout` have one null distribution."""
    return qq.model.pivotal and layout.is_shared


def choose_default_draws(layout: DatasetLayout, qq: QQPlot) -> int:
    """Return the number of simulations for a band or statistic whose config gives no `draws`."""
    if not has_shared_null(layout, qq):
        return PER_DATASET_DRAWS
    max_draws = MAX_SHARED_DRAWS if qq.axes.fixed else MAX_ESTIMATED_SHAPE_DRAWS
    return int(np.clip(SHARED_VALUE_COUNT // qq.n, MIN_SHARED_DRAWS, max_draws))


class NullDistributionCache:
    """The null simulations of `procedure`, seeded by `name` and `seed`.

    If `is_noisy`, as a pointwise envelope is, epochs are half as long.
    """

    def __init__(
        self, procedure: Procedure, layout: DatasetLayout, name: str, seed: int, is_noisy: bool
    ) -> None:
        self.procedure = procedure
        self.qq = procedure.qq
        self.is_shared = has_shared_null(layout, self.qq)
        n = self.qq.n
        self.seed_prefix = "band", seed, n, name
        self.fold_count = get_fold_count(n)
        self.copy_count = 1  # the number of folds whose bands are simulated in one batch
        if procedure.draws and procedure.band.pointwise and self.qq.axes.fixed:
            max_copy_count = floor_power_of_two(MAX_BATCH_VALUES / (n * procedure.draws))
            self.copy_count = min(max_copy_count, self.fold_count)
        datasets_per_fold = floor_power_of_two(procedure.draws - 1) * (2 if is_noisy else 4)
        max_block_size = get_max_block_size(n, self.qq.k > 0)
        self.epoch_length = max(self.fold_count * datasets_per_fold, max_block_size)
        capacity = np.clip(MAX_CACHED_VALUES // (n * self.fold_count), 2, 2 * (os.cpu_count() or 1))
        self.get_cache: Callable[[Hashable], FutureCache] = lru_cache(int(capacity))(lambda key: {})

    def get_summaries[Combined](
        self,
        summary: NullSummary[Combined],
        block: DatasetBlock,
        group: SortedResidualGroup,
        stats: SimulationStats,
    ) -> Combined:
        """Return `summary` for `group`, whose dataset j has entry j modulo the entry count."""
        if not self.procedure.draws:
            return self._get_analytic_summary(summary, block, group.axis)
        if self.is_shared and block.design.is_shared:
            return self._get_fold_summaries(summary, block, group)
        return self._compute_dataset_summaries(summary, block, group, stats)

    def _get_analytic_summary[Combined](
        self, summary: NullSummary[Combined], block: DatasetBlock, axis: ReferenceQuantiles
    ) -> Combined:
        """Return the `summary` of a band that needs no simulation, and depends only on `axis`."""

        def build() -> Combined:
            design = block.design.select_dataset(0)
            fit = block.fit(self.qq.model).select_datasets([0])
            return summary.combine(self._compute_summary(summary, axis, design, fit, ()))

        if not self.qq.axes.reuses_axes:
            return build()
        return get_or_build(self.get_cache(summary), {axis: build})[0]

    def _get_fold_summaries[Combined](
        self, summary: NullSummary[Combined], block: DatasetBlock, group: SortedResidualGroup
    ) -> Combined:
        """Return `summary` for each fold if `group` is the whole block, or for each dataset's."""
        axis = group.axis
        epoch = block.datasets.start // self.epoch_length
        cache = self.get_cache((summary, epoch))
        is_whole_block = isinstance(group.datasets, slice)
        if is_whole_block and axis in cache:
            return cache[axis].result()
        if is_whole_block:
            folds = np.arange(self.fold_count)
        else:
            folds = np.asarray(group.datasets) % self.fold_count
        batches, batch_indices = np.unique(folds // self.copy_count, return_inverse=True)
        fit = _create_unit_fit(block.design)
        compute = partial(
            self._compute_summary, summary, axis, block.design, fit, copy_count=self.copy_count
        )
        builders = {(axis, batch): partial(compute, (epoch, batch)) for batch in batches.tolist()}
        by_batch = get_or_build(cache, builders)

        def combine() -> Combined:
            pairs = zip(batch_indices, folds % self.copy_count, strict=True)
            return summary.combine(np.array([by_batch[batch][copy] for batch, copy in pairs]))

        return get_or_build(cache, {axis: combine})[0] if is_whole_block else combine()

    def _compute_dataset_summaries[Combined](
        self,
        summary: NullSummary[Combined],
        block: DatasetBlock,
        group: SortedResidualGroup,
        stats: SimulationStats,
    ) -> Combined:
        """Return `summary` for each dataset of `group`, simulated from that dataset's fit."""
        fit = block.fit(self.qq.model)
        indices = get_dataset_indices(block, group).tolist()
        summaries = []
        for index, residuals in zip(indices, group.values, strict=True):
            if np.isnan(residuals[0]):
                summaries.append(summary.compute(None))
                continue
            dataset_summary = self._compute_summary(
                summary,
                group.axis,
                block.design.select_dataset(index),
                fit.select_datasets([index]),
                (block.source.identity, block.datasets[index]),
                stats,
                block.y[index : index + 1],
            )
            summaries.append(dataset_summary)
        return summary.combine(np.concatenate(summaries))

    def _compute_summary(
        self,
        summary: NullSummary[Any],
        axis: ReferenceQuantiles,
        design: Design,
        fit: Fit,
        seed_suffix: tuple[Any, ...],
        stats: SimulationStats | None = None,
        y: Array | None = None,
        copy_count: int = 1,
    ) -> Array:
        """Return `copy_count` copies of `summary`, simulated from `fit` to the response `y`."""
        rng = create_rng(*self.seed_prefix, *seed_suffix)
        try:
            null = self.procedure.create_null_sampler(axis, design, fit, rng, stats, copy_count, y)
            return summary.compute(null)
        except DegenerateDataError:
            if self.qq.axes.fixed and not stats:
                raise  # All datasets share this null distribution, so all would fail.
            return summary.compute(None).repeat(copy_count, axis=0)


def _create_unit_fit(design: Design) -> Fit:
    """Return a fit with mean 0 and scale 1. A pivotal model has the same null for any fit."""
    return Fit(np.zeros((1, design.k)), np.zeros((1, design.n)), {"scale": np.ones(1)})
