from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from qqcover.dataset import Dataset, Design
from qqcover.errors import InputError, RowError
from qqcover.models.glm import binomial, gamma, negative_binomial, poisson
from qqcover.numerics.uniform import draw_uniform


def create_design(*columns, **design_fields):
    return replace(
        Design.from_terms(np.array([[np.ones(len(columns[0])), *columns]], float)), **design_fields
    )


def create_intercept_design(n):
    return Design.from_terms(np.ones((1, 1, n)))


def fit_and_compute_residuals(model, design, y, kind="quantile"):
    return model.compute_residuals(
        kind, Dataset(design, y), model.fit(Dataset(design, y)), np.random.default_rng(0)
    )


@pytest.mark.parametrize("model", [poisson, negative_binomial, binomial, gamma])
def test_wald_intervals_match_statsmodels(model):
    rng = np.random.default_rng(1)
    x = rng.normal(size=60)
    offset = rng.normal(size=60) / 3
    size = rng.integers(1, 9, 60) * 1.0
    design_fields = {binomial: {"trials": size}, gamma: {"weights": size}}.get(model, {})
    design = create_design(x, offset=offset, **design_fields)
    parameters = {negative_binomial: {"theta": 2}, gamma: {"shape": 2}}.get(model, {})
    y = model.draw_responses(rng, design, (1 + x / 2 + offset)[None], **parameters)
    fit = model.fit(Dataset(design, y))
    family = {
        poisson: sm.families.Poisson(),
        negative_binomial: sm.families.NegativeBinomial(
            alpha=1 / fit.parameters.get("theta", [1])[0]
        ),
        binomial: sm.families.Binomial(),
        gamma: sm.families.Gamma(sm.families.links.Log()),
    }[model]
    weights = design.weights * design.trials
    reference_model = sm.GLM(
        y[0] / design.trials, design.terms[0].T, family, offset, var_weights=weights
    )
    result = reference_model.fit(scale=1 / fit.parameters.get("shape", [1.0])[0], tol=1e-13)
    assert_allclose(
        np.vstack(model.compute_confidence_intervals(Dataset(design, y), fit, 0.9)).T,
        result.conf_int(0.1),
        1e-6,
    )
    assert_allclose(
        fit_and_compute_residuals(model, design, y, "pearson")[0], result.resid_pearson, atol=1e-6
    )
    assert_allclose(
        fit_and_compute_residuals(model, design, y, "deviance")[0], result.resid_deviance, atol=1e-6
    )


@pytest.mark.parametrize("shape", [0.02, 0.5, 3, 1e4])
def test_gamma_shape_solves_likelihood_equation(shape):
    rng = np.random.default_rng(2)
    weights = rng.uniform(0.5, 20, 40)
    design = replace(create_intercept_design(40), weights=weights)
    y = gamma.draw_responses(rng, design, np.full((1, 40), np.log(5)), shape=shape)
    ratio = y[0] / np.average(y[0], weights=weights)

    def compute_score(a):
        return weights @ (np.log(a * weights * ratio) + 1 - ratio - special.digamma(a * weights))

    assert_allclose(
        gamma.fit(Dataset(design, y)).parameters["shape"],
        optimize.brentq(compute_score, 1e-4, 1e6),
        1e-7,
    )


@pytest.mark.parametrize(("mean", "theta"), [(0.5, 0.3), (5, 0.05), (30, 8), (1e3, 50), (1e9, 2)])
def test_theta_solves_likelihood_equation(mean, theta):
    y = np.random.default_rng(3).negative_binomial(theta, theta / (theta + mean), 200) * 1.0

    def compute_score(t):
        return np.sum(special.digamma(y + t) - special.digamma(t) - np.log1p(y.mean() / t))

    fit = negative_binomial.fit(Dataset(create_intercept_design(200), y[None]))
    assert_allclose(
        fit.parameters["theta"], optimize.brentq(compute_score, theta / 10, theta * 10), 1e-6
    )


@pytest.mark.parametrize("center", [3, 1e4, 1e10])
def test_negative_binomial_reduces_to_poisson_when_underdispersed(center):
    design = create_design(np.arange(30))
    y = center + np.round(np.sqrt(center) * np.tile([[-0.5, 0, 0.5]], 10))
    expected = fit_and_compute_residuals(poisson, design, y)
    assert_allclose(fit_and_compute_residuals(negative_binomial, design, y), expected, atol=1e-5)


@pytest.mark.parametrize("model", [poisson, negative_binomial])
@pytest.mark.parametrize("other_group", [[3, 9, 0, 20], [0, 0, 0, 0]])
def test_fit_converges_to_limiting_means_for_all_zero_group(model, other_group):
    design = create_design(np.repeat([0, 1], 4))
    y = np.array([[0.0, 0, 0, 0, *other_group]])
    assert_allclose(
        model.fit(Dataset(design, y)).mean[0], np.repeat([0, np.mean(other_group)], 4), atol=1e-6
    )
    fractions = draw_uniform(np.random.default_rng(0), y.shape, "C")[0, :4]
    scores = fit_and_compute_residuals(model, design, y, "randomized")
    assert_allclose(scores[0, :4], special.ndtri(fractions), atol=1e-5)


