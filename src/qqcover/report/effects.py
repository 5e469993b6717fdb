"""Words each diagnostic's effect size. A kind with no entry here gets a generic description."""

from collections.abc import Callable

from qqcover.diagnostics.diagnostic import EffectSize
from qqcover.diagnostics.piles import Pile
from qqcover.errors import format_truncated_list
from qqcover.report.dependence_effects import DEPENDENCE_EFFECT_FORMATS

MAX_LISTED_ROWS = 6
THIRD_NAMES = "lowest", "middle", "highest"
# By the polynomial's degree, for a negative and for a positive coefficient.
NONLINEARITY_PATTERNS = (
    ("lie below 0 on average", "lie above 0 on average"),
    ("fall with {}", "rise with {}"),
    ("curve against {}, in an arch", "curve against {}, in a U"),
    ("curve against {}, in an S", "curve against {}, in an S"),
    ("curve against {}, in an M", "curve against {}, in a W"),
)


def format_measure(effect: EffectSize) -> str:
    """Return a short name for the quantity `effect.size`."""
    return EFFECT_FORMATS[effect.kind][0] if effect.kind in EFFECT_FORMATS else "test statistic"


def format_effect(effect: EffectSize) -> str:
    """Return a clause that describes `effect` with its numbers."""
    if effect.kind in EFFECT_FORMATS:
        return EFFECT_FORMATS[effect.kind][1](effect)
    clause = f"the {effect.kind.replace('_', ' ')} statistic is {effect.size:.3g}"
    if effect.where:
        clause += f" at {effect.where}"
    if score := effect.values.get("score"):
        clause += f", {'above' if score > 0 else 'below'} its median under the model"
    return clause


def format_pile(pile: Pile) -> str:
    """Return a noun phrase with the row count and the value of `pile`."""
    suffix = {-1: ", the lowest", 0: "", 1: ", the highest"}[pile.side]
    return f"a pile of {pile.row_count:,} values at {pile.value:.6g}{suffix}"


def _format_nonlinearity(effect: EffectSize) -> str:
    """Describe the polynomial in `effect.where`, and the fraction of variance that it explains."""
    pattern = NONLINEARITY_PATTERNS[effect.values["degree"]][effect.values["is_positive"]]
    return (
        f"the residuals {pattern.format(effect.where)}, which accounts for "
        f"{_format_r_squared(effect)} of their variance"
    )


def _format_interaction(effect: EffectSize) -> str:
    """Describe the pair of variables, and the fraction of variance that their products explain."""
    first, second = effect.values["variables"]
    return (
        f"the effect of {first} changes with {second}, which accounts for "
        f"{_format_r_squared(effect)} of the residuals' variance"
    )


def _format_random_slopes(effect: EffectSize) -> str:
    """Describe how much the groups' slopes vary, relative to their standard errors."""
    return (
        f"the slopes on {effect.values['variable']} within {effect.values['grouping']} spread "
        f"{_format_ratio(effect.size)} as widely as their standard errors"
    )


def _format_influence(effect: EffectSize) -> str:
    """Describe the influential rows, with the Cook's distance of their joint deletion."""
    labels = effect.values["labels"]
    rows = format_truncated_list(list(labels[:MAX_LISTED_ROWS]), len(labels))
    if len(labels) == 1:
        clause = f"row {rows} has high leverage and departs from the fit of the others, with a"
    else:
        clause = f"rows {rows} have high leverage and depart from the others' fit, with a joint"
    distance = float(f"{effect.size:.2g}")
    return f"{clause} Cook's distance of {distance:g}"


def _format_r_squared(effect: EffectSize) -> str:
    """Return the square of the correlation `effect.size` as a percentage."""
    return f"{float(f'{100 * effect.size**2:.2g}'):g}%"


def _format_heteroscedasticity(effect: EffectSize) -> str:
    """Describe the ratio of sds between two thirds of the covariate `effect.where`."""
    widest = THIRD_NAMES[effect.values["max_third"]]
    narrowest = THIRD_NAMES[effect.values["min_third"]]
    return (
        f"the residuals spread {_format_ratio(effect.size)} as widely in the {widest} third of "
        f"{effect.where} as in the {narrowest}"
    )


def _format_group_variance(effect: EffectSize) -> str:
    """Describe the ratio of one group's sd to that of the other rows."""
    factor = effect.values["factor"]
    other_label = effect.values["other_label"]
    others = "the other groups" if other_label is None else f"{factor} {other_label!r}"
    return (
        f"in {factor} {effect.values['label']!r}, the residuals' sd is "
        f"{_format_ratio(effect.size)} that in {others}"
    )


