"""The base classes of bands, tests and checks, each of which accepts or rejects every dataset."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from qqcover.diagnostics.qq import QQPlot
from qqcover.distributions.axis import ReferenceQuantiles, SortedResidualGroup
from qqcover.envelope.limits import FAILED, Limits
from qqcover.envelope.null import SimulationStats
from qqcover.goodness_of_fit.factory import create_model, create_qq_plot
from qqcover.goodness_of_fit.procedure import Procedure
from qqcover.numerics.kernel import Array, Integers
from qqcover.options import Options
from qqcover.study.config.specs import PerGroupSpec, RejectionSpec
from qqcover.study.generate.blocks import get_fold_count
from qqcover.study.generate.sources import DatasetBlock
from qqcover.study.measures.accumulator import Accumulator


class DatasetLayout(NamedTuple):
    """The properties of a block's datasets that determine their model and Q-Q plot."""

    n: int
    term_count: int  # 0 for a univariate sample
    has_random_effects: bool
    is_shared: bool  # whether all datasets have the same design

    @classmethod
    def from_spec(cls, spec: RejectionSpec) -> Self:
        """Return the layout of the datasets that `spec.design` generates."""
        if spec.design is None:
            return cls(spec.n, 0, spec.random, True)
        return cls(spec.n, len(spec.design.terms), spec.random, spec.design.is_shared)

    def create_qq_plot(self, options: Options) -> QQPlot:
        """Return the Q-Q plot that `options` select for datasets with this layout."""
        model = create_model(options, self.term_count > 0, self.has_random_effects)
        return create_qq_plot(model, self.n, self.term_count, options)


class BandPlot(NamedTuple):
    """One dataset's Q-Q plot, with the limits that it was tested against."""

    procedure: Procedure
    axis: ReferenceQuantiles
    row_indices: Integers  # (n,), the row of each point
    sorted_residuals: Array  # (n,)
    limits: Limits
    line: tuple[float, float]  # the intercept and slope


@dataclass
class RejectionResults:
    """The results for a range of datasets. Each array has shape (dataset_count,)."""

    outside: Integers  # the number of points outside, 1 for a test that rejects, or FAILED
    stats: SimulationStats = field(default_factory=SimulationStats)
    rejecting_level_counts: Integers | None = None  # how many of the recorder's `levels` reject
    aspects: dict[str, Integers] = field(default_factory=dict)  # 1 where the aspect is rejected
    critical_values: Array | None = None  # of a user's statistic
    errors: dict[int, str] = field(default_factory=dict)  # messages, by replicate

    def select_datasets(self, subset: slice) -> RejectionResults:
        """Return the results of the datasets in `subset`."""
        level_counts = self.rejecting_level_counts
        return RejectionResults(
            self.outside[subset],
            self.stats,
            None if level_counts is None else level_counts[subset],
            {aspect: flags[subset] for aspect, flags in self.aspects.items()},
            None if self.critical_values is None else self.critical_values[subset],
            self.errors,
        )

    def assign_datasets(self, indices: slice | Integers, results: RejectionResults) -> None:
        """Copy the arrays and errors of `results` to the datasets at `indices`."""
        size = len(self.outside)
        self.outside[indices] = results.outside
        self.errors |= results.errors
        if results.rejecting_level_counts is not None:
            if self.rejecting_level_counts is None:
                self.rejecting_level_counts = np.zeros(size, np.int64)
            self.rejecting_level_counts[indices] = results.rejecting_level_counts
        if results.critical_values is not None:
            if self.critical_values is None:
                self.critical_values = np.full(size, np.nan)
            self.critical_values[indices] = results.critical_values
        for aspect, flags in results.aspects.items():
            self.aspects.setdefault(aspect, np.zeros(size, np.int64))[indices] = flags


class RejectionRecorder:
    """A recorder that accepts or rejects each dataset."""

    # Further confidence levels, ascending, at which it is run to find its size-adjusted power.
    levels: tuple[float, ...] = ()
    draws = 0  # the number of null simulations behind each test

    def __init__(self, spec: RejectionSpec) -> None:
        self.spec = spec

    @property
    def epoch_length(self) -> int | None:
        """The number of datasets that share a set of simulations, or None if it keeps none."""
        return None

    def get_rejections(self, block: DatasetBlock, subset: slice) -> RejectionResults:
        """Return the results for the datasets of `block` in `subset`, which the block caches."""
        return block.get_or_compute(self.spec, lambda: self._test_datasets(block, subset), subset)

    def record(self, block: DatasetBlock, subset: slice, accumulator: Accumulator) -> None:
        """Add the results for the datasets of `block` in `subset` to `accumulator`."""
        results = self.get_rejections(block, subset)
        start = block.datasets[subset].start
        fold_count = get_fold_count(self.spec.n)
        accumulator.add_counts(results.outside, start, fold_count)
        histograms = {f"aspect {aspect}": flags for aspect, flags in results.aspects.items()}
        if results.rejecting_level_counts is not None:
            histograms["depth"] = results.rejecting_level_counts
        for key, counts in histograms.items():
            masked_counts = np.where(results.outside == FAILED, FAILED, counts)
            accumulator.add_histogram(key, masked_counts, start, fold_count)
        if results.critical_values is not None:
            indices = np.flatnonzero(np.isfinite(results.critical_values))
            folds = (start + indices) % fold_count
            accumulator.add("criticals", np.bincount(folds, minlength=fold_count))
            accumulator.add_values("critical", results.critical_values[indices], folds, fold_count)
        stats = results.stats
        if stats.simulation_count:
            accumulator.add("refits", np.array([stats.simulation_count, stats.failure_count]))

    def get_rows(self, block: DatasetBlock, subset: slice) -> dict[str, np.ndarray]:
        """Return the columns `replicate` and `outside` for the datasets in `subset`."""
        datasets = block.datasets[subset]
        return {
            "replicate": np.arange(datasets.start, datasets.stop),
            "outside": self.get_rejections(block, subset).outside,
        }

    def get_error(self, block: DatasetBlock, index: int) -> str | None:
        """Return the error message for the dataset at `index` in `block`, if there is one."""
        results = self.get_rejections(block, slice(index, index + 1))
        return results.errors.get(block.datasets[index])

    def create_plots(self, label: str, block: DatasetBlock, index: int) -> dict[str, BandPlot]:
        """Return the plots of the dataset at `index` in `block`, keyed by `label`."""
        return {}

    def get_check_options(self, block: DatasetBlock, index: int) -> dict[str, int]:
        """Return the keywords with which `qqcover.check` repeats a check. Other tests have none."""
        return {}

    def _test_datasets(self, block: DatasetBlock, subset: slice) -> RejectionResults:
        """Compute the results for the datasets of `block` in `subset`."""
        raise NotImplementedError


