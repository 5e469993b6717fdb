"""Tests of the sampler against a grid approximation of a one-coefficient posterior."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

from qqcover.errors import InputError
from qqcover.inference.posterior import BayesianRegression, Priors, sample_posterior
from qqcover.inference.posterior.sampler import compute_effective_size, compute_r_hat


def compute_grid_marginals(x, y, weights, priors, slopes, log_scales, log_excesses):
    """Return the marginal posterior masses over `slopes`, `log_scales` and `log_excesses`."""
    b, s, excess = np.meshgrid(
        slopes, np.exp(log_scales), np.exp(log_excesses), sparse=True, indexing="ij"
    )
    df = 2 + excess
    tau = excess / (df * s**2)
    density = (
        stats.norm.logpdf(b, priors.slope_mean, np.sqrt(priors.slope_variance))
        + stats.gamma.logpdf(tau, priors.precision_shape, scale=1 / priors.precision_rate)
        + stats.gamma.logpdf(excess, priors.df_shape, scale=1 / priors.df_rate)
        + np.log(tau * excess)
        + len(y) * (stats.t.logpdf(0, df) - np.log(s))
    )
    for x_i, y_i, w_i in zip(x, y, weights, strict=True):
        density -= (df + 1) / 2 * np.log1p(w_i * ((y_i - b * x_i) / s) ** 2 / df)
    mass = softmax(density)
    return mass.sum(axis=(1, 2)), mass.sum(axis=(0, 2)), mass.sum(axis=(0, 1))


PUBLISHED_PRIORS = Priors(slope_variance=1000, precision_rate=0.5)
CUSTOM_PRIORS = Priors(2, 0.5, 3, 2, 4, 0.5)
CASES = {
    # n, slope, sd, priors, and the grids of the slope, log(s) and log(df - 2)
    "custom priors": (10, 1, 1, CUSTOM_PRIORS, [(-1, 4, 60), (-2, 2, 50), (-3, 4, 50)]),
    "tiny units": (
        20,
        0,
        1e-8,
        PUBLISHED_PRIORS,
        [(-2e-8, 2e-8, 60), (-21, -16, 50), (-50, -29, 60)],
    ),
    "huge units": (20, 1e8, 1e8, PUBLISHED_PRIORS, [(-200, 200, 60), (17, 21, 50), (-6, 4, 50)]),
    "bimodal df": (
        1000,
        0,
        0.073,
        PUBLISHED_PRIORS,
        [(-0.01, 0.01, 15), (-3.2, -2.2, 60), (-9, 4, 60)],
    ),
    "bimodal slope": (12, 345, 5, PUBLISHED_PRIORS, [(-150, 370, 900), (0, 7.5, 50), (-9, 4, 50)]),
}


@pytest.mark.parametrize(("n", "slope", "sd", "priors", "grids"), CASES.values(), ids=CASES)
def test_sampler_matches_grid_posterior(n, slope, sd, priors, grids):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    weights = rng.uniform(0.5, 2, n)
    y = slope * x + sd * rng.normal(size=n) / np.sqrt(weights)
    axes = [np.linspace(*grid) for grid in grids]
    masses = compute_grid_marginals(x, y, weights, priors, *axes)

    model = BayesianRegression(x[None], y, weights, np.array([False]), priors)
    points, effective_draws, _ = sample_posterior(model, rng)
    assert effective_draws > 2000
    draws = (points.theta @ model.to_coefficients)[:, 0], points.log_scale, points.log_excess
    for values, axis, mass in zip(draws, axes, masses, strict=True):
        mean = mass @ axis
        for f in (lambda v: v), (lambda v, mean=mean: (v - mean) ** 2):
            error = f(values).std() / np.sqrt(effective_draws)
            assert f(values).mean() == pytest.approx(mass @ f(axis), abs=4 * error)


def test_sampler_matches_normal_linear_model_with_known_df_and_precision():
    rng = np.random.default_rng(1)
    terms = rng.normal(size=(15, 25)) * np.geomspace(0.01, 100, 15)[:, None]
    terms[3] = 1
    y = rng.normal(size=25)
    has_flat_prior = np.arange(15) == 3
    priors = Priors(0.5, 2, 4e6, 1e6, 1e6, 1e-2)
    covariance = np.linalg.inv(4 * terms @ terms.T + np.diag(~has_flat_prior / 2))
    mean = covariance @ (4 * terms @ y + ~has_flat_prior * 0.5 / 2)

    model = BayesianRegression(terms, y, np.ones(25), has_flat_prior, priors)
    points, effective_draws, _ = sample_posterior(model, rng)
    z = (points.theta @ model.to_coefficients - mean) / np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(z.mean(axis=0), 0, atol=4 / np.sqrt(effective_draws))
    np.testing.assert_allclose(z.std(axis=0), 1, atol=4 / np.sqrt(2 * effective_draws))


def test_effective_size_discounts_repeated_draws():
    draws = np.repeat(np.random.default_rng(2).normal(size=(20, 500, 1)), 10, axis=0)
    assert compute_effective_size(draws) == pytest.approx(10_000, rel=4 * np.sqrt(2 / 1000))


@pytest.mark.parametrize("shift", [0, 1])
def test_r_hat_detects_disagreement_and_drift(shift):
    draws = np.random.default_rng(4).normal(size=(400, 100, 1))
    separated = draws.copy()
    drifting = draws.copy()
    separated[:, :50] += 2 * shift
    drifting[:200] += 2 * shift
    for chains in (
        separated,
        drifting,
    ):  # a variance of shift^2 between halves of chains, and 1 within
        assert compute_r_hat(chains) == pytest.approx(np.sqrt(1 + shift**2), abs=0.02)


@pytest.mark.parametrize("noisy_count", [0, 4])
def test_sampler_rejects_improper_posterior(noisy_count):
    rng = np.random.default_rng(3)
    y = np.append(rng.normal(size=noisy_count), np.full(30 - noisy_count, 0.7))
    model = BayesianRegression(np.ones((1, 30)), y, np.ones(30), np.array([True]), PUBLISHED_PRIORS)
    with pytest.raises(InputError, match="exactly"):
        sample_posterior(model, rng)
