"""Bootstrap estimation of the coverage of a fitted model's confidence intervals.

Responses are simulated at the fitted coefficients, with errors that have the shape, the variance
and the correlation of the residuals rather than of the model. Each is refitted, and the intervals
of every method are compared with those coefficients.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from qqcover.catalogue.intervals import INTERVAL_METHODS, RECOMMENDED
from qqcover.checks.advice.populations import BootstrapPopulation, create_population
from qqcover.checks.correlated_errors import has_unmodeled_correlation
from qqcover.checks.diagnosis import Diagnosis
from qqcover.dataset import Dataset, Design
from qqcover.errors import InputError
from qqcover.inference.intervals.batch import BatchInference
from qqcover.models.least_squares import least_squares
from qqcover.models.model import Fit, Model
from qqcover.numerics.kernel import Array
from qqcover.numerics.seeds import create_rng

MAX_DRAW_COUNT, MIN_DRAW_COUNT = 10_000, 500  # Monte Carlo errors of 0.002 and 0.01
OPERATION_BUDGET = 2e7  # rows times coefficients times draws, in a few seconds
DEPENDENT_COST_RATIO = 25  # of the methods for mixed and serial data to the others
# A bootstrap is rated on fewer datasets, and with few resamples: this many beyond its limits.
MAX_BOOTSTRAP_DRAW_COUNT, MIN_BOOTSTRAP_DRAW_COUNT = 1000, 200
BOOTSTRAP_TAIL_COUNT = 2
MAX_RESAMPLE_COUNT = 1999
MAX_BATCH_VALUES = 1 << 19  # rows times coefficients times draws in memory at once
MIN_RESIDUAL_DF = 8  # degrees of freedom
RANGE_PROBABILITIES = 0.005, 0.995
COVERAGE_TOLERANCE = 0.02  # A method is adequate unless it is this far short, plus twice its mcse.
# The methods that take their standard errors from the model, by the names that tables show.
MODEL_BASED_METHODS = "usual", "satterthwaite", "parametric_bootstrap", "between_within"
METHOD_ORDER = *(name for name in INTERVAL_METHODS if name != RECOMMENDED), RECOMMENDED


class RatedMethod(NamedTuple):
    """A key of `INTERVAL_METHODS`, the design that it is given, and its label in the table."""

    name: str
    design: Design
    label: str


@dataclass(frozen=True)
class CoverageStudy:
    """Simulations from `population`, for the `fit` of `dataset`, which has all dependence."""

    model: Model
    dataset: Dataset
    fit: Fit
    population: BootstrapPopulation
    level: float
    rng: np.random.Generator

    def simulate(self, draws: int) -> list[tuple[Dataset, Fit]]:
        """Return `draws` datasets in batches, each with its fit."""
        design = self.dataset.design
        size = max(MAX_BATCH_VALUES // (design.n * design.k), 1)
        datasets = (
            self.dataset.with_response(self.population.simulate(self.rng, min(size, draws - first)))
            for first in range(0, draws, size)
        )
        return [(dataset, self.model.fit(dataset, self.fit)) for dataset in datasets]

    def infer(self, method: RatedMethod, dataset: Dataset, fit: Fit) -> BatchInference:
        """Prepare `method` for the responses of `dataset`."""
        options = {}
        if INTERVAL_METHODS[method.name].resamples:
            count = math.ceil(BOOTSTRAP_TAIL_COUNT / (1 - self.level) - 1e-9) - 1
            options["draws"] = min(count, MAX_RESAMPLE_COUNT)
        dataset = replace(dataset, design=method.design)
        return BatchInference.from_fit(method.name, self.model, dataset, fit, self.rng, **options)

    @np.errstate(all="ignore")
    def measure_intervals(self, method: RatedMethod, batches: list[tuple[Dataset, Fit]]) -> Array:
        """Return the errors, widths and variances of `method`, with shape (3, dataset_count, k).

        An error is in units of the distance from the estimate to the limit on the truth's side.
        """
        results = []
        for batch in batches:
            estimate, se, _, low, high, _ = self.infer(method, *batch).compute_intervals(self.level)
            error = self.fit.coefficients - estimate
            results.append([error / (np.where(error > 0, high, low) - estimate), high - low, se**2])
        return np.concatenate(results, axis=1)

    def compute_robust_variances(self, batches: list[tuple[Dataset, Fit]]) -> Array:
        """Return the variances that allow for all dependence, (dataset_count, k), or NaN."""
        design = self.dataset.design
        is_series = design.time is not None and design.cluster is None and not design.random_terms
        is_series |= self.model.has_serial_errors
        method = RatedMethod(RECOMMENDED if is_series else "bell_mccaffrey", design, "")
        with suppress(InputError):  # Crossed factors have no robust variance.
            return self.measure_intervals(method, batches)[2]
        return np.full((sum(len(dataset.response) for dataset, _ in batches), design.k), np.nan)

    def compute_dispersions(self, batches: list[tuple[Dataset, Fit]]) -> Array:
        """Return the mean square of each dataset's scores, with shape (dataset_count,)."""
        return np.concatenate([(self.model.compute_scores(*x) ** 2).mean(axis=1) for x in batches])

    def rate_intervals(
        self, errors: Array, inflation: Array, dispersions: Array
    ) -> tuple[float, float, float, float]:
        """Return one coefficient's coverage, its mcse, and the limits of its range or NaN.

        Each argument has a value for the data and then for each draw. `inflation` is the robust
        variance over the method's, or NaN if that says nothing of the coverage.
        """
        errors = errors[1:]
        coverage, low, high = float(np.mean(errors <= 1)), np.nan, np.nan
        if np.isfinite(inflation[0]):
            low, high = _compute_coverage_range(errors, inflation)
            population, design = self.population, self.dataset.design
            is_pooled = not (
                population.is_heteroscedastic or has_unmodeled_correlation(self.model, design)
            )
            if population.is_estimated and is_pooled:
                coverage = _correct_coverage(errors, dispersions)
            elif population.is_estimated or not low <= coverage <= high:
                coverage = _correct_coverage(errors, inflation)
        mcse = math.sqrt(coverage * (1 - coverage) / len(errors))
        limits = np.minimum(low, coverage - 2 * mcse), np.maximum(high, coverage + 2 * mcse)
        low, high = np.clip(limits, 0, 1)
        return coverage, mcse, low, high


