"""The model diagnostics figure: one panel per diagnostic, each with its simultaneous band."""

from collections.abc import Mapping, Sequence
from math import ceil
from textwrap import wrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from qqcover.diagnostics.diagnostic import DiagnosticPanel
from qqcover.numerics.kernel import Array, Integers
from qqcover.report.aspect_names import format_aspect_term
from qqcover.report.plots import qq
from qqcover.report.plots.correlation import draw_correlogram, draw_variogram
from qqcover.report.plots.qq_data import QQPlotData
from qqcover.report.plots.style import (
    BAND_STYLE,
    BLACK,
    GREY,
    OUTSIDE_STYLE,
    VERMILION,
    NotebookFigure,
    escape_text,
    truncate_text,
)
from qqcover.report.serialization import format_p_value
from qqcover.report.table import format_count

# Sizes in inches. Scaled to a 3.4 inch journal column, the smallest text is still 6 points.
PANEL_WIDTH = 2.45
PANEL_HEIGHT = 2.15
LEFT_MARGIN = 0.62
RIGHT_MARGIN = 0.08
BOTTOM_MARGIN = 0.48
TOP_MARGIN = 0.34
LINE_HEIGHT = 0.19
FONT_SIZE = 9
MAX_TITLE_LENGTH = 22  # characters that fit above a panel
DEFAULT_PANEL_COUNT = 6
MAX_PLOTTED_ROWS = 1500
MAX_LABELLED_GROUPS = 10
CURVE_STYLE: dict[str, Any] = {"color": BLACK, "lw": 1.3}
ROW_STYLE: dict[str, Any] = {"marker": "o", "ls": "", "color": GREY, "alpha": 0.5, "mew": 0}


def draw_model(
    title: str,
    qq_plot: QQPlotData | None,
    panels: Sequence[DiagnosticPanel],
    band: bool = True,
    p_values: Mapping[str, float] | None = None,
) -> Figure:
    """Draw `qq_plot`, if any, and the other diagnostics' `panels` under `title`.

    `p_values` maps each aspect to its p-value. Without `band`, nothing is marked as outside.
    """
    qq_count = 1 if qq_plot else 0
    selected = _select_panels(panels, DEFAULT_PANEL_COUNT - qq_count)
    omitted_count = len(panels) - len(selected)
    has_curves = any(panel.kind == "smooth" and panel.rows for panel in selected)
    footer_line_count = 1.0 if omitted_count else 0.0
    if band:
        footer_line_count += 2.3 if has_curves else 1.3
    footer_height = LINE_HEIGHT * footer_line_count
    figure, axes = _create_figure(title, qq_count + len(selected), footer_height)

    shown_p_values = p_values if p_values and band else {}
    if qq_plot:
        qq.draw_qq(qq_plot, axes[0], band=band, compact=True)
        if qq_plot.censoring is not None and qq_plot.censoring.any():
            markers = [x for x in axes[0].collections if x.get_label() in qq.CENSORING_LABELS]
            axes[0].legend(
                handles=markers, frameon=False, fontsize=FONT_SIZE - 2, handletextpad=0, borderpad=0
            )
        name = _format_title("shape", shown_p_values.get("shape"))
        _style_axes(axes[0], name, qq_plot.x_name, qq_plot.y_name, band and qq_plot.outside.any())
    flagged_aspects = {panel.aspect for panel in panels if panel.outside.any()}
    for ax, panel in zip(axes[qq_count:], selected, strict=True):
        PANEL_RENDERERS[panel.kind](ax, panel, band)
        # The p-value belongs to the whole aspect, so a panel inside its band omits a significant
        # one.
        shows_p_value = panel.outside.any() or panel.aspect not in flagged_aspects
        p_value = shown_p_values.get(panel.aspect) if shows_p_value else None
        name = _format_title(panel.aspect, p_value)
        x_name = ax.get_xlabel() or panel.x_name
        _style_axes(ax, name, x_name, panel.y_name, band and panel.outside.any())
    if omitted_count:
        note = f"{format_count(omitted_count, 'more panel')}, with nothing outside, not shown"
        y = (footer_height - LINE_HEIGHT) / figure.get_figheight()
        figure.text(0.015, y, note, size=FONT_SIZE, color=GREY)
    if band:
        _add_legend(figure, qq_plot.band_name if qq_plot else "band", has_curves)
    return figure


