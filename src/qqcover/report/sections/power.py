"""Tables and charts of size-adjusted power, and of the sample size that attains TARGET_POWER."""

import math
from collections.abc import Iterator
from dataclasses import replace
from operator import itemgetter
from statistics import NormalDist

import numpy as np
import pandas as pd

from qqcover.report.chart import Chart, ChartPanel, ChartSeries
from qqcover.report.sections.bands import MIN_PLOTTED_RATE, choose_thresholds, create_band_chart
from qqcover.report.sections.trends import (
    ERROR_BAR_NOTE,
    add_panels,
    build_trend_charts,
    capitalize_first,
    create_points_with_intervals,
)
from qqcover.report.study_tables import CELL_COLUMNS, StudyTables
from qqcover.report.table import (
    MCSE_NOTE,
    ReportTable,
    TableRow,
    choose_decimal_count,
    create_estimate_formatter,
)

TARGET_POWER = 0.8
probit = NormalDist().inv_cdf
# Each entry is (name, title, power column, standard error column).
ADJUSTMENTS = (
    ("adjusted_power", "size-adjusted power", "power", "mcse"),
    ("width_power", "power at equal size by width", "width_power", "width_power_mcse"),
)
# The terminal omits notes, so each title defines its quantity.
TITLE_SUFFIXES = {
    "adjusted_power": "the rejection rate once the type I error rate is at its nominal value",
    "width_power": "the rejection rate once bands are resized to the nominal type I error rate",
}


def build_tables(study: StudyTables) -> Iterator[ReportTable]:
    """Yield the tables of size-adjusted power, adjusted levels and sample sizes."""
    if (frame := study["power"]).empty:
        return
    note = f"Sizes are set on: {', '.join(frame['null'].unique())}. {MCSE_NOTE}"
    for name, quantity, value, error in _get_adjustments(study):
        if len(subset := frame.dropna(subset=value)):
            formatter = {
                "{}": create_estimate_formatter(value, error, choose_decimal_count(subset[error]))
            }
            title = f"{capitalize_first(quantity)}: {TITLE_SUFFIXES[name]}"
            yield ReportTable(
                name, title, note, subset, CELL_COLUMNS, formatter, "band", show_in_terminal=True
            )
    band_rows = frame[~frame["band"].isin(study.tests)]
    if "width_level" in frame and len(subset := band_rows.dropna(subset="width_level")):
        title = "The level that gives each band its nominal size"
        level = itemgetter("width_level")
        subset = subset.drop_duplicates(["null", "n", "band"])
        formatter = {"{}": lambda row: f"{level(row):.4g}"}
        yield ReportTable("width_levels", title, "", subset, ["null", "n"], formatter, "band")
    yield from build_sample_size_tables("band", frame, ["scenario"], "band", "power", "mcse")


def build_charts(study: StudyTables) -> Iterator[Chart]:
    """Yield the charts of size against power and of size-adjusted power."""
    yield from build_size_power_charts(study)
    for name, quantity, value, error in _get_adjustments(study):
        if len(table := study["power"]):
            chart = replace(create_band_chart(study, table, name, quantity), note=ERROR_BAR_NOTE)
            chart = replace(chart, y_name="power")
            yield from build_trend_charts(
                study, chart, create_points_with_intervals(table, "band", value, error, (0, 1))
            )


def _get_adjustments(study: StudyTables) -> tuple[tuple[str, str, str, str], ...]:
    """Return the ADJUSTMENTS that apply. Tests and format 1 results have no power by width."""
    has_width = "width_power" in study["power"] and set(study.bands) - study.tests
    return ADJUSTMENTS if has_width else ADJUSTMENTS[:1]


