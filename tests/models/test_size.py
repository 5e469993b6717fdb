"""Type I error of the default check, where the null distribution depends most on the estimates."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from qqcover.dataset import Dataset, Design
from qqcover.errors import DegenerateDataError
from qqcover.goodness_of_fit.factory import create_model, create_procedure, create_qq_plot
from qqcover.models.glm import binomial, negative_binomial
from qqcover.options import Options


def create_design(rng, n, predictor_count):
    x = rng.normal(size=(predictor_count, n))
    named_predictors = {f"x{j}": x[[j]] for j in range(predictor_count)}
    return replace(Design.from_terms(np.vstack([np.ones(n), x])[None]), predictors=named_predictors)


# Each case is (n, predictor_count, dataset_count, draw_response).
NULL_CASES = {
    "student_t": (20, 1, 400, lambda rng, x: x + rng.standard_t(3, len(x))),
    "negative_binomial": (50, 20, 200, lambda rng, x: rng.negative_binomial(3, 0.4, len(x))),
    "binomial": (60, 20, 150, lambda rng, x: rng.logistic(x / 2) > 0),
}


def simulate_p_values(family, n, predictor_count, dataset_count, draw_response):
    rng = np.random.default_rng(1)
    options = Options(family=family, draws=99)
    method = create_procedure(
        create_qq_plot(create_model(options), n, predictor_count + 1, options), options, 99
    )
    p_values = []
    for _ in range(dataset_count):
        design = create_design(rng, n, predictor_count)
        y = draw_response(rng, design.terms[0, 1])
        try:
            p_values.append(method.run_test(design, y, rng).p_value)
        except DegenerateDataError as error:
            assert "separat" in str(error)
    assert len(p_values) > 0.8 * dataset_count
    return np.array(p_values)


def assert_rejection_rate(p_values, alpha, max_standard_errors, label):
    tolerance = max_standard_errors * np.sqrt(alpha * (1 - alpha) / len(p_values))
    assert np.mean(p_values <= alpha) == pytest.approx(alpha, abs=tolerance), (label, alpha)


def test_type_i_error_matches_alpha():
    """One case alone cannot detect a conservative test at alpha = 0.05, but the pool can.

    The pooled bounds are about 2.6% to 7.4%, and 15.6% to 24.4% at alpha = 0.2.
    """
    p_values = {family: simulate_p_values(family, *case) for family, case in NULL_CASES.items()}
    pooled = np.concatenate(list(p_values.values()))
    for alpha in 0.05, 0.2, 0.5:
        assert_rejection_rate(pooled, alpha, 3, "pooled")
        for family, family_p_values in p_values.items():
            assert_rejection_rate(family_p_values, alpha, 3.5, family)


def test_bias_corrected_theta_matches_cox_reid_estimate():
    rng = np.random.default_rng(1)
    design = create_design(rng, 50, 10)
    y = rng.negative_binomial(2, 0.2, (1, 50)) * 1.0
    fit = negative_binomial.fit(Dataset(design, y))
    x = design.terms[0]

    def compute_loss(theta):
        probability = theta / (theta + fit.mean[0])
        penalty = np.linalg.slogdet(x * fit.mean[0] * probability @ x.T)[1] / 2
        return penalty - stats.nbinom.logpmf(y[0], theta, probability).sum()

    expected = optimize.minimize_scalar(compute_loss, bounds=(0.1, 50)).x
    assert_allclose(
        negative_binomial.get_bias_corrected_fit(Dataset(design, y), fit).parameters["theta"],
        expected,
        0.02,
    )


def test_bias_corrected_binomial_refits_are_centered_on_observed_fit():
    rng = np.random.default_rng(1)
    design = create_design(rng, 100, 15)
    y = 1.0 * (rng.logistic(design.terms[:, 1]) > 0)
    fit = binomial.fit(Dataset(design, y))

    def compute_log_likelihood_bias(source):
        simulated = binomial.simulate_responses(design, source, rng, 400)
        refits = binomial.log_likelihood(
            Dataset(design, simulated), binomial.fit(Dataset(design, simulated))
        )
        return np.median(refits) - binomial.log_likelihood(Dataset(design, y), fit)[0]

    assert (
        abs(compute_log_likelihood_bias(binomial.get_bias_corrected_fit(Dataset(design, y), fit)))
        < compute_log_likelihood_bias(fit) / 3
    )
