"""Measure the type I error and power of `check` on rounded values; write results/rounding.csv.

Usage: python experiments/rounding.py [--replicates COUNT] [--match REGEX]

With `--match`, only the cases whose "name n" matches are run, and no file is written.
"""

import argparse
import re
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import qqcover

OUTPUT_PATH = Path(__file__).parents[1] / "results" / "rounding.csv"
DRAWS = 99  # A Monte Carlo test has the same size with any number of draws.
type Generator = Callable[[np.random.Generator, int], dict[str, Any]]
type Case = tuple[str, str, int, Generator]


def round_to_digits(y: np.ndarray, digit_count: int) -> np.ndarray:
    """Round `y` to `digit_count` significant digits."""
    unit = 10 ** (np.floor(np.log10(np.abs(y))) + 1 - digit_count)
    return (y / unit).round() * unit


# Each recording maps standard normal values to recorded values.
RECORDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "step of one sd": np.round,
    "step of a quarter sd": lambda z: (4 * z).round(),
    "inches, then centimetres": lambda z: (2.54 * (67 + 3 * z).round()).round(),
    "pounds, then 0.1 kg": lambda z: (0.45359237 * (160 + 25 * z).round()).round(1),
    "mean of three scores, to 0.1": lambda z: ((12 + 3 * z).round() / 3).round(1),
    "2 significant digits": lambda z: round_to_digits(10 + 1.5 * z, 2),
    "3 significant digits": lambda z: round_to_digits(100 + 3 * z, 3),
    "log of integers": lambda z: np.log(np.exp(3 + 0.4 * z).round()),
}
# Each alternative has an sd of 1.
ALTERNATIVES: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "gamma": lambda rng, n: rng.gamma(6, 6**-0.5, n),
    "t": lambda rng, n: rng.standard_t(5, n) * 0.6**0.5,
    "uniform": lambda rng, n: rng.uniform(0, 12**0.5, n),
}


def generate_recorded(
    rng: np.random.Generator, n: int, recording: str, design: str
) -> dict[str, Any]:
    """Return the arguments of `check` for a correct model of `design` under `recording`."""
    record = RECORDINGS[recording]
    x = rng.normal(size=n)
    group = np.arange(n) % (n // 6)
    z = rng.normal(size=n)
    offset = rng.uniform(-0.5, 0.5)
    if design == "sample":
        return {"data": record(offset + z)}
    weights = np.where(np.arange(n) % 2, 100.0, 1.0)
    latent, formula = {
        "groups": (z + 0.7 * (group % 3 == 1), "y ~ C(level)"),
        "regression": (z + 0.5 * x, "y ~ x"),
        "steep regression": (z + 50 * x, "y ~ x"),
        "weights": (x + z / np.sqrt(weights), "y ~ x"),
        "mixed": (z + 0.5 * x + rng.normal(size=n)[group], "y ~ x + (1 | group)"),
    }[design]
    data = {"y": record(offset + latent), "x": x, "level": group % 3, "group": group, "w": weights}
    return {"data": data, "formula": formula, "weights": "w" if design == "weights" else None}


def generate_alternative(
    rng: np.random.Generator, n: int, name: str, step: float
) -> dict[str, Any]:
    """Return the arguments of `check` for a sample of ALTERNATIVES[name], exact if `step` is 0."""
    y = ALTERNATIVES[name](rng, n)
    return {"data": (y / step).round() * step if step else y}


def generate_ratings(rng: np.random.Generator, n: int, formula: str) -> dict[str, Any]:
    """Return the arguments of `check` for 7-point ratings of which about 40% are 7."""
    x = rng.normal(size=n)
    subject = np.arange(n) // 10
    latent = 6.1 + 0.3 * x + 0.8 * rng.normal(size=n)[subject] + 1.2 * rng.normal(size=n)
    data = {"y": latent.round().clip(1, 7), "x": x, "subject": subject}
    return {"data": data, "formula": formula}


def list_cases() -> Iterator[Case]:
    """Yield the measure, name, sample size and generator of each case."""
    for recording in RECORDINGS:
        is_coarse = recording == "step of one sd"
        others = ("groups", "steep regression", "weights", "mixed") if is_coarse else ()
        for design in ("sample", "regression", *others):
            generate = partial(generate_recorded, recording=recording, design=design)
            for n in (24, 300, 5000) if is_coarse else (300, 5000):
                yield "size", f"{recording}; {design}", n, generate
    for name in ALTERNATIVES:
        for step in 0, 0.25:
            generate = partial(generate_alternative, name=name, step=step)
            yield "power", f"{name}; step of {step} sd", 60, generate
    for formula in "y ~ x", "y ~ x + (1 | subject)":
        yield "pile named", f"ratings; {formula}", 200, partial(generate_ratings, formula=formula)


def measure_case(case: Case, replicate_count: int) -> tuple[str, str, int, float, float]:
    """Return the row of `case`: the fraction of its datasets that are rejected, and its MCSE."""
    measure, name, n, generate = case
    replicate_count //= 8 if n > 1000 or measure == "pile named" else 1
    # Exact and rounded alternatives share their datasets, so that their powers are paired.
    case_seed = 0 if measure == "power" else zlib.crc32(name.encode())
    hit_count = 0
    for seed in range(replicate_count):
        rng = np.random.default_rng([case_seed, n, seed])
        result = qqcover.check(**generate(rng, n), draws=DRAWS, seed=seed)
        is_named = measure != "pile named" or "a pile" in result.aspects["finding"][0]
        hit_count += is_named and not result.consistent
    rate = hit_count / replicate_count
    return measure, name, n, round(rate, 4), round((rate * (1 - rate) / replicate_count) ** 0.5, 4)


def main() -> None:
    """Run the cases that the command line selects."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=800, help="an eighth for slow cases")
    parser.add_argument("--match", default="")
    arguments = parser.parse_args()
    rows = []
    cases = [case for case in list_cases() if re.search(arguments.match, f"{case[1]} {case[2]}")]
    with ProcessPoolExecutor() as executor:
        for row in executor.map(partial(measure_case, replicate_count=arguments.replicates), cases):
            rows.append(row)
            print(*row, sep="\t", flush=True)
    if not arguments.match:
        table = pd.DataFrame(rows, columns=["measure", "case", "n", "rate", "mcse"])
        table.to_csv(OUTPUT_PATH, index=False)


if __name__ == "__main__":
    main()
