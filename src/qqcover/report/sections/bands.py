"""Tables and charts of the rejection rates of bands and tests.

Each generator yields nothing if the study has no rows for it.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd

from qqcover.report.chart import Chart, ChartPanel, ChartSeries
from qqcover.report.sections.trends import (
    ERROR_BAR_NOTE,
    add_panels,
    build_trend_charts,
    capitalize_first,
    create_points,
    create_points_with_intervals,
)
from qqcover.report.study_tables import CELL_COLUMNS, StudyTables
from qqcover.report.table import (
    BOUNDARY_RATE_NOTE,
    MCSE_NOTE,
    MISSING_TEXT,
    HighlightedText,
    ReportTable,
    TableRow,
    choose_decimal_count,
    create_estimate_formatter,
    create_overview_table,
    format_cell_means,
    format_proportion,
    format_range,
)

RATE_KINDS = "false_positive", "true_positive"
MAX_CURVE_POINTS = 100
MIN_PLOTTED_RATE = 0.005


def build_overview_tables(study: StudyTables) -> Iterator[ReportTable]:
    """Yield the summary of each band's type I error rate and power over all cells."""
    if (rates := study.first_rates).empty:
        return
    has_bands = bool(set(study.bands) - study.tests)
    null_rates, alternative_rates = (rates[rates["kind"] == kind] for kind in RATE_KINDS)
    nominal = rates.apply(study.get_nominal_rate, axis=1).groupby(rates["band"], sort=False)
    frame = nominal.agg(lambda values: format_range(values, "g")).to_frame("nominal")
    if len(null_rates):
        ranges = null_rates.groupby("band")["rate"].agg(lambda values: format_range(values, ".3f"))
        frame["type I error"] = ranges
    for header, table, name in (
        ("mean power", alternative_rates, "rate"),
        ("size-adjusted", study["power"], "power"),
        ("by width", study["power"], "width_power"),
    ):
        if name in table and table[name].notna().any() and (name != "width_power" or has_bands):
            frame[header] = format_cell_means(table.groupby("band")[name])
    note = f"Ranges and means are over the cells. Rates are at {study.first_threshold}."
    if len(study["power"]):
        note += " Mean power is also given at equal size, by the count of points or the width."
    yield create_overview_table("overview", "The bands at a glance", note, frame)


def build_rate_tables(study: StudyTables, kind: str) -> Iterator[ReportTable]:
    """Yield the tables of rejection rates of `kind`, one of RATE_KINDS."""
    if study["rates"].empty or (frame := study["rates"][study["rates"]["kind"] == kind]).empty:
        return
    decimal_count = choose_decimal_count(frame["mcse"])

    def format_cell(row: TableRow) -> str:
        text = _format_rate(decimal_count, row)
        too_high = kind == "false_positive" and row["ci_low"] > study.get_nominal_rate(row)
        return HighlightedText(text) if too_high else text

    title = f"{kind.replace('_', '-').capitalize()} rate"
    note = MCSE_NOTE
    if frame["rate"].isin([0, 1]).any():
        note += BOUNDARY_RATE_NOTE
    if (study["rates"].groupby(CELL_COLUMNS)["kind"].nunique() > 1).any():
        note += " Data can suit one band and not another; such a row is split between two tables."
    if frame["rate"].isna().any():
        note += f" {MISSING_TEXT}: every dataset failed."
    table = ReportTable(
        f"{kind}_rates",
        title,
        note,
        frame,
        CELL_COLUMNS,
        {"{}": format_cell},
        "band",
        show_in_terminal=True,
        severity=lambda rows: rows["rate"] if kind == "false_positive" else -rows["rate"],
        error_column="mcse",
    )
    is_test = frame["band"].isin(study.tests)
    if not is_test.all():
        count_title = f"{title}: p or more points outside"
        yield replace(
            table, title=count_title, frame=frame[~is_test], key_columns=[*CELL_COLUMNS, "p"]
        )
    if is_test.any():
        yield replace(
            table, name=f"{kind}_tests", title=f"{title} of the tests", frame=frame[is_test]
        )


