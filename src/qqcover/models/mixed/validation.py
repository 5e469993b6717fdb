"""Validation of random terms: they must be identifiable and small enough to fit."""

from itertools import combinations

import numpy as np

from qqcover.dataset import Design, RandomTerm
from qqcover.errors import InputError
from qqcover.models.mixed.equations import count_effects, find_nested_chain, is_nested
from qqcover.models.mixed.groups import sum_group_products
from qqcover.models.model import Model
from qqcover.numerics.basis import WeightedQR
from qqcover.numerics.kernel import Array

MAX_VARIANCE_PARAMETERS = 120  # such as 15 correlated effects, or two terms of 10
MAX_CROSSED_EFFECTS = 3000  # They form a dense matrix; at this size one fit takes seconds.
COLLINEARITY_THRESHOLD = 1 - 1e-9
WORKAROUND_MESSAGE = (
    "If every predictor varies within groups, enter the factor as a fixed effect, C(factor). "
    "Or fit the model with other software, and pass its simulations to qqcover.check as "
    "`simulated=`."
)


def validate_identifiability(design: Design) -> None:
    """Raise InputError if the random terms of `design` are too large or not identifiable."""
    _validate_size(design)
    for term in design.random_terms:
        if len(term.labels) < 2:
            raise InputError(
                f"{term.name} has only one group, so the between-group variance is not "
                f"identifiable. Remove {format_term(term)}."
            )
        _validate_slope_variation(term)
        if _are_collinear(design, term):
            raise InputError(f"the effects in {format_term(term)} are collinear. Remove one.")
        _validate_not_in_fixed_effects(design, term)
    for first, second in combinations(design.random_terms, 2):
        if (
            is_nested(first, second)
            and is_nested(second, first)
            and _are_collinear(design, first, second)
        ):
            raise InputError(
                f"{format_term(first)} and {format_term(second)} define the same effect for "
                "the same groups, so their variances are not separately identifiable. Remove "
                "the effect from one."
            )


def validate_replication(design: Design) -> None:
    """Raise InputError unless `design` has more rows than any random term has effects."""
    for term in design.random_terms:
        if len(term.labels) == design.n:
            raise InputError(
                f"{term.name} has {design.n:,} groups for {design.n:,} observations, so its "
                f"effects are confounded with the errors. Remove {format_term(term)}, or use "
                "a factor with repeated levels."
            )
        if count_effects(term) >= design.n:
            raise InputError(
                f"{format_term(term)} has {count_effects(term):,} effects for {design.n:,} "
                "rows, so they are confounded with the errors. Use fewer slopes, or (1 | "
                f"{term.name})."
            )


def validate_group_sizes(design: Design, model: Model, has_dispersion: bool) -> None:
    """Raise InputError if a term has an effect per row, which `model` cannot tell from noise.

    `has_dispersion` is whether `model` estimates the variance of its response given the effects.
    """
    if not (has_dispersion or model.is_binary(design)):
        return
    for term in design.random_terms:
        if count_effects(term) >= design.n:
            size = f"{len(term.labels):,} groups"
            if len(term.names) > 1:
                size = f"{count_effects(term):,} effects"
            raise InputError(
                f"{format_term(term)} is not identifiable in {model.title}: {size} for "
                f"{design.n:,} observations. Remove it, or use fewer slopes or larger groups."
            )


def validate_within_group_variation(design: Design, y: Array, model: Model) -> None:
    """Raise InputError if, for some term, `y` varies within none of its groups."""
    for term in design.random_terms:
        if model.has_trials:
            successes = np.bincount(term.codes, y)
            is_constant = (successes == 0) | (successes == np.bincount(term.codes, design.trials))
            cause = (
                "only successes or only failures, so the between-group variance estimate is "
                "infinite"
            )
        elif model.discrete:
            return
        else:
            group_values = np.empty(len(term.labels))
            group_values[term.codes] = y
            is_constant = y == group_values[term.codes]
            cause = "a constant response, so the within-group variance is 0"
        if is_constant.all():
            raise InputError(
                f"every group of {term.name} has {cause}. If the outcome is group-level, keep "
                "one row per group."
            )


def format_term(term: RandomTerm) -> str:
    """Return `term` in formula notation, such as "(1 + x | subject)"."""
    slopes = [name for name in term.names if name != "Intercept"]
    intercept = "1" if len(slopes) < len(term.names) else "0"
    return f"({' + '.join([intercept, *slopes])} | {term.name})"


def _validate_size(design: Design) -> None:
    sizes = [len(term.names) for term in design.random_terms]
    if (count := sum(q * (q + 1) // 2 for q in sizes)) > MAX_VARIANCE_PARAMETERS:
        raise InputError(
            f"the random terms have {count:,} variances and correlations, and the limit is "
            f"{MAX_VARIANCE_PARAMETERS}. For a factor f, write (1 | g/f) in place of (f | g)."
        )
    chain = find_nested_chain(design.random_terms)
    crossed = [term for t, term in enumerate(design.random_terms) if t not in chain]
    if (count := sum(map(count_effects, crossed))) > MAX_CROSSED_EFFECTS:
        raise InputError(
            f"{' and '.join(map(format_term, crossed))}, crossed with "
            f"{design.random_terms[chain[0]].name}, would need {count:,} effects, and the limit is "
            f"{MAX_CROSSED_EFFECTS:,}, excluding the largest factor. Check a subset of the "
            "groups."
        )


def _validate_slope_variation(term: RandomTerm) -> None:
    for name, values in zip(term.names, term.values[0], strict=True):
        group_values = np.empty(len(term.labels))
        group_values[term.codes] = values
        value_range = np.ptp(values)
        if value_range and np.ptp(values - group_values[term.codes]) < value_range * (
            1 - COLLINEARITY_THRESHOLD
        ):
            raise InputError(
                f"{name} is constant within every group of {term.name}, so its random slope "
                "is not identifiable. Keep it as a fixed effect, and remove it from "
                f"{format_term(term)}."
            )


def _are_collinear(design: Design, *terms: RandomTerm) -> bool:
    values = np.concatenate([term.values[:1] for term in terms], axis=1)
    return bool(np.isnan(WeightedQR.from_terms(values, design.weights).r_factor).any())


def _validate_not_in_fixed_effects(design: Design, term: RandomTerm) -> None:
    weighted = term.values[:1] * design.weights
    overlap = sum_group_products(weighted, design.basis.vectors[:1], term.codes, len(term.labels))
    explained_fractions = np.square(overlap).sum(axis=(0, 2, 3)) / (weighted * term.values[:1]).sum(
        axis=(0, 2)
    )
    if (explained_fractions > COLLINEARITY_THRESHOLD).any():
        raise InputError(
            f"the fixed effects already span the groups of {term.name}, so "
            f"{format_term(term)} is not identifiable. Make {term.name} fixed or random, but "
            "not both."
        )
