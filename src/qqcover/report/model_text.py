"""The descriptions of models, and the sentences for the notes on their fits."""

from collections.abc import Callable
from math import inf

from qqcover.distributions.reference import Reference
from qqcover.models.least_squares import LeastSquaresModel
from qqcover.models.model import Model
from qqcover.models.sample import SampleModel


def describe_model(model: Model) -> str:
    """Return the title of `model`, followed by its other assumptions and estimated parameters."""
    if isinstance(model, SampleModel):
        return _describe_sample_distribution(model.reference)
    if isinstance(model, LeastSquaresModel):
        description = f"{model.title} with {model.reference.describe({})} errors"
        estimated = " and ".join(model.reference.estimated)
        return f"{description}, with their {estimated} estimated" if estimated else description
    if not model.has_random_effects or model.has_serial_errors:
        return model.title
    if conditional_model := getattr(model, "conditional", None):
        return f"{describe_model(conditional_model)} with normal random effects"
    return f"{model.title} with normal errors and effects"


def _describe_sample_distribution(reference: Reference) -> str:
    distribution = f"{reference.describe({})} distribution{_describe_support(*reference.bounds)}"
    free = reference.free
    if not free:
        return f"the {distribution}, with nothing estimated"
    if reference.is_normal:
        free = tuple({"loc": "mean", "scale": "sd"}[parameter] for parameter in free)
    parameters = " and ".join(filter(None, [", ".join(free[:-1]), free[-1]]))
    article = "a" if reference.is_normal else "the"
    return f"{article} {distribution}, with its {parameters} estimated"


def _describe_support(lower: float, upper: float) -> str:
    if lower == -inf:
        return "" if upper == inf else f" up to {upper:.4g}"
    return f" from {lower:.4g}" if upper == inf else f" from {lower:.4g} to {upper:.4g}"


def _format_value_count(count: int) -> str:
    return "1 value is" if count == 1 else f"{count:,} values are"


def _format_boundary_rows(has_trials: bool) -> str:
    return f"Some rows are fitted with {'a probability of 0 or 1' if has_trials else 'a mean of 0'}"


def _format_censored_rows(left_count: int, right_count: int) -> str:
    counts = {"left": left_count, "right": right_count}
    parts = [f"{_format_value_count(n)} {side}-censored" for side, n in counts.items() if n]
    if not parts:
        return "No value is censored."
    return (
        f"{' and '.join(parts)}, which is allowed for. The Q-Q plot spreads censored rows over "
        "the range in which they may lie."
    )


# Maps each `Note.kind` to a function that takes `Note.values` as keywords and returns a sentence.
MODEL_NOTE_FORMATTERS: frozendict[str, Callable[..., str]] = frozendict(
    outside_support=lambda count, side, bound, family: (
        f"{_format_value_count(count)} {side} {bound:g}, where this {family} distribution has none."
    ),
    on_support_bound=lambda count, bound, family: (
        f"{_format_value_count(count)} exactly {bound:g}, which a {family} distribution gives "
        "only by rounding."
    ),
    separation=lambda has_trials: (
        f"{_format_boundary_rows(has_trials)} (separation), as for a group of zeros. The band "
        "accounts for this, but the maximum likelihood estimates of their coefficients are "
        "infinite."
    ),
    censored_rows=_format_censored_rows,
    possible_censoring=lambda limits: (
        f"If the pile is a detection limit or a ceiling, give censoring_limits={limits}."
    ),
    censored_group=lambda: (
        "Some coefficients rest on censored rows alone, as for a group with no event. The band "
        "accounts for this, but their maximum likelihood estimates are infinite."
    ),
    link_boundary=lambda has_trials, link: (
        f"{_format_boundary_rows(has_trials)}, on the boundary of the {link} link's domain. The "
        "band accounts for this, but Wald standard errors do not."
    ),
    unlogged_offset=lambda minimum, maximum: (
        f"Is the offset logged? Its logarithm fits far better: the offset runs from {minimum:g} "
        f"to {maximum:g}, and is added on the log scale. For an exposure, write "
        "offset(log(`its column`)) in the formula instead."
    ),
    unit_root=lambda: (
        "rho is estimated near 1, so the errors resemble a random walk, and their scale and the "
        "intercept are barely identified. Consider a model of the differences."
    ),
    no_zero_inflation=lambda: (
        "The zero inflation is estimated as 0: the counts explain all the zeros."
    ),
    zero_random_variance=lambda effects, factor: (
        f"The variance of ({' + '.join(effects)} | {factor}) is estimated at 0, which is a valid "
        "result. The check allows for it, and tests the groups' mean residuals instead."
    ),
    singular_random_covariance=lambda effects, factor: (
        f"The effects ({' + '.join(effects)} | {factor}) are estimated to be perfectly correlated "
        "(a singular fit). This is a valid boundary estimate, and the check accounts for it."
    ),
    draws_not_refitted=lambda draw_count: (
        f"Nothing was refitted to the {draw_count:,} draws. If their model was fitted to these "
        "data, the check is conservative: it can miss a fault that refits would show."
    ),
    shrinkage_corrected=lambda: (
        "The draws are correlated between rows, as those of a model with many parameters are. The "
        "residuals are corrected for the shrinkage that fitting it would cause."
    ),
)
