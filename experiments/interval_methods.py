"""The coverage of every interval method, and the size of tests of a factor, on hard designs.

Each design has its own model, row count and dependence, so this calls the batched methods directly.
Usage: python experiments/interval_methods.py [dataset_count]
"""

import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from qqcover.dataset import Dataset, Design, GroupingFactor, RandomTerm
from qqcover.errors import InputError
from qqcover.inference.intervals.batch import BatchInference
from qqcover.models.glm.families.binomial import binomial
from qqcover.models.glm.families.poisson import poisson
from qqcover.models.least_squares import least_squares
from qqcover.models.mixed import add_random_effects
from qqcover.models.model import Model

METHODS = "usual", "hc3", "bell_mccaffrey", "wild_bootstrap", "satterthwaite", "recommended"
WILD_DRAWS = 399

# (name, model, dataset, true slope, coefficient count of the tested term)
type Case = tuple[str, Model, Dataset, float, int]


def create_dataset(columns: list[np.ndarray], y: np.ndarray, **fields: object) -> Dataset:
    """Return the regression of `y` on an intercept and `columns`, with the design's `fields`."""
    terms = np.stack(np.broadcast_arrays(1.0, *map(np.atleast_2d, columns)), axis=1)
    return Dataset(replace(Design.from_terms(terms), **fields), y.astype(float, order="C"))


def create_factor(sizes: list[int]) -> GroupingFactor:
    """Return a factor whose levels have `sizes` consecutive rows."""
    return GroupingFactor(np.arange(len(sizes)).repeat(sizes), tuple(map(str, range(len(sizes)))))


def create_dummies(codes: np.ndarray) -> list[np.ndarray]:
    """Return the indicator of each level of `codes` but the first."""
    return [codes == level for level in range(1, codes.max() + 1)]


def generate_independent_cases(rng: np.random.Generator, count: int) -> Iterator[Case]:
    """Yield `count` datasets of each design with independent rows."""
    z, e = rng.normal(size=(2, count, 60))
    skewed = rng.exponential(size=(count, 60)) - 1
    x = np.exp(z)
    rows = np.arange(60)
    for name, n, columns, y, q in (
        ("normal x, n = 30", 30, [z], e, 1),
        ("lognormal x, n = 50", 50, [x], e, 1),
        ("lognormal x, sd x, n = 50", 50, [x], x * e, 1),
        ("sd exp(x / 2), n = 50", 50, [z], np.exp(z / 2) * e, 1),
        ("3 treated of 30, twice the sd", 30, [rows < 3], (1 + (rows < 3)) * e, 1),
        ("10 of 60, twice the sd, exponential", 60, [rows < 10], (1 + (rows < 10)) * skewed, 1),
        ("factor: 10, 10, 10", 30, create_dummies(rows % 3), e, 2),
        ("factor: 3, 13, 14, twice the sd", 30, [rows < 3, rows > 15], (1 + (rows < 3)) * e, 2),
        (
            "factor: 10, 25, 25, exponential",
            60,
            [rows < 10, rows > 34],
            (1 + (rows < 10)) * skewed,
            2,
        ),
        ("factor beside lognormal x, sd x", 50, [*create_dummies(rows % 3), x], x * e, 2),
    ):
        dataset = create_dataset([column[..., :n] for column in columns], y[:, :n])
        yield name, least_squares, dataset, 0.0, q
    counts = rng.poisson(np.exp(1 + 0.5 * z[:, :50]) * rng.exponential(size=(count, 50)))
    yield "Poisson model, theta 1, n = 50", poisson, create_dataset([z[:, :50]], counts), 0.5, 1
    counts = rng.poisson(3 * rng.exponential(size=(count, 60)))
    dataset = create_dataset(create_dummies(rows % 3), counts)
    yield "factor: Poisson model, theta 1", poisson, dataset, 0.0, 2


def generate_clustered_cases(rng: np.random.Generator, count: int) -> Iterator[Case]:
    """Yield Cameron, Gelbach and Miller's design: x and y each have a cluster and a row part."""
    designs = {f"{size} clusters of 30": [30] * size for size in (5, 10, 20, 30)}
    for name, sizes in (designs | {"10 clusters of 5 to 50": [*range(5, 55, 5)]}).items():
        cluster = create_factor(sizes)
        x, y = rng.normal(size=(2, count, len(sizes)))[..., cluster.codes]
        x, y = (values + rng.normal(size=values.shape) for values in (x, y))
        yield name, least_squares, create_dataset([x], y, cluster=cluster), 0.0, 1
        if len(sizes) <= 10:
            dataset = create_dataset([x < -0.6, x > 0.6], y, cluster=cluster)
            yield f"factor: {name}", least_squares, dataset, 0.0, 2


