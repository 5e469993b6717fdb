"""Studies of a user's generator: any data, its truths, several estimands and statistics."""

import tracemalloc
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import qqcover
from qqcover.study.dry_run import format_dry_run
from qqcover.study.generate.streams import DatasetStreams
from qqcover.study.measures.outcomes import ABSENT, Outcomes
from qqcover.study.run import read_plan


def assert_same_tables(actual, expected):
    assert actual.tables.keys() == expected.tables.keys()
    for name, table in expected.tables.items():
        pd.testing.assert_frame_equal(actual.tables[name], table, check_exact=True)
    pd.testing.assert_frame_equal(actual.replicates, expected.replicates, check_exact=True)


def generate_one(rng, n, sd=1):
    mean = rng.normal(3, 2)
    return {"y": rng.normal(mean, sd, n)}, {"mean": mean, "variance": sd**2}


def generate_batch(rng, size, sd=1):
    mean = rng.normal(3, 2, size[0])
    return {"y": rng.normal(mean[:, None], sd, size)}, {"mean": mean, "variance": sd**2}


def estimate_moments(data, level, rng):
    y = data["y"]
    n = y.shape[-1]
    mean = y.mean(axis=-1)
    se = np.sqrt(1 / n) + 0 * mean
    half_width = 1.959964 * se
    return {
        "mean": {"estimate": mean, "se": se, "low": mean - half_width, "high": mean + half_width},
        "variance": {"estimate": y.var(axis=-1)},
        "is_positive": y[..., 0] > 0,
        "n": y.argmax(axis=-1),
    }


GENERATORS = pytest.mark.parametrize("generator", [generate_one, generate_batch])


@pytest.fixture
def run_generator(run):
    def run_generator(generator, method=estimate_moments, **config):
        defaults = {"distributions": {"g": {"generator": generator}}, "methods": {"m": method}}
        return run(**defaults | config)

    return run_generator


@GENERATORS
@pytest.mark.parametrize("batched", [None, True, False])
def test_estimates_match_per_dataset_results(run_generator, generator, batched):
    count = 600
    method = {"method": estimate_moments, "batched": batched}
    study = run_generator(generator, method, replicates=count, keep="replicates")
    mean, variance = study.estimates.iloc
    rows = study.replicates.query("term == 'mean'")
    errors = rows.estimate - rows.truth
    shifted = rows.truth + errors.mean()
    expected = {
        "truth": rows.truth.mean(),
        "mean": rows.estimate.mean(),
        "mean_mcse": rows.estimate.sem(),
        "bias": errors.mean(),
        "bias_mcse": errors.sem(),
        "empirical_se": errors.std(),
        "mse": (errors**2).mean(),
        "coverage": rows.truth.between(rows.low, rows.high).mean(),
        "rejection": ((rows.low > 0) | (rows.high < 0)).mean(),
    }
    np.testing.assert_allclose(mean[list(expected)].astype(float), [*expected.values()], 1e-8)
    assert abs(mean["median"] - rows.estimate.median()) < mean.median_mcse / 4
    expected_rate = shifted.between(rows.low, rows.high).mean()
    assert mean.bias_eliminated_coverage == pytest.approx(expected_rate, abs=2 / count)
    assert abs(mean.coverage - 0.95) < 4 * mean.coverage_mcse
    assert abs(variance.bias + 0.1) < 4 * variance.bias_mcse
    assert study.estimates.truth_source.tolist() == ["generator (varies)", "generator"]
    statistics = study.statistics.set_index("name")
    for name, column in ("is_positive", rows.is_positive), ("n", rows.statistic_n):
        actual = statistics.loc[name, ["mean", "mcse"]].astype(float)
        np.testing.assert_allclose(actual, [column.mean(), column.sem()])
    positive = statistics.loc["is_positive"]
    assert abs(positive["mean"] - stats.norm.cdf(3 / np.sqrt(5))) < 4 * positive.mcse