def build_first_rate_tables(study: StudyTables) -> Iterator[ReportTable]:
    """Yield, for each of RATE_KINDS, one table of all bands and tests at their smallest p."""
    for kind in RATE_KINDS:
        for table in islice(build_rate_tables(study, kind), 1):
            yield replace(
                table,
                name=f"first_{kind}_rates",
                title=f"{kind.replace('_', '-').capitalize()} rate at {study.first_threshold}",
                frame=study.first_rates[study.first_rates["kind"] == kind],
                key_columns=CELL_COLUMNS,
            )


def _format_rate(decimal_count: int, row: TableRow) -> str:
    return format_proportion(
        row["rate"], row["mcse"], row["replicates"] - row["failures"], decimal_count
    )


def build_aspect_tables(study: StudyTables) -> Iterator[ReportTable]:
    """Yield the table of each diagnostic's rejection rate."""
    if len(frame := study["aspects"]):
        frame = frame.merge(study.first_rates[[*CELL_COLUMNS, "band", "replicates", "failures"]])
        formatter = {"{}": partial(_format_rate, choose_decimal_count(frame["mcse"]))}
        title = "How often the check flags each aspect"
        yield ReportTable(
            "aspects",
            title,
            MCSE_NOTE,
            frame,
            [*CELL_COLUMNS, "band"],
            formatter,
            "aspect",
            show_in_terminal=True,
        )


def build_aspect_charts(study: StudyTables) -> Iterator[Chart]:
    """Yield the charts of each diagnostic's rejection rate."""
    if len(table := study["aspects"]):
        has_several_bands = table["band"].nunique() > 1
        table = table.assign(
            label=(table["band"] + ": " if has_several_bands else "") + table["aspect"]
        )
        labels = list(table["label"].unique())
        title = "Flags by aspect"
        chart = Chart("aspects", title, ERROR_BAR_NOTE, "rate", [], labels, y_range=(0, 0.1))
        yield from build_trend_charts(
            study, chart, create_points_with_intervals(table, "label", "rate", "mcse", (0, 1))
        )


def build_rate_charts(study: StudyTables, kind: str) -> Iterator[Chart]:
    """Yield the rejection rates of `kind` against n, a swept parameter and the threshold p."""
    table = study.first_rates[study.first_rates["kind"] == kind].dropna(subset="rate")
    if table.empty:
        return
    quantity = f"{kind.replace('_', '-')} rate"
    chart = create_band_chart(study, table, f"{kind}_rate", quantity)
    if kind == "false_positive":
        chart = replace(chart, y_range=(0, max(table["ci_high"].max(), *chart.y_guides)))
    points = create_points(table, "band", table["rate"], table["ci_low"], table["ci_high"])
    first_chart = replace(
        chart, title=f"{chart.title} at {study.first_threshold}", note=ERROR_BAR_NOTE
    )
    yield from build_trend_charts(study, first_chart, points, against="both")

    def create_panel(cell: pd.DataFrame) -> ChartPanel:
        histograms = {
            r.label: study.get_outside_histogram(r.scenario, r.n, r.label)
            for r in cell.itertuples()
        }
        max_threshold = max(
            2, *(histogram.find_threshold(MIN_PLOTTED_RATE) for histogram in histograms.values())
        )
        series = []
        for band, histogram in histograms.items():
            p = choose_thresholds(
                1 if band in study.tests else min(max_threshold, cell["n"].iloc[0])
            )
            series.append(ChartSeries(band, p, histogram.compute_rate(p)))
        return ChartPanel(study.format_cell_name(cell), "p, points outside", series)

    chart = replace(chart, name=f"{chart.name}_by_p", title=f"{chart.title} against p")
    # The curves start at p = 1, above the tabulated rates that set the limits.
    if (table["p"] > 1).any():
        chart = replace(chart, y_range=(0, 1))
    if not points["label"].isin(study.tests).all():
        yield add_panels(chart, points, CELL_COLUMNS, create_panel)


