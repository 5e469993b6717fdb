import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qqcover

CALIBRATED = {"calibrated": {"method": "calibrated"}}
SINGLE_THRESHOLD = {"counts": [1]}


@pytest.mark.parametrize(
    ("distribution", "level"),
    [
        ({"family": "normal"}, 0.95),
        ({"family": "normal"}, 0.7),
        ({"family": "expon"}, 0.95),
        ({"family": "cauchy"}, 0.95),
        ({"family": "t", "df": 3}, 0.99),
        ({"family": "normal", "loc": 3, "scale": 2}, 0.95),
    ],
    ids=str,
)
def test_calibrated_band_type_i_error_matches_alpha(run, distribution, level):
    study = run(
        n=[4, 5, 30], replicates=1e5, reference=distribution, level=level,
        distributions={"null": distribution}, bands=CALIBRATED, thresholds=SINGLE_THRESHOLD,
    )  # fmt: skip
    assert set(study.rates.kind) == {"false_positive"}
    assert ((study.rates.rate - (1 - level)).abs() < 4 * study.rates.mcse).all()


def test_check_type_i_error_matches_alpha():
    rng = np.random.default_rng(0)
    trials = 2000
    flagged = np.mean([qqcover.check(rng.normal(size=15)).outside > 0 for _ in range(trials)])
    assert abs(flagged - 0.05) < 4 * naive.binomial_standard_error(0.05, trials)


@given(st.sampled_from([4, 9, 40]), st.sampled_from([0.5, 0.9, 0.95, 0.999]), st.integers(0, 999))
def test_rejection_matches_band_exceedance(n, level, seed):
    x = np.random.default_rng(seed).standard_t(3, n)
    result = qqcover.check(x, level=level)
    assert (result.p_value <= 1 - level) == (result.outside > 0) != result.consistent
    limits = result.points[["lower", "upper"]].to_numpy()
    assert np.isfinite(limits).all()
    assert (np.diff(limits, axis=0) >= 0).all()


def test_rejection_changes_where_alpha_equals_p_value():
    x = np.random.default_rng(1).gamma(4, size=30)
    p = qqcover.check(x, draws=5000).p_value
    assert qqcover.check(x, draws=5000, level=1 - p - 1e-9).outside
    assert not qqcover.check(x, draws=5000, level=1 - p + 1e-9).outside


def test_calibrated_band_power_is_near_shapiro_wilk(run, reference):
    config = reference.parents[1] / "configs" / "bands.yaml"
    distributions = qqcover.study.config.document.read_document(config).data["distributions"]
    distributions["short"] = {"family": "beta", "a": 2, "b": 2}
    bands = CALIBRATED | {"shapiro_wilk": {"method": "shapiro_wilk"}}
    rates = run(
        n=[10, 20, 40, 100],
        replicates=1e4,
        distributions=distributions,
        bands=bands,
        thresholds=SINGLE_THRESHOLD,
    ).rates
    power = rates.query("kind == 'true_positive'").pivot_table("rate", "scenario", "band")
    assert (power.calibrated > 0.7 * power.shapiro_wilk).all()
    mean_power = power.drop("short").mean()
    assert mean_power.calibrated > 0.98 * mean_power.shapiro_wilk


@pytest.mark.parametrize(
    ("model", "distribution", "n"),
    [
        ("gaussian", {"family": "normal"}, 12),
        ("poisson", {"response": "poisson"}, 20),
        ("negative_binomial", {"response": "negative_binomial", "theta": 2}, 30),
        ("binomial", {"response": "binomial"}, 40),
        ("gamma", {"response": "gamma", "shape": 3}, 20),
    ],
)
def test_regression_type_i_error_matches_alpha(run, model, distribution, n):
    rate = run(
        n=n, replicates=1000, design={"covariates": {"x": "normal"}}, thresholds=SINGLE_THRESHOLD,
        coefficients={"Intercept": -0.3, "x": 0.4}, distributions={"right": distribution},
        models={"fit": model}, bands={"band": {"method": "calibrated", "draws": 99}},
    ).rates.iloc[0]  # fmt: skip
    assert rate.kind == "false_positive"
    assert abs(rate.rate - 0.05) < 3.5 * naive.binomial_standard_error(0.05, 1000)


def test_p_value_equal_to_alpha_is_rejected():
    """In floats, 1 - 0.9 is less than 0.1."""
    result = qqcover.check(np.arange(1.0, 21) ** 9, level=0.9, draws=9, resolution=0)
    assert (result.p_value, result.consistent, result.outside > 0) == (0.1, False, True)
