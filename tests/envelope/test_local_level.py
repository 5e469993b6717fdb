from fractions import Fraction
from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from qqcover.envelope import local_level as module
from qqcover.envelope.local_level import (
    compute_beta_limits,
    compute_local_level,
    compute_min_tail_probability,
)
from qqcover.errors import InputError


def create_sorted_batch(values):
    return np.asfortranarray(np.sort(np.atleast_2d(values)))


def compute_steck_probability(n, local):
    """Return the crossing probability from Steck's determinant, in exact arithmetic."""
    i = np.arange(1, n + 1)
    lower = [Fraction(limit) for limit in special.betaincinv(i, n + 1 - i, local / 2)]
    upper = [1 - limit for limit in reversed(lower)]
    inside = [Fraction(1)]
    for m in range(1, n + 1):
        gaps = [max(upper[k] - lower[m - 1], 0) for k in range(m)]
        inside.append(-sum(comb(m, k) * (-gaps[k]) ** (m - k) * inside[k] for k in range(m)))
    return float(1 - inside[n])


def compute_naive_min_tail(u):
    i = np.arange(1, u.shape[1] + 1)
    return 2 * np.minimum(special.betainc(i, i[::-1], u), special.betaincc(i, i[::-1], u)).min(1)


def test_local_level_matches_qqconf(reference):
    # qqconf stops its search within a relative 1e-8 of alpha.
    table = np.loadtxt(reference / "ell_local_levels.csv", delimiter=",", skiprows=1)
    for n, alpha, expected in table:
        assert compute_local_level(int(n), alpha) == pytest.approx(expected, rel=2e-8)


def test_beta_limits_match_qqconf(r_samples):
    for sample in r_samples.values():
        n = len(sample["values"])
        ell = sample["ell"]
        limits = ell["median"] + ell["sn"] * special.ndtri(
            compute_beta_limits(n, compute_local_level(n, 0.05))
        )
        np.testing.assert_allclose(
            limits, [ell["lower"], ell["upper"]], atol=1e-8 * ell["sn"], rtol=0
        )


@pytest.mark.parametrize("n", [1, 2, 3, 8, 25])
@pytest.mark.parametrize("alpha", [1e-15, 1e-9, 0.003, 0.37, 0.999])
def test_local_level_matches_steck_determinant(n, alpha):
    assert compute_steck_probability(n, compute_local_level(n, alpha)) == pytest.approx(
        alpha, rel=1e-8, abs=0
    )


def test_local_level_type_i_error_matches_alpha():
    n = 3000
    draws = 3000
    alpha = 0.3
    u = create_sorted_batch(np.random.default_rng(1).random((draws, n)))
    rate = np.mean(compute_min_tail_probability(u) < compute_local_level(n, alpha))
    assert rate == pytest.approx(alpha, abs=4 * np.sqrt(alpha * (1 - alpha) / draws))


def test_local_level_extrapolation_matches_exact_probability():
    n = 3 * module.MAX_EXACT_N
    assert module._compute_crossing_probability(n, compute_local_level(n, 0.05)) == pytest.approx(
        0.05, rel=1e-5
    )


@given(st.integers(2, 300), st.floats(1e-12, 0.999))
def test_local_level_lies_between_bonferroni_and_alpha(n, alpha):
    assert alpha / n * (1 - 1e-8) < compute_local_level(n, alpha) < alpha


@pytest.mark.parametrize("alpha", [0, 1, -0.1, 1e-30, np.nan])
def test_local_level_rejects_invalid_alpha(alpha):
    with pytest.raises(InputError, match="alpha"):
        compute_local_level(10, alpha)


@pytest.mark.parametrize("n", [1, 2, 128, 129, 1000, 1_000_000])
@pytest.mark.parametrize("local", [1e-8, 0.05])
def test_beta_limits_match_scipy(n, local):
    ends = np.geomspace(1, n, 60).astype(int)
    i = np.concatenate([ends, n + 1 - ends])
    lower, upper = compute_beta_limits(n, local)
    np.testing.assert_allclose(lower[i - 1], special.betaincinv(i, n + 1 - i, local / 2), 1e-10)
    np.testing.assert_allclose(upper[i - 1], special.betainccinv(i, n + 1 - i, local / 2), 1e-10)


@pytest.mark.parametrize("n", [1, 2, 3, 10, 41, 1000, 20_000])
@pytest.mark.parametrize("power", [1, 1.3, 8])
def test_min_tail_matches_scipy_at_every_rank(n, power):
    u = create_sorted_batch(np.random.default_rng(n).random((max(1, 10_000 // n), n)) ** power)
    np.testing.assert_allclose(
        compute_min_tail_probability(u), compute_naive_min_tail(u), rtol=1e-9, atol=1e-290
    )


@given(st.lists(st.floats(0, 1), min_size=1, max_size=20))
def test_min_tail_matches_scipy_on_any_probabilities(values):
    u = create_sorted_batch(values)
    np.testing.assert_allclose(
        compute_min_tail_probability(u), compute_naive_min_tail(u), rtol=1e-9, atol=1e-290
    )


@pytest.mark.filterwarnings("error")
def test_min_tail_batch_matches_rows_and_propagates_nan():
    u = create_sorted_batch(np.random.default_rng(1).random((21, 17)))
    u[[0, 9]] = np.nan
    tail = compute_min_tail_probability(u)
    assert np.flatnonzero(np.isnan(tail)).tolist() == [0, 9]
    np.testing.assert_array_equal(
        tail, [compute_min_tail_probability(create_sorted_batch(row))[0] for row in u]
    )
