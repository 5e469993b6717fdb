"""Construction and diagnosis of the user's model, from the argument `fit` or `simulated`."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
lazy from joblib import Parallel, cpu_count, delayed
lazy from joblib.externals.loky import BrokenProcessPool

from qqcover.checks.diagnosis import Diagnosis, diagnose
from qqcover.checks.predictive_width import (
    MIN_WIDTH_RATIO,
    compute_width_ratio,
    report_narrow_predictions,
)
from qqcover.checks.simulated import validate_draws
from qqcover.data.assembly import DEPENDENCE_COLUMNS, create_precision_error
from qqcover.data.from_statsmodels import is_statsmodels
from qqcover.data.inputs import create_dataset, extract_sample
from qqcover.data.values import as_column, has_labels, is_table
from qqcover.dataset import Dataset, Design, GroupingFactor
from qqcover.distributions.families import is_discrete
from qqcover.errors import InputError
from qqcover.models.model import Model
from qqcover.models.user import PredictiveSampleModel, RefittedUserModel
from qqcover.models.user.function import CENTRE, SUMMARIES, PredictiveDistribution
from qqcover.models.user.shrinkage import estimate_smoothing
from qqcover.numerics.kernel import Array
from qqcover.numerics.seeds import create_rng
from qqcover.options import PARAMETER_FORMULAS, Options

DEFAULT_REFIT_COUNT = 1000
PROBE_COUNT = 16  # The number of refits that measure how closely a fit follows its response.
MAX_LEVERAGE = 0.8
SECONDS_PER_BATCH = 0.5  # between updates of the progress bar
WORKER_STARTUP_SECONDS = 2.0  # Workers are used only if they save more than this.


def diagnose_user_model(dataset: Dataset, model: Model, options: Options) -> Diagnosis:
    """Diagnose `dataset` under the user's `model`, and report if it is far too narrow."""
    width_ratio = compute_width_ratio(model, dataset.response[0])
    if width_ratio < MIN_WIDTH_RATIO:
        return diagnose(dataset, options, model)
    # Rounding draws of a mean to the step of a count response would supply the missing noise.
    options = replace(options, resolution=options.resolution or 0.0)
    return report_narrow_predictions(diagnose(dataset, options, model), width_ratio)


def create_user_model(
    data: Any,
    formula: str | None,
    fit: Any,
    simulated: Any,
    row_columns: Mapping[str, Any],
    options: Options,
) -> tuple[Dataset, Model]:
    """Return the dataset and the model. `formula` names only the response and the predictors."""
    if fit is not None and simulated is not None:
        raise InputError("give fit or simulated, not both.")
    defaults = Options()
    for name in (
        "family",
        "link",
        "reference",
        "censoring_limits",
        "correlation",
        *PARAMETER_FORMULAS,
    ):
        if getattr(options, name) != getattr(defaults, name):
            raise InputError(f"your own model brings its own {name}; do not give one.")
    for name in sorted(row_columns.keys() - DEPENDENCE_COLUMNS):
        raise InputError(f"your own model must allow for the {name} itself; do not give them.")
    if is_statsmodels(data) or (isinstance(data, Mapping) and formula is None):
        raise InputError("your own model takes one response, or a table and a formula.")
    dataset = _remove_terms(create_dataset(data, formula, row_columns))
    if dataset.metadata.origin:
        raise create_precision_error("the values")
    if simulated is not None:
        draws = validate_draws(simulated, data, dataset, options.seed)
        return dataset, PredictiveSampleModel.from_draws(dataset.response[0], draws)
    for row, reason, _ in dataset.metadata.dropped:
        raise InputError(f"row {row}: {reason}. fit is given every row, so leave such rows out.")
    response_name = dataset.metadata.response_name if formula else extract_sample(data)[0].name
    y = pd.Series(dataset.response[0], dataset.row_labels, name=response_name)
    refit_count = options.draws or DEFAULT_REFIT_COUNT
    return dataset, _create_refitted_model(fit, y, data, formula, refit_count)


def _remove_terms(dataset: Dataset) -> Dataset:
    """Return `dataset` with only the variables to plot against. Groupings become factors."""
    design, metadata = dataset.design, dataset.metadata
    groupings = {term.name: GroupingFactor(term.codes, term.labels) for term in design.random_terms}
    design = replace(
        Design.from_terms(np.empty((1, 0, design.n))),
        predictors=design.predictors,
        factors=design.factors | groupings,
        cluster=design.cluster,
        time=design.time,
        coordinates=design.coordinates,
        row_index=design.row_index,
    )
    notes = tuple(note for note in metadata.notes if note.kind != "collinear_terms")
    metadata = replace(metadata, term_names=(), is_sample=False, row_columns=(), notes=notes)
    return replace(dataset, design=design, metadata=metadata).drop_redundant_columns()


