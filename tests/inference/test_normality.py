import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats import diagnostic

from qqcover.errors import InputError
from qqcover.inference.normality_tests.correlation import run_shapiro_francia, run_shapiro_wilk
from qqcover.inference.normality_tests.distance import (
    run_anderson_darling,
    run_cramer_von_mises,
    run_lilliefors,
)
from qqcover.inference.normality_tests.moments import run_dagostino, run_jarque_bera

P_VALUES = {
    run_shapiro_wilk: lambda row: stats.shapiro(row).pvalue,
    run_anderson_darling: lambda row: diagnostic.normal_ad(row)[1],
    run_lilliefors: lambda row: diagnostic.lilliefors(row)[1],
}
MOMENT_P_VALUES = {
    run_jarque_bera: lambda row: stats.jarque_bera(row).pvalue,
    run_dagostino: lambda row: stats.normaltest(row).pvalue,
}
CALIBRATED = [*P_VALUES, run_shapiro_francia, run_cramer_von_mises]
parametrize_all_tests = pytest.mark.parametrize("test", [*CALIBRATED, *MOMENT_P_VALUES])


def create_sorted_batch(values):
    return np.asfortranarray(np.sort(np.atleast_2d(values)))


@pytest.mark.parametrize(
    ("test", "n"),
    [(run_shapiro_wilk, 3), (run_shapiro_wilk, 4), (run_lilliefors, 4)]
    + [(test, n) for test in P_VALUES for n in (5, 6, 11, 12, 40, 400)]
    + [(run_shapiro_wilk, 5000), (run_anderson_darling, 5000), (run_lilliefors, 1600)],
)
def test_rejection_threshold_matches_reference_p_value(test, n):
    x = create_sorted_batch(np.random.default_rng(n).normal(size=(30, n)))
    p_values = np.array([P_VALUES[test](row) for row in x])
    is_in_range = (p_values > 0.002) & (p_values < 0.98)
    assert is_in_range.sum() > 20
    for row, p in zip(x[is_in_range], p_values[is_in_range], strict=True):
        # SciPy's normal scores have seven digits, which moves p by up to 1e-4 at n = 5000.
        margin = 1e-4 if test is run_shapiro_wilk else 1e-7
        assert [test(create_sorted_batch(row), p + step)[0] for step in (-margin, margin)] == [0, 1]


@pytest.mark.parametrize("test", MOMENT_P_VALUES)
@pytest.mark.parametrize("n", [8, 20, 400])
@pytest.mark.filterwarnings("ignore:.*kurtosistest")
def test_moment_test_threshold_matches_scipy_p_value(test, n):
    for row in create_sorted_batch(np.random.default_rng(n).normal(size=(20, n))):
        p = MOMENT_P_VALUES[test](row)
        assert [test(create_sorted_batch(row), p + step)[0] for step in (-1e-9, 1e-9)] == [0, 1]


@pytest.mark.parametrize(
    ("test", "statistic"), [(run_cramer_von_mises, "cvm"), (run_shapiro_francia, "filliben")]
)
def test_rejection_threshold_matches_simulated_p_value(test, statistic):
    # approximation bounds the published formulas' error in p.
    draws = 10_000
    approximation = 0.02
    for seed, row in enumerate(
        create_sorted_batch(np.random.default_rng(1).gamma(9, size=(8, 30)))
    ):
        fit = stats.goodness_of_fit(
            stats.norm, row, statistic=statistic, n_mc_samples=draws, rng=seed
        )
        margin = approximation + 4 * np.sqrt(fit.pvalue * (1 - fit.pvalue) / draws)
        below, above = np.clip([fit.pvalue - margin, fit.pvalue + margin], 1e-9, 1 - 1e-9)
        assert [
            test(create_sorted_batch(row), below)[0],
            test(create_sorted_batch(row), above)[0],
        ] == [0, 1]


@pytest.mark.parametrize("test", CALIBRATED)
@pytest.mark.parametrize("n", [10, 33, 560])
def test_type_i_error_matches_alpha(test, n):
    draws = 10_000
    x = create_sorted_batch(np.random.default_rng(n).normal(size=(draws, n)))
    assert test(x, 0.05).mean() == pytest.approx(0.05, abs=4 * np.sqrt(0.05 * 0.95 / draws))


@parametrize_all_tests
@pytest.mark.parametrize("n", [16, 24, 4899])
def test_normality_test_rejects_maximal_outlier(test, n):
    spike = np.eye(1, n)
    assert test(create_sorted_batch(np.concatenate([spike, -spike])), 0.01).tolist() == [1, 1]


@parametrize_all_tests
@given(shift=st.floats(-1e4, 1e4), exponent=st.integers(-250, 250))
def test_normality_test_is_location_and_scale_invariant(test, shift, exponent):
    x = create_sorted_batch(np.random.default_rng(1).gamma(3, size=(30, 25)))
    np.testing.assert_array_equal(test((x + shift) * 10.0**exponent, 0.1), test(x, 0.1))


@parametrize_all_tests
@pytest.mark.filterwarnings("error")
def test_normality_test_batch_matches_rows_and_degenerate_rows_give_nan(test):
    x = create_sorted_batch(np.random.default_rng(1).gamma(2, size=(21, 17)))
    x[0], x[9], x[20, -1] = np.nan, 0.1, np.inf
    rejections = test(x, 0.2)
    assert np.flatnonzero(np.isnan(rejections)).tolist() == [0, 9, 20]
    np.testing.assert_array_equal(rejections, [test(create_sorted_batch(row), 0.2)[0] for row in x])


@pytest.mark.parametrize(
    ("test", "n", "alpha", "reason"),
    [
        (run_shapiro_wilk, 2, 0.05, "at least 3"),
        (run_shapiro_wilk, 5001, 0.05, "up to n = 5000"),
        (run_shapiro_wilk, 10, 0, "between 0 and 1"),
        (run_anderson_darling, 4, 0.05, "at least 5"),
        (run_lilliefors, 3, 0.05, "at least 4"),
        (run_lilliefors, 10, 1e-4, "0.001 to 0.99"),
    ],
)
def test_normality_test_raises_for_unsupported_arguments(test, n, alpha, reason):
    with pytest.raises(InputError, match=reason):
        test(create_sorted_batch(np.arange(float(n))), alpha)
