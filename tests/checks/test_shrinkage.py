"""User models whose predictions depend on the observations that they predict."""

import naive
import numpy as np
import pytest
from scipy import stats

from qqcover import InputError, check

GROUP_COUNT, GROUP_SIZE, DRAW_COUNT = 100, 3, 300
GROUP = np.repeat(np.arange(GROUP_COUNT), GROUP_SIZE)
X = np.linspace(-2, 2, 100)
DIFFERENCES = np.diff(np.eye(len(X)), 2, axis=0)
SMOOTHER = np.linalg.inv(np.eye(len(X)) + 3 * DIFFERENCES.T @ DIFFERENCES)


def sample_normal_posterior(rng, errors=None):
    """Return a response with unit variances, and its exact posterior predictive draws."""
    y = rng.normal(size=GROUP_COUNT)[GROUP]
    y += rng.normal(size=len(y)) if errors is None else errors
    precision = GROUP_SIZE + 1
    effects = rng.normal(np.bincount(GROUP, y) / precision, precision**-0.5, (DRAW_COUNT, 100))
    return y, rng.normal(effects[:, GROUP])


def sample_poisson_posterior(rng):
    """Return counts with gamma rates, and their exact posterior predictive draws."""
    y = rng.poisson(rng.gamma(2, 1 / 2, GROUP_COUNT)[GROUP])
    rates = rng.gamma(2 + np.bincount(GROUP, y), 1 / (2 + GROUP_SIZE), (DRAW_COUNT, GROUP_COUNT))
    return y, rng.poisson(rates[:, GROUP])


def fit_smoother(y):
    return stats.norm(SMOOTHER @ y, np.std(y - SMOOTHER @ y))


def assert_rate_is_at_most_alpha(rejections):
    assert np.mean(rejections) < 0.05 + 3.5 * naive.binomial_standard_error(0.05, len(rejections))


@pytest.mark.parametrize("sample_posterior", [sample_normal_posterior, sample_poisson_posterior])
def test_hierarchical_posterior_draws_hold_level(sample_posterior):
    rng = np.random.default_rng(0)
    datasets = (sample_posterior(rng) for _ in range(30))
    assert_rate_is_at_most_alpha(
        [not check(y, simulated=draws).consistent for y, draws in datasets]
    )


def test_corrected_draws_still_reject_wrong_models():
    rng = np.random.default_rng(0)
    y, draws = sample_normal_posterior(rng, rng.exponential(size=len(GROUP)) - 1)
    assert "right skew" in check(y, simulated=draws).departure.shape
    y, draws = sample_normal_posterior(rng)
    assert "corrected for the shrinkage" in str(check(y, simulated=draws))
    assert not check(y, simulated=-draws).consistent


def test_independent_draws_that_are_too_wide_are_rejected():
    rng = np.random.default_rng(0)
    result = check(rng.normal(size=300), simulated=rng.normal(0, 1.5, (DRAW_COUNT, 300)))
    assert "less spread than the model allows" in result.departure.shape


def test_smoother_holds_level():
    responses = X + np.random.default_rng(0).normal(size=(8, len(X)))
    results = [check(y, fit=fit_smoother, draws=39) for y in responses]
    assert_rate_is_at_most_alpha([not result.consistent for result in results])


def test_fixed_predictions_keep_linear_trend():
    y = X + np.random.default_rng(0).normal(size=len(X))
    result = check(y, fit=lambda y: stats.norm(X / 2, 1), draws=99)
    assert "rise with fitted values" in str(result)


def test_interpolating_fit_is_refused():
    y = np.random.default_rng(0).exponential(size=50)
    with pytest.raises(InputError, match=r"mean leverage 0\.90.*out-of-fold"):
        check(y, fit=lambda y: stats.norm(0.9 * y, 0.1 * np.std(y)))
