"""The plot of each parameter's prior and posterior density."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from qqcover.catalogue.models import INTERCEPT
from qqcover.inference.posterior import Priors
from qqcover.numerics.kernel import Array
from qqcover.report.plots import style

MAX_TERM_COUNT = 22
MIN_BIN_COUNT = 25
MAX_BIN_COUNT = 70


def draw_posterior(
    summary: pd.DataFrame, draws: pd.DataFrame, priors: Priors, level: float, effective_draws: int
) -> Figure:
    """Draw one panel per parameter.

    The rows of `summary` and the columns of `draws` are the terms, then precision and df.
    """
    k = len(summary) - 2
    sds = cycle(np.sqrt(np.ravel(np.asarray(priors.slope_variance))))
    prior_distributions = [
        None if name == INTERCEPT else stats.norm(priors.slope_mean, next(sds))
        for name in summary.index[:k]
    ]
    assert priors.precision_rate
    prior_distributions.append(stats.gamma(priors.precision_shape, scale=1 / priors.precision_rate))
    prior_distributions.append(stats.gamma(priors.df_shape, loc=2, scale=1 / priors.df_rate))

    parameter_indices = [*range(min(k, MAX_TERM_COUNT)), k, k + 1]
    columns = 2 if len(parameter_indices) == 4 else 3 if len(parameter_indices) <= 9 else 4
    figure, axes = style.create_panels(len(parameter_indices), columns, size=(3.6, 2.7))
    bins = int(np.clip(np.sqrt(effective_draws) / 2, MIN_BIN_COUNT, MAX_BIN_COUNT))
    for ax, j in zip(axes, parameter_indices, strict=True):
        row = summary.iloc[j]
        _draw_densities(ax, draws.iloc[:, j].to_numpy(), prior_distributions[j], bins)
        label = f"median and {100 * level:g}% credible interval"
        limits = row[["low", "median", "high"]].to_numpy()
        ax.plot(
            limits, [0] * 3, "o-", markevery=[1], c=style.BLACK, lw=2.5, clip_on=False, label=label
        )
        ax.set_xlabel(
            style.escape_text(row.name)
            + (" (flat prior)" if prior_distributions[j] is None else "")
        )
    for ax in axes[::columns]:
        ax.set_ylabel("density")
    legend = axes[-1].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=3, frameon=False)
    suffix = f" (the first {MAX_TERM_COUNT} of {k} terms)" if k > MAX_TERM_COUNT else ""
    figure.suptitle(f"Student-t regression: prior and posterior{suffix}")
    return figure


def _draw_densities(ax: Axes, draws: Array, prior: Any, bins: int) -> None:
    """Draw `prior` and a histogram of `draws`, which has no boundary bias, unlike a kernel
    estimate.
    """
    low, high = np.quantile(draws, [0.001, 0.998])
    # All draws of df can equal 2 in floating point.
    margin = max(0.15 * (high - low), 1e-9 * abs(high))
    low = max(low - margin, -np.inf if prior is None else prior.support()[0])
    counts, edges = np.histogram(draws, bins, (low, high + margin))
    density = counts / (len(draws) * np.diff(edges))
    ax.stairs(density, edges, fill=True, color=style.SKY_BLUE, label="posterior")
    max_density = density.max()
    if prior is not None:
        grid = np.linspace(edges[0], edges[-1], 200)[1:]
        ax.plot(grid, prior.pdf(grid), "--", color=style.VERMILION, label="prior")
        max_density = max(
            max_density, min(prior.pdf(grid).max(), 3 * max_density)
        )  # a gamma density can have a pole
    ax.set(xlim=(edges[0], edges[-1]), ylim=(0, 1.1 * max_density))
    ax.locator_params(nbins=5)
