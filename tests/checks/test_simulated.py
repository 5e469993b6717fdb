"""Labelled draws, and user models that predict the mean instead of the response."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

from qqcover import InputError, check, check_each
from qqcover.checks.simulated import align_draws

N = 120
RNG = np.random.default_rng(5)
X = RNG.normal(size=N)
Y = 2 * X + RNG.normal(size=N)
DRAWS = 2 * X + RNG.normal(size=(N, N))  # The shape cannot tell the axes apart.
MEAN_DRAWS = 2 * X + RNG.normal(size=(200, 2)) @ np.vander(X, 2).T / np.sqrt(N)


@pytest.mark.parametrize("draw_dimension", ["sample", "draw", "__sample__", "Draws"])
def test_square_xarray_is_read_by_dimension_names(draw_dimension):
    wrong_sign = xr.DataArray(-DRAWS.T, dims=["obs", draw_dimension])
    result = check(Y, simulated=wrong_sign)
    assert not result.consistent
    assert result.to_dict() == check(Y, simulated=-DRAWS).to_dict()


@pytest.mark.parametrize("order", list(permutations(["chain", "draw", "y_dim_0"])))
def test_align_draws_accepts_any_dimension_order(order):
    draws = xr.DataArray(DRAWS.reshape(2, -1, N), dims=["chain", "draw", "y_dim_0"])
    dataset = draws.transpose(*order).to_dataset(name="y")
    actual = align_draws(dataset, Y).reshape(-1, N)
    np.testing.assert_array_equal(np.sort(actual, axis=0), np.sort(DRAWS, axis=0))


def test_align_draws_uses_dimensions_of_xarray_data():
    data = xr.Dataset({"y": (("site", "sample"), Y.reshape(10, 12))}, {"site": list("abcdefghij")})
    draws = xr.DataArray(DRAWS.reshape(N, 10, 12), data.coords, ["run", "site", "sample"])
    np.testing.assert_array_equal(align_draws(draws[:, ::-1].T, data), DRAWS)


def test_align_draws_matches_labels_but_not_positions():
    labels = [f"row {index}" for index in range(N)]
    labelled = xr.DataArray(DRAWS, {"obs": labels}, ["draw", "obs"])[:, ::-1]
    for draws in labelled, labelled.to_pandas():
        np.testing.assert_array_equal(align_draws(draws, pd.Series(Y, labels)), DRAWS)
    numbered = xr.DataArray(DRAWS, {"obs": range(N)}, ["draw", "obs"])
    for draws in numbered, xr.DataArray(DRAWS), pd.DataFrame(DRAWS):
        np.testing.assert_array_equal(align_draws(draws, pd.Series(Y, range(N)[::-1])), DRAWS)


def test_check_each_reads_dimension_names():
    actual = check_each(Y, by=X > 0, simulated=xr.DataArray(DRAWS.T, dims=["obs", "sample"]))
    assert actual.to_dict() == check_each(Y, by=X > 0, simulated=DRAWS).to_dict()


def test_ambiguous_xarray_is_refused():
    draws = xr.DataArray(DRAWS, dims=["a", "b"])
    with pytest.raises(InputError, match="which dimension"):
        check(Y, simulated=draws)
    with pytest.raises(InputError, match="pass one"):
        check(Y, simulated=xr.Dataset({"y": draws, "mu": draws}))


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (Y, {"simulated": MEAN_DRAWS}),
        (RNG.poisson(np.exp(X / 2)), {"simulated": np.exp(MEAN_DRAWS / 4)}),
        (RNG.binomial(1, stats.norm.cdf(X)), {"simulated": stats.norm.cdf(MEAN_DRAWS / 2)}),
        (Y, {"fit": lambda y: stats.norm(np.polyval(np.polyfit(X, y, 1), X), 0.1), "draws": 39}),
    ],
)
def test_draws_of_mean_are_reported_first(y, options):
    result = check(y, **options)
    assert not result.consistent
    assert "far too narrow" in result.aspects["finding"][0]
    assert "far too narrow" in str(result).splitlines()[1]


@pytest.mark.parametrize("draws", [DRAWS, -DRAWS, DRAWS + 5, DRAWS - X])
def test_wrong_mean_is_not_reported_as_narrow_draws(draws):
    assert "too narrow" not in str(check(Y, simulated=draws))


def test_fit_accepts_transformed_random_variable():
    def fit(y):
        return stats.exp(stats.Normal(mu=2 * X + np.mean(np.log(y) - 2 * X), sigma=1.0))

    errors = Y - 2 * X
    actual = check(np.exp(Y), fit=fit, draws=39).points["observed"]
    np.testing.assert_allclose(actual, np.sort(errors - errors.mean()), atol=1e-8)
