"""The curve of a power analysis."""

from itertools import cycle

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, ScalarFormatter

from qqcover.report.plots.style import (
    GREY,
    PALETTE,
    create_panel_grid,
    draw_error_bars,
    escape_text,
)

USUAL_TARGET = 0.8
MIN_LOG_RATIO = 12  # Sizes that span this ratio get a logarithmic axis.


def draw_power_curve(
    points: pd.DataFrame, size_columns: list[str], title: str, alpha: float, target: float | None
) -> Figure:
    """Draw the `power` of `points` with 95% intervals, and any `size`, which should be `alpha`.

    The x axis is the one of `size_columns` with the most values, or else the effect.
    """
    varied = [name for name in size_columns if points[name].nunique() > 1]
    effects = ["effect"] if points["effect"].nunique() > 1 else []
    x_name = max(varied or effects or size_columns, key=lambda name: points[name].nunique())
    line_names = [name for name in (*varied, *effects) if name != x_name]
    if x_name != "effect" and not effects:
        line_names.append("effect")
    figure, (ax,) = create_panel_grid(size=(7.0, 4.4))
    lines = points.groupby(line_names) if line_names else [((), points)]
    for (values, unsorted), color in zip(lines, cycle(PALETTE)):
        line = unsorted.sort_values(x_name)
        x, power, margin = line[x_name].to_numpy(), line["power"], 1.96 * line["mcse"]
        label = ", ".join(f"{name} {x:.4g}" for name, x in zip(line_names, values, strict=True))
        ax.plot(x, power, "o-", color=color, markersize=4, label=escape_text(label or "power"))
        limits = (power - margin).clip(0, 1).to_numpy(), (power + margin).clip(0, 1).to_numpy()
        draw_error_bars(ax, x, limits, color)
    if "size" in points:
        ax.plot(points[x_name], points["size"], "x", color=GREY, label="size (effect 0)")
    for level in alpha, target or USUAL_TARGET:
        ax.axhline(level, color=GREY, linestyle=":", linewidth=0.8)
    if x_name != "effect" and points[x_name].max() >= MIN_LOG_RATIO * points[x_name].min():
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter(ScalarFormatter())
        ax.xaxis.set_minor_formatter(NullFormatter())
    elif x_name != "effect":
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    x_label = {"n": "Rows", "effect": "Effect"}.get(x_name, f"Groups of {x_name}")
    ax.set(xlabel=escape_text(x_label), ylabel="Power", ylim=(0, 1.02), title=escape_text(title))
    figure.legend(loc="outside right upper", frameon=False)
    return figure
