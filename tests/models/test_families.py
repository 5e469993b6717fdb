"""Random draws and quantile residuals compared with SciPy's distributions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

from qqcover.models.glm.discrete import DiscreteFamily
from qqcover.models.glm.families.beta import BetaFamily
from qqcover.models.glm.families.beta_binomial import BetaBinomialFamily
from qqcover.models.glm.families.binomial import BinomialFamily
from qqcover.models.glm.families.gamma import GammaFamily
from qqcover.models.glm.families.negative_binomial import NegativeBinomialFamily
from qqcover.models.glm.families.poisson import PoissonFamily
from qqcover.models.glm.families.zero_inflated import (
    ZeroInflatedNegativeBinomialFamily,
    ZeroInflatedPoissonFamily,
)
from qqcover.models.links import log, logit
from qqcover.numerics.normal import normal_quantile
from qqcover.numerics.stirling import gamma_remainder

ONE = np.ones(1)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # The models suppress these.


def create_poisson(mean):
    return PoissonFamily(mean * ONE, ONE, ONE, log), stats.poisson(mean)


def create_negative_binomial(mean, theta):
    distribution = NegativeBinomialFamily(mean * ONE, ONE, ONE, log, theta * ONE)
    return distribution, stats.nbinom(theta, theta / (theta + mean))


def create_binomial(trials, probability):
    return BinomialFamily(probability * ONE, trials * ONE, ONE, logit), stats.binom(
        trials, probability
    )


def create_gamma(shape, weight):
    size = shape * weight
    return GammaFamily(3 * ONE, ONE, weight * ONE, log, shape), stats.gamma(size, scale=3 / size)


def create_beta(mean, precision):
    distribution = BetaFamily(mean * ONE, ONE, ONE, logit, precision * ONE)
    return distribution, stats.beta(mean * precision, (1 - mean) * precision)


def create_beta_binomial(trials, mean, precision):
    distribution = BetaBinomialFamily(mean * ONE, trials * ONE, ONE, logit, precision * ONE)
    return distribution, stats.betabinom(trials, mean * precision, (1 - mean) * precision)


def compute_randomized_scores(distribution, y, fractions):
    return distribution.compute_quantile_residuals(y, lambda: fractions)


def compute_expected_scores(log_masses, fraction=0.3):
    """Return quantile residuals at `fraction` from the `log_masses` of y = 0, 1, 2, ..."""
    below = np.r_[-np.inf, np.logaddexp.accumulate(log_masses)[:-1]]
    above = np.r_[np.logaddexp.accumulate(log_masses[::-1])[-2::-1], -np.inf]
    lower = np.logaddexp(below, log_masses + np.log(fraction))
    upper = np.logaddexp(above, log_masses + np.log(1 - fraction))
    return np.where(lower < upper, special.ndtri_exp(lower), -special.ndtri_exp(upper))


COUNTS = [
    *map(create_poisson, [0.01, 2, 40, 250, 900]),
    *(create_negative_binomial(*p) for p in [(2, 0.05), (5, 2), (300, 300), (1000, 5), (5, 1e6)]),
    *(
        create_binomial(*p)
        for p in [(1, 0.3), (10, 0.999), (90, 1 - 1e-6), (600, 0.5), (10_000, 0.997)]
    ),
]
LARGE_COUNTS = [
    create_poisson(1e6),
    create_poisson(1e12),
    create_negative_binomial(1e9, 3),
    create_binomial(10**9, 0.2),
]
GAMMAS = [create_gamma(0.1, 1), create_gamma(2, 4), create_gamma(300, 1), create_gamma(1e5, 1)]
BETAS = [
    create_beta(0.3, 0.9),
    create_beta(0.5, 20),
    create_beta(0.001, 4000),
    create_beta(0.3, 900),
    create_beta(0.9, 1e7),
]
BETA_BINOMIALS = [
    create_beta_binomial(*p)
    for p in [
        (2, 0.5, 0.1),
        (20, 0.2, 5),
        (300, 0.95, 2),
        (400, 0.3, 1e5),
        (5000, 0.4, 3),
        (5000, 0.5, 400),
        (6000, 0.6, 3000),
        (20_000, 0.01, 50),
    ]
]


@pytest.mark.parametrize(("distribution", "reference"), COUNTS)
def test_quantile_residuals_match_summed_log_masses(distribution, reference):
    support_upper = reference.support()[1]
    y = np.arange(min(reference.mean() + 100 * reference.std() + 400, support_upper) + 1)
    expected = compute_expected_scores(reference.logpmf(y))
    error = np.abs(compute_randomized_scores(distribution, y, np.full(len(y), 0.3)) - expected)
    # The reference's upper tail is truncated.
    is_reliable = (y < 0.7 * len(y)) | (y[-1] == support_upper)
    assert error[is_reliable & (np.abs(expected) < 34)].max() < 1e-5
    assert error[is_reliable].max() < 0.005


@pytest.mark.parametrize(("distribution", "reference"), LARGE_COUNTS)
def test_quantile_residuals_of_large_counts_match_scipy(distribution, reference):
    y = np.round(reference.mean() + reference.std() * np.array([-1.5, -0.01, 0, 0.004, 1, 4]))
    expected = special.ndtri(0.7 * reference.cdf(y - 1) + 0.3 * reference.cdf(y))
    assert_allclose(
        compute_randomized_scores(distribution, y, np.full(6, 0.3)), expected, atol=1e-5
    )


@pytest.mark.parametrize(("distribution", "reference"), GAMMAS)
def test_gamma_quantile_residuals_invert_scipy_quantiles(distribution, reference):
    z = np.array([0, 0.001, 0.1, 1, 4.1, 9])
    tail = special.ndtr(-z)
    assert_allclose(
        distribution.compute_quantile_residuals(reference.isf(tail), None), z, atol=1e-5
    )
    assert_allclose(
        distribution.compute_quantile_residuals(reference.ppf(tail), None), -z, atol=1e-5
    )


def test_exponential_quantile_residual_is_accurate_in_extreme_tail():
    y = np.array([1e3, 1e6, 1e30])
    assert_allclose(
        GammaFamily(ONE, ONE, ONE, log).compute_quantile_residuals(y, None),
        -special.ndtri_exp(-y),
        1e-4,
    )


@pytest.mark.parametrize(
    ("distribution", "reference"), COUNTS + LARGE_COUNTS + GAMMAS + BETAS + BETA_BINOMIALS[:2]
)
def test_draws_follow_reference_distribution(distribution, reference):
    rng = np.random.default_rng(1)
    y = distribution.draw_responses(rng, (200, 100)).ravel()
    below = reference.cdf(y - isinstance(distribution, DiscreteFamily))
    uniform = below + rng.random(len(y)) * (reference.cdf(y) - below)
    assert stats.kstest(uniform, "uniform").pvalue > 1e-4


@pytest.mark.parametrize(
    ("distribution", "reference"),
    [create_poisson(7), create_negative_binomial(5, 0.3), create_binomial(9, 0.9)],
)
def test_inversion_matches_scipy(distribution, reference):
    uniform = np.r_[np.random.default_rng(2).random(1000), 3e-9, 1 - 1e-7]
    assert_allclose(distribution.create_mass_recurrence().ppf(uniform), reference.ppf(uniform))


@given(st.floats(-8, 12), st.floats(-3, 8))
def test_quantile_residuals_are_finite_and_increasing(log_mean, log_theta):
    y = np.unique(np.r_[np.arange(300), np.round(np.logspace(2, 15, 60))])
    for distribution, _ in (
        create_poisson(10**log_mean),
        create_negative_binomial(10**log_mean, 10**log_theta),
    ):
        scores = compute_randomized_scores(distribution, y, np.full(len(y), 0.5))
        assert np.isfinite(scores).all()
        assert (np.diff(scores) > -0.005).all()


def test_gamma_remainder_matches_scipy():
    x = np.logspace(-4, 2, 50)
    expected = [
        special.gammaln(x) - x * np.log(x) + x,
        special.digamma(x) - np.log(x),
        special.polygamma(1, x) - 1 / x,
    ]
    assert_allclose(gamma_remainder(x), expected, rtol=1e-10, atol=1e-12)


def test_normal_quantile_matches_scipy():
    tail = np.r_[0, np.logspace(-300, -8, 50), np.logspace(-8, np.log10(0.5), 5000)]
    p = np.r_[tail, 1 - tail, np.nan, -1, 2]
    assert_allclose(normal_quantile(p), special.ndtri(p), rtol=0, atol=1e-11)


@pytest.mark.parametrize(("distribution", "reference"), BETAS)
def test_beta_matches_scipy(distribution, reference):
    z = np.array([-9, -4.1, -1, -0.001, 0, 0.1, 1, 4.1])
    y = reference.ppf(special.ndtr(z))
    assert_allclose(distribution.compute_quantile_residuals(y, None), z, atol=1e-5)
    assert_allclose(distribution.log_density(y), reference.logpdf(y), atol=1e-6)
    assert_allclose(distribution.variance, reference.var())


@pytest.mark.parametrize(("distribution", "reference"), BETA_BINOMIALS)
def test_beta_binomial_matches_summed_log_masses(distribution, reference):
    y = np.arange(distribution.trials[0] + 1)
    assert_allclose(distribution.log_density(y), reference.logpmf(y), atol=1e-8)
    assert_allclose(distribution.variance, reference.var())
    expected = compute_expected_scores(reference.logpmf(y))
    error = np.abs(compute_randomized_scores(distribution, y, np.full(len(y), 0.3)) - expected)
    assert error[np.abs(expected) < 5].max() < 1e-4
    assert error.max() < 0.05


@pytest.mark.parametrize("inflation", [0, 0.01, 0.7])
@pytest.mark.parametrize(("mean", "theta"), [(0.2, None), (6, None), (900, None), (4, 1.5)])
def test_zero_inflated_families_match_summed_masses(mean, theta, inflation):
    arguments = mean * ONE, ONE, ONE, log, inflation * ONE
    if theta:
        distribution = ZeroInflatedNegativeBinomialFamily(*arguments, theta * ONE)
        _, reference = create_negative_binomial(mean, theta)
    else:
        distribution = ZeroInflatedPoissonFamily(*arguments)
        (_, reference) = create_poisson(mean)
    y = np.arange(2 * mean + 200, dtype=float) // 1
    log_masses = np.log1p(-inflation) + reference.logpmf(y)
    log_masses[0] = np.logaddexp(log_masses[0], np.log(inflation))
    assert_allclose(distribution.log_density(y), log_masses, atol=1e-9)
    expected = compute_expected_scores(log_masses)
    probabilities = np.exp(log_masses)
    scores = compute_randomized_scores(distribution, y, np.full(len(y), 0.3))
    assert_allclose(scores[abs(expected) < 9], expected[abs(expected) < 9], atol=1e-5)
    for standardized in distribution.compute_scores(y), distribution.compute_pearson_residuals(y):
        assert_allclose(
            [probabilities @ standardized, probabilities @ standardized**2], [0, 1], atol=1e-8
        )
    simulated = distribution.draw_responses(np.random.default_rng(1), (100, 100)).ravel()
    uniform = special.ndtr(
        compute_randomized_scores(distribution, simulated, np.random.default_rng(2).random(10_000))
    )
    assert stats.kstest(uniform, "uniform").pvalue > 1e-4
