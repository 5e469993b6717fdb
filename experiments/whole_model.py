"""Measure what the whole-model studies in configs/ do not, and write results/whole_model.csv.

These are the type I error rate for least squares, with a standard error of 0.0015; how often the
true cause ranks first; and how often one gross outlier is the only point outside.
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import qqcover

ROOT = Path(__file__).parents[1]
CHECK = {"check": {"method": "check", "draws": 199}}
CAUSES = {
    ("whole_poisson", "overdispersed"): "dispersion",
    ("whole_poisson", "extra_zeros"): "zeros",
    ("whole_poisson", "bend"): "trend",
    ("whole_linear", "unequal_spread"): "spread",
    ("whole_linear", "bend"): "trend",
    ("whole_linear", "skew"): "shape",
    ("whole_logistic", "bend"): "trend",
}
type ResultRow = tuple[str, str, int, float, float]


def measure_rates(
    measure: str, case: str, distributions: dict[str, Any], **config: Any
) -> Iterator[ResultRow]:
    with TemporaryDirectory() as directory:
        study = qqcover.run(
            {"distributions": distributions, "bands": CHECK} | config, out=directory
        )
    for row in study.rates.query("p == 1").itertuples():
        yield measure, case.format(row.scenario), row.n, row.rate, row.mcse


def create_rate_row(measure: str, case: str, n: int, outcomes: list[bool]) -> ResultRow:
    rate = float(np.mean(outcomes))
    return measure, case, n, rate, np.sqrt(rate * (1 - rate) / len(outcomes))


def measure_type_i_errors() -> Iterator[ResultRow]:
    for n, predictors in (20, 1), (30, 20):
        design = {"covariates": {f"x{j}": "normal" for j in range(predictors)}}
        noun = "predictor" if predictors == 1 else "predictors"
        case = f"least squares, {predictors} {noun}"
        config = {"design": design, "coefficients": {"x0": 0.5}, "replicates": 20_000}
        yield from measure_rates("size", case, {"normal": "normal"}, n=n, **config)


def measure_cause_ranking() -> Iterator[ResultRow]:
    for (name, scenario), cause in CAUSES.items():
        study = qqcover.run(ROOT / "configs" / f"{name}.yaml", out=ROOT / "results" / name)
        (model,) = study.config["models"].values()
        datasets = (qqcover.replay(study, scenario, 200, i).data for i in range(200))
        results = (qqcover.check(d, "y ~ x", family=model["family"], draws=400) for d in datasets)
        outcomes = [r.aspects["aspect"][0] == cause for r in results if not r.consistent]
        yield create_rate_row("true cause first", f"{model['family']}, {scenario}", 200, outcomes)


def measure_outlier_isolation() -> Iterator[ResultRow]:
    rng = np.random.default_rng(1)
    results = (qqcover.check([*rng.normal(10, 1, 39), 25]) for _ in range(1000))
    yield create_rate_row(
        "outlier alone outside", "normal", 40, [r.outside_rows == [39] for r in results]
    )


if __name__ == "__main__":
    rows = [*measure_type_i_errors(), *measure_cause_ranking(), *measure_outlier_isolation()]
    table = pd.DataFrame(rows, columns=["what", "case", "n", "rate", "mcse"]).round(4)
    table.to_csv(ROOT / "results" / "whole_model.csv", index=False)
    print(table.to_string(index=False))
