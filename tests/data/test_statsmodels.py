"""A statsmodels result is the same model as its formula, or is refused."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from dataset_views import get_labels, get_terms
from statsmodels.base._penalties import L2
from statsmodels.formula import options
from statsmodels.othermod.betareg import BetaModel
from statsmodels.regression.mixed_linear_model import MixedLMParams

from qqcover import InputError, check
from qqcover.data.from_statsmodels import convert_fit
from qqcover.data.inputs import create_dataset

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning")
RNG = np.random.default_rng(5)
X, SITE = RNG.uniform(0, 1, 120), np.arange(120) % 10
FRAME = pd.DataFrame(
    {
        "x": X,
        "site": SITE,
        "plot": np.arange(120) // 40,
        "y": RNG.gamma(20, (1 + X) / 20),
        "mixed": X + RNG.normal(size=10)[SITE] + RNG.normal(size=120),
        "hit": RNG.binomial(1, 0.3 + 0.4 * X),
        "hits": RNG.binomial(6, 0.3 + 0.4 * X),
        "count": RNG.poisson(RNG.gamma(5, np.exp(X))) * (RNG.random(120) < 0.7),
        "share": RNG.beta(3 + 3 * X, 6 - 3 * X),
    }
)
GAMMA, BINOMIAL, LINKS = sm.families.Gamma, sm.families.Binomial, sm.families.links


@pytest.mark.parametrize(
    ("settings", "random"),
    [
        ({}, "(1 | site)"),
        ({"re_formula": "~x"}, "(1 + x | site)"),
        ({"re_formula": "1", "vc_formula": {"plot": "0 + C(plot)"}}, "(1 | site/plot)"),
        ({"re_formula": "1", "vc_formula": {"x": "0 + x"}}, "(1 + x || site)"),
    ],
)
def test_mixed_result_matches_equivalent_formula(settings, random):
    result = smf.mixedlm("mixed ~ x", FRAME, groups="site", **settings).fit(maxiter=5)
    imported = convert_fit(result)
    expected = create_dataset(FRAME, f"mixed ~ x + {random}")
    np.testing.assert_equal(imported.design.random_terms, expected.design.random_terms)
    np.testing.assert_array_equal(get_terms(imported), get_terms(expected))


def create_glm_fit(formula, family):
    return lambda: smf.glm(formula, FRAME, family=family).fit(tol=1e-12)


def create_likelihood_fit(model, formula):
    """Return a fit by Nelder-Mead, since the default optimizer diverges with zero inflation."""
    return lambda: model.from_formula(formula, FRAME).fit(method="nm", maxiter=2000, xtol=1e-6)


@pytest.mark.parametrize(
    ("fit", "family", "link"),
    [
        (create_glm_fit("y ~ x", GAMMA()), "gamma", "inverse"),
        (create_glm_fit("y ~ x", GAMMA(LINKS.Identity())), "gamma", "identity"),
        (create_glm_fit("count ~ x", sm.families.Poisson(LINKS.Identity())), "poisson", "identity"),
        (create_glm_fit("hit ~ x", BINOMIAL(LINKS.CLogLog())), "binomial", "cloglog"),
        (create_likelihood_fit(sm.Probit, "hit ~ x"), "binomial", "probit"),
        (create_likelihood_fit(sm.NegativeBinomialP, "count ~ x"), "negative_binomial", "log"),
        (
            create_likelihood_fit(sm.ZeroInflatedPoisson, "count ~ x"),
            "zero_inflated_poisson",
            "log",
        ),
        (
            create_likelihood_fit(sm.ZeroInflatedNegativeBinomialP, "count ~ x"),
            "zero_inflated_negative_binomial",
            "log",
        ),
        (create_likelihood_fit(BetaModel, "share ~ x"), "beta", "logit"),
    ],
)
def test_refit_reproduces_family_link_and_coefficients(fit, family, link):
    result = fit()
    actual = check(result, draws=99)
    assert (actual.options.family, actual.options.link) == (family, link)
    expected = result.params[["Intercept", "x"]].to_dict()
    assert actual.coefficients == pytest.approx(expected, abs=1e-3)


def fit_uncorrelated_effects():
    free = MixedLMParams.from_components(np.ones(2), np.eye(2))
    return smf.mixedlm("mixed ~ x", FRAME, groups="site", re_formula="~x").fit(free=free)


@pytest.mark.parametrize(
    ("fit", "cause"),
    [
        (lambda: smf.glm("y ~ x", FRAME, family=GAMMA()).fit(scale=1), "fixed scale"),
        (lambda: smf.glm("y ~ x", FRAME).fit(scale=0.5), "fixed scale"),
        (lambda: smf.ols("y ~ x", FRAME).fit(cov_type="fixed scale"), "fixed scale"),
        (
            lambda: smf.glm(
                "hits + I(6 - hits) ~ x", FRAME, family=BINOMIAL(), var_weights=np.full(120, 2)
            ).fit(),
            "weights on counts",
        ),
        (
            lambda: smf.glm("hit ~ x", FRAME, family=BINOMIAL(), var_weights=SITE + 1).fit(),
            "weights on counts",
        ),
        (lambda: sm.NegativeBinomialP.from_formula("count ~ x", FRAME, p=1.5).fit(disp=0), "nb2"),
        (
            lambda: sm.ZeroInflatedPoisson(
                FRAME["count"], X, exog_infl=X[:, None], inflation="probit"
            ).fit(disp=0),
            "logit link",
        ),
        (
            lambda: BetaModel.from_formula(
                "share ~ x",
                FRAME,
                exog_precision_formula="x",
                link_precision=sm.families.links.Sqrt(),
            ).fit(),
            "log link",
        ),
        (fit_uncorrelated_effects, r"\|\| g"),
    ],
)
def test_unsupported_fit_setting_is_refused(fit, cause):
    with pytest.raises(InputError, match=cause):
        check(fit())


def test_proportions_take_trials_from_weights():
    result = smf.glm("I(hits / 6) ~ x", FRAME, family=BINOMIAL(), var_weights=np.full(120, 6)).fit()
    dataset = convert_fit(result)
    assert (dataset.response[0].tolist(), set(dataset.design.trials)) == (FRAME.hits.tolist(), {6})


@pytest.mark.parametrize("fit_function", [smf.ols, smf.poisson, smf.glm])
@pytest.mark.parametrize(
    ("cov_type", "cov_kwds"),
    [
        ("cluster", {"groups": SITE}),
        ("HAC", {"maxlags": 2}),
        ("hac-panel", {"groups": np.sort(SITE), "maxlags": 2}),
    ],
)
def test_dependence_robust_covariance_fills_the_design(fit_function, cov_type, cov_kwds):
    result = fit_function("count ~ x", FRAME).fit(cov_type=cov_type, cov_kwds=cov_kwds)
    design = convert_fit(result).design
    assert (design.time is None) == (cov_type == "cluster")
    if cov_type == "HAC":
        assert design.cluster is None
    else:
        assert np.array_equal(design.cluster.codes, cov_kwds["groups"])


def test_two_way_clustering_is_refused():
    groups = np.column_stack([SITE, np.arange(len(SITE)) % 7])
    with pytest.raises(InputError, match="one column of clusters"):
        check(smf.ols("y ~ x", FRAME).fit(cov_type="cluster", cov_kwds={"groups": groups}))


def test_heteroscedasticity_robust_covariance_is_accepted():
    assert convert_fit(smf.ols("y ~ x", FRAME).fit(cov_type="HC3")).design.n == len(FRAME)


@pytest.mark.parametrize(
    ("fit", "cause"),
    [
        (lambda: smf.phreg("y ~ x", FRAME, status=FRAME.hit.to_numpy()).fit(), "censored"),
        (lambda: smf.gee("y ~ x", "site", FRAME).fit(), "dependent"),
        (lambda: sm.tsa.AutoReg(FRAME.y, 1).fit(), "dependent"),
    ],
)
def test_censored_or_dependent_model_is_not_advised_to_use_fit(fit, cause):
    with pytest.raises(InputError, match=cause) as error:
        check(fit())
    assert "fit=" not in str(error.value)


def test_penalized_mixed_model_is_refused_after_later_plain_fit():
    model = sm.MixedLM(FRAME.mixed.to_numpy(), sm.add_constant(X), SITE)
    results = [model.fit_regularized(alpha=1), model.fit(fe_pen=L2(np.full(2, 1e4)))]
    assert convert_fit(model.fit()).design.n == len(FRAME)
    for result in results:
        with pytest.raises(InputError, match="penalized"):
            check(result)


def test_mixed_model_reports_dropped_rows():
    frame = FRAME.assign(x=FRAME.x.mask(FRAME.index.isin([0, 7])))
    result = smf.mixedlm("mixed ~ x", frame, groups="site", missing="drop").fit()
    assert [row for row, *_ in convert_fit(result).metadata.dropped] == [0, 7]


def test_exog_re_intercept_does_not_name_grouping():
    exog = sm.add_constant(FRAME.x)
    (term,) = convert_fit(
        sm.MixedLM(FRAME.mixed, exog, SITE, exog_re=exog).fit()
    ).design.random_terms
    assert (term.name, term.names) == ("Group", ("Intercept", "x"))


@pytest.mark.parametrize("engine", ["patsy", "formulaic"])
@pytest.mark.parametrize("right_side", ["x + g", "x * C(g, Sum)", "x + x:g", "0 + g + x + I(x**2)"])
def test_predictors_ignore_later_changes_to_table(monkeypatch, engine, right_side):
    monkeypatch.setattr(options, "formula_engine", engine)
    labels = np.array(list("cab"))[FRAME["plot"]]
    frame = FRAME.assign(g=labels)
    result = smf.ols(f"y ~ {right_side}", frame).fit()
    frame["g"], frame["x"] = np.roll(labels, 7), X[::-1]
    actual = convert_fit(result)
    np.testing.assert_equal(actual.design.predictors, {"x": X[None]})
    assert {name: get_labels(levels) for name, levels in actual.design.factors.items()} == {
        "g": list(map(str, labels))
    }
