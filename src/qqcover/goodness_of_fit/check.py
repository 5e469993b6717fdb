"""Everything that a check does to one dataset. `check`, studies and `replay` all call it.

`fit_dataset` selects and orders the rows and fits the model. `run_check` runs the global envelope
test, and repeats it without any gross outliers.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import numpy as np

from qqcover.dataset import Dataset, Design
from qqcover.diagnostics.qq import RANDOMIZED, QQPlot
from qqcover.envelope.null import SimulationStats
from qqcover.errors import DegenerateDataError, InputError, RowError
from qqcover.goodness_of_fit.factory import (
    choose_simulation_count,
    create_procedure,
    create_qq_plot,
)
from qqcover.goodness_of_fit.outliers import (
    find_outlier_ranks,
    get_max_outlier_count,
    merge_outlier_refit,
)
from qqcover.goodness_of_fit.procedure import BandRule, Procedure
from qqcover.goodness_of_fit.result import GoodnessOfFitResult
from qqcover.models.model import Fit, Model
from qqcover.models.sample import SampleModel
from qqcover.numerics.kernel import Integers
from qqcover.numerics.seeds import create_rng
from qqcover.options import Options

MAX_CACHED_SAMPLE_SIZE = 10_000  # Up to this n, exact samples of one size share their simulations.
RETEST_DRAWS = 300
MAX_LEVERAGE = 1 - 1e-10
LEVERAGE_REASON = "leverage 1, as for the only row of a group; any value would fit"

type ProgressCallback = Callable[[int, int], None]
# Returns the cache of `Procedure.run_test` that datasets with this procedure and design share.
type CacheProvider = Callable[[Procedure, Design], dict[Any, Any]]


@dataclass(frozen=True)
class FittedDataset:
    """One dataset and its fitted model, ready to be tested.

    Attributes
    ----------
    dataset : Dataset
        The rows that are tested. Counts are in canonical order; `design.input_positions` gives
        each row's position in the input.
    complete : Dataset
        The dataset as it was passed, including the rows of leverage 1.
    qq : QQPlot
    fit : Fit
        The fit of `dataset`.
    is_saturated : bool
        Whether the fit reproduces every 0/1 response, so that no test has power.
    """

    dataset: Dataset
    complete: Dataset
    qq: QQPlot
    fit: Fit
    is_saturated: bool

    @property
    def model(self) -> Model:
        """The model that was fitted."""
        return self.qq.model

    @property
    def design(self) -> Design:
        """The design of the rows that are tested."""
        return self.dataset.design


@dataclass(frozen=True)
class CheckRun:
    """The outcome of `run_check`.

    Attributes
    ----------
    fitted : FittedDataset
    procedure : Procedure
    result : GoodnessOfFitResult
    sorted_rows : ndarray of shape (n,)
        The row indices of `fitted.dataset`, in ascending order of their residuals.
    line : tuple of float
        The intercept and slope of the plotted reference line.
    outlier_ranks : list of int
        The zero-based ranks of the gross outliers that explain a rejection.
    """

    fitted: FittedDataset
    procedure: Procedure
    result: GoodnessOfFitResult
    sorted_rows: Integers
    line: tuple[float, float]
    outlier_ranks: list[int]


def fit_dataset(dataset: Dataset, model: Model, options: Options) -> FittedDataset:
    """Fit `model` to the informative rows of `dataset`, or raise InputError if that fails."""
    tested = _drop_unit_leverage_rows(dataset)
    qq = create_qq_plot(model, tested.design.n, tested.design.k, options)
    with annotate_row_errors(tested):
        model.validate_data(tested)
    is_user_model = not model.can_refit_subset
    is_saturated = not is_user_model and _is_saturated(model, tested.design)
    if is_saturated:  # Randomized residuals could reject only because of their own noise.
        qq = replace(qq, alone=False, residual=qq.residual.replace(RANDOMIZED, "quantile"))
    if model.discrete and not is_user_model:
        tested = _sort_canonically(tested)
    fit = model.fit(tested)
    if np.isnan(fit.mean[0, 0]):
        raise DegenerateDataError(f"the fit of {model.title} does not converge for these data.")
    return FittedDataset(tested, dataset, qq, fit, is_saturated)


def run_check(
    fitted: FittedDataset,
    options: Options,
    stats: SimulationStats | None = None,
    user_band: BandRule | None = None,
    on_progress: ProgressCallback | None = None,
    get_cache: CacheProvider | None = None,
) -> CheckRun:
    """Test `fitted`, or raise InputError if it cannot be tested.

    The simulations are counted in `stats`, whose `parallel_map` changes no result. `user_band`
    replaces the band of `options`. `on_progress` receives the completed and total simulation
    counts. `get_cache` lets datasets that have the same null distribution share its simulations.
    """
    runner = _CheckRunner(options, stats or SimulationStats(), user_band, on_progress, get_cache)
    return runner.run(fitted, get_max_outlier_count(fitted.design.n))


def retest_without_influential_rows(run: CheckRun, options: Options) -> CheckRun:
    """Return `run` with the evidence of a short test under `options` without its influential rows.

    That evidence only ranks the causes, so it is computed if another aspect is flagged too.
    """
    result = run.result
    fitted = run.fitted
    is_needed = result.flagged.get("influence") and sum(result.flagged.values()) > 1
    if not (is_needed and fitted.model.can_refit_subset):
        return run
    (influence,) = (item for item in result.results if item.diagnostic.aspect == "influence")
    mask = np.isin(fitted.design.input_positions, influence.measure_effect().values["positions"])
    options = replace(options, draws=RETEST_DRAWS, level=0.95)
    try:
        others = fit_dataset(
            fitted.dataset.drop_rows(mask).drop_redundant_columns(), fitted.model, options
        )
        retest = _CheckRunner(options, SimulationStats(), None, None, None).run(others, 0).result
    except InputError:  # The other rows are too few, or constant.
        return run
    return replace(run, result=replace(result, evidence_without_influential_rows=retest.evidence))


@contextmanager
def annotate_row_errors(dataset: Dataset) -> Iterator[None]:
    """Turn a RowError into an InputError with the row's label, if `dataset` has row labels."""
    try:
        yield
    except RowError as error:
        if dataset.metadata.row_labels is None:
            raise
        row = dataset.format_row(error.row_index)
        raise InputError(f"{row}: {error.problem.rstrip('.')}.") from None


