"""The contents and titles of a check's figures."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from qqcover.report.aspect_names import format_aspect_term
from qqcover.report.check_findings import CheckFindings
from qqcover.report.check_summary import (
    format_band_name,
    format_headline,
    format_model_name,
    format_row_name,
)
from qqcover.report.plots.qq_data import QQPlotData
from qqcover.report.serialization import format_p_value
lazy from qqcover.report.plots.aspects import draw_model
lazy from qqcover.report.plots.qq import draw_comparison


def create_qq_plot_data(check: CheckFindings, shows_result: bool = True) -> QQPlotData:
    """Return the Q-Q plot of `check`, whose title has the test's result if `shows_result`."""
    result = check.test_result
    line = check.procedure.line
    is_identity_line = line == "known" and (check.intercept, check.slope) == (0, 1)
    return QQPlotData(
        theoretical=result.axis.quantiles,
        observed=result.x,
        lower=result.lower,
        upper=result.upper,
        intercept=check.intercept,
        slope=check.slope,
        get_row_name=lambda rank: format_row_name(check, rank),
        title=_format_qq_title(check, shows_result),
        band_name=format_band_name(check),
        line_name="y = x" if is_identity_line and check.is_regression else f"{line} line",
        x_name=f"{result.axis.name} quantiles",
        y_name=_format_y_name(check),
        censoring=check.points["censoring"].to_numpy() if "censoring" in check.points else None,
    )


def draw_all_aspects(check: CheckFindings, band: bool) -> Figure:
    """Draw a panel for every aspect of `check`, with its band if `band` is true."""
    result = check.test_result
    title = (
        f"{format_headline(check)} with {format_model_name(check)}\n"
        f"n = {check.n:,}, {format_p_value(check.p_value)}"
    )
    qq_plot = create_qq_plot_data(check) if "shape" in result.p_values else None
    panels = [panel for item in result.diagnostic_results for panel in item.create_panels()]
    return draw_model(title, qq_plot, panels, band, result.p_values)


def draw_lines_and_bands(
    check: CheckFindings,
    line_checks: Sequence[CheckFindings],
    band_checks: Mapping[str, CheckFindings],
    ax: Axes | None,
    detrended: bool,
) -> Axes:
    """Overlay the lines of `line_checks` and the named `band_checks` on the points of `check`."""
    lines = [create_qq_plot_data(line_check) for line_check in line_checks]
    bands = []
    for name, band_check in band_checks.items():
        label = f"{name}: {band_check.outside} outside, {format_p_value(band_check.p_value)}"
        bands.append(replace(create_qq_plot_data(band_check), band_name=label))
    title = f"{100 * check.options.level:g}% bands and lines, n = {check.n:,}"
    points = replace(create_qq_plot_data(check), title=title)
    return draw_comparison(points, lines, bands, ax, detrended)


def _format_qq_title(check: CheckFindings, shows_result: bool) -> str:
    """Return the count of points outside, with the p-value of the shape if `shows_result`."""
    result = check.test_result
    count = f"{check.outside:,} of {check.n:,} outside"
    if not shows_result or result.shape_p_value is None:
        return count
    p_value = format_p_value(result.shape_p_value)
    if not result.diagnostic_results:
        return f"{format_headline(check)}: {count}, {p_value}"
    if check.consistent or check.outside:
        return f"{count}, shape {p_value}"
    # This plot, seen alone, must not suggest that the model passed.
    return f"None outside here, but flagged for {format_aspect_term(check.aspects['aspect'][0])}"


def _format_y_name(check: CheckFindings) -> str:
    """Return the label of the Q-Q plot's vertical axis."""
    if not check.is_regression:
        return "Sample values" if check.response_name is None else check.response_name
    qq = check.procedure.qq
    name = f"absolute {qq.residual} residuals" if qq.half_normal else f"{qq.residual} residuals"
    return name.capitalize()
