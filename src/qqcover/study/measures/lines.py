"""Measures of a Q-Q plot's reference lines."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from qqcover.catalogue.lines import LINE_MEASURES
from qqcover.distributions.axis import SortedResidualGroup
from qqcover.goodness_of_fit.factory import create_model, create_qq_plot
from qqcover.numerics.kernel import Array
from qqcover.study.config.specs import BandSpec, LineSpec
from qqcover.study.generate.blocks import get_fold_count
from qqcover.study.generate.sources import DatasetBlock
from qqcover.study.measures.accumulator import Accumulator
from qqcover.study.measures.bands import BandRecorder
from qqcover.study.measures.rejections import iterate_residual_groups


class LineRecorder:
    """A recorder of one of `LINE_MEASURES`. `get_recorder` supplies the bands that it needs."""

    def __init__(self, spec: LineSpec, get_recorder: Callable[[BandSpec], BandRecorder]) -> None:
        self.spec = spec
        self.get_recorder = get_recorder
        model = create_model(spec.options, regression=False)
        self.qq = create_qq_plot(model, spec.n, 0, spec.options)
        self.compute_measure = LINE_MEASURES[spec.measure].load()

    def get_values(self, block: DatasetBlock, subset: slice) -> Array:
        """Return the measure for each dataset of `block` in `subset`, which the block caches."""
        return block.get_or_compute(self.spec, lambda: self._compute_values(block, subset), subset)

    def record(self, block: DatasetBlock, subset: slice, accumulator: Accumulator) -> None:
        """Add the values for the datasets of `block` in `subset` to `accumulator`."""
        values = self.get_values(block, subset)
        start = block.datasets[subset].start
        is_finite = np.isfinite(values)
        values = np.where(is_finite, values, 0)
        accumulator.record_failures(~is_finite, start)
        accumulator.record_extremes(values, start)
        fold_count = get_fold_count(self.qq.n)
        folds = (start + np.arange(len(values))) % fold_count
        accumulator.add("usable", np.bincount(folds[is_finite], minlength=fold_count))
        accumulator.add_values("sums", np.array([values, values * values]), folds, fold_count)

    def get_rows(self, block: DatasetBlock, subset: slice) -> dict[str, np.ndarray]:
        """Return the columns `replicate` and `value` for the datasets in `subset`."""
        datasets = block.datasets[subset]
        return {
            "replicate": np.arange(datasets.start, datasets.stop),
            "value": self.get_values(block, subset),
        }

    def get_error(self, block: DatasetBlock, index: int) -> None:
        """Return None, because a measure of lines fails without a message."""

    def _compute_values(self, block: DatasetBlock, subset: slice) -> Array:
        values = np.empty(len(block.datasets))
        for group in iterate_residual_groups(block, self.qq, subset):
            compute_widths = partial(self._compute_band_widths, block, group)
            values[group.datasets] = self.compute_measure(group.values, group.axis, compute_widths)
        return values[subset]

    def _compute_band_widths(
        self, block: DatasetBlock, group: SortedResidualGroup, band: str
    ) -> Array:
        """Return the widths of `band` for the datasets of `group`, of shape (dataset_count, n)."""
        options = replace(self.spec.options, band=band, aspects=("shape",), resolution=0)
        recorder = self.get_recorder(BandSpec(options, self.spec.n, None, False, options.level))
        lower, upper, _ = recorder.get_limits(block, group)
        slopes = recorder.estimate_line(group.values, group.axis).slope
        band_indices = np.arange(len(slopes)) % lower.shape[1]
        return ((upper - lower)[:, band_indices] * slopes).T
