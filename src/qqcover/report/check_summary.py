"""The printed answer of a check."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from html import escape

import numpy as np
import pandas as pd

from qqcover.diagnostics.selection import ASPECT_COLUMNS
from qqcover.errors import InputError, format_truncated_list, make_printable
from qqcover.report.aspect_names import TERMS, format_aspect_cause, format_aspect_term
from qqcover.report.check_findings import CheckFindings
from qqcover.report.coefficient_tables import format_intervals, format_intervals_html
from qqcover.report.departure import format_sentence
from qqcover.report.dependence_notes import format_untested_column, format_untested_independence
from qqcover.report.model_text import describe_model
from qqcover.report.notes import format_note, is_urgent
from qqcover.report.plots.qq_data import find_outside_indices
from qqcover.report.serialization import format_p_value

MAX_LISTED_ROWS = 12
MAX_LISTED_ESTIMATES = 30
# The answer mentions the randomization if at least this fraction of others would reverse it.
MIN_REPORTED_DISAGREEMENT = 0.1

# The default confidence intervals, the reason that there are none, or None without coefficients.
type DefaultIntervals = pd.DataFrame | InputError | None


def format_summary(check: CheckFindings, intervals: DefaultIntervals) -> str:
    """Return the answer of `check` as plain text, with one statement on each line."""
    return "\n".join(_format_lines(check, _describe_coefficients(check, intervals)))


def format_summary_html(check: CheckFindings, intervals: DefaultIntervals) -> str:
    """Return the answer of `check` for a notebook, with tables of aspects and coefficients."""
    has_table = isinstance(intervals, pd.DataFrame)
    lines = _format_lines(check, [] if has_table else _describe_coefficients(check, intervals))
    conclusion, *details = map(escape, lines)
    html = f"<p><b>{conclusion}</b><br>{'<br>'.join(details)}</p>"
    if len(check.aspects) > 1:
        table = check.aspects[["aspect", "p_value", "flagged", "finding"]]
        html += table.to_html(index=False, float_format="{:.3g}".format)
    if isinstance(intervals, pd.DataFrame):
        scale = check.procedure.model.link.scale
        html += format_intervals_html(intervals, check.options.level, scale)
    # These classes keep a notebook from reading users' dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def format_headline(check: CheckFindings) -> str:
    """Return the result of `check` in a few words, for a figure's title."""
    if check.is_saturated:
        return "Nothing to test"
    return "Consistent" if check.consistent else "Not consistent"


def format_model_name(check: CheckFindings) -> str:
    """Return the noun phrase for the model that `check` tested."""
    return describe_model(check.procedure.model)


def format_band_name(check: CheckFindings) -> str:
    """Return the level and name of the band of `check`, such as "95% calibrated band"."""
    return f"{100 * check.options.level:g}% {check.options.band} band"


def format_row_name(check: CheckFindings, rank: int) -> str:
    """Return the row label of the Q-Q plot's point at `rank`, with its group if it has one."""
    points = check.points
    group = f" ({points['group'].iloc[rank]})" if "group" in points else ""
    return str(points["row"].iloc[rank]).removesuffix(" 00:00:00") + group


def format_rows(labels: Sequence[Hashable], row_count: int) -> str:
    """List the first `MAX_LISTED_ROWS` of `row_count` rows, whose labels begin with `labels`."""
    noun = "rows" if row_count > 1 else "row"
    return f"{noun} {format_truncated_list(map(str, labels[:MAX_LISTED_ROWS]), row_count)}"


def _format_lines(check: CheckFindings, coefficient_lines: list[str]) -> list[str]:
    """Return the lines of the answer, with control characters escaped."""
    notes = [note for note in check.raw_notes if note.kind != "unused_dependence"]
    warnings = [format_note(note) for note in check.raw_notes if note.kind == "unused_dependence"]
    urgent_notes = [format_note(note) for note in notes if is_urgent(note)]
    other_notes = [format_note(note) for note in notes if not is_urgent(note)]
    lines = [_format_conclusion(check), *urgent_notes]
    if not check.is_saturated:
        lines += _describe_causes(check)
    lines += warnings
    if not check.is_saturated:
        lines += _describe_tests(check)
        lines += _describe_qq_plot(check)
        lines += _describe_random_effects(check)
    lines += coefficient_lines
    lines += _describe_estimates(check)
    lines += _describe_caveats(check)
    return [make_printable(line) for line in lines + other_notes]


