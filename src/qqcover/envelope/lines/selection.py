"""Selection of the reference line for a band and a reference distribution."""

from qqcover.catalogue.bands import BandEntry
from qqcover.distributions.axis import AxisRule
from qqcover.errors import InputError


def choose_lines(
    axes: AxisRule, band: BandEntry, requested_line: str | None, pivotal: bool
) -> tuple[str, str]:
    """Return the names of the plotted line and of the band's base line, both keys of LINES.

    `requested_line` is the user's choice, or None for the default.
    """
    line = requested_line or _get_default_line(axes, band, pivotal)
    if axes.is_fully_specified:
        base_line = "known"
    elif not band.rescaled:
        if line == "known":
            raise InputError("the bootstrap band estimates the mean and sd; `envelope` need not.")
        base_line = _get_default_line(axes, band, pivotal)
    else:
        base_line = line if band.follows_line or line == "known" else axes.fit_line
    if line == "adaptive" and (axes.is_partly_specified or not axes.normal):
        raise InputError("the adaptive line is for a normal reference, with loc and scale free.")
    if "known" in (line, base_line) and not axes.known:
        raise InputError("the known line needs a reference whose loc and scale are given.")
    if {line, base_line} & {"moments", "adaptive"} and not axes.has_sd:
        component = f"{line} line" if band.rescaled else "bootstrap band"
        raise InputError(
            f"the {component} needs an sd, and this reference has none that is finite."
        )
    # On a log scale the slope is reported as a shape parameter, which the adaptive line does not
    # estimate.
    return axes.fit_line if axes.in_logs and line == "adaptive" else line, base_line


def _get_default_line(axes: AxisRule, band: BandEntry, pivotal: bool) -> str:
    """Return the name of the default line for `band` on `axes`."""
    if axes.is_fully_specified:
        return "known"
    if not band.rescaled:
        return "moments"
    if axes.is_partly_specified:
        return axes.fit_line
    if band.joint and pivotal and axes.normal and axes.has_sd:
        return "adaptive"
    if band.on_probabilities and axes.may_be_bounded:
        return "supported"
    return band.line or axes.fit_line