def test_fit_converges_to_limiting_means_under_separation():
    design = create_design([-90, -2, 0, 0, 0, 0, 0.1, 500])
    y = np.array([[0.0, 0, 0, 1, 1, 1, 1, 1]])
    assert_allclose(binomial.fit(Dataset(design, y)).mean[0], [0, 0, *[0.75] * 4, 1, 1], atol=1e-7)
    for kind in binomial.residual_kinds:
        assert np.isfinite(fit_and_compute_residuals(binomial, design, y, kind)).all()


@given(st.lists(st.tuples(st.integers(-4, 4), st.booleans()), min_size=4, max_size=12))
def test_validation_rejects_separation_exactly_when_classes_do_not_overlap(points):
    x, success = map(np.array, zip(*points, strict=True))
    assume(np.ptp(x) > 0 and 0 < success.sum() < len(x))
    design = create_design(x + 2000)
    y = success * 1.0
    if x[success].min() >= x[~success].max() or x[success].max() <= x[~success].min():
        with pytest.raises(InputError, match="separate"):
            binomial.validate_data(Dataset(design, y[None]))
    else:
        binomial.validate_data(Dataset(design, y[None]))
        assert_allclose(
            [x**0, x] @ (y - binomial.fit(Dataset(design, y[None])).mean[0]), 0, atol=1e-6
        )


@pytest.mark.parametrize("extreme_value", [1e3, 1e5, 1e7])
def test_validation_accepts_extreme_predictor_value(extreme_value):
    x = np.r_[np.arange(8.0), extreme_value]
    y = np.array([0.0, 0, 1, 0, 1, 0, 1, 1, 1])
    binomial.validate_data(Dataset(create_design(x), y[None]))
    reference_fit = binomial.fit(Dataset(create_design(x[:-1]), y[None, :-1]))
    assert_allclose(
        binomial.fit(Dataset(create_design(x), y[None])).coefficients,
        reference_fit.coefficients,
        1e-6,
    )


@pytest.mark.parametrize("outlier", [200, 1e6, 1e14])
def test_quantile_residual_of_extreme_count_is_finite(outlier):
    y = np.array([[1.0, 2, 3] * 10 + [outlier]])
    scores = fit_and_compute_residuals(poisson, create_intercept_design(31), y)[0]
    assert np.isfinite(scores).all()
    log_mass = stats.poisson.logpmf(outlier, y.mean())
    assert scores[-1] == pytest.approx(-special.ndtri_exp(log_mass), rel=0.01)


@pytest.mark.parametrize(
    ("model", "value", "message"),
    [
        (poisson, -1, "negative"),
        (poisson, 1e16, "limited"),
        (negative_binomial, 2.0000001, "2.0000001, but a count must be an integer"),
        (binomial, 0.5, "integer"),
        (binomial, 2, "more successes"),
        (gamma, 0, "positive"),
    ],
)
def test_invalid_response_error_names_row(model, value, message):
    with pytest.raises(RowError, match=message) as error:
        model.validate_data(
            Dataset(create_intercept_design(5), np.array([1.0, 1, value, 1, 1])[None])
        )
    assert error.value.row_index == 2


@pytest.mark.parametrize(
    ("model", "y", "design_fields", "message"),
    [
        (poisson, [0, 0, 0, 0], {}, "every response is zero"),
        (binomial, [1, 1, 1, 1], {}, "every trial is a success"),
        (poisson, [1, 0, 2, 1], {"weights": np.full(4, 2.0)}, "offset"),
        (poisson, [1, 0, 2, 1], {"trials": np.full(4, 2.0)}, "only to the binomial"),
        (binomial, [1, 0, 0, 1], {"weights": np.full(4, 2.0)}, "trials"),
        (binomial, [1, 0, 0, 1], {"trials": np.full(4, 2.5)}, "number of trials is 2.5"),
        (gamma, [1, 2, 4, 8], {}, "perfect fit"),
        (gamma, [1, 2, 4, 8 + 1e-9], {}, "perfect fit"),
    ],
)
def test_validation_rejects_degenerate_data_and_unsupported_columns(
    model, y, design_fields, message
):
    with pytest.raises(InputError, match=message):
        model.validate_data(
            Dataset(create_design(np.arange(4), **design_fields), np.array(y, float)[None])
        )


def test_draw_rejects_mean_above_maximum():
    with pytest.raises(InputError, match="limit"):
        poisson.draw_responses(
            np.random.default_rng(0), Design.from_sample_size(3), np.full((1, 3), 70.0)
        )
