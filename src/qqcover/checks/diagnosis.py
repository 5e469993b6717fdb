"""The check of a user's dataset: its fit, its test, and the tables of what was found."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from os import process_cpu_count
from typing import Any

import numpy as np
import pandas as pd

from qqcover.checks.collinearity import collect_collinearity_notes
from qqcover.checks.departure import measure_departure
from qqcover.checks.fitting import Fitted, fit_model
from qqcover.checks.ranking import rank_aspects, rank_diagnostics
from qqcover.dataset import Dataset
from qqcover.diagnostics.piles import find_piles
from qqcover.diagnostics.selection import list_applicable_aspects
from qqcover.distributions.axis import Plot
from qqcover.envelope.limits import Limits
from qqcover.envelope.null import SimulationStats
from qqcover.goodness_of_fit.check import CheckRun, retest_without_influential_rows, run_check
from qqcover.goodness_of_fit.procedure import Procedure
from qqcover.goodness_of_fit.result import GoodnessOfFitResult
from qqcover.models.censored.model import CensoredModel
from qqcover.models.model import Model
from qqcover.notes import Note
from qqcover.numerics.kernel import Array
from qqcover.numerics.rank import find_independent_terms
from qqcover.options import Options
from qqcover.report.check_findings import CheckFindings
from qqcover.report.departure import DISTANCE_MEASURE, Departure, format_departure
from qqcover.report.effects import format_effect, format_measure
from qqcover.report.plots.scale import transform_plot_scale
from qqcover.report.progress import show_progress

MAX_THREAD_COUNT = 8  # Each thread holds a batch of simulations in memory.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Diagnosis(CheckFindings):
    """The findings of a check, with the input and the fit from which other analyses start."""

    dataset: Dataset  # as it was converted from the user's input
    user_model: Model | None
    fitted: Fitted
    # The fields "cluster" and "time" of `fitted.design` that the table's unused columns suggest.
    unused_dependence: dict[str, Any] = field(default_factory=dict)


def diagnose(
    dataset: Dataset,
    options: Options,
    user_model: Model | None = None,
    means: Array | None = None,
) -> Diagnosis:
    """Fit and test the model of `options`, or `user_model`, on `dataset`.

    `means` holds an imported fit's mean for each input row. The new fit must reproduce them.
    """
    fitted = fit_model(dataset, options, user_model, means)
    run = _run_with_progress(fitted, options)
    metadata = fitted.dataset.metadata
    notes = [*metadata.notes, *collect_collinearity_notes(fitted.complete)]
    location, scale = _get_fixed_location_scale(run)
    if _can_be_shifted(fitted, run.result, options):
        # Least squares scales its residuals itself, so only their location is informative.
        location = 0.0
        scale = None
        notes.append(Note("no_intercept"))
    if not user_model and (limits_note := _suggest_censoring_limits(run.result, options)):
        notes.append(limits_note)
    departure = measure_departure(run.result, location, scale, run.outlier_ranks)

    result = run.result
    plot = Plot(result.axis, *run.line, result.x, result.lower, result.upper)
    plot = transform_plot_scale(fitted.model, plot, fitted.y[run.sorted_rows])
    result = replace(result, axis=plot.axis, x=plot.observed, lower=plot.lower, upper=plot.upper)
    rows = fitted.dataset.row_labels.to_flat_index()[run.sorted_rows]
    limits = Limits(plot.lower, plot.upper)
    points = create_points_table(rows, plot.axis.quantiles, plot.observed, limits)
    if fitted.dataset.sample_names is not None:
        points["group"] = fitted.dataset.sample_names[run.sorted_rows]
    if fitted.model.is_censored(fitted.design):
        censoring = result.results[0].data.censoring
        assert censoring is not None
        points["censoring"] = censoring[0, run.sorted_rows]
    parameters = {name: float(values[0]) for name, values in fitted.fit.parameters.items()}
    return Diagnosis(
        options=options,
        procedure=run.procedure,
        test_result=result,
        points=points,
        intercept=plot.intercept,
        slope=plot.slope,
        aspects=_create_aspects_table(result, departure),
        untested_aspects=_find_untested_aspects(run.procedure, fitted),
        departure=departure,
        coefficients=fitted.coefficients,
        parameters=parameters | result.axis.estimates,
        log_likelihood=fitted.log_likelihood,
        aic=2 * (fitted.parameter_count - fitted.log_likelihood),
        dropped=list(metadata.dropped),
        raw_notes=notes,
        response_name=metadata.response_name,
        is_regression=fitted.regression,
        is_saturated=fitted.is_saturated,
        dataset=dataset,
        user_model=user_model,
        fitted=fitted,
    )


def create_points_table(
    rows: pd.Index, theoretical: Array, observed: Array, limits: Limits
) -> pd.DataFrame:
    """Return the table of a Q-Q plot's points, from sorted arrays of shape (n,)."""
    points = {"row": rows, "theoretical": theoretical, "observed": observed}
    return pd.DataFrame(points | limits._asdict() | {"outside": limits.is_outside(observed)})


