"""A formula has the column space, rows, response and offset that it has in R, or is refused."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from dataset_views import format_notes, get_terms
from formulaic import model_matrix

import qqcover
from qqcover import InputError
from qqcover.checks.advice.transforms import is_transformed
from qqcover.data.inputs import create_dataset

DIRECTORY = Path(__file__).parents[1] / "reference" / "formulas"
TABLE = pd.read_csv(DIRECTORY / "data.csv", parse_dates=["date"])
DESIGNS = pd.read_csv(DIRECTORY / "designs.csv", index_col="formula")


def evaluate(formula, table=TABLE, family="gaussian"):
    return create_dataset(table, formula, {}, family)


@pytest.mark.parametrize("formula", DESIGNS.index)
def test_design_matches_r(formula):
    rank, response_sum, offset_sum, *expected = DESIGNS.loc[formula]
    actual = evaluate(formula)
    rows, matrix = actual.row_labels.to_numpy(), get_terms(actual).to_numpy()
    probe, residuals = np.cos((rows + 1.0) ** 2), np.full(len(TABLE), np.nan)
    residuals[rows] = probe - matrix @ np.linalg.lstsq(matrix, probe)[0]
    np.testing.assert_allclose(residuals, expected, atol=1e-6)
    assert np.linalg.matrix_rank(matrix) == rank
    assert actual.response[0].sum() == pytest.approx(response_sum, abs=1e-9)
    assert np.sum(actual.design.offset) == pytest.approx(offset_sum)


@pytest.mark.parametrize("formula", ["y ~ on/x", "y ~ 0 + on", "y ~ 0 + date", "y ~ ."])
def test_file_gives_same_design_as_dataframe(formula):
    actual = get_terms(evaluate(formula, qqcover.read(DIRECTORY / "data.csv")))
    pd.testing.assert_frame_equal(actual, get_terms(evaluate(formula)))


@pytest.mark.parametrize(
    ("right_side", "expected"),
    [
        ("x + x**2", "I(x**2)"),
        ("x + x^3", "I(x**3)"),
        ("x*x", "I(x**2)"),
        ("x + x:x", "I(x**2)"),
        ("x * z * x", "I(x**2)"),
        ("x * (x + z)", "I(x**2)"),
        ("log(x)^2", "I(log(x)**2)"),
        ("x + (x + x^2 | a)", "I(x**2)"),
        ("(x - 1)^2", "I((x - 1)**2)"),
        ("x^0.5", "I(x**0.5)"),
        ("x^-1", "I(x**-1)"),
        ("1/x", "I(1/x)"),
        ("2*x", "I(2*x)"),
        ("x:1", "I(x:1)"),
        ("x - z", "I(x - z)"),
        ("x > 1", "I(x > 1)"),
        (". - typo", "unknown column 'typo'"),
        ("x:z + x:a", "lacks the term x"),
        ("(a || b)", "Write |"),
        ("data$x", "x, not data$x"),
        ("s(x)", "unknown function 's'"),
        ("poly(x, z, degree=2)", "poly"),
        ("I(0 < x < 1)", "0 < x & x < 1"),
        ("I(a * 2)", "arithmetic on labels"),
    ],
)
def test_refusal_names_working_form(right_side, expected):
    with pytest.raises(InputError) as error:
        evaluate(f"y ~ {right_side}")
    assert expected in str(error.value)


@pytest.mark.parametrize(
    "right_side", ["np.cumsum(z)", "lag(x, 2)", "center(x)", "np.where(x > 1, z, 0)", "cr(x, df=4)"]
)
def test_python_expression_is_evaluated_before_rows_are_dropped(right_side):
    expected = model_matrix(f"y ~ {right_side}", TABLE).rhs
    actual = evaluate(f"y ~ {right_side}")
    assert list(actual.row_labels) == list(expected.index)
    rank = np.linalg.matrix_rank(expected)  # The last column of cr() is collinear.
    np.testing.assert_allclose(get_terms(actual), expected.iloc[:, :rank], atol=1e-12)


def test_dropped_rows_name_their_cause():
    actual = {
        row: reason
        for row, reason, _ in evaluate("x ~ lag(z) + np.where(w > 0, 1, 2)").metadata.dropped
    }
    assert actual == {0: "missing lag(z)", 8: "missing w", 29: "missing w"}


def test_logical_random_slope_has_column_per_level():
    (term,) = evaluate("x ~ (0 + on | a)").design.random_terms
    np.testing.assert_array_equal(term.values[0], [~TABLE.on, TABLE.on])


def test_coefficients_are_named_as_typed():
    actual = get_terms(evaluate("y ~ on * x + as.factor(b) + relevel(a, 'r')"))
    expected = ["on", "x", "as.factor(b)[T.v]", "relevel(a, 'r')[T.p]", "relevel(a, 'r')[T.q]"]
    assert list(actual) == ["Intercept", *expected, "on:x"]


def test_column_does_not_shadow_function_or_constant():
    table = TABLE.rename(columns={"x": "t", "z": "c", "k": "mean"})
    actual = evaluate("y ~ poly(t, 2, raw=T) + I(c - mean(c)) + I(mean %in% c(1, 2))", table)
    expected = evaluate("y ~ x + I(x^2) + center(z) + I(k < 3)")
    np.testing.assert_allclose(get_terms(actual), get_terms(expected), atol=1e-12)


def test_single_level_factor_is_reported():
    assert "b has only one level" in format_notes(evaluate("y ~ x + b", TABLE[:30]))


def test_cbind_response_gives_successes_and_trials():
    actual = evaluate("cbind(k, 12 - k) ~ x", family="binomial")
    assert (list(actual.response[0]), set(actual.design.trials)) == (list(TABLE.k), {12})
    with pytest.raises(InputError, match="binomial"):
        evaluate("cbind(k, 12 - k) ~ x")


@pytest.mark.parametrize("response", ["np.log(x)", "log10(x)", "I(log(x))", "1/x", "I(x^0.5)"])
def test_transformed_response_is_recognized(response):
    assert is_transformed(evaluate(f"{response} ~ z").metadata.response_name)
    assert not is_transformed(evaluate("x - z ~ a").metadata.response_name)


def test_suggest_treats_numpy_log_as_log():
    table = TABLE.assign(v=np.exp(np.exp(TABLE.z / 2)))
    actual, expected = (
        qqcover.check(table[["v", "x"]], f"{log}(v) ~ x", draws=99).suggest()["remedy"].tolist()
        for log in ("np.log", "log")
    )
    assert actual == expected
