"""SPSS and Stata files give what the same table gives as a DataFrame."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import qqcover

LABELS = {"dose": {1: "low", 2: "medium", 3: "high"}, "rating": {1: "never", 5: "always"}}


@pytest.fixture
def frame():
    rng = np.random.default_rng(1)
    columns = {"dose": np.arange(30) % 3 + 1, "rating": np.arange(30) % 5 + 1}
    return pd.DataFrame(columns | {"y": np.append(np.nan, rng.normal(size=29))})


def write_spss(frame, path):
    frame = frame.fillna(-99)
    pyreadstat.write_sav(frame, path, variable_value_labels=LABELS, missing_ranges={"y": [-99]})


@pytest.mark.parametrize(
    "write",
    [
        write_spss,
        lambda frame, path: frame.to_stata(path, write_index=False, value_labels=LABELS),
        lambda frame, path: frame.to_stata(
            path, write_index=False, value_labels=LABELS, version=118
        ),
    ],
)
def test_labels_become_levels_in_code_order_and_partial_labels_stay_numbers(frame, tmp_path, write):
    write(frame, tmp_path / "data")
    actual = qqcover.check(qqcover.read(tmp_path / "data"), "y ~ dose + rating", draws=99)
    frame["dose"] = pd.Categorical.from_codes(frame["dose"] - 1, LABELS["dose"].values())
    expected = qqcover.check(frame, "y ~ dose + rating", draws=99)
    assert actual.coefficients == pytest.approx(expected.coefficients)
    assert list(actual.coefficients) == ["Intercept", "dose[T.medium]", "dose[T.high]", "rating"]
    assert actual.dropped_rows == [2]


def test_truncated_file_is_an_input_error(frame, tmp_path):
    write_spss(frame, tmp_path / "data")
    (tmp_path / "data").write_bytes((tmp_path / "data").read_bytes()[:-100])
    with pytest.raises(qqcover.InputError, match="cannot read the SPSS file"):
        qqcover.read(tmp_path / "data")