def _create_figure(title: str, panel_count: int, footer_height: float) -> tuple[Figure, list[Axes]]:
    """Create `panel_count` axes between `title` and a footer of `footer_height` inches."""
    title_lines = [line for part in title.splitlines() for line in wrap(part, 56, max_lines=3)]
    column_count = 2 if panel_count <= 8 else ceil(panel_count**0.5)
    row_count = ceil(panel_count / column_count)
    width = column_count * PANEL_WIDTH
    height = row_count * PANEL_HEIGHT + LINE_HEIGHT * (len(title_lines) + 0.3) + footer_height
    figure = NotebookFigure(figsize=(width, height))
    figure.suptitle(
        "\n".join(map(escape_text, title_lines)),
        x=0.012,
        y=1 - 0.06 / height,
        ha="left",
        size=FONT_SIZE + 1.5,
    )
    axes_width = (PANEL_WIDTH - LEFT_MARGIN - RIGHT_MARGIN) / width
    axes_height = (PANEL_HEIGHT - BOTTOM_MARGIN - TOP_MARGIN) / height
    axes = []
    for index in range(panel_count):
        row, column = divmod(index, column_count)
        left = column * PANEL_WIDTH + LEFT_MARGIN
        bottom = footer_height + (row_count - 1 - row) * PANEL_HEIGHT + BOTTOM_MARGIN
        axes.append(figure.add_axes((left / width, bottom / height, axes_width, axes_height)))
    return figure, axes


def _format_title(aspect: str, p_value: float | None) -> str:
    """Return the title of a panel of `aspect`, with `p_value` unless it is None."""
    term = format_aspect_term(aspect).capitalize()
    return term if p_value is None else f"{term}, {format_p_value(p_value)}"


def _add_legend(figure: Figure, band_name: str, has_curves: bool) -> None:
    """Add the legend of `band_name`, which also explains the smooth curves if `has_curves`."""
    handles = [
        Patch(label=escape_text(band_name), **BAND_STYLE),
        Line2D([], [], markersize=4, label="outside", **OUTSIDE_STYLE),
    ]
    if has_curves:
        handles += [
            Line2D([], [], label="smooth curve: the band is for this", **CURVE_STYLE),
            Line2D([], [], markersize=3, label="rows: these may lie beyond it", **ROW_STYLE),
        ]
    figure.legend(
        handles=handles,
        loc="lower left",
        ncols=2,
        frameon=False,
        fontsize=FONT_SIZE,
        borderaxespad=0.1,
    )


def _compute_band_distance(panel: DiagnosticPanel) -> Array:
    """Return each value's distance from its band's centre: at most 1 inside, above 1 outside."""
    values = panel.values
    lower = panel.lower
    upper = panel.upper
    with np.errstate(all="ignore"):
        if _has_ratio_scale(panel):
            values, lower, upper = np.log([values, lower, upper])
        distances = np.nan_to_num(np.abs(2 * values - lower - upper) / (upper - lower), posinf=1e9)
    return np.where(panel.outside, 1 + distances, np.minimum(distances, 1))


def _has_ratio_scale(panel: DiagnosticPanel) -> bool:
    """Return whether `panel` shows positive ratios, which are drawn on a log scale."""
    return panel.kind == "groups" and bool((panel.lower > 0).all())


def _select_panels(panels: Sequence[DiagnosticPanel], capacity: int) -> list[DiagnosticPanel]:
    """Return all `panels` if there are at most `capacity`, or else the most extreme ones.

    These are each diagnostic's most extreme panel and all with points outside, padded to full rows.
    """
    distances = [_compute_band_distance(panel).max(initial=0) for panel in panels]
    by_distance = sorted(range(len(panels)), key=lambda i: -distances[i])
    most_extreme = {panels[i].aspect: i for i in reversed(by_distance)}.values()
    order = list(dict.fromkeys([*most_extreme, *by_distance]))
    required_count = len({*most_extreme, *(i for i in by_distance if distances[i] > 1)})
    if len(panels) > capacity:
        capacity = required_count + (required_count + capacity) % 2
    return [panels[i] for i in sorted(order[:capacity])]


