import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.graphics.gofplots import ProbPlot

import qqcover
from qqcover.catalogue.lines import LINES
from qqcover.diagnostics.qq import QQPlot
from qqcover.envelope.limits import FAILED, count_outside
from qqcover.envelope.lines.adaptive import compute_l_moment_ratios
from qqcover.envelope.lines.line import ReferenceLine
from qqcover.models.sample import SampleModel
from qqcover.numerics.sorting import sort_rows


def create_normal_axis(n, positions="r"):
    return QQPlot(SampleModel(), n, 0, "raw", positions).axes.fixed


def test_lines_and_se_band_match_r(r_samples):
    for sample in r_samples.values():
        for name, line in sample["lines"].items():
            result = qqcover.check(sample["values"], band="se", line=name)
            np.testing.assert_allclose([result.intercept, result.slope], line, atol=1e-8)
        points = qqcover.check(sample["values"], band="se").points
        np.testing.assert_allclose(points["theoretical"], sample["theoretical"], atol=1e-8)
        for side in "lower", "upper":
            np.testing.assert_allclose(points[side], sample["se"][side], atol=1e-8)


def test_ell_matches_qqconf(r_samples):
    for sample in r_samples.values():
        result = qqcover.check(sample["values"], band="ell")
        ell = sample["ell"]
        assert (result.intercept, result.slope) == pytest.approx((ell["median"], ell["sn"]))
        for side in "lower", "upper":
            np.testing.assert_allclose(result.points[side], ell[side], atol=1e-6 * ell["sn"])


@given(st.integers(4, 200), st.integers(0, 1000))
def test_huber_line_matches_naive_loop(n, seed):
    x = sort_rows(np.random.default_rng(seed).standard_t(2, (3, n)))
    actual = np.transpose(LINES["robust"].load()(x, create_normal_axis(n)))
    np.testing.assert_allclose(actual, [naive.fit_huber_line(row) for row in x], atol=1e-8)


def test_l_moment_ratios_match_scipy():
    x = sort_rows(np.random.default_rng(0).gamma(2, size=(5, 23)))
    np.testing.assert_allclose(compute_l_moment_ratios(x), stats.lmoment(x, [3, 4], axis=1))


def test_positions_match_scipy_and_statsmodels():
    x = np.arange(17.0)
    np.testing.assert_allclose(create_normal_axis(17, "scipy").quantiles, stats.probplot(x)[0][0])
    expected = ProbPlot(x).theoretical_quantiles
    np.testing.assert_allclose(create_normal_axis(17, "statsmodels").quantiles, expected)


def test_beta_and_ks_bands_match_formulas():
    x = np.random.default_rng(1).normal(5, 2, 30)
    i = np.arange(1, 31)
    fitted = stats.norm(x.mean(), x.std(ddof=1))
    beta, ks = (qqcover.check(x, band=band).points for band in ("beta", "ks"))
    np.testing.assert_allclose(beta["lower"], fitted.ppf(stats.beta.ppf(0.025, i, 31 - i)))
    half_width = np.sqrt(np.log(2 / 0.05) / 60)
    np.testing.assert_allclose(
        ks["upper"], fitted.ppf(np.minimum(naive.compute_positions(30) + half_width, 1))
    )


@pytest.mark.parametrize("band", ["bootstrap", "envelope"])
def test_simulated_bands_match_naive_simulation(band):
    rng = np.random.default_rng(2)
    draws = 40_000
    x = rng.normal(5, 2, 12)
    points = qqcover.check(x, band=band, draws=draws).points
    expected = naive.simulate_band(x, rng, draws, rescaled=band == "envelope")
    # The standard error of a 2.5% quantile, if each rank were normal with the band's width.
    sd = (expected[1] - expected[0]) / 3.92
    error = sd * naive.binomial_standard_error(0.025, draws) / stats.norm.pdf(1.96) * np.sqrt(2)
    assert (np.abs(points[["lower", "upper"]].T.to_numpy() - expected) < 4.5 * error).all()


def test_count_outside_includes_limits_and_fails_zero_slope():
    x = np.asfortranarray([[-1.0, 0, 1], [-1.5, 0, 1.5], [0, 0, 0]])
    line = ReferenceLine(np.zeros(3), np.array([1.0, 1, 0]))
    limit = np.ones((3, 1))
    assert count_outside(x, line, -limit, limit).tolist() == [0, 2, FAILED]


def test_envelope_from_rank_subset_matches_full_envelope(monkeypatch):
    x = np.random.default_rng(3).normal(size=3000)
    full = qqcover.check(x, band="envelope", draws=500, seed=7).points
    monkeypatch.setattr("qqcover.envelope.null.MAX_BUFFER_SIZE", 1)
    monkeypatch.setattr("qqcover.goodness_of_fit.check.MAX_CACHED_SAMPLE_SIZE", 0)
    subset = qqcover.check(x, band="envelope", draws=500, seed=7).points
    # The standard error of a 2.5% quantile of 500 draws.
    error = (full["upper"] - full["lower"]) / 3.92 * 0.12
    assert 0 < ((subset["upper"] - full["upper"]).abs() / error).max() < 3
