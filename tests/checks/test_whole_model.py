"""Tests of the simultaneous check of all aspects: its level, power, findings and panels."""

import json

import naive
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

import qqcover
from qqcover import InputError, check
from qqcover.notes import Note
from qqcover.report.departure import format_feature

MAIN_ASPECTS = ["shape", "trend", "spread"]
# Each case has the fitted family, the aspect that should rank first, and a sampler of y given x.
MISSPECIFICATIONS = {
    "overdispersion": (
        "poisson",
        "dispersion",
        lambda rng, x: rng.negative_binomial(4, 4 / (4 + np.exp(1 + x / 2))),
    ),
    "zeros": (
        "poisson",
        "zeros",
        lambda rng, x: rng.poisson(np.exp(1 + x / 2)) * (rng.random(len(x)) > 0.15),
    ),
    "count nonlinearity": (
        "poisson",
        "trend",
        lambda rng, x: rng.poisson(np.exp(1 + x / 2 - 0.15 * x**2)),
    ),
    "heteroscedasticity": ("gaussian", "spread", lambda rng, x: rng.normal(x / 2, np.exp(0.3 * x))),
    "nonlinearity": ("gaussian", "trend", lambda rng, x: rng.normal(x / 2 + 0.25 * x**2)),
    "skew": ("gaussian", "shape", lambda rng, x: x / 2 + rng.gamma(6, 6**-0.5, len(x))),
    "heavy tails": ("gaussian", "shape", lambda rng, x: x / 2 + rng.standard_t(3, len(x))),
    "logit nonlinearity": (
        "binomial",
        "trend",
        lambda rng, x: 1 * (rng.random(len(x)) < expit(x - 0.5 + 0.5 * x**2)),
    ),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def generate_data(misspecification, n, rng):
    x = rng.normal(size=n)
    return pd.DataFrame(
        {"z": rng.uniform(size=n), "x": x, "y": MISSPECIFICATIONS[misspecification][2](rng, x)}
    )


def get_first_aspect(result):
    return result.aspects.iloc[0]


@pytest.mark.parametrize(("n", "predictors"), [(20, 1), (30, 20)])
def test_least_squares_type_i_error_matches_alpha(run, n, predictors):
    covariates = {f"x{j}": "normal" if j % 2 else "expon" for j in range(predictors)}
    study = run(
        n=n, replicates=3000, design={"covariates": covariates, "groups": 2},
        coefficients={"x0": 1}, bands={"check": {"method": "check", "draws": 99}},
    )  # fmt: skip
    assert abs(study.rates.rate[0] - 0.05) < 3.5 * naive.binomial_standard_error(0.05, 3000)
    assert set(study.aspects.aspect) == {
        *MAIN_ASPECTS,
        "interaction",
        "influence",
        "autocorrelation",
    }
    assert (study.aspects.set_index("aspect").rate[MAIN_ASPECTS] > 0.005).all()


@pytest.mark.parametrize("misspecification", MISSPECIFICATIONS)
def test_check_detects_misspecification_and_ranks_it_first(misspecification, rng):
    family, cause, _ = MISSPECIFICATIONS[misspecification]
    replicate_count = 40
    results = [
        check(generate_data(misspecification, 200, rng), "y ~ z + x", family=family, draws=199)
        for _ in range(replicate_count)
    ]
    causes = [get_first_aspect(result).aspect for result in results if not result.consistent]
    assert len(causes) / replicate_count > 0.75 - 2.5 * naive.binomial_standard_error(
        0.75, replicate_count
    )
    assert np.mean(np.array(causes) == cause) >= 0.8


@given(
    st.sampled_from(list(MISSPECIFICATIONS)),
    st.sampled_from([0.5, 0.8, 0.95]),
    st.integers(0, 9999),
)
def test_rejection_matches_band_exceedance(misspecification, level, seed):
    frame = generate_data(misspecification, 60, np.random.default_rng(seed)).assign(
        g=list("abc") * 20
    )
    result = check(
        frame,
        "y ~ z + x + g",
        family=MISSPECIFICATIONS[misspecification][0],
        level=level,
        draws=199,
    )
    outside = {"shape"} if result.outside else set()
    for diagnostic_result in result.test_result.diagnostic_results:
        outside |= {
            panel.aspect for panel in diagnostic_result.create_panels() if panel.outside.any()
        }
    aspects = result.aspects
    assert outside == set(aspects.aspect[aspects.p_value <= 1 - level])
    assert outside == set(aspects.aspect[aspects.flagged])
    assert result.p_value == aspects.p_value.min()
    assert result.consistent == (not outside)


def test_nonlinearity_p_value_matches_t_test_of_square(rng):
    frame = pd.DataFrame({"x": np.repeat([0.0, 1, 3], 10)})  # which has no cube
    frame["y"] = rng.normal(0.3 * frame.x**2)
    exact = smf.ols("y ~ x + I(x**2)", frame).fit().pvalues.iloc[2]
    result = check(frame, "y ~ x", aspects="trend", draws=100_000)
    # The two tails' limits come from a pilot, so they differ a little.
    assert result.p_value == pytest.approx(
        exact, abs=4 * naive.binomial_standard_error(exact, 100_000) + 0.05 * exact
    )
    assert result.outside == 0
    line, parabola = (smf.ols(f"y ~ x + {term}", frame).fit() for term in ("1", "I(x**2)"))
    assert get_first_aspect(result)["size"] ** 2 == pytest.approx(
        1 - parabola.ssr / line.ssr, rel=1e-4
    )


def test_summary_reports_missing_intercept(rng):
    x = rng.normal(size=60)
    result = check({"x": x, "y": rng.normal(3 + x)}, "y ~ 0 + x", draws=500)
    assert "the residuals lie above 0 on average" in str(result).splitlines()[1]


def test_summary_claims_only_tested_aspects():
    x = np.arange(4.0, 15)
    frame = {"x": x, "y": (-6 + 2.78 * x - 0.127 * x**2).round(2)}
    result = check(frame, "y ~ x")
    assert (
        result.consistent,
        get_first_aspect(result).aspect,
        get_first_aspect(result)["where"],
    ) == (
        False,
        "trend",
        "x",
    )
    shape = check(frame, "y ~ x", aspects="shape")
    assert shape.consistent
    assert "Not tested: nonlinearity, heteroscedasticity and influence" in str(shape)
    assert str(shape).startswith("In shape, the residuals are consistent with those of")


@pytest.mark.parametrize(
    ("sizes", "sds", "group_index"),
    [((6, 12), (3, 1), 0), ((15, 15), (1, 10), 1), ((4, 4, 4), (0, 1, 1.1), 0)],
)
def test_heteroscedasticity_finding_names_group(sizes, sds, group_index):
    groups = {
        f"g{j}": 1 + sd * stats.norm.ppf(naive.compute_positions(size))
        for j, (size, sd) in enumerate(zip(sizes, sds, strict=True))
    }
    result = check(groups)
    assert (result.consistent, get_first_aspect(result).aspect) == (False, "spread")
    assert f"in group 'g{group_index}'" in str(result).splitlines()[1]


def test_constant_group_beside_duplicated_groups_is_rejected_if_declared_exact():
    # Twelve values on five levels are evidence of coarse recording, but of no particular step.
    duplicate = 1 + stats.norm.ppf(naive.compute_positions(4))
    groups = {"g0": np.ones(4), "g1": duplicate, "g2": duplicate}
    assert check(groups).resolution == 0
    assert "in group 'g0'" in str(check(groups, resolution=0)).splitlines()[1]


def test_zeros_rank_first_among_large_counts(rng):
    result = check([0] * 6 + [*rng.poisson(40, 74)], family="poisson")
    assert get_first_aspect(result).aspect == "zeros"
    assert "too many zeros: 6 observed, and almost 0 expected" in str(result)


def test_count_effect_sizes_match_statsmodels(rng):
    frame = generate_data("zeros", 100, rng)
    fit = smf.glm("y ~ x", frame, family=sm.families.Poisson()).fit()
    result = check(frame, "y ~ x", family="poisson")
    sizes = result.aspects.set_index("aspect")["size"]
    assert sizes["dispersion"] == pytest.approx(fit.pearson_chi2 / fit.df_resid)
    assert sizes["zeros"] == pytest.approx((frame.y == 0).sum() - np.exp(-fit.mu).sum())
    assert (result.log_likelihood, result.aic) == pytest.approx((fit.llf, fit.aic))


def test_departure_agrees_with_dispersion_ratio_below_one(rng):
    counts = rng.poisson(6, 300) * (rng.random(300) > 0.3)
    result = check(counts, family="negative_binomial")
    assert get_first_aspect(result).aspect == "zeros"
    assert result.aspects.set_index("aspect")["size"]["dispersion"] < 1
    overdispersion = format_feature(Note("scale", frozendict(is_positive=True)))
    assert overdispersion not in result.departure.shape


@pytest.mark.parametrize("aspects", [None, "shape"])
def test_count_check_is_invariant_to_row_order(aspects, rng):
    frame = pd.DataFrame({"dose": np.repeat(np.arange(8.0), 3), "total": rng.integers(2, 900, 24)})
    frame["y"] = rng.binomial(frame.total, expit(frame.dose - 6))
    options = {"family": "binomial", "trials": "total", "aspects": aspects}
    results = [check(frame.sample(frac=1, random_state=s), "y ~ dose", **options) for s in range(4)]
    assert len({result.p_value for result in results}) == 1
    other = check(frame, "y ~ dose", seed=5, **options)
    np.testing.assert_allclose(other.points.observed, results[0].points.observed)


def test_gross_outlier_is_only_point_outside(rng):
    replicate_count = 100
    results = [check([*rng.normal(10, 1, 39), 25]) for _ in range(replicate_count)]
    assert all(39 in result.outside_rows for result in results)
    isolated_fraction = np.mean([result.outside_rows == [39] for result in results])
    assert isolated_fraction > 0.95 - 3 * naive.binomial_standard_error(0.05, replicate_count)


def test_departure_distinguishes_heavy_tail_from_outlier(reference):
    data = pd.read_csv(reference / "data" / "student_t.csv")
    assert check(data, "y_t ~ x", draws=2000).departure.shape == ["heavy tails"]


def test_departure_counts_outliers_of_different_sizes():
    result = check([*stats.norm.ppf(naive.compute_positions(60)), 15, -25, 40])
    assert (sorted(result.outside_rows), result.departure.shape) == ([60, 61, 62], ["3 outliers"])


def test_regression_outliers_flag_only_shape(rng):
    frame = pd.DataFrame(
        {"g": list("abcd") * 8, "y": rng.permutation(stats.norm.ppf(naive.compute_positions(32)))}
    )
    frame.loc[[3, 20], "y"] = 30, 900
    result = check(frame, "y ~ g")
    assert sorted(result.outside_rows) == [3, 20]
    assert result.aspects.query("flagged").aspect.tolist() == ["shape"]
    studentized = smf.ols("y ~ g", frame).fit().get_influence().resid_studentized_external
    np.testing.assert_allclose(result.points.observed, np.sort(studentized))


@pytest.mark.parametrize(
    ("transform", "expected_shape"),
    [
        (lambda z: np.maximum(z, -0.75), "a pile of 23 values at -0.75, the lowest"),
        (lambda z: np.minimum(10 * z, 5).round(), "a pile of 33 values at 5, the highest"),
        (lambda z: z[::2].repeat(2) + np.tile([0, 5.1], 50), "two modes"),
        (stats.norm.cdf, "light tails"),
    ],
)
def test_departure_names_piles_and_modes(transform, expected_shape):
    assert check(transform(stats.norm.ppf(naive.compute_positions(100)))).departure.shape == [
        expected_shape
    ]


def test_half_normal_view_plots_absolute_residuals(rng):
    frame = generate_data("skew", 50, rng)
    result = check(frame, "y ~ x", draws=2000)
    studentized = smf.ols("y ~ x", frame).fit().get_influence().resid_studentized_external
    before = result.to_dict()
    plot_data = result.create_plot_data("half_normal")
    np.testing.assert_allclose(plot_data.observed, np.sort(np.abs(studentized)))
    np.testing.assert_allclose(
        plot_data.theoretical, stats.halfnorm.ppf(naive.compute_positions(50))
    )
    assert (plot_data.lower >= 0).all()
    title = result.plot(view="half_normal").get_title("left")
    assert title == f"{plot_data.outside.sum()} of 50 outside"
    assert result.to_dict() == before


def test_half_normal_type_i_error_matches_alpha(rng):
    x = rng.normal(size=20)
    replicate_count = 400
    options = {"half_normal": True, "aspects": "shape", "draws": 99}
    flagged = [
        not check({"x": x, "y": rng.normal(x)}, "y ~ x", seed=seed, **options).consistent
        for seed in range(replicate_count)
    ]
    assert abs(np.mean(flagged) - 0.05) < 3.5 * naive.binomial_standard_error(0.05, replicate_count)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"aspects": "zeros"}, "shape, trend, spread"),
        ({"aspects": "trnd"}, "Did you mean 'trend'"),
        ({"aspects": []}, "one or more"),
        ({"aspects": "trend", "band": "se"}, "shape alone"),
        ({"resolution": -1}, "resolution"),
        ({"resolution": 0.5}, r"row \d+: .* is not on a grid"),
    ],
)
def test_check_error_names_invalid_option(options, message, rng):
    with pytest.raises(InputError, match=message):
        check(generate_data("skew", 30, rng), "y ~ x", **options)


