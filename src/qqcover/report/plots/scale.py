"""The conversion of a sample's Q-Q plot from the scale of its test to the data's units."""

from dataclasses import replace

import numpy as np

from qqcover.distributions.axis import Plot
from qqcover.distributions.reference import NORMAL_REFERENCE
from qqcover.distributions.reference_axes import create_axis
from qqcover.envelope.lines.line import fit_trimmed_line
from qqcover.models.model import Model
from qqcover.models.sample import SampleModel
from qqcover.numerics.kernel import Array


def transform_plot_scale(model: Model, plot: Plot, y: Array) -> Plot:
    """Return `plot` as it is displayed; `y` holds the responses in the order of its points.

    A sample's plot is in the data's units, with all estimates, and limits clipped to the support.
    A plot of a regression's residuals is unchanged.
    """
    if not isinstance(model, SampleModel) or model.reference == NORMAL_REFERENCE:
        return plot
    reference = model.reference
    is_below = plot.observed < plot.lower
    is_above = plot.observed > plot.upper
    if reference.log_distribution:
        plot = _exponentiate_plot(model, plot, y)
    if reference.log_distribution or np.isinf(plot.axis.law.support()).all():
        location = plot.intercept
        scale = plot.slope
    else:  # For any plotted line, these estimates keep every value within the support.
        (location,), (scale,) = fit_trimmed_line(plot.observed[None].copy(), plot.axis)
    all_estimates = plot.axis.estimates | {"loc": float(location), "scale": float(scale)}
    estimates = {name: all_estimates[name] for name in reference.free}
    lower, upper = (np.clip(limits, *reference.bounds) for limits in (plot.lower, plot.upper))
    # Neither clipping nor rounding in exp may change which points are outside the band.
    x = plot.observed
    lower = np.where(is_below, np.maximum(lower, np.nextafter(x, np.inf)), np.minimum(lower, x))
    upper = np.where(is_above, np.minimum(upper, np.nextafter(x, -np.inf)), np.maximum(upper, x))
    return plot._replace(axis=replace(plot.axis, estimates=estimates), lower=lower, upper=upper)


def _exponentiate_plot(model: SampleModel, plot: Plot, y: Array) -> Plot:
    """Return the plot of `y` that corresponds to `plot`, which is of its logarithms."""
    shapes, scale = model.convert_log_parameters(plot.intercept, plot.slope)
    axis = create_axis(model.reference, plot.axis.positions, shapes)
    lower = model.exponentiate_values(plot.lower)
    upper = model.exponentiate_values(plot.upper)
    return Plot(axis, model.origin, scale, y, lower, upper)
