"""The table of a study's `solve`, and the curves that it evaluated."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from qqcover.report.chart import Chart, ChartPanel, ChartSeries
from qqcover.report.sections.estimators import MEASURE_NAMES, drop_intercept
from qqcover.report.sections.trends import ERROR_BAR_NOTE, add_panels, capitalize_first
from qqcover.report.study_tables import StudyTables
from qqcover.report.table import (
    MCSE_NOTE,
    Z_95,
    ReportTable,
    TableRow,
    format_estimate,
    format_setting,
)

UNSOLVED_TEXTS = {
    "below": "none: always below",
    "above": "none: always above",
    "flat": "not unique",
    "failed": "not measured",
}


def build_tables(study: StudyTables) -> Iterator[ReportTable]:
    """Yield the value of the parameter at which each method's measure attains its target."""
    if (frame := study["solutions"]).empty:
        return
    first = frame.iloc[0]
    lower, upper = map(format_setting, study.config["solve"]["bounds"])
    title = (
        f"The {first['parameter']} from {lower} to {upper} at which the "
        f"{MEASURE_NAMES.get(first['measure'], first['measure'])} is {first['value']:g}"
    )
    keys = _list_cell_keys(frame)
    if frame["term"].any():
        keys.append("term")
    yield ReportTable(
        "solutions",
        title,
        MCSE_NOTE,
        frame,
        keys,
        {"{}": _format_solution},
        "model",
        show_in_terminal=True,
        severity=lambda rows: rows["solution"].abs().fillna(np.inf),
    )


def build_charts(study: StudyTables) -> Iterator[Chart]:
    """Yield the chart of the measure against the parameter, at the points that were evaluated."""
    if (solutions := drop_intercept(study["solutions"])).empty:
        return
    parameter, measure, value = solutions.iloc[0][["parameter", "measure", "value"]]
    keys = _list_cell_keys(solutions)
    if measure == "rate":
        points = study.first_rates.assign(label=study.first_rates["band"], term="")
        error = "mcse"
    else:
        points = study["estimates"].assign(label=study["estimates"]["model"])
        error = f"{measure}_mcse"
    points = points[points["term"].isin(solutions["term"])].dropna(subset=measure)
    if points.empty:
        return

    def create_panel(rows: pd.DataFrame) -> ChartPanel:
        series = []
        for label, curve in rows.sort_values(parameter).groupby("label", sort=False):
            x, y, margin = curve[parameter], curve[measure], Z_95 * curve[error]
            interval = (y - margin).to_numpy(), (y + margin).to_numpy()
            series.append(ChartSeries(label, x.to_numpy(), y.to_numpy(), interval))
        first = rows.iloc[0]
        factors = [
            f"{key} = {format_setting(first[key])}" for key in keys[1:] if pd.notna(first[key])
        ]
        title = ", ".join(filter(None, [first["term"], first["distribution"], *factors]))
        return ChartPanel(title, parameter, series)

    name = MEASURE_NAMES.get(measure, measure)
    chart = Chart(
        "solutions",
        f"{capitalize_first(name)}, against {parameter}",
        f"{ERROR_BAR_NOTE} Points far from the solution have few replicates.",
        name,
        [],
        list(points["label"].unique()),
        y_guides=[value],
        guide_name=f"target, {value:g}",
    )
    points = points.assign(panel=points.groupby([*keys, "term"], sort=False, dropna=False).ngroup())
    yield add_panels(chart, points, ["panel"], create_panel)


def _list_cell_keys(solutions: pd.DataFrame) -> list[str]:
    """Return the columns of `solutions` that identify a cell: its distribution and factors."""
    return [name for name in solutions.loc[:, :"model"].columns[:-1] if name != "scenario"]


def _format_solution(row: TableRow) -> str:
    if row["status"] != "solved":
        return UNSOLVED_TEXTS[row["status"]]
    if row["solution"] == row["root"] or row["solution"] % 1:
        return format_estimate(row["solution"], row["mcse"])
    return f"{row['solution']:,.0f} ({row['mcse']:.1f})"
