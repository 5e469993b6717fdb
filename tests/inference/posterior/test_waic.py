import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

from qqcover.inference.posterior import BayesianRegression, Priors, compute_gaussian_waic


@pytest.mark.parametrize("unit", [1e-3, 1, 1e6])
def test_gaussian_waic_matches_grid(unit):
    rng = np.random.default_rng(0)
    x = rng.normal(size=20)
    weights = rng.uniform(0.5, 4, 20)
    y = unit * (x + rng.normal(size=20) / np.sqrt(weights))
    b = np.linspace(-3, 3, 200)[:, None, None]
    tau = np.geomspace(1e-3, 1e3, 200)[:, None] / max(unit, 1) ** 2
    log_p = stats.norm.logpdf(y, b * x, (tau * weights) ** -0.5)
    prior = stats.norm.logpdf(b, 0.2, 0.3) + stats.gamma.logpdf(tau, 2, scale=2) + np.log(tau)
    mass = softmax(log_p.sum(axis=2, keepdims=True) + prior)
    density, mean, square = ((mass * v).sum(axis=(0, 1)) for v in (np.exp(log_p), log_p, log_p**2))
    expected = -2 * (np.log(density) - (square - mean**2)).sum()

    model = BayesianRegression(x[None], y, weights, np.array([False]), Priors(0.2, 0.09, 2, 0.5))
    waics = [compute_gaussian_waic(model, rng) for _ in range(5)]
    # Between seeds, one value has a standard deviation of at most 0.04.
    assert np.mean(waics) == pytest.approx(expected, abs=4 * 0.04 / np.sqrt(5))
