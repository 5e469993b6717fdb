"""Checks of mixed models: agreement with lme4, random-effect diagnostics and invalid input."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import qqcover
from qqcover.errors import InputError
from qqcover.models.mixed import fit as fit_module
from qqcover.models.mixed import validation

REFERENCE_DIRECTORY = Path(__file__).parents[2] / "reference" / "mixed"
DATA = pd.read_csv(REFERENCE_DIRECTORY / "data.csv")
FITS = pd.read_csv(REFERENCE_DIRECTORY / "fits.csv", keep_default_na=False).to_dict("records")


def parse_numbers(text):
    return np.array(text.split(), float)


@pytest.mark.parametrize(
    "case", FITS, ids=lambda case: f"{case['formula']} {case['link']}{case['weights']}"
)
def test_fits_agree_with_lme4_and_glmmtmb(case):
    options = {
        key: case[key] for key in ("family", "link", "weights", "offset", "trials") if case[key]
    }
    result = qqcover.check(DATA, case["formula"], band="envelope", draws=50, **options)
    assert result.log_likelihood == pytest.approx(case["log_likelihood"], abs=1e-4)
    assert result.aic == pytest.approx(case["aic"], abs=2e-4)
    data = result.test_result.data
    errors = parse_numbers(case["standard_errors"])
    assert (
        np.abs((data.fit.coefficients[0] - parse_numbers(case["coefficients"])) / errors).max()
        < 2e-3
    )
    assert data.model.compute_standard_errors(data.dataset, data.fit)[0] == pytest.approx(
        errors, rel=2e-3
    )
    sds = sorted(value[0] for name, value in data.fit.parameters.items() if name.startswith("sd("))
    assert sds == pytest.approx(parse_numbers(case["sds"]), rel=2e-3, abs=1e-6)


@pytest.mark.parametrize(
    ("formula", "options", "note"),
    [
        ("flat ~ x + (1 | g)", {}, "estimated at 0"),
        ("tied ~ x + (1 + x | g)", {}, "perfectly correlated"),
        ("even ~ x + (1 | g)", {"family": "poisson"}, "estimated at 0"),
    ],
)
def test_singular_fit_adds_note_and_keeps_random_effect_diagnostic(formula, options, note):
    result = qqcover.check(DATA, formula, draws=199, **options)
    assert note in str(result)
    assert all(np.ptp(panel.values) > 0.1 for panel in get_random_effect_panels(result))


def get_random_effect_panels(result):
    panels = [
        panel
        for diagnostic_result in result.test_result.diagnostic_results
        for panel in diagnostic_result.create_panels()
    ]
    matches = [panel for panel in panels if panel.aspect == "random_effects"]
    assert matches
    return matches


def create_grouped_data(effects, group_sizes=6, slopes=0.0, seed=0):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(len(effects)), group_sizes)
    x = rng.normal(size=len(g))
    eta = effects[g] + x * (0.5 + np.broadcast_to(slopes, len(effects))[g])
    counts = rng.poisson(np.exp(1 + eta / 3))
    return pd.DataFrame({"y": rng.normal(eta), "count": counts, "x": x, "g": [f"g{i}" for i in g]})


@pytest.mark.parametrize(
    ("formula", "family", "column"),
    [
        ("y ~ x + (1 | g)", "gaussian", 0),
        ("y ~ x + (1 + x | g)", "gaussian", 1),
        ("count ~ x + (1 | g)", "poisson", 0),
    ],
)
def test_random_effect_diagnostic_identifies_single_outlying_group(formula, family, column):
    normal_quantiles = np.tile(stats.norm.ppf((np.arange(30) + 0.5) / 30), (2, 1))
    effects = np.random.default_rng(1).permuted(normal_quantiles, axis=1) * [[1], [column]]
    effects[column, 7] = 14
    result = qqcover.check(
        create_grouped_data(effects[0], 10, effects[1]), formula, family=family, draws=499
    )
    panel = get_random_effect_panels(result)[column]
    assert np.array(panel.labels)[panel.outside].tolist() == ["g7"]
    assert "'g7' stands apart" in str(result)


@pytest.mark.parametrize(
    ("effects", "description"),
    [
        (lambda rng: rng.exponential(3, 150), "skewed to the right"),
        (lambda rng: -rng.exponential(3, 150), "skewed to the left"),
        (lambda rng: rng.choice([-4.0, 4.0], 150), "form clusters"),
    ],
)
def test_random_effect_diagnostic_describes_nonnormality(effects, description):
    frame = create_grouped_data(effects(np.random.default_rng(0)), 4)
    top_row = qqcover.check(frame, "y ~ x + (1 | g)", draws=199).aspects.iloc[0]
    assert (top_row["aspect"], top_row["flagged"]) == ("random_effects", True)
    assert description in top_row["finding"]


def test_random_effect_type_i_error_matches_alpha_for_unbalanced_groups():
    dataset_count = 150
    rejection_count = 0
    for seed in range(dataset_count):
        effects = np.random.default_rng([1, seed]).normal(0, 0.5, 20)
        frame = create_grouped_data(effects, [1] * 14 + [20] * 6, seed=seed)
        options = {"aspects": "random_effects", "level": 0.8, "draws": 49, "seed": seed}
        result = qqcover.check(frame, "y ~ x + (1 | g)", **options)
        assert get_random_effect_panels(result)[0].outside.any() != result.consistent
        rejection_count += not result.consistent
    assert abs(rejection_count / dataset_count - 0.2) < 3 * np.sqrt(0.2 * 0.8 / dataset_count)


def test_standardized_effects_are_finite_for_identical_groups():
    frame = pd.DataFrame({"y": [0, 1, 1, 0] * 12, "g": np.arange(48) // 4})
    result = qqcover.check(frame, "y ~ 1 + (1 | g)", family="binomial", draws=99)
    assert np.isfinite(get_random_effect_panels(result)[0].values).all()


@pytest.mark.parametrize("formula", ["y ~ 0 + (1 | g)", "y ~ x + (1 | two)", "y ~ x + (0 + x | g)"])
def test_check_accepts_unusual_valid_formulas(formula):
    assert 0 < qqcover.check(DATA.assign(two=DATA.z > 0.5), formula, draws=99).p_value <= 1


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_chunk_size_does_not_change_limits(response, family, monkeypatch):
    def compute_upper_limits():
        formula = f"{response} ~ x + (1 | g)"
        return get_random_effect_panels(qqcover.check(DATA, formula, family=family, draws=39))[
            0
        ].upper

    expected = compute_upper_limits()
    monkeypatch.setattr(fit_module, "MAX_CHUNK_SIZE", 40_000)
    assert compute_upper_limits() == pytest.approx(expected, rel=1e-6)


INVALID_DATA = DATA.assign(
    one="all",
    copy=DATA.g.str.upper(),
    level=DATA.groupby("g").x.transform("mean"),
    pair=np.arange(len(DATA)) // 2,
    twice=2 * DATA.x,
    positive=DATA.w,
    late=DATA.g > "j",
)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + (1 | one)", {}, "only one group"),
        ("count ~ x + (1 | one)", {"family": "poisson"}, "only one group"),
        ("y ~ x + (1 | row)", {}, "160 groups for 160 observations"),
        ("hit ~ x + (1 | row)", {"family": "binomial"}, "160 groups for 160 observations"),
        ("late ~ x + (1 | g)", {"family": "binomial"}, "only successes or only failures"),
        ("y ~ x + (1 + level | g)", {}, "level is constant within every group of g"),
        ("y ~ x + (1 + x | pair)", {}, "160 effects for 160 rows"),
        ("y ~ x + (x + twice | g)", {}, "collinear"),
        ("y ~ x + (1 | g) + (1 | copy)", {}, "not separately identifiable"),
        ("y ~ g + (1 | g)", {}, "fixed or random, but not both"),
        ("level ~ z + (1 | g)", {}, "within-group variance is 0"),
        ("count ~ x + (1 + level | g)", {"family": "poisson"}, "level is constant within"),
        ("count ~ x + (1 | g) + (1 | copy)", {"family": "poisson"}, "not separately identifiable"),
        ("hit ~ x + (1 + x | pair)", {"family": "binomial"}, "160 effects for 160 observations"),
        ("late ~ x + (1 | item) + (1 | g)", {"family": "binomial"}, "every group of g has only"),
        ("count ~ x + (1 | g) + (1 | row)", {"family": "negative_binomial"}, "160 groups for"),
        ("y ~ x + (1 | g)", {"family": "poisson"}, "a count"),
        ("count ~ x + (1 | g)", {"family": "poisson", "link": "identity"}, "Use the log link"),
        ("positive ~ x + (1 | row)", {"family": "gamma"}, "160 groups for 160 observations"),
        ("exp(level) ~ z + (1 | g)", {"family": "gamma"}, "within-group variance is 0"),
        ("positive ~ x + (1 | g)", {"family": "gamma", "link": "inverse"}, "Use the log link"),
        ("y ~ x + (1 | g)", {"family": "student_t"}, "cannot have random effects"),
        ("y ~ x + (1 | g)", {"reference": "laplace"}, "has normal errors"),
    ],
)
def test_invalid_input_error_names_cause(formula, options, message):
    with pytest.raises(InputError, match=message):
        qqcover.check(INVALID_DATA, formula, **options)


def test_validation_rejects_random_terms_above_size_limits():
    rng = np.random.default_rng(0)
    groups = validation.MAX_CROSSED_EFFECTS + 1
    a = np.arange(4 * groups) % groups
    frame = pd.DataFrame({"y": rng.normal(size=len(a)), "a": a, "b": rng.permutation(a)})
    with pytest.raises(InputError, match="3,001 effects, and the limit is 3,000"):
        qqcover.check(frame, "y ~ 1 + (1 | a) + (1 | b)")
    with pytest.raises(InputError, match="136 variances and correlations"):
        qqcover.check(frame.assign(f=frame.b % 16, g=a % 7), "y ~ 1 + (C(f) | g)")