def _format_conclusion(check: CheckFindings) -> str:
    """Return the first line of the answer, which claims only what was tested."""
    model_name = format_model_name(check)
    if check.is_saturated:
        return (
            f"There is nothing to test (n = {check.n:,}): {model_name} with a probability "
            "for each group, or one for all rows, reproduces any 0/1 response. A check needs a "
            "numeric predictor, or a random effect for rows that are not independent."
        )
    figures = f"(n = {check.n:,}, {format_p_value(check.p_value)})"
    if not check.consistent:
        return f"The data are not consistent with {model_name} {figures}."
    if check.untested_aspects:
        tested = _join_with_and([name.replace("_", " ") for name in check.test_result.p_values])
        return f"In {tested}, the residuals are consistent with those of {model_name} {figures}."
    return f"The data are consistent with {model_name} {figures}."


def _describe_causes(check: CheckFindings) -> Iterator[str]:
    """Yield the finding of each flagged aspect, the likeliest cause first."""
    flagged = check.aspects[check.aspects["flagged"]]
    for index, row in enumerate(flagged.to_dict("records")):
        cause = format_aspect_cause(row["aspect"])
        if index > 0:
            yield f"Also flagged, perhaps as its effect, is {cause}: {row['finding']}."
        elif len(check.aspects) > 1:
            yield f"The likeliest cause is {cause}: {row['finding']}."
        else:
            yield format_sentence(row["finding"])


def _describe_tests(check: CheckFindings) -> Iterator[str]:
    """Yield the method and level of a calibrated test, and the aspects that it left out."""
    p_values = check.test_result.p_values
    if check.procedure.band.joint:
        # The draws of `simulated` are finite in number, and are not refitted.
        is_bootstrap = check.procedure.model.max_simulation_count is None
        method = "by parametric bootstrap" if is_bootstrap else "against the given draws"
        level = f"at a type I error (false alarm) rate of {100 * check.test_result.alpha:g}%"
        if len(p_values) == 1:
            yield f"Tested {method}, {level}."
        else:
            results = ", ".join(_format_test_result(*item) for item in p_values.items())
            yield f"Tested together {method}, {level}: {results}."
    if check.untested_aspects:
        terms = [format_aspect_term(aspect) for aspect in check.untested_aspects]
        yield f"Not tested: {_join_with_and(terms)}."
    design = check.test_result.data.design
    is_declared = any(note.kind == "declared_independent" for note in check.raw_notes)
    if not (design.has_dependence_columns or is_declared):
        yield format_untested_independence(bool(design.random_terms), "autocorrelation" in p_values)
    if check.procedure.aspects is None and not check.procedure.declared_dependence:
        for aspect, column in ASPECT_COLUMNS.items():
            if getattr(design, column) is not None and aspect not in p_values:
                yield format_untested_column(format_aspect_term(aspect), column)


def _format_test_result(aspect: str, p_value: float) -> str:
    """Return the term for `aspect` and its `p_value`, with its name if that differs."""
    name = f"{aspect}, " if aspect in TERMS else ""
    return f"{format_aspect_term(aspect)} ({name}{format_p_value(p_value)})"


def _describe_qq_plot(check: CheckFindings) -> Iterator[str]:
    """Yield the points outside the Q-Q plot's band, any outliers, and the departure's size."""
    result = check.test_result
    departure = check.departure
    if "shape" not in result.p_values:
        return
    band = f"the {format_band_name(check)}"
    if len(check.aspects) > 1:
        band += " of the Q-Q plot"
    ranks = find_outside_indices(result.x, result.lower, result.upper)
    outside_count = len(ranks)
    labels = [format_row_name(check, rank) for rank in ranks[:MAX_LISTED_ROWS]]
    rows = format_rows(labels, outside_count)
    if outside_count == 0:
        yield f"No point is outside {band}."
    elif outside_count == 1:
        yield f"1 point is outside {band}: {rows}."
    else:
        yield f"{outside_count:,} points are outside {band}, farthest first: {rows}."
    if outside_count and not check.procedure.band.joint:
        yield "Here p is the probability of that many or more outside if the model is right."
    if outliers := [format_row_name(check, rank) for rank in departure.outliers]:
        rows = format_rows(outliers, len(outliers))
        if check.procedure.band.joint and not check.options.line:
            yield f"All else was tested without {rows}, as an outlier pulls the fit off the rest."
        elif len(outliers) < outside_count:
            yield f"Look first at {rows}: an outlier pulls the fit off other points."
    yield (
        f"The points depart from a straight line by {departure.typical_distance:.2g} sd typically, "
        f"and by {departure.largest_distance:.2g} sd at most."
    )


