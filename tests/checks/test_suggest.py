"""`Check.suggest`."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import optimize, stats

import qqcover
from qqcover import InputError, check
from qqcover.checks.advice.aic import ComparedFit, compute_aic, compute_comparable_aic
from qqcover.checks.advice.call import CheckCall
from qqcover.checks.advice.groupings import find_groupings
from qqcover.options import Options

pytestmark = pytest.mark.filterwarnings("error")
FAST_OPTIONS = {"draws": 200}


def get_verified_remedies(data, *formula, **keywords):
    """Return the remedies by description, after verifying that each call gives its p-value."""
    result = check(data, *formula, **FAST_OPTIONS, **keywords)
    table = result.suggest()
    names = {"qqcover": qqcover, "np": np, "data": data, "result": result, **keywords}
    for row in table.itertuples():
        rerun = eval(row.call, names)
        assert (rerun.consistent, rerun.p_value) == (row.passes, row.p_value)
    if table["passes"].all() and not table["note"].any():
        assert table["aic"].dropna().is_monotonic_increasing
    return table.set_index("remedy")


def test_log_transform_aic_includes_jacobian(frame):
    row = get_verified_remedies(frame, "skewed ~ x", weights="w").iloc[0]
    fit = smf.wls("np.log(skewed) ~ x", frame, weights=frame.w).fit()
    assert row["changes"] == {"formula": "log(skewed) ~ x"}
    assert row["aic"] == pytest.approx(fit.aic + 2 + 2 * np.log(frame.skewed).sum())


def test_suggest_quotes_squared_predictor_name(frame):
    renamed = frame.rename(columns={"x": 'it\'s ~ "x" $(a)', "curved": "my y"})
    row = get_verified_remedies(renamed, '`my y` ~ z + `it\'s ~ "x" $(a)`').loc[
        """a square term in `it's ~ "x" $(a)`"""
    ]
    assert row["aic"] == pytest.approx(smf.ols("curved ~ z + x + I(x**2)", frame).fit().aic + 2)


def test_suggest_pairs_changes_if_no_single_change_passes(frame):
    assert (
        get_verified_remedies(frame, "both ~ x").index[0]
        == "the log of the response, with a square term in x"
    )


def test_suggest_offers_negative_binomial_for_overdispersion(frame):
    table = get_verified_remedies(frame, "count ~ x", family="poisson", offset=np.log(frame.w))
    fit = smf.negativebinomial("count ~ x", frame, offset=np.log(frame.w)).fit(disp=0)
    assert table.loc["the negative_binomial family", "aic"] == pytest.approx(fit.aic)
    assert not table["call"].str.contains("gaussian|link").any()


def test_aic_integrates_density_when_compared_with_counts(reference):
    air = pd.read_csv(reference / "data" / "airquality.csv").dropna(subset="Ozone")
    table, fit = (
        get_verified_remedies(air, "Ozone ~ Wind + Temp"),
        smf.ols("np.log(Ozone) ~ Wind + Temp", air).fit(),
    )
    distribution = stats.norm(fit.fittedvalues, np.sqrt(fit.ssr / len(air)))
    probabilities = distribution.cdf(np.log(air.Ozone + 0.5)) - distribution.cdf(
        np.log(air.Ozone - 0.5)
    )
    assert table.loc["the log of the response", "aic"] == pytest.approx(
        8 - 2 * np.log(probabilities).sum()
    )
    assert "the negative_binomial family" in table.index
    assert table["aic"].notna().eq(~table.index.str.contains("without row")).all()


def test_suggest_offers_other_references_for_sample(rng):
    y = rng.lognormal(3, 1, 150)
    row = get_verified_remedies([*y, None]).iloc[0]
    max_log_likelihood = stats.lognorm.logpdf(
        y, np.log(y).std(), scale=np.exp(np.log(y).mean())
    ).sum()
    assert (row["changes"], row["aic"]) == (
        {"reference": "lognormal"},
        pytest.approx(4 - 2 * max_log_likelihood),
    )
    assert (
        "the reciprocal of the response"
        in get_verified_remedies(list(1 / rng.normal(5, 1, 150))).index
    )


def test_suggest_transforms_all_samples(rng):
    groups = {"a": rng.lognormal(0, 1, 40).tolist(), "b": rng.lognormal(2, 1, 50)}
    assert get_verified_remedies(groups).loc["the log of the response", "changes"] == {
        "transform": "log"
    }


def test_suggest_restates_statsmodels_fit(frame):
    by_formula = get_verified_remedies(smf.ols("skewed ~ x", frame).fit())
    by_arrays = get_verified_remedies(
        sm.OLS(frame.skewed.to_numpy(), sm.add_constant(frame.x.to_numpy())).fit()
    )
    assert "'log(skewed) ~ x'" in by_formula["call"].iloc[0]
    assert by_arrays["aic"].iloc[0] == pytest.approx(by_formula["aic"].iloc[0])


def test_mixed_remedy_keeps_random_terms_and_aic_scales_with_units(frame):
    def get_best_aic(unit):
        table = check(
            frame.assign(y=unit * frame.skewed), "y ~ x + (1 | g)", **FAST_OPTIONS
        ).suggest()
        assert table["call"].str.contains("(1 | g)", regex=False).all()
        return table["aic"][0]  # A gamma model is listed too, so this is not by REML.

    assert get_best_aic(10) - get_best_aic(1) == pytest.approx(
        2 * len(frame) * np.log(10), abs=1e-3
    )


def simulate_survey(rng):
    """Return counts and measurements at 20 sites, with columns that are not groupings."""
    site, effort = np.repeat(np.arange(20), 5), rng.integers(2, 11, 100)
    effect, x = rng.normal(0, 0.8, 20)[site], rng.normal(size=100)
    return pd.DataFrame(
        {
            "site id": [f"S{index}" for index in site],
            "x": x,
            "effort": effort,
            "w": rng.uniform(0.5, 2, 100),
            "count": rng.poisson(effort * np.exp(0.3 * x + effect)),
            "y": 20 + 2 * x + 4 * effect + rng.normal(0, 2, 100),
        }
    )


@pytest.fixture
def sites(rng):
    return simulate_survey(rng)


COUNTS, SITE = "count ~ x + offset(log(effort))", "a random intercept for site id"


@pytest.mark.parametrize(
    ("family", "formula", "remedy"),
    [
        ("poisson", COUNTS, SITE),
        ("negative_binomial", COUNTS, SITE),
        ("gaussian", COUNTS, f"the poisson family, with {SITE}"),
        ("gaussian", f"{COUNTS} + (1 | `site id`)", "the poisson family"),
    ],
)
def test_suggest_finds_true_model_of_clustered_counts(rng, family, formula, remedy):
    tables = [get_verified_remedies(simulate_survey(rng), formula, family=family) for _ in range(6)]
    # The true model is itself flagged one time in 20, and in three of six one time in 450.
    assert sum(remedy in table.index[:2] for table in tables) >= 4


def test_suggest_lists_passing_original_model(sites):
    row = get_verified_remedies(sites, COUNTS, family="negative_binomial").loc[
        "your model as it is"
    ]
    fit = smf.negativebinomial("count ~ x", sites, offset=np.log(sites.effort)).fit(disp=0)
    assert (row["changes"], row["aic"]) == ({}, pytest.approx(fit.aic))


def test_aic_is_nan_for_reference_with_fixed_shape(rng):
    table = get_verified_remedies(stats.t(3).ppf(np.arange(0.5, 80) / 80), reference="t(df=3)")
    assert np.isnan(table.loc["your model as it is", "aic"])


def test_random_intercept_aic_uses_maximum_likelihood(sites):
    sites = sites.drop(index=[0, 1, 2, 7, 8, 50])
    fit = smf.mixedlm("y ~ x", sites, groups="site id").fit(reml=False)
    assert get_verified_remedies(sites, "y ~ x").loc[SITE, "aic"] == pytest.approx(
        fit.aic, abs=1e-3
    )


def test_weighted_intercept_aic_matches_multivariate_normal(sites):
    is_same_site = sites["site id"].to_numpy()[:, None] == sites["site id"].to_numpy()

    def compute_deviance(p):
        covariance = np.diag(np.exp(p[2]) / sites.w) + np.exp(p[3]) * is_same_site
        return -2 * stats.multivariate_normal(p[0] + p[1] * sites.x, covariance).logpdf(sites.y)

    fitted = check(sites, "y ~ x + (1 | `site id`)", weights="w", band="ks").fitted
    aic = compute_aic(ComparedFit(fitted, sites.y.to_numpy()), 0)
    assert aic == pytest.approx(
        8 + optimize.minimize(compute_deviance, [20, 2, 1, 2]).fun, abs=1e-3
    )


def test_mixed_aic_matches_rounded_likelihood_when_compared_with_counts(sites):
    sites["y"] = sites.y.round()
    fit = smf.mixedlm("y ~ x", sites, groups="site id").fit(reml=False)
    z = np.linspace(-6, 6, 2001)
    errors = (sites.y - fit.predict(sites)).to_numpy()[:, None] - z * fit.cov_re.iloc[0, 0] ** 0.5
    distribution = stats.norm(0, fit.scale**0.5)
    probabilities = (
        distribution.cdf(0.5 - abs(errors)) - distribution.cdf(-0.5 - abs(errors))
    ).reshape(20, 5, -1)
    exact = np.log(probabilities.prod(axis=1) @ stats.norm.pdf(z) * (z[1] - z[0])).sum()
    fits = [
        ComparedFit(
            check(sites, "y ~ x + (1 | `site id`)", family=family, **FAST_OPTIONS).fitted,
            sites.y.to_numpy(),
        )
        for family in ("gaussian", "poisson")
    ]
    # Rounding is allowed for given the intercepts, which errs by up to 1 / (12 scale^2) for each.
    actual = compute_comparable_aic(fits, 1)[0]
    assert actual == pytest.approx(8 - 2 * exact, abs=20 / (12 * fit.scale))


def test_random_intercept_remedy_reports_dropped_rows(sites):
    sites.loc[[3, 40], "site id"] = None
    table = get_verified_remedies(sites, "y ~ x")
    assert np.isnan(table.loc[f"{SITE}, dropping 2 rows where it is missing", "aic"])


def test_suggest_omits_intercept_that_does_not_lower_aic(sites):
    sites["y"] -= sites.groupby("site id").y.transform("mean")
    assert not get_verified_remedies(sites, "y ~ 1")["call"].str.contains("site id").any()


def test_find_groupings_selects_repeated_labels(sites, rng, caplog):
    def find_names(table):
        call = CheckCall(table, "y ~ x", {"weights": "effort"}, Options())
        return find_groupings(call, call.create_dataset())

    table = sites.drop(columns="count").assign(
        plot=rng.permutation(np.arange(100) // 4 * 7),
        subject=np.repeat(np.arange(50), [1, 3] * 25),
        serial=np.arange(100),
        name=[f"n{i}" for i in range(100)],
        sex=["f", "m"] * 50,
        dose=[0.5, 1, 1.5, 2] * 25,
        height=rng.normal(170, 10, 100).round(),
        remark=["wet", "dry", "lost"] * 4 + [None] * 88,
        lists=[[1]] * 100,
    )
    assert find_names(table) == ["site id", "plot", "subject"]
    assert len(find_names(table.assign(**{f"g{i}": table["plot"] for i in range(6)}))) == 8
    assert "no random intercept is tried for 'g5'." in caplog.text


def test_suggest_explains_failure_if_no_candidate_passes(rng):
    table = get_verified_remedies(np.r_[rng.normal(-9, 1, 60), rng.normal(9, 1, 60)])
    assert not table["passes"].any()
    assert table.loc["your model as it is", "flagged"] == ["shape"]
    assert table["note"].str.contains("shape").all()


def test_result_pickles_and_suggest_detects_modified_data(frame):
    result = check(frame, "skewed ~ x", **FAST_OPTIONS)
    assert str(pickle.loads(pickle.dumps(result))) == str(result)
    frame["skewed"] = frame["skewed"] + 1
    with pytest.raises(InputError, match="changed"):
        result.suggest()
