import json

import numpy as np
import pandas as pd
import pytest

from qqcover.checks.directions import directions
from qqcover.errors import InputError


def test_directions_match_r(reference):
    expected = json.loads((reference / "directions.json").read_text())
    table = pd.read_csv(reference / expected["data"])
    x = table[expected["x"]]
    y = table[expected["y"]]
    result = directions(x, y)
    for name in "y_on_x", "x_on_y", "orthogonal":
        line = getattr(result, name)
        assert [line.intercept, line.slope] == pytest.approx(expected[name], abs=1e-10)
        assert line.interval[0] < line.slope < line.interval[1]
    deming = directions(x, y, ratio=4).orthogonal
    assert [deming.intercept, deming.slope] == pytest.approx(expected["deming_ratio_4"], rel=1e-4)
    assert "y on x: y1 = 3.00009 + 0.500091 * x1" in str(result)


def test_directions_drops_and_lists_incomplete_pairs():
    x = [1, None, 3, 4, 5]
    y = [2, 3, 5, np.nan, 6]
    result = directions(x, y)
    assert (result.n, result.dropped_rows) == (3, [1, 3])
    assert result.orthogonal == directions([1, 3, 5], [2, 5, 6]).orthogonal
    assert "missing value: 1, 3." in str(result)
    assert directions(x, pd.Series(y, index=list("abcdd"))).dropped_rows == ["b", "d"]
    dated = directions(pd.Series(x, index=pd.date_range("2020", periods=5)), y)
    assert json.loads(json.dumps(dated.to_dict()))["dropped_rows"][0].startswith("2020-01-02")


def test_directions_pairs_series_by_label():
    x = pd.Series([1, 2, 3, 5])
    y = pd.Series([2, 1, 5, 6])
    assert directions(x, y[::-1]).y_on_x == directions(x, y).y_on_x


def test_directions_reports_uncorrelated_input_in_text_and_json():
    square = directions([0, 1, 0, 1], [0, 0, 1, 1])
    tall = directions([0, 1, 0, 1], [0, 0, 2, 2])
    assert "x on y: the vertical line x = 0.5" in str(square)
    assert "orthogonal: not defined" in str(square)
    assert "orthogonal: the vertical line" in str(tall)
    line = json.loads(json.dumps(tall.to_dict(), allow_nan=False))["x_on_y"]
    assert line == dict.fromkeys(["intercept", "slope", "slope_low", "slope_high"]) | {
        "vertical": True
    }


def test_directions_escapes_control_characters():
    assert "\x1b" not in str(directions(pd.Series([1, 2, 4], name="\x1b[2J"), [1, 3, 4]))


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        ([1, 1, 1], [1, 2, 3], {}, "'x' is constant"),
        ([1, 2, 3, None], [2, 2, 2, 5], {}, "'y' is constant"),
        ([1, 2, None], [1, 2, 3], {}, "3 complete pairs are needed, not 2"),
        ([], [], {}, "3 complete pairs"),
        ([1, 2, 3], [1, 2], {}, "not 3 and 2"),
        ([1, 2, 3], [1, np.inf, 2], {}, "y: row 1 is infinite"),
        ([1, "a", 3], [1, 2, 3], {}, "x: row 1 holds text"),
        ([-1e308, 0, 1e308], [1, 2, 4], {}, "rescale"),
        (pd.Series([1, 2, 3]), pd.Series([1, 2, 4], index=[1, 2, 3]), {}, "different row labels"),
        ([1, 2, 3], [1, 2, 4], {"ratio": 0}, "ratio"),
        ([1, 2, 3], [1, 2, 4], {"ratio": np.nan}, "ratio"),
        ([1, 2, 3], [1, 2, 4], {"level": 95}, "level"),
    ],
)
def test_directions_error_names_cause(x, y, options, message):
    with pytest.raises(InputError, match=message):
        directions(x, y, **options)
