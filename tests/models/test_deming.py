import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from qqcover.models.deming import compute_moments, fit_orthogonal, fit_x_on_y


def fit_y_on_x(x, y, level):
    return compute_moments(x, y, level).fit_y_on_x()


FITS = (fit_y_on_x, fit_x_on_y, fit_orthogonal)
UNDEFINED_LINE = (np.nan, np.nan, -np.inf, np.inf)


def draw_pairs(seed, dataset_count=1, n=30):
    x, noise = np.random.default_rng(seed).normal(size=(2, dataset_count, n))
    return x + 3, 1 - 2 * x + noise


def fit_single_dataset(fit, x, y):
    return np.ravel(fit(np.array([x]), np.array([y]), 0.95))


def test_least_squares_lines_match_scipy():
    x, y = draw_pairs(0)
    t = stats.t.ppf(0.95, 28) * np.array([0, -1, 1])
    forward = stats.linregress(x[0], y[0])
    inverse = stats.linregress(y[0], x[0])
    expected = [forward.intercept, *(forward.slope + t * forward.stderr)]
    np.testing.assert_allclose(np.ravel(fit_y_on_x(x, y, 0.9)), expected)
    expected = [-inverse.intercept / inverse.slope, *(1 / (inverse.slope - t * inverse.stderr))]
    np.testing.assert_allclose(np.ravel(fit_x_on_y(x, y, 0.9)), expected)


@pytest.mark.parametrize("ratio", [0.1, 1, 25])
def test_orthogonal_limits_invert_pearson_test(ratio):
    x, y = draw_pairs(1)
    _, *slopes = np.ravel(fit_orthogonal(x, y, 0.95, ratio))
    p = [stats.pearsonr(y[0] - b * x[0], ratio * x[0] + b * y[0]).pvalue for b in slopes]
    np.testing.assert_allclose(p, [1, 0.05, 0.05])


def test_orthogonal_fit_tends_to_least_squares_at_extreme_ratios():
    x, y = draw_pairs(2)
    np.testing.assert_allclose(fit_orthogonal(x, y, 0.95, 1e30), fit_y_on_x(x, y, 0.95))
    np.testing.assert_allclose(fit_orthogonal(x, y, 0.95, 1e-30), fit_x_on_y(x, y, 0.95))


@pytest.mark.parametrize("n", [5, 40])
@pytest.mark.parametrize(
    ("fit", "x_sd", "y_sd", "options"),
    [
        (fit_y_on_x, 0, 0.3, {}),
        (fit_x_on_y, 0.05, 0, {}),
        (fit_orthogonal, 0.03, 0.06, {"ratio": 4}),
    ],
)
def test_slope_intervals_have_nominal_coverage(fit, x_sd, y_sd, options, n):
    dataset_count = 20_000
    truth, x_error, y_error = np.random.default_rng(3).normal(size=(3, dataset_count, n))
    lines = fit(truth + x_sd * x_error, 1.5 * truth + y_sd * y_error, 0.9, **options)
    covered = (lines.slope_lower <= 1.5) & (lines.slope_upper >= 1.5)
    assert covered.mean() == pytest.approx(0.9, abs=4 * np.sqrt(0.09 / dataset_count))


@pytest.mark.parametrize("fit", FITS)
def test_batch_fit_matches_rows_and_isolates_failures(fit):
    x, y = draw_pairs(4, dataset_count=4)
    y[2, 5] = np.nan
    for xs in x, x[:1]:
        rows = [fit_single_dataset(fit, xs[j % len(xs)], y[j]) for j in range(4)]
        np.testing.assert_allclose(np.transpose(fit(xs, y, 0.95)), rows)
        assert np.isnan(rows).all(axis=1).tolist() == [False, False, True, False]


@pytest.mark.parametrize("fit", FITS)
@given(seed=st.integers(0, 999), power=st.integers(-250, 250), shift=st.floats(-1e8, 1e8))
def test_slopes_are_invariant_to_common_scale_and_shift(fit, seed, power, shift):
    x, y = draw_pairs(seed)
    transformed = fit((x + shift) * 10.0**power, (y - shift) * 10.0**power, 0.95)
    np.testing.assert_allclose(transformed[1:], fit(x, y, 0.95)[1:], rtol=1e-6)


@given(seed=st.integers(0, 999), ratio=st.floats(1e-3, 1e3))
def test_deming_slope_is_bracketed_and_inverts_with_axes(seed, ratio):
    x, y = draw_pairs(seed)
    slope = fit_orthogonal(x, y, 0.95, ratio).slope
    assert fit_x_on_y(x, y, 0.95).slope < slope < fit_y_on_x(x, y, 0.95).slope
    assert 1 / fit_orthogonal(y, x, 0.95, 1 / ratio).slope == pytest.approx(slope)


@pytest.mark.parametrize("fit", FITS)
def test_fit_of_collinear_points_has_zero_width_interval(fit):
    x = np.arange(7) / 10
    np.testing.assert_allclose(fit_single_dataset(fit, x, 2 - 3 * x), [2, -3, -3, -3], rtol=1e-13)


def test_fit_handles_constant_input():
    varied = [1, 2, 4]
    constant = [0.1] * 3
    for fit in FITS:
        np.testing.assert_equal(fit_single_dataset(fit, constant, varied), UNDEFINED_LINE)
        assert np.isnan(fit_single_dataset(fit, constant, constant)[:2]).all()
    np.testing.assert_equal(fit_single_dataset(fit_x_on_y, varied, constant), UNDEFINED_LINE)
    for fit in fit_y_on_x, fit_orthogonal:
        np.testing.assert_equal(fit_single_dataset(fit, varied, constant), [0.1, 0, 0, 0])


def test_fit_handles_uncorrelated_input():
    x = np.array([0.1, 0.3, 0.1, 0.3])
    y = np.array([0.7, 0.7, 0.9, 0.9])
    assert fit_single_dataset(fit_y_on_x, x, y)[1] == 0
    assert fit_single_dataset(fit_orthogonal, 2 * x, y)[1] == 0
    for line in (
        fit_single_dataset(fit_x_on_y, x, y),
        fit_single_dataset(fit_orthogonal, x, y),
        fit_single_dataset(fit_orthogonal, x, 2 * y),
    ):
        np.testing.assert_equal(line, UNDEFINED_LINE)
