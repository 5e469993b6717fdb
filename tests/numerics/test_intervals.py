import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from qqcover.models.rounding_cells import RoundingCells
from qqcover.numerics.intervals import compute_interval_quantiles


@given(st.integers(1, 200), st.floats(0.01, 5), st.integers(0, 999))
def test_interval_quantiles_invert_mixture_cdf(n, width, seed):
    midpoints = np.random.default_rng(seed).normal(size=(2, n)).round(1)
    quantiles = compute_interval_quantiles(midpoints, np.full((2, n), width))
    masses = ((quantiles[:, :, None] - midpoints[:, None]) / width + 0.5).clip(0, 1).sum(axis=2)
    np.testing.assert_allclose(masses, np.tile(np.arange(n) + 0.5, (2, 1)), atol=1e-6)


def test_interval_quantiles_handle_zero_widths_and_failed_fits():
    midpoints = np.array([[3.0, 1.0, 1.0, 2.0], [1.0, np.nan, 2.0, 3.0]])
    exact, failed = compute_interval_quantiles(midpoints, np.zeros((2, 4)))
    np.testing.assert_allclose(exact, [1, 1, 2, 3], atol=1e-6)
    assert np.isnan(failed).all()


def test_cells_end_halfway_between_recordable_values():
    rounding = RoundingCells(np.array([9.0, 10.0, 12.0]), np.array([0.1, 1.0]), 0.1)
    y = np.array([8.02, 9.96, 10.4, 10.6, 13.7, 15.1])
    midpoints, widths = rounding.observe(y, (-np.inf, 15.2))
    np.testing.assert_allclose(midpoints - widths / 2, [7.95, 9.95, 9.95, 10.5, 13.5, 14.5])
    np.testing.assert_allclose(midpoints + widths / 2, [8.05, 10.5, 10.5, 11.5, 14.5, 15.2])
