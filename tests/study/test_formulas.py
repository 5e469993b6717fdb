"""Models, built-in methods and checks that a study applies through a formula."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import qqcover

REGRESSION = {
    "n": 24,
    "design": {"covariates": {"x": "normal"}, "groups": 2},
    "coefficients": {"Intercept": 1, "x": 2, "group_2": 3},
    "bands": {},
}
MIXED = {
    "n": 60,
    "design": {"groups": 2, "random": {"s": {"groups": 6, "crossed": True, "slopes": "group_2"}}},
    "distributions": {
        "d": {"family": "normal", "scale": 2, "random_effects": {"s": {"sd": 3, "slope_sd": 1.5}}}
    },
    "bands": {},
}


def generate_trial(rng, n):
    frame = pd.DataFrame({"arm": np.resize(["control", "drug"], n), "w": rng.uniform(1, 3, n)})
    frame["time"] = 0.5 * (frame.arm == "drug") + rng.normal(size=n)
    frame.loc[rng.random(n) < 0.2, "time"] = np.nan
    return frame, {"arm[T.drug]": 0.5}


@pytest.mark.parametrize("formula", ["y ~ x * group", "I(y^3) ~ scale(x)", "y ~ group"])
def test_formula_estimates_match_statsmodels(run, formula):
    study = run(
        **REGRESSION,
        replicates=5,
        models={"model": {"formula": formula}},
        methods={"robust": {"method": "hc3", "formula": formula}},
    )
    replay = qqcover.replay(study, "normal", 24, 3)
    patsy_formula = formula.replace("^", "**").replace("scale(x)", "I((x - x.mean()) / x.std())")
    expected = smf.ols(patsy_formula, replay.data).fit()
    for label, errors in ("model", expected.bse), ("robust", expected.HC3_se):
        actual = replay.estimates[replay.estimates.model == label]
        np.testing.assert_allclose(sorted(actual.estimate), sorted(expected.params))
        np.testing.assert_allclose(sorted(actual.se), sorted(errors))


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ x * group + I(x^2)", [1, 2, 3, 0.5, 0]),
        ("y ~ 0 + group + I(2 * x)", [1, 4, 1]),
        ("y ~ x + group + offset(x)", [1, 1, 3]),
        ("y ~ x", [np.nan, 2]),
        ("y ~ exp(x) + group_2", [np.nan, np.nan, 3]),
        ("I(y^3) ~ x", [np.nan, np.nan]),
    ],
)
def test_formula_terms_have_truth_only_where_generating_model_fixes_it(run, formula, expected):
    distributions = {"d": {"family": "normal", "omitted": {"x^2": 0.5}}}
    models = {"m": {"formula": formula}}
    study = run(**REGRESSION, replicates=2, distributions=distributions, models=models)
    np.testing.assert_allclose(study.estimates.truth, expected)


def test_variance_components_have_truth_only_in_model_that_includes_them(run):
    models = {
        "default": "gaussian",
        "maximal": {"formula": "y ~ group + (group | s)"},
        "intercepts": {"formula": "y ~ group + (1 | s)"},
    }
    estimates = run(**MIXED, replicates=300, models=models).estimates.set_index(["model", "term"])
    for label, slope in ("default", "group_2"), ("maximal", "group[T.2]"):
        assert estimates.truth[label].to_dict() == {
            "Intercept": 0,
            slope: 0,
            "sd(Intercept | s)": 3,
            f"sd({slope} | s)": 1.5,
            f"cor(Intercept, {slope} | s)": 0,
            "scale": 2,
        }
    np.testing.assert_allclose(estimates["mean"]["default"], estimates["mean"]["maximal"])
    assert estimates.truth["intercepts"].isna().tolist() == [False, False, True, True]
    scale = estimates.loc["maximal", "scale"]
    assert abs(scale.bias) < 4 * scale.bias_mcse
    type_i_errors = estimates.rejection[:, "group[T.2]"]
    assert type_i_errors["intercepts"] > type_i_errors["maximal"]


def test_formula_band_and_check_classify_positives_by_fitted_model(run):
    models = {"full": {"formula": "y ~ x + group"}, "reduced": {"formula": "y ~ x"}}
    bands = {
        "full": {"method": "shapiro_wilk", "model": "full"},
        "reduced": {"method": "calibrated", "model": "reduced", "draws": 39},
        "check": {"method": "check", "formula": "y ~ x + group", "draws": 39},
    }
    rates = run(**REGRESSION | {"bands": bands}, replicates=10, models=models).rates.query("p == 1")
    assert rates.kind.tolist() == ["false_positive", "true_positive", "false_positive"]
    assert not rates.failures.any()


def test_formula_bootstrap_estimates_difference_between_groups(run):
    methods = {"m": {"method": "bootstrap_percentile", "formula": "y ~ group", "draws": 99}}
    study = run(**REGRESSION, replicates=3, methods=methods)
    replay = qqcover.replay(study, "normal", 24, 2)
    means = replay.data.groupby("group").y.mean()
    assert replay.estimates[["term", "truth"]].to_numpy().tolist() == [["group[T.2]", 3]]
    assert replay.estimates.estimate[0] == pytest.approx(means["2"] - means["1"])


def test_formula_analyses_generator_tables_with_missing_values(run):
    formula = "time ~ arm"
    study = run(
        n=30,
        replicates=6,
        distributions={"d": {"generator": generate_trial}},
        models={"weighted": {"formula": formula, "weights": "w"}},
        methods={"welch": {"method": "welch", "formula": formula}},
        bands={"c": {"method": "check", "formula": formula, "draws": 99}},
    )
    replay = qqcover.replay(study, "d", 30, 4)
    actual = replay.estimates.set_index(["term", "model"]).loc["arm[T.drug]"]
    data = replay.data.dropna()
    assert actual.truth.tolist() == [0.5, 0.5]
    assert actual.se["weighted"] == pytest.approx(
        smf.wls(formula, data, weights=data.w).fit().bse.iloc[1]
    )
    samples = [group.time for _, group in data.groupby("arm")]
    assert actual.p_value["welch"] == pytest.approx(stats.ttest_ind(*samples, equal_var=False)[1])
    expected = qqcover.check(replay.data, formula, **replay.check_options["c"])
    np.testing.assert_allclose(replay.drawings["c"].upper, expected.points.upper)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"models": {"m": {"formula": "y ~ z"}}}, "'z'"),
        ({"models": {"m": {"weights": "x"}}}, "needs a `formula`"),
        ({"methods": {"m": {"method": "welch", "formula": "y ~ x + group"}}}, "one factor"),
        ({"methods": {"m": {"method": "t", "formula": "y ~ x", "target": "group_2"}}}, "group_2"),
    ],
)
def test_invalid_formula_raises_input_error(run, config, message):
    with pytest.raises(qqcover.InputError, match=message):
        run(**REGRESSION | config)
