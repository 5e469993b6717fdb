import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from qqcover.dataset import Dataset, Design
from qqcover.errors import InputError
from qqcover.models.least_squares import LeastSquaresModel

model = LeastSquaresModel()


def create_line_design(x):
    return Design.from_terms(np.array([[np.ones(len(x)), x]]))


def compute_studentized_residuals(design, y):
    return model.compute_residuals(
        "studentized", Dataset(design, y[None]), model.fit(Dataset(design, y[None])), None
    )[0]


def test_weights_and_offset_match_statsmodels():
    rng = np.random.default_rng(1)
    terms = rng.normal(size=(3, 30))
    y = rng.normal(size=(1, 30))
    offset = rng.normal(size=30)
    weights = rng.uniform(0.1, 10, 30)
    design = Design(terms[None], offset, weights, np.ones(30))
    root_weights = np.sqrt(weights)
    fit = model.fit(Dataset(design, y))
    reference_fit = sm.OLS((y[0] - offset) * root_weights, (terms * root_weights).T).fit()
    influence = reference_fit.get_influence()
    assert_allclose(fit.coefficients[0], reference_fit.params)
    assert_allclose(fit.parameters["scale"] ** 2, reference_fit.scale)
    assert_allclose(design.basis.leverage[0], influence.hat_matrix_diag)
    assert_allclose(
        np.vstack(model.compute_confidence_intervals(Dataset(design, y), fit, 0.9)).T,
        reference_fit.conf_int(0.1),
    )
    for kind, expected in [
        ("raw", reference_fit.resid),
        ("standardized", influence.resid_studentized_internal),
        ("studentized", influence.resid_studentized_external),
    ]:
        assert_allclose(model.compute_residuals(kind, Dataset(design, y), fit, rng)[0], expected)


def test_simulated_studentized_residuals_follow_t():
    rng = np.random.default_rng(2)
    design = Design(
        create_line_design(np.arange(8.0)).terms,
        np.arange(8.0) ** 3,
        np.tile([1.0, 100], 4),
        np.ones(8),
    )
    y = model.simulate_responses(
        design, model.fit(Dataset(design, rng.normal(size=(1, 8)))), rng, 5000
    )
    residuals = model.compute_residuals(
        "studentized", Dataset(design, y), model.fit(Dataset(design, y)), rng
    )
    for row_index in (0, 1):
        assert stats.kstest(residuals[:, row_index], stats.t(5).cdf).pvalue > 1e-3


@given(st.integers(-(10**12), 10**12), st.integers(-100, 100))
def test_residuals_are_invariant_to_predictor_origin_and_unit(origin, power):
    x = np.arange(20.0)
    y = np.random.default_rng(3).normal(size=20)
    transformed_design = create_line_design((x + origin) * 2.0**power)
    assert_allclose(
        compute_studentized_residuals(transformed_design, y),
        compute_studentized_residuals(create_line_design(x), y),
        atol=1e-10,
    )


def test_residuals_match_for_raw_and_centered_cubic():
    years = np.arange(1990.0, 2020)
    y = np.random.default_rng(4).normal(size=30)
    raw, centered = (
        Design.from_terms(np.vander(x, 4, True).T[None]) for x in (years, years - 2005)
    )
    assert_allclose(
        compute_studentized_residuals(raw, y), compute_studentized_residuals(centered, y), atol=1e-7
    )


def test_residuals_are_invariant_to_large_response_shift():
    design = create_line_design(np.arange(50.0))
    y = np.random.default_rng(5).normal(size=50)
    assert_allclose(
        compute_studentized_residuals(design, y + 1e9),
        compute_studentized_residuals(design, y),
        atol=1e-6,
    )


def test_residuals_without_terms_equal_scaled_response():
    design = Design.from_terms(np.empty((1, 0, 4)))
    y = np.array([[1.0, -1, 3, 5]])
    fit = model.fit(Dataset(design, y))
    assert_allclose(model.compute_residuals("standardized", Dataset(design, y), fit, None), y / 3)
    assert model.compute_confidence_intervals(Dataset(design, y), fit, 0.95)[0].shape == (1, 0)


@pytest.mark.parametrize("n", [5, 100_000])
@pytest.mark.parametrize(("slope", "message"), [(0.3, "perfect fit"), (0, "constant")])
def test_perfect_fit_gives_nan_and_validation_error(n, slope, message):
    x = np.linspace(0, 1, n)
    y = 0.1 + slope * x
    assert np.isnan(compute_studentized_residuals(create_line_design(x), y)).all()
    with pytest.raises(InputError, match=message):
        model.validate_data(Dataset(create_line_design(x), y[None]))


def test_studentized_residual_is_finite_if_other_points_fit_exactly():
    residuals = compute_studentized_residuals(
        create_line_design(np.arange(6.0)), np.array([0.0, 1, 2, 9, 4, 5])
    )
    assert 1e6 < residuals[3] < np.inf


def test_validation_rejects_too_few_observations():
    with pytest.raises(InputError, match="at least 4"):
        model.validate_data(
            Dataset(create_line_design(np.arange(3.0)), np.array([1.0, 5, 2])[None])
        )
