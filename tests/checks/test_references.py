"""Checks respect the parameters that a reference fixes, and its support."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from qqcover import InputError, check
from qqcover.catalogue.bands import BANDS
from qqcover.catalogue.lines import LINES
from qqcover.distributions.axis import r_positions
from qqcover.distributions.reference import as_reference

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compute_quantiles(distribution, n=200):
    return distribution.ppf(r_positions(n))


def run_check(x, reference, band="calibrated", **options):
    draws = 200 if BANDS[band].simulated else None
    return check(x, reference=reference, band=band, draws=draws, **options)


# For each reference, a distribution that it admits, and one of the same shape that it does not.
CASES = {
    "uniform": ("uniform", stats.uniform(), stats.uniform(0, 0.5)),
    "frozen": (stats.uniform(), stats.uniform(), stats.uniform(0, 0.5)),
    "Normal": (stats.Normal(), stats.norm(), stats.norm(50, 10)),
    "Uniform": (stats.Uniform(a=2, b=5), stats.uniform(2, 3), stats.uniform(2, 2)),
    "frozen t": (stats.t(3), stats.t(3), stats.t(3, scale=3)),
    "expon": ("expon", stats.expon(0, 3), stats.expon(3, 3)),
    "loc": ("normal(loc=1)", stats.norm(1, 9), stats.norm(9, 9)),
    "scale": ("normal(scale=2)", stats.norm(7, 2), stats.norm(7, 5)),
    "uniform scale": ("uniform(scale=free)", stats.uniform(0, 7), stats.uniform(5, 7)),
    "shape and loc": ("t(loc=0)", stats.t(4, 0, 3), stats.t(4, 6, 3)),
    "shape and scale": ("t(scale=1)", stats.t(9, 5), stats.t(9, 5, 0.3)),
}


@pytest.mark.parametrize("band", BANDS)
@pytest.mark.parametrize("case", CASES)
def test_band_respects_fixed_parameters(case, band):
    reference, admitted, rejected = CASES[case]
    assert run_check(compute_quantiles(admitted, 100), reference, band).outside == 0
    result = run_check(compute_quantiles(rejected, 100), reference, band)
    assert result.outside > 0
    assert not result.consistent


@pytest.mark.parametrize("line", LINES)
@pytest.mark.parametrize("case", ["uniform", "expon", "loc", "scale"])
def test_line_respects_fixed_parameters_or_raises(case, line):
    reference, admitted, rejected = CASES[case]
    if line == "adaptive" or (line == "known" and case != "uniform"):
        with pytest.raises(InputError, match=f"the {line} line"):
            run_check(compute_quantiles(admitted), reference, line=line)
        return
    result = run_check(compute_quantiles(admitted), reference, line=line)
    assert result.consistent
    assert (result.intercept, result.slope) == pytest.approx(admitted.args or (0, 1), 0.03, 0.03)
    assert not run_check(compute_quantiles(rejected), reference, line=line).consistent


@pytest.mark.parametrize("name", ["weibull", "lognormal", "gamma"])
def test_shifted_distribution_requires_free_location(name):
    y = compute_quantiles(
        stats.weibull_min(1.2, 1000, 300) if name != "lognormal" else stats.lognorm(0.8, 1000, 300)
    )
    assert not run_check(y, name).consistent
    free = run_check(y, f"{name}(loc=free)")
    assert free.consistent
    assert 970 < free.parameters["loc"] == free.intercept < y.min()
    assert "loc and scale estimated" in str(free).splitlines()[0]


@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from(["expon", "gamma", "weibull", "lognorm(s=2, "]))
def test_estimated_location_is_below_minimum(seed, name):
    y = 5 + np.random.default_rng(seed).gamma(0.3 + seed % 4, size=25)
    result = check(y, reference=f"{name}{'(' * ('(' not in name)}loc=free)", band="ks")
    assert result.parameters["loc"] < y.min()
    assert result.intercept < y.min()


@pytest.mark.parametrize(("name", "shape", "power"), [("weibull", "c", -1), ("lognormal", "s", 1)])
def test_log_family_check_equals_check_of_logarithms(name, shape, power, rng):
    y = 40 * rng.weibull(2, 60)
    result = run_check(y, name)
    transformed = run_check(1e-3 * y**2.5, name)
    assert (transformed.p_value, transformed.outside_rows) == (result.p_value, result.outside_rows)
    assert transformed.parameters[shape] == pytest.approx(result.parameters[shape] * 2.5**power)
    assert result.intercept == 0
    np.testing.assert_array_equal(result.points.observed, np.sort(y))
    if name == "lognormal":
        logs = run_check(np.log(y), "normal")
        assert result.p_value == logs.p_value
        np.testing.assert_allclose(result.points.upper, np.exp(logs.points.upper))


def test_weibull_estimates_are_in_data_units():
    result = run_check(compute_quantiles(stats.weibull_min(1.7, scale=30)), "weibull")
    assert result.parameters == pytest.approx({"c": 1.7, "scale": 30})
    np.testing.assert_allclose(result.slope * result.points.theoretical, result.points.observed)
    assert "from 0, with its c and scale estimated" in str(result).splitlines()[0]


@pytest.mark.parametrize("band", ["calibrated", "se", "ks"])
@pytest.mark.parametrize(
    ("name", "extra"),
    [
        ("beta", [0, 1]),
        ("beta", [-0.1, 1.2]),
        ("lognormal", [0, -3]),
        ("gamma", [0]),
        ("expon", [-0.01]),
    ],
)
def test_out_of_support_values_are_rejected_and_reported(name, extra, band, rng):
    result = run_check([*extra, *rng.beta(1.5, 3, 80)], name, band)
    assert not result.consistent
    assert set(range(len(extra))) <= set(result.outside_rows)
    assert ("exactly 0" if 0 in extra else "below 0") in str(result)


@pytest.mark.parametrize("name", ["beta", "weibull", "gamma", "uniform"])
def test_sample_entirely_out_of_support_is_rejected(name, rng):
    assert run_check(rng.normal(-50, 10, 40), name).outside == 40


def test_support_bounds_are_valid_if_rounded_or_of_positive_density():
    assert run_check(np.linspace(0, 1, 30), "uniform").consistent
    for name, distribution in (
        ("weibull", stats.weibull_min(0.9, scale=4)),
        ("gamma", stats.gamma(1.1, scale=4)),
    ):
        result = run_check(compute_quantiles(distribution).round(), name)
        assert (result.consistent, result.outside, result.resolution) == (True, 0, 1)


def test_beta_reference_is_fitted_on_unit_interval():
    result = run_check(compute_quantiles(stats.beta(2, 5)), "beta")
    assert (result.consistent, result.intercept, result.slope) == (True, 0, 1)
    assert result.parameters == pytest.approx({"a": 2, "b": 5}, rel=0.1)


@pytest.mark.parametrize("reference", [stats.truncnorm(-3, np.inf), "truncnorm(a=-3, b=inf)"])
def test_infinite_shape_is_accepted_only_where_valid(reference):
    assert run_check(compute_quantiles(stats.truncnorm(-3, np.inf)), reference).consistent
    with pytest.raises(InputError, match="not defined for a = inf"):
        as_reference("gamma(a=inf)")


def test_regression_reference_fixes_only_shapes(rng):
    data = {"x": (x := rng.normal(size=60)), "y": 9 + x + 5 * rng.standard_t(3, 60)}
    named, frozen = (
        check(data, "y ~ x", reference=r, draws=200) for r in ("t(df=3)", stats.t(3, 1, 2))
    )
    assert named.p_value == frozen.p_value
    with pytest.raises(InputError, match="cannot fix them"):
        check(data, "y ~ x", reference="t(df=3, scale=2)")


@pytest.mark.parametrize(
    ("reference", "name", "parameters", "admitted"),
    [
        ("gamma", "gamma", {"a": 2, "scale": 3}, True),
        ("gamma", "gamma", {"a": 2, "loc": 1}, False),
        ("gamma(loc=free)", "expon", {"loc": 1}, True),
        ("gamma(scale=2)", "chi2", {"df": 5}, True),
        ("gamma(scale=1)", "chi2", {"df": 5}, False),
        ("weibull", "rayleigh", {}, True),
        ("beta", "uniform", {}, True),
        ("beta(a=2)", "uniform", {}, False),
        ("uniform", "uniform", {"scale": 0.5}, False),
        ("t(loc=0)", "normal", {"scale": 4}, True),
        ("normal(scale=2)", "normal", {"loc": 4}, False),
        ("normal", "poisson", {"mu": 1e9}, False),
    ],
)
def test_reference_admits_nested_distributions(reference, name, parameters, admitted):
    assert as_reference(reference).admits(name, parameters) == admitted


def test_study_rejects_out_of_support_values_and_controls_type_i_error(run):
    distributions = {
        "admitted": {"family": "weibull", "c": 0.7},
        "rejected": {"family": "normal", "loc": -5},
    }
    bands = {"calibrated": "calibrated", "ks": "ks"}
    study = run(
        n=20,
        replicates=20_000,
        reference="weibull",
        distributions=distributions,
        bands=bands,
        thresholds={"counts": 1},
    )
    rates = study.rates.set_index(["distribution", "band"])
    assert rates.loc["rejected", "rate"].tolist() == [1, 1]
    admitted = rates.loc["admitted", "calibrated"]
    assert admitted["kind"] == "false_positive"
    assert abs(admitted["rate"] - 0.05) < 4 * admitted["mcse"]
