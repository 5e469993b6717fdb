"""Studies that generate and fit unequal variances, structural zeros and AR(1) errors."""

import pytest

from qqcover import InputError

DESIGN = {"covariates": {"x": {"family": "normal"}}}


def get_row(result, model, term):
    return result.estimates.set_index(["model", "term"]).loc[model, term]


def get_kinds(result):
    return dict(result.rates[["band", "kind"]].drop_duplicates().to_numpy())


def test_dispersion_formula_recovers_the_spread(run):
    result = run(
        n=200,
        replicates=400,
        bands={},
        design=DESIGN,
        distributions={"unequal": {"family": "normal", "spread": {"x": 0.6}}},
        models={"modeled": {"formula": "y ~ x", "dispersion": "~ x"}},
    )
    assert get_row(result, "modeled", "log_scale(x)")["mean"] == pytest.approx(0.6, abs=0.02)
    assert get_row(result, "modeled", "x")["coverage"] == pytest.approx(0.95, abs=0.04)


def test_ar1_model_recovers_the_autocorrelation(run):
    result = run(
        n=200,
        replicates=400,
        bands={},
        design=DESIGN,
        distributions={"serial": {"family": "normal", "autocorrelation": 0.6}},
        models={"gls": {"formula": "y ~ x", "time": "time", "correlation": "ar1"}},
    )
    assert get_row(result, "gls", "rho")["mean"] == pytest.approx(0.6, abs=0.02)
    assert get_row(result, "gls", "Intercept")["coverage"] == pytest.approx(0.95, abs=0.04)


@pytest.mark.parametrize(
    ("distribution", "family", "keys"),
    [
        ({"family": "normal", "spread": {"x": 0.6}}, "gaussian", {"dispersion": "~ x"}),
        (
            {"family": "normal", "autocorrelation": 0.6},
            "gaussian",
            {"correlation": "ar1", "time": "time"},
        ),
        (
            {"response": "negative_binomial_1", "dispersion": 1, "zero_inflation": 0.3},
            "negative_binomial_1",
            {"zero_inflation": "~ x"},
        ),
    ],
)
def test_rejection_of_the_right_model_is_a_false_positive(run, distribution, family, keys):
    plain = {"method": "check", "formula": "y ~ x", "family": family, "draws": 40}
    result = run(
        n=80,
        replicates=3,
        design=DESIGN,
        coefficients={"Intercept": 1.5},
        distributions={"data": distribution},
        bands={"plain": plain, "modeled": plain | keys},
    )
    assert get_kinds(result) == {"plain": "true_positive", "modeled": "false_positive"}
    assert not result.rates["failures"].any()


def test_model_keys_need_a_formula(run):
    with pytest.raises(InputError, match="needs a `formula`"):
        run(design=DESIGN, models={"modeled": {"dispersion": "~ x"}})
