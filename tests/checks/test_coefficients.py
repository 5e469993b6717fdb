"""`Check.compute_intervals`, `Check.test_terms`, their flags and the printed table."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.anova import anova_lm

from qqcover import InputError, check

PATH = Path(__file__).parents[1] / "reference" / "intervals" / "data.csv"
DATA = pd.read_csv(PATH).assign(half=lambda data: np.where(data["item"] > 3, "late", "early"))


def test_usual_tests_match_type_ii_anova_for_formula_and_statsmodels_fit():
    fit = smf.ols("y ~ f * half + x", DATA).fit()
    expected = anova_lm(fit, typ=2).drop("Residual")
    for result in check(DATA, "y ~ f * half + x", draws=99), check(fit, draws=99):
        actual = result.test_terms("usual").set_index("term").loc[expected.index]
        assert_allclose(actual[["df", "statistic", "p_value"]], expected[["df", "F", "PR(>F)"]])


@pytest.mark.parametrize("formula", ["y ~ f * x", "y ~ f * x + (1 | g)"])
def test_recommended_tests_ignore_reference_level_and_origin(formula):
    recoded = DATA.assign(f=DATA.f.replace("a", "z"), x=DATA.x + 50)
    actual, expected = (
        check(data, formula, draws=99, cluster=False).test_terms() for data in (recoded, DATA)
    )
    assert actual.term.tolist() == ["f", "x", "f:x"]
    assert_allclose(actual.p_value, expected.p_value, 0.01)


def test_samples_get_t_interval_and_one_way_anova():
    actual = check(DATA.y, draws=99, level=0.9).compute_intervals("usual")
    assert actual.term.tolist() == ["mean"]
    assert_allclose(
        actual.loc[0, ["low", "high"]].tolist(),
        stats.t.interval(0.9, 83, DATA.y.mean(), DATA.y.sem()),
    )
    samples = {name: group.y for name, group in DATA.groupby("f")}
    tests = check(samples, draws=99).test_terms("usual")
    assert tests.term.tolist() == ["group"]
    assert_allclose(tests.p_value, stats.f_oneway(*samples.values()).pvalue)


def test_level_with_one_row_keeps_its_coefficient():
    data = DATA.assign(f=["single", *DATA.f[1:]])
    actual = check(data, "y ~ f", draws=99).compute_intervals().set_index("term")
    assert_allclose(actual.se["f[T.single]"], smf.ols("y ~ f", data).fit().bse["f[T.single]"])


@pytest.mark.parametrize(
    ("formula", "family", "method"),
    [
        ("y ~ x + f", "gaussian", "adjusted_hc2"),
        ("y ~ x + f", "student_t", "adjusted_hc2"),
        ("count ~ x + f", "zero_inflated_negative_binomial", "adjusted_hc2"),
        ("w ~ x + f", "gamma", "adjusted_hc2"),
        ("I(y > 0) ~ x + f", "binomial", "usual"),
        ("y ~ x + f + (1 | g) + (1 | item)", "gaussian", "satterthwaite"),
        ("count ~ x + f + (1 | g)", "poisson", "between_within"),
    ],
)
def test_answer_shows_table_of_recommended_method(formula, family, method):
    result = check(DATA, formula, family=family, draws=99, cluster=False)
    table = result.compute_intervals()
    assert table.set_index("term").estimate.to_dict() == pytest.approx(result.coefficients)
    assert ((table.low < table.estimate) & (table.estimate < table.high)).all()
    assert result.test_terms().p_value.between(0, 1).all()
    assert result.to_dict()["intervals"][1]["high"] == table.high[1]
    for text in str(result), result._repr_html_():
        assert f"by the method {method}" in text
        assert f"{table.high[1]:.4g}" in text


def test_separation_prints_unbounded_interval():
    result = check(
        DATA.assign(y=DATA["count"] * (DATA.f != "c")), "y ~ f", family="poisson", draws=99
    )
    assert "cannot bound a coefficient" in str(result)
    assert result.to_dict()["intervals"][2]["low"] is None


def test_notebook_table_escapes_terms():
    result = check(DATA.assign(f=DATA.f.replace("b", "b<script>")), "y ~ f", draws=99)
    assert "<script>" not in result._repr_html_()


def test_flags_print_tables_and_json(command):
    arguments = ["check", str(PATH), "--formula", "y ~ x + f", "--draws", "99"]
    output = json.loads(command(*arguments, "--intervals", "hc3", "--tests", "--json").stdout)
    result = check(DATA, "y ~ x + f", draws=99)
    assert_allclose([row["se"] for row in output["intervals"]], result.compute_intervals("hc3").se)
    assert_allclose([row["p_value"] for row in output["tests"]], result.test_terms().p_value)
    text = command(*arguments, "--tests", "usual", "--intervals").stdout
    assert text.count("confidence intervals by") == 1
    assert "(type II), by the method usual" in text


def test_unknown_method_raises_input_error():
    with pytest.raises(InputError, match="Did you mean 'wild_bootstrap'"):
        check(DATA, "y ~ x", draws=99).compute_intervals("wild_boot")


def test_default_table_allows_for_unused_id_unless_declared_independent():
    rng = np.random.default_rng(0)
    ids = np.arange(400) // 10
    x, y = rng.normal(size=(2, 40))[:, ids] + rng.normal(size=(2, 400))
    data = pd.DataFrame({"firm": ids, "x": x, "y": y})
    unnamed, named, independent = (
        check(data, "y ~ x", draws=99, cluster=cluster).compute_intervals()
        for cluster in (None, "firm", False)
    )
    pd.testing.assert_frame_equal(unnamed, named)
    assert (named.se > 1.3 * independent.se).all()
