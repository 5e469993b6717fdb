"""What must hold for every entry of every table in the catalogue."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import qqcover
from qqcover.catalogue.bands import BANDS
from qqcover.catalogue.distributions import FAMILIES
from qqcover.catalogue.lines import LINE_MEASURES, LINES, POSITIONS
from qqcover.catalogue.methods import TESTS
from qqcover.catalogue.models import DIRECTIONS, MODELS
from qqcover.diagnostics.qq import QQPlot
from qqcover.distributions.families import get_family
from qqcover.distributions.sampling import create_sampler
from qqcover.errors import InputError
from qqcover.goodness_of_fit.factory import create_model, create_qq_plot
from qqcover.models.sample import SampleModel
from qqcover.numerics.seeds import create_rng
from qqcover.numerics.sorting import sort_rows
from qqcover.options import Options

AXIS = QQPlot(SampleModel(), 25, 0, "raw").axes.fixed
REFERENCES = {
    "normal": ("normal", stats.norm()),
    "t given": ("t(df=4)", stats.t(4)),
    "expon": ("expon(loc=free)", stats.expon()),
    "gamma estimated": ("gamma(loc=free)", stats.gamma(3)),
    "uniform": ("uniform(loc=free, scale=free)", stats.uniform()),
}


@pytest.fixture
def batch():
    return sort_rows(np.random.default_rng(0).gamma(3, size=(70, 25)))


def apply_by_row(function, x):
    return np.concatenate([np.array(function(row[None].copy())) for row in x], axis=-1)


@pytest.mark.parametrize("name", LINES)
def test_line_is_batched_and_affine_equivariant(name, batch):
    def line(x):
        return LINES[name].load()(x, replace(AXIS, known=(2, 3)) if name == "known" else AXIS)

    intercept, slope = line(batch)
    np.testing.assert_allclose(apply_by_row(line, batch), [intercept, slope], rtol=1e-12)
    if name != "known":
        np.testing.assert_allclose(line(1e6 + 3 * batch), [1e6 + 3 * intercept, 3 * slope], 1e-8)
    assert np.isnan(line(batch * np.nan)).all()


@pytest.mark.parametrize("name", TESTS)
def test_normality_test_is_batched_and_affine_invariant(name, batch):
    def test(x):
        return TESTS[name].load()(x, 0.05)

    assert 0 < test(batch).mean() < 1
    np.testing.assert_array_equal(apply_by_row(test, batch), test(batch))
    np.testing.assert_array_equal(test(1e6 + 3 * batch), test(batch))


@pytest.mark.parametrize("name", LINE_MEASURES)
def test_line_measure_is_batched_and_scale_equivariant(name, batch):
    def measure(x):
        return LINE_MEASURES[name].load()(x, AXIS, lambda band: np.ones_like(x))

    np.testing.assert_allclose(apply_by_row(measure, batch), measure(batch), atol=1e-12)
    np.testing.assert_allclose(measure(5 + 3 * batch), 3 * measure(batch), atol=1e-9)


@pytest.mark.parametrize("name", DIRECTIONS)
def test_direction_is_batched_and_interval_contains_slope(name, batch):
    def lines(y):
        return DIRECTIONS[name].load()(AXIS.quantiles[None], y, 0.95)

    _, slope, low, high = actual = lines(batch)
    np.testing.assert_allclose(apply_by_row(lines, batch), actual)
    np.testing.assert_allclose(lines(batch + 7).slope, slope)
    assert ((low < slope) & (slope < high)).all()


@pytest.mark.parametrize("name", POSITIONS)
@pytest.mark.parametrize("n", [3, 10, 11, 500])
def test_positions_are_increasing_and_symmetric(name, n):
    positions = POSITIONS[name].load()(n)
    assert (np.diff([0, *positions, 1]) > 0).all()
    np.testing.assert_allclose(positions + positions[::-1], 1)


@pytest.mark.parametrize("name", FAMILIES)
def test_family_sampler_matches_mean(name):
    distribution = get_family(name).create_distribution(dict.fromkeys(FAMILIES[name].required, 6))
    x = create_sampler(distribution)(create_rng(name), (5000, 10))
    assert abs(x.mean() - distribution.mean()) < 4 * distribution.std() / np.sqrt(x.size)


@pytest.mark.parametrize("reference", REFERENCES)
@pytest.mark.parametrize("band", BANDS)
def test_band_is_nested_and_affine_equivariant(band, reference):
    assumed, distribution = REFERENCES[reference]
    x = distribution.rvs(30, random_state=1)
    options = {"band": band, "reference": assumed, "draws": 1000 if BANDS[band].simulated else None}
    narrow, wide = (qqcover.check(x, level=level, **options) for level in (0.75, 0.99))
    limits = [wide.points.lower, narrow.points.lower, narrow.points.upper, wide.points.upper]
    assert all((a <= b).all() for a, b in pairwise(limits))
    assert (narrow.points.lower < narrow.points.upper).all()

    moved = qqcover.check(1e4 + 0.01 * x, level=0.75, **options)
    assert (moved.outside_rows, moved.p_value) == (narrow.outside_rows, narrow.p_value)
    np.testing.assert_allclose(moved.points.upper, 1e4 + 0.01 * narrow.points.upper, rtol=1e-12)


@pytest.mark.parametrize("name", MODELS)
def test_model_residuals_are_invariant_to_predictor_units(name):
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"x": rng.normal(size=40), "y": rng.poisson(3, 40) + 1, "total": 20})
    model = MODELS[name].load()
    options = {"family": name, "draws": 200, "trials": "total" if model.has_trials else None}
    if model.support_upper == 1 and not model.has_trials:
        frame["y"] /= 20
    for residual in MODELS[name].load().residual_kinds:
        plain = qqcover.check(frame, "y ~ x", residual=residual, **options)
        moved = qqcover.check(frame, "y ~ I(100 + 7 * x)", residual=residual, **options)
        assert (plain.points.lower < plain.points.upper).all()
        np.testing.assert_allclose(moved.points.observed, plain.points.observed, atol=1e-5)


@pytest.mark.parametrize("family", MODELS)
def test_unknown_residual_error_lists_valid_names(family):
    options = Options(family=family, residual="working")
    model = create_model(options)
    with pytest.raises(InputError, match=", ".join(model.residual_kinds)):
        create_qq_plot(model, 10, 1, options)
