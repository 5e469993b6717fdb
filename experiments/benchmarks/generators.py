"""The CPU time of a study of a user's generator and method, relative to a plain loop over them."""

import subprocess
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, suppress
from io import StringIO
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

import qqcover
from benchmarks.timing import BenchmarkRow, run_command

N = 40
LEVEL = 0.95
LOOP_BATCH_SIZE = 1000
REPEAT_COUNT = 2
# Prints the CPU seconds per dataset of the same two-group study.
SIMDESIGN_SCRIPT = f"""
library(SimDesign)
generate <- function(condition, fixed_objects) list(a = rnorm({N}, 0.5), b = rnorm({N}, 0, 2))
analyse <- function(condition, dat, fixed_objects) {{
  test <- t.test(dat$a, dat$b)
  c(low = test$conf.int[1], high = test$conf.int[2], p = test$p.value)
}}
summarise <- function(condition, results, fixed_objects) colMeans(results)
run <- function(count) system.time(runSimulation(
  createDesign(n = {N}), count, generate, analyse, summarise, save = FALSE, verbose = FALSE
))[["user.self"]]
invisible(run(100))
cat(run(5000) / 5000)
"""


def generate_arrays(rng: np.random.Generator, n: Any) -> tuple[Any, dict[str, float]]:
    """Return two groups of the shape `n`, and their true difference."""
    return {"a": rng.normal(0.5, 1, n), "b": rng.normal(0, 2, n)}, {"difference": 0.5}


def generate_batch(rng: np.random.Generator, size: Any) -> tuple[Any, dict[str, float]]:
    """Return a batch of `generate_arrays`."""
    return generate_arrays(rng, size)


def generate_frame(rng: np.random.Generator, n: int) -> tuple[Any, dict[str, float]]:
    """Return `generate_arrays` as a DataFrame."""
    data, truths = generate_arrays(rng, n)
    return pd.DataFrame(data), truths


def run_numpy_test(data: Any, level: float, rng: np.random.Generator) -> dict[str, Any]:
    """Return Student's test and interval, by NumPy."""
    first = data["a"]
    second = data["b"]
    n = first.shape[-1]
    estimate = first.mean(axis=-1) - second.mean(axis=-1)
    se = np.sqrt((first.var(axis=-1, ddof=1) + second.var(axis=-1, ddof=1)) / n)
    half_width = special.stdtrit(2 * n - 2, (1 + level) / 2) * se
    p_value = 2 * special.stdtr(2 * n - 2, -abs(estimate / se))
    interval = {"low": estimate - half_width, "high": estimate + half_width}
    return {"difference": {"estimate": estimate, "se": se, "p_value": p_value, **interval}}


def run_scipy_test(data: Any, level: float, rng: np.random.Generator) -> dict[str, Any]:
    """Return Welch's test and interval, by SciPy."""
    result = stats.ttest_ind(data["a"], data["b"], axis=-1, equal_var=False)
    low, high = result.confidence_interval(level)
    return {"difference": {"low": low, "high": high, "p_value": result.pvalue}, "df": result.df}


CASES = frozendict(
    {
        "arrays, NumPy": (generate_arrays, run_numpy_test, 16_000),
        "arrays, SciPy": (generate_arrays, run_scipy_test, 3000),
        "DataFrame, SciPy": (generate_frame, run_scipy_test, 2000),
        "batch, NumPy": (generate_batch, run_numpy_test, 1_000_000),
        "batch, SciPy": (generate_batch, run_scipy_test, 500_000),
    }
)


def time_loop(generator: Callable[..., Any], method: Callable[..., Any], count: int) -> float:
    """Return the CPU seconds of a loop over `count` datasets, which computes no summary."""
    rng = np.random.default_rng(1)
    size: Any = N
    if generator is generate_batch:
        size = LOOP_BATCH_SIZE, N
        count //= LOOP_BATCH_SIZE
    start = process_time()
    results = []
    for _ in range(count):
        data, _ = generator(rng, size)
        results.append(method(data, LEVEL, rng))
    return process_time() - start


def time_study(generator: Callable[..., Any], method: Callable[..., Any], count: int) -> float:
    """Return the CPU seconds of a whole study of `count` datasets, on one core."""
    config = {"n": N, "distributions": {"g": {"generator": generator}}, "methods": {"m": method}}
    with tempfile.TemporaryDirectory() as directory, redirect_stderr(StringIO()):
        start = process_time()
        qqcover.run(config, out=directory, replicates=count, jobs=1)
        return process_time() - start


def benchmark_generators(options: Namespace) -> Iterator[BenchmarkRow]:
    """Yield each of CASES beside its loop, and beside the same study in SimDesign."""
    simdesign_time = None
    if options.rscript:
        with suppress(OSError, subprocess.CalledProcessError):
            simdesign_time = float(run_command(options.rscript, "-e", SIMDESIGN_SCRIPT))
    for name, (generator, method, count) in CASES.items():
        time_study(generator, method, 16)  # loads the kernels
        seconds = [
            [timer(generator, method, count) for timer in (time_loop, time_study)]
            for _ in range(REPEAT_COUNT)
        ]
        loop_time, study_time = np.min(seconds, axis=0) / count
        case = f"a user's generator and method: {name}, per dataset"
        yield BenchmarkRow(case, study_time, "a plain loop", loop_time)
        if simdesign_time:
            yield BenchmarkRow(case, study_time, "SimDesign", simdesign_time)
