import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qqcover.envelope.lines.robust_scale import compute_qn, compute_sn

# n: (Sn, Qn) of sin(1.7 i) sqrt(i), i = 1, ..., n, by R's robustbase 0.99-7.
ROBUSTBASE = {
    2: (1.19894403033, 1.19911326205),
    3: (2.74208991956, 2.7390414657),
    4: (1.53551309653, 1.53705765071),
    5: (1.28452283129, 1.49322058308),
    6: (1.6023572303, 1.83353150448),
    7: (1.92824390948, 1.5193339417),
    8: (2.57314834678, 2.00643212708),
    9: (1.82504131669, 1.54528807252),
    10: (2.56034661371, 2.15681046079),
    11: (1.87277740871, 2.44616992518),
    12: (2.56034661371, 2.27409039414),
    13: (1.84745059177, 2.49039477563),
    14: (2.29193983024, 2.35848451272),
    15: (2.43823386195, 2.58011453665),
    40: (3.80105467961, 3.61802958568),
    101: (5.73573473762, 5.489349153),
    1000: (17.136288059, 16.6725285069),
    5001: (38.2199150136, 37.2020746683),
}


def create_sorted_batch(values):
    return np.asfortranarray(np.sort(np.atleast_2d(values).astype(float)))


def compute_naive_sn(x):
    n = len(x)
    high_medians = np.sort(np.abs(x[:, None] - x))[:, n // 2]
    return np.sort(high_medians)[(n + 1) // 2 - 1]


def compute_naive_qn(x):
    h = len(x) // 2 + 1
    return np.sort((x - x[:, None])[np.triu_indices(len(x), 1)])[h * (h - 1) // 2 - 1]


def assert_matches_naive(x):
    ramp = create_sorted_batch(np.arange(x.shape[1]))
    for estimate, naive in ((compute_sn, compute_naive_sn), (compute_qn, compute_naive_qn)):
        constant = estimate(ramp)[0] / naive(ramp[0])
        expected = [constant * naive(row) for row in x]
        np.testing.assert_allclose(estimate(x), expected, rtol=1e-14, atol=1e-320)


@pytest.mark.parametrize("n", ROBUSTBASE)
def test_scale_matches_robustbase(n):
    i = np.arange(1, n + 1)
    x = create_sorted_batch(np.sin(1.7 * i) * np.sqrt(i))
    assert compute_sn(x)[0] == pytest.approx(ROBUSTBASE[n][0], rel=1e-10)
    # robustbase rounds Qn's differences to single precision.
    assert compute_qn(x)[0] == pytest.approx(ROBUSTBASE[n][1], rel=1e-7)


def test_sn_matches_reference_samples(r_samples):
    for sample in r_samples.values():
        assert compute_sn(create_sorted_batch(sample["values"]))[0] == pytest.approx(
            sample["ell"]["sn"], rel=1e-10
        )


@pytest.mark.parametrize("n", [*range(2, 14), 40, 101])
def test_scale_matches_definition_on_continuous_tied_and_extreme_data(n):
    rng = np.random.default_rng(n)
    size = (51, n)
    z = rng.normal(size=size)
    rows = [z, z.round(1), rng.poisson(0.7, size), np.exp(100 * z), z + 1e9 * (z > 0), 0 * z + 3]
    assert_matches_naive(create_sorted_batch(rng.permutation(np.concatenate(rows))))


@given(st.lists(st.floats(-1e300, 1e300) | st.integers(-2, 2), min_size=2, max_size=30))
def test_scale_matches_definition_on_any_values(values):
    assert_matches_naive(create_sorted_batch(values))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("estimate", [compute_sn, compute_qn])
def test_scale_batch_matches_rows_and_propagates_nan(estimate):
    x = create_sorted_batch(np.random.default_rng(1).normal(size=(21, 17)))
    x[[0, 9, 20]] = np.nan
    x[4, -1] = np.inf
    scale = estimate(x)
    assert np.flatnonzero(np.isnan(scale)).tolist() == [0, 4, 9, 20]
    np.testing.assert_array_equal(scale, [estimate(create_sorted_batch(row))[0] for row in x])


@pytest.mark.parametrize("estimate", [compute_sn, compute_qn])
def test_scale_is_consistent_for_normal_sd(estimate):
    n = 200_000
    x = create_sorted_batch(np.random.default_rng(2).normal(5, 3, n))
    se = 3 / np.sqrt(2 * n * 0.58)  # Sn's efficiency, the lower of the two
    assert estimate(x)[0] == pytest.approx(3, abs=4 * se)
