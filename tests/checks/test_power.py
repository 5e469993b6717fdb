"""`Check.simulate_power`, `Check.solve_sample_size` and `Check.to_config`."""

import json
import tempfile

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.power import FTestAnovaPower, TTestIndPower, TTestPower

import qqcover
from qqcover import InputError, check
from qqcover.checks.power.designs import get_groupings, resize_groups, resize_rows
from qqcover.cli import app
from qqcover.data.inputs import create_dataset

FAST_OPTIONS = {"draws": 200, "aspects": "shape"}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def two_groups(rng):
    return check(
        {"y": rng.normal(size=40), "g": np.repeat(["a", "b"], 20)}, "y ~ g", **FAST_OPTIONS
    )


@pytest.fixture
def panel(rng):
    subject, day = np.divmod(np.arange(60), 5)
    effects = rng.normal(size=(2, 12))[:, subject]
    y = 2 * effects[0] + effects[1] * (day - 2) + rng.normal(size=60)
    return pd.DataFrame({"y": y, "day": day - 2.0, "subject": subject, "arm": subject % 2})


def assert_rates_match(actual, expected, replicates=1000):
    """Assert that each of the rates `actual` is within 3.5 standard errors of `expected`."""
    expected = np.asarray(expected)
    se = np.sqrt(expected * (1 - expected) / replicates)
    np.testing.assert_array_less(np.abs(np.asarray(actual) - expected), 3.5 * se)


def test_t_test_power_matches_statsmodels(two_groups, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    table = two_groups.simulate_power("g", [0.3, 0.5], [10, 40, 90], method="usual")
    assert table.columns.tolist() == ["n", "effect", "power", "mcse", "size", "failures"]
    effect_sizes = table["effect"] / two_groups.parameters["scale"]
    assert_rates_match(table["power"], TTestIndPower().power(effect_sizes, table["n"] / 2, 0.05))
    assert_rates_match(table["size"], 0.05)
    assert not list(tmp_path.iterdir())
    assert len(table.figure().legends[0].texts) == 3


def test_sample_size_matches_statsmodels(two_groups):
    effect = 0.5 * two_groups.parameters["scale"]
    table = two_groups.solve_sample_size("g", effect=effect, method="usual")
    (row,) = table.to_dict("records")
    expected = 2 * TTestIndPower().solve_power(0.5, alpha=0.05, power=0.8)
    assert abs(row["solution"] - expected) < 1 + 3.5 * row["mcse"] < 15
    assert (row["n"], row["failures"]) == (row["solution"], 0)
    with pytest.raises(InputError, match="at most 100,000"):
        two_groups.solve_sample_size("g", effect=1e-4)


def test_power_of_whole_factor_matches_statsmodels(rng):
    samples = {name: rng.normal(mean, 1, 10) for name, mean in zip("abc", (0, 1, 3), strict=True)}
    result = check(samples, **FAST_OPTIONS)
    table = result.simulate_power("group", effect=1, n=45, method="usual")
    means = np.array([values.mean() for values in samples.values()])
    effect_size = means.std() / np.ptp(means) / result.parameters["scale"]
    assert_rates_match(table["power"], FTestAnovaPower().power(effect_size, 45, 0.05, 3))


def test_power_reproduces_simr_tutorial():
    z = [3, 3, 3, 2, 3, 2, 3, 0, 2, 1, 2, 3, 2, 1, 1, 3, 2, 3, 0, 2, 9, 7, 6, 2, 2, 4, 3, 4, 2, 2]
    data = {"z": z, "x": np.tile(np.arange(1, 11), 3), "g": np.repeat(list("abc"), 10)}
    result = check(data, "z ~ x + (1 | g)", family="poisson", **FAST_OPTIONS)
    table = result.simulate_power("x", effect=-0.05, method="usual", replicates=2000)
    assert_rates_match(table["power"], 0.334, 1 / (1 / 1000 + 1 / 2000))  # simr's is from 1,000.


def test_mixed_power_matches_t_test_of_group_slopes(panel):
    result = check(panel, "y ~ day + (day | subject)", **FAST_OPTIONS)
    table = result.simulate_power("day", 0.4, groups={"subject": [8, 30]}, replicates=500)
    assert table[["n", "subject"]].to_numpy().tolist() == [[40, 8], [150, 30]]
    sd = panel.groupby("subject").apply(lambda rows: np.polyfit(rows.day, rows.y, 1)[0]).std()
    assert_rates_match(table["power"], TTestPower().power(0.4 / sd, table["subject"], 0.05), 500)


def test_mixed_power_keeps_variances_when_groups_grow(panel):
    result = check(panel, "y ~ arm + (1 | subject)", **FAST_OPTIONS)
    table = result.simulate_power("arm", 1.5, n=400, groups={"subject": 20}, replicates=500)
    parameters = result.parameters
    sd = np.hypot(parameters["sd(Intercept | subject)"], parameters["scale"] / np.sqrt(20))
    assert_rates_match(table["power"], TTestIndPower().power(1.5 / sd, 10, 0.05), 500)


def test_clustered_power_matches_t_test_of_cluster_means(rng):
    site = np.arange(1000) // 10
    y = rng.normal(size=100)[site] + rng.normal(size=1000)
    data = pd.DataFrame({"y": y, "site": site, "arm": site % 2})
    result = check(data, "y ~ arm", cluster="site", **FAST_OPTIONS)
    table = result.simulate_power("arm", 0.8, groups={"site": 20})
    sd = np.sqrt(data.groupby("site").y.mean().groupby(lambda x: x % 2).var().mean())
    assert_rates_match(table["power"], TTestIndPower().power(0.8 / sd, 10, 0.05))
    with pytest.raises(InputError, match="independent"):
        check(data, "y ~ arm", **FAST_OPTIONS).simulate_power("arm")


def test_poisson_power_uses_offset_and_transformed_term(rng):
    data = pd.DataFrame({"x": rng.uniform(1, 9, 50), "exposure": rng.uniform(5, 30, 50)})
    data["y"] = rng.poisson(data.exposure)
    result = check(data, "y ~ log(x) + offset(log(exposure))", family="poisson", **FAST_OPTIONS)
    table = result.simulate_power("log(x)", 0.08, n=100, method="usual")
    means = data.exposure * np.exp(result.coefficients["Intercept"]) * data.x**0.08
    z = 0.08 * np.sqrt(2 * means.sum() * np.cov(np.log(data.x), aweights=means, ddof=0))
    assert_rates_match(table["power"], stats.norm.cdf(z - 1.96) + stats.norm.cdf(-z - 1.96))


def test_separated_fits_fail_and_do_not_reject():
    data = {"y": [0, 1] * 10, "g": np.repeat(["a", "b"], 10)}
    table = check(data, "y ~ g", family="binomial", **FAST_OPTIONS).simulate_power("g", 3)
    has_variation = [1 - p**10 - (1 - p) ** 10 for p in (0.5, 1 / (1 + np.exp(-3)))]
    assert_rates_match(table["failures"] / 1000, 1 - np.prod(has_variation))
    assert table["power"].item() <= 1 - table["failures"].item() / 1000


def test_config_runs_as_dict_and_as_file(two_groups, tmp_path):
    path = tmp_path / "plan.yaml"
    config = two_groups.to_config("g", 0.5, n=60, path=path)
    expected = two_groups.simulate_power("g", 0.5, n=60)
    from_dict = qqcover.run(config, out=tmp_path / "dict", jobs=1).estimates["rejection"]
    assert from_dict.tolist() == [expected["size"].item(), expected["power"].item()]
    from_file = qqcover.run(path, out=tmp_path / "file", jobs=1).estimates["rejection"]
    assert_rates_match(from_file, from_dict, 500)
    with pytest.raises(InputError, match="overwritten"):
        two_groups.to_config(path=path)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(2, 15), st.integers(2, 9))
