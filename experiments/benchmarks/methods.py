"""Benchmarks of a study of one method, per added dataset, against SciPy on batches."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import stats
lazy from statsmodels.stats.proportion import proportion_confint

from benchmarks.timing import BenchmarkRow, measure_marginal_time, run_study

SAMPLE = {"n": 20, "distributions": {"d": "expon"}}
BERNOULLI = {"n": 20, "distributions": {"d": {"family": "bernoulli", "p": 0.2}}}
GROUPS = {"n": 30, "design": {"group_shares": [1, 2]}, "distributions": {"d": "normal"}}
BATCH_SIZE = 4096  # SciPy is at its fastest near here
BOOTSTRAP_BATCH_SIZE = 128


def run_t_test(y: np.ndarray, **options: Any) -> dict[str, np.ndarray]:
    test = stats.ttest_ind(y[:, 10:], y[:, :10], axis=1, **options)
    low, high = test.confidence_interval()
    return {"low": low, "high": high, "p_value": test.pvalue}


def run_hc3(y: np.ndarray) -> dict[str, np.ndarray]:
    x = np.column_stack([np.ones(30), np.arange(30) >= 10])
    hat = x @ (inverse := np.linalg.pinv(x))
    estimate = y @ inverse[1]
    se = np.sqrt((y - y @ hat) ** 2 @ (inverse[1] / (1 - np.diag(hat))) ** 2)
    low, high = stats.t.interval(0.95, 28, estimate, se)
    return {"low": low, "high": high, "p_value": 2 * stats.t.sf(np.abs(estimate / se), 28)}


def run_mann_whitney(y: np.ndarray) -> dict[str, np.ndarray]:
    return {"p_value": stats.mannwhitneyu(y[:, 10:], y[:, :10], axis=1).pvalue}


def run_bootstrap(y: np.ndarray, method: str, rng: Any = None) -> dict[str, np.ndarray]:
    result = stats.bootstrap([y], np.mean, n_resamples=999, axis=1, method=method, rng=rng)
    return result.confidence_interval._asdict()


def compute_proportion_interval(y: np.ndarray, method: str) -> dict[str, np.ndarray]:
    # SciPy's interval takes one count at a time.
    low, high = proportion_confint(y.sum(axis=1), y.shape[1], method=method)
    return {"low": low, "high": high}


def run_trimmed_t_test(data: Any, level: float, rng: Any) -> dict[str, np.ndarray]:
    return run_t_test(data.y, equal_var=False, trim=0.2)


def run_percentile_bootstrap(data: Any, level: float, rng: Any) -> dict[str, np.ndarray]:
    return run_bootstrap(data.y, "percentile", rng)


USER_METHOD_NAMES = {run_trimmed_t_test: "trimmed", run_percentile_bootstrap: "resampled"}


def run_scipy_study(config: dict[str, Any], analyze: Callable, size: int, replicates: int) -> list:
    """Simulate `replicates` datasets of `config`, and `analyze` them in batches of `size`."""
    rng = np.random.default_rng(0)
    means = []
    for _ in range(replicates // size):
        shape = size, config["n"]
        if config is BERNOULLI:
            y = rng.random(shape) < 0.2
        else:
            y = rng.normal(size=shape) if config is GROUPS else rng.exponential(size=shape)
        means.append([np.mean(values < 0.05) for values in analyze(y).values()])
    return means


def benchmark_methods(options: Namespace) -> Iterator[BenchmarkRow]:
    percentile = partial(run_bootstrap, method="percentile")
    for method, config, peer in (
        ("t", GROUPS, run_t_test),
        ("welch", GROUPS, partial(run_t_test, equal_var=False)),
        ("hc3", GROUPS, run_hc3),
        ("mann_whitney", GROUPS, run_mann_whitney),
        ("bootstrap_percentile", SAMPLE, percentile),
        ("bootstrap_bca", SAMPLE, partial(run_bootstrap, method="bca")),
        ("wald", BERNOULLI, partial(compute_proportion_interval, method="normal")),
        ("wilson", BERNOULLI, partial(compute_proportion_interval, method="wilson")),
        ("clopper_pearson", BERNOULLI, partial(compute_proportion_interval, method="beta")),
        (run_trimmed_t_test, GROUPS, partial(run_t_test, equal_var=False, trim=0.2)),
        (run_percentile_bootstrap, SAMPLE, percentile),
    ):
        replicates, size = (
            (4096, BOOTSTRAP_BATCH_SIZE) if config is SAMPLE else (1 << 17, BATCH_SIZE)
        )
        replicates *= 16 if config is BERNOULLI else 1  # so that the time exceeds its noise
        qqcover_time = measure_marginal_time(
            partial(run_study, config | {"methods": {"m": method}}), replicates
        )
        peer_time = measure_marginal_time(
            partial(run_scipy_study, config, peer, size), replicates // 2
        )
        name = (
            f"`{method}`" if isinstance(method, str) else f"a user's `{USER_METHOD_NAMES[method]}`"
        )
        yield BenchmarkRow(
            f"{name}, per dataset, n = {config['n']}", qqcover_time, "SciPy on batches", peer_time
        )
