import datetime
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qqcover.data.values import as_numbers
from qqcover.errors import InputError


@pytest.mark.parametrize(
    "values",
    [
        [1, None, 3],
        [1, pd.NA, 3],
        (1.0, np.nan, 3),
        [Decimal(1), None, Fraction(3)],
        [[1], [None], [3]],
        iter([True, None, np.int8(3)]),
        np.array([[1], [np.nan], [3]], dtype=np.float16),
        np.array([1, np.nan, 3], dtype=">f8"),
        np.ma.array([1, 2, 3], mask=[0, 1, 0]),
        np.ma.masked_invalid([1, np.inf, 3]),
        pd.array([1, None, 3], dtype="Int64"),
        pd.Index([1, np.nan, 3]),
        pd.Series([1, None, 3], dtype="Float64"),
        pd.Series([1, None, 3], dtype="int64[pyarrow]"),
        pd.Series([1, None, 3], dtype="category"),
        pd.Series([1, None, 3], dtype="Sparse[float]"),
        pd.DataFrame({"a": [1, None, 3]}),
    ],
)
def test_as_numbers_accepts_any_container(values):
    expected = pd.Series([1, np.nan, 3])
    pd.testing.assert_series_equal(as_numbers(values), expected, check_names=False)


def test_as_numbers_accepts_ranges_integers_and_empty_lists():
    for values in range(3), np.arange(3), pd.Series([0, 1, 2]):
        pd.testing.assert_series_equal(as_numbers(values), pd.Series([0.0, 1, 2]))
    assert as_numbers([]).empty


def test_as_numbers_copies_series_with_labels_and_name():
    series = pd.Series([1.0, 2, 3], index=["a", "a", "b"], name="mass")
    numbers = as_numbers(series)
    pd.testing.assert_series_equal(numbers, series)
    assert not np.shares_memory(numbers.to_numpy(), series.to_numpy())


def test_as_numbers_copies_array():
    for array in np.array([1.0, 2, 3]), np.ma.array([1.0, 2, 3], mask=[0, 1, 0]):
        assert not np.shares_memory(as_numbers(array).to_numpy(), array)
        assert np.asarray(array).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, 2, "x"], "row 2 holds text, 'x'"),
        (["1", "2", "n/a"], "row 2 holds text"),
        (np.array(["1", "2"]), "row 0 holds text"),
        (pd.Series([None, "a"], index=["p", "q"], dtype="string"), "row q holds text"),
        (pd.Series([1, -np.inf], index=[7, 9]), "row 9 is infinite"),
        ([1, 10**400], "too large"),
        ([[1, 2], [3, 4]], r"shape \(2, 2\)"),
        ([[1, 2], [3]], "row 0 holds a list"),
        (pd.DataFrame({"a": [1], "b": [2]}), "table of 2"),
        (3.0, "one float"),
        (None, "one NoneType"),
        ("123", "not a str"),
        ({1: 2}, "not a dict"),
        ({1, 2}, "not a set"),
        ([1, 2j], "row 1 holds a complex"),
        (np.array([1, 2j]), "complex numbers"),
        ([datetime.date(2020, 1, 1)], "row 0 holds a date"),
        ([np.timedelta64(1, "D")], "row 0 holds a timedelta64"),
        (np.array(["2020-01-01"], dtype="M8[ns]"), "dates"),
        (pd.Series(pd.date_range("2020", periods=3, tz="UTC")), "dates"),
    ],
)
def test_as_numbers_error_names_cause(values, message):
    with pytest.raises(InputError, match=message):
        as_numbers(values)


@given(st.lists(st.none() | st.floats(allow_infinity=False) | st.integers(-(2**70), 2**70)))
def test_as_numbers_converts_list_elementwise(values):
    expected = [np.nan if value is None else float(value) for value in values]
    np.testing.assert_array_equal(as_numbers(values), expected)
