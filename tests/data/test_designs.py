"""A formula's terms, predictors, factors and random terms, and the limits on their size."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from dataset_views import get_labels, get_terms
from formulaic import model_matrix
from hypothesis import given, settings
from hypothesis import strategies as st

import qqcover
from qqcover import InputError
from qqcover.data.designs import convert_table_to_terms
from qqcover.data.from_statsmodels import convert_fit
from qqcover.data.inputs import create_dataset
from qqcover.numerics.rank import find_independent_terms

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "y": RNG.normal(size=48),
        "x": RNG.uniform(1, 2, 48),
        "z": RNG.normal(size=48),
        "a": np.repeat(list("pqr"), 16),
        "b": np.tile([1, 2, 3, 10], 12),
        "sex": np.tile([0, 0, 1], 16),
    },
    index=range(100, 148),
)


def evaluate(formula, frame=FRAME):
    return create_dataset(frame, formula)


@pytest.mark.parametrize(
    "right_side",
    [
        "x * a",
        "0 + a:C(b)",
        "a / x - 1",
        "(x + z + a)^2",
        "(x + z + a)**3 - x:z",
        "bs(x, df=4) + poly(z, 2) + scale(b)",
        "C(a, contr.sum) + C(b, Treatment(3))",
        "C(a, levels=['r', 'q', 'p']):x",
        "{x + 1} + np.log(x) + I(z > 0)",
    ],
)
def test_terms_match_formulaic(right_side):
    expected = model_matrix(right_side, FRAME)
    actual = get_terms(evaluate(f"y ~ {right_side}"))
    assert list(actual) == list(expected.columns)
    np.testing.assert_allclose(actual, np.asarray(expected, float))


@pytest.mark.parametrize(
    ("right_side", "predictors", "factors"),
    [
        ("I(x^2) + x", ["x"], []),
        ("log(x) + I(log(x)^2) + a", ["log(x)"], ["a"]),
        ("bs(x, df=4) + poly(z, 2) + log(x)", ["x", "z"], []),
        ("x * sex + C(b) + offset(z)", ["x"], ["sex", "b"]),
        ("x + z + I(x * z)", ["x", "z"], []),
        ("I(x / z) + I(z > 0)", ["I(x / z)"], ["I(z > 0)"]),
        ("1 + (x | a)", ["x"], []),
    ],
)
def test_formula_selects_predictors_and_factors(right_side, predictors, factors):
    dataset = evaluate(f"y ~ {right_side}")
    assert (list(dataset.design.predictors), list(dataset.design.factors)) == (predictors, factors)


def test_drop_rows_subsets_predictors_factors_and_random_terms():
    dataset = evaluate("y ~ log(x) + a + (z | b)").drop_rows(
        ((FRAME.a == "p") | (FRAME.b == 2)).values
    )
    expected = FRAME.loc[dataset.row_labels]
    np.testing.assert_allclose(dataset.design.predictors["log(x)"][0], np.log(expected.x))
    assert get_labels(dataset.design.factors["a"]) == list(expected.a)
    assert list(dataset.design.factors["a"].labels) == ["q", "r"]
    (terms,) = dataset.design.random_terms
    assert terms.labels == ("1", "3", "10")
    assert get_labels(terms) == list(expected.b.astype(str))
    np.testing.assert_array_equal(terms.values[0], [np.ones(len(expected)), expected.z])


@pytest.mark.parametrize(
    ("right_side", "fixed", "random"),
    [
        ("(1 | a)", ["Intercept"], [("a", 3, "Intercept")]),
        ("x + (1 + x | a) - 1", ["x"], [("a", 3, "Intercept", "x")]),
        ("(x|a) + x", ["Intercept", "x"], [("a", 3, "Intercept", "x")]),
        ("0 + (0 + x | a)", [], [("a", 3, "x")]),
        ("(x || a)", ["Intercept"], [("a", 3, "Intercept"), ("a", 3, "x")]),
        ("(1 | a/b)", ["Intercept"], [("a", 3, "Intercept"), ("a:b", 12, "Intercept")]),
        (
            "(1 | a:b) + (1 | sex)",
            ["Intercept"],
            [("a:b", 12, "Intercept"), ("sex", 2, "Intercept")],
        ),
        (". + (1 | a:b)", ["Intercept", "x", "z", "sex"], [("a:b", 12, "Intercept")]),
    ],
)
def test_random_terms_follow_lme4_syntax(right_side, fixed, random):
    dataset = evaluate(f"y ~ {right_side}")
    assert list(get_terms(dataset)) == fixed
    assert [
        (terms.name, len(terms.labels), *terms.names) for terms in dataset.design.random_terms
    ] == random


def test_row_with_missing_group_is_dropped():
    dataset = evaluate("y ~ x + (1 | a)", FRAME.assign(a=FRAME.a.mask(FRAME.index == 103)))
    assert [tuple(row[:2]) for row in dataset.metadata.dropped] == [(103, "missing a")]
    assert len(dataset.design.random_terms[0].codes) == 47


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x | a", "in brackets"),
        ("y ~ x * (1 | a)", "in brackets"),
        ("y ~ (0 | a)", "looks like"),
        ("y ~ (1 | a", "brackets do not match"),
        ("y ~ y + x", "both sides"),
        ("y ~ C(a, levels=['p', 'q'])", "such as 'r'"),
        ("y ~ x:offset(z)", "by itself"),
        ("y ~ log(z)", r"row 10\d: log\(z\) is nan"),
        ("y ~ poly(x, 10**9)", "1,000 coefficients"),
        ("a ~ x", "the response 'a': row 100 holds text"),
    ],
)
def test_invalid_formula_raises_with_cause(formula, message):
    with pytest.raises(InputError, match=message):
        evaluate(formula)


def test_convert_fit_extracts_predictors():
    frame = FRAME.assign(z=FRAME.z.mask(FRAME.index == 105))
    fitted = smf.ols("y ~ bs(x, df=4) + z + a", frame).fit()
    dataset = convert_fit(fitted)
    np.testing.assert_array_equal(dataset.design.predictors["x"][0], FRAME.x.drop(105))
    assert get_labels(dataset.design.factors["a"]) == list(FRAME.a.drop(105))
    dataset = convert_fit(sm.OLS(FRAME.y, sm.add_constant(FRAME[["x", "sex"]])).fit())
    assert (list(dataset.design.predictors), list(dataset.design.factors)) == (["x"], ["sex"])


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["0", "1", "2"], ["0", "1", "2"]),
        ([0, 1, 2], ["0", "1", "2"]),
        (["Intercept", "a b", "a_b"], ["`Intercept`", "a b", "a_b"]),
        (["µ", "in", "_alias_61_"], ["µ", "in", "_alias_61_"]),
    ],
)
def test_terms_are_independent_of_column_names(names, expected):
    frame = FRAME[["x", "z", "b", "y"]]
    terms = get_terms(evaluate("y ~ .", frame.set_axis([*names, "y"], axis=1)))
    assert list(terms) == ["Intercept", *expected]
    np.testing.assert_array_equal(terms, get_terms(evaluate("y ~ .", frame)))


def test_dot_removal_ignores_case():
    assert list(get_terms(evaluate("y ~ . - X - A"))) == ["Intercept", "z", "b", "sex"]


def test_empty_column_error_names_column():
    with pytest.raises(InputError, match="'z' is empty"):
        evaluate("y ~ x + z", FRAME.assign(z=None))


def test_design_size_limit_is_inclusive():
    frame = pd.DataFrame({"y": np.arange(1001.0), "g": np.arange(1001)})
    assert get_terms(evaluate("y ~ C(g)", frame[:1000])).shape == (1000, 1000)
    with pytest.raises(InputError, match="1,001 coefficients"):
        evaluate("y ~ C(g)", frame)


@pytest.mark.parametrize(
    "right_side", ["I(id)", ".^5", "*".join(f"x{i}" for i in range(30)), ".:.:.:.", "(. - id)^99"]
)
def test_oversized_design_raises_before_allocation(right_side):
    frame = pd.DataFrame({f"x{i}": np.zeros(20_000) for i in range(30)})
    with pytest.raises(InputError, match="1,000"):
        evaluate(f"y ~ {right_side}", frame.assign(y=1.0, id=[f"s{i}" for i in range(20_000)]))


def test_concurrent_checks_preserve_warning_filters():
    def check(_):
        return qqcover.check(FRAME, "y ~ log(x) + a + C(b)", draws=99).p_value

    expected, before = check(0), list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(check, range(16))) == {expected}
    assert warnings.filters == before


TOKENS = [*"xzab+-*:/^|()~.`'01 ,[]{}", "log(", "C(", "offset(", "I(", "||", "(1|a)", "%in%"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(TOKENS), max_size=8).map("".join))
def test_arbitrary_formula_gives_finite_terms_or_input_error(right_side):
    try:
        terms = get_terms(evaluate(f"y ~ {right_side}"))
    except InputError as error:
        assert "_alias_" not in str(error)
    else:
        assert len(terms) == len(FRAME)
        assert np.isfinite(terms.to_numpy()).all()


def test_convert_table_to_terms_codes_factors():
    terms = convert_table_to_terms(FRAME[["x", "a"]].rename(columns={"x": "body mass"}))
    assert list(terms) == ["body mass", "a_q", "a_r"]
    np.testing.assert_array_equal(list(terms.values()), [FRAME.x, FRAME.a == "q", FRAME.a == "r"])
    with pytest.raises(InputError, match="row 1 has no value for 'x'"):
        convert_table_to_terms({"x": [1, None, 2, 3]})


@given(st.integers(0, 10**6))
def test_find_independent_terms_matches_matrix_rank(seed):
    terms = np.random.default_rng(seed).integers(0, 2, (7, 5)).astype(float)
    ranks = [0] + [np.linalg.matrix_rank(terms[:k]) for k in range(1, 8)]
    assert find_independent_terms(terms) == np.flatnonzero(np.diff(ranks)).tolist()