@dataclass(frozen=True)
class _CheckRunner:
    """The arguments of `run_check` that the tests with and without outliers share."""

    options: Options
    stats: SimulationStats
    user_band: BandRule | None
    on_progress: ProgressCallback | None
    get_cache: CacheProvider | None

    def run(self, fitted: FittedDataset, max_outlier_count: int) -> CheckRun:
        """Test `fitted`, and attribute a rejection to at most `max_outlier_count` outliers."""
        needs_all_rows = fitted.design.has_dependence_columns
        simulation_count = choose_simulation_count(fitted.qq, self.options, needs_all_rows)
        procedure = create_procedure(
            fitted.qq, self.options, simulation_count, self.user_band, needs_all_rows
        )
        for note in fitted.dataset.metadata.notes:
            if note.kind == "declared_dependence":
                procedure = replace(procedure, declared_dependence=note.values["columns"])
        result = self._run_test(fitted, procedure)
        sorted_rows = np.argsort(result.data.residuals[0], kind="stable")
        line = procedure.fit_line(result.x, result.axis, procedure.line)
        run = CheckRun(fitted, procedure, result, sorted_rows, line, [])

        ranks = find_outlier_ranks(result)
        if not 0 < len(ranks) <= max_outlier_count:
            return run
        are_zeros = not fitted.dataset.response[0, sorted_rows[ranks]].any()
        is_zero_inflation = are_zeros and result.flagged.get("zeros")
        is_out_of_support = result.p_value == 0
        has_fixed_rows = not fitted.model.can_refit_subset
        if is_zero_inflation or is_out_of_support or has_fixed_rows:
            return run
        return self._rerun_without_outliers(run, ranks, max_outlier_count - len(ranks))

    def _rerun_without_outliers(
        self, run: CheckRun, ranks: Integers, max_outlier_count: int
    ) -> CheckRun:
        """Return `run` with the outliers at `ranks`, if a test without them confirms them."""
        all_ranks = np.arange(len(run.sorted_rows))
        other_rows = np.delete(all_ranks, run.sorted_rows[ranks])
        try:
            others = run.fitted.dataset.select_rows(other_rows).drop_redundant_columns()
            refitted = fit_dataset(others, run.fitted.model, self.options)
            rerun = self.run(refitted, max_outlier_count)
        except InputError:  # The other rows are too few, or constant.
            return run
        merged = merge_outlier_refit(run.result, rerun.result, ranks, bool(rerun.outlier_ranks))
        if not merged:
            return run
        further_ranks = np.delete(all_ranks, ranks)[rerun.outlier_ranks]
        run = replace(run, outlier_ranks=sorted([*ranks.tolist(), *further_ranks.tolist()]))
        if not run.procedure.band.joint or self.options.line:  # A requested band or line is kept.
            return run
        result, shift, scale = merged
        intercept, slope = rerun.line
        return replace(run, result=result, line=(shift + scale * intercept, scale * slope))

    def _run_test(self, fitted: FittedDataset, procedure: Procedure) -> GoodnessOfFitResult:
        """Run `procedure` once on `fitted`, with the random stream that the seed determines."""
        model = fitted.model
        y = fitted.dataset.response[0]
        # One stream for all counts would bias every borderline decision in the same direction.
        digest = blake2b(y.tobytes()).digest() if model.discrete else b""
        rng = create_rng("band", self.options.seed, digest)
        cache = None
        if self.get_cache:
            cache = self.get_cache(procedure, fitted.design)
        elif isinstance(model, SampleModel) and fitted.qq.axes.fixed:
            is_shared = (
                len(y) <= MAX_CACHED_SAMPLE_SIZE and not fitted.design.has_dependence_columns
            )
            cache = _get_test_cache(procedure, self.options.seed) if is_shared else None

        stats = SimulationStats()
        if model.is_thread_safe:
            stats.parallel_map = self.stats.parallel_map or map
        if on_progress := self.on_progress:
            total = procedure.draws
            total += procedure.pilot_draws if procedure.band.joint else procedure.count_draws
            stats.on_progress = lambda: on_progress(min(stats.simulation_count, total), total)
        try:
            with annotate_row_errors(fitted.dataset):
                result = procedure.run_test(
                    fitted.design, y, rng, stats, cache, fitted.dataset.metadata
                )
        finally:
            self.stats.simulation_count += stats.simulation_count
            self.stats.failure_count += stats.failure_count
            stats.on_progress = None  # The result holds `stats`, and must be picklable.
            stats.parallel_map = None
        return _truncate_band_to_support(result, procedure)


