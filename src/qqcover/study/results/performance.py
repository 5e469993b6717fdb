"""The performance measures of Morris, White and Crowther, each with its Monte Carlo error."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qqcover.numerics.kernel import Array
from qqcover.study.config.measures import Measure
from qqcover.study.config.plan import Cell
from qqcover.study.generate.sources import get_source
from qqcover.study.generate.truth import Truth
from qqcover.study.measures.accumulator import Accumulator
from qqcover.study.measures.analyses import NO_ESTIMAND
from qqcover.study.measures.histograms import Histogram
from qqcover.study.measures.outcome_sums import CLUSTER_COUNT, COUNTS, OFFSET_SUMS, SUMS
from qqcover.study.measures.recorders import get_recorder
from qqcover.study.results.jackknife import compute_jackknife_error, leave_one_out

ValueWithError = tuple[float, float]  # a value, and its Monte Carlo standard error
RATES = "coverage", "rejection", "too_low", "too_high"
MEASURES = (
    "mean",
    "median",
    "bias",
    "empirical_se",
    "mse",
    "rmse",
    "model_se",
    "se_error",
    "coverage",
    "too_low",
    "too_high",
    "bias_eliminated_coverage",
    "width",
    "median_width",
    "rejection",
)


@dataclass(frozen=True)
class Performance:
    """The measures of one `term`. A measure is NaN unless every analysed dataset has its inputs."""

    accumulator: Accumulator
    term: str
    centre: float  # from which the errors were measured, if the truth is constant
    reference_truth: Truth  # for a generator, that of its first dataset
    truth_source: str

    @classmethod
    def from_accumulator(
        cls, cell: Cell, measure: Measure, accumulator: Accumulator
    ) -> Iterator[Performance]:
        """Yield the performance of `measure` in `cell` for each term that has results."""
        analysis = get_recorder(measure.spec)
        source = get_source(cell.source)
        expected_terms = analysis.get_estimands(source)
        other_terms = sorted(set(accumulator.list_names("counts ")) - set(expected_terms))
        for term in (*expected_terms, *other_terms):
            centre = analysis.get_centre(source, term)
            truth = analysis.get_truth(source, term)
            performance = cls(accumulator, term, centre, truth, analysis.describe_truth(source))
            counts = performance._totals
            if term == NO_ESTIMAND and accumulator.list_names("statistic "):
                has_row = counts["estimate"] or counts["se"] or counts["tested"]
            else:
                has_row = term in expected_terms or counts["analysed"] or counts["infinite"]
            if has_row:
                yield performance

    def create_row(self) -> dict[str, Any]:
        """Return the columns of this term's row of `estimates`."""
        measures = self._summarize_estimates() | self._summarize_intervals()
        measures |= {name: self.compute_rate(name) for name in RATES}
        columns: dict[str, Any] = {"term": self.term, "truth": self.truth}
        for name in MEASURES:
            columns[name], columns[f"{name}_mcse"] = measures[name]
        suffix = " (varies)" if self._has_varying_truth else ""
        return columns | {
            "unbounded": self._totals["interval"] - self._totals["bounded"],
            "infinite": self._totals["infinite"],
            "analysed": self._totals["analysed"],
            "replicates": self.accumulator.replicates,
            "failures": self.failure_count,
            "truth_source": "none" if np.isnan(self.truth) else self.truth_source + suffix,
        }

    def compute_rate(self, name: str) -> ValueWithError:
        """Return the rate `name`. Its error is binomial, plus what shared random draws add."""
        rate = self.statistics[name][0]
        variance = rate * (1 - rate) / self._sums["analysed"][0]
        added_variances = (
            np.fmax(compute_jackknife_error(statistics[name]) ** 2 - variance, 0)
            for statistics, is_shared in zip(
                (self.statistics, self.fold_rates), self.sharing, strict=True
            )
            if is_shared
        )
        return rate, np.sqrt(variance + sum(added_variances))

    def compute_max_mcse(self) -> float:
        """Return the largest error of the rates, or the error of the bias if there is no rate."""
        analysed_count = self._totals["analysed"]
        if not analysed_count:
            return 0.0 if self.failure_count == self.accumulator.replicates else np.inf
        errors = [self.compute_rate(name)[1] for name in ("coverage", "rejection")]
        if np.isnan(errors).all():
            errors = [self._summarize_estimates()["bias"][1]]
        return np.nanmax([1 / analysed_count, *errors])

    @cached_property
    def truth(self) -> float:
        """The truth, or its mean over the analysed datasets. It is NaN if any of them has none."""
        counts = self.accumulator.sums.get(f"truths {self.term}")
        if counts is None or not self._totals["analysed"]:
            return float(self.reference_truth.value)
        unknown_count, _ = counts
        mean_offset = self._sums["offset"][0] / self._totals["analysed"]
        return np.nan if unknown_count else self.centre + mean_offset

    @property
    def failure_count(self) -> int:
        totals = self._totals
        return count_selected(self.accumulator) - totals["analysed"] - totals["infinite"]

    @property
    def sharing(self) -> np.ndarray:
        """Whether datasets share random draws within a cluster, and whether within a fold."""
        return self.accumulator.sums["sharing"] > 0

    @cached_property
    def statistics(self) -> dict[str, Array]:
        """The measures in jackknife form, over the clusters."""
        sums = self._sums
        truth_mask = 0 * self.truth
        count = _require_complete(sums, "estimate")
        mean_error = sums["error"] / count
        mse = sums["error2"] / count
        sd = np.sqrt(np.maximum(mse - mean_error**2, 0) * count / (count - 1))
        if self._has_varying_truth:  # errors from a truth and from the centre must not be mixed
            sd += truth_mask
        model_se = np.sqrt(sums["se2"] / _require_complete(sums, "se"))
        return _compute_rates(sums, truth_mask) | {
            "mean": self.centre + mean_error + sums["offset"] / count,
            "bias": mean_error + truth_mask,
            "empirical_se": sd,
            "mse": mse + truth_mask,
            "rmse": np.sqrt(mse) + truth_mask,
            "model_se": model_se,
            "se_error": model_se / sd - 1,
            "width": sums["width"] / sums["bounded"] + 0 * _require_complete(sums, "interval"),
        }

    @cached_property
    def fold_rates(self) -> dict[str, Array]:
        """The rates in jackknife form, over the folds."""
        counts = leave_one_out(self._counts[:, CLUSTER_COUNT:][:, : self.accumulator.replicates])
        return _compute_rates(dict(zip(COUNTS, counts, strict=True)), 0 * self.truth)

    @property
    def _has_varying_truth(self) -> bool:
        _, offset_count = self.accumulator.sums.get(f"truths {self.term}", (0, 0))
        return offset_count > 0

    @cached_property
    def _counts(self) -> np.ndarray:
        return self.accumulator.sums[f"counts {self.term}"].reshape(len(COUNTS), -1)

    @cached_property
    def _totals(self) -> dict[str, int]:
        return dict(zip(COUNTS, self._counts[:, :CLUSTER_COUNT].sum(axis=1).tolist(), strict=True))

    @cached_property
    def _sums(self) -> dict[str, Array]:
        """COUNTS, SUMS and OFFSET_SUMS in jackknife form, over the clusters."""
        table = np.vstack(
            [
                self._counts[:, :CLUSTER_COUNT],
                get_cluster_sums(self.accumulator, f"sums {self.term}", len(SUMS)),
                get_cluster_sums(self.accumulator, f"offsets {self.term}", len(OFFSET_SUMS)),
            ]
        )
        sums = leave_one_cluster_out(self.accumulator, table)
        return dict(zip(COUNTS + SUMS + OFFSET_SUMS, sums, strict=True))

    def _attach_error(self, name: str, error: float) -> ValueWithError:
        """Return the measure `name` and its error, which for independent datasets is `error`."""
        statistic = self.statistics[name]
        if self.sharing[0]:
            error = float(np.fmax(error, compute_jackknife_error(statistic)))
        return statistic[0], error + 0 * statistic[0]

    def _summarize_estimates(self) -> dict[str, ValueWithError]:
        """Return the measures of the estimates. Errors use fourth moments, for heavy tails."""
        sums = self._sums
        count = _require_complete(sums, "estimate")[0]
        first, second, third, fourth = (sums[name][0] / count for name in SUMS[:4])
        variance = second - first**2
        central_fourth = fourth - 4 * first * third + 6 * first**2 * second - 3 * first**4
        bias_error = self.statistics["empirical_se"][0] / np.sqrt(count)
        mean_error = bias_error
        if self._has_varying_truth:
            offset, added_square = (sums[name][0] / count for name in OFFSET_SUMS)
            estimate_variance = np.maximum(second + added_square - (first + offset) ** 2, 0)
            mean_error = np.sqrt(estimate_variance / (count - 1))
        se_count = _require_complete(sums, "se")[0]
        model_variance = self.statistics["model_se"][0] ** 2
        errors = {
            "mean": mean_error,
            "bias": np.hypot(bias_error, self.reference_truth.error),
            "empirical_se": _compute_root_error(variance, central_fourth, count),
            "mse": np.sqrt(np.maximum(fourth - second**2, 0) / count),
            "rmse": _compute_root_error(second, fourth, count),
            "model_se": _compute_root_error(model_variance, sums["se4"][0] / se_count, se_count),
        }
        median, median_error = self._get_histogram("estimate").compute_median()
        se_error = self.statistics["se_error"]
        return {name: self._attach_error(name, error) for name, error in errors.items()} | {
            "median": (self.centre + median + 0 * count, median_error + 0 * count),
            "se_error": (se_error[0], compute_jackknife_error(se_error)),
        }

    def _summarize_intervals(self) -> dict[str, ValueWithError]:
        sums = self._sums
        count = _require_complete(sums, "interval")[0]
        bounded_count = sums["bounded"][0]
        width = self.statistics["width"][0]
        width_variance = np.maximum(sums["width2"][0] / bounded_count - width**2, 0)
        mean_variance = width_variance / (bounded_count - 1)
        width, width_error = self._attach_error("width", np.sqrt(mean_variance))
        median, median_error = self._get_histogram("width").compute_median()
        median_error = np.sqrt(median_error**2 + np.fmax(width_error**2 - mean_variance, 0))

        shift = self.statistics["mean"][0] - self.centre
        if self._has_varying_truth:
            shift = self.statistics["bias"][0]
        low_count = self._get_histogram("low").count_below(shift)
        high_count = self._get_histogram("high").count_below(shift)
        rate = (low_count - high_count) / count + 0 * shift
        # Shared random draws add as much to this variance as to that of the coverage.
        coverage, coverage_error = self.compute_rate("coverage")
        added_variance = np.fmax(coverage_error**2 - coverage * (1 - coverage) / count, 0)
        return {
            "width": (width, width_error),
            "median_width": (median + 0 * count, median_error + 0 * count),
            "bias_eliminated_coverage": (rate, np.sqrt(rate * (1 - rate) / count + added_variance)),
        }

    def _get_histogram(self, name: str) -> Histogram:
        return Histogram.from_accumulator(self.accumulator, f"{name} {self.term}")


