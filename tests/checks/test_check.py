import json

import matplotlib as mpl
import naive
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from scipy import stats

from qqcover import InputError, check, check_each

FAST_OPTIONS = {"band": "envelope", "draws": 20}


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, 60)
    frame = pd.DataFrame(
        {
            "x": x,
            "g": list("abc") * 20,
            "w": rng.uniform(1, 4, 60),
            "y": rng.gamma(5, x),
            "count": rng.negative_binomial(3, 3 / (3 + 3 * x)),
            "hits": rng.binomial(5, x / 4),
            "hit": rng.binomial(1, x / 4),
        },
        index=[f"r{i}" for i in range(60)],
    )
    frame.loc["r7", "x"] = np.nan
    return frame


def get_residuals_in_row_order(result):
    return result.points.sort_values("row").observed


def test_check_matches_r_coefficients_and_residuals(r_models, reference):
    for model in r_models.values():
        data = pd.read_csv(reference / model["data"])
        options = {
            key: model[key] for key in ("family", "weights", "offset", "trials") if key in model
        }
        formula = model["formula"].replace("tension", "C(tension, levels=['L', 'M', 'H'])")
        for residual in {"studentized", "deviance", "pearson"} & model.keys():
            result = check(data, formula, residual=residual, **options, **FAST_OPTIONS)
            np.testing.assert_allclose(
                get_residuals_in_row_order(result), model[residual], atol=1e-6
            )
            np.testing.assert_allclose(
                [*result.coefficients.values()], [*model["coefficients"].values()], atol=1e-6
            )


def test_student_t_family_accepts_data_that_gaussian_rejects(reference):
    data = pd.read_csv(reference / "data" / "student_t.csv")
    assert not check(data, "y_t ~ x").consistent
    result = check(data, "y_t ~ x", family="student_t")
    assert result.consistent
    assert result.parameters == pytest.approx({"scale": 0.574110, "df": 1.97616}, abs=1e-4)
    np.testing.assert_allclose(
        result.points.theoretical,
        stats.t.ppf(naive.compute_positions(100), result.parameters["df"]),
    )
    with pytest.raises(InputError, match="df_rate"):
        result.posterior(df_rat=1)


@pytest.mark.parametrize(
    ("formula", "statsmodels_formula"),
    [
        ("np.log(y) ~ x * g", "np.log(y) ~ x * g"),
        ("sqrt(Y) ~ X + I(x^2) + factor(hits)", "np.sqrt(y) ~ x + I(x**2) + C(hits)"),
        ("y ~ 0 + g + g:x + offset(2 * w)", "I(y - 2 * w) ~ 0 + g + g:x"),
        ("y - w^2 ~ log(x, 2)", "I(y - w**2) ~ np.log2(x)"),
        ("y ~ . - count - Q('w')", "y ~ x + g + hits + hit"),
        ("`y` ~ poly(x, 2) + I(w > 2)", "y ~ x + I(x**2) + I(w > 2)"),
    ],
)
def test_formulas_match_statsmodels(frame, formula, statsmodels_formula):
    fit = smf.ols(statsmodels_formula, frame).fit()
    result = check(frame, formula, **FAST_OPTIONS)
    expected = pd.Series(fit.get_influence().resid_studentized_external, fit.resid.index)
    np.testing.assert_allclose(result.points.observed, expected[result.points.row])
    assert result.dropped_rows == ["r7"]


STATSMODELS_CASES = {
    "ols": (lambda d: smf.ols("y ~ x + g", d), "y ~ x + g", {}),
    "wls": (lambda d: smf.wls("y ~ x", d, weights=d.w), "y ~ x", {"weights": "w"}),
    "arrays": (lambda d: sm.OLS(d.y, d[["x"]], missing="drop"), "y ~ 0 + x", {}),
    "exposure": (
        lambda d: smf.poisson("count ~ x", d, exposure=d.w),
        "count ~ x + offset(log(w))",
        {"family": "poisson"},
    ),
    "glm offset": (
        lambda d: smf.glm("count ~ x", d, family=sm.families.Poisson(), offset=d.w),
        "count ~ x",
        {"family": "poisson", "offset": "w"},
    ),
    "logit": (lambda d: smf.logit("hit ~ x", d), "hit ~ x", {"family": "binomial"}),
    "trials": (
        lambda d: smf.glm("hits + I(5 - hits) ~ x", d, family=sm.families.Binomial()),
        "hits ~ x",
        {"family": "binomial", "trials": 5},
    ),
    "negbin": (
        lambda d: smf.negativebinomial("count ~ x", d),
        "count ~ x",
        {"family": "negative_binomial"},
    ),
    "gamma": (
        lambda d: smf.glm(
            "y ~ x", d, family=sm.families.Gamma(sm.families.links.Log()), var_weights=d.w
        ),
        "y ~ x",
        {"family": "gamma", "weights": "w"},
    ),
}