def test_copied_groups_keep_nesting_and_crossing(school_count, item_count):
    pupil, item = np.divmod(np.arange(48), 4)
    data = {"y": np.arange(48.0), "pupil": pupil, "school": pupil // 3, "item": item}
    formula = "y ~ 1 + (1 | school) + (1 | pupil) + (1 | item)"
    design = create_dataset(data, formula, {}, "gaussian").design
    resized = resize_groups(design, {"school": school_count, "item": item_count})
    codes = pd.DataFrame({name: x.codes for name, x in get_groupings(resized).items()})
    expected = {"school": school_count, "pupil": 3 * school_count, "item": item_count}
    assert codes.nunique().to_dict() == expected
    assert len(codes.drop_duplicates()) == len(codes) == 3 * school_count * item_count


def test_copied_series_continues_in_time():
    design = create_dataset(np.arange(5.0), None, {"time": [0, 2, 4, 6, 8]}, "gaussian").design
    assert resize_rows(design, 12).time.tolist() == list(range(0, 24, 2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"term": "h"}, "term"),
        ({"effect": "big"}, "finite number"),
        ({"n": 3}, "too few"),
        ({"n": []}, "empty"),
        ({"n": 10.5}, "whole number"),
        ({"groups": {"g": 4}}, "no random factor"),
        ({"method": "exact"}, "interval method"),
    ],
)
def test_invalid_argument_is_named(two_groups, arguments, message):
    with pytest.raises(InputError, match=message):
        two_groups.simulate_power(**{"term": "g"} | arguments)


def test_power_flags_match_keywords(panel, tmp_path):
    panel.to_csv(path := tmp_path / "panel.csv", index=False)
    formula = "y ~ arm + (1 | subject)"
    flags = f"--power arm --effect 2 --groups subject=14 --json --power-plot {tmp_path}/p.svg"
    arguments = ["check", str(path), "--formula", formula, "--draws", "200", "--aspects", "shape"]
    output = CliRunner().invoke(app, [*arguments, *flags.split()], catch_exceptions=False).stdout
    result = check(panel, formula, **FAST_OPTIONS)
    expected = result.simulate_power("arm", 2, groups={"subject": 14})
    assert json.loads(output)["power"] == expected.to_dict("records")
    assert "Groups of subject" in (tmp_path / "p.svg").read_text()
