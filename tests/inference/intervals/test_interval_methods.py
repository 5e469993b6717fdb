"""Interval methods against R, statsmodels and naive loops, and on degenerate data."""

from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import fractional_matrix_power

from qqcover.catalogue.intervals import INTERVAL_METHODS
from qqcover.dataset import Dataset, Design, GroupingFactor, RandomTerm
from qqcover.errors import InputError
from qqcover.inference.intervals import serial
from qqcover.inference.intervals.batch import BatchInference
from qqcover.inference.intervals.working_model import WorkingModel
from qqcover.models.glm.families.binomial import binomial
from qqcover.models.glm.families.poisson import poisson
from qqcover.models.least_squares import least_squares
from qqcover.models.mixed import add_random_effects

REFERENCE = Path(__file__).parents[2] / "reference" / "intervals"
DATA = pd.read_csv(REFERENCE / "data.csv")
EXPECTED = pd.read_csv(REFERENCE / "expected.csv")
ONES = np.ones(len(DATA))
TERMS = np.array([ONES, DATA.x, DATA.z, DATA.f == "b", DATA.f == "c"], float)
MIXED = add_random_effects(least_squares)


def create_factor(values):
    labels, codes = np.unique(values, return_inverse=True)
    return GroupingFactor(codes, tuple(map(str, labels)))


def create_random_term(name, values, *slopes):
    names = ("Intercept", "x")[: 1 + len(slopes)]
    columns = np.array([[np.ones(len(values)), *slopes]])
    return RandomTerm(name, *create_factor(values), names, columns)


def create_dataset(y=DATA.y, terms=TERMS, **fields):
    design = replace(Design.from_terms(np.array(terms, float)[None]), **fields)
    return Dataset(design, np.array(y, float, ndmin=2))


def infer(method, dataset, model=least_squares, **options):
    rng = np.random.default_rng(0)
    return BatchInference.from_fit(method, model, dataset, model.fit(dataset), rng, **options)


CLUSTER = create_factor(DATA.g)
INTERCEPTS = create_random_term("g", DATA.g)
SLOPES = create_random_term("g", DATA.g, DATA.x)
ITEMS = create_random_term("item", DATA["item"])
CASES = {
    "usual": ("usual", create_dataset()),
    "hc3": ("hc3", create_dataset()),
    "weighted_hc3": ("hc3", create_dataset(weights=DATA.w.to_numpy())),
    "poisson_hc3": ("hc3", create_dataset(DATA["count"]), poisson),
    "cr3": ("hc3", create_dataset(cluster=CLUSTER)),
    "cr1": ("wild_bootstrap", create_dataset(cluster=CLUSTER)),
    "hc2": ("bell_mccaffrey", create_dataset()),
    "cr2": ("bell_mccaffrey", create_dataset(cluster=CLUSTER)),
    "intercept": ("satterthwaite", create_dataset(random_terms=(INTERCEPTS,)), MIXED),
    "slope": ("satterthwaite", create_dataset(random_terms=(SLOPES,)), MIXED),
    "crossed": ("satterthwaite", create_dataset(random_terms=(INTERCEPTS, ITEMS)), MIXED),
}


@pytest.mark.parametrize("case", CASES)
def test_standard_errors_df_and_f_tests_match_r(case):
    expected = EXPECTED[EXPECTED.case == case]
    inference = infer(*CASES[case])
    actual = inference.compute_intervals(0.95)
    tolerance = 2e-3 if CASES[case][0] == "satterthwaite" else 1e-6
    assert_allclose(actual.se[0], expected.se, tolerance)
    assert_allclose(actual.df[0], expected.df, tolerance)
    if expected.f.notna().all():
        test = inference.test_terms([[3, 4]])
        assert_allclose(test.statistic[0, 0], expected.f, tolerance)
        assert_allclose(test.denominator_df[0, 0], expected.f_df, tolerance)


@pytest.mark.parametrize(("method", "covariance"), [("usual", "nonrobust"), ("hc3", "HC3")])
def test_limits_and_p_values_match_statsmodels(method, covariance):
    expected = sm.OLS(DATA.y.to_numpy(), TERMS.T).fit(cov_type=covariance, use_t=True)
    inference = infer(method, create_dataset())
    actual = inference.compute_intervals(0.9)
    assert_allclose(np.vstack([actual.low, actual.high]).T, expected.conf_int(0.1))
    assert_allclose(actual.p_value[0], expected.pvalues)
    assert_allclose(inference.test_terms([[3, 4]]).p_value, expected.f_test(np.eye(5)[3:]).pvalue)