def _style_axes(ax: Axes, name: str, x_name: str, y_name: str, is_flagged: bool | np.bool_) -> None:
    """Set the title `name`, highlighted if `is_flagged`, the axis labels and the ticks of `ax`."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=FONT_SIZE - 0.5, length=2.5, pad=2)
    colour = VERMILION if is_flagged else BLACK
    # A fixed y avoids measuring every label. An axis offset such as 1e6 is placed to the left.
    title = ax.set_title(name, loc="left", y=1, pad=5, size=FONT_SIZE, weight="bold", color=colour)
    if len(name) > MAX_TITLE_LENGTH:  # extend into the left margin
        title.set(x=1, ha="right")
    ax.set_xlabel(truncate_text(x_name, 30), size=FONT_SIZE, labelpad=2)
    ax.set_ylabel(truncate_text(y_name, 26), size=FONT_SIZE, labelpad=2)
    for axis in ax.xaxis, ax.yaxis:
        if axis.get_scale() == "linear" and axis.isDefault_majloc:
            axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
            axis.get_major_formatter().set_powerlimits((-3, 4))  # type: ignore[attr-defined]
        axis.get_offset_text().set_fontsize(FONT_SIZE - 1)
    ax.yaxis.get_offset_text().set_horizontalalignment("right")


def _draw_smooth_panel(ax: Axes, panel: DiagnosticPanel, band: bool) -> None:
    """Draw the curve of `panel` over its rows, within its limits if `band` is true."""
    x = panel.x
    values = panel.values
    y_values = np.concatenate([values, panel.lower, panel.upper] if band else [values])
    low = y_values[np.isfinite(y_values)].min()
    high = y_values[np.isfinite(y_values)].max()
    if panel.rows:
        row_x, row_y = (part[:: ceil(len(part) / MAX_PLOTTED_ROWS)] for part in panel.rows)
        size = float(np.clip(30 / len(row_y) ** 0.5, 1.2, 3))
        ax.plot(row_x, row_y, markersize=size, **ROW_STYLE)
        # At large n the band is too narrow to see on the full range of the rows.
        margin = 4 * (high - low) if band else np.inf
        low = max(min(low, row_y.min()), low - margin)
        high = min(max(high, row_y.max()), high + margin)
    if high > low:
        ax.set_ylim(low - 0.05 * (high - low), high + 0.05 * (high - low))
    ax.plot(x, values, **CURVE_STYLE)
    if band:
        ax.fill_between(x, panel.lower, panel.upper, zorder=1.5, **BAND_STYLE)
        ax.plot(x[panel.outside], values[panel.outside], markersize=3.2, **OUTSIDE_STYLE)


def _draw_group_panel(ax: Axes, panel: DiagnosticPanel, band: bool) -> None:
    """Draw one value per group. Above MAX_LABELLED_GROUPS, label only the most extreme."""
    count = len(panel.x)
    outside = panel.outside & band
    indices = np.flatnonzero(outside | (np.arange(count) % ceil(count / MAX_PLOTTED_ROWS) == 0))
    x, values, lower, upper = (
        part[indices] for part in (panel.x, panel.values, panel.lower, panel.upper)
    )
    if _has_ratio_scale(panel):
        ax.set_yscale("log")
        decades = np.ptp(np.log10([values, lower, upper]))
        log_locator = LogLocator(subs=(1, 2, 5) if decades < 2 else (1,), numticks=6)
        ax.yaxis.set_major_locator(
            log_locator if decades > 0.7 else MaxNLocator(4, steps=[1, 2, 5, 10])
        )
        ax.yaxis.set_minor_locator(NullLocator())
        ax.yaxis.set_major_formatter("{x:g}")
    if band and count <= MAX_LABELLED_GROUPS:
        edges = (x[:, None] + [-0.35, 0.35, np.nan]).ravel()
        ax.fill_between(edges, lower.repeat(3), upper.repeat(3), **BAND_STYLE)
    elif band:
        ax.fill_between(x, lower, upper, step="mid", **BAND_STYLE)
    size = float(np.clip(14 / count**0.5, 1.5, 4.5))
    ax.plot(x, values, "o", color=BLACK, markersize=size, mew=0)
    ax.plot(panel.x[outside], panel.values[outside], markersize=max(size, 3.2), **OUTSIDE_STYLE)
    margin = max(0.7, 0.03 * count)
    ax.set_xlim(-margin, count - 1 + margin)
    labels = panel.labels
    if count > MAX_LABELLED_GROUPS:
        ax.set(xticks=[], xlabel=f"{count:,} groups of {panel.x_name}")
        by_distance = np.argsort(-_compute_band_distance(panel), kind="stable")[: outside.sum()]
        _label_extremes(ax, panel.x, panel.values, labels, by_distance)
    elif count * (1 + max(map(len, labels))) <= 24:
        ax.set_xticks(x, list(map(escape_text, labels)))
    else:  # rotated tick labels replace the axis label
        names = [truncate_text(label, 10) for label in labels]
        ax.set_xticks(x, names, rotation=30, ha="right", rotation_mode="anchor")
        ax.xaxis.label.set_visible(False)


def _draw_scalar_panel(ax: Axes, panel: DiagnosticPanel, band: bool) -> None:
    """Draw the single value of `panel`, within its limits if `band` is true."""
    value = panel.values[0]
    is_outside = band and panel.outside[0]
    if band:
        ax.fill_between([-0.3, 0.3], panel.lower[0], panel.upper[0], **BAND_STYLE)
    marker_style = OUTSIDE_STYLE if is_outside else {"marker": "o", "color": BLACK}
    ax.plot(0, value, markersize=5.5, **marker_style)
    text = f"{value:,.0f}" if value % 1 == 0 or value >= 100 else f"{value:.3g}"
    ax.text(0.36, value, text, va="center", size=FONT_SIZE, color=marker_style["color"])
    ax.set(xlim=(-1, 1), xticks=[])
    ax.margins(y=0.12)


def _draw_sorted_panel(ax: Axes, panel: DiagnosticPanel, band: bool) -> None:
    """Draw `panel` as a Q-Q plot, within its limits if `band` is true."""
    indices = qq.select_plotted_ranks(panel.x, panel.outside)
    x = panel.x[indices]
    values = panel.values[indices]
    outside = panel.outside[indices] & band
    if band:
        ax.fill_between(x, panel.lower[indices], panel.upper[indices], **BAND_STYLE)
    ax.plot(x[~outside], values[~outside], "o", color=BLACK, markersize=3, mew=0)
    ax.plot(x[outside], values[outside], markersize=3.2, **OUTSIDE_STYLE)
    if panel.labels:
        outside_count = panel.outside.sum() if band else 0
        by_distance = np.argsort(-_compute_band_distance(panel), kind="stable")[:outside_count]
        _label_extremes(ax, panel.x, panel.values, panel.labels, by_distance)


def _draw_leverage_panel(ax: Axes, panel: DiagnosticPanel, band: bool) -> None:
    """Draw residuals against leverage, with the tested rows' limits if `band` is true."""
    if panel.rows:
        row_x, row_y = (part[:: ceil(len(part) / MAX_PLOTTED_ROWS)] for part in panel.rows)
        ax.plot(
            row_x, row_y, markersize=float(np.clip(30 / len(row_y) ** 0.5, 1.2, 3)), **ROW_STYLE
        )
    if band:  # The band extends past the end rows, so that a single row has one too.
        x = np.r_[0.9 * panel.x[0], panel.x, 1.05 * panel.x[-1]]
        lower, upper = (np.pad(limit, 1, "edge") for limit in (panel.lower, panel.upper))
        ax.fill_between(x, lower, upper, **BAND_STYLE)
    outside = panel.outside & band
    ax.plot(panel.x[~outside], panel.values[~outside], "o", color=BLACK, markersize=3, mew=0)
    ax.plot(panel.x[outside], panel.values[outside], markersize=3.2, **OUTSIDE_STYLE)
    by_distance = np.argsort(-_compute_band_distance(panel), kind="stable")[: outside.sum()]
    for order, i in enumerate(by_distance[:3]):
        is_right = panel.x[i] > np.mean(ax.get_xlim())
        ax.annotate(
            truncate_text(panel.labels[i], 14),
            (panel.x[i], panel.values[i]),
            (-12 if is_right else 8, -7 * order * np.sign(panel.values[i])),
            textcoords="offset points",
            ha="right" if is_right else "left",
            va="center",
            size=FONT_SIZE - 1.5,
            color=VERMILION,
        )


def _label_extremes(
    ax: Axes, x: Array, y: Array, labels: Sequence[str], by_distance: Integers
) -> None:
    """Label the first three indices of `by_distance`, each toward the panel's centre."""
    for label_index, i in enumerate(by_distance[:3]):
        side = 1 if x[i] < (x[0] + x[-1]) / 2 else -1
        is_high = y[i] > np.median(y)
        ax.annotate(
            truncate_text(labels[i], 14),
            (x[i], y[i]),
            (5 * side, -5 * label_index if is_high else 5 * label_index),
            textcoords="offset points",
            ha="left" if side > 0 else "right",
            va="center",
            size=FONT_SIZE - 0.5,
            color=VERMILION,
            bbox={"facecolor": "white", "alpha": 0.7, "lw": 0, "pad": 0.5},
        )


PANEL_RENDERERS = {
    "smooth": _draw_smooth_panel,
    "groups": _draw_group_panel,
    "number": _draw_scalar_panel,
    "sorted": _draw_sorted_panel,
    "leverage": _draw_leverage_panel,
    "correlogram": draw_correlogram,
    "variogram": draw_variogram,
}
