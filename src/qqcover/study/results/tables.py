"""The tables that a study saves."""

from collections import defaultdict
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from qqcover.catalogue.bands import ASPECTS, BANDS
from qqcover.numerics.kernel import Array
from qqcover.numerics.levels import compute_alpha
from qqcover.study.config.measures import Measure
from qqcover.study.config.plan import Cell, Plan
from qqcover.study.config.specs import AnalysisSpec, BandSpec, PerGroupSpec, RejectionSpec
from qqcover.study.generate.blocks import get_fold_count
from qqcover.study.measures.accumulator import Accumulator
from qqcover.study.measures.recorders import get_recorder
from qqcover.study.results import power
from qqcover.study.results.jackknife import compute_jackknife_error, leave_one_out
from qqcover.study.results.kinds import classify_positive
from qqcover.study.results.performance import (
    MEASURES,
    Performance,
    StatisticSummary,
    compute_differences,
    summarize_line,
)
from qqcover.study.results.rates import Accumulators, RateCurve, get_thresholds

Rates = dict[int | None, Array]  # by threshold, in jackknife form; None is the size-adjusted one

# A swept parameter with one of these names, such as the binomial's p, gets a prefix.
RESERVED = """
    distribution scenario n band model p kind test rate mcse ci_low ci_high positives replicates
    failures refits failed_refits outside datasets null threshold power width_power width_level size
    other difference adjusted too_many measure sd rank replicate value term truth unbounded infinite
    analysed aspect estimate se low high p_value truth_source name parameter solution
"""
REQUIRED_TABLE_COLUMNS = {
    "rates": "band p kind rate mcse ci_low ci_high positives replicates failures test",
    "counts": "band outside datasets",
}


class TableBuilder:
    """A table whose rows each belong to a cell. A column that some rows lack is NaN there."""

    def __init__(self) -> None:
        self.columns: dict[str, list[Any]] = defaultdict(list)
        self.cell_indices: list[int] = []

    def add_rows(self, cell_index: int, **columns: Any) -> None:
        """Append the rows that `columns` hold. A scalar is repeated in each of them."""
        lists = {name: np.asarray(v).tolist() for name, v in columns.items() if np.ndim(v)}
        row_count = len(next(iter(lists.values()), [0]))
        for name, value in columns.items():
            column = self.columns[name]
            column += [np.nan] * (len(self.cell_indices) - len(column))
            column += lists[name] if name in lists else [value] * row_count
        self.cell_indices += [cell_index] * row_count

    def to_frame(self) -> pd.DataFrame:
        """Return the rows, without the columns that describe their cells."""
        row_count = len(self.cell_indices)
        return pd.DataFrame(
            {name: v + [np.nan] * (row_count - len(v)) for name, v in self.columns.items()}
        )


def get_swept_column_name(name: str) -> str:
    """Return the column for the swept parameter `name`, with a prefix if `name` is reserved."""
    is_reserved = name in (*RESERVED.split(), *MEASURES) or name.endswith("_mcse")
    return f"param_{name}" if is_reserved else name


@np.errstate(all="ignore")  # where every dataset failed, the measures are NaN
def make_tables(plan: Plan, accumulators: Accumulators) -> dict[str, pd.DataFrame]:
    """Return the summary tables of `plan`, by name, from its `accumulators`."""
    rows: dict[str, TableBuilder] = defaultdict(TableBuilder)
    kinds = {
        (cell, measure): classify_positive(cell, measure.spec)
        for cell in plan.cells
        for measure in cell.measures
        if isinstance(measure.spec, RejectionSpec)
    }
    null_cells: dict[
        Measure, Cell
    ] = {}  # the first cell in which each band's null hypothesis holds
    for (cell, measure), kind in kinds.items():
        if kind == "false_positive":
            null_cells.setdefault(measure, cell)

    for index, cell in enumerate(plan.cells):
        rates: dict[str, Rates] = {}
        performances: list[tuple[str, Performance]] = []
        summaries: list[tuple[str, StatisticSummary]] = []
        for measure in cell.measures:
            spec = measure.spec
            label = measure.label
            accumulator = accumulators[cell, measure]
            _add_extremes(rows["extremes"], index, measure, accumulator)
            if isinstance(spec, AnalysisSpec):
                performances += [
                    (label, performance)
                    for performance in Performance.from_accumulator(cell, measure, accumulator)
                ]
                summaries += [(label, s) for s in StatisticSummary.from_accumulator(accumulator)]
            elif isinstance(spec, RejectionSpec):
                p = get_thresholds(plan, spec)
                kind = kinds[cell, measure]
                rates[label] = _add_rates(rows, index, measure, spec, p, kind, accumulator)
                if kind == "false_positive":
                    _add_critical(rows["critical"], index, label, spec, accumulator)
                elif null := null_cells.get(measure):
                    pair = accumulators[null, measure], accumulator
                    rates[label] |= _add_power(rows["power"], index, label, spec, null, *pair)
                _add_critical_value(rows["critical"], index, label, spec, accumulator)
            else:
                rows["lines"].add_rows(index, measure=label, **summarize_line(accumulator))
        _add_differences(rows["differences"], index, rates)
        _add_estimates(rows, index, performances)
        _add_statistics(rows, index, summaries)

    cells = describe_cells(plan.cells)
    tables = {
        name: cells.iloc[:0].assign(**dict.fromkeys(columns.split(), np.nan))
        for name, columns in REQUIRED_TABLE_COLUMNS.items()
    }
    for name, table in rows.items():
        if table.cell_indices:
            described = cells.iloc[table.cell_indices].reset_index(drop=True)
            tables[name] = pd.concat([described, table.to_frame()], axis=1)
    return tables


