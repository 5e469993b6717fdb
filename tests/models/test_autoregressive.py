"""Linear models with AR(1) errors, against nlme and dense linear algebra."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import qqcover
from qqcover import InputError
from qqcover.checks.fitting import fit_model
from qqcover.data.inputs import create_dataset
from qqcover.options import Options

REFERENCE = Path(__file__).parents[1] / "reference/variance"
CASES = pd.read_csv(REFERENCE / "serial.csv").fillna("").to_dict("records")
OVARY = pd.read_csv(REFERENCE / "ovary.csv")
HURON = pd.read_csv(REFERENCE / "huron.csv")


def fit_ar1(data, formula, **row_columns):
    return fit_model(create_dataset(data, formula, row_columns), Options(correlation="ar1"))


def create_panel(seed, is_regular):
    """Return shuffled, weighted series of unequal lengths, within crossed sites and kinds."""
    rng = np.random.default_rng(seed)
    unit = np.repeat(np.arange(12), rng.integers(2, 9, 12))
    n = len(unit)
    gaps = rng.choice([1, 1, 1, 2, 3], n) if is_regular else rng.uniform(0.1, 2, n)
    x = rng.normal(size=n)
    y = x + np.convolve(rng.normal(size=n + 1), [1, 0.6], "valid") + rng.normal(size=12)[unit]
    columns = {"unit": unit, "site": unit // 3, "kind": unit % 3, "t": gaps.cumsum(), "x": x}
    frame = pd.DataFrame(columns | {"y": y + unit // 3 + unit % 3, "w": rng.uniform(0.5, 2, n)})
    return frame.sample(frac=1, random_state=seed)


def compute_dense_covariances(frame, fitted, step):
    """Return the covariance matrices of the errors and of the responses."""
    t, unit, w = (frame[name].to_numpy() for name in ("t", "unit", "w"))
    rho, scale = (fitted.fit.parameters[name][0] for name in ("rho", "scale"))
    errors = scale**2 * rho ** (abs(t[:, None] - t) / step) * (unit[:, None] == unit)
    errors /= np.sqrt(w[:, None] * w)
    total = errors.copy()
    for term, (root,) in zip(fitted.design.random_terms, fitted.fit.covariance_roots, strict=True):
        loadings = term.values[0].T @ root
        total += loadings @ loadings.T * (term.codes[:, None] == term.codes)
    return errors, total


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["data"])
def test_fit_matches_nlme(case):
    columns = {name: case[name] for name in ("time", "cluster") if case[name]}
    fitted = fit_ar1(pd.read_csv(REFERENCE / f"{case['data']}.csv"), case["formula"], **columns)
    fit = fitted.fit
    assert fitted.log_likelihood == pytest.approx(case["log_likelihood"], abs=1e-5)
    assert fitted.parameter_count == case["parameter_count"]
    se = fitted.model.compute_standard_errors(fitted.dataset, fit)[0, -1]
    assert_allclose(
        [fit.parameters["scale"][0], fit.parameters["rho"][0], fit.coefficients[0, -1], se],
        [case[name] for name in ("scale", "rho", "last_coefficient", "last_se")],
        rtol=1e-3,
    )


@settings(max_examples=12)
@given(
    st.integers(0, 1000),
    st.booleans(),
    st.sampled_from(["", "+ (1 + x | unit)", "+ (1 | site/unit)", "+ (1 | site) + (1 | kind)"]),
)
def test_fit_matches_dense_algebra(seed, is_regular, random):
    frame = create_panel(seed, is_regular)
    fitted = fit_ar1(frame, f"y ~ x {random}", time="t", cluster="unit", weights="w")
    step = 1 if is_regular else frame.sort_values("t").groupby("unit")["t"].diff().median()
    errors, total = compute_dense_covariances(frame, fitted, step)
    x, y, precision = fitted.design.terms[0].T, fitted.y, np.linalg.inv(total)
    covariance = np.linalg.inv(x.T @ precision @ x)
    residuals = y - x @ covariance @ x.T @ precision @ y
    deviance = np.linalg.slogdet(total)[1] - np.linalg.slogdet(covariance)[1]
    deviance += residuals @ precision @ residuals + (len(y) - 2) * np.log(2 * np.pi)
    assert fitted.log_likelihood == pytest.approx(-deviance / 2, abs=1e-4)
    assert_allclose(fitted.fit.covariance[0], covariance, rtol=1e-4)
    conditional = errors @ precision @ residuals
    assert_allclose(y - fitted.fit.mean[0], conditional, atol=1e-4)
    order = np.argsort(frame["t"].to_numpy())
    whitened = np.linalg.solve(np.linalg.cholesky(errors[order][:, order]), conditional[order])
    actual = fitted.model.compute_residuals("whitened", fitted.dataset, fitted.fit, None)
    assert_allclose(actual[0, order], whitened, atol=1e-4)


def test_simulations_have_the_fitted_covariance_and_refit():
    frame = create_panel(1, is_regular=True)
    fitted = fit_ar1(frame, "y ~ x + (1 + x | unit)", time="t", weights="w")
    y = fitted.model.simulate_responses(fitted.design, fitted.fit, np.random.default_rng(1), 20_000)
    _, expected = compute_dense_covariances(frame, fitted, 1)
    se = np.sqrt((np.outer(expected.diagonal(), expected.diagonal()) + expected**2) / len(y))
    assert np.abs((np.cov(y.T) - expected) / se).max() < 4.75
    refit = fitted.model.fit(fitted.dataset.with_response(y[:200]), fitted.fit)
    assert np.isfinite(refit.log_likelihood).all()


def test_check_passes_once_the_autocorrelation_is_modeled():
    innovations = pd.Series(np.random.default_rng(1).normal(size=120))
    data = HURON.assign(level=innovations.ewm(alpha=0.2, adjust=False).mean()[-98:].to_numpy())
    assert not qqcover.check(data, "level ~ year", time="year", draws=400).consistent
    result = qqcover.check(data, "level ~ year", time="year", correlation="ar1", draws=400)
    assert result.consistent
    assert "autocorrelation" in set(result.aspects["aspect"])
    assert result.parameters["rho"] == pytest.approx(0.8, abs=0.2)


def test_mixed_check_tests_the_effects_and_draws():
    formula = CASES[3]["formula"]
    result = qqcover.check(OVARY, formula, time="day", correlation="ar1", draws=200)
    assert len(result.random_effects) == OVARY["Mare"].nunique()
    assert result.failed_simulations == 0
    assert not any("singular" in note for note in result.notes)
    assert "REML" in result.to_dict()["summary"]


@pytest.mark.parametrize(
    ("formula", "keywords", "message"),
    [
        ("follicles ~ Time", {}, "needs `time`"),
        ("follicles ~ Time", {"time": "day"}, "row .* repeats within its series"),
        ("follicles ~ Time", {"time": "day", "family": "poisson"}, "needs normal errors"),
        ("follicles ~ Time", {"time": "day", "dispersion": "~ Time"}, "no `dispersion`"),
        ("follicles ~ (1 | day)", {"time": "day", "cluster": "Mare"}, "within one group of day"),
    ],
)
def test_invalid_model_is_refused(formula, keywords, message):
    with pytest.raises(InputError, match=message):
        qqcover.check(OVARY, formula, correlation="ar1", **keywords)