@GENERATORS
def test_results_are_independent_of_resumption_and_jobs(run_generator, generator, tmp_path):
    def select(data, level, rng):
        first = data["y"][0] + rng.normal()
        if first > 7:
            raise ArithmeticError
        return {"mean" if first > 1 else "variance": {"estimate": first}, "rare": first > 6 or None}

    methods = {"m": estimate_moments, "select": {"method": select, "batched": False}}
    config = {"methods": methods, "keep": "replicates"}
    run_generator(generator, out=tmp_path / "resumed", replicates=37, **config)
    resumed = run_generator(generator, out=tmp_path / "resumed", jobs=2, **config)
    assert_same_tables(resumed, run_generator(generator, **config))
    selected = resumed.estimates.query("model == 'select'")
    assert sorted(selected.term) == ["mean", "variance"]
    assert (selected.analysed + selected.failures == 1000).all()


@dataclass
class Trial:
    times: np.ndarray


CONSTANT = np.ones(5)
CONTAINERS = {
    "frame": (lambda y: pd.DataFrame({"y": y, "arm": "a", "gap": np.nan}), lambda data: data["y"]),
    "dict": (lambda y: {"y": y}, lambda data: data["y"]),
    "object": (Trial, lambda data: data.times),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_mutation_affects_no_other_method(run_generator, container):
    wrap, unwrap = CONTAINERS[container]

    def generate(rng, n):
        return wrap(rng.normal(size=n)), {"mean": 0}

    def mutate(data, level, rng):
        result = {"estimate": unwrap(data).mean()}
        if isinstance(data, pd.DataFrame):
            data.loc[:, "y"] = 9.0
        else:
            unwrap(data)[:] = 9
        return result

    study = run_generator(generate, methods=dict.fromkeys("abc", mutate), replicates=40, n=1)
    assert study.estimates["mean"].nunique() == 1
    assert (study.comparisons.difference == 0).all()
    assert (study.estimates.bias.abs() < 4 * study.estimates.bias_mcse).all()


def test_mutation_affects_neither_a_generators_buffer_nor_its_constants(run_generator):
    buffer = np.empty(10)

    def generate(rng, n):
        return {"y": rng.standard_normal(out=buffer), "x": CONSTANT}, {"mean": 0}

    def mutate(data, level, rng):
        data["x"] += 1
        return {"estimate": data["y"][0], "x": data["x"][0]}

    study = run_generator(generate, mutate)
    assert study.statistics["mean"].tolist() == [2]
    (row,) = study.estimates.iloc
    assert abs(row.empirical_se - 1) < 4 * row.empirical_se_mcse


@pytest.mark.parametrize("is_batched", [True, False])
def test_generator_failures_are_counted_and_replayed(run_generator, is_batched):
    def generate_or_raise(rng, size):
        y = rng.random(size)
        if (y[..., 0] < 0.2).any():
            raise ArithmeticError("no events")
        return {"y": y}, {"minimum": 0.2}

    def get_first(data, level, rng):
        return {"estimate": data["y"][..., 0], "is_valid": data["y"][..., 0] >= 0.2}

    generator = generate_or_raise if is_batched else lambda rng, n: generate_or_raise(rng, n)
    study = run_generator(generator, get_first)
    (row,) = study.estimates.iloc
    assert abs(row.failures - 200) < 4 * np.sqrt(160)
    assert study.statistics[["mean", "failures"]].values.tolist() == [[1, row.failures]]
    failed = study.extremes.query("kind == 'failed'").replicate.iloc[0]
    assert "no events" in qqcover.replay(study, "g", 10, failed).errors["m"]


@GENERATORS
def test_replay_matches_kept_rows(run_generator, generator):
    distributions = {"g": {"generator": generator, "sd": [1, 2]}}
    study = run_generator(None, distributions=distributions, keep="replicates", replicates=300)
    replay = qqcover.replay(study, "g", 10, 299, sd=2)
    rows = study.replicates.query("param_sd == 2 and replicate == 299")
    np.testing.assert_array_equal(
        replay.estimates[["truth", "estimate"]], rows[["truth", "estimate"]]
    )
    assert replay.data["y"].mean() == pytest.approx(rows.estimate.iloc[0])
    assert "variance" in repr(replay)


def test_missing_truth_blanks_the_measures_that_need_it(run_generator):
    def generate(rng, n):
        y = rng.normal(size=n)
        return {"y": y}, {"mean": None, "variance": 1 if y[0] > -1 else None}

    estimates = run_generator(generate, replicates=100).estimates
    assert estimates[["truth", "bias", "coverage"]].isna().all(axis=None)
    assert estimates[["mean", "empirical_se"]].notna().all(axis=None)
    assert (estimates.truth_source == "none").all()


def test_flat_result_uses_target(run_generator):
    def get_first(data, level, rng):
        return {"estimate": data["y"][0]}

    targets = ["variance", 2.5, "none"]
    methods = {str(target): {"method": get_first, "target": target} for target in targets}
    estimates = run_generator(generate_one, methods=methods, replicates=20).estimates
    assert estimates.term.tolist() == ["variance", "target", "none"]
    np.testing.assert_array_equal(estimates.truth, [1, 2.5, np.nan])


def test_statistics_have_paired_differences_and_meet_target_mcse(run_generator):
    def generate(rng, size):
        return {"p": rng.random(size)}, None

    def reject_any(data, level, rng, divisor):
        return {"any": (data["p"] <= 0.05 / divisor).any(axis=1)}

    methods = {f"by_{k}": {"method": reject_any, "options": {"divisor": k}} for k in (1, 10)}
    study = run_generator(generate, methods=methods, replicates=None, target_mcse=0.005)
    statistics = study.statistics
    expected = 1 - np.array([0.95, 0.995]) ** 10
    assert (np.abs(statistics["mean"] - expected) < 4 * statistics.mcse).all()
    assert 0.003 < statistics.mcse.max() <= 0.005
    (row,) = study.comparisons.iloc
    expected_mcse = np.sqrt(row.difference * (1 - row.difference) / statistics.replicates[0])
    assert abs(np.log(row.mcse / expected_mcse)) < 4 / np.sqrt(2 * 63)
    assert study.estimates.empty
    assert "any" in str(study)
    assert study.report().exists()


def test_built_in_distribution_accepts_named_estimands_and_statistics(run):
    def describe(data, level, rng):
        y = data.y
        return {
            "variance": {"estimate": y.var(axis=1, ddof=1)},
            "median": {"estimate": np.median(y, axis=1)},
            "maximum": y.max(axis=1),
        }

    given = {"method": "m", "given": {"sw": "pass"}}
    study = run(
        distributions={"u": "uniform"},
        bands={"sw": "shapiro_wilk"},
        methods={"m": describe, "g": given},
    )
    np.testing.assert_allclose(study.estimates.truth, [1 / 12, 0.5] * 2)
    everything, selected = study.statistics.iloc
    assert abs(everything["mean"] - 10 / 11) < 4 * everything.mcse
    assert (selected.analysed, selected.failures) == (1000 - study.rates.positives[0], 0)
    assert study.estimates.analysed.tolist() == [1000, 1000, selected.analysed, selected.analysed]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"generator": lambda rng, n: rng.normal(size=n)}, r"must return \(data, truths\)"),
        ({"generator": lambda n, rng: None}, r"must take \(rng, n"),
        ({"generator": lambda rng, n, shape: None}, "needs the parameter shape"),
        ({"generator": lambda rng, n: 1 / 0}, "every dataset.*ZeroDivisionError"),
        ({"generator": lambda rng, n: (rng.random(), {"a": [1, 2]})}, "truth of 'a'"),
        ({"generator": lambda rng, size: ({"y": rng.random(size[1])}, None)}, r"shape \(10,\)"),
        ({"generator": lambda rng, size: (rng.random(size), {"a": [1, 2]})}, "truth of 'a'"),
        ({"generator": lambda rng, n: (np.random.default_rng(1).random(n), None)}, "same data"),
        ({"generator": lambda rng, n: (np.random.default_rng().random(n), None)}, "reproducible"),
        ({"generator": "normal"}, "file.py:function"),
        ({"method": lambda data, level, rng: {"meen": {"estimate": 1}}}, "Did you mean 'mean'"),
        ({"method": lambda data, level, rng: {"mean": {"estimat": 1}}}, "mean 'estimate'"),
        ({"method": lambda data, level, rng: {"mean": {"se": [1, 2]}}}, r"shape \(2,\)"),
        ({"method": lambda data, level, rng: {"mean": {"se": 1}, "low": 0}}, "beside named"),
        ({"method": lambda data, level, rng: {"estimate": 1}}, "does not name its estimand"),
        ({"method": lambda data, level, rng: {"note": "text"}}, "real numbers"),
        ({"method": lambda data, level, rng: {"se": 1}, "target": "meen"}, "unknown target"),
        ({"method": lambda data, level, rng: data["z"]}, "every dataset.*KeyError"),
        ({"method": "t"}, "needs a `formula`"),
        ({"design": {"groups": 2}}, "takes no design"),
        ({"distributions": {"normal": "normal"}, "n": 2}, "Only a `generator`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_study_is_rejected_before_output(run_generator, tmp_path, config, message):
    with pytest.raises(qqcover.InputError, match=message):
        run_generator(**{"generator": generate_one, "out": tmp_path / "out"} | config)
    assert not (tmp_path / "out").exists()


def test_format_3_opens_whole(reference):
    directory = reference / "format_3" / "generator"
    study = qqcover.load(directory)
    assert study.metadata["format_version"] == 3
    tables = study.tables | {"replicates": study.replicates}
    paths = sorted(directory.glob("*.csv"))
    assert {"statistics", "estimates", "replicates"} <= {path.stem for path in paths}
    for path in paths:
        pd.testing.assert_frame_equal(tables[path.stem], pd.read_csv(path), check_dtype=False)


def test_dry_run_estimates_a_generator(tmp_path):
    config = {
        "n": 2,
        "distributions": {
            "one": {"generator": generate_one},
            "batch": {"generator": generate_batch},
        },
        "methods": {"m": estimate_moments},
    }
    assert "2 cells" in format_dry_run(*read_plan(config, None, None), tmp_path / "out", 1)


def test_buffer_of_large_datasets_is_bounded(run_generator):
    def generate(rng, n):
        return np.full(1 << 18, rng.random()), {"mean": 0.5}

    def get_first(data, level, rng):
        return {"estimate": data[0]}

    run_generator(generate, get_first, replicates=1)  # loads the kernels
    tracemalloc.start()
    try:
        run_generator(generate, get_first, replicates=200)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 20 * (8 << 18)  # the size of 20 datasets


def test_dataset_streams_repeat_and_spawn():
    streams = DatasetStreams("data", "cell", range(256))
    first, repeated = ([streams.create_rng(i).random() for i in range(256)] for _ in range(2))
    assert first == repeated
    assert stats.kstest(first, "uniform").pvalue > 1e-3
    rng = streams.create_rng(0)
    assert len({rng.spawn(1)[0].random() for _ in range(3)}) == 3


@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=12))
def test_concatenate_aligns_terms(terms):
    parts = [Outcomes.from_results({"estimate": [i]}, 1, [term]) for i, term in enumerate(terms)]
    merged = Outcomes.concatenate(parts)
    for index, term in enumerate(terms):
        row = merged.terms.index(term)
        assert merged.results[row, 0, index] == index
        assert np.flatnonzero(merged.status[:, index] != ABSENT).tolist() == [row]
