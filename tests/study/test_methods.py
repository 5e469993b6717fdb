"""Studies of methods: their performance measures, Monte Carlo errors, and user functions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

import qqcover
from qqcover.inference.methods.proportions import compute_wald_interval
from qqcover.study.measures.accumulator import Accumulator
from qqcover.study.measures.histograms import Histogram, add_to_histogram

GROUPS = {"n": 18, "design": {"groups": 2, "group_shares": [1, 2]}}
SKEWED = {"distributions": {"d": "expon"}}


def is_within_mcse(row, name, expected, errors=4):
    return abs(row[name] - expected) <= errors * row[f"{name}_mcse"]


def assert_same_tables(one, other):
    for name, table in one.tables.items():
        pd.testing.assert_frame_equal(table, other.tables[name], check_exact=True)


def run_scipy_t_test(data, level, rng):
    test = stats.ttest_1samp(data.y, 0, axis=-1)
    low, high = test.confidence_interval(level)
    mean, se = data.y.mean(axis=-1), stats.sem(data.y, axis=-1)
    return {"estimate": mean, "se": se, "low": low, "high": high, "p_value": test.pvalue}


def estimate_mean(data, level, rng):
    return {"estimate": data.y.mean(axis=-1)}


def test_performance_measures_match_per_dataset_results(run):
    m = 300
    study = run(replicates=m, methods={"t": "t", "mine": run_scipy_t_test}, **SKEWED)
    built_in_row, mine = (study.estimates.iloc[i] for i in (0, 1))
    cell = qqcover.study.run.read_plan(study.config | {"methods": {"t": "t"}}, None, None)[0].cells[
        0
    ]
    source = qqcover.study.generate.sources.get_source(cell.source)
    y = np.vstack([source.draw(range(start, start + 256))[0] for start in (0, 256)])[:m]
    np.testing.assert_array_equal(y[7], qqcover.replay(study, "d", 10, 7).data.y)
    each = pd.DataFrame(run_scipy_t_test(qqcover.inference.methods.data.MethodData(y), 0.95, None))
    mean, sd, model_se = each.estimate.mean(), each.estimate.std(), np.sqrt((each.se**2).mean())
    expected = {
        "truth": 1,
        "bias": mean - 1,
        "bias_mcse": sd / np.sqrt(m),
        "empirical_se": sd,
        "mse": ((each.estimate - 1) ** 2).mean(),
        "model_se": model_se,
        "se_error": model_se / sd - 1,
        "coverage": ((each.low <= 1) & (each.high >= 1)).mean(),
        "too_low": (each.high < 1).mean(),
        "too_high": (each.low > 1).mean(),
        "bias_eliminated_coverage": ((each.low <= mean) & (mean <= each.high)).mean(),
        "width": (each.high - each.low).mean(),
        "rejection": (each.p_value <= 0.05).mean(),
    }
    for row in built_in_row, mine:
        np.testing.assert_allclose(row[list(expected)].astype(float), [*expected.values()], 1e-8)
        assert is_within_mcse(row, "median", each.estimate.median(), errors=0.25)
        assert is_within_mcse(row, "median_width", (each.high - each.low).median(), errors=0.25)
    assert study.rates.empty


def test_mcse_matches_sd_over_seeds(run):
    methods = {"t": "t", "noisy": {"method": "bootstrap_percentile", "draws": 19}}
    seeds = 40
    studies = [run(seed=s, replicates=3000, methods=methods, **SKEWED) for s in range(seeds)]
    names = [name[:-5] for name in studies[0].estimates if name.endswith("_mcse")]
    pairs = [("estimates", name, f"{name}_mcse") for name in names]
    for table, value, error in [*pairs, ("comparisons", "difference", "mcse")]:
        values, errors = (np.array([s.tables[table][c] for s in studies]) for c in (value, error))
        varying = values.std(axis=0) > 1e-9
        ratio = values.std(axis=0, ddof=1)[varying] / np.sqrt((errors**2).mean(axis=0))[varying]
        assert (np.abs(np.log(ratio)) < 4 / np.sqrt(2 * (seeds - 1))).all(), (value, ratio)


def test_mcse_includes_randomness_shared_within_a_batch(run):
    def shifted(data, level, rng):
        estimate = data.y[:, 0] + rng.normal()  # one shift for the combined batch
        return {"estimate": estimate, "low": estimate - 1, "high": estimate + 1}

    seeds = 30
    rows = pd.concat(
        run(seed=s, replicates=3000, methods={"m": shifted}, target="mean").estimates
        for s in range(seeds)
    )
    for name in "bias", "coverage":
        ratio = rows[name].std() / np.sqrt((rows[f"{name}_mcse"] ** 2).mean())
        assert abs(np.log(ratio)) < 4 / np.sqrt(2 * (seeds - 1))
    assert (rows.bias_mcse > 2 * rows.empirical_se / np.sqrt(3000)).all()


def test_proportion_coverage_matches_binomial_sum(reference, tmp_path):
    config = reference.parents[1] / "configs" / "proportion_intervals.yaml"
    statsmodels_names = {"wald": "normal", "wilson": "wilson", "clopper_pearson": "beta"}
    for row in qqcover.run(config, out=tmp_path, jobs=1).estimates.itertuples():
        counts = np.arange(row.n + 1)
        low, high = proportion_confint(counts, row.n, method=statsmodels_names[row.model])
        exact = stats.binom.pmf(counts, row.n, row.param_p) @ (
            (low <= row.truth) & (row.truth <= high)
        )
        assert row.truth == row.param_p
        assert abs(row.coverage - exact) < 4 * np.sqrt(exact * (1 - exact) / row.replicates)


def test_two_stage_procedure_matches_rochon(reference, tmp_path):
    study = qqcover.run(
        reference.parents[1] / "configs" / "rochon.yaml", out=tmp_path, replicates=3e5
    )
    rows = study.estimates.set_index(["distribution", "model", "n"])
    for distribution, model, published in (
        ("exponential", "after_passing", [0.079, 0.127]),
        ("normal", "after_passing", [0.049, 0.050]),
        ("exponential", "student", [0.045, 0.047]),
    ):
        row = rows.loc[[(distribution, model, n) for n in (20, 40)]]
        assert ((row.rejection - published).abs() < 3 * np.hypot(row.rejection_mcse, 0.003)).all()
    # The two stages are the sum of their branches.
    rejections = (rows.rejection * rows.analysed).round().unstack("model")
    assert (rejections.two_stage == rejections.after_passing + rejections.after_failing).all()
    passed = study.rates.set_index(["distribution", "n"]).eval("replicates - positives")
    assert (rows.analysed.unstack("model").after_passing - passed == 0).all()


def test_results_are_independent_of_task_partition(run, tmp_path):
    def estimate_with_noise(data, level, rng):
        return {"estimate": np.median(data.y, axis=-1) + rng.normal(size=data.y.shape[:-1])}

    config = GROUPS | {
        "bands": {"q": {"method": "envelope", "draws": 50, "per_group": True}},
        "methods": {
            "bca": {"method": "bootstrap_bca", "draws": 49},
            "batch": estimate_with_noise,
            "single": {"method": estimate_with_noise, "batched": False},
            "chosen": {"by": "q", "pass": "bca", "fail": "welch"},
        },
    }
    run(out=tmp_path / "grown", replicates=37, **config)
    assert_same_tables(run(**config), run(out=tmp_path / "grown", jobs=2, **config))


@pytest.mark.parametrize("batched", [True, False])
@pytest.mark.parametrize("raises", [True, False])
def test_method_failure_affects_one_dataset_and_replays(run, batched, raises):
    def fail_on_large_value(data, level, rng):
        if (bad := data.y[..., 0] > 1.5).any() and raises:
            raise ArithmeticError("too large")
        return {"estimate": np.where(bad, np.nan, data.y[..., 0])}

    def flag_large_value(data, level, rng):
        return {"p_value": 1.0 * (data.y[:, 0] <= 1.5)}

    study = run(
        replicates=400,
        methods={"f": {"method": fail_on_large_value, "batched": batched}, "m": flag_large_value},
    )
    row, marked = study.estimates.iloc[0], study.estimates.iloc[1]
    assert row.failures == round(marked.rejection * 400) == 400 - row.analysed > 0
    failed = study.extremes.query("kind == 'failed'").replicate.iloc[0]
    assert qqcover.replay(study, "normal", 10, failed).data.y[0] > 1.5


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        (lambda data, level, rng: {"estimate": data.y.mean()}, "batched: false"),
        (lambda data, level, rng: {"estimate": data.y.mean(axis=0)}, r"the shape \(10,\)"),
        (lambda data, level, rng: {"pvalue": data.y[:, 0]}, "Did you mean 'p_value'"),
        (lambda data, level, rng: data.y[:, 0], "must return a dict"),
        (lambda data, level, rng: {"se": ["a"] * len(data.y)}, "real numbers"),
        (lambda data, level, rng: {"p_value": 9 + data.y[:, 0]}, "a p-value of"),
        (lambda data, level, rng: {"low": data.y[:, 0] + 1, "high": data.y[:, 0]}, "above"),
        (lambda data, level, rng: data.terms["x"], "every dataset.*KeyError"),
        (lambda data: {}, r"must take \(data, level, rng\)"),
        ({"method": estimate_mean, "options": {"trim": 1}}, "trim"),
        ({"method": "t", "draws": 199}, "takes no draws"),
        ({"method": "t", "target": "mode"}, "unknown target"),
        ({"method": "t", "given": {"sw": "pass"}}, "no band 'sw'"),
        ({"by": "sw", "pass": "t"}, "all of `by`"),
        ({"method": lambda data, level, rng: {"low": 1, "high": 0}, "batched": False}, "above"),
        (lambda data, level, rng: {"estimate": data.y.mean(axis=1) / data.y.std()}, "axis=1"),
        ("welsh", "Did you mean 'welch'"),
        ("welch", "two groups"),
        ("wilson", "0s and 1s"),
    ],
    ids=range(19),
)
def test_invalid_method_is_rejected_before_output(run, tmp_path, method, cause):
    with pytest.raises(qqcover.InputError, match=rf"methods\.m.*{cause}"):
        run(out=tmp_path / "out", methods={"m": method})
    assert not (tmp_path / "out").exists()


def test_user_method_receives_an_unsorted_copy(run):
    def overwrite_data(data, level, rng):
        first = data.y[:, 0].copy()
        data.y[:] = 0
        return {"estimate": first}

    methods = {"overwrite_data": overwrite_data, "t": "t"}
    both = run(n=[10, 200], bands={"se": "se"}, methods=methods).estimates
    alone = run(n=[10, 200], methods={"t": "t"}).estimates
    assert both.query("model == 't'")["mean"].tolist() == alone["mean"].tolist()
    assert (both.bias.abs() < 4 * both.bias_mcse).all()


def test_unbatched_method_receives_a_frame(run):
    def estimate_difference(data, level, rng):
        return {"estimate": data.frame.groupby("group_2").y.mean().diff().iloc[1]}

    study = run(
        replicates=50,
        methods={
            "t": "t",
            "estimate_difference": {"method": estimate_difference, "batched": False},
        },
        **GROUPS,
    )
    assert study.estimates.model.tolist() == ["t", "estimate_difference"]
    assert study.estimates["mean"][0] == pytest.approx(study.estimates["mean"][1])


def test_target_mcse_bounds_method_errors(run):
    rows = run(replicates=None, target_mcse=0.004, methods={"t": "t"}, **SKEWED).estimates
    assert 0.002 < rows[["coverage_mcse", "rejection_mcse"]].max(axis=None) <= 0.004


def test_sweep_expands_every_numeric_setting(run):
    def scale_variance(data, level, rng, by):
        return {"estimate": by * data.terms["x"].std(axis=1, ddof=1) ** 2}

    study = run(
        level=[0.8, 0.95],
        design={"covariates": {"x": {"family": "normal", "scale": [1, 2]}}},
        coefficients={"x": [0, 1]},
        methods={"t": "t", "row": {"method": scale_variance, "options": {"by": [0.5, 1]}}},
    )
    t, row = (study.estimates.query("model == @name") for name in ("t", "row"))
    assert len(t) == 16
    assert (t.truth == t.x).all()
    assert is_within_mcse(t, "coverage", t.level).all()
    assert is_within_mcse(row, "mean", row.by * row.x_scale**2).all()
    assert len(qqcover.replay(study, t.scenario.iloc[-1], 10, 5).data) == 10


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=60), st.integers(0, 60))
def test_histogram_median_is_accurate_and_partition_invariant(values, cut):
    def accumulate(part):
        add_to_histogram(
            accumulator := Accumulator(), "x", np.array(part, float), np.ones(len(part), int)
        )
        return accumulator

    combined, joined = accumulate(values), accumulate(values[cut:]) + accumulate(values[:cut])
    median, _ = Histogram.from_accumulator(combined, "x").compute_median()
    assert median == Histogram.from_accumulator(joined, "x").compute_median()[0]
    middle = np.sort(values)[[(len(values) - 1) // 2, len(values) // 2]]
    assert abs(median - middle.mean()) <= np.abs(middle).max() / 64 + 1e-300


def test_indexed_results_accumulate_like_expanded_results(run):
    def expand_wald_results(data, level, rng):
        return dict(compute_wald_interval(data, level, rng))

    study = run(
        n=9,
        replicates=5001,
        distributions={"d": "bernoulli(p=0.2)"},
        methods={"shared": "wald", "each": expand_wald_results},
        target="mean",
    )
    for table, label in (study.estimates, "model"), (study.extremes, "measure"):
        shared, each = (
            table[table[label] == name].drop(columns=label).reset_index(drop=True)
            for name in ("shared", "each")
        )
        assert len(shared)
        pd.testing.assert_frame_equal(shared, each, check_exact=True)


def test_overflowing_measure_is_nan(run):
    def estimate_huge_value(data, level, rng):
        return {"estimate": 1e120 * data.y[:, 0]}

    row = run(**SKEWED, n=5, replicates=400, methods={"m": estimate_huge_value}).estimates.iloc[0]
    assert row["mean"] == pytest.approx(1e120, rel=0.2)  # four errors
    assert row[["empirical_se", "rmse"]].isna().all()


def test_batch_validation_accepts_derived_rng(run):
    def parametric(data, level, rng):
        derived_rng = np.random.default_rng(rng.integers(1 << 62))
        means = derived_rng.poisson(data.y.mean(axis=1), (199, 10, len(data.y))).mean(axis=1)
        low, high = np.quantile(means, [0.025, 0.975], axis=0)
        return {"low": low, "high": high}

    counts = {"d": {"family": "poisson", "mu": [0.5, 2, 8, 30]}}
    study = run(replicates=64, distributions=counts, methods={"m": parametric}, target="mean")
    assert (study.estimates.coverage > 0.7).all()


def test_inverted_interval_counts_as_failure(run):
    def use_first_two_values(data, level, rng):
        return {"low": data.y[0], "high": data.y[1]}

    (row,) = run(methods={"m": {"method": use_first_two_values, "batched": False}}).estimates.iloc
    assert abs(row.failures - 500) < 4 * np.sqrt(250)
    assert is_within_mcse(
        row, "coverage", 0.5
    )  # of two ordered values, one is on each side of the median


def test_inverted_intervals_do_not_abort_a_batch(run):
    def use_first_two_values(data, level, rng):
        return {"low": data.y[:, 0] + 0 * rng.random(), "high": data.y[:, 1]}

    (row,) = run(methods={"m": use_first_two_values}).estimates.iloc
    assert abs(row.failures - 500) < 4 * np.sqrt(250)


def test_extremes_rank_intervals_by_distance_from_truth(run):
    def compute_wide_interval(data, level, rng):
        return {"low": data.y.mean(axis=1) - 0.5, "high": data.y.mean(axis=1) + 0.5}

    study = run(methods={"m": compute_wide_interval}, keep="replicates")
    most_extreme, kept = study.extremes.iloc[0], study.replicates
    assert most_extreme.value == np.maximum(kept.low, -kept.high).max()
    _, intervals = qqcover.replay(study, "normal", 10, most_extreme.replicate).plot().axes
    assert [label.get_text() for label in intervals.get_yticklabels()] == ["m (misses)"]
