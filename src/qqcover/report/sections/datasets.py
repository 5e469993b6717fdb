"""Tables and charts of line measures, failures and the datasets to replay."""

import math
from collections.abc import Iterator

import pandas as pd

from qqcover.report.chart import Chart
from qqcover.report.sections.trends import (
    ERROR_BAR_NOTE,
    build_trend_charts,
    create_points_with_intervals,
)
from qqcover.report.study_tables import CELL_COLUMNS, StudyTables
from qqcover.report.table import (
    COLUMN_HEADERS,
    MCSE_NOTE,
    MISSING_TEXT,
    ReportTable,
    TableRow,
    create_estimate_formatter,
)


def build_line_tables(study: StudyTables) -> Iterator[ReportTable]:
    """Yield the table of each line measure's mean and sd."""
    if len(frame := study["lines"]):
        formatters = {"mean": create_estimate_formatter("mean", "mcse"), "sd": _format_sd}
        keys = [*CELL_COLUMNS, "measure"]
        yield ReportTable(
            "line_measures",
            "Line measures",
            MCSE_NOTE,
            frame,
            keys,
            formatters,
            show_in_terminal=True,
        )


def build_line_charts(study: StudyTables) -> Iterator[Chart]:
    """Yield the charts of each line measure's mean."""
    if len(table := study["lines"]):
        measures = list(table["measure"].unique())
        chart = Chart(
            "line_measures", "Line measures", ERROR_BAR_NOTE, "mean", [], measures, y_range=[0]
        )
        yield from build_trend_charts(
            study, chart, create_points_with_intervals(table, "measure", "mean", "mcse")
        )


def build_failure_tables(study: StudyTables) -> Iterator[ReportTable]:
    """Yield the counts of failed datasets and refits, if any failed."""
    methods = study["estimates"]
    if len(statistics := study["statistics"]):  # a method may return nothing else
        is_estimator = statistics["model"].isin(methods.get("model", []))
        methods = pd.concat([methods, statistics[~is_estimator]], ignore_index=True)
    sources = {"band": study.first_rates, "model": methods, "measure": study["lines"]}
    totals = ["failures", "replicates", "failed_refits", "refits"]
    frame = pd.concat(
        # a model's terms can have different failure counts
        table.sort_values("failures", kind="stable")
        .drop_duplicates([*CELL_COLUMNS, role], keep="last")
        .sort_index()
        .assign(role=COLUMN_HEADERS.get(role, role), label=lambda t, role=role: t[role])
        .reindex(columns=[*CELL_COLUMNS, "role", "label", *totals], fill_value=0)
        for role, table in sources.items()
        if len(table)
    )
    frame = frame[(frame["failures"] > 0) | (frame["failed_refits"] > 0)]
    if frame.empty:
        return
    formatters = {
        "failed datasets": lambda row: _format_fraction(row["failures"], row["replicates"])
    }
    if frame["refits"].any():
        formatters["failed refits"] = lambda row: _format_fraction(
            row["failed_refits"], row["refits"]
        )
    title = "Failures, which the other tables leave out"
    keys = [*CELL_COLUMNS, "role", "label"]
    yield ReportTable(
        "failures",
        title,
        "",
        frame,
        keys,
        formatters,
        show_in_terminal=True,
        severity=lambda rows: rows["failures"] / rows["replicates"],
    )


def build_replay_tables(study: StudyTables) -> Iterator[ReportTable]:
    """Yield the indices of each cell's first failed and most extreme datasets."""
    if (frame := study["extremes"]).empty:
        return
    for kind, title, note in (
        ("failed", "The first dataset that failed", "Its index."),
        ("extreme", "The most extreme dataset", "Its index (and points outside, or measure)."),
    ):
        if len(subset := frame[(frame["kind"] == kind) & (frame["rank"] == 1)]):
            yield ReportTable(
                f"{kind}_datasets",
                title,
                note,
                subset,
                CELL_COLUMNS,
                {"{}": _format_dataset},
                "measure",
            )


def _format_sd(row: TableRow) -> str:
    return MISSING_TEXT if math.isnan(row["sd"]) else f"{row['sd']:#.3g}"


def _format_dataset(row: TableRow) -> str:
    return f"{row['replicate']}" + (f" ({row['value']:g})" if row["kind"] == "extreme" else "")


def _format_fraction(count: int, total: int) -> str:
    return f"{count:,} of {total:,} ({100 * count / total:.3g}%)" if total else ""
