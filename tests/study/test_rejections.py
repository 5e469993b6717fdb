"""User tests, per-group tests, checks and size-adjusted power."""

import numpy as np
import pytest
from scipy import stats

import qqcover
from qqcover.study.measures.bands import TILE_DATASETS, TILE_RANKS, count_rejecting_levels

DISTRIBUTIONS = {"normal": {"family": "normal", "loc": 10, "scale": 3}, "t": "t(df=3)"}


def compute_kurtosis(x):
    return stats.kurtosis(x, axis=-1)


def is_within_four_mcse(rows, expected):
    return ((rows.rate - expected).abs() < 4 * rows.mcse).all()


def test_user_p_value_matches_built_in_test(run):
    bands = {
        "built_in": "jarque_bera",
        "batch": {"test": lambda x: stats.jarque_bera(x, axis=1).pvalue},
        "single": {"test": lambda x: stats.jarque_bera(x).pvalue, "batched": False},
    }
    rates = run(n=40, replicates=300, distributions={"t": "t(df=3)"}, bands=bands).rates
    assert rates.positives.nunique() == 1
    assert rates.test.all()


@pytest.mark.parametrize("design", [None, {"groups": 3}])
def test_user_statistic_has_nominal_size_at_any_scale(run, design):
    bands = {
        "k": {"statistic": compute_kurtosis},
        "range": {"statistic": lambda x: x[:, -1] - x[:, 0]},
    }
    study = run(n=15, replicates=20_000, distributions=DISTRIBUTIONS, bands=bands, design=design)
    assert is_within_four_mcse(study.rates.query("distribution == 'normal'"), 0.05)
    assert (study.power.power > 0.1).all()


def test_critical_value_matches_theory(run):
    largest = {"statistic": lambda x: x[:, -1]}
    row = run(reference="normal(loc=0, scale=1)", bands={"max": largest}).critical.iloc[0]
    assert abs(row.value - stats.norm.ppf(0.95**0.1)) < 4 * row.value_mcse


def test_normality_test_uses_raw_residuals(run):
    rates = run(replicates=20_000, design={"groups": 2}, bands={"sw": "shapiro_wilk"}).rates
    y = np.random.default_rng(0).normal(size=(4000, 2, 5))
    residuals = (y - y.mean(axis=2, keepdims=True)).reshape(-1, 10)
    expected = np.mean([stats.shapiro(row).pvalue <= 0.05 for row in residuals])
    assert abs(rates.rate[0] - expected) < 4 * np.sqrt(expected * (1 / 4000 + 1 / 20_000))


def test_per_group_rejects_if_any_group_rejects(run):
    bands = {name: {"method": name, "per_group": True} for name in ("shapiro_wilk", "calibrated")}
    rates = run(
        n=36,
        replicates=20_000,
        design={"group_shares": [1, 2, 3]},
        coefficients={"group_3": 5},
        distributions={"d": {"family": "normal", "spread": {"group_2": 1}}},
        bands=bands,
    ).rates.query("p == 1")
    assert is_within_four_mcse(rates, 1 - 0.95**3)
    assert set(rates.kind) == {"false_positive"}


def test_width_level_gives_size_alpha_and_width_power(run):
    config = {
        "n": 20,
        "replicates": 30_000,
        "distributions": DISTRIBUTIONS,
        "thresholds": {"counts": 1},
    }
    power = run(bands={name: name for name in ("se", "ks", "bootstrap")}, **config).power
    tuned = {row.band: {"method": row.band, "level": row.width_level} for row in power.itertuples()}
    rates = run(bands=tuned, seed=2, **config).rates
    size, power_rates = (rates[rates.distribution == name].reset_index() for name in DISTRIBUTIONS)
    assert ((size.rate - 0.05).abs() < 4 * np.sqrt(2) * size.mcse).all()
    error = np.sqrt(2) * power.width_power_mcse  # The second run adds its own error.
    assert ((power_rates.rate - power.width_power).abs() < 4 * error).all()
    assert power.width_power[1] > 2 * power.power[1]


