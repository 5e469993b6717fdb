"""Fits that leave a diagnostic nothing to describe: saturated 0/1 models and variances of 0."""

import numpy as np
import pandas as pd
import pytest

from qqcover import check, check_each

RNG = np.random.default_rng(3)
BINARY = pd.DataFrame(
    {
        "y": RNG.integers(2, size=120),
        "a": list("uv") * 60,
        "dose": [1, 2, 4] * 40,
        "x": RNG.normal(size=120),
        "id": np.arange(120) // 10,
    }
)


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ a", "y ~ a * C(dose)", "y ~ poly(dose, 2)"])
@pytest.mark.parametrize("options", [{}, {"aspects": "shape"}, {"link": "probit"}])
def test_saturated_binary_model_has_nothing_to_test(formula, options):
    result = check(BINARY, formula, family="binomial", draws=100, **options)
    assert str(result).startswith("There is nothing to test")
    later_headings = {line.split()[0] for line in str(result).splitlines()[1:] if line[0] != " "}
    assert later_headings == {"Coefficients", "AIC"}
    assert not result.aspects["flagged"].any()


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ dose", "y ~ a + C(dose)", "y ~ a + (1 | id)"])
def test_unsaturated_binary_model_is_tested(formula):
    assert str(check(BINARY, formula, family="binomial", draws=100)).startswith("The data are")


def test_check_each_does_not_call_untested_groups_consistent():
    results = check_each(BINARY, "y ~ 1", by="a", family="binomial", draws=100)
    assert str(results).startswith("There is nothing to test in 2 groups")


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("shift", [0, 1e-9, 0.2])
def test_identical_groups_have_no_outlying_group(family, shift):
    group = np.repeat(np.arange(10), 8)
    data = {"y": np.tile([2, 1, 3, 2, 4, 1, 0, 5], 10), "id": group, "o": shift * (group == 3)}
    result = check(data, "y ~ offset(o) + (1 | id)", family=family, draws=200)
    row = result.aspects.set_index("aspect").loc["random_effects"]
    assert result.parameters["sd(Intercept | id)"] == 0
    assert not row["flagged"]
    assert not result.random_effects["outside"].any()
    assert row["finding"].endswith("look like noise")


def test_group_beyond_noise_is_found_at_zero_variance():
    errors = np.random.default_rng(0).normal(size=(60, 6))
    errors -= 0.5 * errors.mean(axis=1, keepdims=True)
    errors[7] += 5 / np.sqrt(6) - errors[7].mean()
    data = {"y": errors.ravel(), "id": np.repeat(np.arange(60), 6)}
    result = check(data, "y ~ (1 | id)", draws=300, aspects="random_effects")
    assert result.parameters["sd(Intercept | id)"] == 0
    assert "mean residuals for Intercept | id, '7' stands apart" in str(result)
    assert result.random_effects.query("outside")["group"].tolist() == ["7"]
    assert "tests the groups' mean residuals instead" in str(result)
