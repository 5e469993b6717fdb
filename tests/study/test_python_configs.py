"""A dict config that holds functions, SciPy distributions and tables."""

import threading

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import qqcover


def mean_of(study, label="d"):
    return np.mean([qqcover.replay(study, label, 50, index).data.y for index in range(8)])


def test_lambdas_and_closures_get_distinct_names(run):
    def shifted(by):
        return lambda rng, size: rng.normal(size=size) + by

    laws = {
        "a": shifted(10),
        "b": shifted(20),
        "c": {"family": lambda rng, size, k: rng.poisson(k, size), "k": 30},
    }
    study = qqcover.load(run(n=50, distributions=laws, bands={"se": "se"}).folder)
    assert [round(mean_of(study, label), -1) for label in "abc"] == [10, 20, 30]


def test_closure_is_recomputed_only_if_changed(run, tmp_path, caplog):
    values = np.arange(100_000.0)

    def resample(rng, size):
        return rng.choice(values, size)

    def ribbon(null, level):
        return null.axis.quantiles - 1, null.axis.quantiles + 1

    config = {"distributions": {"d": resample}, "bands": {"b": ribbon}, "out": tmp_path / "a"}
    run(**config)
    run(**config)
    assert caplog.text.count("Reused 100.0%") == 1
    values[77] = 1e9  # too rarely drawn for a rehearsal to show
    run(**config)
    assert caplog.text.count("Reused") == 1


@pytest.mark.parametrize(
    ("law", "mean"),
    [
        (stats.Normal(mu=10, sigma=2), 10),
        (3 * stats.Normal(mu=1, sigma=0.5) + 1, 4),
        (stats.Mixture([stats.Normal(mu=5, sigma=1), stats.Normal(mu=3, sigma=1)]), 4),
        (stats.Uniform(a=5, b=7), 6),
        (stats.gamma(4, 3, 0.5), 5),
        (stats.truncnorm(0, np.inf, 7), 7.8),
        (stats.rv_discrete(values=([2, 4], [0.5, 0.5])), 3),
        (stats.rv_histogram(([1, 1], [8, 9, 10])), 9),
    ],
    ids=range(8),
)
def test_scipy_distribution_keeps_parameters(run, law, mean):
    study = run(n=50, replicates=8, distributions={"d": law}, bands={"se": "se"})
    assert mean_of(study.folder) == pytest.approx(mean, abs=4 * 2 / np.sqrt(400))  # no sd is over 2


def test_frozen_distribution_matches_named_family(run):
    named = run(distributions={"d": {"family": "t", "df": 3, "kind": "false_positive"}})
    frozen = run(distributions={"d": {"family": stats.t(3), "kind": "false_positive"}})
    pd.testing.assert_frame_equal(named.rates, frozen.rates)


def test_frozen_reference_fixes_all_parameters(run):
    laws = {"same": stats.norm(), "shifted": stats.norm(1)}
    rates = run(reference=stats.norm(), distributions=laws, bands={"b": "ell"}).rates.query(
        "p == 1"
    )
    assert rates.kind.tolist() == ["false_positive", "true_positive"]


def test_frozen_regression_reference_fixes_only_shape(run):
    config = {"design": {"groups": 2}, "bands": {"b": "se"}, "replicates": 100}
    frozen, named = (run(reference=law, **config) for law in (stats.logistic(3, 2), "logistic"))
    pd.testing.assert_frame_equal(frozen.rates, named.rates)


def test_series_is_sampled_as_population(run):
    values = pd.Series([1.5, 2.5, None, 8.0], name="weight")
    study = run(distributions={"d": values}, methods={"t": "t"}, replicates=100)
    assert study.estimates.truth.tolist() == [4]
    assert set(qqcover.replay(study.folder, "d", 10, 0).data.y) <= {1.5, 2.5, 8}


def test_dataframe_design_matches_file_design(run, tmp_path):
    frame = pd.DataFrame({"x": np.arange(10) ** 2, "diet": list("ababababab")}, index=range(5, 15))
    frame.to_csv(tmp_path / "design.csv", index=False)
    config = {"coefficients": {"x": 2}, "bands": {"se": "se"}, "replicates": 200}
    studies = [run(design=d, **config) for d in (frame, {"file": str(tmp_path / "design.csv")})]
    for study in studies:
        assert study.estimates.term.tolist() == ["Intercept", "x", "diet_b"]
        assert qqcover.replay(study.folder, "normal", 10, 3).data.x.tolist() == frame.x.tolist()


def test_invalid_python_value_raises_input_error(run):
    lock, rng = threading.Lock(), np.random.default_rng(1)
    for law, cause in [
        (lambda rng, size: lock and rng.normal(size=size), "cannot be copied"),
        (lambda _, size: rng.normal(size=size), "all randomness from"),
        (stats.t([3, 5]), "single numbers"),
        ({"family": "normal", "loc": np.mean}, "cannot be a function"),
        ("python:gone", "Put the object itself"),
        (lambda rng, size: 1 / 0, r"line \d+: d raised ZeroDivision"),
    ]:
        with pytest.raises(qqcover.InputError, match=cause):
            run(distributions={"d": law})
