"""Contract tests that every model in the catalogue must pass."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from qqcover.catalogue.models import MODELS as CATALOGUE
from qqcover.dataset import Dataset, Design
from qqcover.models.censored.model import CensoredModel
from qqcover.models.glm import binomial
from qqcover.models.glm.families.gaussian import gaussian
from qqcover.models.links import probit
from qqcover.models.model import Fit

MODELS = {name: entry.load() for name, entry in CATALOGUE.items()}
MODELS |= {"probit": binomial.with_link(probit), "gaussian_log": gaussian}
MODELS["censored_normal"] = CensoredModel(limits=(0.2, 2.5))
# A model with parameters other than its coefficients needs their true values here.
TRUE_PARAMETERS = {
    "gaussian": {"scale": 2.0},
    "student_t": {"scale": 2.0, "df": 3.0},
    "negative_binomial": {"theta": 2.0},
    "lognormal": {"scale": 0.7},
    "weibull": {"scale": 0.7},
    "censored_normal": {"scale": 1.0},
    "negative_binomial_1": {"dispersion": 1.5},
    "gamma": {"shape": 3.0},
    "zero_inflated_poisson": {"zero_inflation": 0.2},
    "zero_inflated_negative_binomial": {"theta": 4.0, "zero_inflation": 0.2},
    "beta_binomial": {"precision": 5.0},
    "beta": {"precision": 15.0},
    "gaussian_log": {"scale": 0.5},
}
COEFFICIENTS = np.array([[1.0, 0.4, -0.3]])
pytestmark = pytest.mark.parametrize("name", MODELS)


def simulate_case(name, n, draws, k=3):
    model = MODELS[name]
    parameters = TRUE_PARAMETERS.get(name, {})
    rng = np.random.default_rng(1)
    terms = np.vstack([np.ones(n), rng.normal(size=(2, n))])[None, :k]
    weights = (
        rng.choice([1.0, 4.0], n)
        if name in ("gaussian", "student_t", "gamma", "gaussian_log")
        else None
    )
    trials = rng.choice([1.0, 12.0], n) if model.has_trials else None
    columns = (np.ones(n) if column is None else column for column in (weights, trials))
    design = Design(terms, rng.normal(size=n) / 2, *columns)
    eta = COEFFICIENTS[:, :k] @ terms[0] + design.offset
    mean = model.link.inverse(eta)
    true_fit = Fit(COEFFICIENTS[:, :k], mean, {key: np.array([x]) for key, x in parameters.items()})
    return model, design, true_fit, model.simulate_responses(design, true_fit, rng, draws)


def stack_estimates(fit):
    return np.column_stack([fit.coefficients, fit.mean, *fit.parameters.values()])


def test_batch_fit_is_bit_identical_to_single_fits(name):
    model, design, true_fit, y = simulate_case(name, 37, 1000)
    batch = stack_estimates(model.fit(Dataset(design, y), true_fit))
    for j in (0, 1, 500, 999):
        assert_array_equal(
            stack_estimates(model.fit(Dataset(design, y[j : j + 1]), true_fit))[0], batch[j]
        )


def test_fit_supports_one_design_per_dataset(name):
    model, shared_design, _, y = simulate_case(name, 30, 4)
    terms = shared_design.terms * np.random.default_rng(2).uniform(0.5, 1.5, (4, 3, 30))
    design = Design(terms, shared_design.offset, shared_design.weights, shared_design.trials)
    fit = model.fit(Dataset(design, y))
    lower, _ = model.compute_confidence_intervals(Dataset(design, y), fit, 0.9)
    for j in range(4):
        single_design = design.select_dataset(j)
        response = y[j : j + 1]
        single_fit = model.fit(Dataset(single_design, response))
        assert_array_equal(stack_estimates(single_fit), stack_estimates(fit.select_datasets([j])))
        assert_allclose(
            model.compute_confidence_intervals(Dataset(single_design, response), single_fit, 0.9)[
                0
            ][0],
            lower[j],
        )


def test_fit_is_independent_of_start(name):
    model, design, true_fit, y = simulate_case(name, 100, 50)
    assert_allclose(
        stack_estimates(model.fit(Dataset(design, y), true_fit)),
        stack_estimates(model.fit(Dataset(design, y))),
        atol=1e-6,
        rtol=1e-6,
    )


def test_estimates_are_centered_and_intervals_have_nominal_coverage(name):
    model, design, true_fit, y = simulate_case(name, 1000, 400)
    fit = model.fit(Dataset(design, y), true_fit)
    lower, upper = model.compute_confidence_intervals(Dataset(design, y), fit, 0.9)
    covered = ((lower < COEFFICIENTS) & (upper > COEFFICIENTS)).mean(axis=0)
    assert_allclose(covered, 0.9, atol=4 * np.sqrt(0.9 * 0.1 / 400))
    for key, values in fit.parameters.items():
        assert np.quantile(values, 0.25) < true_fit.parameters[key][0] < np.quantile(values, 0.75)


@pytest.mark.parametrize("k", [0, 1])
def test_fit_supports_zero_or_one_term(name, k):
    model, design, true_fit, y = simulate_case(name, 20, 20, k)
    model.validate_data(Dataset(design, y[:1]))
    for start in (None, true_fit):
        fit = model.fit(Dataset(design, y), start)
        assert fit.coefficients.shape == (20, k)
        assert np.isfinite(stack_estimates(fit)).all()


@pytest.mark.filterwarnings("error")
def test_failed_fit_sets_nan_only_in_its_dataset(name):
    model, shared_design, _, y = simulate_case(name, 30, 3)
    terms = np.repeat(shared_design.terms, 3, axis=0)
    terms[1, 2] = 2 * terms[1, 1]
    design = Design(terms, shared_design.offset, shared_design.weights, shared_design.trials)
    fit = model.fit(Dataset(design, y))
    rng = np.random.default_rng(0)
    residuals = [
        model.compute_residuals(kind, Dataset(design, y), fit, rng) for kind in model.residual_kinds
    ]
    for values in [
        stack_estimates(fit),
        *residuals,
        *model.compute_confidence_intervals(Dataset(design, y), fit, 0.95),
    ]:
        assert np.isnan(values[1]).all()
        assert np.isfinite(values[[0, 2]]).all()


def test_fit_is_thread_safe_and_does_not_modify_response(name):
    model, design, true_fit, y = simulate_case(name, 50, 200)
    original = y.copy()
    with ThreadPoolExecutor(4) as pool:
        fits = list(
            pool.map(lambda chunk: model.fit(Dataset(design, chunk), true_fit), np.split(y, 8))
        )
    assert_array_equal(y, original)
    assert_array_equal(
        np.vstack([*map(stack_estimates, fits)]),
        stack_estimates(model.fit(Dataset(design, y), true_fit)),
    )
