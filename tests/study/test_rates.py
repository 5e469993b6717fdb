import naive
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

import qqcover

KEYS = ["distribution", "n", "band", "p"]
DISTRIBUTIONS = {"normal": {"family": "normal"}, "t": {"family": "t", "df": 3}}


@pytest.fixture(scope="module")
def coverage(reference, tmp_path_factory):
    config = reference.parents[1] / "configs" / "coverage.yaml"
    return qqcover.run(config, out=tmp_path_factory.mktemp("coverage"))


def test_coverage_matches_plain_numpy(coverage, reference):
    merged = coverage.rates.merge(pd.read_csv(reference / "coverage_precise.csv"), on=KEYS)
    assert len(merged) == len(coverage.rates) == 66
    assert (
        (merged.rate_x - merged.rate_y).abs() < 4 * np.hypot(merged.mcse_x, merged.mcse_y)
    ).all()


def test_coverage_matches_published_table(coverage, reference):
    merged = coverage.rates.merge(pd.read_csv(reference / "coverage_published.csv"), on=KEYS)
    assert len(merged) == 36
    assert (
        (merged.rate_x - merged.rate_y).abs()
        < 3.5 * naive.binomial_standard_error(merged.rate_x, 1000)
    ).all()


def test_rates_match_counts_table(coverage):
    for row in coverage.rates.itertuples():
        counts = coverage.counts.query(
            "distribution == @row.distribution and n == @row.n and band == @row.band"
        )
        assert counts.datasets.sum() + row.failures == row.replicates
        assert counts.datasets[counts.outside >= row.p].sum() == row.positives
        assert row.rate == row.positives / (row.replicates - row.failures)


@pytest.mark.parametrize("replicates", [1000, 20_000])
def test_mcse_matches_standard_deviation_over_seeds(run, replicates):
    # With few draws, the envelopes' simulation error dominates the Monte Carlo error.
    bands = {"se": "se", "noisy": {"method": "bootstrap", "draws": 100}}
    seed_count = 80
    studies = [
        run(seed=s, replicates=replicates, distributions=DISTRIBUTIONS, bands=bands)
        for s in range(seed_count)
    ]
    for table, value in ("rates", "rate"), ("differences", "difference"), ("power", "power"):
        values, errors = (np.array([s.tables[table][c] for s in studies]) for c in (value, "mcse"))
        is_large = np.abs(values).mean(axis=0) > 0.02
        ratio = values.std(axis=0, ddof=1) / np.sqrt((errors**2).mean(axis=0))
        assert (np.abs(np.log(ratio[is_large])) < 4 / np.sqrt(2 * (seed_count - 1))).all()


def test_shared_envelope_rate_matches_independent_envelopes(run):
    rng, dataset_count = np.random.default_rng(0), 4000
    samples = rng.normal(size=(dataset_count, 10))
    expected = np.mean(
        [naive.count_outside(x, naive.simulate_band(x, rng, 100, True)) > 0 for x in samples]
    )
    actual = run(replicates=1e5, bands={"b": {"method": "envelope", "draws": 100}}).rates.iloc[0]
    assert abs(actual.rate - expected) < 4 * np.hypot(
        actual.mcse, naive.binomial_standard_error(expected, dataset_count)
    )


def test_rate_intervals_match_wilson_including_zero(run):
    rates = run(bands={"se": "se"}, thresholds={"counts": [1, 10]}).rates
    assert rates.positives.iloc[1] == 0
    expected = proportion_confint(rates.positives, 1000, method="wilson")
    np.testing.assert_allclose([rates.ci_low, rates.ci_high], expected, atol=1e-12)


def test_tables_are_independent_of_job_count(run):
    config = {
        "replicates": 150_001,
        "n": [7, 33],
        "distributions": DISTRIBUTIONS,
        "measures": ["slope_gap"],
    }
    serial, parallel = run(jobs=1, **config), run(jobs=3, **config)
    for name, table in serial.tables.items():
        pd.testing.assert_frame_equal(table, parallel.tables[name], check_exact=True)


def test_rates_are_independent_of_other_cells_and_bands(run):
    small = run(bands={"bootstrap": "bootstrap"}, distributions={"t": DISTRIBUTIONS["t"]}).rates
    large = run(
        n=[5, 10], distributions=DISTRIBUTIONS, bands={"ell": "ell", "bootstrap": "bootstrap"}
    ).rates
    assert len(small.merge(large)) == len(small) == 3


