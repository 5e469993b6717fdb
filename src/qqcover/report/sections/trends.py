"""Construction of chart panels against n, a swept parameter, or the cells in nested loops."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from qqcover.report.chart import (
    MAX_DODGED_CELL_COUNT,
    MAX_SERIES_COUNT,
    Chart,
    ChartPanel,
    ChartSeries,
    FactorLoop,
)
from qqcover.report.study_tables import CELL_COLUMNS, StudyTables, format_panel_title
from qqcover.report.table import Z_95

MAX_CURVE_PANEL_COUNT = 12  # a larger grid is drawn as a nested-loop plot
MAX_PANEL_COUNT = 24
SELECTED_PANEL_COUNT = 12
ERROR_BAR_NOTE = "Bars are 95% Monte Carlo confidence intervals."


def create_points(
    table: pd.DataFrame, label: str, y: pd.Series, low: pd.Series, high: pd.Series
) -> pd.DataFrame:
    """Return each cell's `label`, `y`, `low` and `high`, for the rows where `y` is finite."""
    return table[CELL_COLUMNS].assign(label=table[label], y=y, low=low, high=high)[np.isfinite(y)]


def create_points_with_intervals(
    table: pd.DataFrame, label: str, value: str, error: str, bounds: Sequence[Any] = (None, None)
) -> pd.DataFrame:
    """Return the points of column `value` with 95% confidence limits, clipped to `bounds`."""
    limits = ((table[value] + z * table[error]).clip(*bounds) for z in (-Z_95, Z_95))
    return create_points(table, label, table[value], *limits)


def build_trend_charts(
    study: StudyTables,
    chart: Chart,
    points: pd.DataFrame,
    against: Literal["sweep", "n", "both"] = "sweep",
) -> Iterator[Chart]:
    """Yield `chart` against the swept parameter for swept scenarios, and against n otherwise.

    Points at a single n, and grids of many panels, are drawn against their cells instead.
    """
    if points.empty:
        return
    terms = ["term"] if "term" in points else []
    is_swept = points["scenario"].isin(list(study.sweeps)) & (against != "n")
    n_points = points if against == "both" and points["n"].nunique() > 1 else points[~is_swept]
    has_n_chart = n_points["n"].nunique() > 1 and _has_few_panels(n_points, [*terms, "scenario"])
    if has_n_chart:
        titles = n_points["scenario"].map(study.format_scenario)
        n_points = n_points.assign(x=n_points["n"], x_name="n", scenario=titles, title=titles)
    remaining = points.drop(n_points.index) if has_n_chart else points

    if len(swept := points[is_swept]):
        parameters, values, curves = zip(*map(study.sweeps.get, swept["scenario"]), strict=True)
        titles = [format_panel_title(*cell) for cell in zip(curves, swept["n"], strict=True)]
        swept = swept.assign(x=values, x_name=parameters, scenario=curves, title=titles)
        if _has_few_panels(swept, [*terms, *CELL_COLUMNS]):
            title = f"{chart.title}, against {' or '.join(dict.fromkeys(parameters))}"
            swept_chart = replace(chart, name=f"{chart.name}_by_parameter", title=title)
            keys = [*terms, *CELL_COLUMNS]
            yield add_panels(swept_chart, swept, keys, partial(_create_panel, chart))
            remaining = remaining.drop(swept.index, errors="ignore")
    if has_n_chart:
        n_chart = replace(chart, name=f"{chart.name}_by_n", title=f"{chart.title}, against n")
        yield add_panels(n_chart, n_points, [*terms, "scenario"], partial(_create_panel, chart))
    if len(remaining):
        yield _create_nested_loop_chart(study, chart, remaining)


def _has_few_panels(points: pd.DataFrame, keys: list[str]) -> bool:
    return points.groupby(keys).ngroups <= MAX_CURVE_PANEL_COUNT


def _create_panel(chart: Chart, points: pd.DataFrame) -> ChartPanel:
    """Create a panel of `chart` from `points`, which have the columns x, x_name and title."""
    series = []
    for label, rows in points.sort_values("x").groupby("label", sort=False):
        x, y, low, high = (rows[name].to_numpy() for name in ("x", "y", "low", "high"))
        series.append(ChartSeries(label, x, y, (low, high)))
    series.sort(key=lambda curve: chart.labels.index(curve.label))
    first = points.iloc[0]
    title = ": ".join(filter(None, [first.get("term"), first["title"]]))
    return ChartPanel(title, first["x_name"], series)