def compute_naive_wild_p_value(columns, values):
    """Refit every sign pattern of the clusters, with the coefficients `columns` at `values`."""
    x, codes = TERMS.T, CLUSTER.codes
    y = DATA.y.to_numpy() - x[:, columns] @ values
    restricted = np.delete(x, columns, axis=1)
    mean = restricted @ np.linalg.lstsq(restricted, y)[0]
    influence = np.linalg.pinv(x)
    statistics = []
    for signs in product([1, -1], repeat=9):
        response = mean + np.array(signs)[codes] * (y - mean)
        estimate = influence @ response
        scores = (influence[columns] * (response - x @ estimate)) @ np.eye(9)[codes]
        statistics.append(estimate[columns] @ np.linalg.solve(scores @ scores.T, estimate[columns]))
    return (np.sum(np.array(statistics[1:-1]) > statistics[0]) + 1) / 512


def test_wild_bootstrap_matches_refitting_every_sign_pattern():
    inference = infer("wild_bootstrap", create_dataset(cluster=CLUSTER))
    actual = inference.compute_intervals(0.9)
    assert actual.p_value[0, 1] == compute_naive_wild_p_value([1], [0])
    assert inference.test_terms([[3, 4]]).p_value == compute_naive_wild_p_value([3, 4], [0, 0])
    for limit, outward in (actual.low[0, 1], -1e-4), (actual.high[0, 1], 1e-4):
        assert compute_naive_wild_p_value([1], [limit + outward]) <= 0.1
        assert compute_naive_wild_p_value([1], [limit - outward]) > 0.1


def test_wild_bootstrap_with_webb_weights_has_same_interval_and_joint_test():
    inference = infer("wild_bootstrap", create_dataset(cluster=create_factor(DATA.g % 4)))
    expected = inference.test_terms([[j] for j in range(5)]).p_value
    assert_allclose(inference.compute_intervals(0.9).p_value, expected)


def test_parametric_bootstrap_approaches_exact_t_and_f():
    dataset = create_dataset(DATA.y[:20], TERMS[:, :20])
    actual, expected = infer("parametric_bootstrap", dataset, draws=19999), infer("usual", dataset)
    limits = actual.compute_intervals(0.95)
    exact = expected.compute_intervals(0.95)
    assert_allclose(limits.high - limits.low, exact.high - exact.low, 0.03)  # 4 standard errors
    assert_allclose(limits.p_value, exact.p_value, atol=0.014)
    assert_allclose(*(x.test_terms([[3, 4]]).p_value for x in (actual, expected)), atol=0.014)


def test_mixed_model_sandwich_matches_dense_whitening():
    dataset = create_dataset(random_terms=(SLOPES,))
    fit = MIXED.fit(dataset)
    scale, intercept_sd, slope_sd, correlation = (x[0] for x in fit.parameters.values())
    z = TERMS[:2].T * [intercept_sd, slope_sd]
    covariance = z @ [[1, correlation], [correlation, 1]] @ z.T
    covariance *= CLUSTER.codes[:, None] == CLUSTER.codes
    whitening = fractional_matrix_power(covariance + np.diag(scale**2 * ONES), -0.5).real
    whitened = create_dataset(whitening @ DATA.y, TERMS @ whitening, cluster=CLUSTER)
    assert_allclose(
        infer("bell_mccaffrey", dataset, MIXED).compute_intervals(0.95),
        infer("bell_mccaffrey", whitened).compute_intervals(0.95),
        1e-5,
    )


@pytest.mark.parametrize("has_repeats", [False, True])
def test_serial_grid_matches_dense_restricted_likelihood(has_repeats):
    time = np.cumsum(np.random.default_rng(0).integers(0 if has_repeats else 1, 4, len(DATA))) * 2.0
    dataset = create_dataset(time=time)
    fit = least_squares.fit(dataset)
    working = WorkingModel.from_fit(least_squares, dataset, fit)
    gaps = np.diff(time)
    log_weights, scales, covariances = serial._evaluate_grid(working, np.arange(len(DATA)), gaps)
    prior = serial.REPEATED_NOISE_PRIOR if has_repeats else serial.NOISE_PRIOR
    grid = list(product(prior, serial.CORRELATIONS))
    lags = np.abs(time[:, None] - time) / np.median(gaps[gaps > 0])
    differences = []
    for index in 30, 50, 190:
        noise, rho = grid[index]
        v = (1 - noise) * rho**lags + noise * np.diag(ONES)
        gls = sm.GLS(working.residuals[0], TERMS.T, v).fit()
        influence = np.linalg.pinv(TERMS.T)
        assert_allclose(scales[0, index], gls.scale)
        assert_allclose(covariances[0, index], influence @ v @ influence.T, atol=1e-12)
        criterion = np.linalg.slogdet(v)[1] - np.linalg.slogdet(gls.normalized_cov_params)[1]
        expected = np.log(prior[noise] * (1 - rho**2)) - criterion / 2
        differences.append(log_weights[0, index] - expected + gls.df_resid / 2 * np.log(gls.ssr))
    assert np.ptp(differences) < 1e-8


