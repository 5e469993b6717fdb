"""Measures of the difference between the quartile and robust lines, and of each line's fit."""

from collections.abc import Callable

import numpy as np

from qqcover.distributions.axis import ReferenceQuantiles
from qqcover.envelope.lines.huber import fit_huber_line
from qqcover.envelope.lines.line import ReferenceLine, fit_quartile_line
from qqcover.numerics.kernel import Array

# Maps a band's name to its width at each point, with shape (dataset_count, n).
BandWidthGetter = Callable[[str], Array]


def compute_slope_gap(x: Array, axis: ReferenceQuantiles, get_widths: BandWidthGetter) -> Array:
    """Return |robust slope - quartile slope| for each sorted row of `x`."""
    return np.abs(fit_huber_line(x, axis).slope - fit_quartile_line(x, axis).slope)


def compute_quartile_distance(
    x: Array, axis: ReferenceQuantiles, get_widths: BandWidthGetter
) -> Array:
    """Return each dataset's mean distance from the quartile line, in `se` band widths."""
    return _compute_mean_distance(x, axis, fit_quartile_line(x, axis), get_widths("se"))


def compute_robust_distance(
    x: Array, axis: ReferenceQuantiles, get_widths: BandWidthGetter
) -> Array:
    """Return each dataset's mean distance from the robust line, in `bootstrap` band widths."""
    return _compute_mean_distance(x, axis, fit_huber_line(x, axis), get_widths("bootstrap"))


def _compute_mean_distance(
    x: Array, axis: ReferenceQuantiles, line: ReferenceLine, width: Array
) -> Array:
    """Return the mean over ranks of |x(i) - line| / `width` for each dataset."""
    fitted_values = line.intercept + line.slope * axis.quantiles[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        return sum(np.abs(x.T - fitted_values) / width.T, np.zeros(len(x))) / axis.n
