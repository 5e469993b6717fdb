"""Tests of the interaction, random slope, influence and neighbour diagnostics."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from scipy.special import expit

from qqcover import check

ROW_COUNT = 120


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(ROW_COUNT, 3)), columns=["a", "b", "e"])
    table["year"] = np.arange(ROW_COUNT)
    table["g"] = np.repeat(list("xyz"), ROW_COUNT // 3)
    table["site"] = (table.year % 20).astype(str)
    table["slope"] = rng.normal(size=20)[table.year % 20]
    return table.set_axis(table.year + 1000).rename_axis(None)


def get_result(result, aspect):
    return next(item for item in result.test_result.results if item.diagnostic.aspect == aspect)


@pytest.mark.parametrize(
    ("response", "formula", "aspect", "where"),
    [
        ("a + b + 0.7 * a * b + e", "a + b + g", "interaction", {"a", "b"}),
        ("a + 1.5 * a * (g == 'y') + e", "a + b + g", "interaction", {"a", "g"}),
        ("a + slope * a + e", "a + b + site", "interaction", {"a", "site"}),
        ("a + slope * a + e", "a + b + (1 | site)", "random_slopes", {"a | site"}),
        ("2 * sin(year / 2) + e", "year + a", "autocorrelation", {"year"}),
        ("(year - 60) ** 2 / 200 + e", "year", "trend", {"year"}),
    ],
)
def test_check_ranks_true_cause_first(table, response, formula, aspect, where):
    table["y"] = table.eval(response)
    first = check(table, f"y ~ {formula}", draws=199).aspects.iloc[0]
    assert (first.aspect, first.flagged, set(first["where"].split(":"))) == (aspect, True, where)


@pytest.mark.parametrize(
    ("formula", "aspect"),
    [("a * g", "interaction"), ("a * site", "interaction"), ("a + (a | site)", "random_slopes")],
)
def test_check_omits_terms_that_model_has(table, formula, aspect):
    table["y"] = table.eval("slope * a + e")
    assert aspect not in set(check(table, f"y ~ {formula}", draws=99).aspects.aspect)


def test_interaction_p_value_matches_f_test(table):
    table["y"] = table.eval("0.4 * a * (g == 'y') + e")
    full, reduced = (smf.ols(f"y ~ a {operator} g", table).fit() for operator in "*+")
    expected = full.compare_f_test(reduced)[1]
    result = check(table, "y ~ a + g", aspects="interaction", draws=20_000)
    assert result.p_value == pytest.approx(expected, abs=4 * np.sqrt(expected / 20_000))
    assert result.aspects["size"][0] ** 2 == pytest.approx(1 - full.ssr / reduced.ssr, rel=1e-3)


def test_influence_finds_masked_rows(table):
    labels = list(table.index[:6])
    table["y"] = table.a + table.e
    table.loc[labels, "a"] = 8 + table.b[:6] / 10
    table.loc[labels, "y"] = table.e[:6] / 10 - 1
    fit = smf.ols("y ~ a", table).fit()
    assert fit.get_influence().cooks_distance[0].max() < 0.5
    result = check(table, "y ~ a", draws=199)
    assert result.aspects.aspect[0] == "influence"
    effect = get_result(result, "influence").measure_effect()
    assert sorted(map(int, effect.values["labels"])) == labels
    shift = fit.params - smf.ols("y ~ a", table.drop(labels)).fit().params
    assert effect.size == pytest.approx(shift @ np.linalg.solve(fit.cov_params(), shift) / 2)


def test_influence_panel_matches_prediction_errors(table):
    table["y"] = table.a + table.e
    influence = get_result(check(table, "y ~ a + b", draws=99), "influence")
    (panel,) = influence.create_panels()
    fit = smf.ols("y ~ a + b", table.drop(table.index[influence.diagnostic.deleted])).fit()
    rows = table.loc[[int(label.removeprefix("row ")) for label in panel.labels]]
    prediction = fit.get_prediction(rows)
    np.testing.assert_allclose(panel.values, (rows.y - prediction.predicted) / prediction.se_obs)


def test_user_model_is_tested_for_interaction(table):
    table["y"] = table.eval("a * b + e")
    terms = np.c_[np.ones(ROW_COUNT), table.a, table.b]

    def fit(y):
        mean = terms @ np.linalg.lstsq(terms, y)[0]
        return stats.norm(mean, np.std(y - mean))

    result = check(table, "y ~ a + b", fit=fit, draws=99)
    assert result.aspects.aspect[0] == "interaction"


def test_binary_trend_curve_stays_in_range_of_residuals():
    rng = np.random.default_rng(0)
    x = rng.standard_t(3, 400)
    data = {"x": x, "y": rng.binomial(1, expit(2 * x))}
    (panel,) = get_result(
        check(data, "y ~ x", family="binomial", draws=199), "trend"
    ).create_panels()
    assert np.abs([panel.values, panel.lower, panel.upper]).max() < 2
