"""Test factors, interactions, cluster-level covariates and resampled tables in designs."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st

import qqcover
from qqcover.study.generate.designs import extract_variables, get_variable_levels
from qqcover.study.generate.sources import get_source
from qqcover.study.run import read_plan


def draw_frames(n, design, dataset_count=1, distribution="normal", **config):
    """Return datasets as DataFrames of y and the design's variables, with factors as labels."""
    config |= {"n": n, "design": design, "distributions": {"d": distribution}}
    spec = read_plan(config, None, None)[0].cells[0].source
    responses, drawn = get_source(spec).draw(range(dataset_count))
    columns = {"y": responses} | extract_variables(spec.design, drawn)
    for name, labels in get_variable_levels(spec.design).items():
        columns[name] = np.array(labels)[columns[name]]
    return [
        pd.DataFrame({name: x[index % len(x)] for name, x in columns.items()})
        for index in range(dataset_count)
    ]


def test_factorial_coefficients_match_statsmodels():
    design = {
        "covariates": {"x": "normal"},
        "factors": {"a": 2, "dose": ["low", "mid", "high"]},
        "interactions": ["a*dose", "x:a"],
    }
    coefficients = {"a_2": 1, "dose_high": 2, "a_2:dose_mid": 3, "x:a_2": 4}
    distribution = {"family": "normal", "scale": 1e-9}
    (frame,) = draw_frames(60, design, 1, distribution, coefficients=coefficients)
    assert (pd.crosstab(frame.a, frame.dose) == 10).all(axis=None)
    frame["dose"] = pd.Categorical(frame.dose, ["low", "mid", "high"])
    actual = smf.ols("y ~ a * dose + x * a", frame).fit().params.round(6)
    expected = {"a[T.2]": 1, "dose[T.high]": 2, "a[T.2]:dose[T.mid]": 3, "x:a[T.2]": 4}
    assert actual[actual != 0].to_dict() == expected


def test_interaction_terms_are_estimands(run):
    design = {"factors": {"a": 2, "b": [-0.5, 0.5]}, "interactions": "a:b"}
    study = run(n=40, design=design, coefficients={"a_2:b": 0.7}, bands={})
    row = study.estimates.set_index("term").loc["a_2:b"]
    assert row.truth == 0.7
    assert abs(row.bias) < 4 * row.bias_mcse
    assert abs(row.empirical_se - np.sqrt(4 / 10)) < 4 * row.empirical_se_mcse


@pytest.mark.parametrize("n", [300, 600])
def test_crossed_subjects_and_items_are_counterbalanced(n):
    random = {
        "subject": {"groups": 30, "slopes": "condition", "within": "condition"},
        "item": {"groups": 10, "slopes": "condition", "within": "condition", "crossed": True},
    }
    (frame,) = draw_frames(n, {"factors": {"condition": [-0.5, 0.5]}, "random": random})
    assert (pd.crosstab(frame.subject, frame.item) == n // 300).all(axis=None)
    assert not frame.duplicated(["subject", "item", "condition"]).any()
    for grouping in random:
        assert (frame.groupby(grouping).condition.mean() == 0).all()


@given(st.integers(2, 3), st.integers(2, 4), st.integers(2, 4), st.integers(1, 2))
def test_split_plot_is_balanced(arm_count, time_count, subjects_per_arm, repeat_count):
    subject = {"rows": time_count * repeat_count, "between": "arm", "within": "time"}
    design = {"factors": {"time": time_count, "arm": arm_count}, "random": {"subject": subject}}
    (frame,) = draw_frames(arm_count * subjects_per_arm * subject["rows"], design)
    assert (frame.groupby("subject").arm.nunique() == 1).all()
    assert (frame.groupby("arm").subject.nunique() == subjects_per_arm).all()
    assert (pd.crosstab(frame.subject, frame.time) == repeat_count).all(axis=None)


def test_cluster_level_covariate_is_drawn_once_for_each_group():
    def draw_shifted(rng, size, terms):
        return terms["size"] + 1

    covariates = {"age": "normal", "size": "normal", "shifted": draw_shifted}
    random = {"school": {"groups": 6, "imbalance": 3, "between": ["size", "shifted"]}}
    first, second = draw_frames(60, {"covariates": covariates, "random": random}, 2)
    assert (first.groupby("school")["size"].nunique() == 1).all()
    assert (first["size"].nunique(), first.age.nunique()) == (6, 60)
    assert not set(first["size"]) & set(second["size"])
    np.testing.assert_allclose(first.shifted, first["size"] + 1)


def test_measurement_error_spares_factors_and_enters_interactions(run):
    design = {"covariates": {"x": "normal"}, "factors": {"c": [-1, 1]}, "interactions": "x:c"}
    config = {"n": 20, "design": design, "distributions": {"d": {"family": "normal", "x_error": 1}}}
    spec = read_plan(config, None, None)[0].cells[0].source
    _, x, c, interaction = get_source(spec).draw(range(1))[1].terms[0]
    assert set(c) == {-1, 1}
    np.testing.assert_array_equal(interaction, x * c)


def test_resampled_table_keeps_its_complete_rows(run):
    table = pd.DataFrame(
        {"age": [*range(20, 49), np.nan], "site": list("bca") * 10, "unused": np.nan}
    )
    design = {"file": table, "resample": True, "columns": ["age", "site"], "groups": 2}
    first, second = draw_frames(200, design, 2)
    complete_rows = set(table[["age", "site"]].dropna().itertuples(index=False))
    assert set(first[["age", "site"]].itertuples(index=False)) <= complete_rows
    assert not first.age.equals(second.age)
    rows = run(n=90, design=design, coefficients={"site_c": 2}, bands={}).estimates
    assert rows.term.tolist() == ["Intercept", "age", "site_b", "site_c", "group_2"]
    assert (rows.bias.abs() < 4 * rows.bias_mcse).all()


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"factors": {"a": 3}, "random": {"s": {"rows": 4, "within": "a"}}}, "equally often"),
        ({"groups": 2, "random": {"s": {"rows": 4, "within": "group"}}}, "crossed: true"),
        (
            {"groups": 2, "random": {"s": {"rows": 4, "crossed": True, "between": "group"}}},
            "varies within",
        ),
        ({"factors": {"a": 4}, "random": {"s": {"groups": 3, "between": "a"}}}, "only 3 of the 4"),
        (
            {"factors": {"a": 2}, "random": {"s": {"rows": 4, "between": "a", "slopes": "a"}}},
            "constant within every group",
        ),
        ({"factors": {"a": ["x", "x"]}}, "distinct"),
        ({"factors": {"a": 2}, "covariates": {"a": "normal"}}, "another variable"),
        ({"factors": {"a": 2}, "interactions": "a:a"}, "distinct variables"),
        ({"factors": {"a": 2}, "interactions": "a:b"}, "unknown variable"),
        ({"resample": True}, "needs a `file`"),
    ],
)
def test_impossible_design_is_refused(run, design, message):
    with pytest.raises(qqcover.InputError, match=message):
        run(n=24, design=design, bands={})
