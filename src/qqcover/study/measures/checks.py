"""Run the code of `qqcover.check` on each of a study's datasets.

Two optimizations apply where all datasets have the same null distribution. The datasets of a fold
share their simulations. For a univariate sample, whose check is its calibrated band, a whole block
is also tested at once.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from qqcover.catalogue.methods import CHECK
from qqcover.dataset import Dataset, Design, GroupingFactor
from qqcover.distributions.families import is_discrete
from qqcover.envelope.limits import FAILED, Limits
from qqcover.envelope.null import SimulationStats
from qqcover.errors import DegenerateDataError, InputError
from qqcover.goodness_of_fit.check import CacheProvider, CheckRun, fit_dataset, run_check
from qqcover.goodness_of_fit.factory import create_procedure, is_long
from qqcover.goodness_of_fit.procedure import Procedure
from qqcover.numerics.levels import compute_alpha
from qqcover.numerics.seeds import create_rng
from qqcover.study.config.specs import (
    BandSpec,
    CheckSpec,
    NamedDistributionSpec,
    ResponseSpec,
    SourceSpec,
)
from qqcover.study.generate.distributions import freeze_distribution, iterate_components
from qqcover.study.generate.sources import DatasetBlock
from qqcover.study.measures.bands import BandRecorder
from qqcover.study.measures.cache import get_or_build
from qqcover.study.measures.nulls import (
    PER_DATASET_DRAWS,
    NullDistributionCache,
    choose_default_draws,
    has_shared_null,
)
from qqcover.study.measures.rejections import (
    BandPlot,
    DatasetLayout,
    RejectionRecorder,
    RejectionResults,
    get_extra_levels,
)

SEED_LIMIT = 1 << 53  # Any smaller seed survives a conversion to a float.


class CheckRecorder(RejectionRecorder):
    """A recorder of whether `qqcover.check` rejects each dataset, and for which aspects."""

    def __init__(self, spec: CheckSpec, layout: DatasetLayout) -> None:
        super().__init__(spec)
        options = spec.options
        qq = layout.create_qq_plot(options)
        self.model = qq.model
        self.levels = get_extra_levels(spec)
        self.draws = create_procedure(qq, options, PER_DATASET_DRAWS).draws
        self.band = None
        self.nulls = None
        is_sample = layout.term_count == 0
        if is_sample and options.aspects not in (None, ("shape",)):
            raise InputError(f"a sample has only the aspect shape, not {options.aspects}.")
        if is_sample and not is_long(qq, options):
            band_options = replace(options, aspects=("shape",), resolution=0)
            band_spec = BandSpec(band_options, spec.n, None, False, spec.study_level)
            self.band = BandRecorder(band_spec, layout)
        elif has_shared_null(layout, qq) and qq.axes.fixed and _has_fixed_diagnostics(spec):
            procedure = create_procedure(qq, options, choose_default_draws(layout, qq))
            self.nulls = NullDistributionCache(
                procedure, layout, CHECK, options.seed, is_noisy=False
            )

    @property
    def epoch_length(self) -> int | None:
        if self.band:
            return self.band.epoch_length
        return self.nulls.epoch_length if self.nulls else None

    def get_check_options(self, block: DatasetBlock, index: int) -> dict[str, int]:
        if self._get_band(block):
            return {}
        replicate = block.datasets[index]
        if nulls := self._get_nulls(block):
            epoch = replicate // nulls.epoch_length
            rng = create_rng(*nulls.seed_prefix, epoch, replicate % nulls.fold_count)
            draws = nulls.procedure.draws
        else:
            rng = create_rng("check", self.spec.options.seed, block.source.identity, replicate)
            draws = self.draws
        return {"draws": draws, "seed": int(rng.integers(SEED_LIMIT))}

    def create_plots(self, label: str, block: DatasetBlock, index: int) -> dict[str, BandPlot]:
        if band := self._get_band(block):
            return band.create_plots(label, block, index)
        try:
            run = self._check_dataset(block, index)
        except DegenerateDataError:
            return {}
        result = run.result
        rows = run.fitted.design.input_positions[run.sorted_rows]
        limits = Limits(result.lower, result.upper)
        return {label: BandPlot(run.procedure, result.axis, rows, result.x, limits, run.line)}

    def _test_datasets(self, block: DatasetBlock, subset: slice) -> RejectionResults:
        if band := self._get_band(block):
            results = band.get_rejections(block, subset)
            rejections = np.minimum(results.outside, 1)
            return replace(results, outside=rejections, aspects={"shape": rejections})
        size = subset.stop - subset.start
        results = RejectionResults(np.full(size, FAILED))
        p_values = np.full(size, np.nan)
        for row, index in enumerate(range(subset.start, subset.stop)):
            try:
                result = self._check_dataset(block, index, results.stats).result
            except DegenerateDataError as error:
                results.errors[block.datasets[index]] = str(error)
                continue
            p_values[row] = result.p_value
            results.outside[row] = any(result.flagged.values())
            for aspect, is_rejected in result.flagged.items():
                results.aspects.setdefault(aspect, np.zeros(size, np.int64))[row] = is_rejected
        if self.levels:
            is_significant = p_values <= compute_alpha(self.spec.study_level)
            results.rejecting_level_counts = is_significant.astype(np.int64)
        return results

    def _check_dataset(
        self, block: DatasetBlock, index: int, stats: SimulationStats | None = None
    ) -> CheckRun:
        """Check the dataset at `index`. Raise DegenerateDataError if `check` would refuse it."""
        check_options: dict[str, Any] = self.get_check_options(block, index)
        options = replace(self.spec.options, **check_options)
        try:
            fitted = fit_dataset(_select_dataset(block, index), self.model, options)
        except InputError as error:
            raise DegenerateDataError(getattr(error, "problem", str(error))) from None
        get_cache: CacheProvider | None = None
        if nulls := self._get_nulls(block):
            epoch = block.datasets[index] // nulls.epoch_length
            get_cache = partial(_get_shared_test, nulls, epoch, options.seed)
        return run_check(fitted, options, stats, get_cache=get_cache)

    def _get_band(self, block: DatasetBlock) -> BandRecorder | None:
        """Return the band that is the whole check of the samples in `block`, if there is one."""
        resolution = self.spec.options.resolution
        if self.band and (resolution == 0 or (not resolution and _is_unrounded(block.source.spec))):
            return self.band
        return None

    def _get_nulls(self, block: DatasetBlock) -> NullDistributionCache | None:
        """Return the simulations that the datasets of `block` share, if they can share any."""
        if self.nulls and not self.spec.options.resolution and _is_unrounded(block.source.spec):
            return self.nulls
        return None


def _has_fixed_diagnostics(spec: CheckSpec) -> bool:
    """Return whether no diagnostic depends on the fitted values, as with at most two groups."""
    design = spec.design
    if spec.formula:
        return False
    return design is None or not (design.covariates or design.columns or design.group_sizes[2:])


def _is_unrounded(source: SourceSpec) -> bool:
    """Return whether the responses of `source` are known to be continuous and not rounded."""
    if isinstance(source.distribution, ResponseSpec) or source.resolution:
        return False
    return all(
        isinstance(component, NamedDistributionSpec)
        and not is_discrete(freeze_distribution(component))
        for _, component in iterate_components(source.distribution)
    )


def _select_dataset(block: DatasetBlock, index: int) -> Dataset:
    """Return the dataset at `index` in `block`, as `check` would convert it from a table."""
    response = np.array([block.y[index] if block.design.k else block.observed[index]])
    if not np.isfinite(response).all():
        raise DegenerateDataError("the dataset has values that are not finite.")
    design = block.design.select_dataset(index)
    if block.design.is_shared:
        return Dataset(design, response)
    # A covariate that is drawn for each dataset may be constant or binary in this one.
    predictors = dict(design.predictors)
    binary_factors = {}
    for name, values in design.predictors.items():
        levels, codes = np.unique(values[0], return_inverse=True)
        if len(levels) == 2:
            binary_factors[name] = GroupingFactor(codes, tuple(f"{level:g}" for level in levels))
            del predictors[name]
    design = replace(design, predictors=predictors, factors=binary_factors | design.factors)
    return Dataset(design, response).drop_redundant_columns()


def _get_shared_test(
    nulls: NullDistributionCache, epoch: int, seed: int, procedure: Procedure, design: Design
) -> dict[Any, Any]:
    """Return a cache that holds the simulations which `check` makes with `seed` for `design`."""

    def simulate() -> dict[Any, Any]:
        # A synthetic response keeps even the last digits independent of the order of tasks.
        response = create_rng("response", seed).normal(size=design.n)
        cache: dict[Any, Any] = {}
        stats = SimulationStats(parallel_map=map)
        procedure.run_test(design, response, create_rng("band", seed, b""), stats, cache)
        return cache

    key = seed, design.n, design.terms.tobytes()
    return get_or_build(nulls.get_cache(epoch), {key: simulate})[0]