@dataclass(frozen=True)
class StatisticSummary:
    """The mean of the statistic `name` over the datasets for which it is finite."""

    accumulator: Accumulator
    name: str

    @classmethod
    def from_accumulator(cls, accumulator: Accumulator) -> list[StatisticSummary]:
        """Return the summary of each statistic in `accumulator`, sorted by name."""
        return [cls(accumulator, name) for name in sorted(accumulator.list_names("statistic "))]

    def create_row(self) -> dict[str, Any]:
        """Return the columns of this statistic's row of `statistics`."""
        count, _, square_sum = self._sums[:, 0]
        mean = self.mean[0]
        sd = np.sqrt(np.maximum(square_sum / count - mean**2, 0) * count / (count - 1))
        mcse = sd / np.sqrt(count)
        if self.accumulator.sums["sharing"][0]:
            mcse = np.fmax(mcse, compute_jackknife_error(self.mean))
        return {
            "name": self.name,
            "mean": mean,
            "mcse": mcse,
            "sd": sd,
            "analysed": int(count),
            "replicates": self.accumulator.replicates,
            "failures": count_selected(self.accumulator) - int(count),
        }

    def compute_max_mcse(self) -> float:
        """Return the error of the mean, or that of one dataset's difference if that is larger."""
        row = self.create_row()
        return np.nanmax([1 / row["analysed"], row["mcse"]]) if row["analysed"] else 0.0

    @property
    def is_rate(self) -> bool:
        """Whether all the values lie in [0, 1]."""
        return not self.accumulator.sums[f"statistic {self.name}"][-1]

    @cached_property
    def mean(self) -> Array:
        """The mean in jackknife form, over the clusters."""
        return self._sums[1] / self._sums[0]

    @cached_property
    def _sums(self) -> Array:
        counts = self.accumulator.sums[f"statistic {self.name}"][:CLUSTER_COUNT]
        moments = get_cluster_sums(self.accumulator, f"moments {self.name}", 2)
        return leave_one_cluster_out(self.accumulator, np.vstack([counts, moments]))


