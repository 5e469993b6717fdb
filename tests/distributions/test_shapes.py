from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from qqcover.dataset import Dataset, Design
from qqcover.diagnostics.qq import QQPlot
from qqcover.distributions import shapes
from qqcover.distributions.axis import LINE_ERROR, ReferenceQuantiles, r_positions
from qqcover.distributions.reference import as_reference
from qqcover.distributions.shapes import ShapeEstimator
from qqcover.envelope.limits import count_outside
from qqcover.errors import InputError
from qqcover.goodness_of_fit.factory import create_model, create_procedure, create_qq_plot
from qqcover.models.sample import SampleModel
from qqcover.options import Options

pytestmark = pytest.mark.filterwarnings("error")

DRAWS = 2000


def create_estimator(reference, n):
    return ShapeEstimator(as_reference(reference), r_positions(n))


def draw_sorted_samples(distribution, datasets, n):
    return np.asfortranarray(np.sort(distribution.rvs((datasets, n), random_state=1)))


def count_points_outside(reference, x, draws=DRAWS):
    """Return each dataset's count outside its band, and the fraction of datasets per band."""
    options = Options(reference)
    design = Design.from_sample_size(x.shape[1])
    qq = create_qq_plot(create_model(options, regression=False), design.n, 0, options)
    method = create_procedure(qq, options, draws)
    fit = qq.model.fit(Dataset(design, x[:1]))
    rng = np.random.default_rng(1)
    counts = np.empty(len(x), int)
    band_fractions = []
    for datasets, values, axis in qq.axes.group_by_axis(x, {}):
        lower, upper, *_ = method.rule(method.create_null_sampler(axis, design, fit, rng), 0.95)
        line = method.base_rule(values, axis)
        counts[datasets] = count_outside(values, line, lower[:, None], upper[:, None])
        band_fractions.append(len(values) / len(x))
    return counts, band_fractions


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("t", [0.8]),
        ("t", [5]),
        ("gamma", [0.3]),
        ("chi2", [7]),
        ("weibull_min", [1.5]),
        ("lognorm", [0.6]),
        ("genextreme", [-0.3]),
        ("genpareto", [-1.5]),
        ("skewnorm", [-3]),
        ("gennorm", [4]),
        ("pareto", [0.7]),
        ("invgauss", [0.5]),
        ("triang", [0.97]),
        ("beta", [2, 5]),
        ("johnsonsu", [-1, 2]),
    ],
)
def test_estimator_recovers_shapes_from_exact_quantiles(name, truth):
    n = 20_000
    x = 3 + 10 * getattr(stats, name).ppf(r_positions(n), *truth)
    estimate = create_estimator({"family": name, "loc": "free", "scale": "free"}, n)
    assert estimate(x[None])[0] == pytest.approx(truth, rel=0.04)
    for fixed in {"loc": 3, "scale": "free"}, {"loc": "free", "scale": 10}, {"loc": 3, "scale": 10}:
        estimate = create_estimator({"family": name, **fixed}, n)
        assert estimate(x[None])[0] == pytest.approx(truth, rel=0.04)


@pytest.mark.parametrize("n", [30, 3000])
@pytest.mark.parametrize(
    "distribution",
    [stats.gamma(0.4), stats.gamma(3), stats.gamma(1e6), stats.beta(2, 5), stats.beta(2000, 7000)],
    ids=lambda distribution: str(distribution.args),
)
def test_fixed_location_estimates_are_near_maximum_likelihood(distribution, n):
    x = draw_sorted_samples(distribution, 40, n)
    fixed = {"floc": 0} | ({"fscale": 1} if len(distribution.args) == 2 else {})
    best = np.log([distribution.dist.fit(row, **fixed)[:-2] for row in x])
    error = np.sqrt(2 / n)  # of the logarithm of a large shape
    assert (np.log(create_estimator(distribution.dist.name, n)(x)) - best).std() < error


def test_estimator_respects_fixed_shape():
    x = stats.beta.ppf(r_positions(5000), 2, 5)[None]
    assert create_estimator({"family": "beta", "a": 2}, 5000)(x)[0] == pytest.approx([5], rel=0.03)


def test_scaled_t_quantiles_lie_inside_their_band():
    x = 10 * stats.t.ppf(r_positions(100), 5)[None]
    assert create_estimator("t", 100)(x)[0] == pytest.approx([5], rel=0.1)
    assert count_points_outside("t", x)[0] == [0]


@pytest.mark.parametrize("n", [1000, 1_000_000])
def test_estimator_rmse_is_near_cramer_rao_bound(n):
    """The bound is for a lognormal's s, with loc and scale unknown."""
    s = 0.5
    datasets = 1000
    shift = np.exp(2 * s * s) * (1 + s * s) / s**2
    mixed = np.exp(s * s / 2) / s**2
    best_sd = np.sqrt(1 / (2 / s**2 - (2 * s * mixed) ** 2 / (shift - (s * mixed) ** 2)) / n)
    # Only the ranks that are read need drawing: uniform order statistics are sums of gammas.
    ranks = shapes.select_spaced_ranks(n)
    sums = np.random.default_rng(1).gamma(np.diff([-1, *ranks, n]), size=(datasets, len(ranks) + 1))
    sums = sums.cumsum(axis=1)
    estimate = create_estimator("lognorm(loc=free)", n)
    x = np.zeros((1, n))
    errors = []
    for values in stats.lognorm.ppf(sums[:, :-1] / sums[:, -1:], s):
        x[0, ranks] = values
        errors.append(estimate(x)[0, 0] - s)
    assert 0.9 < np.sqrt(np.mean(np.square(errors))) / best_sd < 1.25
    assert 5 < len(set(errors)) < 40