def estimate_check_coverage(check: Diagnosis) -> pd.DataFrame:
    """Return `estimate_coverage` for the terms of `check`, or for the mean of a sample."""
    fitted = check.fitted
    model, design, names = fitted.model, fitted.design, fitted.dataset.metadata.term_names
    if not fitted.regression:
        model, names = least_squares, ("mean",)
        intercept_design = Design.from_terms(np.ones((1, 1, design.n)))
        design = replace(intercept_design, time=design.time, cluster=design.cluster)
    unused = check.unused_dependence
    findings = check.aspects.query("flagged and aspect == 'autocorrelation'")["where"]
    has_time = design.time is not None or "time" in unused
    time_predictor = next((x for x in findings if x in design.predictors and not has_time), None)
    rng = create_rng("coverage", check.options.seed)
    return estimate_coverage(
        model, design, fitted.y, names, check.options.level, rng,
        unused=unused, time_predictor=time_predictor,
    )  # fmt: skip


def estimate_coverage(
    model: Model,
    design: Design,
    y: Array,
    names: Sequence[str],
    level: float,
    rng: np.random.Generator,
    draws: int | None = None,
    methods: Sequence[str] = METHOD_ORDER,
    unused: Mapping[str, Any] = frozendict(),
    time_predictor: str | None = None,
) -> pd.DataFrame:
    """Return a row for each term in `names` and each of `methods` that applies to `y`, (n,).

    The rows also depend on the `cluster` or `time` in `unused`, which only the recommended method
    is given, and on their order along `time_predictor`, which only an additional row is.
    """
    default_design = replace(design, **unused) if unused else design
    true_design = default_design
    if time_predictor is not None:
        true_design = replace(default_design, time=design.predictors[time_predictor][0])
    dataset = Dataset(true_design, y[None])
    fit = _fit_and_validate(model, dataset)
    study = CoverageStudy(
        model, dataset, fit, create_population(model, dataset, fit, rng), level, rng
    )
    rated = [RatedMethod(x, default_design if x == RECOMMENDED else design, x) for x in methods]
    if time_predictor is not None:
        label = f"{RECOMMENDED} with time={time_predictor!r}"
        rated.append(RatedMethod(RECOMMENDED, true_design, label))
    draws, bootstrap_draws = (draws, draws) if draws else _choose_draw_counts(true_design)
    bootstrap_batches = study.simulate(bootstrap_draws)
    batches = bootstrap_batches + study.simulate(draws - bootstrap_draws)
    if 2 * sum(np.isfinite(refit.mean[:, 0]).sum() for _, refit in batches) < draws:
        raise InputError("most responses like these cannot be refitted, so coverage is unknown.")
    batches.insert(0, (dataset, fit))  # Each statistic's first row is the observed one.
    robust_variances = study.compute_robust_variances(batches)
    is_dependent = true_design.cluster is not None or true_design.time is not None
    if design.random_terms and is_dependent and np.isnan(robust_variances).all():
        raise InputError(
            "coverage cannot allow for a `cluster` or a `time` beside crossed grouping factors."
        )
    dispersions = study.compute_dispersions(batches)

    rows = []
    for method in rated:
        try:
            shown_name = study.infer(method, dataset, fit).method.name
        except InputError:  # The method does not apply.
            continue
        is_bootstrap = INTERVAL_METHODS[method.name].resamples
        selected = batches[: 1 + len(bootstrap_batches)] if is_bootstrap else batches
        errors, widths, variances = study.measure_intervals(method, selected)
        with np.errstate(all="ignore"):
            inflation = robust_variances[: len(errors)] / variances
        if shown_name not in MODEL_BASED_METHODS and method.design is true_design:
            inflation[:] = np.nan  # A robust method follows the true variance itself.
        for j, term in enumerate(names):
            is_valid = np.append(True, ~np.isnan(errors[1:, j]))
            if is_valid[1:].any():
                statistics = errors[:, j], inflation[:, j], dispersions[: len(errors)]
                rating = study.rate_intervals(*(values[is_valid] for values in statistics))
                rows.append((j, term, method.label, *rating, np.median(widths[is_valid, j][1:])))
    columns = ["index", "term", "interval", "coverage", "mcse", "low", "high", "width"]
    table = pd.DataFrame(rows, columns=columns).sort_values("index", kind="stable")
    reported = _select_reported_method(table, rated[-1].label, level)
    table["report"] = table["interval"] == reported
    return table.drop(columns=["index", "width"]).reset_index(drop=True)


