"""SciPy's random variables, their classes, and generators with state of their own as references."""

import numpy as np
import pytest
from scipy import stats

from qqcover import InputError, check
from qqcover.distributions.reference import as_reference


@pytest.mark.parametrize(
    ("variable", "frozen"),
    [
        (stats.truncate(stats.Normal(), lb=-4), stats.truncnorm(-4, np.inf)),
        (stats.exp(stats.Normal(mu=0, sigma=0.5)), stats.lognorm(0.5)),
        (stats.abs(stats.Normal()), stats.halfnorm()),
        (stats.order_statistic(stats.Uniform(a=0, b=1), r=2, n=5), stats.beta(2, 4)),
    ],
)
def test_transformed_variable_matches_frozen_distribution(variable, frozen):
    y = frozen.rvs(30, random_state=1)
    actual, expected = (check(y, reference=each, draws=200).points for each in (variable, frozen))
    np.testing.assert_allclose(actual[["lower", "upper"]], expected[["lower", "upper"]], atol=1e-4)


def test_variable_class_stands_for_its_family():
    assert as_reference(stats.Normal) == as_reference("normal")
    assert as_reference(stats.Logistic) == as_reference("logistic")


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (stats.Uniform, "is a class"),
        (stats.Mixture, "is a class"),
        (stats.make_distribution(stats.gamma), "is a class"),
        (stats.Binomial(n=5, p=0.3), "is discrete"),
    ],
)
def test_unusable_variable_is_refused(reference, message):
    with pytest.raises(InputError, match=message):
        as_reference(reference)


@pytest.mark.parametrize("parameterization", ["S0", "S1"])
@pytest.mark.parametrize("alpha", [1.0, 1.5])
def test_levy_stable_keeps_parameterization(parameterization, alpha):
    frozen = stats.levy_stable(alpha, 0.8, loc=1, scale=3)
    frozen.parameterization = parameterization
    reference = as_reference(frozen)
    draws = reference.create_distribution().rvs(size=20, random_state=1)
    expected = frozen.rvs(size=20, random_state=1)
    np.testing.assert_allclose(reference.location + reference.scale * draws, expected)


@pytest.mark.parametrize("reference", ["gamma", "beta", "chi2"])
def test_rounded_values_outside_support_are_rejected_not_refused(reference):
    y = np.random.default_rng(0).normal(size=300).round(2)
    result = check(y, reference=reference, draws=100)
    assert result.p_value == 0
    assert set(np.flatnonzero(y < 0)) <= set(result.outside_rows)
