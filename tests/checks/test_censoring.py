"""Checks of censored data, through Python, the command and studies."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

import qqcover
from qqcover.cli.data import check as check_command
from qqcover.inference.intervals.batch import compute_intervals

DATA = pd.read_csv(Path(__file__).parents[1] / "reference" / "censored" / "data.csv")
LUNG = DATA[DATA.dataset == "lung"]
TOBIN = DATA[DATA.dataset == "tobin"]


def check_lung(data=LUNG, formula="y ~ a + b", **options):
    return qqcover.check(data, formula, **{"event": "event", "family": "weibull"} | options)


def generate_lifetimes(rng, n):
    x = rng.normal(size=n)
    times = np.exp(2.3 + 0.5 * x) * rng.weibull(1.3, n)
    follow_up = rng.uniform(0, 30, n)
    data = {"x": x, "y": np.minimum(times, follow_up), "died": times <= follow_up}
    return pd.DataFrame(data), {"Intercept": 2.3, "x": 0.5}


def test_lung_is_weibull_and_not_lognormal():
    result = check_lung()
    assert result.consistent
    assert result.resolution == 1
    assert "63 values are right-censored" in str(result)
    assert result.points.set_index("row").censoring.sort_index().tolist() == list(1 - LUNG.event)
    assert check_lung(family="lognormal").aspects.query("flagged").aspect.tolist() == ["shape"]


def test_plots_mark_censored_rows():
    result = check_lung(draws=99)
    for ax in result.plot(), result.plot(view="half_normal"), result.figure().axes[0]:
        markers = {collection.get_label(): collection for collection in ax.collections}
        assert 50 < len(markers["right-censored"].get_offsets()) <= 63
        assert "right-censored" in [text.get_text() for text in ax.get_legend().texts]


def test_limits_explain_a_pile_and_values_beyond_them_are_censored():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    latent = x + rng.normal(size=200)
    data = {"x": x, "y": latent.clip(-0.5, 1.5)}
    assert "censoring_limits" in str(qqcover.check(data, "y ~ x", draws=199))
    options = {"censoring_limits": (-0.5, 1.5), "draws": 199}
    result = qqcover.check(data, "y ~ x", **options)
    unclipped = qqcover.check(data | {"y": latent}, "y ~ x", **options)
    assert result.consistent
    assert (unclipped.p_value, unclipped.aic) == (result.p_value, result.aic)


@pytest.mark.parametrize("round_times", [np.ceil, lambda times: np.rint(times).clip(1)])
def test_coarse_rounding_of_many_lifetimes_is_not_flagged(round_times):
    rng = np.random.default_rng(0)
    times = round_times(5 * rng.weibull(1.1, 3000))
    follow_up = rng.integers(1, 20, 3000)
    observed = np.minimum(times, follow_up)
    result = qqcover.check(observed, event=times <= follow_up, family="weibull", draws=99)
    assert result.p_value > 0.01
    assert result.resolution == 1


def test_diagnostics_detect_curvature_and_heteroscedasticity():
    rng = np.random.default_rng(0)
    x, errors = rng.normal(size=(2, 300))
    for aspect, y in ("trend", x + x**2 / 2 + errors), ("spread", x + np.exp(x / 2) * errors):
        result = qqcover.check({"x": x, "y": y}, "y ~ x", censoring_limits=(0, None), draws=199)
        assert result.aspects.set_index("aspect").flagged[aspect]


def test_type_i_error_of_rounded_lifetimes_matches_alpha():
    rng = np.random.default_rng(0)
    rejection_count = 0
    for seed in range(150):
        data, _ = generate_lifetimes(rng, 60)
        times = np.ceil(data.y)
        options = {"family": "weibull", "draws": 49, "level": 0.7, "seed": seed}
        rejection_count += not qqcover.check(times, event=data.died, **options).consistent
    assert stats.binomtest(rejection_count, 150, 0.3).pvalue > 1e-3


def test_group_without_events_has_a_note():
    data = LUNG.assign(event=LUNG.event * (LUNG.b == 1))
    assert "estimates are infinite" in str(check_lung(data, draws=99))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"event": LUNG.event + 1}, "row 0 has 2. For the coding 1 and 2"),
        ({"event": 0 * LUNG.event}, "all rows are censored"),
        ({"event": None, "censoring_limits": (2000, None)}, "all rows are censored"),
        ({"formula": "y ~ a + (1 | b)"}, "takes no random effects"),
        ({"family": "gamma"}, "cannot be censored"),
        ({"family": "gaussian", "link": "log"}, "cannot be censored"),
        ({"family": "gaussian", "reference": "t"}, "take no `reference`"),
        ({"formula": "I(y - 5) ~ a"}, "needs values above 0"),
        ({"censoring_limits": (1, None)}, "not both"),
        ({"censoring_limits": (3, 1)}, "the lower below the upper"),
        ({"censoring_limits": 3}, "two numbers"),
        ({"formula": "Surv(y, event) ~ a"}, "give `event`"),
    ],
)
def test_invalid_input_names_its_cause(options, message):
    with pytest.raises(qqcover.InputError, match=message):
        check_lung(**options)


def test_intervals_allow_for_censoring_or_are_refused():
    fitted = check_lung(draws=99).fitted

    def compute(method):
        rng = np.random.default_rng(0)
        return compute_intervals(method, fitted.model, fitted.dataset, fitted.fit, 0.95, rng)

    usual, bootstrap = compute("usual"), compute("parametric_bootstrap")
    assert (compute(None).low == usual.low).all()
    assert (np.abs(bootstrap.low - usual.low) < 0.2 * usual.se).all()
    for method in "hc3", "bell_mccaffrey", "wild_bootstrap", "satterthwaite":
        with pytest.raises(qqcover.InputError):
            compute(method)


@pytest.mark.parametrize(
    ("data", "flags", "expected"),
    [
        (LUNG, ["--column", "y", "--event", "event", "--family", "weibull"], -1153.8512),
        (TOBIN, ["--formula", "y ~ a + b", "--censoring-limits", "0,none"], -28.9401),
    ],
)
def test_command_takes_censoring_flags(data, flags, expected, tmp_path):
    data.to_csv(tmp_path / "data.csv", index=False)
    arguments = [str(tmp_path / "data.csv"), *flags, "--draws", "99", "--json"]
    output = json.loads(CliRunner().invoke(check_command, arguments, catch_exceptions=False).stdout)
    assert output["log_likelihood"] == pytest.approx(expected, abs=1e-3)


def test_power_of_lifetimes_matches_normal_approximation():
    result = check_lung(draws=99)
    power = result.simulate_power("b", effect=0.3).iloc[0]
    assert power.failures == 0
    assert abs(power["size"] - 0.05) < 0.03
    # survreg gives this standard error. Without censoring, the power would be above 0.8.
    assert power.power == pytest.approx(stats.norm.cdf(0.3 / 0.1275 - 1.96), abs=0.08)


def test_study_fits_and_checks_generated_lifetimes(run):
    study = run(
        n=80,
        replicates=40,
        distributions={"trial": {"generator": generate_lifetimes}},
        models={"aft": {"family": "weibull", "formula": "y ~ x", "event": "died"}},
        bands={"check": {"method": "check", "draws": 39}},
    )
    assert (study.estimates.bias.abs() < 4 * study.estimates.bias_mcse).all()
    assert study.rates.failures[0] == 0
    assert study.rates.rate[0] < 0.25


def test_study_censors_built_in_responses_at_limits(run):
    study = run(
        n=200,
        replicates=300,
        design={"covariates": {"x": "normal"}},
        coefficients={"x": 1},
        distributions={"right": {"family": "normal"}},
        models={
            "tobit": {"formula": "y ~ x", "censoring_limits": [0, None]},
            "uncensored": {"formula": "y ~ x"},
        },
    )
    slopes = study.estimates.query("term == 'x'").set_index("model")
    assert abs(slopes.coverage["tobit"] - 0.95) < 0.05
    assert slopes.bias_mcse["tobit"] > 1.2 * slopes.bias_mcse["uncensored"]
