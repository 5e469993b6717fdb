"""`create_dataset` keeps every part of a row together, and records the row's input position."""

import numpy as np
import pandas as pd
import pytest
from dataset_views import get_labels
from hypothesis import given
from hypothesis import strategies as st

from qqcover import InputError, check
from qqcover.data import assembly
from qqcover.data.inputs import create_dataset
from qqcover.data.values import as_column
from qqcover.dataset import DroppedRow, GroupingFactor


def create_table(rng, n=40):
    columns = {
        "y": rng.poisson(3, n).astype(float),
        "x": rng.normal(size=n),
        "g": rng.choice(list("abc"), n),
        "w": rng.uniform(1, 2, n),
        "o": rng.normal(size=n) / 10,
    }
    return pd.DataFrame(columns, index=rng.integers(0, n, n))  # with repeated labels


@given(st.integers(0, 10**6), st.sampled_from([None, "y ~ x + g"]))
def test_create_dataset_tracks_input_positions(seed, formula):
    rng = np.random.default_rng(seed)
    table = create_table(rng)
    for name, value in ("y", np.nan), ("x", np.nan), ("w", np.nan), ("w", 0), ("o", np.nan):
        table[name] = np.where(rng.random(len(table)) < 0.1, value, table[name])
    data = table if formula else table.y
    dataset = create_dataset(data, formula, {"weights": table.w, "offset": table.o})

    is_used = table[["y", "o", "x" if formula else "w"]].notna().all(axis=1) & (table.w > 0)
    np.testing.assert_array_equal(dataset.design.input_positions, np.flatnonzero(is_used))
    assert sorted(row for row, *_ in dataset.metadata.dropped) == sorted(table.index[~is_used])
    shuffled = dataset.select_rows(rng.permutation(dataset.design.n))
    expected = table.iloc[shuffled.design.input_positions]
    assert shuffled.row_labels.equals(expected.index)
    actual = shuffled.response[0], shuffled.design.weights, shuffled.design.offset
    np.testing.assert_array_equal(actual, expected[["y", "w", "o"]].T)


def test_fitted_counts_track_input_positions_after_dropping_and_sorting():
    table = create_table(np.random.default_rng(0)).reset_index(drop=True)
    table.loc[3, "x"] = np.nan
    table.loc[7, ["g", "y"]] = "single", 2
    result = check(table, "y ~ x + g", family="poisson", draws=99)
    dataset = result.fitted.dataset
    expected = table.iloc[dataset.design.input_positions]
    assert result.dropped_rows == [3, 7]
    np.testing.assert_array_equal(dataset.response[0], expected.y)
    np.testing.assert_array_equal(dataset.design.predictors["x"][0], expected.x)
    assert get_labels(dataset.design.factors["g"]) == list(expected.g)


def test_create_dataset_names_sample_of_dropped_row():
    dataset = create_dataset({"a": [1, 2, 4], "b": [3, None, 5, 9]})
    assert dataset.metadata.dropped == (DroppedRow(1, "missing value", "b"),)
    assert dataset.format_row(4) == "row 2 of 'b'"


def test_row_column_needs_only_one_table_entry(monkeypatch):
    def create_factor(values):
        codes, labels = pd.factorize(values)
        return GroupingFactor(codes, tuple(labels))

    entries = {
        "cluster": assembly.RowColumn(as_column, create_factor, is_categorical=True),
        "time": assembly.RowColumn(),
        "coordinates": assembly.RowColumn(pd.DataFrame, lambda table: table.to_numpy().T),
    }
    monkeypatch.setattr(assembly, "ROW_COLUMNS", assembly.ROW_COLUMNS | entries)
    table = create_table(np.random.default_rng(0)).reset_index(drop=True)
    for index, name in enumerate(["x", "g", "o", "w"]):
        table.loc[index, name] = None
    row_columns = {"cluster": "g", "time": "o", "coordinates": table[["w", "x"]]}
    dataset = create_dataset(table, "y ~ x", row_columns)
    reasons = [row.reason for row in dataset.metadata.dropped]
    assert reasons == ["missing x", "missing cluster", "missing time", "missing coordinates"]
    assert get_labels(dataset.design.cluster) == list(table.g[4:])
    np.testing.assert_array_equal(dataset.design.time, table.o[4:])
    np.testing.assert_array_equal(dataset.design.coordinates, table[["w", "x"]][4:].T)


@pytest.mark.parametrize("name", ["weights", "trials"])
def test_create_dataset_names_row_of_negative_value(name):
    with pytest.raises(InputError, match=f"row 2 has negative {name}"):
        create_dataset([None, 1, 1, 0, 1], row_columns={name: [1, 1, -1, 1, 1]})


def test_simulated_draws_follow_rows_with_repeated_labels():
    rng = np.random.default_rng(0)
    y, draws = np.r_[np.nan, rng.normal(size=19)], rng.normal(size=(200, 20))
    actual = check(pd.Series(y, index=[0, 1] * 10), simulated=draws)
    assert actual.p_value == check(y[1:], simulated=draws[:, 1:]).p_value