@pytest.mark.parametrize("name", STATSMODELS_CASES)
def test_statsmodels_result_matches_equivalent_formula(frame, name):
    model, formula, options = STATSMODELS_CASES[name]
    actual = check(model(frame).fit(disp=0), **FAST_OPTIONS)
    expected = check(frame, formula, **options, **FAST_OPTIONS)
    assert actual.dropped_rows == (["position 7"] if name == "arrays" else ["r7"])
    assert actual.points.row.tolist() == expected.points.row.tolist()
    np.testing.assert_allclose(actual.points.observed, expected.points.observed, atol=1e-6)


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda d: smf.ols("y ~ x", d), "not a fitted result"),
        (lambda d: smf.rlm("y ~ x", d).fit(), "RLM"),
        (lambda d: smf.ols("y ~ x", d).fit_regularized(alpha=1), "penalized"),
        (
            lambda d: smf.glm(
                "count ~ x", d, family=sm.families.Poisson(sm.families.links.Sqrt())
            ).fit(),
            "sqrt link",
        ),
        (lambda d: smf.glm("count ~ x", d, family=sm.families.Poisson()).fit(scale="X2"), "quasi"),
        (
            lambda d: smf.glm("count ~ x", d, family=sm.families.NegativeBinomial(alpha=1)).fit(),
            "dispersion",
        ),
    ],
)
def test_check_refuses_unsupported_statsmodels_fit(frame, fit, message):
    with pytest.raises(InputError, match=message):
        check(fit(frame))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ z", {}, "columns are 'x', 'g'"),
        ("y + x", {}, "looks like"),
        ("y ~ (x", {}, "cannot read"),
        ("y ~ nonsense(x)", {}, "nonsense"),
        ("y ~ C(g, levels=['a', 'b'])", {}, "categories outside"),
        ("y ~ C(w):C(y):g", {}, "limits are"),
        ("y ~ x:offset(w)", {}, "by itself"),
        ("g ~ x", {}, "holds text"),
        ("log(hit) ~ x", {}, r"row r\d+: log\(hit\) is -inf"),
        ("y ~ x", {"family": "poisson"}, "row r0"),
        ("count ~ x", {"family": "poisson", "weights": "w"}, "offset"),
        ("count ~ x", {"family": "poisson", "reference": "t"}, "sets the reference"),
        ("y ~ x", {"weights": -1}, "negative weights"),
        ("y ~ x", {"band": "calibrate"}, "Did you mean 'calibrated'"),
        ("y ~ x", {"level": 95}, "level"),
        ("y ~ x", {"residual": "deviance"}, "studentized"),
        (None, {}, "formula"),
    ],
)
def test_check_error_names_invalid_argument(frame, formula, options, message):
    with pytest.raises(InputError, match=message):
        check(frame, formula, **options)


def test_pointwise_p_value_matches_naive_exceedance_probability():
    rng = np.random.default_rng(1)
    replicate_count = 2000
    result = check(rng.standard_t(2, 20), band="se")
    assert result.outside
    counts = [
        naive.count_outside(x, naive.compute_se_band(x))
        for x in rng.normal(size=(replicate_count, 20))
    ]
    probability = np.mean(np.array(counts) >= result.outside)
    assert abs(result.p_value - probability) < 4 * naive.binomial_standard_error(
        probability, 1 / (1 / replicate_count + 1e-4)
    )


@pytest.mark.parametrize(
    ("distribution", "shape"),
    [
        (stats.gamma(2), "right skew"),
        (stats.gumbel_l(), "left skew"),
        (stats.laplace(), "heavy tails"),
        (stats.uniform(), "light tails"),
    ],
)
def test_departure_names_shape(distribution, shape):
    assert check(distribution.ppf(naive.compute_positions(300))).departure.shape == [shape]


def test_frozen_reference_fixes_location_and_scale():
    x = 1 + stats.norm.ppf(naive.compute_positions(50))
    assert check(x).consistent
    assert check(x, reference=stats.norm(1, 1)).consistent
    for known in stats.norm(0.1, 1), stats.Normal(mu=0.1, sigma=1):
        result = check(x, reference=known)
        assert (result.intercept, result.slope, result.departure.shape) == (
            0.1,
            1,
            ["a shift upward"],
        )


def test_check_rejects_value_outside_support():
    result = check([*np.linspace(0.03, 0.95, 19), 1.001], reference=stats.uniform(0, 1))
    assert (result.consistent, result.outside_rows) == (False, [19])


def test_summary_lists_gross_outlier_first():
    values = [*stats.norm.ppf(naive.compute_positions(100)), 999]
    assert "1 point is outside the 95% calibrated band: row 100." in str(check(values))
    text = str(check(values, line="moments"))
    assert "farthest first: rows 100," in text
    assert "Look first at row 100" in text


def test_departure_does_not_attribute_overdispersion_to_outlier():
    counts = [*stats.nbinom.ppf(naive.compute_positions(35), 5, 5 / 45), 250]
    assert "more spread than the model allows" in check(counts, family="poisson").departure.shape


def test_summary_notes_levels_differing_only_in_case(frame):
    frame.loc[["r0", "r3"], "g"] = "A"
    assert "'A' and 'a' count as different groups" in str(check(frame, "y ~ g", **FAST_OPTIONS))