def _create_nested_loop_chart(study: StudyTables, chart: Chart, points: pd.DataFrame) -> Chart:
    """Return `chart` with the cells of `points` in order on the x axis, and one panel per term.

    This is the nested-loop plot of Rücker and Schwarzer (2014), with n as the innermost loop.
    """
    cells = points[CELL_COLUMNS].drop_duplicates()
    factors = study.factors.loc[cells["scenario"]].reset_index(drop=True)
    levels = [*factors.items(), ("n", cells["n"].astype(str))]
    loops = [FactorLoop(name, values.tolist()) for name, values in levels if values.nunique() > 1]
    title = ", ".join(
        values.iloc[0] if name == "distribution" else f"{name}\N{NBSP}=\N{NBSP}{values.iloc[0]}"
        for name, values in levels
        if values.nunique() == 1 and values.iloc[0]
    )
    positions = cells.assign(x=np.arange(len(cells)), x_name="", title=title)
    points = points.merge(positions).assign(term=lambda rows: rows.get("term", ""))
    chart = replace(
        chart,
        name=f"{chart.name}_by_cell",
        title=f"{chart.title}, in each cell",
        note=chart.note if len(cells) <= MAX_DODGED_CELL_COUNT else "",
        cell_count=len(cells),
        loops=loops,
    )
    return add_panels(chart, points, ["term"], partial(_create_panel, chart))


def add_panels(
    chart: Chart,
    points: pd.DataFrame,
    keys: list[str],
    create_panel: Callable[[pd.DataFrame], ChartPanel],
) -> Chart:
    """Return `chart` with one panel per value of `keys`.

    Above MAX_PANEL_COUNT panels, an evenly spaced subset is used, and the note describes it.
    """
    notes = [chart.note]
    present = set(points["label"])
    labels = [label for label in chart.labels if label in present]
    if len(labels) > MAX_SERIES_COUNT:
        points = points[points["label"].isin(labels[:MAX_SERIES_COUNT])]
        notes.append(f"Only the first {MAX_SERIES_COUNT} of {len(labels)} series are drawn.")
    total = points.groupby(keys).ngroups
    if total > MAX_PANEL_COUNT:
        points, description = _select_panels(points, keys)
        selected_count = points.groupby(keys).ngroups
        notes.append(f"Only {selected_count} of {total:,} panels are drawn: {description}.")
    panels = [create_panel(rows) for _, rows in points.groupby(keys, sort=False)]
    return replace(chart, panels=panels, note=" ".join(notes).strip())


def _select_panels(points: pd.DataFrame, keys: list[str]) -> tuple[pd.DataFrame, str]:
    """Return a subset of `points` and its description.

    Sample sizes are dropped before distributions, so that the remaining panels are comparable.
    """
    other_keys = [key for key in keys if key != "n"]
    descriptions = []
    sizes = np.unique(points["n"])
    if "n" in keys and len(sizes) > 1:
        sizes = _select_evenly(
            sizes, max(SELECTED_PANEL_COUNT // points.groupby(other_keys).ngroups, 1)
        )
        points = points[points["n"].isin(sizes)]
        descriptions.append(f"those at n = {', '.join(map(str, sizes))}")
    panel_index = points.groupby(keys, sort=False).ngroup()
    if panel_index.max() >= MAX_PANEL_COUNT:
        points = points[
            panel_index.isin(_select_evenly(panel_index.unique(), SELECTED_PANEL_COUNT))
        ]
        descriptions.insert(0, "an evenly spaced selection")
    return points, " of ".join(descriptions)


def _select_evenly(values: np.ndarray, max_count: int) -> np.ndarray:
    """Return up to `max_count` evenly spaced `values`, or the middle one if `max_count` is 1."""
    indices = (
        np.linspace(0, len(values) - 1, max_count)
        if max_count > 1
        else np.array([len(values) // 2])
    )
    return values[np.unique(indices.round().astype(int))]


def capitalize_first(text: str) -> str:
    """Return `text` with its first character in upper case and the rest unchanged."""
    return text[0].upper() + text[1:]
