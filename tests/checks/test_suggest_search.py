"""The remedies of `Check.suggest` for each kind of misspecification, and their order."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

import qqcover
from qqcover import InputError, check
from qqcover.checks.advice.aic import ComparedFit, compute_aic
from qqcover.checks.advice.formula_edits import add_random_slope, list_groupings, replace_factor
from qqcover.checks.advice.score_tests import rank_added_terms
from qqcover.cli import app
from qqcover.data.inputs import create_dataset

ROW_COUNT = 150


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    x, z, error = rng.normal(size=(3, ROW_COUNT))
    site = np.arange(ROW_COUNT) % 15
    site_effect, site_slope = rng.normal(size=(2, 15))[:, site]
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "dose": np.exp(1.5 * z),
            "site": [f"s{index}" for index in site],
            "error": error,
            "site_effect": site_effect,
            "site_slope": site_slope,
        }
    )


def get_best_remedy(data, formula, **keywords):
    """Return the first row of `suggest`, after verifying that its call repeats its check."""
    row = check(data, formula, draws=200, **keywords).suggest().iloc[0]
    assert eval(row["call"], {"qqcover": qqcover, "data": data}).p_value == row["p_value"]
    return row


@pytest.mark.parametrize(
    ("truth", "formula", "expected"),
    [
        ("x + z + x * z + error", "y ~ x + z", "the interaction x:z"),
        ("3 * sin(3 * x) + error", "y ~ x", "a spline in x"),
        ("2 * z + error", "y ~ dose", "the log of dose"),
        ("30 + x + exp(0.6 * x) * error", "y ~ x + z", "the dispersion ~ x"),
        ("x**2 + exp(0.6 * z) * error", "y ~ x + z", "in x.*, with the dispersion ~ z"),
        ("9 + site_effect + site_slope * x + error", "y ~ x + (1 | site)", "a random slope for x"),
    ],
)
def test_first_remedy_models_true_cause(frame, truth, formula, expected):
    data = frame[["x", "z", "dose", "site"]].assign(y=frame.eval(truth))
    assert re.search(expected, get_best_remedy(data, formula)["remedy"])


def test_remedy_for_clusters_keeps_keyword_and_mentions_robust_intervals(frame):
    data = frame[["x", "site"]].assign(y=frame.eval("x + site_effect + error"))
    row = get_best_remedy(data, "y ~ x", cluster="site")
    assert row["changes"] == {"formula": "y ~ x + (1 | site)"}
    assert "cluster='site'" in row["call"]
    assert "cluster-robust" in row["note"]


@pytest.mark.parametrize("keywords", [{"time": "year"}, {}])
def test_remedy_for_autocorrelation_is_ar1(frame, keywords):
    errors = signal.lfilter([1], [1, -0.7], frame.error)
    data = frame[["x"]].assign(y=frame.x + errors, year=1850 + frame.index)
    row = get_best_remedy(data, "y ~ x", **keywords)
    assert row["changes"] | keywords == {"correlation": "ar1", "time": "year"}


def test_curve_through_leverage_points_follows_their_exclusion(frame):
    data = frame[["x"]].assign(y=frame.x + frame.error / 2)
    data.loc[:3] = [[7.0, -3.1], [7.1, -2.7], [7.2, -3.3], [7.3, -2.9]]
    assert get_best_remedy(data, "y ~ x")["changes"] == {"exclude_rows": [0, 1, 2, 3]}


def test_remedy_for_pile_is_censoring(frame):
    data = frame[["x"]].assign(y=np.maximum(frame.x + frame.error, -0.5))
    row = get_best_remedy(data, "y ~ x")
    assert row["changes"] == {"censoring_limits": (-0.5, None)}
    assert np.isnan(row["aic"])


def test_exclusion_names_rows_by_label_in_python_and_in_command(frame, tmp_path):
    data = frame[["x"]].assign(y=frame.x + frame.error).set_axis(frame.index + 100)
    data.loc[107, "y"] = 40
    assert get_best_remedy(data, "y ~ x")["changes"] == {"exclude_rows": [107]}

    data.to_csv(path := tmp_path / "data.csv", index=False)
    arguments = ["check", str(path), "--formula", "y ~ x", "--draws", "200", "--suggest", "--json"]
    row = json.loads(CliRunner().invoke(app, arguments).stdout)["suggest"][0]
    rerun = json.loads(CliRunner().invoke(app, [*shlex.split(row["command"])[1:], "--json"]).stdout)
    assert (rerun["dropped_rows"], rerun["p_value"]) == ([9], row["p_value"])


def test_exclude_rows_matches_fit_without_them(frame):
    result = check(frame, "error ~ x", exclude_rows=[3, 8], band="ks")
    expected = smf.ols("error ~ x", frame.drop(index=[3, 8])).fit().params
    assert result.coefficients == pytest.approx(expected.to_dict())
    assert result.dropped_rows == [3, 8]
    with pytest.raises(InputError, match="0 rows have '999'"):
        check(frame, "error ~ x", exclude_rows=999)


def test_converted_reml_aic_is_close_to_maximum_likelihood(frame):
    data = frame.assign(y=frame.eval("site_effect + site_slope * x + error"))
    fitted = check(data, "y ~ x + (1 + x | site)", band="ks").fitted
    expected = smf.mixedlm("y ~ x", data, groups="site", re_formula="~ x").fit(reml=False).aic
    # REML's variance ratios are not the maximum, by an amount of order 1 / group_count.
    assert 0 <= compute_aic(ComparedFit(fitted, data.y.to_numpy()), 0) - expected < 2 / 15


def test_score_test_matches_auxiliary_regression(frame):
    data = frame.assign(y=frame.eval("x + z + error"))
    fitted = check(data, "y ~ x", band="ks").fitted
    data["residual"] = smf.ols("y ~ x", data).fit().resid
    expected = ROW_COUNT * smf.ols("residual ~ x + z", data).fit().rsquared - 2
    blocks = [("z", data[["z"]].to_numpy().T), ("collinear", 2 * data[["x"]].to_numpy().T)]
    assert rank_added_terms(fitted, blocks) == {"z": pytest.approx(expected)}


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sampled_from(["a", "`my a`", "a.b"]), st.sampled_from(["{} + b", "b*{}", "b + {}:b"]))
def test_replace_factor_equals_transforming_its_column(name, template):
    a, b, y = np.random.default_rng(0).uniform(1, 2, (3, 12))
    formula, column = f"y ~ {template.format(name)}", name.strip("`")
    edited = replace_factor(formula, name, f"log({name})")
    actual = create_dataset({column: a, "b": b, "y": y}, edited)
    expected = create_dataset({column: np.log(a), "b": b, "y": y}, formula)
    np.testing.assert_allclose(actual.design.terms, expected.design.terms)


def test_formula_edits_leave_other_terms_unchanged():
    formula = "y ~ x + offset(log(x)) + (1 | g) + (x || h)"
    assert list_groupings(formula) == ["g", "h"]
    assert add_random_slope(formula, "z", "h") == "y ~ x + offset(log(x)) + (1 | g) + (x + z || h)"
    assert replace_factor(formula, "x", "log(x)") == formula.replace("~ x", "~ log(x)")
    assert replace_factor("y ~ .", "x", "log(x)") == "y ~ . - x + log(x)"
