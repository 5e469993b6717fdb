"""Benchmarks of checks of one dataset, as Python calls and as commands."""

import os
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from compileall import compile_dir
from functools import partial
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import stats

import qqcover
from benchmarks.timing import (
    COVERAGE,
    QQCOVER,
    BenchmarkRow,
    measure_best_time,
    measure_peak_megabytes,
    run_command,
)
from qqcover.envelope.local_level import compute_local_level

SEEDS = count()
PINGOUIN = """
import sys, pandas, pingouin
pingouin.qqplot(pandas.read_csv(sys.argv[1])["y"]).figure.savefig(sys.argv[2], dpi=160)
"""
CAR = """
d <- data.frame(a = rnorm(100), b = rnorm(100), y = rnorm(100)); pdf(NULL)
work <- function() car::qqPlot(lm(y ~ a + b, d), reps = 1000)
"""


def run_check(*data: Any, **options: Any) -> qqcover.Check:
    """Check `data` on one core, with a new seed, so that no band is cached from an earlier call."""
    with patch("qqcover.checks.diagnosis.MAX_THREAD_COUNT", 1):
        return qqcover.check(*data, seed=next(SEEDS), **options)


def generate_table(n: int) -> pd.DataFrame:
    return pd.DataFrame(np.random.default_rng(n).normal(size=(n, 3)), columns=["a", "b", "y"])


def measure_in_r(options: Namespace, script: str, repeats: int) -> float | None:
    """Return the minimum time of `work()` in the R `script`, or None if it cannot run."""
    timed_script = f"{script}; cat(min(replicate({repeats}, system.time(work())[[3]])))"
    try:
        return float(run_command(options.rscript, "-e", timed_script.replace("\n;", "\n")))
    except OSError, subprocess.CalledProcessError:
        return None


def benchmark_functions(options: Namespace) -> Iterator[BenchmarkRow]:
    qqcover_time = measure_best_time(
        partial(run_check, generate_table(100), "y ~ a + b", band="envelope", draws=1000), 20
    )
    yield BenchmarkRow(
        "envelope, 1,000 draws, n = 100, 3 coefficients",
        qqcover_time,
        "car",
        measure_in_r(options, CAR, 5),
    )
    for n in 1000, 10_000, 10**6:
        qqcover_time = measure_best_time(
            lambda n=n: compute_local_level(n, 0.05 + 1e-9 * next(SEEDS))
        )
        script = f'work <- function() qqconf::get_bounds_two_sided(0.05, {n}, method = "search")'
        yield BenchmarkRow(
            f"ell's local level, n = {n:,}",
            qqcover_time,
            "qqconf",
            measure_in_r(options, script, 1) if n < 10**6 else None,
        )
    for n in 100, 10_000:
        yield BenchmarkRow(
            f"whole check of a linear model, n = {n:,}",
            measure_best_time(partial(run_check, generate_table(n), "y ~ a + b")),
        )
    for n in 40, 3000:
        y = generate_table(n)["y"]
        yield BenchmarkRow(f"default check, n = {n:,}", measure_best_time(partial(run_check, y)))
        peer_time = measure_best_time(
            partial(stats.goodness_of_fit, stats.norm, y, statistic="filliben")
        )
        qqcover_time = measure_best_time(partial(run_check, y, draws=9999))
        yield BenchmarkRow(
            f"check, 9,999 draws, n = {n:,}", qqcover_time, "SciPy's goodness_of_fit", peer_time
        )
    y = stats.gamma(3).rvs(100, random_state=0)
    peer_time = measure_best_time(
        partial(stats.goodness_of_fit, stats.gamma, y, n_mc_samples=199), 1
    )
    qqcover_time = measure_best_time(partial(run_check, y, reference="gamma", draws=199))
    yield BenchmarkRow(
        "gamma, shape estimated, 199 draws, n = 100",
        qqcover_time,
        "SciPy's goodness_of_fit",
        peer_time,
    )
    for n in 100, 10**6:
        x, y = generate_table(n)[["a", "y"]].to_numpy().T.copy()
        peer_time = measure_best_time(
            lambda x=x, y=y: (
                stats.linregress(x, y),
                stats.linregress(y, x),
                np.linalg.eigh(np.cov(x, y)),
            ),
            9,
        )
        yield BenchmarkRow(
            f"directions, n = {n:,}",
            measure_best_time(partial(qqcover.directions, x, y), 9),
            "SciPy",
            peer_time,
        )
    yield BenchmarkRow(
        "Bayesian t fit, n = 100",
        measure_best_time(run_check(generate_table(100), "y ~ a", family="student_t").posterior),
    )


def benchmark_commands(options: Namespace) -> Iterator[BenchmarkRow]:
    # pip compiles the peer's bytecode, but not that of an editable installation.
    compile_dir(Path(qqcover.__file__).parent, quiet=1)
    with TemporaryDirectory() as name:
        directory = Path(name)
        csv = directory / "data.csv"
        png = directory / "plot.png"
        output_directory = directory / "results"
        generate_table(100).to_csv(csv, index=False)
        check_command = *QQCOVER, "check", csv, "--column", "y", "--plot", png

        def compare_with_pingouin(n: int, repeats: int) -> BenchmarkRow:
            """Time the two commands alternately, so that other load on the machine slows both."""
            case = f"`qqcover check` with a PNG, {n:,} rows"
            run_qqcover = partial(run_command, *check_command)
            if not find_spec("pingouin"):
                return BenchmarkRow(case, measure_best_time(run_qqcover, repeats))
            run_peer = partial(run_command, sys.executable, "-c", PINGOUIN, csv, png)
            times = np.min(
                [
                    (measure_best_time(run_qqcover, 1), measure_best_time(run_peer, 1))
                    for _ in range(repeats)
                ],
                axis=0,
            )
            return BenchmarkRow(case, times[0], "pingouin", times[1])

        yield compare_with_pingouin(100, 10)
        yield BenchmarkRow(
            "`qqcover --help`", measure_best_time(partial(run_command, *QQCOVER, "--help"))
        )

        study_command = *QQCOVER, "run", COVERAGE, "--out", output_directory
        for case, arguments in ("check", check_command), ("run", study_command):
            cold_cache_environment = os.environ | {"NUMBA_CACHE_DIR": str(directory / case)}
            yield BenchmarkRow(
                f"`qqcover {case}`, the first time (compiling)",
                measure_best_time(partial(run_command, *arguments, env=cold_cache_environment), 1),
            )
        replay = (
            "replay",
            output_directory,
            "--distribution",
            "negbin",
            "--n",
            40,
            "--replicate",
            999_999,
        )
        yield BenchmarkRow(
            "`qqcover replay` with a PNG",
            measure_best_time(partial(run_command, *QQCOVER, *replay, "--plot", png)),
        )
        yield BenchmarkRow(
            "`qqcover report`",
            measure_best_time(partial(run_command, *QQCOVER, "report", output_directory)),
        )

        for n in 10**5, 10**6:
            generate_table(n)[["y"]].to_csv(csv, index=False)
            yield (row := compare_with_pingouin(n, 3))
        yield BenchmarkRow(f"{row.case}: memory", measure_peak_megabytes(*check_command), unit="MB")