def test_power_table_uses_study_level(run):
    bands = {}
    for name in "shapiro_wilk", "calibrated", "se":
        bands |= {name: name, f"strict_{name}": {"method": name, "level": 0.99}}
    power = run(replicates=5000, distributions=DISTRIBUTIONS, bands=bands).power.set_index("band")
    for name in "shapiro_wilk", "calibrated", "se":
        assert power.width_power[name] == power.width_power[f"strict_{name}"]
    assert power.power["shapiro_wilk"] == power.power["strict_shapiro_wilk"]
    assert abs(power.power["se"] - power.power["strict_se"]) < 0.1


def test_se_ppoints_size_matches_pingouin(run):
    band = {"method": "se_ppoints", "positions": "scipy"}
    rates = run(
        n=[10, 20, 40], replicates=20_000, bands={"b": band}, thresholds={"counts": 1}
    ).rates
    assert ((rates.rate - [0.007, 0.051, 0.106]).abs() < 4 * np.sqrt(2) * rates.mcse).all()


def test_check_with_shared_simulations_resumes_and_has_nominal_size(run, tmp_path):
    config = {"n": 18, "design": {"groups": 2}, "coefficients": {"group_2": 2}}
    config["bands"] = {"c": {"method": "check", "draws": 199}}
    run(out=tmp_path / "extended", replicates=37, **config)
    extended, fresh = (
        run(out=tmp_path / "extended", replicates=2000, **config),
        run(replicates=2000, **config),
    )
    assert extended.tables["aspects"].equals(fresh.tables["aspects"])
    assert is_within_four_mcse(fresh.rates, 0.05)


def test_check_counts_refused_dataset_as_failure(run):
    distribution = {"response": "poisson", "coefficients": {"Intercept": -30}}
    study = run(replicates=5, design={}, distributions={"d": distribution}, bands={"c": "check"})
    assert study.rates.failures[0] == 5


def test_check_records_rate_of_each_aspect(run):
    distributions = {
        "curved": {"family": "normal", "omitted": {"x^2": 3}},
        "heteroscedastic": {"family": "normal", "spread": {"x": 1}},
    }
    design = {"covariates": {"x": "normal"}}
    study = run(
        n=80, replicates=20, design=design, distributions=distributions, bands={"c": "check"}
    )
    assert study.rates.p.tolist() == [1, 1]
    rates = study.tables["aspects"].set_index(["distribution", "aspect"]).rate
    assert rates["curved", "trend"] == rates["heteroscedastic", "spread"] == 1
    replayed = qqcover.replay(study, "curved", 80, 3)
    assert replayed.outside["c"] > 0
    assert not qqcover.check(replayed.data, "y ~ x").consistent


def test_check_allows_for_rounding_unlike_band(run):
    rounded = {"d": {"family": "normal", "resolution": 0.7}}
    bands = {"check": {"method": "check", "draws": 199}, "band": "calibrated"}
    rates = run(n=100, replicates=150, distributions=rounded, bands=bands).rates.query("p == 1")
    assert rates.rate.iloc[0] < 0.05 + 4 * np.sqrt(0.05 * 0.95 / 150) < 0.5 < rates.rate.iloc[1]