def _describe_random_effects(check: CheckFindings) -> Iterator[str]:
    """Yield the groups that are outside the band of each random effect."""
    for panel in check.random_effect_panels:
        indices = find_outside_indices(panel.values, panel.lower, panel.upper)
        if len(indices):
            labels = [repr(panel.labels[index]) for index in indices[:MAX_LISTED_ROWS]]
            groups = format_truncated_list(labels, len(indices))
            yield f"Outside the band of {panel.y_name}: {groups}."


def _describe_coefficients(check: CheckFindings, intervals: DefaultIntervals) -> list[str]:
    """Return the table of `intervals`, or the estimates alone with the reason for that."""
    scale = check.procedure.model.link.scale
    if intervals is None:
        return []
    if isinstance(intervals, InputError):
        heading = f"Coefficients ({scale})" if scale else "Coefficients"
        return [
            f"{heading}: {_format_estimates(check.coefficients)}.",
            f"No confidence intervals are given. {format_sentence(str(intervals).rstrip('.'))}",
        ]
    lines = format_intervals(intervals, check.options.level, scale, is_default=True)
    if any(note.kind == "unused_dependence" for note in check.raw_notes):
        lines.append(
            "They allow for the dependence that was found, unless you declare independence."
        )
    if not check.consistent:
        lines.append("Other faults of the model can still keep them from covering as stated.")
    return lines


def _describe_estimates(check: CheckFindings) -> Iterator[str]:
    """Yield the other parameters and the AIC."""
    model = check.procedure.model
    if check.parameters:
        yield f"Estimated: {_format_estimates(check.parameters)}."
    if not np.isfinite(check.aic):
        return
    if model.has_serial_errors:
        yield f"AIC = {check.aic:.1f}, by REML: compare it only with REML fits of the same terms."
    elif model.has_random_effects and not hasattr(model, "conditional"):
        yield (
            f"AIC = {check.aic:.1f}, by REML: compare it only with mixed models of the same "
            "fixed effects."
        )
    else:
        yield f"AIC = {check.aic:.1f}."


def _describe_caveats(check: CheckFindings) -> Iterator[str]:
    """Yield what was rounded, randomized, not refitted or dropped."""
    if cells := check.test_result.process.cells:
        if not cells.step:
            steps = "uneven steps"
        elif cells.spacings.max() > 1.5 * cells.step:
            steps = f"steps of {cells.step:.6g} or more"
        else:
            steps = f"steps of {cells.step:.6g}"
        yield f"The values were rounded to {steps}, which is allowed for."
    if (check.other_verdicts or 0) >= MIN_REPORTED_DISAGREEMENT:
        yield (
            "This result depends on the randomization of the residuals: "
            f"{check.other_verdicts:.0%} of other randomizations give the opposite one."
        )
    if check.failed_simulations:
        yield (
            f"{check.failed_simulations:,} of {check.simulations:,} simulations could not be "
            "refitted, and are left out of the band."
        )
    labels_by_reason = defaultdict(list)
    for row, reason, group in check.dropped:
        labels_by_reason[reason].append(f"{row}" if group is None else f"{row} ({group})")
    for reason, labels in labels_by_reason.items():
        yield f"Dropped {format_rows(labels, len(labels))}: {reason}."


def _join_with_and(phrases: Sequence[str]) -> str:
    """Join one or more `phrases` as in "a, b and c"."""
    *leading, last = phrases
    return f"{', '.join(leading)} and {last}" if leading else last


def _format_estimates(estimates: Mapping[str, float]) -> str:
    """List the first `MAX_LISTED_ESTIMATES` of `estimates` as "name = value"."""
    items = [f"{name} = {value:.4g}" for name, value in estimates.items()]
    if len(items) > MAX_LISTED_ESTIMATES:
        items[MAX_LISTED_ESTIMATES:] = ["..."]
    return ", ".join(items)
