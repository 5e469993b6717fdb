"""Time every feature beside the fastest peer that runs here, and print a Markdown table.

    python experiments/benchmark.py [GROUP ...] [--baseline SCRIPT] [--rscript PATH]

A peer that is not installed is left out. SCRIPT is any program that runs the coverage study for
the number of replicates in its one argument.
"""

import argparse
import os
import shutil

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # every figure is for one core, unless it says otherwise

from benchmarks import (
    checks,
    generators,
    intake,
    intervals,
    methods,
    mixed,
    models,
    power,
    resources,
    studies,
)

GROUPS = {
    "coverage": studies.benchmark_coverage,
    "cores": studies.benchmark_cores,
    "serial": studies.benchmark_serial_fraction,
    "sizes": studies.benchmark_sizes,
    "families": studies.benchmark_families,
    "bands": studies.benchmark_bands,
    "methods": methods.benchmark_methods,
    "generators": generators.benchmark_generators,
    "checks": checks.benchmark_functions,
    "commands": checks.benchmark_commands,
    "models": models.benchmark_refits,
    "formulas": intake.benchmark_formulas,
    "own_models": intake.benchmark_user_models,
    "mixed": mixed.benchmark_simulations,
    "wild_bootstrap": intervals.benchmark_wild_bootstrap,
    "power": power.benchmark_power_curve,
    "mixed_public": mixed.benchmark_public_models,
    "mixed_sizes": mixed.benchmark_sizes,
    "resources": resources.benchmark_long_runs,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("groups", nargs="*", help=", ".join(GROUPS))
    parser.add_argument("--baseline")
    parser.add_argument("--rscript", default=shutil.which("Rscript"))
    options = parser.parse_args()
    print("| case | qqcover | peer | the peer's | peer / qqcover |\n|---|--:|---|--:|--:|")
    for group in options.groups or GROUPS:
        for row in GROUPS[group](options):
            print(row, flush=True)


if __name__ == "__main__":
    main()
