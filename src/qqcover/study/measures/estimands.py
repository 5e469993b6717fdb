"""Identify the estimand of a user method that has no `target`, from its results on probe data.

A method gets a truth only if it reproduces a built-in estimator, or if it responds to shifts of the
response as an estimator or a test of the default target must.
"""

from collections.abc import Callable

import numpy as np

from qqcover.numerics.kernel import Array
from qqcover.study.config.specs import ResponseSpec, UserDistributionSpec
from qqcover.study.generate import truth
from qqcover.study.generate.distributions import Population, iterate_components
from qqcover.study.generate.sources import DatasetBlock
from qqcover.study.generate.truth import Truth

PROBE_COUNT = 16  # datasets
TOLERANCE = 0.01  # in standard deviations of the compared values
MAX_ASYMMETRY = 0.25  # in standard deviations of the estimates; it allows for resampling noise

# From responses of shape (PROBE_COUNT, n) to results of shape (len(RESULT_FIELDS), PROBE_COUNT).
type Method = Callable[[Array], Array]


def is_mean_estimator(method: Method, block: DatasetBlock) -> bool:
    """Return whether `method` estimates or tests the mean of the plain samples in `block`."""
    y = block.observed[:PROBE_COUNT]
    estimates, p_values = _evaluate(method, y)
    if _are_close(estimates, y.mean(axis=1)):
        return True
    distribution = block.source.spec.distribution
    assert not isinstance(distribution, ResponseSpec)
    # Estimators of location agree on their estimand only if the distribution is symmetric.
    if distribution.calls or not Population(distribution).is_symmetric:
        return False
    shift = np.nanstd(y)
    shifted_estimates, shifted_p_values = _evaluate(method, y + shift)
    reflected_estimates, reflected_p_values = _evaluate(method, -y)
    if np.isnan(estimates).all():
        is_two_sided = _are_close(reflected_p_values, p_values)
        return is_two_sided and not _are_close(shifted_p_values, p_values)
    asymmetry = np.ma.median(np.ma.masked_invalid(estimates + reflected_estimates)) / 2
    is_asymmetric = abs(asymmetry) > MAX_ASYMMETRY * np.nanstd(estimates)
    return _are_close(shifted_estimates - shift, estimates) and not is_asymmetric


def infer_coefficients(method: Method, block: DatasetBlock) -> Truth | None:
    """Return the true coefficients on the scale on which `method` estimates the last term.

    Return None if `method` is not seen to estimate or test that term.
    """
    source, design = block.source, block.design
    regression, distribution = source.regression, source.spec.distribution
    assert regression
    y = block.observed[:PROBE_COUNT]
    estimates, p_values = _evaluate(method, y)
    least_squares = design.basis.to_coefficients(design.basis.project_responses(block.y)[0])
    if _are_close(estimates, least_squares[:PROBE_COUNT, -1]):
        return truth.compute_mean_coefficients(source)
    is_test = np.isnan(estimates).all()
    if isinstance(distribution, ResponseSpec):
        if is_test:  # A count cannot be shifted, so every other slope must be 0.
            has_other_effects = any(source.spec.coefficients[1:-1]) or source.spec.omitted
            is_identified = len(regression.terms) > 1 and not has_other_effects
        else:
            maximum_likelihood = block.fit(regression.model).coefficients[:PROBE_COUNT, -1]
            is_identified = _are_close(estimates, maximum_likelihood)
        return truth.compute_true_coefficients(source, None) if is_identified else None
    if len(regression.terms) == 1 or regression.link.scale:
        return None
    if any(
        isinstance(leaf, UserDistributionSpec) and leaf.takes_terms
        for _, leaf in iterate_components(distribution)
    ):
        return None  # The errors may depend on the terms in any way.
    if source.spec.spread and (distribution.calls or not Population(distribution).is_symmetric):
        return None  # The slopes of the mean and of the median differ.

    terms = design.terms[:PROBE_COUNT]
    shifts = np.nanstd(y) / np.sqrt(np.nanmean(terms**2, axis=(0, 2)))
    shifted_estimates, shifted_p_values = _evaluate(method, y + shifts[-1] * terms[:, -1])
    if is_test:
        is_identified = not _are_close(shifted_p_values, p_values)
    else:
        is_identified = _are_close(shifted_estimates - shifts[-1], estimates)
    # The result must not depend on the intercept, nor on any other term that has an effect.
    for index, coefficient in enumerate(source.spec.coefficients[:-1]):
        if is_identified and (coefficient or index == 0):
            results = _evaluate(method, y + shifts[index] * terms[:, index])
            actual, expected = (results[1], p_values) if is_test else (results[0], estimates)
            is_identified = _are_close(actual, expected)
    return truth.compute_true_coefficients(source, None) if is_identified else None


def _evaluate(method: Method, y: Array) -> tuple[Array, Array]:
    """Return the estimates, or else the interval midpoints, and the p-values of `method` on `y`."""
    estimates, _, low, high, p_values = method(y)
    if np.isnan(estimates).all():
        estimates = np.where(np.isinf(low), high, np.where(np.isinf(high), low, (low + high) / 2))
    return estimates, p_values


def _are_close(actual: Array, expected: Array) -> bool:
    """Return whether the arrays agree in 3/4 of the entries at which both are finite."""
    is_finite = np.isfinite(actual) & np.isfinite(expected)
    if not is_finite.any():
        return False
    actual, expected = actual[is_finite], expected[is_finite]
    scale = np.median(np.abs(expected - np.median(expected)))
    return bool(np.isclose(actual, expected, rtol=1e-9, atol=TOLERANCE * scale).mean() >= 0.75)
