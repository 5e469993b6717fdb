"""Q-Q plots: plain or detrended, in panels, or with several lines and bands overlaid."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from math import ceil, sqrt

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qqcover.numerics.kernel import Array, Integers
from qqcover.report.plots.qq_data import QQPlotData
from qqcover.report.plots.style import (
    BAND_STYLE,
    BLACK,
    BLUE,
    GREY,
    PALETTE,
    VERMILION,
    NotebookFigure,
    create_panels,
    escape_text,
)

MAX_POINT_COUNT = 600
TAIL_POINT_COUNT = 100
MAX_LABEL_COUNT = 10
CHARACTER_WIDTH = 0.54  # the mean width of a character, as a fraction of the font size
CENSORING_LABELS = "left-censored", "right-censored"
LINE_STYLES = ("-", "--", "-.", ":")


def draw_qq(
    plot_data: QQPlotData,
    ax: Axes | None = None,
    detrended: bool = False,
    band: bool = True,
    compact: bool = False,
) -> Axes:
    """Draw a Q-Q plot on `ax`, or on new axes if it is None.

    If `band` is False, no point is marked as outside. `compact` omits the legend and most labels.
    """
    ax = ax or _create_axes()
    labelled = _select_labelled_ranks(plot_data, 3 if compact else MAX_LABEL_COUNT)
    ranks = np.union1d(select_plotted_ranks(plot_data.theoretical, plot_data.outside), labelled)
    visible = plot_data.select_ranks(ranks)
    z = visible.theoretical
    trend = _get_trend(visible, detrended)
    for lower, upper in _configure_axes(ax, visible, [visible] if band else [], trend, detrended):
        ax.fill_between(z, lower, upper, label=escape_text(plot_data.band_name), **BAND_STYLE)
    ax.plot(z, visible.line - trend, color=BLUE, lw=1.2, label=escape_text(plot_data.line_name))
    y = visible.observed - trend
    outside = visible.outside & band
    size = _choose_marker_size(plot_data) * (0.55 if compact else 1)
    is_exact = _draw_censored_points(ax, visible, y, outside, size)
    ax.scatter(z[is_exact & ~outside], y[is_exact & ~outside], size, color=BLACK, lw=0, zorder=3)
    if outside.any():
        ax.scatter(
            z[is_exact & outside],
            y[is_exact & outside],
            1.3 * size,
            color=VERMILION,
            marker="D",
            lw=0,
            zorder=4,
            label="outside",
        )
        _label_rows(ax, visible, trend, ranks.searchsorted(labelled))
    if not compact:
        _add_legend(ax, detrended)
    return ax


def _draw_censored_points(
    ax: Axes, plot_data: QQPlotData, y: Array, outside: np.ndarray, size: float
) -> np.ndarray:
    """Draw censored rows at the heights `y` as open triangles, and return a mask of the others."""
    if plot_data.censoring is None:
        return np.ones(len(y), bool)
    for side, marker, label in zip((-1, 1), "v^", CENSORING_LABELS, strict=True):
        for is_outside, color in (False, GREY), (True, VERMILION):
            mask = (plot_data.censoring == side) & (outside == is_outside)
            if mask.any():
                points = plot_data.theoretical[mask], y[mask], 2.2 * size
                ax.scatter(*points, fc="none", ec=color, marker=marker, lw=0.7, label=label)
                label = ""
    return plot_data.censoring == 0


def draw_panels(
    plots_by_label: Mapping[str, QQPlotData], detrended: bool = False, band: bool = True
) -> Figure:
    """Draw each Q-Q plot of `plots_by_label` in a separate panel."""
    columns = len(plots_by_label) if len(plots_by_label) <= 3 else ceil(sqrt(len(plots_by_label)))
    figure, axes = create_panels(len(plots_by_label), columns, (4.4, 4.0))
    for ax, (name, plot_data) in zip(axes, plots_by_label.items(), strict=True):
        draw_qq(plot_data, ax, detrended, band)
        ax.set_title(
            f"{escape_text(name)}\n{escape_text(plot_data.title)}", loc="left", fontsize=11
        )
    return figure


def draw_overlay(plots_by_label: Mapping[str, QQPlotData], title: str) -> Figure:
    """Overlay the bands of `plots_by_label`, with one panel for each distinct set of points."""
    plots: list[list[QQPlotData]] = []
    for label, plot_data in plots_by_label.items():
        labelled = replace(
            plot_data, band_name=f"{label}: {plot_data.outside.sum():,} outside", title=""
        )
        if shared := next((plot for plot in plots if _have_same_points(plot[0], plot_data)), None):
            shared.append(labelled)
        else:
            plots.append([labelled])
    figure, axes = create_panels(len(plots), min(len(plots), 2), (6.4, 5.2))
    for ax, bands in zip(axes, plots, strict=True):
        lines = {band.line_name: band for band in bands}
        draw_comparison(bands[0], list(lines.values()), bands, ax)
    figure.suptitle(escape_text(title))
    return figure


def _have_same_points(a: QQPlotData, b: QQPlotData) -> bool:
    """Return whether `a` and `b` have equal theoretical and observed quantiles."""
    return np.array_equal([a.theoretical, a.observed], [b.theoretical, b.observed])


def draw_comparison(
    data: QQPlotData,
    lines: Sequence[QQPlotData],
    bands: Sequence[QQPlotData],
    ax: Axes | None = None,
    detrended: bool = False,
) -> Axes:
    """Draw the points of `data` with the lines of `lines` and the limits of `bands`."""
    ax = ax or _create_axes((6.4, 5.2))
    ranks = select_plotted_ranks(data.theoretical, data.outside)
    visible = data.select_ranks(ranks)
    z = visible.theoretical
    trend = _get_trend(visible, detrended)
    limits = _configure_axes(
        ax, visible, [band.select_ranks(ranks) for band in bands], trend, detrended
    )
    for band, (lower, upper), colour, line_style in zip(
        bands, limits, cycle(PALETTE), cycle(LINE_STYLES)
    ):
        ax.fill_between(z, lower, upper, color=colour, alpha=0.07, lw=0)
        ax.plot(z, lower, line_style, color=colour, lw=1.3, label=escape_text(band.band_name))
        ax.plot(z, upper, line_style, color=colour, lw=1.3)
    for line, colour, line_style in zip(lines, cycle([BLACK] * 4 + [GREY] * 4), cycle(LINE_STYLES)):
        ax.plot(
            z,
            line.select_ranks(ranks).line - trend,
            line_style,
            color=colour,
            lw=1,
            label=escape_text(line.line_name),
        )
    y = visible.observed - trend
    size = _choose_marker_size(data)
    is_exact = _draw_censored_points(ax, visible, y, np.zeros(len(y), bool), size)
    ax.scatter(z[is_exact], y[is_exact], size, color=BLACK, lw=0, zorder=3)
    _add_legend(ax, detrended)
    return ax


def _create_axes(size: tuple[float, float] = (5.2, 4.4)) -> Axes:
    """Create axes of `size` inches with fixed margins; automatic layout would double the time."""
    width, height = size
    figure = NotebookFigure(figsize=size)
    left = 1.0
    bottom = 0.55
    right = 0.15
    top = 0.5
    ax = figure.add_axes(
        (left / width, bottom / height, 1 - (left + right) / width, 1 - (bottom + top) / height)
    )
    ax.spines[["top", "right"]].set_visible(False)
    ax.ticklabel_format(scilimits=(-3, 6))
    ax._repr_png_ = figure._repr_png_  # type: ignore[attr-defined]
    return ax


def _get_trend(plot_data: QQPlotData, detrended: bool) -> Array:
    """Return the values to subtract from `plot_data`: its line if `detrended`, or else zeros."""
    return plot_data.line if detrended else np.zeros(len(plot_data.observed))


def _choose_marker_size(plot_data: QQPlotData) -> float:
    """Return the marker area for `plot_data` in square points, which falls as n grows."""
    return float(np.clip(130 / sqrt(len(plot_data.observed)), 6, 22))


def select_plotted_ranks(z: Array, is_outside: np.ndarray) -> Integers:
    """Return the ranks of `z` to plot: both tails, an even grid, and some where `is_outside`."""
    n = len(z)
    if n <= MAX_POINT_COUNT:
        return np.arange(n)
    tail = np.arange(TAIL_POINT_COUNT)
    outside = np.flatnonzero(is_outside)
    middle = np.linspace(
        z[TAIL_POINT_COUNT], z[-TAIL_POINT_COUNT], MAX_POINT_COUNT - 2 * TAIL_POINT_COUNT
    )
    outside_subset = outside[:: max(ceil(len(outside) / TAIL_POINT_COUNT), 1)]
    return np.unique(np.concatenate([tail, n - 1 - tail, z.searchsorted(middle), outside_subset]))


def _configure_axes(
    ax: Axes, data: QQPlotData, bands: Sequence[QQPlotData], trend: Array, detrended: bool
) -> list[tuple[Array, Array]]:
    """Set the titles and axis limits, and return each band's limits clipped just beyond them."""
    y = data.observed - trend
    line = data.line - trend
    limits = [(band.lower - trend, band.upper - trend) for band in bands]
    y_values = np.concatenate([y, line[[0, -1]], *(side for pair in limits for side in pair)])
    # A heavy-tailed band is so wide that its full range would compress the points.
    max_extension = (3 if detrended else 0.6) * max(np.ptp(y), np.ptp(line), 0.1 * data.slope)
    visible = np.clip(
        y_values[np.isfinite(y_values)], y.min() - max_extension, y.max() + max_extension
    )
    margin = 0.06 * np.ptp(visible)
    bottom = visible.min() - margin
    top = visible.max() + margin
    ax.set_ylim(bottom, top)
    ax.margins(x=0.06)
    fitting_font_size = (
        72 * ax.bbox.width / ax.figure.dpi / (CHARACTER_WIDTH * max(len(data.title), 1))
    )
    ax.set_title(escape_text(data.title), loc="left", fontsize=np.clip(fitting_font_size, 8, 11))
    ax.set_xlabel(escape_text(data.x_name))
    ax.set_ylabel(escape_text(data.y_name) + (" minus the line" if detrended else ""))
    edges = bottom - 10 * margin, top + 10 * margin
    return [(np.clip(lower, *edges), np.clip(upper, *edges)) for lower, upper in limits]