@pytest.mark.parametrize(
    ("config", "formula", "family"),
    [
        ({"distributions": {"d": {"family": "t", "df": 2, "resolution": 0.25}}}, None, "gaussian"),
        ({"design": {"groups": 2}}, "y ~ group_2", "gaussian"),
        ({"design": {"group_shares": [1, 9, 10]}}, "y ~ C(group_2 + 2 * group_3)", "gaussian"),
        (
            {"design": {"covariates": {"x": "normal", "b": {"family": "bernoulli", "p": 0.1}}}},
            "y ~ x + b",
            "gaussian",
        ),
        (
            {
                "design": {"covariates": {"x": "normal"}},
                "coefficients": {"Intercept": 1.5},
                "distributions": {"d": {"response": "negative_binomial", "theta": 5}},
                "models": {"m": "poisson"},
            },
            "y ~ x",
            "poisson",
        ),
    ],
    ids=["rounded_sample", "shared_simulations", "unit_leverage", "random_design", "counts"],
)
def test_check_matches_public_check_on_replayed_datasets(run, config, formula, family):
    defaults = {
        "distributions": {"d": "t(df=2)"},
        "bands": {"c": {"method": "check", "draws": 199}},
    }
    study = run(n=20, replicates=12, **defaults | config)
    rejection_count = 0
    for index in range(12):
        replay = qqcover.replay(study, "d", 20, index)
        expected = qqcover.check(replay.data, formula, family=family, **replay.check_options["c"])
        assert replay.outside["c"] == (not expected.consistent)
        assert set(replay.aspects["c"]) == set(expected.aspects.query("flagged").aspect)
        plot = replay.drawings["c"]
        np.testing.assert_allclose(plot.lower, expected.points.lower, atol=1e-6)
        np.testing.assert_allclose(plot.upper, expected.points.upper, atol=1e-6)
        rejection_count += not expected.consistent
    assert study.rates.positives.item() == rejection_count > 0


def test_vectorized_sample_check_matches_public_check(run):
    study = run(
        n=20, replicates=60, distributions={"d": "t(df=3)"}, bands={"c": "check"}, keep="replicates"
    )
    samples = [qqcover.replay(study, "d", 20, index).data for index in range(60)]
    p_values = np.array([qqcover.check(sample).p_value for sample in samples])
    # The study's own 7,000 simulations can change only a borderline decision.
    is_decisive = np.abs(p_values - 0.05) > 4 * np.sqrt(0.05 * 0.95 / 7000)
    actual = study.replicates.outside.to_numpy()[is_decisive]
    assert actual.tolist() == (p_values[is_decisive] <= 0.05).tolist()
    assert 5 < actual.sum() < len(actual)


@pytest.mark.parametrize("key", ["test", "statistic"])
def test_user_test_that_pools_datasets_is_refused(run, key):
    def compute_pooled_p_values(x):
        return stats.norm.sf((x[:, -1] - x.mean()) / x.std())

    with pytest.raises(qqcover.InputError, match="axis=1"):
        run(bands={"user": {key: compute_pooled_p_values}})


def test_user_monte_carlo_test_passes_independence_validation(run):
    def compute_dispersion(y):
        return y.var(axis=-1) / np.maximum(y.mean(axis=-1), 1e-9)

    def simulate_p_values(x):
        null = np.random.default_rng(0).poisson(x.mean(axis=1)[:, None, None], (len(x), 199, 20))
        return (1 + (compute_dispersion(null) >= compute_dispersion(x)[:, None]).sum(axis=1)) / 200

    counts = {"d": {"family": "poisson", "mu": [2, 8]}}
    study = run(
        n=20, replicates=500, distributions=counts, bands={"user": {"test": simulate_p_values}}
    )
    assert (abs(study.rates.rate - 0.05) < 4 * np.sqrt(0.05 * 0.95 / 500)).all()


@pytest.mark.parametrize("n", [5, 32, 33, 100])
def test_count_rejecting_levels_matches_naive_count(n):
    rng = np.random.default_rng(n)
    dataset_count = 61
    level_count = 13
    x = rng.normal(size=(dataset_count, n))
    intercepts = rng.normal(0, 0.1, dataset_count)
    slopes = rng.gamma(4, 0.25, dataset_count)
    widths = rng.uniform(0.1, 0.5, (4, 1 + level_count, n)).cumsum(axis=1)
    by_level = np.full((4, 1 + level_count, 2, n + -n % TILE_RANKS), np.nan)
    by_level[:, :, 0, :n], by_level[:, :, 1, :n] = -widths, widths
    actual = np.zeros(dataset_count, np.int64)
    count_rejecting_levels(
        x.T.copy(), intercepts, slopes, by_level, np.zeros(TILE_DATASETS * TILE_RANKS), actual
    )
    distances = np.abs((x - intercepts[:, None]) / slopes[:, None])
    expected = [(distances[j] > widths[j % 4, 1:]).any(axis=1).sum() for j in range(dataset_count)]
    assert actual.tolist() == expected
    assert len(set(expected)) > 5
