"""The sentences about dependence between rows, and about collinearity between predictors."""

from collections.abc import Callable
from contextvars import ContextVar

from qqcover.errors import format_truncated_list
from qqcover.io.hints import Hint, cite_option, format_keywords

MAX_LISTED_NAMES = 6
# Formats an option of `check`: as a keyword, unless the command sets its formatter of flags.
OPTION_FORMATTER: ContextVar[Callable[[Hint], str]] = ContextVar(
    "option_formatter", default=format_keywords
)


def format_untested_independence(has_random_effects: bool, has_neighbour_test: bool) -> str:
    """Return the sentence for a check that was given no time, cluster or coordinates."""
    subject = "Independence beyond the random effects" if has_random_effects else "Independence"
    exception = ", except along the predictors" if has_neighbour_test else ""
    time, cluster, coordinates = map(_format_option, ("time", "cluster", "coordinates"))
    return (
        f"{subject} was not tested{exception}: give {time}, {cluster} or {coordinates} if the "
        "rows have them."
    )


def format_untested_column(term: str, column: str) -> str:
    """Return the sentence for the option `column`, whose aspect `term` has nothing to test."""
    return (
        f"Not tested: {term}, since the model has an effect for each value of "
        f"{_format_option(column)}, or too few rows are neighbours in it."
    )


def _format_option(name: str, value: str | None = None) -> str:
    """Return the option `name` with `value`, as a keyword or a flag."""
    return OPTION_FORMATTER.get()(cite_option(name, value))


def _format_unused_dependence(
    column: str | None, keyword: str, correlation: float, is_predictor: bool = False
) -> str:
    """Return the warning about `column`, which is None for the table's index."""
    if is_predictor:
        return (
            f"The rows do not look independent along {column}. If it orders them, give it as "
            f"{_format_option(keyword)}, so that the confidence intervals allow for that."
        )
    source = "the index" if column is None else f"the unused column {column!r}"
    relation = "within the groups of" if keyword == "cluster" else "between neighbours along"
    option = f"{keyword}=data.index" if column is None else _format_option(keyword, column)
    return (
        f"The rows do not look independent: the residuals have a correlation of {correlation:.2g} "
        f"{relation} {source}. The verdict does not cover this, and the usual confidence "
        f"intervals may be much too narrow. Give {option}."
    )


def _format_declared_dependence(columns: tuple[str, ...]) -> str:
    """Return the sentence for an imported fit whose covariance allows for `columns`."""
    kinds = {"cluster": "within its clusters", "time": "between neighbouring rows"}
    return (
        f"The fit declares correlation {' and '.join(kinds[name] for name in columns)}, so that is "
        "estimated and simulated, and not tested."
    )


def _format_collinearity(names: tuple[str, ...], max_inflation: float) -> str:
    """Return the sentence about the predictors `names`, the most inflated first."""
    listed = format_truncated_list(names[:MAX_LISTED_NAMES], len(names))
    return (
        f"Severe collinearity (variance inflation factors of up to {max_inflation:,.0f}) makes "
        f"these coefficients imprecise, though their intervals allow for it: {listed}."
    )


# Maps each `Note.kind` to a function that takes `Note.values` as keywords and returns a sentence.
DEPENDENCE_NOTE_FORMATTERS: frozendict[str, Callable[..., str]] = frozendict(
    unused_dependence=_format_unused_dependence,
    declared_dependence=_format_declared_dependence,
    collinearity=_format_collinearity,
)
