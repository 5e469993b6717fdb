"""`Check.coverage`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, stats
from statsmodels.tsa.arima_process import arma_acf
from statsmodels.tsa.stattools import levinson_durbin_pacf

from qqcover import InputError, check
from qqcover.catalogue.models import MODELS
from qqcover.checks.advice.coverage import estimate_coverage
from qqcover.checks.correlated_errors import ErrorCorrelation, RowLayout
from qqcover.dataset import Design, GroupingFactor

pytestmark = pytest.mark.filterwarnings("error")
METHODS = "usual", "hc3"
FAST_OPTIONS = {"draws": 200}


def compute_naive_coverage(terms, y, mean, variance):
    """Return the first-order coverage of usual and HC3 intervals. None estimates `variance`."""
    weights = np.ones(len(mean)) if variance is None else variance
    influence = np.linalg.solve(terms * weights @ terms.T, terms)
    errors = (y - mean) @ influence.T
    squares = (y - mean - errors @ terms * weights) ** 2
    scale = squares.sum(axis=1, keepdims=True) / (len(mean) - 2) if variance is None else 1
    leverage = weights * (influence * terms).sum(axis=0)
    variances = scale * (influence**2 @ weights), squares / (1 - leverage) ** 2 @ influence.T**2
    return np.column_stack([(errors**2 <= 1.966**2 * v).mean(axis=0) for v in variances]).ravel()


@pytest.mark.parametrize(
    "violation", ["skew", "heavy tails", "heteroscedasticity", "overdispersion"]
)
def test_coverage_estimate_is_unbiased(violation, rng):
    n, reference_count, dataset_count = 200, 5000, 80
    x = rng.normal(size=n) if violation != "skew" else 1.0 * (np.arange(n) < 20)
    terms, mean, size = np.array([np.ones(n), x]), np.exp(1.5 + 0.3 * x), (reference_count, n)
    y = {
        "skew": lambda: mean + rng.lognormal(size=size) - np.exp(0.5),
        "heavy tails": lambda: mean + rng.standard_t(3, size),
        "heteroscedasticity": lambda: mean + np.exp(0.6 * x) * rng.normal(size=size),
        "overdispersion": lambda: 1.0 * rng.poisson(mean * rng.gamma(3, 1 / 3, size)),
    }[violation]()
    is_count = violation == "overdispersion"
    y, mean = (y, mean) if is_count else (y - mean, 0 * mean)
    expected = compute_naive_coverage(terms, y, mean, mean if is_count else None)
    model = MODELS["poisson" if is_count else "gaussian"].load()
    design = check({"x": x, "y": y[0]}, "y ~ x", band="ks").fitted.design
    actual = [
        estimate_coverage(model, design, response, ["a", "b"], 0.95, rng, 100, METHODS)["coverage"]
        for response in y[:dataset_count]
    ]
    error = np.hypot(stats.sem(actual), np.sqrt(expected * (1 - expected) / reference_count))
    assert (np.abs(np.mean(actual, axis=0) - expected) < 0.02 + 2 * error).all()


@pytest.mark.parametrize("family", MODELS)
def test_coverage_is_nominal_under_correct_model(family, rng):
    model, x = MODELS[family].load(), rng.normal(size=150)
    design = Design(
        np.array([[np.ones(150), x]]),
        np.zeros(150),
        np.ones(150),
        np.full(150, 1.0 + 9 * model.has_trials),
    )
    parameters = {
        name: 0.2 if name == "zero_inflation" else 8 for name in model.response_parameters or ()
    }
    eta = (0.7 + 0.3 * x)[None]
    y = (
        eta + rng.normal(size=150)
        if model.response_parameters is None
        else model.draw_responses(rng, design, eta, **parameters)
    )
    table = estimate_coverage(
        model, design, y[0], ["a", "b"], 0.9, rng, 600, [*METHODS, "recommended"]
    )
    # One dataset's variance is known to about 12%, which moves a 90% coverage by 0.02.
    assert (np.abs(table["coverage"] - 0.9) < 3 * np.hypot(0.02, table["mcse"])).all()


def test_coverage_names_mean_and_estimable_terms(frame):
    assert check(frame.skewed, **FAST_OPTIONS).coverage()["term"].unique().tolist() == ["mean"]
    with_singleton = frame.assign(g=["lone"] + ["usual"] * 119)
    table = check(with_singleton, "curved ~ x + g", **FAST_OPTIONS).coverage()
    assert table.columns.tolist() == [
        "term",
        "interval",
        "coverage",
        "mcse",
        "low",
        "high",
        "report",
    ]
    assert "x" in set(table["term"])


def test_advice_errors_name_cause(frame):
    zeros = {"a": [0] * 9, "b": [1, 4, 2, 3, 0, 2, 5]}
    user_result = check(frame.z, simulated=np.random.default_rng(1).normal(size=(300, 120)))
    for result, reason in [
        (check(frame, "z ~ x", coordinates=["x", "w"], **FAST_OPTIONS), "spatial"),
        (check(zeros, family="poisson", **FAST_OPTIONS), "infinite"),
        (check([1, 2, 4, 7.5], **FAST_OPTIONS), "too little"),
        (user_result, "no coefficients"),
    ]:
        with pytest.raises(InputError, match=reason):
            result.coverage()
    with pytest.raises(InputError, match="built-in"):
        user_result.suggest()


def compute_normal_coverage(x, covariance):
    """Return the usual interval's large-sample coverage for the slope of `x`."""
    x = x - x.mean()
    inflation = x @ covariance @ x / (x @ x) / covariance.diagonal().mean()
    return 2 * stats.norm.cdf(1.96 / np.sqrt(inflation)) - 1