def describe_cells(cells: list[Cell]) -> pd.DataFrame:
    """Return the labels, swept values and n of each of `cells`."""
    swept = pd.DataFrame([cell.swept for cell in cells]).rename(columns=get_swept_column_name)
    for name in swept.columns[swept.dtypes == "object"]:  # Parquet requires one type in a column
        swept[name] = swept[name].astype("string")
    labels = {key: [getattr(cell, key) for cell in cells] for key in ("distribution", "scenario")}
    return pd.concat([pd.DataFrame(labels), swept], axis=1).assign(n=[cell.n for cell in cells])


def _add_rates(
    rows: dict[str, TableBuilder],
    index: int,
    measure: Measure,
    spec: RejectionSpec,
    p: list[int],
    kind: str,
    accumulator: Accumulator,
) -> Rates:
    curve = RateCurve.from_accumulator(spec, accumulator)
    band: dict[str, str | None] = {"band": measure.label}
    totals = {"replicates": accumulator.replicates, "failures": curve.failure_count}
    if spec.design:
        band["model"] = measure.model
        totals["refits"], totals["failed_refits"] = accumulator.sums.get("refits", (0, 0))
    summary = curve.summarize(p)
    rows["rates"].add_rows(
        index, **band, p=p, kind=kind, **summary, **totals, test=not spec.has_counts
    )
    observed_counts = np.flatnonzero(curve.dataset_counts)
    rows["counts"].add_rows(
        index,
        band=measure.label,
        outside=observed_counts,
        datasets=curve.dataset_counts[observed_counts],
    )
    for aspect in ASPECTS:
        if f"aspect {aspect}" in accumulator.sums:
            # Where an aspect did not apply it has no entry, so its flags are set against all.
            flags = RateCurve.from_accumulator(spec, accumulator, f"aspect {aspect}").positives[1]
            aspect_curve = RateCurve(
                curve.dataset_counts, 0, np.array([curve.positives[0], flags]), curve.is_simulated
            )
            columns = {name: aspect_curve.summarize([1])[name] for name in ("rate", "mcse")}
            rows["aspects"].add_rows(index, band=measure.label, aspect=aspect, kind=kind, **columns)
    return dict(zip(p, curve.compute_rates(p), strict=True))


def _add_power(
    rows: TableBuilder,
    index: int,
    label: str,
    spec: RejectionSpec,
    cell: Cell,
    *accumulators: Accumulator,
) -> Rates:
    """Add the power at the study's alpha. The first of `accumulators` is the null `cell`'s."""
    alpha = compute_alpha(spec.study_level)
    levels = get_recorder(spec).levels
    null, curve = (RateCurve.from_accumulator(spec, accumulator) for accumulator in accumulators)
    depths = [
        RateCurve.from_accumulator(spec, accumulator, "depth")
        for accumulator in accumulators
        if "depth" in accumulator.sums
    ]
    if len(levels) > 1:
        width = power.adjust_by_width(depths[0], depths[1], alpha, levels)
    else:  # it is calibrated, and was also run at the study's level if that differs
        width = power.get_unadjusted_power(*(depths or (null, curve)), alpha, spec.study_level)  # type: ignore[call-arg]
    if spec.has_counts:
        count = power.adjust_by_count(null, curve, alpha)
    elif width:
        count = power.AdjustedPower(np.ones(1), width.power)
    else:
        return {}
    rows.add_rows(
        index,
        band=label,
        null=cell.scenario,
        threshold=count.setting[0],
        power=count.power[0],
        mcse=compute_jackknife_error(count.power),
        width_power=width.power[0] if width else np.nan,
        width_power_mcse=compute_jackknife_error(width.power) if width else np.nan,
        width_level=width.setting[0] if width else np.nan,
    )
    return {None: count.power}