def test_bands_share_datasets(run):
    differences = run(bands={"a": "se", "b": {"method": "se", "line": "quartile"}}).differences
    assert (differences[["difference", "mcse"]] == 0).all(axis=None)


def test_failures_are_counted_and_printed_without_redrawing(run):
    study = run(n=5, replicates=20_000, distributions={"coin": {"family": "bernoulli", "p": 0.3}})
    failures = study.rates.groupby("band").failures.first() / 20_000
    pmf = stats.binom(5, 0.3).pmf
    for band, probability in (
        ("bootstrap", pmf([0, 5]).sum()),
        ("quartile_se", 1 - pmf([2, 3]).sum()),
    ):
        assert abs(failures[band] - probability) < 4 * naive.binomial_standard_error(
            probability, 20_000
        )
    assert "Failures" in str(study)


def test_size_adjusted_power_and_critical_count_match_rates(run):
    study = run(
        replicates=20_000,
        distributions=DISTRIBUTIONS,
        bands={"se": "se"},
        thresholds={"counts": list(range(1, 11))},
    )
    size, power = (
        study.rates.rate[study.rates.distribution == name].to_numpy() for name in DISTRIBUTIONS
    )
    assert study.power.power[0] == pytest.approx(np.interp(0.05, size[::-1], power[::-1]))
    assert study.critical.too_many[0] == 1 + np.argmax(size <= 0.05)


def test_rates_have_column_for_each_swept_parameter(run):
    distributions = {
        "t": {"family": "t", "df": [3, 5]},
        "binomial": {"family": "binom", "n": 20, "p": [0.2, 0.5]},
        "mixed": {
            "family": "mixture",
            "components": ["normal", {"family": "normal", "loc": 3, "weight": [0, 0.5]}],
        },
    }
    rates = run(distributions=distributions, bands={"se": "se"}, thresholds={"counts": 1}).rates
    assert rates.df.dropna().tolist() == [3, 5]
    assert rates.param_p.dropna().tolist() == [0.2, 0.5]
    assert rates.dropna(subset="weight_2").kind.tolist() == ["false_positive", "true_positive"]


@pytest.mark.parametrize(
    ("reference_distribution", "distribution", "kind"),
    [
        ("normal", {"family": "norm", "loc": 5, "scale": 2}, "false"),
        ("normal", {"family": "t", "df": 200}, "true"),
        ("expon", {"family": "gamma", "a": 1, "scale": 3}, "false"),
        ("gamma", {"family": "gamma", "a": 2}, "false"),
        ({"family": "t", "df": 3}, {"family": "t", "df": 5}, "true"),
        ({"family": "normal", "loc": 0, "scale": 1}, {"family": "normal", "loc": 1}, "true"),
        ("normal", {"family": "logistic", "kind": "false_positive"}, "false"),
    ],
)
def test_kind_follows_from_distribution_and_reference(
    run, reference_distribution, distribution, kind
):
    rates = run(
        replicates=10,
        reference=reference_distribution,
        distributions={"d": distribution},
        bands={"se": "se"},
    ).rates
    assert set(rates.kind) == {f"{kind}_positive"}


def test_target_mcse_stops_each_cell_separately(run):
    distributions = {"normal": "normal", "obvious": {"family": "lognorm", "s": 3}}
    config = {"n": 20, "replicates": 1e6, "target_mcse": 0.003, "distributions": distributions}
    rates = run(bands={"b": "bootstrap"}, thresholds={"counts": 1}, **config).rates
    assert (rates.mcse <= 0.003).all()
    assert 1e5 > rates.replicates[0] > 10 * rates.replicates[1]
    pd.testing.assert_frame_equal(run(jobs=1, **config).rates, run(jobs=2, **config).rates)


def test_target_mcse_stops_at_max_replicates(run, caplog):
    assert set(run(replicates=3000, target_mcse=1e-4).rates.replicates) == {3000}
    assert "cap" in caplog.text


def test_power_table_omits_test_with_wrong_size(run):
    distributions = {"null": {"family": "t", "df": 3, "kind": "false_positive"}, "skew": "expon"}
    study = run(distributions=distributions, bands={"test": "shapiro_wilk", "se": "se"})
    assert study.power.band.tolist() == ["se"]


def test_random_user_band_requires_draws(run, tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "def band(null, level):\n"
        "    return null.axis.quantiles - null.rng.random(), null.axis.quantiles + 1\n"
    )
    with pytest.raises(qqcover.InputError, match="needs `draws`"):
        run(bands={"mine": f"{path}:band"})
