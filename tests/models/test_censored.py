"""The censored models' fits, residuals and simulations, against R, SciPy and naive formulas."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.duration.survfunc import SurvfuncRight

from qqcover.checks.fitting import fit_model
from qqcover.data.inputs import create_dataset
from qqcover.dataset import Dataset, Design
from qqcover.errors import InputError
from qqcover.models.censored.follow_up import FollowUp
from qqcover.models.censored.likelihood import ResponseIntervals, compute_derivatives
from qqcover.models.censored.model import weibull
from qqcover.models.censored.residuals import compute_expected_magnitudes, spread_residuals
from qqcover.options import Options

REFERENCE = Path(__file__).parents[1] / "reference" / "censored"
DATA = pd.read_csv(REFERENCE / "data.csv")
FITS = list(pd.read_csv(REFERENCE / "fits.csv").itertuples())


@pytest.mark.parametrize("case", FITS, ids=lambda case: f"{case.dataset}-{case.family}")
def test_fit_matches_survreg(case):
    limits = [None if np.isnan(limit) else limit for limit in (case.lower, case.upper)]
    row_columns = {"event": "event"} if limits == [None, None] else {}
    dataset = create_dataset(DATA[DATA.dataset == case.dataset], f"y ~ {case.terms}", row_columns)
    fitted = fit_model(dataset, Options(family=case.family, censoring_limits=limits))
    se = fitted.model.compute_standard_errors(fitted.dataset, fitted.fit)
    assert fitted.log_likelihood == pytest.approx(case.log_likelihood, abs=1e-6)
    assert_allclose(fitted.fit.parameters["scale"], case.scale, rtol=1e-5)
    assert_allclose(fitted.fit.coefficients[0], np.array(case.coefficients.split(), float), 1e-5)
    assert_allclose(se[0], np.array(case.se.split(), float), 1e-4)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.booleans(), st.floats(-3, 3), st.floats(-0.5, 1))
def test_interval_likelihood_and_derivatives_match_scipy(is_extreme_value, location, log_scale):
    lower = np.array([[0.3, -np.inf, 1.0, -0.5, -2.0]])
    upper = np.array([[0.3, 0.2, np.inf, 0.4, -1.9]])
    weights = np.array([1.0, 2.0, 0.5, 1.0, 3.0])
    family = stats.gumbel_l if is_extreme_value else stats.norm

    def evaluate(location, log_scale):
        arguments = np.arange(1), np.full((1, 5), location), np.array([[log_scale]])
        d = compute_derivatives(
            ResponseIntervals(lower, upper), weights, is_extreme_value, *arguments
        )
        mixed = d.mixed.sum()
        information = [[d.curvature.sum(), mixed], [mixed, d.information.item()]]
        return d.value.item(), np.array([d.score.sum(), d.gradient.item()]), np.array(information)

    distribution = family(location, np.exp(log_scale) / np.sqrt(weights))
    probabilities = np.where(
        distribution.cdf(upper) < 0.5,
        distribution.cdf(upper) - distribution.cdf(lower),
        distribution.sf(lower) - distribution.sf(upper),
    )
    value, gradient, information = evaluate(location, log_scale)
    expected = distribution.logpdf(lower)[0, 0] + np.log(probabilities[0, 1:]).sum()
    assert value == pytest.approx(expected, rel=1e-9)
    for index, step in enumerate(1e-5 * np.eye(2)):
        above, below = (evaluate(*([location, log_scale] + sign * step)) for sign in (1, -1))
        assert_allclose((above[0] - below[0]) / 2e-5, gradient[index], 1e-5, 1e-5)
        assert_allclose((below[1] - above[1]) / 2e-5, information[index], 1e-5, 1e-5)


@pytest.mark.parametrize("unit", [1e-30, 1.0, 1e30])
def test_sample_fit_matches_scipy_in_any_unit_with_an_outlier(unit):
    rng = np.random.default_rng(0)
    y = np.append(rng.weibull(8, 200), 1e4)
    event = np.append(rng.random(200) < 0.7, True)
    design = replace(Design.from_terms(np.ones((1, 1, 201))), event=event * 1.0)
    fit = weibull.fit(Dataset(design, unit * y[None]))
    shape, _, scale = stats.weibull_min.fit(stats.CensoredData.right_censored(y, ~event), floc=0)
    assert_allclose([1 / fit.parameters["scale"][0], fit.mean[0, 0] / unit], [shape, scale], 1e-3)


def test_observed_events_are_not_applied_to_simulated_responses():
    design = replace(Design.from_terms(np.ones((1, 1, 4))), event=np.array([1.0, 1, 0, 1]))
    with pytest.raises(InputError, match="observed rows"):
        weibull.fit(Dataset(design, np.arange(1.0, 9).reshape(2, 4)))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.floats(-4, 6), min_size=1, max_size=12), st.sampled_from([-1, 1]))
def test_censored_residuals_are_quantiles_of_their_mixture(bounds, side):
    bounds = np.sort(bounds)
    ends = side * bounds[None], np.full((1, len(bounds)), side * np.inf)
    scores = ResponseIntervals(*ends[::side])
    residuals = side * spread_residuals(scores)[0]

    def compute_excess_mass(z, mass):
        return (1 - stats.norm.sf(z) / stats.norm.sf(bounds)).clip(0).sum() - mass

    masses = np.arange(len(bounds)) + 0.5
    expected = [optimize.brentq(compute_excess_mass, -5, 9, mass) for mass in masses]
    assert_allclose(np.sort(residuals), expected, atol=1e-7)
    assert (residuals > bounds).all()
    magnitude = stats.norm.expect(abs, lb=bounds[0], ub=12, conditional=True, points=[0])
    assert side * compute_expected_magnitudes(scores)[0, 0] == pytest.approx(magnitude, rel=1e-4)


def test_censoring_times_follow_conditional_kaplan_meier_estimate():
    lung = DATA[DATA.dataset == "lung"]
    times, is_event = lung.y.to_numpy(float), lung.event.to_numpy(bool)
    draws = 4000
    drawn = FollowUp.estimate(times, is_event).draw_censoring_times(np.random.default_rng(0), draws)
    assert (drawn[:, ~is_event] == times[~is_event]).all()
    assert (drawn >= times).all()
    estimate = SurvfuncRight(times - 0.5 * is_event, ~is_event)  # Events precede tied censorings.

    def get_survival(time):
        return np.append(1, estimate.surv_prob)[estimate.surv_times.searchsorted(time, "right")]

    expected = np.minimum(get_survival(500) / get_survival(times[is_event] - 0.5), 1)
    assert_allclose((drawn[:, is_event] > 500).mean(axis=0), expected, atol=4 * 0.5 / draws**0.5)
