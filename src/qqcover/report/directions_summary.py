"""The three regression lines of `qqcover.directions`, as data and as text."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

from qqcover.errors import format_truncated_list, make_printable
from qqcover.numerics.kernel import Array

MAX_LISTED_ROWS = 10


@dataclass(frozen=True)
class RegressionLine:
    """The line y = intercept + slope * x. Both are NaN if it is vertical or undefined."""

    intercept: float
    slope: float
    slope_low: float
    slope_high: float
    vertical: bool

    @property
    def interval(self) -> tuple[float, float]:
        """The slope's confidence interval; (-inf, inf) if it includes a vertical line."""
        return self.slope_low, self.slope_high


@dataclass(frozen=True, eq=False, repr=False)
class DirectionsFindings:
    """The pairs and their three lines. `qqcover.Directions` documents the attributes."""

    y_on_x: RegressionLine
    x_on_y: RegressionLine
    orthogonal: RegressionLine
    correlation: float
    ratio: float
    level: float
    x: Array
    y: Array
    x_name: str
    y_name: str
    dropped_rows: list[Hashable]

    @property
    def n(self) -> int:
        """The number of complete pairs."""
        return len(self.x)

    @property
    def lines(self) -> dict[str, RegressionLine]:
        """The three lines, keyed by title."""
        orthogonal_title = "orthogonal" if self.ratio == 1 else f"Deming, ratio {self.ratio:g}"
        return {"y on x": self.y_on_x, "x on y": self.x_on_y, orthogonal_title: self.orthogonal}


def format_directions(result: DirectionsFindings) -> str:
    """Return each line of `result` with its slope's confidence interval and its use."""
    x = make_printable(result.x_name)
    y = make_printable(result.y_name)
    ratio_text = f"has {result.ratio:g} times the variance of"
    use_cases = (
        f"Vertical distances: to predict {y}, or when {x} has no error.",
        f"Horizontal distances: to predict {x}, or when {y} has no error.",
        f"Perpendicular distances: when {x} and {y} have errors of the same size."
        if result.ratio == 1
        else f"Slanted distances: when the error in {y} {ratio_text} that in {x}.",
    )
    text = [f"{y} against {x}: {result.n:,} pairs, correlation {result.correlation:.3f}."]
    if result.dropped_rows:
        rows = format_truncated_list(
            map(make_printable, result.dropped_rows[:MAX_LISTED_ROWS]), len(result.dropped_rows)
        )
        text.append(f"Rows left out for a missing value: {rows}.")
    for (title, line), use_case in zip(result.lines.items(), use_cases, strict=True):
        limits = f"{line.slope_low:.4g} to {line.slope_high:.4g}"
        if math.isinf(line.slope_low):
            limits = "unbounded, as the data cannot rule out a vertical line"
        text += [
            "",
            f"{title}: {_format_equation(line, x, y, result.x.mean())}",
            f"  {100 * result.level:g}% confidence interval for the slope: {limits}.",
            f"  {use_case}",
        ]
    return "\n".join(text)


def _format_equation(line: RegressionLine, x: str, y: str, x_mean: float) -> str:
    """Return the equation of `line` in the variables named `x` and `y`."""
    if line.vertical:
        return f"the vertical line {x} = {x_mean:.6g}"
    if math.isnan(line.slope):
        return "not defined, as every line through the means fits equally well"
    sign = "-" if line.slope < 0 else "+"
    return f"{y} = {line.intercept:.6g} {sign} {abs(line.slope):.6g} * {x}"