@given(shift=st.floats(-1e3, 1e3), exponent=st.integers(-200, 200))
def test_estimator_is_location_and_scale_invariant(shift, exponent):
    estimate = create_estimator("t", 30)
    x = draw_sorted_samples(stats.t(3), 20, 30)
    np.testing.assert_array_equal(estimate((x + shift) * 10.0**exponent), estimate(x))


@pytest.mark.parametrize("name", ["gamma", "beta"])
def test_batch_estimates_match_single_estimates_across_threads(name):
    x = draw_sorted_samples(stats.beta(1, 4), 60, 200)
    shared = create_estimator(name, 200)
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(shared, x[::-1, None]))
    np.testing.assert_array_equal(np.concatenate(rows)[::-1], create_estimator(name, 200)(x))


@pytest.mark.parametrize("name", ["t", "gamma", "gamma(loc=free)", "genpareto", "beta", "invgauss"])
def test_degenerate_datasets_get_a_usable_axis(name):
    x = np.array([[np.nan] * 20, [2] * 20, [0] * 17 + [1, 2, 3], [*range(19), 1e300]], order="F")
    for _, _, axis in QQPlot(
        SampleModel(reference=as_reference(name)), 20, 0, "raw"
    ).axes.group_by_axis(x, {}):
        assert ((axis.order_statistic_sds > 0) & np.isfinite(axis.order_statistic_sds)).all()


@pytest.mark.parametrize(
    ("reference", "n", "reason"),
    [
        ("genexpon", 50, "at most two shapes"),
        ("gamma(loc=free)", 3, "at least 4 values"),
        ("beta", 3, "at least 4 values"),
        ("irwinhall", 50, "must be an integer"),
        ("erlang", 50, "must be an integer"),
        ("loguniform", 50, "location and scale"),
        ({"family": "beta", "a": -1}, 50, "no value is valid"),
    ],
)
def test_estimator_error_names_cause_and_remedy(reference, n, reason):
    with pytest.raises(InputError, match=f"{reason}.* Give .* with the reference"):
        create_estimator(reference, n)


def test_estimator_raises_on_grid_timeout(monkeypatch):
    monkeypatch.setattr(shapes, "GRID_TIMEOUT", -1)
    with pytest.raises(InputError, match="too slow"):
        create_estimator("gamma", 50)


@pytest.mark.parametrize("distribution", [stats.gamma(2), stats.t(8)], ids=["gamma", "t"])
def test_order_statistic_sds_match_simulation(distribution):
    n = 500
    datasets = 4000
    inner = slice(10, -10)
    x = draw_sorted_samples(distribution, datasets, n)
    sd = x.std(axis=0)
    error = np.sqrt((stats.kurtosis(x) + 2) / (4 * datasets))
    depth = np.minimum(np.arange(1, n + 1), np.arange(n, 0, -1))
    # Four standard errors of a simulated sd, and the large-sample formula's own O(1 / depth).
    tolerance = 4 * error + 0.5 / depth
    line_error = LINE_ERROR * np.ptp(distribution.ppf([0.25, 0.75])) / np.sqrt(n)
    for fixed_location_scale, expected in ((0, 1), sd), ((None, None), np.hypot(sd, line_error)):
        actual = ReferenceQuantiles(
            distribution, r_positions(n), fixed_location_scale=fixed_location_scale
        ).order_statistic_sds
        assert (np.abs(actual / expected - 1) < tolerance)[inner].all()


@pytest.mark.parametrize(
    ("reference", "distribution", "n"),
    [
        ("t", stats.t(1), 200),  # the largest size for a t in results/calibrated_size.csv
        ("t", stats.t(30), 20),  # and the least
        ("t", stats.t(5), 40),
        ("gamma(loc=free)", stats.gamma(1), 40),
        ("weibull(loc=free)", stats.weibull_min(1.5), 40),
        ("lognormal(loc=free)", stats.lognorm(0.3), 40),
        ("gamma", stats.gamma(0.5), 40),
        ("gamma(scale=1)", stats.gamma(8), 40),
        ("beta(a=2)", stats.beta(2, 5), 20),
        ("beta", stats.beta(2, 5), 20),
    ],
    ids=lambda value: str(getattr(value, "args", value)),
)
def test_calibrated_band_type_i_error_matches_alpha(reference, distribution, n):
    """The documented tolerance is 0.015. Each shared band adds Monte Carlo error."""
    # With two shapes to estimate, few datasets share a band.
    datasets, draws = (2000, 199) if reference == "beta" else (10_000, DRAWS)
    flagged, band_fractions = count_points_outside(
        reference, draw_sorted_samples(distribution, datasets, n), draws
    )
    error = np.sqrt(0.05 * 0.95 * (1 / datasets + np.square(band_fractions).sum() / draws))
    assert abs((flagged != 0).mean() - 0.05) < 0.015 + 2 * error
