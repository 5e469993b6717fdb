"""The plot of one dataset's values and each method's estimate and confidence interval."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qqcover.errors import InputError
from qqcover.numerics.kernel import Array
from qqcover.report.plots.qq import select_plotted_ranks
from qqcover.report.plots.style import (
    BLACK,
    BLUE,
    VERMILION,
    create_panels,
    escape_text,
    truncate_text,
)

MAX_COLUMN_COUNT = 3
MAX_TERM_COUNT = 11


def draw_estimates(y: Array | None, estimates: pd.DataFrame, title: str) -> Figure:
    """Draw the sorted `y` unless it is None, and one panel per term of a replay's `estimates`."""
    with_estimates = estimates.dropna(subset=["estimate", "low", "high"], how="all")
    terms = list(with_estimates.groupby("term", sort=False))[:MAX_TERM_COUNT]
    height = max(3.2, 1.2 + 0.22 * with_estimates["model"].nunique())
    panel_count = len(terms) + (y is not None)
    if not panel_count:
        raise InputError("there is nothing to plot: this dataset has no estimate or interval.")
    figure, axes = create_panels(panel_count, min(panel_count, MAX_COLUMN_COUNT), (4.4, height))
    term_axes = axes[panel_count - len(terms) :]
    if y is not None:
        ranks = select_plotted_ranks(np.arange(len(y), dtype=float), np.zeros(len(y), bool))
        axes[0].plot(ranks + 1, np.sort(y)[ranks], "o", color=BLACK, markersize=4, mew=0)
        axes[0].set(xlabel="rank", ylabel="y")
        axes[0].locator_params("x", integer=True)
    for ax, (term, rows) in zip(term_axes, terms, strict=True):
        _draw_intervals(ax, rows)
        ax.set_xlabel(escape_text(term))
    figure.suptitle(escape_text(title))
    return figure


def _draw_intervals(ax: Axes, rows: pd.DataFrame) -> None:
    truth, estimate, low, high = rows[["truth", "estimate", "low", "high"]].to_numpy(float).T
    positions = np.arange(len(rows))
    misses = (high < truth) | (low > truth)
    colours = [VERMILION if miss else BLUE for miss in misses]
    ax.update_datalim([(x, 0) for x in np.r_[low, high] if np.isfinite(x)])
    ax.vlines(truth, positions - 0.5, positions + 0.5, color=BLACK, lw=1, linestyle="--")
    ax.scatter(estimate, positions, 22, colours, zorder=3)
    # An unbounded interval runs to the panel's edge.
    ax.set(xlim=(edges := ax.get_xlim()), ylim=(len(rows) - 0.5, -0.5))
    ax.hlines(positions, low.clip(*edges), high.clip(*edges), colours, lw=2)
    names = (
        truncate_text(name, 24) + (" (misses)" if miss else "")
        for name, miss in zip(rows["model"], misses, strict=True)
    )
    ax.set_yticks(positions, list(names))
    if np.isfinite(truth).any():
        ax.set_title("The dashed line is the truth", loc="left", fontsize=10)
