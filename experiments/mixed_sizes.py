"""Measure the default check's type I error rate for mixed models with 10 subjects.

python experiments/mixed_sizes.py [REPLICATES]
"""

import sys
from tempfile import TemporaryDirectory
from typing import Any

import qqcover

REPLICATES = int(sys.argv[1]) if sys.argv[1:] else 2000


def print_type_i_error(case: str, n: int, **random: Any) -> None:
    random["subject"] = {"groups": 10} | random.get("subject", {})
    config = {
        "n": [n],
        "design": {"covariates": {"x": "normal"}, "random": random},
        "coefficients": {"Intercept": 1, "x": 0.5},
        "distributions": {"right": "normal"},
        "models": {"fit": {"family": "gaussian", "estimates": False}},
        "bands": {"check": {"method": "check", "draws": 199}},
        "thresholds": {"counts": [1]},
    }
    with TemporaryDirectory() as directory:
        rate = qqcover.run(config, out=directory, replicates=REPLICATES).rates.iloc[0]
    print(f"| {case} | {n} | {rate['rate']:.3f} | {rate['failures']} |", flush=True)


print("| model | rows | type I error | not checked |\n|---|--:|--:|--:|")
print_type_i_error("the largest group 5 times the smallest", 30, subject={"imbalance": 5})
print_type_i_error("random slopes", 30, subject={"slopes": ["x"]})
print_type_i_error("crossed with 5 items", 50, item={"groups": 5, "crossed": True})
print_type_i_error("2 casks in each subject", 60, cask={"groups": 20})
