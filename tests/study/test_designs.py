"""Test that a study simulates the design in its config, and scores only identified estimands."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import qqcover
from qqcover.study.config.document import read_document
from qqcover.study.config.inputs import Inputs
from qqcover.study.config.plan import make_plan

SLOPE = {"n": 40, "design": {"covariates": {"x": "normal"}}, "coefficients": {"x": 0.5}}


def draw_dataset(run, n, design):
    study = run(n=n, replicates=1, design=design, methods={"t": "t"})
    return qqcover.replay(study, "normal", n, 0).data


@pytest.mark.parametrize(("n", "subject_count"), [(240, 24), (250, 25)])
def test_random_slope_requires_within_group_variation(run, n, subject_count):
    subject = {"groups": subject_count, "slopes": ["group_2"]}
    with pytest.raises(qqcover.InputError, match="group_2 is constant within every group"):
        draw_dataset(run, n, {"groups": 2, "random": {"subject": subject}})
    data = draw_dataset(run, n, {"groups": 2, "random": {"subject": subject | {"crossed": True}}})
    assert (data.groupby("subject").group_2.mean() == 0.5).all()


def test_random_slope_rejects_cluster_level_user_covariate(run):
    def draw_by_cluster(rng, size):
        return rng.normal(size=(size[0], size[1] // 4)).repeat(4, axis=1)

    design = {"covariates": {"x": draw_by_cluster}, "random": {"g": {"rows": 4, "slopes": "x"}}}
    with pytest.raises(qqcover.InputError, match="x is constant within every group of g"):
        draw_dataset(run, 40, design)


@given(st.integers(2, 9), st.integers(10, 30), st.integers(200, 300), st.floats(1, 3))
def test_consecutive_factors_are_nested(school_count, class_count, n, imbalance):
    random = {
        "class": {"groups": class_count},
        "school": {"groups": school_count, "imbalance": imbalance},
    }
    config = {"n": n, "design": {"groups": 2, "random": random}, "distributions": {"d": "normal"}}
    design = make_plan(read_document(config), Inputs(None)).cells[0].source.design
    rows = pd.DataFrame({grouping.name: grouping.codes for grouping in design.random})
    rows["arm"] = np.repeat([0, 1], design.group_sizes)
    assert rows.nunique().tolist() == [class_count, school_count, 2]
    assert (rows.groupby("class").school.nunique() == 1).all()
    assert (rows.groupby("school").arm.nunique() == 1).all()


def test_crossed_factors_must_not_be_confounded(run):
    random = {"subject": {"groups": 12, "crossed": True}, "item": {"groups": 6, "crossed": True}}
    with pytest.raises(qqcover.InputError, match="only 12 of their 72 combinations"):
        draw_dataset(run, 72, {"random": random})


@pytest.mark.parametrize("labels", [list("abcdef"), [308, 309, 310, 330, 331, 332]])
@pytest.mark.parametrize("entry", [{}, {"groups": 6, "slopes": ["Days"]}])
def test_design_file_column_is_the_grouping(run, labels, entry):
    table = pd.DataFrame({"Days": np.repeat(range(4), 6), "Subject": labels * 4})
    data = draw_dataset(run, 24, {"file": table, "random": {"subject": entry}})
    assert data.columns.tolist() == ["y", "Days", "subject"]
    assert data.subject.tolist() == [*range(6)] * 4
    with pytest.raises(qqcover.InputError, match="defines the 6 groups"):
        draw_dataset(run, 24, {"file": table, "random": {"Subject": {"groups": 8}}})


@pytest.mark.parametrize("fixed", [False, True])
def test_covariates_from_one_table_are_whole_rows(run, fixed):
    table = pd.DataFrame({"a": [*range(30), 99], "b": [*np.arange(30.0) ** 2, np.nan]})
    covariates = {name: {"file": table, "column": name} for name in table}
    data = draw_dataset(run, 200, {"covariates": covariates, "fixed": fixed})
    assert (data.b == data.a**2).all()
    assert data.a.nunique() > 25


def run_f_test(data, level, rng):
    return {"p_value": stats.f_oneway(*np.split(data.y, 4, axis=1), axis=1).pvalue}


def test_f_test_has_a_null_truth_only_under_the_global_null(run):
    design = {"n": 40, "design": {"groups": 4}, "coefficients": {"group_2": [0, 1]}}
    null, alternative = run(methods={"f": run_f_test}, **design).estimates.iloc
    assert (null.truth, null.truth_source) == (0, "coefficients (inferred)")
    assert np.isnan(alternative.truth)
    assert alternative.truth_source == "none"


def test_variance_test_has_no_truth(run):
    def run_bartlett(data, level, rng):
        return {"p_value": stats.bartlett(*np.split(data.y, 2, axis=1), axis=1).pvalue}

    distributions = {"d": {"family": "normal", "spread": {"group_2": 1}}}
    study = run(design={"groups": 2}, distributions=distributions, methods={"m": run_bartlett})
    assert study.estimates.truth.isna().all()


@pytest.mark.parametrize("distribution", ["normal", lambda rng, size: rng.normal(size=size)])
def test_slope_is_inferred_only_for_slope_estimators(run, distribution):
    def estimate_correlation(data, level, rng):
        return {"estimate": stats.pearsonr(data.terms["x"], data.y, axis=1).statistic}

    def estimate_theil_slope(data, level, rng):
        return {"estimate": stats.theilslopes(data.y, data.terms["x"]).slope}

    methods = {
        "correlation": estimate_correlation,
        "theil": {"method": estimate_theil_slope, "batched": False},
        "declared": {"method": estimate_correlation, "target": 0.447},
        "none": {"method": "t", "target": "none"},
    }
    study = run(replicates=20, distributions={"d": distribution}, methods=methods, **SLOPE)
    np.testing.assert_array_equal(study.estimates.truth, [np.nan, 0.5, 0.447, np.nan])
    origin = "simulation" if callable(distribution) else "coefficients"
    expected = ["none", f"{origin} (inferred)", "target", "none"]
    assert study.estimates.truth_source.tolist() == expected


def test_response_truth_is_on_the_scale_of_the_method(run):
    def fit_poisson(data, level, rng):
        matrix = sm.add_constant(data.terms["group_2"])
        return {"estimate": sm.GLM(data.y, matrix, sm.families.Poisson()).fit().params[1]}

    def subtract_means(data, level, rng):
        return {"estimate": data.y[:, 20:].mean(axis=1) - data.y[:, :20].mean(axis=1)}

    study = run(
        n=40,
        replicates=4,
        design={"groups": 2},
        coefficients={"group_2": 0.5},
        distributions={"d": {"response": "poisson"}},
        methods={"glm": {"method": fit_poisson, "batched": False}, "means": subtract_means},
    )
    np.testing.assert_allclose(study.estimates.truth, [0.5, np.exp(0.5) - 1])


def test_mean_is_inferred_only_where_it_is_the_estimand(run):
    methods = {
        "mean": lambda data, level, rng: {"estimate": data.y.mean(axis=1)},
        "median": lambda data, level, rng: {"estimate": np.median(data.y, axis=1)},
        "maximum": lambda data, level, rng: {"estimate": data.y.max(axis=1)},
        "variance": lambda data, level, rng: {"estimate": data.y.var(axis=1)},
    }
    study = run(distributions={"normal": "normal(loc=2)", "skewed": "expon"}, methods=methods)
    expected = [2, 2, np.nan, np.nan, 1, np.nan, np.nan, np.nan]
    np.testing.assert_array_equal(study.estimates.truth, expected)


def test_study_target_does_not_rescore_estimators_of_the_mean(run):
    methods = {"t": "t", "bootstrap": {"method": "bootstrap_percentile", "draws": 19}}
    study = run(replicates=20, distributions={"d": "expon"}, target="median", methods=methods)
    np.testing.assert_allclose(study.estimates.truth, [1, np.log(2)])