def test_json_and_html_include_aspects(rng):
    frame = generate_data("nonlinearity", 200, rng).rename(columns={"x": "<b>x"})
    result = check(frame, "y ~ `<b>x`", draws=500)
    rows = json.loads(json.dumps(result.to_dict(), allow_nan=False))["aspects"]
    assert (rows[0]["aspect"], rows[0]["flagged"], rows[0]["where"]) == ("trend", True, "<b>x")
    assert "&lt;b&gt;x" in result._repr_html_()
    assert "<b>x" not in result._repr_html_()


@pytest.mark.parametrize(
    "response", [{"family": "t", "df": 4}, {"response": "poisson", "zero_inflation": 0.2}]
)
def test_check_agrees_with_replay(run, response):
    family = response.get("response", "gaussian")
    study = run(
        n=40, replicates=10, design={"covariates": {"x": "normal"}}, models={"fit": family},
        coefficients={"Intercept": 1, "x": 0.5}, distributions={"d": response},
        bands={"check": {"method": "check", "draws": 4000}},
    )  # fmt: skip
    rejections = []
    for replicate in range(10):
        replay = qqcover.replay(study, "d", 40, replicate)
        result = check(replay.data, "y ~ x", family=family, **replay.check_options["check"])
        rejections.append(not result.consistent)
        assert bool(replay.outside["check"]) == rejections[-1]
    assert set(rejections) == {True, False}
