"""Measure the calibrated band's type I error rate for estimated shapes and for regressions."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

import qqcover

GAMMA = {"family": "gamma", "a": [0.5, 2, 20]}
WEIBULL = {"family": "weibull", "c": [0.8, 3]}
LOGNORMAL = {"family": "lognormal", "s": [0.3, 1]}
REFERENCES = {  # each with its data-generating distributions
    "t": {"family": "t", "df": [1, 2.5, 5, 30]},
    "t(loc=0)": {"family": "t", "df": [3]},
    "gamma": GAMMA,
    "gamma(loc=free)": GAMMA,
    "gamma(scale=1)": GAMMA,
    "weibull": WEIBULL,
    "weibull(loc=free)": WEIBULL,
    "lognormal": LOGNORMAL,
    "lognormal(loc=free)": LOGNORMAL,
    "pareto": {"family": "pareto", "b": [3]},
    "beta": {"family": "beta", "a": [0.5, 2], "b": [5]},
    "beta(loc=free, scale=free)": {"family": "beta", "a": [2], "b": [5]},
}
# With two shapes few datasets can share a band, and a t regression is expensive to refit.
REPLICATES = {"t": 20_000, "beta": 3000, "student_t": 1500}
RESPONSES = {
    "poisson": ({"response": "poisson"}, [-1, 2]),
    "negative_binomial": ({"response": "negative_binomial", "theta": [1, 5]}, [-0.5, 2]),
    "binomial": ({"response": "binomial", "trials": [1, 10]}, [-0.5]),
    "gamma": ({"response": "gamma", "shape": [2]}, [0]),
    "student_t": ({"family": "t", "df": [2.5, 10]}, [0]),
}


def measure_type_i_error(model: str, **config: Any) -> pd.DataFrame:
    # A Monte Carlo test's size does not depend on its draws, so few suffice.
    base_config = {
        "n": [20, 50, 200],
        "bands": {"band": {"method": "calibrated", "draws": 199}},
        "thresholds": {"counts": [1]},
    }
    with TemporaryDirectory() as directory:
        rates = qqcover.run(base_config | config, out=directory).rates
    return rates.assign(model=model)[["model", "scenario", "n", "rate", "mcse", "failures"]]


tables = [
    measure_type_i_error(
        name,
        reference=name,
        distributions={distribution["family"]: distribution},
        replicates=REPLICATES.get(distribution["family"], 8000),
    )
    for name, distribution in REFERENCES.items()
] + [
    measure_type_i_error(
        f"{model}, intercept {intercept}",
        design={"covariates": {"x": "normal"}},
        coefficients={"Intercept": intercept, "x": 0.4},
        distributions={model: distribution},
        models={"fit": model},
        replicates=REPLICATES.get(model, 3000),
    )
    for model, (distribution, intercepts) in RESPONSES.items()
    for intercept in intercepts
]
table = pd.concat(tables).round(4)
table.to_csv(Path(__file__).parents[1] / "results" / "calibrated_size.csv", index=False)
print(table.pivot_table("rate", ["model", "scenario"], "n", sort=False).round(3).to_string())
