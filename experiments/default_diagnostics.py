"""Measure the default check with several predictors, and write results/default_diagnostics.csv.

Each case gives the rejection rate at the 5% level, and how often a rejection ranks the true cause
first. The optional argument is the number of datasets per case.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit

import qqcover
from qqcover.numerics.seeds import create_rng

ROOT = Path(__file__).parents[1]
ROW_COUNT = 120
SITE_COUNT = 12
DRAWS = 999


class Case(NamedTuple):
    """A response as a function of the table and a generator, with its cause and the model."""

    generate_response: Callable[[pd.DataFrame, np.random.Generator], Any]
    cause: str | None
    formula: str = "y ~ a + b + c + C(g)"
    options: dict[str, Any] = {"time": "t", "cluster": "site"}  # noqa: RUF012


def generate_table(rng: np.random.Generator) -> pd.DataFrame:
    """Return standard normal columns a, b, c and e, a 0/1 column g, a time t, and sites."""
    table = pd.DataFrame(rng.normal(size=(ROW_COUNT, 4)), columns=list("abce"))
    table["g"] = rng.integers(2, size=ROW_COUNT)
    table["t"] = np.arange(ROW_COUNT)
    table["site"] = rng.permutation(ROW_COUNT) % SITE_COUNT
    table["mu"] = table.a + table.b / 2
    table["far"] = np.where(table.t < 5, 6 + table.a / 4, table.a)  # five masked leverage points
    return table


def filter_ar1(errors: pd.Series, correlation: float) -> np.ndarray:
    """Return an AR(1) series with unit variance from the standard normal `errors`."""
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], errors)


def draw_site_effects(table: pd.DataFrame, rng: np.random.Generator) -> np.ndarray:
    """Return a standard normal effect of its site for each row of `table`."""
    return rng.normal(size=SITE_COUNT)[table.site]


CASES = {
    "a c": Case(lambda d, _: d.mu + 0.35 * d.a * d.c + d.e, "interaction"),
    "a g": Case(lambda d, _: d.mu + 0.7 * d.a * d.g + d.e, "interaction"),
    "AR(1)": Case(lambda d, _: d.mu + filter_ar1(d.e, 0.4), "autocorrelation"),
    "sine": Case(lambda d, _: d.mu + np.sin(np.pi * d.t / 6) + d.e, "autocorrelation"),
    "sites": Case(lambda d, r: d.mu + 0.6 * draw_site_effects(d, r) + d.e, "clustering"),
    "square": Case(lambda d, _: d.mu + 0.25 * d.b**2 + d.e, "trend"),
    "spread": Case(lambda d, _: d.mu + np.exp(0.3 * d.a) * d.e, "spread"),
    "skew": Case(lambda d, r: d.mu + r.gamma(6, 6**-0.5, len(d)), "shape"),
    "right": Case(lambda d, _: d.mu + d.e, None),
    "serial, no time": Case(lambda d, _: filter_ar1(d.e, 0.4), "autocorrelation", "y ~ t", {}),
    "masked rows": Case(lambda d, _: d.far - 4 * (d.t < 5) + d.e, "influence", "y ~ far + b", {}),
    "random slope": Case(
        lambda d, r: draw_site_effects(d, r) + 0.5 * draw_site_effects(d, r) * d.a + d.e,
        "random_slopes",
        "y ~ a + b + (1 | site)",
        {},
    ),
    "logistic a b": Case(
        lambda d, r: r.binomial(1, expit(d.mu + d.a * d.b)),
        "interaction",
        "y ~ a + b",
        {"family": "binomial"},
    ),
}


def measure_case(name: str, dataset_count: int) -> tuple[str, int, float, float]:
    """Return `name`, `dataset_count`, the rejection rate and the true cause's rate among those."""
    case = CASES[name]
    rng = create_rng(name)
    causes = []
    for seed in range(dataset_count):
        table = generate_table(rng)
        table["y"] = case.generate_response(table, rng)
        columns = [column for column in table if column not in ("e", "mu")]
        result = qqcover.check(table[columns], case.formula, draws=DRAWS, seed=seed, **case.options)
        if not result.consistent:
            causes.append(result.aspects["aspect"][0])
    first_rate = causes.count(case.cause) / len(causes) if case.cause and causes else np.nan
    row = name, dataset_count, len(causes) / dataset_count, first_rate
    print(*row, flush=True)
    return row


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 200
    rows = [measure_case(name, count) for name in CASES]
    results = pd.DataFrame(rows, columns=["case", "datasets", "rate", "true_cause_first"])
    results.round(3).to_csv(ROOT / "results" / "default_diagnostics.csv", index=False)
