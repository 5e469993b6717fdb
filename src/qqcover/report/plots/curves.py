"""Rendering of a chart, as one SVG per panel for the page or as a single figure."""

from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from io import BytesIO
from math import ceil
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib import style as matplotlib_style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, Locator, LogLocator, MaxNLocator, NullLocator

from qqcover.report.chart import LOOP_HEIGHT, Chart, ChartPanel
from qqcover.report.plots.nested_loops import draw_nested_loops
from qqcover.report.plots.style import (
    BLACK,
    GREY,
    PALETTE,
    SETTINGS_LOCK,
    create_panels,
    draw_error_bars,
    escape_text,
)

MARKERS = "os^Dv<>PXph*"
MAX_MARKER_COUNT = 12
MAX_TICK_COUNT = 7
MAX_COLUMN_COUNT = 4
TICK_STEPS = [1, 2, 5, 10]
GUIDE_STYLE: dict[str, Any] = {"color": GREY, "linestyle": (0, (4, 3)), "linewidth": 0.9}
RC_PARAMS = {
    "font.size": 9,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-3, 4),
    "grid.color": "#ececec",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "svg.fonttype": "none",
    "svg.hashsalt": "qqcover",  # makes the SVG ids deterministic
}
# Dates are omitted so that the files are reproducible.
METADATA_BY_FORMAT: dict[str, dict[str, None]] = {
    "png": {},
    "svg": dict.fromkeys(["Date", "Creator", "Format", "Type"]),
    "pdf": {"CreationDate": None},
}


@contextmanager
def use_report_style() -> Iterator[None]:
    """Apply RC_PARAMS over Matplotlib's defaults, and restore the caller's settings on exit."""
    with SETTINGS_LOCK, matplotlib_style.context(["default", RC_PARAMS]):
        yield


class NotebookFigureList(list[Figure]):
    """A list of figures that a notebook displays vertically."""

    def _repr_html_(self) -> str:
        images = (b64encode(figure._repr_png_()).decode() for figure in self)  # type: ignore[attr-defined]
        return "".join(f'<p><img src="data:image/png;base64,{png}"></p>' for png in images)


def render_figure(figure: Figure, file_format: str) -> bytes:
    """Return `figure` encoded in `file_format`: "png", "svg" or "pdf"."""
    figure.savefig(
        buffer := BytesIO(), format=file_format, dpi=200, metadata=METADATA_BY_FORMAT[file_format]
    )
    return buffer.getvalue()


def render_panels(chart: Chart) -> Iterator[bytes]:
    """Yield one SVG per panel of `chart`, reusing one Axes because creating it is slow."""
    width, height = chart.panel_size
    figure = Figure(figsize=(width, height))
    # Sizes in inches.
    left = 0.62
    bottom = 0.1 + LOOP_HEIGHT * len(chart.loops) if chart.cell_count else 0.42
    axes_width = width - 0.76
    axes_height = height - bottom - 0.18
    ax = figure.add_axes((left / width, bottom / height, axes_width / width, axes_height / height))
    ax.spines[["top", "right"]].set_visible(False)
    ax.xaxis.set_label_coords(0.5, -0.23 / axes_height)
    ax.yaxis.set_label_coords(-0.47 / axes_width, 0.5)
    ax.set_title("", y=1)  # a fixed y avoids measuring every label
    for panel in chart.panels:
        _draw_panel(ax, chart, panel)
        yield render_figure(figure, "svg")
        for artist in [*ax.lines, *ax.texts]:
            artist.remove()


@cache
def render_legend_marker(style_index: int | None) -> bytes:
    """Return an SVG of the line style `style_index`, or of a guide line if it is None."""
    figure = Figure(figsize=(0.3, 0.12))
    figure.add_artist(
        Line2D([0, 0.5, 1], [0.5] * 3, markevery=[1], **_get_series_style(style_index))
    )
    return render_figure(figure, "svg")


