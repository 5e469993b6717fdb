"""Regression of y on x, regression of x on y, and Deming regression.

`y` has shape (dataset_count, n), and `x` has that shape or (1, n). Every line is expressed as y =
intercept + slope * x, so a vertical or undefined line is NaN. A confidence interval that includes
the vertical is (-inf, inf).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from qqcover.numerics.kernel import Array, summing_kernel

# A correlation, or a relative difference of standard deviations, below this is rounding error.
ZERO_TOLERANCE = 1e-12


class LineEstimates(NamedTuple):
    """Each dataset's fitted line and the confidence limits of its slope."""

    intercept: Array
    slope: Array
    slope_lower: Array
    slope_upper: Array


class BivariateMoments(NamedTuple):
    """The sufficient statistics for the three lines and their confidence intervals."""

    mean_x: Array
    mean_y: Array
    sd_ratio: Array  # sqrt(Syy / Sxx)
    r: Array  # the correlation; 0 where x or y is constant
    margin: Array  # t sqrt((1 - r^2) / (n - 2)), the critical value of |r|

    @np.errstate(all="ignore")
    def fit_y_on_x(self) -> LineEstimates:
        """Minimize vertical distances: slope = Sxy / Sxx, with a t interval on n - 2 df."""
        slope, lower, upper = self.sd_ratio * (self.r, self.r - self.margin, self.r + self.margin)
        return self._create_estimates(slope, lower, upper, unbounded=np.isinf(self.sd_ratio))

    @np.errstate(all="ignore")
    def fit_x_on_y(self) -> LineEstimates:
        """Minimize horizontal distances: slope = Syy / Sxy.

        The interval for 1 / slope is inverted.
        """
        slope, lower, upper = self.sd_ratio / (self.r, self.r + self.margin, self.r - self.margin)
        return self._create_estimates(slope, lower, upper, unbounded=np.abs(self.r) <= self.margin)

    @np.errstate(all="ignore")
    def fit_orthogonal(self, ratio: float) -> LineEstimates:
        """Fit Deming's line, where `ratio` = var(error in y) / var(error in x).

        The line is the first principal axis of (x, y / sqrt(ratio)), with eigenvalues l1 > l2.
        Creasy's interval rotates the axis by +-phi, where sin(2 phi) = 2 t sqrt(l1 l2 / (n - 2)) /
        (l1 - l2). It contains the slopes at which distance from the line is not significantly
        correlated with position along it.
        """
        scale = np.sqrt(ratio)
        excess = self.sd_ratio / scale - scale / self.sd_ratio
        excess[np.abs(excess) < ZERO_TOLERANCE] = 0
        eigenvalue_gap = np.hypot(excess, 2 * self.r)  # (l1 - l2) / sqrt(Sxx Syy / ratio)
        # Of two equivalent forms of the root, use the one without cancellation.
        slope = np.where(
            excess > 0,
            (eigenvalue_gap + excess) / (2 * self.r),
            2 * self.r / (eigenvalue_gap - excess),
        )
        sine = 2 * self.margin / eigenvalue_gap
        tangent = sine / (1 + np.sqrt(1 - sine**2))  # tan(phi)
        lower = (slope - tangent) / (1 + slope * tangent)
        upper = (slope + tangent) / (1 - slope * tangent)
        unbounded = (sine >= 1) | (np.abs(slope) * tangent >= 1) | np.isinf(slope)
        return self._create_estimates(scale * slope, scale * lower, scale * upper, unbounded)

    def _create_estimates(
        self, slope: Array, lower: Array, upper: Array, unbounded: np.ndarray
    ) -> LineEstimates:
        slope = np.where(np.isfinite(slope), slope, np.nan)
        return LineEstimates(
            self.mean_y - slope * self.mean_x,
            slope,
            np.where(unbounded, -np.inf, lower),
            np.where(unbounded, np.inf, upper),
        )


def fit_x_on_y(x: Array, y: Array, level: float) -> LineEstimates:
    """Regress `x` on `y`, with confidence intervals at `level`."""
    return compute_moments(x, y, level).fit_x_on_y()


def fit_orthogonal(x: Array, y: Array, level: float, ratio: float = 1.0) -> LineEstimates:
    """Fit Deming's line for the error variance `ratio`, with confidence intervals at `level`."""
    return compute_moments(x, y, level).fit_orthogonal(ratio)


@np.errstate(all="ignore")
def compute_moments(x: Array, y: Array, level: float) -> BivariateMoments:
    """Return the moments of each dataset's `x` and `y`, with the critical value for `level`."""
    x, y = (np.require(values, np.float64, ["C", "W"]) for values in (x, y))
    if x.shape not in (y.shape, (1, y.shape[1])):
        raise ValueError(
            f"x must have shape {y.shape} or (1, {y.shape[1]}) to match y, got {x.shape}"
        )
    summary = np.empty((len(BivariateMoments._fields), len(y)))
    _compute_summaries(x, y, np.empty(y.shape[1]), np.empty(y.shape[1]), summary)
    mean_x, mean_y, sd_ratio, r, unexplained_fraction = summary
    df = y.shape[1] - 2
    margin = stdtrit(df, (1 + level) / 2) * np.sqrt(unexplained_fraction / df)
    return BivariateMoments(mean_x, mean_y, sd_ratio, r, margin)


@summing_kernel
def _center_and_scale(values: Array, centered: Array) -> tuple[float, float]:
    """Write (values - mean) / scale to `centered`, and return (mean, scale).

    The scale prevents the squares from overflowing.
    """
    total = 0.0
    scale = 0.0
    for i in range(len(values)):
        centered[i] = values[i] - values[0]  # exactly 0 for a constant, unlike values - mean
        total += centered[i]
        scale += abs(centered[i])
    shift = total / len(values)
    factor = 1 / scale if scale != 0 else 0.0
    for i in range(len(values)):
        centered[i] = (centered[i] - shift) * factor
    return values[0] + shift, scale


@summing_kernel
def _compute_summaries(x: Array, y: Array, u: Array, v: Array, summary: Array) -> None:
    mean_x = 0.0
    scale_x = 0.0
    for j in range(len(y)):
        if j < len(x):
            mean_x, scale_x = _center_and_scale(x[j], u)
        mean_y, scale_y = _center_and_scale(y[j], v)
        suu = 0.0
        svv = 0.0
        suv = 0.0
        for i in range(len(u)):
            suu += u[i] * u[i]
            svv += v[i] * v[i]
            suv += u[i] * v[i]
        slope = suv / suu
        rss = 0.0
        for i in range(len(u)):
            rss += (v[i] - slope * u[i]) ** 2
        is_constant = scale_x == 0 or scale_y == 0
        r = suv / np.sqrt(suu * svv)
        summary[0, j] = mean_x
        summary[1, j] = mean_y
        summary[2, j] = (
            scale_y / scale_x * np.sqrt(svv / suu) if not is_constant else scale_y / scale_x
        )
        summary[3, j] = 0.0 if is_constant or abs(r) < ZERO_TOLERANCE else r
        # 1 - r^2, without cancellation near r = 1
        summary[4, j] = 1.0 if is_constant else rss / svv
