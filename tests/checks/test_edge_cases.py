"""Edge cases of the input of `check`."""

import naive
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from qqcover import InputError, check
from qqcover.catalogue.bands import BANDS


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def get_annotations(ax):
    return {text.get_text() for text in ax.texts}


def assert_type_i_error_is_five_percent(checks):
    rejections = [not result.consistent for result in checks]
    assert abs(np.mean(rejections) - 0.05) < 3.5 * naive.binomial_standard_error(
        0.05, len(rejections)
    )


def test_missing_value_is_dropped_and_reported():
    result = check([1, None, 3, 4, 7])
    assert (result.n, result.dropped_rows) == (4, [1])
    np.testing.assert_allclose(
        result.points.theoretical, stats.norm.ppf(naive.compute_positions(4))
    )
    assert "Dropped row 1" in str(result)


def test_row_labels_survive_dropped_rows(rng):
    frame = pd.DataFrame({"x": np.arange(12.0), "y": rng.normal(size=12)}, index=range(1, 13))
    frame.loc[[2, 5], "y"], frame.loc[9, "y"] = np.nan, 15
    for result in check(frame, "y ~ x"), check(frame.y):
        assert result.dropped_rows == [2, 5]
        assert result.outside_rows[-1] == 9
        assert result.departure.shape == ["a single outlier"]


def test_column_vector_is_accepted():
    points = check([[3], [1], [2], [5], [4]]).points
    assert (points.observed.tolist(), points.row.tolist()) == ([1, 2, 3, 4, 5], [1, 2, 0, 4, 3])


def test_check_is_invariant_to_location_and_scale(rng):
    x = rng.gamma(2, size=40)
    results = [check(values) for values in (x, x + 1e9, x * 1e-12, x * 1e100, x - x.mean())]
    assert results[0].outside
    assert len({(tuple(result.outside_rows), result.p_value) for result in results}) == 1


@pytest.mark.parametrize("options", [{"band": "se"}, {"line": "quartile"}])
def test_equal_quartiles_raise(options):
    with pytest.raises(InputError, match="quartiles coincide"):
        check([0] * 17 + [1, 2, 3], **options)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([0.1] * 9, "constant"),
        ([1, 2], "too few"),
        ([], "too few"),
        ([1, 2, "x", 4], "row 2 holds text"),
        ([1, 2, 3, np.inf], "row 3 is infinite"),
    ],
)
def test_invalid_sample_raises_with_cause(values, cause):
    with pytest.raises(InputError, match=cause):
        check(values)


@pytest.mark.parametrize("band", BANDS)
def test_exact_exponential_quantiles_are_inside_band(band):
    result = check(stats.expon.ppf(naive.compute_positions(100)), reference="expon", band=band)
    assert abs(result.intercept) < 0.03
    assert result.outside == 0
    assert result.points.lower.min() >= -1e-15  # 0, but for rounding


def test_exact_t_quantiles_recover_df_and_scale():
    result = check(10 * stats.t.ppf(naive.compute_positions(100), 5), reference="t")
    assert result.outside == 0
    assert (result.parameters["df"], result.slope) == pytest.approx((5, 10), rel=0.15)


@pytest.mark.parametrize("reference", [stats.t(3), stats.t(df=3), {"family": "t", "df": 3}])
def test_fixed_df_determines_axis_and_band(reference, rng):
    result, i = check(rng.standard_t(9, 30), reference=reference, band="beta"), np.arange(1, 31)
    np.testing.assert_allclose(
        result.points.theoretical, stats.t.ppf(naive.compute_positions(30), 3)
    )
    standard = stats.t.ppf(stats.beta.ppf(0.975, i, 31 - i), 3)
    np.testing.assert_allclose(result.points.upper, result.intercept + result.slope * standard)


def test_bands_are_nested_by_level(rng):
    x = rng.normal(size=30)
    narrow, wide = (check(x, level=level).points for level in (0.75, 0.99))
    assert ((wide.lower < narrow.lower) & (narrow.upper < wide.upper)).all()


