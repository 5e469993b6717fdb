import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import qqcover
from qqcover.checks.posterior import fit_posterior
from qqcover.errors import InputError
from qqcover.inference.posterior import Priors


@pytest.fixture(scope="module")
def example(reference):
    table = pd.read_csv(reference / "data" / "student_t.csv")
    return {
        "terms": np.array([np.ones(100), table["x"]]),
        "y": table["y_t"].to_numpy(),
        "weights": np.ones(100),
        "names": ["Intercept", "x"],
        "priors": Priors(slope_variance=1000, precision_rate=0.5),  # as published
    }


@pytest.fixture(scope="module")
def posterior(example):
    return fit_posterior(**example)


def test_posterior_matches_exact_values(posterior):
    summary = posterior.summary
    assert summary["mean"].iloc[:2].tolist() == pytest.approx([0.5326, 0.7211], abs=0.002)
    assert summary["sd"].iloc[:2].tolist() == pytest.approx([0.0798, 0.0843], abs=0.002)
    assert summary["median"].iloc[2:].tolist() == pytest.approx([0.598, 2.67], rel=0.015)
    assert posterior.waic == pytest.approx(290.43, abs=0.2)
    inside = (posterior.draws >= summary["low"]) & (posterior.draws <= summary["high"])
    np.testing.assert_allclose(inside.mean(), 0.95, atol=1e-3)
    assert posterior.notes == []
    assert "Student-t errors predict better" in str(posterior)


def test_posterior_json_is_strict_and_reproducible(example, posterior):
    repeated = json.loads(json.dumps(fit_posterior(**example).to_dict(), allow_nan=False))
    assert repeated == posterior.to_dict()
    assert repeated["coefficients"]["x"]["mean"] == posterior.summary.loc["x", "mean"]


@pytest.fixture(scope="module")
def default_posterior(example):
    return fit_posterior(**example | {"priors": Priors()})


@pytest.mark.parametrize(("y_unit", "x_unit"), [(1e3, 1), (1e-9, 1e6)])
def test_default_priors_are_unit_equivariant(example, default_posterior, y_unit, x_unit):
    changed = {"y": example["y"] * y_unit, "terms": example["terms"] * [[1], [x_unit]]}
    actual = fit_posterior(**example | changed | {"priors": Priors()})
    summary = actual.summary.div([y_unit, y_unit / x_unit, y_unit**-2, 1], axis=0)
    pd.testing.assert_frame_equal(summary, default_posterior.summary, rtol=1e-6)
    assert actual.waic - 200 * np.log(y_unit) == pytest.approx(default_posterior.waic)
    assert actual.notes == []
    assert actual.r_hat < 1.01


def test_default_priors_are_robust_to_outlier(example, default_posterior):
    actual = fit_posterior(**example | {"y": np.append(1e7, example["y"][1:]), "priors": Priors()})
    assert actual.priors.precision_rate == pytest.approx(
        default_posterior.priors.precision_rate, rel=0.3
    )


def test_qq_plot_uses_posterior_medians(example, posterior):
    *coefficients, precision, df = posterior.summary["median"]
    residuals = (example["y"] - coefficients @ example["terms"])[posterior.points.row]
    scale = np.sqrt((df - 2) / (df * precision))  # a function of medians, so only near the median
    np.testing.assert_allclose(posterior.points.observed, residuals / scale, rtol=0.05)
    np.testing.assert_allclose(
        stats.t.cdf(posterior.points.theoretical, df), np.arange(0.5, 100) / 100
    )
    samples = np.sort(np.random.default_rng(0).standard_t(df, (20_000, 100)))
    lower, upper = posterior.points[["lower", "upper"]].to_numpy().T
    inside = ((lower <= samples) & (samples <= upper)).all(axis=1)
    assert inside.mean() == pytest.approx(0.95, abs=4 * np.sqrt(0.05 * 0.95 / 20_000))
    assert "posterior medians" in posterior.plot("qq").axes[0].get_title("left")


def test_notes_report_precision_prior_conflict(example):
    (note,) = fit_posterior(**example | {"y": example["y"] / 1000}).notes
    assert "precision_rate" in note


def test_notes_report_prior_dominated_slope(example):
    posterior = fit_posterior(**example | {"y": example["y"] * 1e50})
    error = 4 / np.sqrt(posterior.effective_draws)
    mean, sd = posterior.summary.loc["x", ["mean", "sd"]] / np.sqrt(1000)
    assert (mean, sd) == pytest.approx((0, 1), abs=error)
    assert "'x'" in posterior.notes[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"terms": np.ones((2, 100))}, "collinear"),
        ({"terms": np.ones((0, 100))}, "at least one term"),
        ({"terms": np.ones((2, 3))}, "4 to 100,000 rows, not 3"),
        ({"weights": np.zeros(100)}, "weights above 0"),
        ({"y": np.full(100, np.nan)}, "finite"),
        ({"y": np.full(100, 1e200)}, "maximum absolute value"),
    ],
)
def test_posterior_error_names_cause(example, change, message):
    with pytest.raises(InputError, match=message):
        fit_posterior(**example | change)


@pytest.mark.parametrize(("option", "value"), [("level", 95), ("seed", -1)])
def test_posterior_rejects_invalid_level_or_seed(example, option, value):
    with pytest.raises(InputError, match=option):
        qqcover.check(example["y"], family="student_t", **{option: value}).posterior()