def _run_with_progress(fitted: Fitted, options: Options) -> CheckRun:
    """Return `run_check` of `fitted`, simulated on several threads and with a progress bar."""
    thread_count = min(process_cpu_count() or 1, MAX_THREAD_COUNT)
    with show_progress("Simulating") as show, ThreadPoolExecutor(thread_count) as executor:
        stats = SimulationStats(parallel_map=partial(executor.map, buffersize=thread_count))
        run = run_check(fitted, options, stats, on_progress=show)
    return retest_without_influential_rows(run, options)


def _suggest_censoring_limits(result: GoodnessOfFitResult, options: Options) -> Note | None:
    """Return a note if `result` is flagged for a pile at an extreme that could be censored."""
    data = result.data
    is_normal = options.family == "gaussian" and not data.model.link.scale
    is_supported = is_normal or isinstance(data.model, CensoredModel)
    if not (is_supported and result.flagged.get("shape")):
        return None
    if data.design.random_terms or data.model.is_censored(data.design):
        return None
    values = {pile.side: pile.value for pile in find_piles(data, result.process) if pile.side}
    limits = values.get(-1), values.get(1)
    return Note("possible_censoring", frozendict(limits=limits)) if values else None


def _get_fixed_location_scale(run: CheckRun) -> tuple[float | None, float | None]:
    """Return the residuals' location and scale under the model, or None for each that is free."""
    axis = run.result.axis
    if axis.known and run.procedure.base_line == "known" and not run.fitted.model.pivotal:
        return axis.known
    return axis.fixed_location_scale


def _can_be_shifted(fitted: Fitted, result: GoodnessOfFitResult, options: Options) -> bool:
    """Return whether a missing intercept may explain the points outside in a least-squares fit."""
    if not (fitted.model.pivotal and fitted.regression and result.axis.known):
        return False
    if options.half_normal or not result.outside.any():
        return False
    terms = fitted.design.terms[0]
    with_intercept = np.vstack([terms, np.ones(fitted.design.n)])
    return len(find_independent_terms(with_intercept)) > len(terms)


def _find_untested_aspects(procedure: Procedure, fitted: Fitted) -> list[str]:
    """Return the aspects that apply to a model with predictors, but that `procedure` omits."""
    design = fitted.design
    has_variables = design.predictors or design.factors or design.has_dependence_columns
    if not procedure.aspects or not has_variables:
        return []
    applicable = list_applicable_aspects(procedure.model, design)
    return [aspect for aspect in applicable if aspect not in procedure.aspects]


def _create_aspects_table(result: GoodnessOfFitResult, departure: Departure) -> pd.DataFrame:
    """Return `Check.aspects` for `result`, whose Q-Q plot has `departure`."""
    effects = {}
    for aspect, diagnostic_result in rank_diagnostics(result).items():
        effect = diagnostic_result.measure_effect()
        effects[aspect] = effect.where, effect.size, format_measure(effect), format_effect(effect)
    effects["shape"] = "", departure.typical_distance, DISTANCE_MEASURE, format_departure(departure)
    return pd.DataFrame(
        [
            (aspect, result.p_values[aspect], result.flagged[aspect], *effects[aspect])
            for aspect in rank_aspects(result, has_outliers=bool(departure.outliers))
        ],
        columns=["aspect", "p_value", "flagged", "where", "size", "measure", "finding"],
    )