def build_critical_tables(study: StudyTables) -> Iterator[ReportTable]:
    """Yield the tables of the bands' critical counts and the statistics' critical values."""
    if (frame := study["critical"]).empty:
        return
    size = create_estimate_formatter("size", "mcse", choose_decimal_count(frame["mcse"]))
    if len(subset := frame.dropna(subset="too_many")):
        note = (
            "The size is the probability of that count or more under the null hypothesis. "
            f"A count above n means that no count is rare enough. {MCSE_NOTE}"
        )
        formatters = {"{}: count": lambda row: f"{row['too_many']:.0f}", "{}: size": size}
        title = "Too many points outside"
        yield ReportTable(
            "too_many", title, note, subset, CELL_COLUMNS, formatters, "band", show_in_terminal=True
        )
    if len(subset := frame[frame["too_many"].isna()]):
        formatters = {"{}": create_estimate_formatter("value", "value_mcse")}
        title = "Critical values"
        note = f"Larger values of the statistic reject. {MCSE_NOTE}"
        yield ReportTable(
            "critical_values",
            title,
            note,
            subset,
            CELL_COLUMNS,
            formatters,
            "band",
            show_in_terminal=True,
        )


def build_critical_charts(study: StudyTables) -> Iterator[Chart]:
    """Yield the charts of the bands' critical counts."""
    if len(study["critical"]) and len(table := study["critical"].dropna(subset="too_many")):
        chart = Chart("too_many", "Too many points outside", "", "points", [], study.bands)
        chart = replace(chart, y_range=[0])
        count = table["too_many"].astype(int)
        yield from build_trend_charts(
            study, chart, create_points(table, "band", count, count, count)
        )


def build_difference_tables(study: StudyTables) -> Iterator[ReportTable]:
    """Yield the tables of paired differences in power and in rejection rate."""
    if (frame := study["differences"]).empty:
        return
    note = f"The row's band minus the column's. {MCSE_NOTE}"
    formatter = {
        "minus {}": create_estimate_formatter(
            "difference", "mcse", choose_decimal_count(frame["mcse"])
        )
    }
    if len(subset := frame[frame["adjusted"]]):
        title = "Differences in size-adjusted power"
        yield ReportTable(
            "power_differences", title, note, subset, [*CELL_COLUMNS, "band"], formatter, "other"
        )
    if len(subset := frame[~frame["adjusted"]].astype({"p": int})):
        title = "Differences in the rate at the same p"
        yield ReportTable(
            "rate_differences",
            title,
            note,
            subset,
            [*CELL_COLUMNS, "band", "p"],
            formatter,
            "other",
        )


def create_band_chart(study: StudyTables, table: pd.DataFrame, name: str, quantity: str) -> Chart:
    """Create an empty chart of `quantity`, with a guide at each nominal rate in `table`."""
    by_rate: dict[float, list[str]] = {}
    for rate, band in dict.fromkeys(
        zip(table.apply(study.get_nominal_rate, axis=1), table["band"], strict=True)
    ):
        by_rate.setdefault(rate, []).append(band)
    common_rate, *other_rates = sorted(by_rate, key=lambda rate: -len(by_rate[rate]))
    exceptions = "".join(f"; {rate:g} for {', '.join(by_rate[rate])}" for rate in other_rates)
    return Chart(
        name,
        capitalize_first(quantity),
        "",
        quantity,
        [],
        study.bands,
        y_range=(0, 1),
        y_guides=list(by_rate),
        guide_name=f"nominal, {common_rate:g}{exceptions}",
    )


def choose_thresholds(max_threshold: int) -> np.ndarray:
    """Return up to MAX_CURVE_POINTS evenly spaced integers from 1 to `max_threshold`."""
    return np.unique(np.linspace(1, max_threshold, MAX_CURVE_POINTS).round().astype(int))