def compute_analysis_mcse(cell: Cell, measure: Measure, accumulator: Accumulator) -> float:
    """Return the error that `target_mcse` bounds. It covers the statistics that are rates.

    Other statistics have arbitrary units, so they count only if the method returns nothing else.
    """
    summaries = StatisticSummary.from_accumulator(accumulator)
    selected: list[Performance | StatisticSummary] = [
        *Performance.from_accumulator(cell, measure, accumulator),
        *(summary for summary in summaries if summary.is_rate),
    ]
    return max((item.compute_max_mcse() for item in selected or [*summaries]), default=0.0)


def compute_differences(
    first: Performance, second: Performance
) -> Iterator[tuple[str, float, float]]:
    """Yield (measure, `first` minus `second`, paired error) for each measure that both have."""
    names = "bias", "empirical_se", "rmse", "coverage", "width", "rejection"
    differences = {name: first.statistics[name] - second.statistics[name] for name in names}
    sd_ratio = second.statistics["empirical_se"] / first.statistics["empirical_se"]
    differences["relative_precision"] = sd_ratio**2 - 1
    by_cluster, by_fold = first.sharing | second.sharing
    for name, difference in differences.items():
        error = compute_jackknife_error(difference)
        if name in RATES:
            # Folds are more numerous and equal in size, but a method's batches span them.
            fold_error = compute_jackknife_error(first.fold_rates[name] - second.fold_rates[name])
            if not by_cluster:
                error = fold_error
            elif by_fold:
                error = max(error, fold_error)
        if np.isfinite(difference[0]):
            yield name, difference[0], float(error)