def test_summary_notes_separation():
    assert "infinite" in str(check({"a": [0] * 5, "b": [1, 4, 2, 3, 0]}, family="poisson"))


def test_bootstrap_band_equals_envelope_for_known_parameters():
    x = np.random.default_rng(0).normal(size=20)
    bands = (check(x, band=band, reference=stats.norm()) for band in ("bootstrap", "envelope"))
    pd.testing.assert_frame_equal(*(band.points for band in bands))


def test_to_dict_is_strict_json_and_reproducible():
    x = pd.Series(np.arange(10.0) ** 2, pd.date_range("2020", periods=10))
    parsed = json.loads(json.dumps(check(x, band="ks").to_dict(), allow_nan=False))
    assert parsed["points"][0]["lower"] is None
    assert parsed["points"][0]["row"].startswith("2020-01-01")
    counts = [0, 1, 4, 2, 0, 3, 9]
    assert check(counts, family="poisson").to_dict() == check(counts, family="poisson").to_dict()


def test_grouped_inputs_match_equivalent_checks(frame):
    groups = {name: part.y for name, part in frame.groupby("g")}
    np.testing.assert_allclose(check(groups).points.observed, check(frame, "y ~ g").points.observed)
    for results in check_each(groups), check_each(frame.y, by=frame.g):
        assert {name: result.p_value for name, result in results.items()} == {
            name: check(y).p_value for name, y in groups.items()
        }
    results = check_each(frame, "y ~ x", by="g", **FAST_OPTIONS)
    assert [result.n for result in results.values()] == [20, 19, 20]
    assert len(results.plot().axes) == 3


def test_plots_preserve_rc_params_and_escape_text(frame, tmp_path):
    before = dict(mpl.rcParams)
    ax = Figure().subplots()
    result = check(pd.Series([1, 2, 3, 4, 5, 60.0], [*"abcde", r"$\bad{$"], name="$\\x$\x1b[2J"))
    assert result.plot(ax) is ax
    for suffix, start in (".png", b"\x89PNG"), (".svg", b"<?xml"), (".pdf", b"%PDF"):
        result.save(tmp_path / f"plot{suffix}")
        assert (tmp_path / f"plot{suffix}").read_bytes().startswith(start)
    legend = result.compare("robust", "se:ols", "ks").get_legend()
    assert [text.get_text().split()[0] for text in legend.texts] == ["se:ols:", "ks:", "robust"]
    counts = check(frame, "count ~ x", family="poisson", **FAST_OPTIONS)
    assert counts.plot(view="half-normal").get_xlabel() == "Half-normal quantiles"
    assert dict(mpl.rcParams) == before


def test_summary_reports_estimated_location():
    result = check(3 + 2 * stats.expon.ppf((np.arange(50) + 0.5) / 50), reference="expon(loc=free)")
    assert result.intercept == pytest.approx(3, abs=0.1)
    assert f"Estimated: loc = {result.intercept:.4g}" in str(result)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
@pytest.mark.parametrize("column", ["y", "x"])
def test_check_refuses_values_whose_squares_overflow_or_underflow(frame, column, unit):
    with pytest.raises(InputError, match="Rescale"):
        check(frame.assign(**{column: frame[column] * unit}), "y ~ x")


def test_check_each_prints_its_table(frame):
    results = check_each(frame.y, by=frame.g)
    printed = [line.split() for line in str(results).splitlines()[4:7]]
    assert [row[0] for row in printed] == results.table["group"].tolist()
    assert [row[-1] == "no" for row in printed] == results.table["consistent"].tolist()


def test_summary_lists_outlying_groups_farthest_first():
    g = np.repeat(np.arange(30), 6)
    y = np.random.default_rng(0).normal(size=180) + 30 * (g == 7)
    result = check({"y": y, "g": g}, "y ~ 1 + (1 | g)", draws=200)
    outside_groups = result.random_effects.query("outside")
    excess = np.maximum(
        outside_groups.lower - outside_groups.standardized,
        outside_groups.standardized - outside_groups.upper,
    )
    labels = ", ".join(map(repr, outside_groups.loc[excess.nlargest(12).index, "group"]))
    assert f"Outside the band of {outside_groups.effect.iloc[0]}: {labels}" in str(result)
    assert labels.startswith("'7'")


def test_summary_uses_standard_terms():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 2, 150)
    result = check({"x": x, "y": rng.normal(x, np.exp(x))}, "y ~ x", level=0.9, draws=300)
    summary = str(result)
    assert "The likeliest cause is heteroscedasticity (unequal spread): " in summary
    assert "by parametric bootstrap, at a type I error (false alarm) rate of 10%" in summary
    assert "nonlinearity (trend, p" in summary
    assert "confidence intervals" in summary


def test_summary_claims_bootstrap_and_level_only_where_they_apply():
    y, *draws = np.random.default_rng(0).normal(size=(201, 30))
    assert "Tested by parametric bootstrap, at a type I error" in str(check(y, draws=200))
    assert "type I error" not in str(check(y, band="se"))
    assert "against the given draws" in str(check(y, simulated=np.array(draws)))