@lru_cache(maxsize=16)
def _get_test_cache(procedure: Procedure, seed: int) -> dict[Any, Any]:
    """Return the cache that all exact samples with this `procedure` and `seed` share."""
    return {}


def _truncate_band_to_support(
    result: GoodnessOfFitResult, procedure: Procedure
) -> GoodnessOfFitResult:
    """Return `result` with no limit beyond the support. No point changes its side of a limit."""
    location, scale = procedure.fit_line(result.judged, result.axis, procedure.base_line)
    support_lower, support_upper = location + scale * np.array(result.axis.law.support(), float)
    return replace(
        result,
        lower=np.maximum(result.lower, min(support_lower, result.x[0])),
        upper=np.minimum(result.upper, max(support_upper, result.x[-1])),
    )


def _drop_unit_leverage_rows(dataset: Dataset) -> Dataset:
    """Return `dataset` without the rows that any fit reproduces exactly."""
    if not dataset.design.k:
        return dataset
    has_unit_leverage = dataset.design.basis.leverage.ravel() > MAX_LEVERAGE
    if not has_unit_leverage.any():
        return dataset
    return dataset.drop_rows(has_unit_leverage, LEVERAGE_REASON).drop_redundant_columns()


def _sort_canonically(dataset: Dataset) -> Dataset:
    """Sort `dataset` by design and response, so that no simulation depends on the input order."""
    by_response = np.argsort(dataset.response[0], kind="stable")
    by_design = dataset.design.select_rows(by_response).canonical_order[0]
    return dataset.select_rows(by_response[by_design])


def _is_saturated(model: Model, design: Design) -> bool:
    """Return whether a 0/1 response has one coefficient for each distinct row of `design`."""
    if design.random_terms or not (model.discrete and model.is_binary(design)):
        return False
    columns = np.vstack([design.terms[0], design.offset])[:, design.canonical_order[0]]
    # Rows of a polynomial basis with equal predictors can differ in their last digits.
    differs = np.abs(np.diff(columns)) > 1e-12 * np.abs(columns).max(axis=1, keepdims=True)
    return bool(differs.any(axis=0).sum() < design.k)
