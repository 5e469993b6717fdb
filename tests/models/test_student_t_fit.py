from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

from qqcover.dataset import Dataset, Design
from qqcover.errors import InputError
from qqcover.models.student_t import MAX_DF, get_df_bounds, student_t


def create_intercept_design(n):
    return Design.from_terms(np.ones((1, 1, n)))


def compute_scaled_residuals(design, y):
    return student_t.compute_residuals(
        "scaled", Dataset(design, y[None]), student_t.fit(Dataset(design, y[None])), None
    )[0]


def test_weighted_fit_matches_scipy_optimizer():
    rng = np.random.default_rng(1)
    x = rng.normal(size=80)
    offset = rng.normal(size=80)
    root_weights = rng.uniform(0.3, 3, 80)
    y = offset + 1 + 2 * x + rng.standard_t(3, 80) / root_weights

    def standardize_residuals(p):
        return (y - offset - p[0] - p[1] * x) * root_weights / p[2]

    expected = optimize.minimize(
        lambda p: 80 * np.log(p[2]) - stats.t.logpdf(standardize_residuals(p), p[3]).sum(),
        [1, 2, 1, 3],
        method="Nelder-Mead",
        options={"xatol": 1e-7, "fatol": 1e-12},
    ).x
    design = replace(
        Design.from_terms(np.array([[x**0, x]])), offset=offset, weights=root_weights**2
    )
    fit = student_t.fit(Dataset(design, y[None]))
    actual = np.r_[fit.coefficients[0], fit.parameters["scale"], fit.parameters["df"]]
    assert_allclose(actual, expected, rtol=1e-5)
    assert_allclose(compute_scaled_residuals(design, y), standardize_residuals(expected), atol=1e-4)


@pytest.mark.parametrize(("n", "k"), [(4, 1), (5, 3), (10, 1), (10, 3), (20, 3), (20, 8)])
@pytest.mark.parametrize("df", [0.5, 2.5, 100])
def test_small_sample_fit_is_stationary_and_improves_on_normal_fit(n, k, df):
    rng = np.random.default_rng(2)
    terms = rng.normal(size=(300, k, n))
    y = rng.standard_t(df, (300, n))
    design = Design.from_terms(terms)
    fit = student_t.fit(Dataset(design, y))
    scale = fit.parameters["scale"][:, None]
    fitted_df = fit.parameters["df"][:, None]
    lower, upper = get_df_bounds(n, k)
    assert ((lower <= fitted_df) & (fitted_df <= upper)).all()
    z = (y - fit.mean) / scale
    assert_allclose(((fitted_df + 1) * z**2 / (fitted_df + z**2)).mean(axis=1), 1, atol=1e-4)
    _, residuals, norm = design.basis.project_responses(y)
    normal_log_likelihood = stats.t.logpdf(residuals, upper, scale=norm[:, None] / np.sqrt(n)).sum(
        axis=1
    )
    assert (
        stats.t.logpdf(y, fitted_df, fit.mean, scale).sum(axis=1) > normal_log_likelihood - 1e-6
    ).all()


def test_df_reaches_upper_bound_for_light_tails():
    fit = student_t.fit(Dataset(create_intercept_design(50), np.linspace(0, 1, 50)[None]))
    assert_allclose(fit.parameters["df"], MAX_DF)


@given(st.floats(-1e6, 1e6), st.floats(-50, 50))
def test_residuals_are_invariant_to_location_and_scale(shift, power):
    y = np.random.default_rng(3).standard_t(3, 25)
    assert_allclose(
        compute_scaled_residuals(create_intercept_design(25), (y + shift) * 10**power),
        compute_scaled_residuals(create_intercept_design(25), y),
        atol=1e-6,
    )


@pytest.mark.parametrize("outlier", [1e3, 1e6, 1e9, 1e12])
def test_location_is_robust_to_extreme_outlier(outlier):
    y = np.r_[stats.norm.ppf(np.arange(1, 20) / 20), outlier]
    fit = student_t.fit(Dataset(create_intercept_design(20), y[None]))
    assert abs(fit.coefficients[0, 0]) < 0.01
    assert 0.4 < fit.parameters["scale"][0] < 1


def test_validation_rejects_mostly_tied_sample():
    with pytest.raises(InputError, match="tied"):
        student_t.validate_data(
            Dataset(create_intercept_design(20), np.r_[np.zeros(17), 1, 2, 3][None])
        )
