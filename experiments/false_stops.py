"""Measure the false positive rate and the power of the detection of summary rows.

Run as: python experiments/false_stops.py [tables of each kind]
"""

import sys
from collections.abc import Callable

import numpy as np

from qqcover.io.grid import Floats
from qqcover.io.summaries import SummaryEvidence, find_computed_rows, find_summaries

rng = np.random.default_rng(1)
Shape = tuple[int, int]
GENERATORS: dict[str, Callable[[Shape], Floats]] = {
    "small counts": lambda shape: rng.poisson(rng.choice([0.5, 1, 3, 8]), shape) * 1.0,
    "overdispersed counts": lambda shape: rng.negative_binomial(0.8, 0.03, shape) * 1.0,
    "scores in half points": lambda shape: rng.integers(2, 11, shape) / 2,
    "percentages of 7": lambda shape: rng.binomial(7, 0.4, shape) / 0.07,
    "integers": lambda shape: rng.normal(170, 10, shape).round(),
    "one decimal": lambda shape: rng.normal(25, 2, shape).round(1),
    "two decimals": lambda shape: rng.normal(1, 0.15, shape).round(2),
    "skewed": lambda shape: rng.lognormal(2, 1, shape).round(1),
    "one quantity in several units": lambda shape: (
        rng.normal(70, 8, (shape[0], 1)).round() * rng.uniform(0.3, 3, shape[1])
    ).round(2),
    "sorted": lambda shape: np.sort(rng.lognormal(2, 0.7, shape).round(1), axis=0),
    "three significant digits": lambda shape: np.char.mod(
        "%.3g", rng.lognormal(0, 2, shape)
    ).astype(float),
    "fractions of varying totals": lambda shape: (
        rng.integers(0, 9, shape) / rng.integers(8, 25, shape)
    ),
    "all digits": lambda shape: rng.normal(0, 1, shape),
    "relative to the first row": lambda shape: (x := rng.normal(9, 1, shape)) / x[0],
}


def is_rejected(table: Floats) -> bool:
    """Return whether any column of `table` is found to hold a summary."""
    for j, values in enumerate(table.T):
        evidence = SummaryEvidence(values, np.delete(table.T, j, axis=0).copy)
        if find_summaries(evidence) or find_computed_rows(evidence):
            return True
    return False


def main(table_count: int) -> None:
    print(f"{'':30} false positives   detected: mean  mean and SEM  total")
    for name, generate in GENERATORS.items():
        row_counts = rng.choice([4, 5, 6, 8, 12, 20, 50, 500], table_count)
        column_counts = rng.integers(1, 5, table_count)
        tables = [generate(shape) for shape in zip(row_counts, column_counts, strict=True)]
        detections = []
        for table in tables[:100]:
            mean = table.mean(0)
            sem = table.std(0, ddof=1) / len(table) ** 0.5
            footers = [mean], [mean, sem], [table.sum(0)]
            detections.append([is_rejected(np.vstack([table, np.round(f, 4)])) for f in footers])
        rates = "".join(f"{rate:12.0%}" for rate in np.mean(detections, axis=0))
        print(f"{name:30} {sum(map(is_rejected, tables)):8} of {table_count:<8}{rates}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
