"""A user's model, passed to `check` as `fit` or as `simulated`."""

import os
import threading

import naive
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from qqcover import InputError, check, check_each
from qqcover.checks import user_model

N = 40
RNG = np.random.default_rng(2)
X = RNG.normal(size=N)
Y, COUNTS = X + RNG.normal(size=N), RNG.poisson(np.exp(1 + X / 2))
HAT = (terms := np.vander(X, 2)) @ np.linalg.pinv(terms)
FAST_OPTIONS = {"draws": 39}


def fit_line(y):
    mean = HAT @ np.asarray(y)
    return stats.norm(mean, np.std(y - mean))


def fit_poisson(y):
    return stats.poisson(np.exp(X / 2) * y.sum() / np.exp(X / 2).sum())


def get_residuals(result):
    return result.points.set_index("row")["observed"].sort_index().to_numpy()


def test_fit_gives_quantile_residuals_and_refitted_band():
    result, errors = check(Y, fit=fit_line, draws=200), Y - HAT @ Y
    np.testing.assert_allclose(get_residuals(result), errors / errors.std())
    fixed = check(Y, fit=lambda y: fit_line(Y), draws=200)
    refitted, known = (
        (output.points.upper - output.points.lower)[N // 2] for output in (result, fixed)
    )
    assert refitted < 0.85 * known  # a median's sd falls to 0.6 of itself once the mean is fitted


def test_fit_accepts_scipy_random_variables():
    def fit(y):
        return stats.Normal(mu=HAT @ y, sigma=np.std(y - HAT @ y))

    np.testing.assert_allclose(
        get_residuals(check(Y, fit=fit, **FAST_OPTIONS)),
        get_residuals(check(Y, fit=fit_line, **FAST_OPTIONS)),
    )


def test_discrete_fit_gives_randomized_residuals_and_tests_zeros():
    y = np.where(np.arange(N) < 12, 0, COUNTS + 3)
    result = check(y, fit=fit_poisson, draws=99)
    probabilities, distribution = stats.norm.cdf(get_residuals(result)), fit_poisson(y)
    assert (
        (distribution.cdf(y - 1) <= probabilities) & (probabilities <= distribution.cdf(y))
    ).all()
    assert result.aspects.set_index("aspect")["flagged"]["zeros"]


def test_formula_selects_predictors_for_user_model():
    z = np.linspace(-2, 2, N)
    frame = pd.DataFrame({"y": Y + 2 * z**2, "z": z})
    first = check(frame, "y ~ z", fit=fit_line, draws=99).aspects.iloc[0]
    assert (first["aspect"], first["where"], first["flagged"]) == ("trend", "z", True)


def test_fit_receives_original_type_and_observed_response_last():
    response, calls = pd.Series(COUNTS, range(5, N + 5), name="birds"), []

    def fit(y):
        calls.append(y)
        return fit_poisson(y)

    check(response, fit=fit, **FAST_OPTIONS)
    assert {(y.name, y.dtype.kind, y.index[0]) for y in calls} == {("birds", "i", 5)}
    pd.testing.assert_series_equal(calls[-1], response)


def test_failed_refits_are_counted():
    def fit(y):
        if y[0] > Y[0] + 2:
            raise RuntimeError
        return fit_line(y)

    result = check(Y, fit=fit, draws=200)
    probability = fit_line(Y).sf(Y[0] + 2)[0]
    error = naive.binomial_standard_error(probability, result.simulations)
    assert result.failed_simulations > 0
    assert result.failed_simulations / result.simulations == pytest.approx(
        probability, abs=4 * error
    )


def test_parallel_refits_match_serial_refits(monkeypatch, tmp_path):
    hat, expected = HAT, check(Y, fit=fit_line, **FAST_OPTIONS).to_dict()

    def fit(y):
        (tmp_path / str(os.getpid())).touch()
        return stats.norm(hat @ y, np.std(y - hat @ y))

    def fit_with_lock(y, lock=threading.Lock()):  # noqa: B008  (a lock cannot be pickled)
        return stats.norm(hat @ y, np.std(y - hat @ y))

    monkeypatch.setattr(user_model, "WORKER_STARTUP_SECONDS", 0)
    monkeypatch.setattr(user_model, "cpu_count", lambda: 2)
    assert check(Y, fit=fit, **FAST_OPTIONS).to_dict() == expected
    assert len(list(tmp_path.iterdir())) > 1
    assert check(Y, fit=fit_with_lock, **FAST_OPTIONS).to_dict() == expected


DRAWS = X + RNG.normal(size=(200, N))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"fit": lambda y: y}, "returned a ndarray"),
        ({"fit": lambda y: None}, "returned None"),
        ({"fit": lambda y: stats.norm}, "frozen"),
        ({"fit": lambda y: stats.multivariate_normal(X)}, "frozen"),
        ({"fit": lambda y: stats.norm(X[:, None])}, r"shape \(40, 1\)"),
        ({"fit": lambda y: stats.norm(X, X)}, "not valid at position"),
        ({"fit": lambda y: stats.poisson(3)}, "row 0: .* not a whole number"),
        ({"fit": lambda y: 1 / 0}, "raised ZeroDivisionError"),
        (
            {"fit": lambda y: fit_line(y) if y[0] == Y[0] else [][0]},
            "refitted: fit raised IndexError",
        ),
        ({"fit": stats.norm(X).dist.name}, "must be a function"),
        ({"fit": fit_line, "family": "poisson"}, "its own family"),
        ({"fit": fit_line, "simulated": DRAWS}, "not both"),
        ({"simulated": DRAWS.T}, "Transpose"),
        ({"simulated": DRAWS[:50]}, "at least 100"),
        ({"simulated": "draws"}, "array of numbers"),
        ({"simulated": np.tile(X, (200, 1))}, "all alike"),
        ({"simulated": np.where(X[3] == X, np.nan, DRAWS)}, "row 3"),
    ],
)
def test_invalid_user_model_raises_with_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        check(Y, **options)


@pytest.mark.parametrize("is_count", [False, True])
def test_simulated_holds_level_with_dependent_rows(is_count):
    rng, rejections = np.random.default_rng(0), []
    for seed in range(250):
        predictor = X / 2 + rng.normal(size=(151, 1)) / 2
        y, *draws = rng.poisson(np.exp(predictor)) if is_count else rng.normal(predictor)
        rejections.append(not check(y, simulated=draws, seed=seed, level=0.8).consistent)
    assert abs(np.mean(rejections) - 0.2) < 3.5 * naive.binomial_standard_error(
        0.2, len(rejections)
    )


def test_simulated_flags_outlier_and_notes_conservativeness():
    result = check(np.where(np.arange(N) == 7, 12, Y), simulated=DRAWS.reshape(2, 100, N))
    assert result.outside_rows == [7]
    assert result.simulations == 200
    assert "conservative" in str(result)


def test_simulated_is_subset_with_its_rows():
    y, is_first_half = np.where(np.arange(N) == 0, np.nan, Y), np.arange(N) < 20
    output = check_each(y, by=is_first_half, simulated=DRAWS)
    assert output["True"].dropped_rows == [0]
    assert output["True"].p_value == check(Y[1:20], simulated=DRAWS[:, 1:20]).p_value
    with pytest.raises(InputError, match="row 0: missing"):
        check(y, fit=fit_line)