def generate_correlated_cases(rng: np.random.Generator, count: int) -> Iterator[Case]:
    """Yield designs with serial and spatial correlation."""
    for rho, n in (0.6, 100), (0.8, 50):
        time = np.arange(n, dtype=float)
        root = np.linalg.cholesky(rho ** np.abs(time[:, None] - time))
        y = rng.normal(size=(count, n)) @ root.T
        name = f"AR(1) {rho}, n = {n}"
        yield f"trend, {name}", least_squares, create_dataset([time], y, time=time), 0.0, 1
        dataset = create_dataset(create_dummies(np.arange(n) * 3 // n), y, time=time)
        yield f"factor: periods, {name}", least_squares, dataset, 0.0, 2
    positions = rng.random((2, 200))
    distances = np.linalg.norm(positions[:, :, None] - positions[:, None], axis=0)
    for scale in 0.05, 0.15:
        x, y = rng.normal(size=(2, count, 200)) @ np.linalg.cholesky(np.exp(-distances / scale)).T
        dataset = create_dataset([x], y, coordinates=positions)
        yield f"unit square, range {scale}, n = 200", least_squares, dataset, 0.0, 1


def generate_mixed_cases(rng: np.random.Generator, count: int) -> Iterator[Case]:
    """Yield mixed models with groups of 8, a group sd of 0.5 and a between-group term."""
    for group_count, q in (6, 1), (10, 1), (9, 2):
        factor = create_factor([8] * group_count)
        term = RandomTerm("g", *factor, ("Intercept",), np.ones((1, 1, 8 * group_count)))
        eta = 0.5 * rng.normal(size=(count, group_count))[:, factor.codes]
        for family, model, y in (
            ("normal", least_squares, eta + rng.normal(size=eta.shape)),
            ("Poisson", poisson, rng.poisson(np.exp(1 + eta))),
            ("0/1", binomial, rng.logistic(size=eta.shape) < eta),
        ):
            dummies = create_dummies(factor.codes % (q + 1))
            name = f"{'factor: ' * (q > 1)}mixed {family}, {group_count} groups"
            dataset = create_dataset(dummies, y, random_terms=(term,))
            yield name, add_random_effects(model), dataset, 0.0, q


def measure_case(case: Case, rng: np.random.Generator) -> dict[str, object]:
    """Return each method's coverage of the slope, or its type I error rate for a factor.

    A dataset without an answer counts as covered and as not rejected.
    """
    name, model, dataset, slope, q = case
    fit = model.fit(dataset)
    row: dict[str, object] = {"design": name, "measure": "size" if q > 1 else "coverage"}
    widths = {}
    for method in METHODS:
        options = {"draws": WILD_DRAWS} if method == "wild_bootstrap" else {}
        if q > 1 and options:
            continue
        try:
            inference = BatchInference.from_fit(method, model, dataset, fit, rng, **options)
        except InputError:
            continue
        if q > 1:
            row[method] = np.mean(inference.test_terms([range(1, q + 1)]).p_value <= 0.05)
            continue
        intervals = inference.compute_intervals(0.95)
        low, high = intervals.low[:, 1], intervals.high[:, 1]
        row[method] = 1 - np.mean((low > slope) | (high < slope))
        widths[method] = high - low
    if widths:
        with np.errstate(invalid="ignore"):
            row["width_ratio"] = np.nanmedian(widths["recommended"] / widths["usual"])
    return row


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 4000
    rng = np.random.default_rng(1)
    generators = (
        generate_independent_cases,
        generate_clustered_cases,
        generate_correlated_cases,
        generate_mixed_cases,
    )
    rows = [measure_case(case, rng) for generate in generators for case in generate(rng, count)]
    table = pd.DataFrame(rows).sort_values("measure", kind="stable")
    print(table.to_string(index=False, float_format="{:.3f}".format, na_rep=""))


if __name__ == "__main__":
    main()
