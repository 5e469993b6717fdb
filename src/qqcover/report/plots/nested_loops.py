"""The nested-loop plot: all cells in order along the x axis, over a strip for each factor."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator
from matplotlib.transforms import Affine2D, ScaledTranslation, Transform, blended_transform_factory

from qqcover.report.chart import LOOP_HEIGHT, MAX_DODGED_CELL_COUNT, Chart, ChartPanel, FactorLoop
from qqcover.report.plots.style import BLACK, GREY, draw_error_bars, truncate_text

FONT_SIZE = 7
CHARACTERS_PER_INCH = 16
MIN_LABEL_LENGTH = 8  # a longer level is shortened to its run; otherwise the strip becomes steps
MAX_LEGEND_LENGTH = 100


def draw_nested_loops(
    ax: Axes, chart: Chart, panel: ChartPanel, styles: Sequence[dict[str, Any]]
) -> None:
    """Draw the series of `panel` in their `styles`, and the factors of `chart` under `ax`."""
    cell_count = chart.cell_count
    shifts = np.linspace(-0.4, 0.4, len(styles) + 2)[1:-1]
    for series, style, shift in zip(panel.series, styles, shifts, strict=True):
        if cell_count <= MAX_DODGED_CELL_COUNT:
            assert series.interval is not None
            draw_error_bars(ax, series.x + shift, series.interval, style["color"])
            ax.plot(series.x + shift, series.y, **style)[0].set_linestyle("none")
        else:
            y = np.full(cell_count, np.nan)
            y[series.x] = series.y
            edges = np.arange(cell_count + 1).repeat(2)[1:-1] - 0.5
            ax.plot(edges, y.repeat(2), **style)[0].set(marker="", linewidth=1)
    ax.set_xlim(-0.5, cell_count - 0.5)
    ax.xaxis.set_major_locator(NullLocator())
    characters_per_cell = CHARACTERS_PER_INCH * (chart.panel_size[0] - 0.8) / cell_count
    for depth, loop in enumerate(reversed(chart.loops)):
        _draw_strip(ax, loop, _create_strip_transform(ax, depth), characters_per_cell)


def _create_strip_transform(ax: Axes, depth: int) -> Transform:
    """Map x as data, and y from 0 to 1 onto the strip that lies `depth` strips under `ax`."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    inches = Affine2D().translate(0, -depth - 1).scale(LOOP_HEIGHT) + figure.dpi_scale_trans
    axes_origin = ScaledTranslation(0, 0, ax.transAxes)  # type: ignore[arg-type]
    return blended_transform_factory(ax.transData, inches + axes_origin)


def _draw_strip(ax: Axes, loop: FactorLoop, strip: Transform, characters_per_cell: float) -> None:
    """Label each run of a level of `loop` if the labels fit. Otherwise draw the levels as steps."""
    runs = [(level, len(list(cells))) for level, cells in groupby(loop.levels)]
    edges = np.cumsum([0, *(length for _, length in runs)]) - 0.5
    line_style: dict[str, Any] = {"color": GREY, "linewidth": 0.7, "transform": strip}
    text_style: dict[str, Any] = {"color": BLACK, "fontsize": FONT_SIZE, "transform": strip}
    capacities = [int(length * characters_per_cell) for _, length in runs]
    if all(
        min(len(level), MIN_LABEL_LENGTH) <= capacity
        for (level, _), capacity in zip(runs, capacities, strict=True)
    ):
        legend = loop.name
        x = np.column_stack([edges[:-1] + 0.06, edges[1:] - 0.06, np.full(len(runs), np.nan)])
        ax.plot(x.ravel(), np.full(x.size, 0.85), clip_on=False, **line_style)
        for (level, _), capacity, center in zip(runs, capacities, x[:, :2].mean(1), strict=True):
            label = truncate_text(level, max(capacity, 3))
            ax.text(center, 0.76, label, ha="center", va="top", **text_style)
    else:
        levels = list(dict.fromkeys(loop.levels))
        legend = f"{loop.name}, rising through {', '.join(level or '-' for level in levels)}"
        heights = np.array([levels.index(level) for level, _ in runs]) / (len(levels) - 1)
        ax.plot(edges.repeat(2)[1:-1], 0.47 + 0.43 * heights.repeat(2), clip_on=False, **line_style)
    legend = truncate_text(legend, MAX_LEGEND_LENGTH)
    ax.text(-0.5, 0.38, legend, ha="left", va="top", style="italic", **text_style)