@pytest.mark.parametrize("keyword", ["cluster", "time"])
def test_coverage_estimate_is_unbiased_under_dependence(keyword, rng):
    n, dataset_count = 240, 25
    groups = np.arange(n) // 6
    x = rng.normal(size=n) + rng.normal(size=40)[groups] + np.linspace(0, 3, n)
    if keyword == "cluster":
        covariance = np.eye(n) + (groups[:, None] == groups)
        values = GroupingFactor(groups, tuple(map(str, range(40))))
    else:
        covariance, values = linalg.toeplitz(arma_acf([1, -1, 0.3], [1], n)), np.arange(n) / 4
    design = replace(Design.from_terms(np.array([[np.ones(n), x]])), **{keyword: values})
    actual = [
        estimate_coverage(MODELS["gaussian"].load(), design, y, "ab", 0.95, rng, 60, ["usual"])
        for y in rng.multivariate_normal(np.zeros(n), covariance, dataset_count, method="cholesky")
    ]
    slope_coverages = [table["coverage"][1] for table in actual]
    error = np.mean(slope_coverages) - compute_normal_coverage(x, covariance)
    assert abs(error) < 3 * stats.sem(slope_coverages)


def simulate_panel(rng, slope_sd):
    subject, day = np.divmod(np.arange(240), 8)
    effects = rng.normal(size=(2, 30))[:, subject]
    y = effects[0] + slope_sd * effects[1] * (day - 3.5) + rng.normal(size=240)
    labels = [f"s{index}" for index in subject]
    return pd.DataFrame({"subject": labels, "x": day - 3.5, "y": y})


def test_coverage_allows_for_unused_identifier(rng):
    table = check(simulate_panel(rng, 0), "y ~ x", **FAST_OPTIONS).coverage()
    intercept = table.query("term == 'Intercept'").set_index("interval")
    expected = 2 * stats.norm.cdf(1.96 / np.sqrt(4.5)) - 1  # The design effect is 1 + 7 / 2.
    assert intercept.loc["usual", "low"] < expected < intercept.loc["usual", "high"] < 0.85
    assert intercept.query("report").index.tolist() == ["recommended"]


def test_coverage_allows_for_autocorrelation_along_predictor(rng):
    year, covariance = np.arange(150.0), linalg.toeplitz(0.7 ** np.arange(150))
    y = rng.multivariate_normal(np.zeros(150), covariance, method="cholesky")
    result = check({"year": year, "y": y}, "y ~ year", draws=500)
    expected = compute_normal_coverage(year, covariance)
    # The second is a check whose likeliest cause is another, so that its table omits the time.
    for checked, reported in [
        (result, "recommended"),
        (replace(result, unused_dependence={}), "recommended with time='year'"),
    ]:
        slope = checked.coverage().query("term == 'year'").set_index("interval")
        assert slope.loc["usual", "low"] < expected < slope.loc["usual", "high"] < 0.9
        assert slope.query("report").index.tolist() == [reported]


def test_coverage_of_mixed_model_detects_omitted_random_slope(rng):
    result = check(simulate_panel(rng, 0.6), "y ~ x + (1 | subject)", **FAST_OPTIONS)
    slope = result.coverage().query("term == 'x'").set_index("interval")
    # The slope's sum of squares is 42 in each subject, and the residual variance absorbs 1/7 of it.
    expected = 2 * stats.norm.cdf(1.96 * np.sqrt((1 + 6 * 0.36) / (1 + 42 * 0.36))) - 1
    assert slope.loc["satterthwaite", "low"] < expected < slope.loc["satterthwaite", "high"] < 0.85
    assert slope.query("report").index.item() in ("hc3", "bell_mccaffrey", "wild_bootstrap")


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.floats(-0.8, 0.8), min_size=1, max_size=3), st.floats(0, 0.9))
def test_latent_errors_are_stationary_within_clusters(partial_correlations, cluster_fraction):
    draws, clusters = 10_000, GroupingFactor(np.arange(10) // 5, ("a", "b"))
    design = replace(Design.from_sample_size(10), cluster=clusters, time=np.arange(10.0) % 5)
    quantiles = np.tile(stats.norm.ppf(np.arange(0.5, 1000) / 1000), (10, 1)).T
    correlation = ErrorCorrelation(cluster_fraction, 1.0, tuple(partial_correlations))
    y = correlation.simulate(
        RowLayout.from_design(design), quantiles, np.random.default_rng(0), draws
    )
    _, serial = levinson_durbin_pacf(np.pad([1, *partial_correlations], (0, 4))[:5])
    block = cluster_fraction + (1 - cluster_fraction) * linalg.toeplitz(serial)
    np.testing.assert_allclose(np.cov(y.T), linalg.block_diag(block, block), atol=5 / draws**0.5)
