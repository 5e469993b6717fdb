"""Regression of y on x, of x on y, and orthogonal (Deming) regression, for one set of pairs."""

import math
from dataclasses import asdict, dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from qqcover.data.values import as_column, has_labels, subtract_origin
from qqcover.errors import InputError
from qqcover.models import deming as batched
from qqcover.report.directions_summary import DirectionsFindings, RegressionLine, format_directions
from qqcover.report.serialization import to_json_value
lazy from qqcover.report.plots.directions import draw_directions, save_directions


@dataclass(frozen=True, eq=False, repr=False)
class Directions(DirectionsFindings):
    """The result of `directions`: three regression lines through the means of the same pairs.

    Attributes
    ----------
    y_on_x, x_on_y, orthogonal : RegressionLine
        Each is y = `intercept` + `slope` * x, with `slope_low`, `slope_high` and `vertical`.
    correlation : float
        Pearson's correlation coefficient.
    ratio, level : float
        The arguments of `directions`.
    x, y : ndarray
        The `n` complete pairs.
    x_name, y_name : str
        The names of the Series, or else "x" and "y".
    dropped_rows : list
        The labels of the rows that have a missing value.

    Examples
    --------
    >>> import qqcover
    >>> result = qqcover.directions([1, 2, 3, 4, None], [1, 3, 2, 4, 5])
    >>> result.n, result.dropped_rows, round(result.correlation, 2)
    (4, [4], 0.8)
    """

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON-compatible values, with None for non-finite numbers."""
        attributes = {name: getattr(self, name) for name in ("n", "dropped_rows", "correlation")}
        lines = {name: asdict(getattr(self, name)) for name in ("y_on_x", "x_on_y", "orthogonal")}
        settings = {"ratio": self.ratio, "level": self.level}
        return to_json_value({"x": self.x_name, "y": self.y_name} | attributes | settings | lines)

    def plot(self) -> Figure:
        """Plot the three lines together, and each with its residuals."""
        return draw_directions(self)

    def save(self, path: str | Path) -> None:
        """Write the plot as .png, .svg or .pdf, or the animation as .gif."""
        save_directions(self, Path(path))

    def __repr__(self) -> str:
        return format_directions(self)


def directions(x: Any, y: Any, ratio: float = 1, level: float = 0.95) -> Directions:
    """Fit y on x, x on y, and the orthogonal line, each as y = intercept + slope * x.

    Parameters
    ----------
    x, y : array_like
        Two Series are paired by their labels, and anything else by position. Pairs with a missing
        value are left out.
    ratio : float, default 1
        var(y error) / var(x error), for the third line. Other than 1, it gives Deming's line.
    level : float, default 0.95
        The level of the slopes' confidence intervals: Student's, or Creasy's for the third line.

    Returns
    -------
    Directions
        Print it, or `plot` or `save` it.

    Raises
    ------
    InputError
        If there are fewer than 3 complete pairs, or x or y is constant.

    Examples
    --------
    >>> import qqcover
    >>> result = qqcover.directions([1, 2, 3, 4], [1, 3, 2, 4])
    >>> {title: round(line.slope, 2) for title, line in result.lines.items()}
    {'y on x': 0.8, 'x on y': 1.25, 'orthogonal': 1.0}
    """
    if not (isinstance(ratio, Real) and 0 < float(ratio) < math.inf):
        raise InputError(f"ratio must be a finite number above 0, not {ratio!r}.")
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    ratio = float(ratio)
    level = float(level)
    x_column, y_column = _align_columns(x, y)
    dropped_rows = []
    if (missing := np.isnan(x_column.to_numpy()) | np.isnan(y_column.to_numpy())).any():
        dropped_rows = x_column.index[missing].tolist()
        x_column = x_column[~missing]
        y_column = y_column[~missing]
    if len(x_column) < 3:
        raise InputError(f"at least 3 complete pairs are needed, not {len(x_column)}.")
    x = np.asarray(x_column.array)
    y = np.asarray(y_column.array)
    moments = batched.compute_moments(x[None], y[None], level)
    sd_ratio = float(moments.sd_ratio[0])
    r = float(moments.r[0])
    if not (0 < sd_ratio < math.inf and math.isfinite(r)):
        raise InputError(_describe_degenerate_data(x_column, y_column))
    # At r = 0 the Deming line is vertical if sd(y) / sd(x) > sqrt(ratio).
    y_dominates = sd_ratio / math.sqrt(ratio) > 1 + batched.ZERO_TOLERANCE / 2
    return Directions(
        y_on_x=_create_line(moments.fit_y_on_x(), vertical=False),
        x_on_y=_create_line(moments.fit_x_on_y(), vertical=r == 0),
        orthogonal=_create_line(moments.fit_orthogonal(ratio), vertical=r == 0 and y_dominates),
        correlation=min(max(r, -1.0), 1.0),
        ratio=ratio,
        level=level,
        x=x,
        y=y,
        x_name=str(x_column.name),
        y_name=str(y_column.name),
        dropped_rows=dropped_rows,
    )


def _align_columns(x: Any, y: Any) -> tuple[pd.Series, pd.Series]:
    """Return `x` and `y` as named Series in matching order. The first has the row labels."""
    x_column = _convert_column(x, "x")
    y_column = _convert_column(y, "y")
    if len(x_column) != len(y_column):
        raise InputError(
            f"x and y must be equally long, not {len(x_column)} and {len(y_column)} values."
        )
    if not has_labels(x):
        x_column.index = y_column.index
        return x_column, y_column
    if not has_labels(y) or x_column.index.equals(y_column.index):
        return x_column, y_column
    if x_column.index.is_unique and x_column.index.isin(y_column.index).all():
        return x_column, y_column.reindex(x_column.index)
    raise InputError("x and y have different row labels. To pair them by position, pass arrays.")


def _convert_column(values: Any, default_name: str) -> pd.Series:
    """Return `values` as a Series, named `default_name` if it has no name."""
    try:
        column, origin = subtract_origin(as_column(values))
    except InputError as error:
        raise InputError(f"{default_name}: {error}") from None
    if column.name is None:
        column.name = default_name
    if origin:
        sign = "-" if origin > 0 else "+"
        column.name = f"({column.name} {sign} {abs(origin)})"
    return column


def _describe_degenerate_data(*columns: pd.Series) -> str:
    """Return the error message for `columns` whose moments are undefined."""
    for column in columns:
        if (value := column.min()) == column.max():
            return (
                f"{column.name!r} is constant (always {value:g}), so there is no relation to fit."
            )
    return "the values are too large or too small to compute with: rescale them."


def _create_line(lines: batched.LineEstimates, vertical: bool) -> RegressionLine:
    """Return the first of the batch of `lines`."""
    intercept, slope, low, high = (float(values[0]) for values in lines)
    return RegressionLine(intercept, slope, low, high, vertical)