def _add_legend(ax: Axes, detrended: bool) -> None:
    """Add the legend to `ax`, in the upper left corner unless the plot is `detrended`."""
    ax.legend(loc="best" if detrended else "upper left", frameon=False, fontsize=9)


def _select_labelled_ranks(plot_data: QQPlotData, max_count: int) -> Integers:
    """Return up to `max_count` ranks farthest outside, or half as many if many are outside."""
    outside = plot_data.outside_indices
    return outside[: max_count if len(outside) <= 2 * max_count else max_count // 2]


def _label_rows(ax: Axes, plot_data: QQPlotData, trend: Array, ranks: Integers) -> None:
    """Label the points at `ranks`, avoiding overlap with points and other labels."""
    ax.autoscale_view(scaley=False)
    to_points = ax.transData + ax.figure.dpi_scale_trans.inverted()
    (left, bottom), (right, top) = ax.bbox.get_points() * (72 / ax.figure.dpi)
    coordinates = np.column_stack([plot_data.theoretical, plot_data.observed - trend])
    # Each entry is (x, y, half width), in points.
    occupied = [(x, y, 2.0) for x, y in 72 * to_points.transform(coordinates)]
    for rank in ranks.tolist():
        name = plot_data.get_row_name(rank)[:40]
        point = plot_data.theoretical[rank], plot_data.observed[rank] - trend[rank]
        x, y = 72 * to_points.transform(point)
        half_width = 2.4 * len(name) + 1
        outward = 1 if plot_data.observed[rank] > plot_data.upper[rank] else -1
        candidates = [
            (x + side * (half_width + 4 + 4 * step), y + direction * (3 + 9 * step))
            for step in range(8)
            for side, direction in ((-outward, outward), (outward, outward))
        ]
        free_positions = (
            (u, v)
            for u, v in candidates
            if left < u - half_width
            and u + half_width < right
            and bottom + 4 < v < top
            and not any(abs(u - a) < half_width + w and abs(v - b) < 8.5 for a, b, w in occupied)
        )
        position = next(free_positions, candidates[0] if rank == ranks[0] else None)
        if position is None:  # every candidate position overlaps
            continue
        u, v = position
        occupied.append((u, v, half_width))
        ax.annotate(
            escape_text(name),
            point,
            (u - x, v - y),
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=8,
            color=VERMILION,
            arrowprops={"arrowstyle": "-", "color": VERMILION, "lw": 0.4, "shrinkA": 0}
            if abs(v - y) > 4
            else None,
        ).set_in_layout(False)