def build_sample_size_tables(
    name: str, frame: pd.DataFrame, keys: list[str], label: str, power: str, error: str
) -> Iterator[ReportTable]:
    """Yield a table of the n beyond which each power curve stays at or above TARGET_POWER."""
    rows = []
    for key, curve in frame.dropna(subset=power).groupby([*keys, label], sort=False):
        crossing = _interpolate_sample_size(
            *curve.sort_values("n")[["n", power, error]].to_numpy(float).T
        )
        rows.append(dict(zip([*keys, label], key, strict=True)) | crossing)
    if not any(row["mcse"] >= 0 for row in rows):
        return

    def format_cell(row: TableRow) -> str:
        if row["bound"]:
            return f"{row['bound']} {row['n']:,.0f}"
        return f"{math.ceil(row['n']):,} ({row['mcse']:.1f})"

    condition = "at the nominal type I error rate" if label == "band" else "to reject a value of 0"
    title = f"The sample size n for {TARGET_POWER:.0%} power, {condition}"
    note = (
        "Between two sizes that were simulated, the probit of the power is taken to be linear "
        f"in the square root of n. Beyond them there is only a bound. {MCSE_NOTE}"
    )
    frame = pd.DataFrame(rows)
    formatters = {"{}": format_cell}
    yield ReportTable(
        f"{name}_sample_sizes",
        title,
        note,
        frame,
        keys,
        formatters,
        label,
        show_in_terminal=True,
        severity=itemgetter("n"),
    )


def _interpolate_sample_size(n: np.ndarray, power: np.ndarray, error: np.ndarray) -> TableRow:
    below = np.flatnonzero(power < TARGET_POWER)
    if not len(below):
        return {"n": n[0], "mcse": np.nan, "bound": "at most"}
    if below[-1] == len(n) - 1:
        return {"n": n[-1], "mcse": np.nan, "bound": "over"}
    pair = slice(below[-1], below[-1] + 2)
    z = np.array([*map(probit, power[pair].clip(1e-4, 1 - 1e-4))])
    root = np.sqrt(n[pair])
    fraction = (probit(TARGET_POWER) - z[0]) / (z[1] - z[0])
    root_n = root[0] + fraction * (root[1] - root[0])
    # The delta method, with the two cells independent.
    z_errors = error[pair] * np.sqrt(2 * np.pi) * np.exp(z**2 / 2)
    fraction_error = np.hypot(*(z_errors * [1 - fraction, fraction])) / (z[1] - z[0])
    return {"n": root_n**2, "mcse": 2 * root_n * (root[1] - root[0]) * fraction_error, "bound": ""}


def build_size_power_charts(study: StudyTables) -> Iterator[Chart]:
    """Yield the chart of power against type I error rate as the threshold p varies."""
    if study["power"].empty or (table := study["power"].dropna(subset="power")).empty:
        return

    def create_panel(cell: pd.DataFrame) -> ChartPanel:
        series = []
        for row in cell.itertuples():
            null, alternative = (
                study.get_outside_histogram(name, row.n, row.label)
                for name in (row.null, row.scenario)
            )
            integer_thresholds = choose_thresholds(null.find_threshold(MIN_PLOTTED_RATE / 10))
            p = np.union1d(integer_thresholds, [max(row.threshold, 1), row.n + 1])
            p = p[:1] if row.label in study.tests else p
            series.append(ChartSeries(row.label, null.compute_rate(p), alternative.compute_rate(p)))
        return ChartPanel(study.format_cell_name(cell), "size (type I error rate)", series)

    chart = create_band_chart(study, table, "size_against_power", "power")
    note = (
        "A marker is a band at p = 1, and its curve runs toward 0 as p rises. "
        "Size is on a square-root scale."
    )
    chart = replace(chart, title="Size against power", note=note)
    points = table[[*CELL_COLUMNS, "null", "threshold"]].assign(label=table["band"])
    chart = add_panels(chart, points, CELL_COLUMNS, create_panel)
    sizes = [series.x[0] for panel in chart.panels for series in panel.series]
    max_size = min(max(*sizes, 2 * max(chart.y_guides)), 1)
    yield replace(chart, max_size=max_size, x_guides=chart.y_guides, y_guides=())