class ResidualRecorder(RejectionRecorder):
    """A recorder that tests the sorted residuals of many datasets at once."""

    def __init__(self, spec: RejectionSpec, layout: DatasetLayout) -> None:
        super().__init__(spec)
        self.layout = layout
        self.qq = self.layout.create_qq_plot(spec.options)

    def _test_group(
        self, block: DatasetBlock, group: SortedResidualGroup, stats: SimulationStats
    ) -> RejectionResults:
        """Compute the results for the datasets of `group`, and count simulations in `stats`."""
        raise NotImplementedError

    def _test_datasets(self, block: DatasetBlock, subset: slice) -> RejectionResults:
        size = len(block.datasets)
        stats = SimulationStats()
        # For a fast test, selecting datasets costs more than testing the whole block.
        is_fast = self.qq.axes.fixed and not self.spec.is_slow
        results = RejectionResults(np.empty(size, np.int64))
        for group in iterate_residual_groups(block, self.qq, slice(0, size) if is_fast else subset):
            group_results = self._test_group(block, group, stats)
            if isinstance(group.datasets, slice):
                results = group_results
            else:
                results.assign_datasets(group.datasets, group_results)
        results.stats = stats
        return results.select_datasets(subset)


class PerGroupRecorder(RejectionRecorder):
    """A recorder that takes the maximum over a dataset's groups, and fails if any group fails."""

    def __init__(self, spec: PerGroupSpec, recorders: list[RejectionRecorder]) -> None:
        super().__init__(spec)
        self.recorders = recorders
        if len({recorder.levels for recorder in recorders}) == 1:
            self.levels = recorders[0].levels

    @property
    def epoch_length(self) -> int | None:
        return self.recorders[0].epoch_length

    def create_plots(self, label: str, block: DatasetBlock, index: int) -> dict[str, BandPlot]:
        plots: dict[str, BandPlot] = {}
        for group_index, recorder in enumerate(self.recorders):
            group_label = f"{label}, group {group_index + 1}"
            plots |= recorder.create_plots(group_label, block.get_group(group_index), index)
        return plots

    def _test_datasets(self, block: DatasetBlock, subset: slice) -> RejectionResults:
        by_group = [
            recorder.get_rejections(block.get_group(group_index), subset)
            for group_index, recorder in enumerate(self.recorders)
        ]
        outside = np.array([results.outside for results in by_group])
        has_failed = outside.min(axis=0) == FAILED
        merged = RejectionResults(np.where(has_failed, FAILED, outside.max(axis=0)))
        level_counts = []
        for results in by_group:
            merged.errors |= results.errors
            for aspect, flags in results.aspects.items():
                merged.aspects[aspect] = np.maximum(merged.aspects.get(aspect, flags), flags)
            if results.rejecting_level_counts is not None:
                level_counts.append(results.rejecting_level_counts)
        if self.levels and level_counts:
            merged.rejecting_level_counts = np.max(level_counts, axis=0)
        return merged


def get_extra_levels(spec: RejectionSpec) -> tuple[float, ...]:
    """Return the study's level if it differs from that of `spec`, and otherwise no level."""
    return () if spec.study_level == spec.options.level else (spec.study_level,)


def iterate_residual_groups(
    block: DatasetBlock, qq: QQPlot, subset: slice
) -> Iterator[SortedResidualGroup]:
    """Yield the sorted residuals of the datasets in `subset`, grouped by reference quantiles."""
    for group in block.get_panels(qq):
        if subset.stop - subset.start == len(block.datasets):
            yield group
            continue
        indices = get_dataset_indices(block, group)
        mask = (subset.start <= indices) & (indices < subset.stop)
        if mask.any():
            values = np.asfortranarray(group.values[mask])
            yield SortedResidualGroup(indices[mask], values, group.axis)


def get_dataset_indices(block: DatasetBlock, group: SortedResidualGroup) -> Integers:
    """Return the index within `block` of each dataset of `group`."""
    return np.arange(len(block.datasets))[group.datasets]