def _create_refitted_model(
    function: Any, y: pd.Series, data: Any, formula: str | None, refit_count: int
) -> RefittedUserModel:
    """Return the model that calls `function`, after timing it on `y` and probing its leverage."""
    if not callable(function):
        raise InputError(
            "fit must be a function from a response to a frozen SciPy distribution, not a "
            f"{type(function).__name__}."
        )
    raw_response = y if formula or is_table(data) else as_column(data).infer_objects()
    call = _UserFitFunction(
        function, y if has_labels(data) else None, raw_response.dtype.kind in "biu"
    )
    values = y.to_numpy()
    call.predict_distribution(values)  # the first call may compile, so the second is timed
    start_time = perf_counter()
    distribution = call.predict_distribution(values)
    call = replace(call, discrete=is_discrete(distribution.frozen))
    distribution.summarize(values, call.discrete)
    seconds = perf_counter() - start_time
    refit = _RefitExecutor(call, values, seconds * refit_count)
    responses = distribution.sample(create_rng("smoothing"), PROBE_COUNT)
    leverage, is_smoother = estimate_smoothing(responses, refit(responses)[:, CENTRE])
    if leverage > MAX_LEVERAGE:
        raise InputError(
            f"fit nearly interpolates its response (mean leverage {leverage:.2f}), so its "
            "residuals do not show the errors. Return out-of-fold predictions."
        )
    return RefittedUserModel(
        is_smoother=is_smoother,
        discrete=call.discrete,
        support_lower=float(np.min(distribution.lowest)),
        support_upper=float(np.max(distribution.highest)),
        y=values,
        distribution=distribution,
        refit=refit,
        predict=call.predict_distribution,
        max_batch_size=refit.worker_count * int(np.clip(SECONDS_PER_BATCH / seconds, 4, 256)),
        default_draws=DEFAULT_REFIT_COUNT,
    )


@dataclass(frozen=True)
class _UserFitFunction:
    """The user's function, called with responses of the same type as the observed one."""

    function: Callable[[Any], Any]
    template: pd.Series | None
    is_integer: bool
    discrete: bool = False

    def predict_distribution(self, y: Array) -> PredictiveDistribution:
        """Return the function's predictive distribution for the response `y`, (n,)."""
        values: Any = y.astype(np.int64 if self.is_integer and (y == np.rint(y)).all() else float)
        if self.template is not None:
            values = pd.Series(values, self.template.index, name=self.template.name)
        try:
            frozen = self.function(values)
        except Exception as error:
            raise InputError(f"fit raised {type(error).__name__}: {error}") from error
        return PredictiveDistribution(frozen, len(y))

    def __call__(self, responses: Array) -> tuple[Array, str]:
        """Return the summaries of the fits to `responses`, and the message of the last failure.

        Summaries are returned because not every distribution can be pickled.
        """
        summaries, reason = np.full((len(responses), SUMMARIES, responses.shape[1]), np.nan), ""
        for summary, y in zip(summaries, responses, strict=True):
            try:
                summary[:] = self.predict_distribution(y).summarize(y, self.discrete)
            except InputError as error:
                reason = str(error)
        return summaries, reason


class _RefitExecutor:
    """A runner of refits, which uses one process for each core if that saves time."""

    def __init__(self, call: _UserFitFunction, y: Array, seconds: float) -> None:
        """Choose the number of workers from `seconds`, the serial duration of all refits."""
        self.call = call
        self.y = y
        self.has_succeeded = False
        self.worker_count = (
            cpu_count() if seconds * (1 - 1 / cpu_count()) > WORKER_STARTUP_SECONDS else 1
        )

    def __call__(self, responses: Array) -> Array:
        parts = self._run_in_workers(responses) if 1 < self.worker_count <= len(responses) else None
        if parts is None:
            parts = [self.call(responses)]
            self.call(self.y[None])  # Restore an estimator that is fitted in place.
        summaries, reasons = zip(*parts, strict=True)
        all_summaries = np.concatenate(summaries)
        self.has_succeeded |= not np.isnan(all_summaries[:, 0, 0]).all()
        if not self.has_succeeded:
            raise InputError(f"no simulated response could be refitted: {max(reasons)}")
        return all_summaries

    def _run_in_workers(self, responses: Array) -> list[tuple[Array, str]] | None:
        """Refit `responses` in workers, or return None if the function fails in them."""
        tasks = (delayed(self.call)(part) for part in np.array_split(responses, self.worker_count))
        try:
            parts = Parallel(self.worker_count, max_nbytes=None)(tasks)
        except pickle.PicklingError, BrokenProcessPool:
            parts = None
        if parts is None or all(np.isnan(summaries).all() for summaries, _ in parts):
            self.worker_count, parts = 1, None
        return parts
