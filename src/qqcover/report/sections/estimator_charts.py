"""Charts of the methods' performance measures, and zip plots of their confidence intervals."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import and_

import numpy as np
import pandas as pd
lazy import pyarrow.dataset as ds

from qqcover.report.chart import Chart, ChartPanel, ChartSeries
from qqcover.report.sections.estimators import MEASURE_NAMES, TERM_COLUMNS, drop_intercept
from qqcover.report.sections.trends import (
    ERROR_BAR_NOTE,
    add_panels,
    build_trend_charts,
    capitalize_first,
    create_points_with_intervals,
)
from qqcover.report.study_tables import StudyTables
from qqcover.report.table import format_range

MAX_RANKED_INTERVALS = 10_000
MAX_DRAWN_INTERVALS = 250
# The coverage axis spans at least this fraction of alpha on each side, so noise looks small.
MIN_COVERAGE_MARGIN = 0.5


def build_measure_charts(study: StudyTables, *measures: str) -> Iterator[Chart]:
    """Yield the charts of each of `measures`, which are columns of the estimates."""
    if (table := drop_intercept(study["estimates"])).empty:
        return
    note = ERROR_BAR_NOTE
    if len(table) < len(study["estimates"]):
        note += " The intercept is in the table."
    for measure in measures:
        chart = _create_measure_chart(study, measure, note, _get_levels(study, table))
        bounds = {"bias": (None, None), "coverage": (0, 1), "rejection": (0, 1)}.get(measure, (0,))
        points = create_points_with_intervals(table, "model", measure, f"{measure}_mcse", bounds)
        if table["term"].nunique() > 1:
            points = points.assign(term=table["term"].loc[points.index])
        is_null = table["truth"][points.index] == 0
        if measure == "rejection" and 0 < is_null.mean() < 1:
            # On the axis of a power curve, all type I error rates would look alike.
            null_chart = replace(
                chart,
                name="rejection_of_true_nulls",
                title="Rejection rate where the truth is 0",
                y_name="type I error rate",
            )
            yield from build_trend_charts(study, null_chart, points[is_null], against="n")
        yield from build_trend_charts(
            study, chart, points, "both" if measure == "rejection" else "sweep"
        )


def build_statistic_charts(study: StudyTables) -> Iterator[Chart]:
    """Yield the charts of each other statistic that the methods return."""
    if (table := study["statistics"]).empty:
        return
    labels = list(table["model"].unique())
    for number, (name, rows) in enumerate(table.groupby("name", sort=False), 1):
        chart = Chart(f"statistic_{number}", f"Mean of {name}", ERROR_BAR_NOTE, name, [], labels)
        points = create_points_with_intervals(rows, "model", "mean", "mcse")
        yield from build_trend_charts(study, chart, points)


def build_zip_plots(study: StudyTables) -> Iterator[Chart]:
    """Yield the chart of the stored confidence intervals, ranked by distance from the truth."""
    if not study.replicates or (table := drop_intercept(study["estimates"])).empty:
        return
    if (table := table[table["coverage"].notna()]).empty:
        return
    replicates = ds.dataset(study.replicates)
    names = "low", "high", "estimate", "se", "truth"
    columns = [name for name in names if name in replicates.schema.names]

    def create_panel(rows: pd.DataFrame) -> ChartPanel:
        row = rows.iloc[0]
        keys = {"scenario": row.scenario, "n": row.n, "measure": row.model, "term": row.term}
        condition = reduce(and_, (ds.field(name) == value for name, value in keys.items()))
        intervals = replicates.head(MAX_RANKED_INTERVALS, columns=columns, filter=condition)
        intervals = intervals.to_pandas().dropna(subset=["low", "high"])
        title = f"{row.model}: {study.format_cell_name(rows)}"
        if "truth" not in intervals or intervals["truth"].nunique() <= 1:
            return ChartPanel(title, row.term, _rank_intervals(intervals, row.truth), row.truth)
        located = intervals.columns.intersection(["low", "high", "estimate"])
        intervals[located] = intervals[located].sub(intervals["truth"], axis=0)
        return ChartPanel(title, f"{row.term} minus its truth", _rank_intervals(intervals, 0))

    note = (
        "Intervals are stacked by their distance from the truth (the vertical line), in standard "
        f"errors. Up to {MAX_DRAWN_INTERVALS} are drawn, evenly from the first "
        f"{MAX_RANKED_INTERVALS:,}."
    )
    chart = Chart("zip", "Zip plot", note, "centile of distance", [], ["covers", "misses"])
    guides = list(100 * _get_levels(study, table))
    chart = replace(chart, y_guides=guides, guide_name="nominal coverage", is_zip=True)
    yield add_panels(chart, table.assign(label="covers"), [*TERM_COLUMNS, "model"], create_panel)


def _get_levels(study: StudyTables, table: pd.DataFrame) -> np.ndarray:
    """Return the distinct confidence levels of the methods in `table`."""
    return np.unique(table.apply(study.get_level, axis=1, section="methods"))


def _create_measure_chart(study: StudyTables, measure: str, note: str, levels: np.ndarray) -> Chart:
    """Create an empty chart of `measure`, with guides at its nominal values for `levels`."""
    name = MEASURE_NAMES[measure]
    chart = Chart(measure, capitalize_first(name), note, name, [], study.estimators, y_range=[0])
    if measure == "bias":
        return replace(chart, y_guides=[0], guide_name="no bias")
    if measure == "coverage":
        margins = MIN_COVERAGE_MARGIN * (1 - levels)
        chart = replace(
            chart, y_guides=list(levels), y_range=[*levels - margins, *levels + margins]
        )
    elif measure == "rejection":
        alphas = (1 - levels).round(12)
        title = f"{chart.title} of a value of 0"
        chart = replace(chart, title=title, y_guides=list(alphas), y_range=[0, *1.5 * alphas])
    else:
        return chart
    return replace(chart, guide_name=f"nominal, {format_range(pd.Series(chart.y_guides), 'g')}")


def _rank_intervals(intervals: pd.DataFrame, truth: float) -> list[ChartSeries]:
    """Return the `intervals` that cover `truth` and those that miss it, at their centiles."""
    low = intervals["low"].to_numpy()
    high = intervals["high"].to_numpy()
    with np.errstate(all="ignore"):
        if "se" in intervals and "estimate" in intervals and intervals["se"].notna().all():
            distances = ((intervals["estimate"] - truth) / intervals["se"]).abs().to_numpy()
        else:
            distances = np.nan_to_num(np.abs(low + high - 2 * truth) / (high - low))
    ranks = np.linspace(0, len(low) - 1, min(len(low), MAX_DRAWN_INTERVALS)).round().astype(int)
    indices = np.argsort(distances, kind="stable")[ranks]
    limits = np.column_stack([low[indices], high[indices], np.full(len(indices), np.nan)])
    covers = (limits[:, 0] <= truth) & (truth <= limits[:, 1])
    centiles = 100 * (ranks + 1) / len(low)
    return [
        ChartSeries(label, limits[mask].ravel(), np.repeat(centiles[mask], 3))
        for label, mask in (("covers", covers), ("misses", ~covers))
    ]
