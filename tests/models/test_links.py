"""Each family and link compared with R, finite differences and SciPy's optimizer."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from qqcover.catalogue.models import LINKS, MODELS
from qqcover.dataset import Dataset, Design
from qqcover.errors import InputError, RowError
from qqcover.models.glm import GLM
from qqcover.models.glm.families.gaussian import gaussian

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "reference/families"
R_FITS = list(pd.read_csv(REFERENCE_DIRECTORY / "fits.csv").itertuples(index=False))
PARAMETERS = {
    "dispersion": 1.5,
    "theta": 2.5,
    "zero_inflation": 0.2,
    "precision": 7.0,
    "shape": 3.0,
}
PAIRS = [
    (name, link)
    for name, entry in MODELS.items()
    if isinstance(entry.load(), GLM)
    for link in entry.load().links
]


def list_note_kinds(model, design, y, fit):
    return [note.kind for note in model.collect_notes(Dataset(design, y), fit)]


def load_model(family, link=None):
    model = gaussian if family == "gaussian" else MODELS[family].load()
    return model.with_link(LINKS[link].load()) if link else model


def create_design(*columns, **design_fields):
    return replace(
        Design.from_terms(np.array([[np.ones(len(columns[0])), *columns]], float)), **design_fields
    )


def simulate_case(family, link, n, draws=1):
    model = load_model(family, link)
    rng = np.random.default_rng(1)
    x = np.linspace(0, 1, n)
    design = (
        create_design(x, trials=rng.integers(2, 15, n) * 1.0)
        if model.has_trials
        else create_design(x)
    )
    low, high = model.link.link(np.array([0.2, 0.7] if model.max_mean == 1 else [2.0, 7.0]))
    parameters = {name: PARAMETERS[name] for name in model.response_parameters}
    eta = np.tile(low + (high - low) * x, (draws, 1))
    return model, design, eta, parameters, model.draw_responses(rng, design, eta, **parameters)


@pytest.mark.parametrize("case", R_FITS, ids=lambda case: "-".join(case[:3]))
def test_fits_match_r(case):
    data = pd.read_csv(REFERENCE_DIRECTORY / "data.csv").astype(float)
    model = load_model(case.family, case.link)
    design = create_design(data.x, data.g)
    if case.offset:
        design = replace(design, offset=data.log_time.to_numpy(copy=True))
    if model.has_trials:
        design = replace(design, trials=data.trials.to_numpy(copy=True))
    y = data[case.response].to_numpy(copy=True)[None]
    model.validate_data(Dataset(design, y[:1]))
    fit = model.fit(Dataset(design, y))
    assert model.log_likelihood(Dataset(design, y), fit)[0] == pytest.approx(
        case.log_likelihood, abs=1e-5
    )
    errors = np.array([case.se0, case.se1, case.se2])
    assert_allclose((fit.coefficients[0] - [case.b0, case.b1, case.b2]) / errors, 0, atol=1e-3)
    assert_allclose(model.compute_standard_errors(Dataset(design, y), fit)[0], errors, rtol=1e-3)
    for name, (value,) in fit.parameters.items():
        # If theta or precision is infinite, each program stops at a different large value.
        transform = np.reciprocal if name in ("theta", "precision") else float
        assert transform(value) == pytest.approx(transform(getattr(case, name)), rel=1e-3, abs=1e-6)


@pytest.mark.parametrize(("family", "link"), [pair for pair in PAIRS if pair[0] != "gamma"])
def test_derivatives_match_finite_differences_of_log_density(family, link):
    model, design, eta, parameters, y = simulate_case(family, link, 12)
    direction = np.cos(np.arange(12))

    def create_distribution(point):
        perturbed_parameters = dict(zip(parameters, point[1:], strict=True))
        return model.create_distribution(
            design, model.predict_mean(eta + point[0] * direction), **perturbed_parameters
        )

    def compute_gradient(point):
        derivatives = create_distribution(point).compute_derivatives(y)
        return np.r_[derivatives.score[0] @ direction, derivatives.gradient.ravel()]

    def compute_finite_differences(function):
        steps = 1e-5 * np.eye(len(point))
        return np.array([function(point + h) - function(point - h) for h in steps]) / 2e-5

    point = np.array([0.0, *parameters.values()])
    for value in (
        lambda p: create_distribution(p).log_density(y).sum(),
        lambda p: create_distribution(p).compute_derivatives(y).value[0],
    ):
        assert_allclose(
            compute_gradient(point), compute_finite_differences(value), rtol=1e-6, atol=1e-7
        )
    derivatives = create_distribution(point).compute_derivatives(y)
    expected_information = -compute_finite_differences(compute_gradient)
    assert_allclose(derivatives.curvature[0] @ direction**2, expected_information[0, 0], rtol=1e-6)
    if parameters:
        assert_allclose(
            derivatives.mixed[:, 0] @ direction, expected_information[0, 1:], rtol=1e-6, atol=1e-8
        )
        assert_allclose(
            derivatives.information[0], expected_information[1:, 1:], rtol=1e-6, atol=1e-8
        )


@pytest.mark.parametrize(("family", "link"), PAIRS)
def test_scores_are_standardized_and_consistent_with_information(family, link):
    model, design, eta, parameters, y = simulate_case(family, link, 4, 10_000)
    distribution = model.create_distribution(design, model.predict_mean(eta), **parameters)
    scores = distribution.compute_scores(y)
    for values in scores, scores**2 - 1:
        assert abs(values.mean()) < 4 * values.std() / np.sqrt(values.size)
    above, below = (
        model.create_distribution(design, model.predict_mean(eta + h), **parameters).log_density(y)
        for h in (1e-6, -1e-6)
    )
    actual = np.abs(scores) * np.sqrt(distribution.compute_information())
    derivatives = (above - below) / 2e-6
    if family in ("beta_binomial", "negative_binomial_1"):
        # A moment-based score is the projection of the derivative on y.
        products = scores * derivatives - np.sqrt(distribution.compute_information())
        assert abs(products.mean()) < 4 * products.std() / np.sqrt(products.size)
    else:
        assert_allclose(actual, np.abs(derivatives), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("family", "link"), [("poisson", "identity"), ("binomial", "identity"), ("binomial", "log")]
)
def test_boundary_maximum_matches_constrained_optimizer(family, link):
    model = load_model(family, link)
    rng = np.random.default_rng(1)
    x = np.linspace(0, 1, 15)
    design = create_design(x, trials=np.full(15, 4.0)) if model.has_trials else create_design(x)
    y = model.draw_responses(rng, design, np.tile(model.link.link(0.05 + 0.93 * x), (12, 1)))
    fit = model.fit(Dataset(design, y))
    (low, high) = np.add(model.eta_limits, [1e-10, -1e-10])
    boundary_count = 0
    for j, response in enumerate(y):

        def compute_loss(b, response=response):
            mean = model.link.inverse((b @ design.terms[0]).clip(low, high))
            distribution = stats.binom(4, mean) if model.has_trials else stats.poisson(mean)
            return -distribution.logpmf(response).sum()

        constraint = optimize.LinearConstraint(design.terms[0].T[[0, -1]], low, high)
        start = [model.link.link(0.5), 0]
        expected = optimize.minimize(
            compute_loss, start, method="SLSQP", constraints=constraint, tol=1e-10
        )
        assert compute_loss(fit.coefficients[j]) == pytest.approx(expected.fun, abs=1e-5)
        boundary_count += "link_boundary" in list_note_kinds(
            model, design, y[[j]], fit.select_datasets([j])
        )
    assert boundary_count
    assert not model.detect_separation(Dataset(design, y), fit).any()
    warm_start_fit = model.fit(
        Dataset(design, y), fit.select_datasets([int(fit.mean.min(axis=1).argmin())])
    )
    assert_allclose(warm_start_fit.mean, fit.mean, atol=1e-4)


@pytest.mark.parametrize("family", ["binomial", "beta_binomial"])
def test_partial_separation_adds_note_and_complete_separation_raises(family):
    model = load_model(family)
    dose = np.repeat([0, 1, 2], 4)
    design = create_design(dose == 1, dose == 2, trials=np.full(12, 20.0))
    y = np.array([[0.0, 0, 0, 0, 3, 5, 2, 9, 11, 14, 9, 12], [1, 0, 0, 0, 3, 5, 2, 9, 9, 8, 7, 6]])
    model.validate_data(Dataset(design, y[:1]))
    fit = model.fit(Dataset(design, y))
    assert model.detect_separation(Dataset(design, y), fit).tolist() == [True, False]
    assert list_note_kinds(model, design, y[:1], fit.select_datasets([0]))[0] == "separation"
    with pytest.raises(InputError, match="no residual variation"):
        model.validate_data(Dataset(design, np.where(dose == 0, 0.0, 20)[None]))


@pytest.mark.parametrize(
    "family", [name for name, entry in MODELS.items() if entry.load().discrete]
)
def test_quantile_residuals_are_independent_of_seed_and_row_order(family):
    model, design, _, _, y = simulate_case(family, None, 40)
    order = np.random.default_rng(0).permutation(40)
    shuffled = create_design(design.terms[0, 1, order], trials=design.trials[order])
    expected, actual = (
        model.compute_residuals(
            "quantile",
            Dataset(case_design, response),
            model.fit(Dataset(case_design, response)),
            None,
        )
        for case_design, response in [(design, y), (shuffled, y[:, order].copy())]
    )
    assert_allclose(expected[:, order], actual, atol=1e-6)


def test_unlogged_offset_gives_error_or_note():
    model = load_model("poisson")
    rng = np.random.default_rng(1)
    x = rng.normal(size=30)
    exposure = rng.uniform(200, 9000, 30)
    y = rng.poisson(exposure / 500)[None] * 1.0
    with pytest.raises(InputError, match="logarithm"):
        model.validate_data(Dataset(create_design(x, offset=exposure), y[:1]))
    for offset, expects_note in (exposure / 500, True), (np.log(exposure), False):
        design = create_design(x, offset=offset)
        model.validate_data(Dataset(design, y[:1]))
        assert (
            bool(model.collect_notes(Dataset(design, y), model.fit(Dataset(design, y))))
            == expects_note
        )


@pytest.mark.parametrize(
    ("value", "message"), [(0, r"exactly 0.*\+ 0\.5"), (1, "exactly 1"), (40, "percentages")]
)
def test_beta_validation_error_names_row(value, message):
    with pytest.raises(RowError, match=message) as error:
        load_model("beta").validate_data(
            Dataset(create_design(np.arange(5)), np.array([0.2, 0.4, value, 0.1, 0.5])[None])
        )
    assert error.value.row_index == 2


def test_invalid_model_errors_name_cause():
    y = np.array([1.0, 0, 1, 1, 0])
    x = np.arange(-2.0, 3)
    with pytest.raises(InputError, match="one trial per row"):
        load_model("beta_binomial").validate_data(Dataset(create_design(x), y[None]))
    with pytest.raises(InputError, match="keeps every mean above 0"):
        load_model("poisson", "identity").validate_data(
            Dataset(Design.from_terms(x[None, None]), y[None])
        )
    with pytest.raises(InputError, match="between 0 and inf"):
        load_model("gamma", "inverse").draw_responses(None, create_design(x), x[None], shape=2)
    with pytest.raises(InputError, match="log or identity"):
        load_model("poisson", "probit")


def test_zero_inflation_estimate_of_zero_reduces_to_poisson():
    model = load_model("zero_inflated_poisson")
    design = create_design(np.arange(8))
    y = np.array([[0.0, 1, 1, 2, 1, 2, 1, 3]])
    fit = model.fit(Dataset(design, y))
    assert fit.parameters["zero_inflation"] == 0
    assert list_note_kinds(model, design, y, fit) == ["no_zero_inflation"]
    assert_allclose(fit.mean, load_model("poisson").fit(Dataset(design, y)).mean)


def test_title_names_non_default_link():
    assert load_model("binomial", "logit").title == "a logistic model"
    for family, link in PAIRS:
        assert (f"({link} link)" in load_model(family, link).title) == (
            link != load_model(family).link.name
        )
