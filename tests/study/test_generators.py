"""What a study's datasets hold, and the truths that estimates are held against."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import qqcover
from qqcover.catalogue.models import MODELS

X = {"covariates": {"x": "normal"}}
CONTAMINATED = {"family": "mixture", "components": ["expon", {"family": "normal", "weight": 0.2}]}


def dataset(run, n, law, **config):
    study = run(n=n, replicates=1, distributions={"d": law}, methods={"t": "t"}, **config)
    return qqcover.replay(study, "d", n, 0).data


def unbiased(rows):
    return (rows.bias.abs() < 4 * rows.bias_mcse).all()


def test_spread_omitted_terms_and_rounding(run):
    exact = {"family": "normal", "scale": 1e-9, "omitted": {"x^2": 2, "x:group_2": -1}}
    config = {"design": X | {"group_shares": [1, 3]}, "coefficients": {"x": 0.5}}
    data = dataset(run, 40, exact, **config)
    assert data.group_2.tolist() == [0] * 10 + [1] * 30
    np.testing.assert_allclose(data.y, data.eval("0.5 * x + 2 * x**2 - x * group_2"), atol=1e-7)

    fanned = {"family": "uniform", "loc": 1, "scale": 1e-9, "spread": {"x": 0.3}}
    data = dataset(run, 40, fanned, design=X)
    np.testing.assert_allclose(data.y, np.exp(0.3 * data.x), 1e-7)

    plain, rounded = (dataset(run, 40, {"family": "normal", "resolution": r}).y for r in (0, 0.1))
    assert rounded.tolist() == plain.round(1).tolist()


def test_user_generator_receives_terms(run):
    def copy(rng, size, terms, of):
        return terms[of] + 1e-9 * rng.normal(size=size)

    design = {"covariates": {"x": "normal", "z": {"family": copy, "of": "x"}}}
    data = dataset(run, 20, {"family": copy, "of": "z"}, design=design)
    np.testing.assert_allclose(data.y, data.x, atol=1e-7)


def test_unobserved_covariate_bias_matches_theory(run):
    def confounder(rng, size, terms):
        return 0.5 * terms["x"] + rng.normal(size=size)

    law = {"family": "normal", "omitted": {"z": 2}}
    design = X | {"unobserved": {"z": {"family": confounder}}}
    row = run(n=30, design=design, distributions={"d": law}, methods={"t": "t"}).estimates.iloc[0]
    assert abs(row.bias - 1) < 4 * row.bias_mcse


def test_real_data_as_the_distribution(run, tmp_path):
    values = np.random.default_rng(0).lognormal(size=31).round(3)
    pd.DataFrame({"id": "a", "mass": [*values, np.nan]}).to_csv(path := tmp_path / "a.csv")
    methods = {name: {"method": "t", "target": name} for name in ("mean", "median", "variance")}
    study = run(distributions={"d": {"file": path, "column": "mass"}}, methods=methods)
    np.testing.assert_allclose(
        study.estimates.truth, [values.mean(), np.median(values), values.var()]
    )
    assert unbiased(study.estimates[:1])
    assert set(qqcover.replay(study, "d", 10, 0).data.y) <= set(values)


@pytest.mark.parametrize(
    ("law", "truths"),
    [
        ("expon", [1, np.log(2), 1]),
        ("t(df=2)", [0, 0, np.nan]),
        ("t(df=1)", [np.nan, 0, np.nan]),
        ("cauchy", [np.nan, 0, np.nan]),
        ("poisson(mu=3)", [3, 3, 3]),
        (CONTAMINATED, [0.8, 0.5704, 1.16]),
        (lambda rng, size: rng.exponential(size=size), [1, np.log(2), 1]),
        (lambda rng, size: rng.standard_cauchy(size=size), [np.nan, 0, np.nan]),
    ],
    ids=range(8),
)
def test_sample_truths_match_theory(run, law, truths):
    methods = {name: {"method": "t", "target": name} for name in ("mean", "median", "variance")}
    found = run(replicates=10, distributions={"d": law}, methods=methods).estimates
    if law is CONTAMINATED:
        median = found.truth[1]
        assert 0.8 * stats.expon.cdf(median) + 0.2 * stats.norm.cdf(median) == pytest.approx(0.5)
        truths[1] = median
    # A user's law has simulated truths, whose errors are under 0.0015 here.
    np.testing.assert_allclose(found.truth, truths, atol=0.006 if callable(law) else 1e-9)
    assert found.coverage.isna().tolist() == np.isnan(truths).tolist()


def test_intercept_truth_includes_error_mean(run):
    row = run(n=50, replicates=20_000, design={}, distributions={"d": "expon"}, bands={})
    row = row.estimates.iloc[0]
    assert row.truth == 1
    assert abs(row.coverage - 0.935) < 4 * row.coverage_mcse + 0.0005


def test_truths_under_errors_that_are_not_centred(run):
    laws = {
        "by_group": {"family": "expon", "spread": {"group_2": np.log(3)}},
        "by_x": {"family": "expon", "spread": {"x": 0.3}},
        "cauchy": {"family": "cauchy", "loc": 2},
    }
    models = {"ls": "normal", "t": "student_t"}
    study = run(n=30, design=X | {"groups": 2}, distributions=laws, models=models, bands={})
    rows = study.estimates.set_index(["distribution", "model"]).sort_index()
    np.testing.assert_allclose(rows.truth["by_group", "ls"], [1, 0, 2])
    assert unbiased(rows.loc["by_group", "ls"])
    assert rows.truth["by_x"].isna().all()
    np.testing.assert_allclose(rows.truth["cauchy"], [np.nan, 0, 0, 2, 0, 0])


def test_welch_truth_on_counts_is_mean_difference(run):
    laws, coefficients = {"d": {"response": "poisson"}}, {"Intercept": 1, "group_2": 0.5}
    study = run(
        design={"groups": 2}, coefficients=coefficients, distributions=laws, methods={"w": "welch"}
    )
    assert study.estimates.truth[0] == pytest.approx(np.exp(1.5) - np.exp(1))


def test_fits_at_infinity_are_counted_apart(run):
    law = {"response": "negative_binomial", "theta": 1}
    rows = run(replicates=4000, design={"groups": 2}, distributions={"d": law}, bands={}).estimates
    zeros = 0.5**5  # the chance that a group has nothing else
    for row, chance in zip(rows.itertuples(), (zeros, 1 - (1 - zeros) ** 2), strict=True):
        assert abs(row.infinite / 4000 - chance) < 4 * np.sqrt(chance / 4000)
        assert row.infinite + row.failures + row.analysed == 4000
        assert row.width < 10


@pytest.mark.parametrize("family", MODELS)
def test_model_recovers_coefficients_for_each_link(run, family):
    model = MODELS[family].load()
    values = {"theta": 5, "shape": 5, "precision": 20, "zero_inflation": 0.2}
    values |= {"dispersion": 1.5, "scale": 0.5}
    law = {"family": "normal", "scale": 0.05}
    if model.response_parameters is not None:
        law = {"response": family} | {name: values[name] for name in model.response_parameters}
        law |= {"trials": 20} if model.has_trials else {}
    laws, models = {}, {}
    for link in model.links:
        mean = 0.4 if model.support_upper == 1 or model.has_trials else 4.0
        intercept = float(qqcover.catalogue.models.LINKS[link].load().link(np.array(mean)))
        laws[link] = law | {"link": link, "coefficients": {"Intercept": intercept, "group_2": 0.05}}
        models[link] = {"family": family, "link": link}
    study = run(
        n=300, replicates=100, design={"groups": 2}, distributions=laws, models=models, bands={}
    )
    right = study.estimates.distribution == study.estimates.model
    assert (study.estimates.truth.notna() == right).all()
    assert unbiased(study.estimates[right])
    assert study.estimates.coverage[right].min() > 0.95 - 4 * np.sqrt(0.05 * 0.95 / 100)


def test_response_family_matches_each_distribution(run):
    laws = {
        "counts": {"response": "poisson"},
        "odds": {"response": "binomial", "trials": 9, "link": "probit"},
    }
    config = {"n": 30, "replicates": 50, "design": X, "distributions": laws, "bands": {}}
    own = run(models={"m": "response"}, **config).estimates
    each = run(
        models={"counts": "poisson", "odds": {"family": "binomial", "link": "probit"}}, **config
    )
    assert own.bias.tolist() == each.estimates.query("model == distribution").bias.tolist()


def test_random_effects_have_their_sd_and_ignoring_them_costs_coverage(run):
    law = {"family": "normal", "random_effects": {"g": {"family": "expon", "sd": 2}}}
    models = {"mixed": "normal", "plain": {"family": "normal", "random": False}}
    design = {"random": {"g": {"rows": 4}}}
    rows = run(n=120, design=design, distributions={"d": law}, models=models, bands={}).estimates
    rows = rows.query("term == 'Intercept'").reset_index()
    assert unbiased(rows)
    assert (
        (rows.empirical_se - np.sqrt(4 / 30 + 1 / 120)).abs() < 4 * rows.empirical_se_mcse
    ).all()
    assert rows.coverage[0] > 0.9 > 0.8 > rows.coverage[1]
