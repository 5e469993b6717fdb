"""Formulas for the dispersion and the zero inflation, and the family negative_binomial_1."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.othermod.betareg import BetaModel

import qqcover
from qqcover import InputError
from qqcover.checks.fitting import fit_model
from qqcover.data.inputs import create_dataset
from qqcover.options import Options

REFERENCE = Path(__file__).parents[1] / "reference"
CASES = pd.read_csv(REFERENCE / "variance/formulas.csv").fillna("").to_dict("records")


def read_data(name):
    directory = "data" if name in ("cars", "warpbreaks", "trees") else "variance"
    return pd.read_csv(REFERENCE / directory / f"{name}.csv")


def fit_formula(data, formula, **keywords):
    options = Options(**keywords)
    dataset = create_dataset(data, formula, {}, options.family, options.parameter_formulas)
    return fit_model(dataset, options)


def fit_case(case):
    keywords = {name: case[name] or None for name in ("family", "dispersion", "zero_inflation")}
    return fit_formula(read_data(case["data"]), case["formula"], **keywords)


def name_case(case):
    return f"{case['family']}-{case['dispersion']}-{case['zero_inflation']}"


@pytest.mark.parametrize("case", CASES, ids=name_case)
def test_fit_matches_glmmtmb(case):
    fitted = fit_case(case)
    se = fitted.model.compute_standard_errors(fitted.dataset, fitted.fit)[0, -1]
    assert fitted.log_likelihood == pytest.approx(case["log_likelihood"], abs=1e-5)
    assert fitted.parameter_count == case["parameter_count"]
    assert fitted.fit.coefficients[0, -1] == pytest.approx(case["last_coefficient"], abs=1e-3 * se)
    assert se == pytest.approx(case["last_se"], rel=2e-3)
    name, (value,) = fitted.fit.parameters.copy().popitem()
    value = value if "(" in name else np.log(value)
    assert value == pytest.approx(case["last_parameter"], rel=2e-3, abs=1e-4)


@pytest.mark.parametrize("case", CASES, ids=name_case)
def test_simulations_follow_the_predicted_distribution_and_refit(case):
    fitted = fit_case(case)
    model, design, rng = fitted.model, fitted.design, np.random.default_rng(1)
    y = model.simulate_responses(design, fitted.fit, rng, 40)
    simulated = fitted.dataset.with_response(y)
    true_fit = fitted.fit.select_datasets([0] * 40)
    kind = "randomized" if model.discrete else "quantile"
    residuals = model.compute_residuals(kind, simulated, true_fit, rng)
    assert stats.kstest(residuals.ravel(), "norm").pvalue > 1e-3
    gains = model.log_likelihood(simulated, model.fit(simulated, fitted.fit))
    gains -= model.log_likelihood(simulated, true_fit)
    assert (gains > 0).all()


def test_scale_by_group_is_each_groups_own():
    rng = np.random.default_rng(2)
    samples = {"a": rng.normal(-5, 1, 30), "b": rng.normal(1e3, 40, 50)}
    assert not qqcover.check(samples, draws=400).consistent
    result = qqcover.check(samples, dispersion="~ 0 + group", draws=400)
    assert_allclose(np.exp([*result.parameters.values()]), [x.std() for x in samples.values()])
    assert result.consistent
    assert "spread" not in set(result.aspects["aspect"])


@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_fit_is_equivariant_to_units(unit):
    cars = read_data("cars")
    expected = fit_formula(cars, "dist ~ speed", dispersion="~ speed").log_likelihood
    fitted = fit_formula(cars * unit, "dist ~ speed", dispersion="~ speed")
    assert fitted.log_likelihood + len(cars) * np.log(unit) == pytest.approx(expected)


def test_batch_has_one_dispersion_design_per_dataset():
    fitted = fit_formula(read_data("cars"), "dist ~ speed", dispersion="~ speed")
    parameter_terms = fitted.design.map_parameter_terms(lambda x: np.vstack([x, x**2]))
    design = replace(fitted.design, parameter_terms=parameter_terms)
    batch = replace(fitted.dataset, design=design, response=fitted.dataset.response.repeat(2, 0))
    squared = fit_formula(read_data("cars"), "dist ~ speed", dispersion="~ I(speed^2)")
    assert_allclose(
        fitted.model.log_likelihood(batch, fitted.model.fit(batch)),
        [fitted.log_likelihood, squared.log_likelihood],
    )


def test_rows_missing_a_dispersion_variable_are_dropped():
    cars = read_data("cars").assign(z=lambda x: x["speed"].mask(x.index == 3))
    assert qqcover.check(cars, "dist ~ speed", dispersion="~ z", draws=100).dropped_rows == [3]


def test_statsmodels_fits_are_reproduced():
    counts, swiss = read_data("salamanders"), read_data("swiss")
    y, x = counts["count"], sm.add_constant(pd.get_dummies(counts["mined"])[["yes"]] * 1.0)
    z = sm.add_constant(counts[["cover"]])
    for model in (
        sm.ZeroInflatedPoisson(y, x, exog_infl=z),
        sm.ZeroInflatedNegativeBinomialP(y, x, exog_infl=z, p=1),
        sm.NegativeBinomial(y, x, loglike_method="nb1"),
        sm.NegativeBinomialP(y, x, p=1),
        BetaModel.from_formula("share ~ Education", swiss, exog_precision_formula="Education"),
    ):
        fit = model.fit(disp=0, maxiter=500)
        assert qqcover.check(fit, draws=40).log_likelihood == pytest.approx(fit.llf, abs=1e-3)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"dispersion": "speed"}, "one-sided formula"),
        ({"dispersion": "~ sped"}, "sped"),
        ({"dispersion": "~ log(dist)"}, "depend on the response"),
        ({"dispersion": "~ (1 | speed)"}, "no offset or random term"),
        ({"dispersion": "~ C(speed)"}, "not identifiable"),
        ({"dispersion": "~ speed", "family": "poisson"}, "no dispersion parameter"),
        ({"dispersion": "~ speed", "reference": "t"}, "needs normal errors"),
        ({"zero_inflation": "~ speed"}, "takes no `zero_inflation`"),
        ({"dispersion": "~ speed", "fit": print}, "brings its own dispersion"),
    ],
)
def test_invalid_model_is_refused(keywords, message):
    with pytest.raises(InputError, match=message):
        qqcover.check(read_data("cars"), "dist ~ speed", **keywords)


@pytest.mark.parametrize(
    "keywords",
    [
        {"family": "poisson", "zero_inflation": "~ x"},
        {"family": "negative_binomial", "dispersion": "~ x"},
        {"family": "negative_binomial_1", "dispersion": "~ x", "zero_inflation": "~ 1"},
    ],
)
def test_fit_at_the_poisson_boundary_converges(keywords):
    rng = np.random.default_rng(3)
    data = {"x": rng.normal(size=80), "y": rng.poisson(4, 80)}
    fitted = fit_formula(data, "y ~ x", **keywords)
    assert (
        fitted.log_likelihood > fit_formula(data, "y ~ x", family="poisson").log_likelihood - 1e-4
    )
    y = fitted.model.simulate_responses(fitted.design, fitted.fit, rng, 100)
    refit = fitted.model.fit(fitted.dataset.with_response(y), fitted.fit)
    assert np.isnan(refit.mean[:, 0]).mean() <= 0.02
