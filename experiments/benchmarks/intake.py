"""Benchmarks of building a formula's design, and of refitting a user's model."""

import time
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from formulaic import model_matrix
from scipy import stats

import qqcover
from benchmarks.timing import BenchmarkRow, measure_best_time
from qqcover.data.inputs import create_dataset

FORMULA = "y ~ log(x) + site + C(dose)"
REFIT_COUNT = 1250  # in a default check, including its pilot


def benchmark_formulas(options: Namespace) -> Iterator[BenchmarkRow]:
    rng = np.random.default_rng(0)
    for n in 100, 1_000_000:
        frame = pd.DataFrame(
            {
                "y": rng.normal(size=n),
                "x": rng.uniform(1, 2, n),
                "site": rng.choice(["north", "south", "east"], n),
                "dose": rng.integers(0, 4, n),
            }
        )
        yield BenchmarkRow(
            f"a formula's design, {n:,} rows",
            measure_best_time(partial(create_dataset, frame, FORMULA, {}, "gaussian"), 5),
            "formulaic alone",
            measure_best_time(partial(model_matrix, FORMULA, frame), 5),
        )


def benchmark_user_models(options: Namespace) -> Iterator[BenchmarkRow]:
    y = np.random.default_rng(0).normal(size=100)
    for seconds in 0, 0.01:

        def fit(y: np.ndarray, seconds: float = seconds) -> Any:
            busy_until = time.process_time() + seconds
            while time.process_time() < busy_until:
                pass
            return stats.norm(y.mean(), y.std())

        def run_loop(fit: Any = fit) -> None:
            distribution = fit(y)
            for simulated in distribution.rvs((REFIT_COUNT, len(y))):
                np.sort(stats.norm.ppf(fit(simulated).cdf(simulated)))

        yield BenchmarkRow(
            f"`fit=f` on every core, where f takes {1000 * seconds:g} ms more than SciPy's part",
            measure_best_time(partial(qqcover.check, y, fit=fit), 1),
            "a plain loop",
            measure_best_time(run_loop, 1),
        )
