"""Measurement of time and memory, and the table rows that report it."""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import redirect_stderr
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import qqcover

ROOT = Path(__file__).parents[2]
COVERAGE = ROOT / "configs" / "coverage.yaml"
QQCOVER = [sys.executable, "-m", "qqcover"]


@dataclass(frozen=True)
class BenchmarkRow:
    """One row of the table: qqcover's `value` and any `peer`'s, both in `unit`."""

    case: str
    value: float
    peer: str = ""
    peer_value: float | None = None
    unit: str = "s"

    def __str__(self) -> str:
        if self.peer_value is None:
            return f"| {self.case} | {self._format_value(self.value)} | | | |"
        ratio = self.peer_value / self.value
        cells = (
            self.case,
            self._format_value(self.value),
            self.peer,
            self._format_value(self.peer_value),
        )
        decimal_count = 2 if ratio < 3 else 1 if ratio < 30 else 0
        return f"| {' | '.join(cells)} | {ratio:,.{decimal_count}f} |"

    def _format_value(self, value: float) -> str:
        if self.unit != "s":
            return f"{value:,.0f} {self.unit}"
        scales = (1, "s"), (1e3, "ms"), (1e6, "µs"), (1e9, "ns")
        factor, unit = next((pair for pair in scales if value * pair[0] >= 0.9995), scales[-1])
        return f"{value * factor:.3g} {unit}"


def measure_best_time(function: Callable[[], Any], repeats: int = 3) -> float:
    """Return the minimum wall time of `repeats` calls of `function`, in seconds."""
    times = []
    for _ in range(repeats):
        with redirect_stderr(StringIO()):
            start = perf_counter()
            function()
            times.append(perf_counter() - start)
    return min(times)


def measure_marginal_time(function: Callable[[int], Any], replicates: int) -> float:
    """Return the seconds per added replicate, between `replicates` and three times as many."""
    long_time = measure_best_time(lambda: function(3 * replicates))
    short_time = measure_best_time(lambda: function(replicates))
    return (long_time - short_time) / (2 * replicates)


def run_study(config: Any, replicates: int, jobs: int = 1) -> None:
    """Run `config` with a new seed, so that no band is cached from an earlier run."""
    with TemporaryDirectory() as out:
        qqcover.run(
            config, out=out, jobs=jobs, replicates=replicates, seed=int.from_bytes(os.urandom(4))
        )


def run_command(*arguments: Any, **options: Any) -> str:
    """Run the command `arguments`, and return its standard output."""
    return subprocess.run(
        list(map(str, arguments)), check=True, capture_output=True, text=True, **options
    ).stdout


def measure_peak_megabytes(*arguments: Any) -> float:
    # A child's peak starts at its parent's size, so the command runs under a small wrapper.
    """Return the peak resident memory of the command `arguments`."""
    wrapper_script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    peak = int(run_command(sys.executable, "-c", wrapper_script, *arguments).split()[-1])
    return peak / (2**20 if sys.platform == "darwin" else 2**10)
