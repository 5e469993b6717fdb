import numpy as np
import pandas as pd
import pytest

from qqcover.data.inputs import create_dataset
from qqcover.errors import InputError

TABLE = pd.DataFrame(
    {"y": [1.0, 3, 2, 5, 4], "g": ["a", None, "b", "b", "a"], "e": range(5), "n": [2, 2, 3, 3, 4]}
)


def create_design(data=TABLE, formula="y ~ 1", **row_columns):
    return create_dataset(data, formula, row_columns).design


@pytest.mark.parametrize(
    "time",
    [
        [3, 4, 5, 6, 7],
        pd.date_range("2020-02-27", periods=5),
        pd.date_range("2020-11-30", periods=5, freq="ME"),
        pd.date_range("2020-11-01", periods=5, freq="MS", tz="Europe/Paris"),
        pd.period_range("2020Q3", periods=5, freq="Q"),
        [f"2020-01-0{day}" for day in range(1, 6)],
        pd.to_timedelta(range(5), "D"),
    ],
)
def test_consecutive_times_differ_by_one(time):
    assert np.diff(create_design(time=time).time).tolist() == [1, 1, 1, 1]


def test_time_can_name_the_index():
    table = TABLE.set_index(pd.date_range("2020-01-01", periods=5, name="day"))
    assert np.diff(create_design(table, time="day").time).tolist() == [1, 1, 1, 1]


def test_row_without_cluster_is_dropped():
    dataset = create_dataset(TABLE, "y ~ 1", {"cluster": "g"})
    assert dataset.design.cluster.codes.tolist() == [0, 1, 1, 0]
    assert [(row.row, row.reason) for row in dataset.metadata.dropped] == [(1, "missing cluster")]


@pytest.mark.parametrize(
    "source",
    [("e", "n"), "e, n", TABLE[["e", "n"]][::-1], TABLE[["e", "n"]].to_numpy(), [TABLE.e, TABLE.n]],
)
def test_coordinates_take_any_pair_of_columns(source):
    expected = TABLE[["e", "n"]].to_numpy().T
    assert np.array_equal(create_design(coordinates=source).coordinates, expected)


def test_dot_excludes_the_named_columns():
    assert create_design(formula="y ~ .", coordinates=("e", "n"), cluster="g").k == 1


@pytest.mark.parametrize(
    ("row_columns", "message"),
    [
        ({"time": "g"}, "time: row 0 holds text"),
        ({"cluster": True}, "cluster takes a column's name"),
        ({"cluster": list("aaaaa")}, "only one value"),
        ({"coordinates": "e"}, "two columns"),
        ({"coordinates": ("e", "n", "y")}, "two columns"),
    ],
)
def test_invalid_column_is_refused(row_columns, message):
    with pytest.raises(InputError, match=message):
        create_design(**row_columns)