def render_chart_files(chart: Chart) -> Iterator[tuple[str, bytes]]:
    """Yield (file format, content) of `chart` for each export format."""
    figure = draw_chart(chart)
    for file_format in METADATA_BY_FORMAT:
        yield file_format, render_figure(figure, file_format)
        # Reuse the first layout, so that all formats agree.
        figure.set_layout_engine("none")


def draw_chart(chart: Chart) -> Figure:
    """Draw all panels of `chart` in one figure, with its legend but no caption."""
    rows = ceil(len(chart.panels) / (1 if chart.cell_count else MAX_COLUMN_COUNT))
    columns = ceil(len(chart.panels) / rows)
    titles = [_wrap_text(panel.title, int(11 * chart.panel_size[0])) for panel in chart.panels]
    labels = [_wrap_text(label, 26) for label, _ in chart.legend]
    figure, axes = create_panels(len(chart.panels), columns, chart.panel_size)
    for index, (ax, panel, title) in enumerate(zip(axes, chart.panels, titles, strict=True)):
        _draw_panel(ax, chart, panel)
        ax.set_title(title, fontsize=9, loc="left")
        if index % columns:
            ax.set_ylabel("")
            ax.tick_params(labelleft=False)
    handles = [Line2D([], [], **_get_series_style(style_index)) for _, style_index in chart.legend]
    legend = figure.legend(
        handles,
        [""] * len(labels),
        loc="outside lower center",
        ncols=max(int(figure.get_figwidth() / 1.9), 2),
        frameon=False,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        # legend() would omit a label that starts with an underscore.
        text.set_text(label)
    text_height = legend.get_window_extent().height / figure.dpi
    title_height = 0.15 * (1 + max(title.count("\n") for title in titles))
    figure.set_label(chart.name)
    figure.set_figheight(rows * (chart.panel_size[1] + title_height) + text_height)
    return figure


def _wrap_text(text: str, width: int) -> str:
    return "\n".join(map(escape_text, fill(text, width).splitlines()))


def _get_series_style(style_index: int | None) -> dict[str, Any]:
    if style_index is None:
        return GUIDE_STYLE
    cycle_index, colour = divmod(style_index, len(PALETTE) - 1)  # grey is reserved for guide lines
    return {
        "color": PALETTE[colour],
        "marker": MARKERS[style_index % len(MARKERS)],
        "markerfacecolor": "white" if cycle_index % 2 else PALETTE[colour],
        "markersize": 4,
        "linestyle": (0, (1.5, 1)) if cycle_index % 2 else "-",
        "linewidth": 1.2,
    }


def _draw_panel(ax: Axes, chart: Chart, panel: ChartPanel) -> None:
    if chart.is_zip:
        _draw_zip(ax, chart, panel)
    else:
        if chart.cell_count:
            styles = [_get_series_style(chart.labels.index(s.label)) for s in panel.series]
            draw_nested_loops(ax, chart, panel, styles)
        else:
            _draw_curves(ax, chart, panel)
        _set_y_axis(ax, chart, panel)
    ax.set_xlabel(escape_text(panel.x_name[:40]))
    ax.set_ylabel(escape_text(chart.y_name))


def _draw_zip(ax: Axes, chart: Chart, panel: ChartPanel) -> None:
    limits = np.concatenate([[panel.truth], *(series.x for series in panel.series)])
    left, right = np.quantile(limits[np.isfinite(limits)], [0.002, 0.998])
    left, right = _pad_range(min(left, panel.truth), max(right, panel.truth))
    left, right = ax.xaxis.get_major_locator().nonsingular(left, right)
    for series in panel.series:
        colour = _get_series_style(chart.labels.index(series.label))["color"]
        ax.plot(series.x.clip(left, right), series.y, color=colour, linewidth=0.4)
    ax.axvline(panel.truth, color=BLACK, linewidth=0.8)
    for y in chart.y_guides:
        ax.axhline(y, **GUIDE_STYLE).set_color(BLACK)
    ax.set(xlim=(left, right), ylim=(0, 101))
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=TICK_STEPS))


