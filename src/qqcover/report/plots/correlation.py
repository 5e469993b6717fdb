"""The panels of correlation between rows: a correlogram and a variogram."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from qqcover.diagnostics.diagnostic import DiagnosticPanel
from qqcover.report.plots.style import BAND_STYLE, BLACK, GREY, OUTSIDE_STYLE


def draw_correlogram(ax: Axes, panel: DiagnosticPanel, band: bool) -> None:
    """Draw a stem for each lag of `panel`, within its limits if `band` is true."""
    if band:
        edges = (panel.x[:, None] + [-0.5, 0.5]).ravel()
        ax.fill_between(edges, panel.lower.repeat(2), panel.upper.repeat(2), **BAND_STYLE)
    ax.axhline(0, color=GREY, lw=0.6)
    ax.vlines(panel.x, 0, panel.values, color=BLACK, lw=1)
    _draw_points(ax, panel, band)
    ax.set_xlim(panel.x[0] - 0.9, panel.x[-1] + 0.9)
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))


def draw_variogram(ax: Axes, panel: DiagnosticPanel, band: bool) -> None:
    """Draw the semivariances of `panel` by distance, within its limits if `band` is true."""
    if band:
        margin = 0.03 * (panel.x[-1] or 1)  # gives the first and last limits a width
        x = np.concatenate([[panel.x[0] - margin], panel.x, [panel.x[-1] + margin]])
        lower, upper = (np.pad(limit, 1, "edge") for limit in (panel.lower, panel.upper))
        ax.fill_between(x, lower, upper, **BAND_STYLE)
    ax.axhline(1, color=GREY, lw=0.6)
    ax.plot(panel.x, panel.values, color=BLACK, lw=1)
    _draw_points(ax, panel, band)
    ax.update_datalim([(0, 1)])
    ax.autoscale_view()


def _draw_points(ax: Axes, panel: DiagnosticPanel, band: bool) -> None:
    """Mark each value of `panel`, and highlight those outside if `band` is true."""
    outside = panel.outside & band
    ax.plot(panel.x[~outside], panel.values[~outside], "o", color=BLACK, markersize=3, mew=0)
    ax.plot(panel.x[outside], panel.values[outside], markersize=3.6, **OUTSIDE_STYLE)