def _choose_draw_counts(design: Design) -> tuple[int, int]:
    """Return the numbers of simulated datasets for `design`: in all, and for the bootstraps."""
    is_costly = design.random_terms or design.time is not None
    count = OPERATION_BUDGET / (design.n * design.k * (DEPENDENT_COST_RATIO if is_costly else 1))
    return (
        int(np.clip(count, MIN_DRAW_COUNT, MAX_DRAW_COUNT)),
        int(np.clip(count / 25, MIN_BOOTSTRAP_DRAW_COUNT, MAX_BOOTSTRAP_DRAW_COUNT)),
    )


def _select_reported_method(table: pd.DataFrame, preferred: str, level: float) -> str:
    """Return `preferred` if it is adequate for all terms, or else the best method in `table`.

    That is the narrowest adequate one, or else the one whose least coverage is highest.
    """
    shortfalls = (level - table["coverage"] - 2 * table["mcse"]).groupby(table["interval"]).max()
    adequate = shortfalls.index[shortfalls <= COVERAGE_TOLERANCE]
    if preferred in adequate:
        return preferred
    if len(adequate):
        return str(np.log(table["width"]).groupby(table["interval"]).mean()[adequate].idxmin())
    return str(table.groupby("interval")["coverage"].min().idxmax())


def _compute_coverage_range(errors: Array, inflation: Array) -> tuple[float, float]:
    """Return the coverages at the scales of `errors`, (draws,), that the data are consistent with.

    `inflation` is the robust variance over the method's, for the data and then for each draw.
    """
    quantiles = np.nanquantile(inflation[1:], RANGE_PROBABILITIES)
    low, high = (float(np.mean(errors**2 * inflation[0] <= quantile)) for quantile in quantiles)
    return low, high


def _correct_coverage(errors: Array, inflation: Array) -> float:
    """Return a model-based interval's coverage, corrected for a misspecified variance function.

    The arguments are those of `_compute_coverage_range`. Coverage depends mainly on the variance
    inflation, of which the observed one is a noisy estimate. The errors are scaled by c times its
    root, where c makes this estimator unbiased over the simulations, whose coverage is known.
    """
    observed_inflation, inflation = inflation[0], inflation[1:][np.isfinite(inflation[1:])]
    errors = np.concatenate([[0], np.sort(errors), [2 * errors.max()]])
    fractions = np.concatenate([[0], (np.arange(len(errors) - 2) + 0.5) / (len(errors) - 2), [1]])
    roots, coverage = np.sqrt(inflation[inflation > 0]), np.interp(1, errors, fractions)
    if not 0 < coverage < 1:
        return float(coverage)

    def compute_bias(log_c: float) -> float:
        return np.interp(np.exp(-log_c) / roots, errors, fractions).mean() - coverage

    with np.errstate(divide="ignore"):
        threshold = np.exp(-brentq(compute_bias, -50, 50)) / np.sqrt(observed_inflation)
    return float(np.interp(threshold, errors, fractions))


def _fit_and_validate(model: Model, dataset: Dataset) -> Fit:
    """Return the fit of `model`, or raise InputError if its coverage cannot be estimated."""
    design = dataset.design
    if design.coordinates is not None:
        raise InputError("coverage cannot simulate spatial correlation (`coordinates`).")
    if model.is_censored(design):
        raise InputError("coverage resamples residuals, and censored responses have none.")
    if not design.k:
        raise InputError("no coefficients were estimated here, so there are no intervals to judge.")
    if design.n - design.k < MIN_RESIDUAL_DF:
        raise InputError(
            f"{design.n} rows for {design.k} coefficients show too little of the errors. Coverage "
            f"needs at least {design.k + MIN_RESIDUAL_DF}."
        )
    fit = model.fit(dataset)
    if np.isnan(fit.mean).any():
        raise InputError("the model cannot be fitted to these data, so it has no intervals.")
    if model.detect_separation(dataset, fit)[0]:
        raise InputError(
            "some coefficients are infinite in truth, as for a group of zeros, so no interval can "
            "cover them. Leave that group out."
        )
    return fit
