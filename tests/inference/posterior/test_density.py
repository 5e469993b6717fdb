import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from qqcover.errors import InputError
from qqcover.inference.posterior.density import BayesianRegression, ParameterBatch
from qqcover.inference.posterior.priors import Priors


@given(seed=st.integers(0, 999), has_flat_prior=st.lists(st.booleans(), min_size=1, max_size=4))
def test_log_posterior_matches_scipy_up_to_constant(seed, has_flat_prior):
    rng = np.random.default_rng(seed)
    k = len(has_flat_prior)
    has_flat_prior = np.array(has_flat_prior)
    terms = rng.normal(size=(k, 9))
    y = rng.normal(size=9)
    weights = rng.uniform(0.1, 9, 9)
    sd = rng.uniform(1, 9, (~has_flat_prior).sum())
    model = BayesianRegression(
        terms, y, weights, has_flat_prior, Priors(1, tuple(sd**2), 2, 4, 3, 0.1)
    )
    points = ParameterBatch(rng.normal(size=(5, k)), *rng.normal(size=(2, 5)))
    b = points.theta @ model.to_coefficients
    s = np.exp(points.log_scale)
    df = points.df
    tau = 1 / stats.t.var(df, scale=s)
    likelihood = stats.t.logpdf(y, df[:, None], b @ terms, s[:, None] / np.sqrt(weights)).sum(1)
    actual = model.log_likelihoods(points).sum(axis=1) + model.log_root_weights
    np.testing.assert_allclose(actual, likelihood)
    prior = (
        stats.norm.logpdf(b[:, ~has_flat_prior], 1, sd).sum(axis=1)
        + stats.gamma.logpdf(tau, 2, scale=0.25)
        + stats.gamma.logpdf(df - 2, 3, scale=10)
        + np.log(tau * (df - 2))
    )
    assert np.ptp(model.log_posterior(points) - likelihood - prior) < 1e-8


@pytest.mark.parametrize(
    "setting", [{"slope_variance": 0}, {"df_rate": -1}, {"slope_mean": np.nan}, {"df_shape": "1"}]
)
def test_priors_error_names_invalid_setting(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        Priors(**setting)