def summarize_line(accumulator: Accumulator) -> dict[str, Any]:
    """Return the columns of a line measure's row of `lines`."""
    replicate_count = accumulator.replicates
    fold_count = len(accumulator.sums["usable"])
    counts = leave_one_out(accumulator.sums["usable"][:replicate_count])
    totals, squares = accumulator.get_values("sums", 2 * fold_count).reshape(2, -1)
    mean = leave_one_out(totals[:replicate_count]) / counts
    return {
        "mean": mean[0],
        "mcse": compute_jackknife_error(mean),
        "sd": np.sqrt((squares.sum() - counts[0] * mean[0] ** 2) / (counts[0] - 1)),
        "replicates": replicate_count,
        "failures": replicate_count - counts[0],
    }


def count_selected(accumulator: Accumulator) -> int:
    """Return the number of datasets in `accumulator` that `given` did not exclude."""
    return accumulator.replicates - int(accumulator.sums["excluded"][0])


def get_cluster_sums(accumulator: Accumulator, name: str, row_count: int) -> Array:
    """Return the sums `name`, with shape (row_count, CLUSTER_COUNT)."""
    return accumulator.get_values(name, row_count * CLUSTER_COUNT).reshape(row_count, -1)


def leave_one_cluster_out(accumulator: Accumulator, table: np.ndarray) -> Array:
    """Return the rows of `table` in jackknife form, over the clusters that have any dataset."""
    return leave_one_out(table[:, accumulator.sums["clusters"] > 0])


def _require_complete(counts: dict[str, Array], name: str) -> Array:
    """Return `counts[name]`, or NaN unless it counts every analysed dataset."""
    is_complete = counts[name][0] == counts["analysed"][0] > 0
    return counts[name] * (1.0 if is_complete else np.nan)


def _compute_rates(counts: dict[str, Array], truth_mask: float) -> dict[str, Array]:
    """Return RATES from `counts`. `truth_mask` is 0, or NaN if there is no truth."""
    interval_count = _require_complete(counts, "interval") + truth_mask
    return {
        "coverage": (interval_count - counts["too_low"] - counts["too_high"]) / interval_count,
        "too_low": counts["too_low"] / interval_count,
        "too_high": counts["too_high"] / interval_count,
        "rejection": counts["rejected"] / _require_complete(counts, "tested"),
    }


def _compute_root_error(mean_square: float, mean_fourth: float, count: float) -> float:
    """Return the standard error of the square root of a mean of `count` squares."""
    if not mean_square:
        return 0.0
    return np.sqrt(np.maximum(mean_fourth - mean_square**2, 0) / count) / (2 * np.sqrt(mean_square))