def _add_critical(
    rows: TableBuilder, index: int, label: str, spec: RejectionSpec, accumulator: Accumulator
) -> None:
    """Add the smallest count of points outside whose type I error rate is at most alpha."""
    band = spec.groups[0] if isinstance(spec, PerGroupSpec) else spec
    curve = RateCurve.from_accumulator(spec, accumulator)
    if isinstance(band, BandSpec) and (band.user_call or BANDS[band.options.band].pointwise):
        rates = curve.compute_rates(np.arange(len(curve.positives)))[:, 0]
        too_many = int((rates > 1 - spec.options.level).sum())
        summary = curve.summarize([too_many])
        if curve.dataset_counts.any():
            rows.add_rows(
                index, band=label, too_many=too_many, size=summary["rate"], mcse=summary["mcse"]
            )


def _add_critical_value(
    rows: TableBuilder, index: int, label: str, spec: RejectionSpec, accumulator: Accumulator
) -> None:
    """Add the mean of the simulated critical values of a user's statistic."""
    if "criticals" in accumulator.sums:
        counts = accumulator.sums["criticals"]
        totals = accumulator.get_values("critical", get_fold_count(spec.n))
        value = leave_one_out(totals[counts > 0]) / leave_one_out(counts[counts > 0])
        blank = dict.fromkeys(["too_many", "size", "mcse"], np.nan)
        rows.add_rows(
            index, band=label, **blank, value=value[0], value_mcse=compute_jackknife_error(value)
        )


def _add_differences(rows: TableBuilder, index: int, rates: dict[str, Rates]) -> None:
    """Add the paired differences at each p that two bands share, and at equal size."""
    for (band, first), (other, second) in combinations(rates.items(), 2):
        if shared := [p for p in first if p in second]:
            difference = np.array([first[p] - second[p] for p in shared])
            rows.add_rows(
                index,
                band=band,
                other=other,
                p=[np.nan if p is None else p for p in shared],
                adjusted=[p is None for p in shared],
                difference=difference[:, 0],
                mcse=compute_jackknife_error(difference),
            )


def _add_estimates(
    rows: dict[str, TableBuilder], index: int, performances: list[tuple[str, Performance]]
) -> None:
    by_term = defaultdict(list)
    for label, performance in performances:
        rows["estimates"].add_rows(index, model=label, **performance.create_row())
        by_term[performance.term].append((label, performance))
    for term, same_term in by_term.items():
        for (model, first), (other, second) in combinations(same_term, 2):
            for measure, difference, mcse in compute_differences(first, second):
                pair = {"model": model, "other": other, "term": term, "measure": measure}
                rows["comparisons"].add_rows(index, **pair, difference=difference, mcse=mcse)


def _add_statistics(
    rows: dict[str, TableBuilder], index: int, summaries: list[tuple[str, StatisticSummary]]
) -> None:
    """Add each method's statistics, and the paired differences of those with the same name."""
    for label, summary in summaries:
        rows["statistics"].add_rows(index, model=label, **summary.create_row())
    for (model, first), (other, second) in combinations(summaries, 2):
        if first.name == second.name and np.isfinite((difference := first.mean - second.mean)[0]):
            pair = {"model": model, "other": other, "term": first.name, "measure": "mean"}
            mcse = compute_jackknife_error(difference)
            rows["comparisons"].add_rows(index, **pair, difference=difference[0], mcse=mcse)


def _add_extremes(
    rows: TableBuilder, index: int, measure: Measure, accumulator: Accumulator
) -> None:
    is_test = isinstance(measure.spec, RejectionSpec) and not measure.spec.has_counts
    extremes = [] if is_test else accumulator.extremes
    failed = [(np.nan, dataset) for dataset in accumulator.failed]
    for kind, pairs in ("extreme", extremes), ("failed", failed):
        if pairs:
            values, datasets = zip(*pairs, strict=True)
            rank = np.arange(1, len(pairs) + 1)
            rows.add_rows(
                index,
                measure=measure.label,
                kind=kind,
                rank=rank,
                replicate=datasets,
                value=np.array(values, float),
            )
