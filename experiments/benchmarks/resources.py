"""Benchmarks of memory, file sizes and checkpoint time, for long studies and for wide ones."""

import json
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any
from unittest.mock import patch

from benchmarks.timing import (
    COVERAGE,
    QQCOVER,
    BenchmarkRow,
    measure_best_time,
    measure_peak_megabytes,
    run_study,
)
from qqcover.study.execute.checkpoint import Checkpoint

WIDE_CONFIG = {
    "n": [10, 20],
    "distributions": {"t": {"family": "t", "df": [2 + i / 50 for i in range(1000)]}},
}


def benchmark_long_runs(options: Namespace) -> Iterator[BenchmarkRow]:
    with TemporaryDirectory() as name:
        wide_config_path = Path(name, "wide.yaml")
        wide_config_path.write_text(json.dumps(WIDE_CONFIG))
        cases = {
            "coverage, 1e6 replicates": (COVERAGE, 10**6),
            "coverage, 1e8 replicates": (COVERAGE, 10**8),
            "2,000 cells of 1,000 replicates": (wide_config_path, 1000),
        }
        for index, (case, (config, replicates)) in enumerate(cases.items()):
            output_directory = Path(name, str(index))
            arguments = "run", config, "--out", output_directory, "--replicates", replicates
            yield BenchmarkRow(
                f"{case}: memory, two workers",
                measure_peak_megabytes(*QQCOVER, *arguments, "--jobs", 2),
                unit="MB",
            )
            files = list(output_directory.iterdir())
            size = sum(file.stat().st_size for file in files) / 1000
            yield BenchmarkRow(f"{case}: size of its {len(files)} files", size, unit="kB")
            checkpoint_time, total_time = _measure_checkpoint_time(
                partial(run_study, config, replicates, 1)
            )
            yield BenchmarkRow(
                f"{case}: time in checkpoints, one worker",
                checkpoint_time,
                "the whole run",
                total_time,
            )


def _measure_checkpoint_time(function: Callable[[], None]) -> tuple[float, float]:
    """Return the seconds that `function` spends in checkpoints, and its total."""
    durations = []

    def add_timer(method: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*arguments: Any) -> Any:
            start = perf_counter()
            result = method(*arguments)
            durations.append(perf_counter() - start)
            return result

        return wrapper

    with ExitStack() as patches:
        for name in "__init__", "load_latest", "put", "flush":
            patches.enter_context(
                patch.object(Checkpoint, name, add_timer(getattr(Checkpoint, name)))
            )
        total_time = measure_best_time(function, 1)
    return sum(durations), total_time
