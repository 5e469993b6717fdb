import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import qqcover
from qqcover.errors import InputError


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 2, 40)
    return pd.DataFrame(
        {"y": 5 + x + rng.normal(size=40) / 2, "x": x, "g": ["a", "b"] * 20, "w": x**2}
    )


def fit_coefficients(*arguments, **options):
    return qqcover.check(*arguments, draws=200, **options).coefficients


@pytest.mark.parametrize("name", ["yield", "Sepal.Length", "C", "log", "offset", "scale"])
@pytest.mark.parametrize("quoting", ["{}", "`{}`", 'Q("{}")'])
def test_formula_accepts_reserved_column_names(frame, name, quoting):
    formula = f"y ~ log({quoting.format(name)}) + C(g)"
    actual = fit_coefficients(frame.rename(columns={"x": name}), formula)
    expected = smf.ols("y ~ np.log(x) + C(g)", frame).fit().params["np.log(x)"]
    assert actual[f"log({name})"] == pytest.approx(expected)


@pytest.mark.parametrize("right", ["`offset(mm)`", "."])
def test_column_named_like_offset_is_predictor(frame, right):
    actual = fit_coefficients(frame[["y", "x"]].rename(columns={"x": "offset(mm)"}), f"y ~ {right}")
    assert actual["offset(mm)"] == pytest.approx(np.polyfit(frame.x, frame.y, 1)[0])


def test_dot_excludes_response_and_weights(frame):
    expected = smf.wls("y ~ x + g", frame, weights=frame.w).fit().params
    assert fit_coefficients(frame, "Y ~ .", weights="w") == pytest.approx(expected.to_dict())


def test_dot_excludes_file_row_names(frame, command, tmp_path):
    frame[["y", "x"]].to_csv(tmp_path / "a.csv")
    output = command("check", "a.csv", "--formula", "y ~ .").stdout
    assert "Coefficients" in output
    assert "column 1" not in output


@pytest.mark.parametrize(
    "labels", [[f"{i:03}" for i in range(20)], pd.date_range("2020-01-01", periods=20)]
)
def test_factor_function_accepts_any_label_type(frame, labels):
    assert len(fit_coefficients(frame.assign(s=np.repeat(labels, 2)), "y ~ C(s)")) == 20


@pytest.mark.parametrize("left", ["y + x", "y / x"])
def test_binomial_ratio_response_error_suggests_trials(frame, left):
    with pytest.raises(InputError, match="totals as trials"):
        qqcover.check(frame, f"{left} ~ g", family="binomial")


def test_missing_intercept_is_reported(frame):
    result = qqcover.check(frame.assign(x=frame.x - 1.5), "y ~ x - 1")
    assert "a shift upward" in result.departure.shape
    assert result.departure.size == "large"
    assert "no intercept" in str(result)
    assert "no intercept" not in str(qqcover.check(frame, "exp(4 * y) ~ g - 1"))


def test_check_each_splits_weight_array(frame):
    by_name, by_value = (
        qqcover.check_each(frame, "y ~ x", by="g", weights=weights, draws=200).to_dict()
        for weights in ("w", frame.w.to_numpy())
    )
    assert by_name == by_value


def test_quoted_name_may_contain_operators(frame):
    binary = frame.assign(y=1.0 * (frame.y > 6.5))
    actual = fit_coefficients(
        binary.rename(columns={"y": "a/b ~ c^2"}), "`a/b ~ c^2` ~ x", family="binomial"
    )
    assert actual == pytest.approx(dict(smf.logit("y ~ x", binary).fit(disp=0).params), rel=1e-4)
