import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from qqcover.distributions import sampling, solved_quantiles
from qqcover.distributions.builtin import (
    NormalDistribution,
    StudentTDistribution,
    create_negative_binomial,
)
from qqcover.distributions.families import HALF_NORMAL, get_family
from qqcover.numerics.seeds import create_rng
from qqcover.numerics.sorting import quantile, sort_rows
from qqcover.numerics.uniform import LANE_COUNT, draw_exchangeable_uniform, draw_uniform

CONTINUOUS = [
    stats.norm(3, 2),
    stats.t(2.5),
    stats.cauchy(),
    stats.gamma(0.2),
    stats.beta(0.5, 3),
    stats.uniform(),
    stats.dweibull(2),
    stats.triang(0.3),
    stats.pareto(0.5),
]


def test_uniform_lanes_match_numpy_sfc64():
    lanes = draw_uniform(np.random.default_rng(5), (LANE_COUNT, 100))
    seeds = np.random.default_rng(5).bit_generator.random_raw(3 * LANE_COUNT).reshape(3, LANE_COUNT)
    for lane, words in zip(lanes, seeds.T, strict=True):
        bits = np.random.SFC64()
        bits.state = bits.state | {"state": {"state": np.append(words, np.uint64(0))}}
        np.testing.assert_array_equal(lane, np.random.Generator(bits).random(100))


@pytest.mark.parametrize(
    "distribution", CONTINUOUS, ids=lambda distribution: distribution.dist.name
)
def test_inversion_matches_scipys_quantiles_into_the_far_tails(distribution, monkeypatch):
    tails = np.geomspace(1e-12, 0.5, 5000)
    u = np.floor(np.concatenate([tails, 1 - tails]) * 2**53) / 2**53
    monkeypatch.setattr(sampling, "draw_uniform", lambda rng, size: u.reshape(size).copy())
    x = sampling.create_sampler(distribution)(None, (1, len(u)))[0]
    tail = np.minimum(u, 1 - u)
    near = [tail * (1 + 1e-6) + 2e-16, tail * (1 - 1e-6) - 2e-16]
    bounds = np.sort(
        [np.where(u < 0.5, distribution.ppf(p), distribution.isf(p)) for p in near], axis=0
    )
    assert ((bounds[0] - 1e-14 <= x) & (x <= bounds[1] + 1e-14)).all()


@pytest.mark.parametrize(
    "distribution",
    [
        create_negative_binomial(10, 1),
        stats.poisson(1e5),
        stats.binom(7, 0.3, loc=-2),
        stats.zipf(2.5),
    ],
    ids=["negbin", "poisson", "binom", "zipf"],
)
def test_counts_follow_scipys_cdf(distribution):
    x = sampling.create_sampler(distribution)(create_rng("counts"), (20_000, 10)).ravel()
    points = distribution.ppf([0.05, 0.3, 0.6, 0.95])
    expected = distribution.cdf(points)
    actual = (x[:, None] <= points).mean(axis=0)
    assert (np.abs(actual - expected) < 4 * np.sqrt(expected * (1 - expected) / x.size)).all()


@pytest.mark.parametrize("n", [129, 1000])
def test_long_samples_are_drawn_as_uniform_order_statistics(n):
    u = draw_exchangeable_uniform(create_rng("ascending"), (4000, n))
    assert (np.diff(u, prepend=0, append=1) > 0).all()
    for rank in 1, 2, n // 2, n:
        assert stats.kstest(u[:, rank - 1], stats.beta(rank, n + 1 - rank).cdf).pvalue > 1e-4
    assert stats.kstest(u[:, -1] - u[:, 0], stats.beta(n - 1, 2).cdf).pvalue > 1e-4


@pytest.mark.parametrize("n", [3, 40, 128])
def test_short_samples_are_uniform_order_statistics(n):
    u = draw_exchangeable_uniform(create_rng("short"), (4001, n), ordered=True)
    for rank in 1, n // 2 + 1, n:
        assert stats.kstest(u[:, rank - 1], stats.beta(rank, n + 1 - rank).cdf).pvalue > 1e-4
    assert stats.kstest(u[:, -1] - u[:, 0], stats.beta(n - 1, 2).cdf).pvalue > 1e-4
    assert stats.kstest(u[:, 0] * 2**32 % 1, "uniform").pvalue > 1e-4  # the last bits
    assert len(np.unique(u[:, 0])) == len(u)
    drawn = draw_exchangeable_uniform(create_rng("short"), (4001, n))
    correlations = np.corrcoef(np.hstack([drawn[1:], drawn[:-1]]).T) - np.eye(2 * n)
    assert np.abs(correlations).max() < 5.5 / np.sqrt(4000)


