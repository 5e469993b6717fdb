"""A benchmark of the wild cluster bootstrap, against wildboottest. Times are CPU times.

Each side takes 1,999 draws. wildboottest tests all four coefficients. qqcover tests the three
slopes, or tests all four coefficients and inverts the tests for confidence intervals.
"""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from time import process_time
from timeit import repeat

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
lazy from wildboottest.wildboottest import wildboottest

import qqcover
from benchmarks.timing import BenchmarkRow

FORMULA = "y ~ a + b + c"
DRAWS = 1999
SIZES = (600, 20), (20_000, 100)  # (row_count, cluster_count)


def generate_clustered_table(row_count: int, cluster_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.normal(size=(row_count, 4)), columns=["y", "a", "b", "c"])
    table["site"] = np.arange(row_count) % cluster_count
    table[["y", "a"]] += rng.normal(size=(cluster_count, 2))[table["site"]]
    return table


def benchmark_wild_bootstrap(options: Namespace) -> Iterator[BenchmarkRow]:
    if not find_spec("wildboottest"):
        return
    for row_count, cluster_count in SIZES:
        table = generate_clustered_table(row_count, cluster_count)
        result = qqcover.check(table, FORMULA, cluster="site", draws=99)
        model = smf.ols(FORMULA, table)
        run_peer = partial(wildboottest, model, DRAWS, table["site"], parallel=False, show=False)
        for name, method in ("tests", result.test_terms), ("intervals", result.compute_intervals):
            value, peer_value = (
                min(repeat(function, timer=process_time, number=1, repeat=4))
                for function in (partial(method, "wild_bootstrap"), run_peer)
            )
            case = f"`wild_bootstrap` {name}, {row_count:,} rows in {cluster_count} clusters"
            yield BenchmarkRow(case, value, "wildboottest's tests", peer_value)