def _format_dispersion(effect: EffectSize) -> str:
    """Describe overdispersion or underdispersion, with the dispersion ratio."""
    is_excess = effect.values["is_excess"]
    clause = (
        f"the counts have {'more' if is_excess else 'less'} spread than the model allows, "
        f"with a dispersion ratio of {effect.size:.3g}"
    )
    if (effect.size > 1) != is_excess:  # The simulations need not be centered on 1.
        clause += f", which is {'high' if is_excess else 'low'} for this model"
    return f"{clause} ({'overdispersion' if is_excess else 'underdispersion'})"


def _format_zeros(effect: EffectSize) -> str:
    """Describe zero inflation or deflation, with the observed and expected numbers of zeros."""
    is_excess = effect.values["is_excess"]
    expected = effect.values["expected"]
    expected_text = f"{expected:,.1f}" if expected >= 0.05 else "almost 0"
    return (
        f"there are too {'many' if is_excess else 'few'} zeros: {effect.values['observed']:,} "
        f"observed, and {expected_text} expected (zero {'inflation' if is_excess else 'deflation'})"
    )


def _format_random_effects(effect: EffectSize) -> str:
    """Return the noun phrase for the random effects that `effect` describes."""
    name = effect.values["effect"]
    if effect.values["has_zero_variance"]:
        return f"the groups' mean residuals for {name} | {effect.where}"
    noun = "intercepts" if name == "Intercept" else f"{name} effects"
    return f"the random {noun} of {effect.where}"


def _format_outlying_group(effect: EffectSize) -> str:
    """Describe the distance of one group's random effect from the others."""
    distance = f"{effect.size:.1f}" if effect.size < 1000 else "over 1,000"
    return (
        f"among {_format_random_effects(effect)}, {effect.values['label']!r} stands apart, "
        f"{distance} sd {'above' if effect.values['is_above'] else 'below'} the rest"
    )


def _format_skewed_effects(effect: EffectSize) -> str:
    """Describe the L-skewness of random effects."""
    return (
        f"{_format_random_effects(effect)} are skewed to the "
        f"{'right' if effect.size > 0 else 'left'}, with an L-skewness of {effect.size:.2f}"
    )


def _format_effect_tails(effect: EffectSize) -> str:
    """Describe the L-kurtosis of random effects."""
    tails = "heavy tails" if effect.values["is_heavy_tailed"] else "light tails or form clusters"
    return (
        f"{_format_random_effects(effect)} have {tails}, with an L-kurtosis of {effect.size:.2f} "
        "(normal: 0.12)"
    )


def _format_ratio(ratio: float) -> str:
    """Return `ratio` as a multiple, to two significant digits."""
    if ratio < 0.001:
        return "under a thousandth of"
    return "over 1,000 times" if ratio > 1000 else f"{float(f'{ratio:.2g}'):g} times"


# Maps each kind of effect to the name of its measure and the function that words it.
EFFECT_FORMATS: dict[str, tuple[str, Callable[[EffectSize], str]]] = {
    **DEPENDENCE_EFFECT_FORMATS,
    "qq_distance": (
        "typical distance from a straight line, in sds",
        lambda effect: f"the points are typically {effect.size:.2g} sd from their line",
    ),
    "pile": ("rows at the limit", lambda effect: f"there is {format_pile(effect.values['pile'])}"),
    "nonlinearity": ("correlation of the residuals with the curve", _format_nonlinearity),
    "interaction": ("correlation of the residuals with the products", _format_interaction),
    "random_slopes": ("sd of the slopes, in standard errors", _format_random_slopes),
    "influence": ("Cook's distance", _format_influence),
    "heteroscedasticity": ("ratio of the residuals' sds", _format_heteroscedasticity),
    "group_variance": ("ratio of the residuals' sds", _format_group_variance),
    "dispersion": ("dispersion ratio", _format_dispersion),
    "zeros": ("zeros beyond those expected", _format_zeros),
    "random_effects_noise": (
        "their sd",
        lambda effect: f"{_format_random_effects(effect)} look like noise",
    ),
    "random_effects_outlier": ("distance of that group, in sds", _format_outlying_group),
    "random_effects_skewness": ("L-skewness", _format_skewed_effects),
    "random_effects_kurtosis": ("L-kurtosis", _format_effect_tails),
}
