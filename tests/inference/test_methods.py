"""Tests of the built-in analysis methods against SciPy and statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from qqcover.catalogue.methods import METHODS
from qqcover.errors import InputError
from qqcover.inference.methods import bootstrap
from qqcover.inference.methods.data import RESULT_FIELDS, MethodData
from qqcover.inference.methods.student import compute_two_sided_p_value, t_quantile

LEVEL = 0.9
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def run_method(name, data, **options):
    return METHODS[name].load()(data, LEVEL, np.random.default_rng(0), **options)


def draw_skewed(*shape):
    return np.random.default_rng(shape).exponential(size=shape)


def create_grouped_data(y, *sizes):
    group = np.repeat(range(len(sizes)), sizes)
    names = tuple(f"group_{g + 1}" for g in range(1, len(sizes)))
    matrix = np.array([[group >= 0, *(group == g for g in range(1, len(sizes)))]], float)
    return MethodData(y, names[-1], matrix, ("Intercept", *names), (names,))


def create_regression_data(dataset_count, n):
    x = np.random.default_rng(1).normal(size=(dataset_count, 3, n))
    x[:, 0] = 1
    return MethodData(draw_skewed(dataset_count, n) + x[:, 1], "x", x, ("Intercept", "x", "z"))


def assert_agrees(actual, reference_result):
    expected = [*reference_result.confidence_interval(LEVEL), reference_result.pvalue]
    np.testing.assert_allclose(
        [actual[k] for k in RESULT_FIELDS[2:]], expected, rtol=1e-7, atol=1e-7
    )


@given(df=st.floats(1, 1e5))
def test_t_distribution_matches_scipy(df):
    t = np.concatenate([np.linspace(0, 6, 200), [30, 1e3, np.inf, np.nan]])
    np.testing.assert_allclose(
        compute_two_sided_p_value(t, df), 2 * stats.t.sf(t, df), rtol=1e-8, atol=1e-140
    )
    np.testing.assert_allclose(t_quantile(np.array([df]), 0.975), stats.t.ppf(0.975, df), 1e-7)


def test_one_sample_t_matches_scipy():
    y = draw_skewed(50, 7) - 1
    assert_agrees(run_method("t", MethodData(y)), stats.ttest_1samp(y, 0, axis=1))


@pytest.mark.parametrize("name", ["t", "welch"])
@pytest.mark.parametrize(("m", "n"), [(2, 3), (10, 20), (300, 5)])
def test_two_sample_t_matches_scipy(name, m, n):
    y = draw_skewed(50, m + n)
    reference_result = stats.ttest_ind(y[:, m:], y[:, :m], axis=1, equal_var=name == "t")
    assert_agrees(run_method(name, create_grouped_data(y, m, n)), reference_result)


def test_welch_compares_target_with_baseline_group():
    y = draw_skewed(20, 18)
    reference_result = stats.ttest_ind(y[:, 11:], y[:, :5], axis=1, equal_var=False)
    assert_agrees(run_method("welch", create_grouped_data(y, 5, 6, 7)), reference_result)


def test_welch_allows_groups_to_vary_by_dataset():
    y = draw_skewed(40, 8)
    treated = np.random.default_rng(2).random((40, 8)) < 0.5
    data = MethodData(y, "x", np.stack([np.ones_like(y), treated], axis=1), ("Intercept", "x"))
    reference_result = [
        stats.ttest_ind(row[is_treated], row[~is_treated], equal_var=False).pvalue
        if 1 < is_treated.sum() < 7
        else np.nan
        for row, is_treated in zip(y, treated, strict=True)
    ]
    np.testing.assert_allclose(run_method("welch", data)["p_value"], reference_result, 1e-8)


@pytest.mark.parametrize(("name", "covariance"), [("t", "nonrobust"), ("hc3", "HC3")])
def test_least_squares_matches_statsmodels(name, covariance):
    for data, column in (create_regression_data(5, 12), 1), (MethodData(draw_skewed(5, 12)), 0):
        actual = run_method(name, data)
        for j, y in enumerate(data.y):
            x = data.matrix[j].T if column else np.ones(12)
            fit = sm.OLS(y, x).fit(cov_type=covariance, use_t=True)
            reference_result = np.array(
                [fit.params, fit.bse, *fit.conf_int(1 - LEVEL).T, fit.pvalues]
            )
            np.testing.assert_allclose(
                [actual[k][j] for k in RESULT_FIELDS], reference_result[:, column], 1e-8
            )


@pytest.mark.parametrize(("m", "n"), [(1, 4), (3, 3), (8, 30), (9, 9), (200, 150)])
@pytest.mark.parametrize("decimals", [0, 1, 12])
def test_mann_whitney_matches_scipy(m, n, decimals):
    y = draw_skewed(20, m + n).round(decimals)
    y = y[np.ptp(y, axis=1) > 0]
    reference_result = [stats.mannwhitneyu(row[:m], row[m:]).pvalue for row in y]
    np.testing.assert_allclose(
        run_method("mann_whitney", create_grouped_data(y, m, n))["p_value"], reference_result, 1e-10
    )


@pytest.mark.parametrize(
    ("name", "statsmodels_name"),
    [("wald", "normal"), ("wilson", "wilson"), ("clopper_pearson", "beta")],
)
def test_proportion_intervals_match_statsmodels(name, statsmodels_name):
    actual = run_method(name, MethodData(np.tri(13, 12, -1)))
    expected = proportion_confint(np.arange(13), 12, 1 - LEVEL, statsmodels_name)
    np.testing.assert_allclose([actual["low"], actual["high"]], expected, atol=1e-12)
    with pytest.raises(InputError, match="0s and 1s"):
        run_method(name, MethodData(draw_skewed(3, 5)))


def fit_slope(y, x, z):
    return np.linalg.lstsq(np.column_stack([np.ones_like(x), x, z]), y)[0][1]


@pytest.mark.parametrize("kind", ["percentile", "bca"])
@pytest.mark.parametrize("case", ["mean", "counts", "median", "variance", "groups", "slope"])
def test_bootstrap_matches_scipy_on_same_resamples(kind, case):
    draws = 199
    y = draw_skewed(3, 14)
    data, statistic, samples = {
        "mean": (MethodData(y), np.mean, [y]),
        "counts": (MethodData(y.round()), np.mean, [y.round()]),
        "median": (MethodData(y, "median"), np.median, [np.sort(y)]),
        "variance": (MethodData(y, "variance"), lambda x: x.var(ddof=1), [y]),
        "groups": (
            create_grouped_data(y, 5, 9),
            lambda a, b: b.mean() - a.mean(),
            [y[:, :5], y[:, 5:]],
        ),
        "slope": (fit := create_regression_data(3, 14), fit_slope, [fit.y, *fit.terms.values()]),
    }[case]
    actual = run_method(f"bootstrap_{kind}", data, draws=draws)
    for j in range(3):
        reference_result = stats.bootstrap(
            [sample[j] for sample in samples],
            statistic,
            n_resamples=draws,
            paired=case == "slope",
            confidence_level=LEVEL,
            method=kind,
            rng=np.random.default_rng(0),
        )
        expected = [reference_result.standard_error, *reference_result.confidence_interval]
        np.testing.assert_allclose([actual[k][j] for k in ("se", "low", "high")], expected, 1e-8)


def test_bootstrap_is_invariant_to_block_size(monkeypatch):
    expected = run_method("bootstrap_bca", data := MethodData(draw_skewed(2, 30)))
    monkeypatch.setattr(bootstrap, "MAX_COUNT_MATRIX_SIZE", 3000)
    for key, values in run_method("bootstrap_bca", data).items():
        np.testing.assert_allclose(values, expected[key], 1e-12)


@pytest.mark.parametrize("name", METHODS)
def test_method_failure_affects_only_its_dataset(name):
    y = np.tile([0.0, 1, 1, 0, 1, 0, 0, 0, 1, 0], (3, 1))
    y[1, 2] = np.nan
    original = y.copy()
    results = run_method(
        name, create_grouped_data(y, 5, 5) if name in ("welch", "mann_whitney") else MethodData(y)
    )
    assert set(results) <= set(RESULT_FIELDS)
    assert np.isnan(list(results.values())).any(axis=0).tolist() == [False, True, False]
    np.testing.assert_array_equal(y, original)