def test_plot_annotates_only_outside_points(rng):
    result = check(np.append(rng.normal(size=30), 6))
    assert (
        get_annotations(result.plot())
        == get_annotations(result.plot(view="worm"))
        == set(map(str, result.outside_rows))
    )
    assert "30" in get_annotations(result.plot())
    assert get_annotations(check(stats.norm.ppf(naive.compute_positions(30))).plot()) == set()


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_large_offset_preserves_type_i_error(family, rng):
    def simulate_table():
        frame = pd.DataFrame({"x": rng.normal(size=30), "o": rng.uniform(0, 12, 30)})
        eta = 0.3 * frame.x + frame.o
        return frame.assign(y=rng.poisson(np.exp(eta)) if family == "poisson" else rng.normal(eta))

    options = {"family": family, "offset": "o", "draws": 99}
    assert_type_i_error_is_five_percent(
        check(simulate_table(), "y ~ x", seed=s, **options) for s in range(200)
    )


def test_weights_preserve_type_i_error_and_zero_weight_is_dropped(rng):
    weights = np.append(0, np.tile([1, 100], 15))
    noise = 1 / np.sqrt(np.maximum(weights, 1e-6))
    results = [check(rng.normal(5, noise), weights=weights, draws=99, seed=s) for s in range(300)]
    assert_type_i_error_is_five_percent(results)
    assert results[0].dropped_rows == [0]
    assert "zero weight" in str(results[0])


def test_unit_leverage_row_is_dropped(rng):
    frame = pd.DataFrame({"g": list("bbbbcccca"), "y": rng.normal(size=9)})
    result = check(frame, "y ~ g")
    assert (result.n, result.dropped_rows) == (8, [8])
    assert "leverage" in str(result)
    assert result.coefficients["Intercept"] == pytest.approx(frame.y[8])


def test_collinear_term_is_dropped_and_reported(rng):
    frame = pd.DataFrame({"x": rng.normal(size=20), "y": rng.normal(size=20)})
    result = check(frame.assign(z=0.3 * frame.x + 1), "y ~ x + z")
    pd.testing.assert_frame_equal(result.points, check(frame, "y ~ x").points)
    assert "collinear with earlier terms: z" in str(result)


def test_perfect_fit_and_separation_raise():
    frame = pd.DataFrame({"x": np.arange(20.0)})
    with pytest.raises(InputError, match="perfect fit"):
        check(frame.assign(y=0.1 * frame.x + 3), "y ~ x")
    with pytest.raises(InputError, match="separat"):
        check(frame.assign(y=frame.x > 9), "y ~ x", family="binomial")


def test_extreme_count_has_finite_residual():
    result = check([1, 2, 3] * 10 + [200], family="poisson")
    assert np.isfinite(result.points.observed).all()
    assert 30 in result.outside_rows


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_low_float_counts_preserve_type_i_error_with_default_seed(family, rng):
    def simulate_counts():
        y = rng.poisson(0.5, 40) if family == "poisson" else rng.random(40) < 0.4
        return {"x": rng.normal(size=40), "y": y.astype(float)}

    # Without a predictor, the count of ones is all that 0/1 data have apart from their order.
    formula = "y ~ 1" if family == "poisson" else "y ~ x"
    assert_type_i_error_is_five_percent(
        check(simulate_counts(), formula, family=family, draws=99) for _ in range(500)
    )


def test_borderline_count_result_reports_randomization():
    def check_counts(threes):
        return check([0] * 30 + [1] * 10 + [3] * threes, family="poisson", aspects="shape")

    results = [check_counts(threes) for threes in (0, 3, 4, 5, 6, 7, 8)]
    assert any("depends on the randomization" in str(result) for result in results)
    assert "randomization" not in str(check([0] * 30 + [20] * 10, family="poisson"))


def test_small_departure_in_large_sample_is_reported_as_slight(rng):
    result = check(rng.standard_t(50, 50_000), draws=200)
    assert not result.consistent
    assert (result.departure.size, result.departure.shape) == ("slight", ["heavy tails"])
    assert "slight" in str(result)


def test_plot_of_million_points_keeps_extremes_and_is_small(rng, tmp_path):
    x = rng.standard_t(10, 1_000_000)
    result = check(x, draws=20, band="envelope", level=0.5)
    points = result.points
    assert (
        result.outside
        == ((points.observed < points.lower) | (points.observed > points.upper)).sum()
        > 1000
    )
    plotted = np.concatenate([layer.get_offsets()[:, 1] for layer in result.plot().collections[1:]])
    assert set(np.sort(x)[[0, 1, 50, -50, -2, -1]]) <= set(plotted)
    result.save(tmp_path / "plot.svg")
    assert (tmp_path / "plot.svg").stat().st_size < 300_000
