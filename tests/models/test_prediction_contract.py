"""Every model predicts the distribution that it simulates from, and gives a correct covariance."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.tools.numdiff import approx_hess

from qqcover.catalogue.models import LINKS, MODELS
from qqcover.dataset import Dataset, Design, RandomTerm
from qqcover.distributions.axis import r_positions
from qqcover.distributions.reference import as_reference
from qqcover.errors import InputError
from qqcover.models.mixed import add_random_effects
from qqcover.models.model import Fit
from qqcover.models.sample import SampleModel
from qqcover.models.user import PredictiveSampleModel, RefittedUserModel
from qqcover.models.user.function import PredictiveDistribution

PARAMETERS = {
    "dispersion": 1.5,
    "scale": 0.5,
    "df": 12,
    "theta": 3,
    "shape": 4,
    "precision": 8,
    "zero_inflation": 0.2,
}
COEFFICIENTS = np.array([[1.0, 0.4, -0.3]])
GROUP_COUNT = 10
DRAW_COUNT = 4000
MAX_Z = 4.75  # About 4,000 comparisons are made, so one false failure has a probability below 1%.

FIXED_MODELS = {name: entry.load() for name, entry in MODELS.items()}
FIXED_MODELS["gaussian_log"] = FIXED_MODELS["gaussian"].with_link(LINKS["log"].load())
REGRESSION_MODELS = dict(FIXED_MODELS)
for name, entry in MODELS.items():
    with suppress(InputError):
        REGRESSION_MODELS[f"mixed_{name}"] = add_random_effects(entry.load())


def fit_regression(name, n=60):
    """Return (model, dataset, fit) for data that are simulated from the model called `name`."""
    model = REGRESSION_MODELS[name]
    conditional = FIXED_MODELS[name.removeprefix("mixed_")]
    rng = np.random.default_rng(1)
    x = rng.normal(size=(2, n))
    design = Design.from_terms(np.array([[np.ones(n), x[0], (x[0] + x[1]) / 2]]))
    design = replace(design, offset=rng.normal(0, 0.2, n))
    if model.has_trials:
        design = replace(design, trials=rng.choice([3.0, 12.0], n))
    if not model.discrete and model.support_upper == np.inf:
        design = replace(design, weights=rng.choice([1.0, 4.0], n))
    eta = COEFFICIENTS @ design.terms[0] + design.offset
    if model.has_random_effects:
        codes = np.arange(n) % GROUP_COUNT
        labels = tuple(map(str, range(GROUP_COUNT)))
        term = RandomTerm("group", codes, labels, ("Intercept",), np.ones((1, 1, n)))
        design = replace(design, random_terms=(term,))
        eta += np.linspace(-1.2, 1.2, GROUP_COUNT)[codes]
    names = conditional.response_parameters
    if names is None or name == "gaussian_log":
        names = ("scale", "df") if name == "student_t" else ("scale",)
    parameters = {key: np.array([float(PARAMETERS[key])]) for key in names}
    true_fit = Fit(COEFFICIENTS, model.link.inverse(eta), parameters)
    dataset = Dataset(design, conditional.simulate_responses(design, true_fit, rng, 1))
    return model, dataset, model.fit(dataset)


def create_refitted_model(y, fit_distribution, discrete):
    def predict(response):
        return PredictiveDistribution(fit_distribution(response), len(y))

    def refit(responses):
        return np.array([predict(row).summarize(row, discrete) for row in responses])

    return RefittedUserModel(
        discrete=discrete,
        support_lower=0.0 if discrete else -np.inf,
        support_upper=np.inf,
        y=y,
        distribution=predict(y),
        predict=predict,
        refit=refit,
        is_smoother=False,
    )


def create_user_model(name, rng):
    """Return (model, response) for the kind of user-supplied model called `name`."""
    means = np.linspace(1, 4, 30)
    y = rng.poisson(means) * 1.0
    match name:
        case "function_counts":
            return create_refitted_model(y, lambda y: stats.poisson(means * y.mean()), True), y
        case "function_continuous":
            return create_refitted_model(y, lambda y: stats.gumbel_r(means, y.std()), False), y
        case "function_random_variable":
            return create_refitted_model(y, lambda y: stats.Normal(mu=y.mean()), False), y
        case "draws_counts":
            return PredictiveSampleModel.from_draws(
                y, rng.poisson(means, (DRAW_COUNT, 30)) * 1.0
            ), y
    y = rng.normal(means)
    return PredictiveSampleModel.from_draws(y, rng.normal(means, 1, (DRAW_COUNT, 30))), y


def assert_unbiased(errors):
    """Assert that each column of `errors`, (DRAW_COUNT, n), has mean 0 within sampling error."""
    standard_errors = errors.std(axis=0) / np.sqrt(DRAW_COUNT)
    assert (np.abs(errors.mean(axis=0)) <= MAX_Z * standard_errors + 1 / DRAW_COUNT).all()


def assert_matches_simulations(distribution, simulated, discrete):
    """Compare the moments, CDF and P(Y = 0) of `distribution` with the `simulated` responses."""
    assert_unbiased(simulated - distribution.expected)
    center = simulated.mean(axis=0)
    predicted_squares = distribution.variance + (distribution.expected - center) ** 2
    assert_unbiased((simulated - center) ** 2 - predicted_squares)
    if discrete:
        zero_probability = distribution.zero_probability.mean(axis=0)
        zero_counts = (simulated == 0).sum(axis=0)
        zero_count_limits = stats.binom.interval(1 - 2e-6, DRAW_COUNT, zero_probability)
        assert ((zero_count_limits[0] <= zero_counts) & (zero_counts <= zero_count_limits[1])).all()
    else:
        assert not distribution.zero_probability.any()
    median = np.quantile(simulated, 0.5, axis=0, method="lower")
    y = np.tile(median, (len(distribution.expected), 1))
    assert_unbiased((simulated <= median) - distribution.cdf(y))


def assert_density_matches_cdf(distribution, y, discrete):
    if discrete:
        below = np.where(y > 0, distribution.cdf(np.maximum(y - 1, 0)), 0)
        expected = distribution.cdf(y) - below
    else:
        expected = (distribution.cdf(y + 1e-6) - distribution.cdf(y - 1e-6)) / 2e-6
    assert_allclose(np.exp(distribution.log_density(y)), expected, rtol=1e-4, atol=1e-8)


def test_normal_model_and_every_glm_take_random_effects():
    unsupported = {name for name in MODELS if f"mixed_{name}" not in REGRESSION_MODELS}
    assert unsupported == {"lognormal", "weibull", "student_t"}


@pytest.mark.parametrize("name", REGRESSION_MODELS)
def test_regression_predicts_distribution_of_its_simulations(name):
    model, dataset, fit = fit_regression(name)
    design = dataset.design
    rng = np.random.default_rng(2)
    simulated = model.simulate_responses(design, fit, rng, DRAW_COUNT)
    assert_density_matches_cdf(
        model.predict_distribution(design, fit), dataset.response, model.discrete
    )
    if model.has_random_effects:  # Simulations draw new effects, so integrate over new ones.
        (sd,) = fit.parameters["sd(Intercept | group)"]
        assert sd > 0.2
        eta = model.predict_linear_predictor(design, fit) + rng.normal(0, sd, (DRAW_COUNT, 1))
        fit = replace(fit, mean=model.link.inverse(eta))
    assert_matches_simulations(model.predict_distribution(design, fit), simulated, model.discrete)


@pytest.mark.parametrize(
    "name",
    [
        "function_counts",
        "function_continuous",
        "function_random_variable",
        "draws_counts",
        "draws_continuous",
    ],
)
def test_user_model_predicts_distribution_of_its_simulations(name):
    rng = np.random.default_rng(1)
    model, y = create_user_model(name, rng)
    dataset = Dataset(Design.from_sample_size(len(y)), y[None])
    fit = model.fit(dataset)
    distribution = model.predict_distribution(dataset.design, fit)
    simulated = model.simulate_responses(dataset.design, fit, rng, DRAW_COUNT)
    assert_matches_simulations(distribution, simulated, model.discrete)
    if name == "draws_continuous":
        assert np.isnan(distribution.log_density(dataset.response)).all()
    else:
        assert_density_matches_cdf(distribution, dataset.response, model.discrete)
    assert model.compute_covariance(dataset, fit).shape == (1, 0, 0)
    assert not model.can_refit_subset


def test_user_function_predicts_one_distribution_per_refit():
    y = np.arange(1.0, 6)
    model = create_refitted_model(y, lambda y: stats.poisson(y.mean()), True)
    dataset = Dataset(Design.from_sample_size(5), np.array([y, 2 * y, y]))
    fit = model.fit(dataset)
    fit.mean[2] = np.nan  # as after a failed refit
    expected = model.predict_distribution(dataset.design, fit).expected
    assert_allclose(expected, np.repeat([[3], [6], [np.nan]], 5, axis=1))


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("normal", stats.norm(1, 0.5)),
        ("t(df=7)", stats.t(7, 1, 0.5)),
        ("gamma(a=3)", stats.gamma(3, 0, 0.5)),
        ("lognormal", stats.lognorm(0.5, 0, np.e)),
        ("weibull", stats.weibull_min(2, 0, np.e)),
    ],
)
def test_sample_model_predicts_distribution_of_its_line(reference, expected):
    model = SampleModel(reference=as_reference(reference))
    model = model.with_axis(model.create_axis_rule("raw", r_positions(50), 0).fixed, 1, 0.5)
    design = Design.from_sample_size(50)
    y = model.simulate_responses(design, None, np.random.default_rng(1), 20)
    distribution = model.predict_distribution(design, model.fit(Dataset(design, y)))
    assert_allclose(distribution.log_density(y), expected.logpdf(y))
    assert_allclose(distribution.expected, expected.mean())
    assert_allclose(distribution.variance, expected.var())
    assert stats.kstest(distribution.cdf(y).ravel(), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("name", FIXED_MODELS)
def test_covariance_matches_inverse_numerical_hessian(name):
    """The expected and observed information differ by a relative O(1 / sqrt(n))."""
    n = 4000
    model, dataset, fit = fit_regression(name, n)
    design = dataset.design

    def compute_log_likelihood(values):
        coefficients = values[None, : design.k]
        mean = model.link.inverse(coefficients @ design.terms[0] + design.offset)
        parameters = dict(zip(fit.parameters, values[design.k :, None], strict=True))
        distribution = model.predict_distribution(design, Fit(coefficients, mean, parameters))
        return distribution.log_density(dataset.response).sum()

    estimates = np.concatenate([fit.coefficients[0], *fit.parameters.values()])
    expected = np.linalg.inv(-approx_hess(estimates, compute_log_likelihood))[:3, :3]
    (actual,) = model.compute_covariance(dataset, fit)
    units = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    assert_allclose(actual / units, expected / units, atol=3 / np.sqrt(n))


@pytest.mark.parametrize("name", REGRESSION_MODELS)
def test_covariance_gives_standard_errors_of_linear_combinations(name):
    """Each coefficient of the transformed terms is a linear combination of the original ones."""
    model, dataset, fit = fit_regression(name)
    combinations = np.array([[1.0, 2, 0], [1, 0, -1], [0, 3, 1]])
    terms = np.ascontiguousarray(np.linalg.inv(combinations).T @ dataset.design.terms)
    transformed = replace(dataset, design=replace(dataset.design, terms=terms))
    (covariance,) = model.compute_covariance(dataset, fit)
    (standard_errors,) = model.compute_standard_errors(transformed, model.fit(transformed))
    assert_allclose(np.diag(combinations @ covariance @ combinations.T), standard_errors**2, 1e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", REGRESSION_MODELS)
def test_failed_fit_has_nan_covariance_and_predictions(name):
    model, dataset, _ = fit_regression(name)
    terms = dataset.design.terms.repeat(2, axis=0)
    terms[1, 2] = 2 * terms[1, 1]
    batch = Dataset(replace(dataset.design, terms=terms), dataset.response.repeat(2, axis=0))
    fit = model.fit(batch)
    distribution = model.predict_distribution(batch.design, fit)
    covariance = model.compute_covariance(batch, fit)
    assert covariance.shape == (2, 3, 3)
    with np.errstate(all="ignore"):
        predictions = distribution.cdf(batch.response), distribution.log_density(batch.response)
    for values in covariance, distribution.expected, distribution.variance, *predictions:
        assert np.isfinite(values[0]).all()
        assert np.isnan(values[1]).all()