@pytest.mark.parametrize("n", [5, 33, 200])
@pytest.mark.parametrize(
    "distribution",
    [
        NormalDistribution(),
        stats.poisson(3, loc=0.3),
        stats.zipf(2),
        stats.vonmises(2),
        stats.pareto(0.01),
    ],
    ids=["normal", "shifted", "zipf", "vonmises", "overflowing"],
)
def test_sorted_sampler_matches_sorted_exchangeable_samples(distribution, n):
    with np.errstate(over="ignore"):
        x = sampling.create_sampler(distribution, exchangeable=True)(create_rng("both"), (300, n))
        actual = sampling.create_sorted_sampler(distribution)(create_rng("both"), (300, n))
    np.testing.assert_array_equal(actual, sort_rows(x))


def test_non_exchangeable_samples_are_not_sorted():
    x = sampling.create_sampler(NormalDistribution())(create_rng("paired"), (2000, 200))
    assert np.abs(x.mean(axis=0)).max() < 4.5 / np.sqrt(2000)


@pytest.mark.parametrize("name", solved_quantiles.FAMILIES)
def test_solved_quantiles_and_moments_match_scipys(name):
    shapes = [5.0, 0.3, 6.0, 2.0][: getattr(stats, name).numargs]
    actual = get_family(name).freeze(*shapes)
    expected = getattr(stats, name)(*shapes)
    p = np.array([1e-5, 0.01, 0.3, 0.9])
    np.testing.assert_allclose(actual.ppf(p), expected.ppf(p), 1e-7)
    np.testing.assert_allclose(actual.isf(p), expected.isf(p), 1e-7)
    np.testing.assert_allclose(actual.stats(), expected.stats(), 1e-6, 1e-9)
    assert actual.support() == expected.support()


def test_negative_binomial_has_the_stated_moments():
    assert create_negative_binomial(10, 2).stats() == pytest.approx((10, 10 + 10**2 / 2))


def test_mixture_follows_the_mixed_cdf():
    parts = [stats.norm(), stats.norm(4), stats.expon()]
    draw = sampling.create_mixture_sampler(
        [sampling.create_sampler(part) for part in parts], [0.5, 0.2, 0.3]
    )
    x = draw(create_rng("mixture"), (5000, 10)).ravel()
    assert (
        stats.kstest(x, lambda v: np.dot([0.5, 0.2, 0.3], [p.cdf(v) for p in parts])).pvalue > 1e-4
    )


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (NormalDistribution(loc=2, scale=3), stats.norm(2, 3)),
        (StudentTDistribution(4.5, loc=1, scale=2), stats.t(4.5, 1, 2)),
        (HALF_NORMAL, stats.halfnorm()),
    ],
)
def test_builtin_distributions_match_scipy(actual, expected):
    p = np.array([1e-9, 0.2, 0.7])
    for name in "ppf", "isf", "cdf", "pdf":
        np.testing.assert_allclose(getattr(actual, name)(p), getattr(expected, name)(p), 1e-6)
    if actual is not HALF_NORMAL:
        np.testing.assert_allclose(actual.logpdf(np.array([-80, 0.3])), expected.logpdf([-80, 0.3]))
    assert (actual.mean(), actual.std()) == pytest.approx((expected.mean(), expected.std()))


@given(st.integers(2, 300), st.integers(1, 150), st.sampled_from("CF"), st.floats(0, 1))
def test_sort_and_quantile_match_numpy(n, datasets, order, p):
    x = np.random.default_rng(n).normal(size=(datasets, n)).round(1)
    ordered = sort_rows(x.copy(order))
    np.testing.assert_array_equal(ordered, np.sort(x))
    np.testing.assert_allclose(quantile(ordered, p), np.quantile(x, p, axis=1), atol=1e-12)


@given(st.integers(129, 300), st.lists(st.booleans(), min_size=1, max_size=20))
def test_sort_rows_handles_partly_sorted_batch(n, in_order):
    x = np.random.default_rng(n).normal(size=(len(in_order), n))
    x[in_order] = np.sort(x[in_order])
    np.testing.assert_array_equal(sort_rows(x.copy("F")), np.sort(x))


@pytest.mark.parametrize("n", [7, 200])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_sort_rows_sets_nan_only_in_nonfinite_dataset(n, bad):
    x = np.ones((3, n))
    x[1, 2] = bad
    assert np.isnan(sort_rows(x)).sum(axis=1).tolist() == [0, n, 0]