def _draw_curves(ax: Axes, chart: Chart, panel: ChartPanel) -> None:
    xs = np.unique(np.concatenate([series.x for series in panel.series]))
    for series in panel.series:
        series_style = _get_series_style(chart.labels.index(series.label))
        x = series.x
        if series.interval is not None:
            draw_error_bars(ax, x, series.interval, series_style["color"])
        marker_interval = [0] if chart.max_size else ceil(len(x) / MAX_MARKER_COUNT)
        ax.plot(x, series.y, markevery=marker_interval, **series_style)
    for size in chart.x_guides:
        ax.axvline(size, **GUIDE_STYLE)
    if chart.max_size:
        _set_size_axis(ax, chart.max_size)
    else:
        _set_x_axis(ax, xs)
    ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_formatter(lambda x, _: f"{x:,.0f}" if 1e3 <= abs(x) < 1e6 else f"{x:.4g}")


def _set_y_axis(ax: Axes, chart: Chart, panel: ChartPanel) -> None:
    """Draw the horizontal guides, and set the limits that all panels of `chart` share."""
    for y in chart.y_guides:
        ax.axhline(y, **GUIDE_STYLE)
    ax.set_ylim(ax.yaxis.get_major_locator().nonsingular(*_pad_range(*chart.y_limits)))
    is_integer = all(series.y.dtype.kind == "i" for series in panel.series)
    ax.yaxis.set_major_locator(MaxNLocator(6, steps=TICK_STEPS, integer=is_integer, min_n_ticks=1))


def _set_size_axis(ax: Axes, max_size: float) -> None:
    """Use a square-root x scale up to `max_size`, which expands the range near alpha."""
    ax.set_xscale(
        "function", functions=(lambda x: np.sign(x) * abs(x) ** 0.5, lambda r: r * abs(r))
    )
    ax.set_xlim(-0.001 * max_size, 1.08 * max_size)
    ticks = [0, 0.05, 0.2, 0.5, 1] if max_size > 0.25 else [0, 0.01, 0.05, 0.1, 0.2]
    ax.xaxis.set_major_locator(FixedLocator(ticks))


def _set_x_axis(ax: Axes, xs: np.ndarray) -> None:
    """Use a log scale if it spaces `xs` more evenly, with ticks at `xs` if they are few."""
    is_log = (
        len(xs) > 2
        and 0 < 3 * xs[0] < xs[-1]
        and _compute_max_gap(np.log(xs)) < 0.8 * _compute_max_gap(xs)
    )
    ax.set_xscale("log" if is_log else "linear")
    positions = np.log(xs) if is_log else xs
    limits = _pad_range(positions[0], positions[-1]) if len(xs) > 1 else (xs[0] - 1, xs[0] + 1)
    ax.set_xlim(*(np.exp(limits) if is_log else limits))
    locator: Locator
    if len(xs) <= MAX_TICK_COUNT and (np.diff(positions) > 0.13 * np.ptp(positions)).all():
        locator = FixedLocator(xs.tolist())
    elif is_log:
        locator = LogLocator(subs=(1, 2, 5) if xs[-1] < 200 * xs[0] else (1,), numticks=7)
    else:
        locator = MaxNLocator(5, steps=TICK_STEPS, integer=bool((xs % 1 == 0).all()))
    ax.xaxis.set_major_locator(locator)


def _compute_max_gap(positions: np.ndarray) -> float:
    """Return the widest gap between the sorted `positions`, as a fraction of their range."""
    return np.diff(positions).max() / np.ptp(positions)


def _pad_range(low: float, high: float) -> tuple[float, float]:
    return low - 0.04 * (high - low), high + 0.04 * (high - low)
