"""Benchmarks of studies: the coverage table, other sizes and families, lines, bands and tests."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from tempfile import TemporaryDirectory
from time import process_time
from unittest.mock import patch

import numpy as np
import psutil
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats.diagnostic import lilliefors, normal_ad

from benchmarks import plain_numpy
from benchmarks.timing import (
    COVERAGE,
    QQCOVER,
    BenchmarkRow,
    measure_best_time,
    measure_marginal_time,
    run_command,
    run_study,
)
from qqcover.catalogue.bands import BANDS
from qqcover.catalogue.lines import LINES

COVERAGE_DISTRIBUTIONS = {
    "normal": ("normal", lambda rng, size: rng.standard_normal(size)),
    "negbin": (
        {"family": "negative_binomial", "mu": 10, "theta": 1},
        lambda rng, size: rng.negative_binomial(1, 1 / 11, size),
    ),
    "t": ({"family": "t", "df": 2.5}, lambda rng, size: rng.standard_t(2.5, size)),
}
OTHER_DISTRIBUTIONS = {
    "uniform": ("uniform", lambda rng, size: rng.random(size)),
    "exponential": ("expon", lambda rng, size: rng.standard_exponential(size)),
    "Weibull": ({"family": "weibull_min", "c": 1.7}, lambda rng, size: rng.weibull(1.7, size)),
    "gamma": ({"family": "gamma", "a": 0.6}, lambda rng, size: rng.standard_gamma(0.6, size)),
    "beta": ({"family": "beta", "a": 2, "b": 5}, lambda rng, size: rng.beta(2, 5, size)),
    "Poisson": ({"family": "poisson", "mu": 30}, lambda rng, size: rng.poisson(30, size)),
    "Zipf": ({"family": "zipf", "a": 2}, lambda rng, size: rng.zipf(2, size)),
    "von Mises": ({"family": "vonmises", "kappa": 2}, lambda rng, size: rng.vonmises(0, 2, size)),
    "mixture": (
        {"family": "mixture", "components": ["normal", {"family": "normal", "loc": 3}]},
        lambda rng, size: rng.standard_normal(size) + 3 * (rng.random(size) < 0.5),
    ),
}
COVERAGE_SAMPLERS = [draw for _, draw in COVERAGE_DISTRIBUTIONS.values()]


def run_coverage_command(jobs: int, replicates: int) -> None:
    with TemporaryDirectory() as out:
        run_command(
            *QQCOVER, "run", COVERAGE, "--out", out, "--jobs", jobs, "--replicates", replicates
        )


def run_two_commands(replicates: int) -> None:
    """Run two independent halves of `replicates` at once, which bounds two workers' speedup."""
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run_coverage_command, [1, 1], [replicates // 2] * 2))


def benchmark_coverage(options: Namespace) -> Iterator[BenchmarkRow]:
    run_study(COVERAGE, 1000)
    one_worker_time = measure_marginal_time(partial(run_coverage_command, 1), 3_000_000)
    case = "coverage study, per added replicate"
    yield BenchmarkRow(
        case,
        one_worker_time,
        "NumPy",
        measure_marginal_time(
            partial(plain_numpy.run_study, (10, 20, 40), COVERAGE_SAMPLERS), 50_000
        ),
    )
    if options.baseline:
        peer_time = measure_marginal_time(
            lambda count: run_command(sys.executable, options.baseline, count), 100_000
        )
        yield BenchmarkRow(case, one_worker_time, "the baseline script", peer_time)
    yield BenchmarkRow(
        "`qqcover run configs/coverage.yaml`, two workers",
        measure_best_time(partial(run_coverage_command, 2, 10**6)),
    )


def benchmark_cores(options: Namespace) -> Iterator[BenchmarkRow]:
    """Time each long run once, and subtract a short run's time as the cost of starting."""
    run_study(COVERAGE, 1000)

    def measure_slope(function: Callable[[int], None], short: int, long: int) -> float:
        return (
            measure_best_time(partial(function, long), 1)
            - measure_best_time(partial(function, short), 1)
        ) / (long - short)

    one_worker_time = measure_slope(partial(run_coverage_command, 1), 10**6, 15 * 10**6)
    case = "two workers, per added replicate"
    yield BenchmarkRow(
        f"{case}, on threads",
        measure_slope(partial(run_coverage_command, 2), 10**6, 9 * 10**6),
        "one",
        one_worker_time,
    )
    two_worker_time = measure_slope(partial(run_coverage_command, 2), 3 * 10**7, 7 * 10**7)
    yield BenchmarkRow(f"{case}, on a long run", two_worker_time, "one", one_worker_time)
    separate_time = measure_slope(run_two_commands, 2 * 10**6, 2 * 10**7)
    yield BenchmarkRow(
        f"{case}, on a long run", two_worker_time, "two separate runs at once", separate_time
    )


def benchmark_serial_fraction(options: Namespace) -> Iterator[BenchmarkRow]:
    """Compare the CPU time of the parent process, which is serial, with that of all processes."""
    cpu_times = []
    parent = psutil.Process()

    def record_cpu_times(done: int, total: int) -> None:
        if done / total > 0.3 + 0.6 * len(cpu_times):
            children = sum(sum(child.cpu_times()[:2]) for child in parent.children())
            cpu_times.append((process_time(), children))

    with patch("qqcover.study.run.show_progress", lambda title: nullcontext(record_cpu_times)):
        run_study(COVERAGE, 4 * 10**7, jobs=2)
    parent_time, worker_time = np.subtract(*reversed(cpu_times))
    yield BenchmarkRow(
        "coverage study: CPU time that is serial",
        parent_time,
        "all its CPU time",
        parent_time + worker_time,
    )


def benchmark_sizes(options: Namespace) -> Iterator[BenchmarkRow]:
    distributions = {
        name: distribution for name, (distribution, _) in COVERAGE_DISTRIBUTIONS.items()
    }
    for n, replicates in (7, 500_000), (33, 100_000), (200, 20_000), (5000, 2000), (5000, 10_000):
        qqcover_time = measure_best_time(
            partial(run_study, {"n": n, "distributions": distributions}, replicates)
        )
        peer_time = measure_best_time(
            partial(plain_numpy.run_study, [n], COVERAGE_SAMPLERS, replicates), 2
        )
        yield BenchmarkRow(
            f"whole study, n = {n:,}, {replicates:,} replicates", qqcover_time, "NumPy", peer_time
        )


def benchmark_families(options: Namespace) -> Iterator[BenchmarkRow]:
    for name, (distribution, draw) in OTHER_DISTRIBUTIONS.items():
        qqcover_time = measure_best_time(
            partial(run_study, {"n": 25, "distributions": {name: distribution}}, 300_000)
        )
        peer_time = measure_best_time(partial(plain_numpy.run_study, [25], [draw], 300_000))
        yield BenchmarkRow(
            f"whole study, {name}, n = 25, 300,000 replicates", qqcover_time, "NumPy", peer_time
        )


def benchmark_bands(options: Namespace) -> Iterator[BenchmarkRow]:
    """Time each line, band and test per added dataset, including drawing and sorting it."""
    n = 30
    rng = np.random.default_rng(0)
    x = np.sort(rng.normal(size=(200, n)))
    z = stats.norm.ppf(plain_numpy.compute_positions(n))

    def measure_band_time(replicates: int = 2**19, **band: str) -> float:
        config = {"n": n, "distributions": {"normal": "normal"}, "bands": {"band": band}}
        return measure_marginal_time(partial(run_study, config), replicates)

    for line in [name for name in LINES if name != "known"]:
        case = f"{line} line, per dataset of 30"
        time = measure_band_time(method="se", line=line)
        if numpy_line := plain_numpy.LINES.get(line):
            yield BenchmarkRow(
                case,
                time,
                "NumPy",
                measure_marginal_time(partial(plain_numpy.run_line_study, numpy_line, n), 100_000),
            )
        elif line == "robust":
            loop_time = measure_best_time(
                lambda: [sm.RLM(row, sm.add_constant(z)).fit() for row in x]
            ) / len(x)
            yield BenchmarkRow(case, time, "statsmodels RLM", loop_time)
        else:
            yield BenchmarkRow(case, time)
    bootstrap = measure_band_time(2**20, method="bootstrap")
    for band in BANDS:
        if band != "bootstrap":
            yield BenchmarkRow(
                f"{band} band, per dataset of 30",
                measure_band_time(2**20, method=band),
                "our bootstrap",
                bootstrap,
            )
    batch = np.tile(x, (10, 1))
    peers = {
        "shapiro_wilk": ("SciPy", lambda: stats.shapiro(batch, axis=1)),
        "anderson_darling": ("statsmodels", lambda: normal_ad(batch.T)),
        "lilliefors": ("statsmodels", lambda: [lilliefors(row) for row in batch]),
    }
    for test, (peer, function) in peers.items():
        yield BenchmarkRow(
            f"{test}, per dataset of 30",
            measure_band_time(method=test),
            peer,
            measure_best_time(function) / len(batch),
        )