DESIGN_FIELDS = [
    {},
    {"cluster": CLUSTER},
    {"time": np.arange(len(DATA)) * 1.0},
    {"coordinates": DATA[["x", "w"]].to_numpy().T},
    {"random_terms": (INTERCEPTS,)},
]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from(DESIGN_FIELDS), st.integers(0, 999), st.integers(-6, 6))
def test_recommended_ignores_units_row_order_and_batch(fields, seed, exponent):
    model = MIXED if "random_terms" in fields else least_squares
    rng = np.random.default_rng(seed)
    y = rng.exponential(size=(3, len(DATA))) + rng.normal(size=(3, 9))[:, CLUSTER.codes]
    expected = infer(None, create_dataset(y, **fields), model)
    units = np.array([1, 1, 1, 10.0**exponent, 1])
    changed = create_dataset(7 * y[1], TERMS * units[:, None], **fields)
    actual = infer(None, changed.select_rows(rng.permutation(len(DATA))), model)
    assert_allclose(
        actual.compute_intervals(0.95).low[0] * units / 7,
        expected.compute_intervals(0.95).low[1],
        atol=1e-3,
    )
    assert_allclose(
        actual.test_terms([[3, 4]]).p_value[0], expected.test_terms([[3, 4]]).p_value[1], atol=5e-3
    )


@pytest.mark.parametrize("method", INTERVAL_METHODS)
def test_interval_excludes_zero_exactly_when_test_rejects(method):
    y = np.random.default_rng(0).exponential(size=(8, len(DATA))) + 0.15 * TERMS[1]
    y[0] = np.nan
    inference = infer(method, create_dataset(y))
    actual = inference.compute_intervals(0.8)
    assert np.isnan(np.array(actual)[:, 0]).all()
    assert np.array_equal((actual.low > 0) | (actual.high < 0), actual.p_value <= 0.2)
    assert_allclose(inference.test_terms([[1]]).p_value[:, 0], actual.p_value[:, 1])


@pytest.mark.parametrize("method", [name for name in INTERVAL_METHODS if name != "satterthwaite"])
@pytest.mark.parametrize("model", [poisson, binomial])
def test_separated_coefficient_has_unbounded_interval(method, model):
    y = (DATA["count"] > 2) * (DATA.f != "c")
    inference = infer(method, create_dataset(y), model)
    actual = inference.compute_intervals(0.95)
    assert np.isfinite(actual.low[0]).tolist() == [True, True, True, True, False]
    assert np.isnan(inference.test_terms([[1], [3, 4]]).p_value[0]).tolist() == [False, True]


@pytest.mark.parametrize("method", ["recommended", "hc3", "bell_mccaffrey", "wild_bootstrap"])
def test_one_treated_cluster_has_unbounded_interval(method):
    dataset = create_dataset(terms=[ONES, DATA.g == 9], cluster=CLUSTER)
    inference = infer(method, dataset)
    assert np.isinf(inference.compute_intervals(0.95).high[0]).tolist() == [False, True]
    assert np.isnan(inference.test_terms([[1]]).p_value).all()


def test_cluster_fixed_effects_leave_slope_bounded():
    dataset = create_dataset(terms=[DATA.x, *np.eye(9)[CLUSTER.codes].T], cluster=CLUSTER)
    assert np.isfinite(infer(None, dataset).compute_intervals(0.95).se[0]).nonzero() == ([0],)


def test_zero_variance_keeps_between_group_df():
    y = DATA.y - 0.9 * DATA.groupby("g").y.transform("mean")
    dataset = create_dataset(y, TERMS[[0, 2]], random_terms=(INTERCEPTS,))
    assert MIXED.fit(dataset).parameters["sd(Intercept | g)"] == 0
    actual, usual = (infer(x, dataset, MIXED).compute_intervals(0.95) for x in (None, "usual"))
    assert actual.df.tolist() == [[7, 7]]
    assert (actual.high >= usual.high - 1e-12).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((None, create_dataset(cluster=create_factor(ONES))), "needs at least 2"),
        ((None, create_dataset(time=(DATA.g > 4).to_numpy(float))), "2 distinct values"),
        (("hc3", create_dataset(random_terms=(INTERCEPTS, ITEMS)), MIXED), "crossed"),
        (("satterthwaite", create_dataset(DATA["count"]), poisson), "linear mixed models"),
        (("hc4", create_dataset()), "Did you mean 'hc3'"),
    ],
)
def test_inapplicable_method_raises_input_error(arguments, message):
    with pytest.raises(InputError, match=message):
        infer(*arguments)
