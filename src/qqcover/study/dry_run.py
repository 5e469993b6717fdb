"""`--dry-run`: the cells of a study, and an estimate of its run time."""

from collections import defaultdict
from dataclasses import replace
from functools import cache
from math import ceil
from pathlib import Path
from typing import Any

from joblib import cpu_count

from qqcover.report.serialization import format_table
from qqcover.study.config.document import locate_errors
from qqcover.study.config.inputs import Inputs
from qqcover.study.config.plan import Cell, Measure, Plan
from qqcover.study.config.specs import ChoiceSpec, MethodSpec, PerGroupSpec, RejectionSpec
from qqcover.study.execute.checkpoint import open_checkpoint
from qqcover.study.execute.executor import open_local_executor
from qqcover.study.execute.preflight import Dependencies, run_preflight
from qqcover.study.execute.tasks import Job, Task, run_task
from qqcover.study.generate.blocks import get_fold_count
from qqcover.study.measures.recorders import get_recorder
from qqcover.study.results.store import CHECKPOINT_FILE, validate_output_directory
from qqcover.study.run import get_output_directory

TIMED_CELLS_PER_N = 3
MIN_TIMING_SECONDS = 0.05
UNCACHED_DATASET_INDEX = 1 << 32  # no band has been simulated for datasets from this index on
# A measure is timed with at most this many simulated values or resamples, and then extrapolated.
MAX_TIMED_VALUES = 1_000_000
MAX_TIMED_RESAMPLES = 2000


def format_dry_run(plan: Plan, inputs: Inputs, out: str | Path | None, jobs: int | None) -> str:
    """Return a table of the cells of `plan`, and the estimated run time with `jobs` workers.

    Work that is stored in `out` is excluded from the estimate. No result is written.
    """
    jobs = jobs or cpu_count()
    directory = get_output_directory(plan, out)
    validate_output_directory(directory)
    target_count = plan.replicates
    if target_mcse := plan.config.target_mcse:  # for a rate of 1/2, doubled for band noise
        target_count = min(target_count, ceil(0.5 / target_mcse**2))
    reduce_measure = cache(_reduce_measure)
    reduced_cells = {
        cell: replace(cell, measures=tuple(reduce_measure(m)[0] for m in cell.measures))
        for cell in plan.cells
    }
    cells_by_n: dict[int, list[Cell]] = defaultdict(list)
    for cell in plan.cells:
        cells_by_n[cell.n].append(cell)
    seconds = 0.0
    with open_local_executor(1, use_processes=False) as executor:
        reduced_plan = replace(plan, cells=list(reduced_cells.values()))
        dependencies = run_preflight(reduced_plan, executor, inputs.reads)
        stored_counts = _count_stored_replicates(
            reduced_cells, dependencies, directory / CHECKPOINT_FILE, target_count
        )
        for cells in cells_by_n.values():
            remaining_count = sum(target_count - stored_counts[cell] for cell in cells)
            for measure in cells[0].measures:
                reduced_measure, factor = reduce_measure(measure)
                recorder = get_recorder(measure.spec)
                epoch_length = getattr(recorder, "epoch_length", None) or target_count
                epoch_count = ceil(remaining_count / len(cells) / epoch_length)
                seconds += _time_shared_bands(cells[0], reduced_measure) * factor * epoch_count
            timed_cells = cells[:: ceil(len(cells) / TIMED_CELLS_PER_N)]
            for cell in timed_cells:
                dataset_seconds = _time_dataset(cell, reduced_cells[cell].measures)
                for measure, factor in map(reduce_measure, cell.measures):
                    if factor > 1 and (measure.is_slow or isinstance(measure.spec, MethodSpec)):
                        dataset_seconds += (factor - 1) * _time_dataset(cell, (measure,))
                seconds += remaining_count * dataset_seconds / len(timed_cells)
    headers = ["distribution", "n", "replicates at most" if target_mcse else "replicates", "stored"]
    rows = [
        [c.scenario, f"{c.n}", f"{target_count:,}", f"{stored_counts[c]:,}"] for c in plan.cells
    ]
    labels = ", ".join(dict.fromkeys(measure.label for measure in plan.cells[0].measures))
    cell_count = "1 cell" if len(plan.cells) == 1 else f"{len(plan.cells):,} cells"
    job_count = "1 job" if jobs == 1 else f"{jobs} jobs"
    duration = _format_duration(seconds / min(jobs, cpu_count()))
    return (
        f"{format_table(headers, rows)}\n\n{cell_count}; in each: {labels!r}.\n"
        f"Estimated time with {job_count}: {duration}. Nothing was written."
    )


def _reduce_measure(measure: Measure) -> tuple[Measure, float]:
    """Return `measure` with fewer draws for timing, and the factor by which they were reduced."""
    factors = [1.0]
    with locate_errors(measure.location):
        return replace(measure, spec=_reduce_draws(measure.spec, factors)), max(factors)


def _reduce_draws(spec: Any, factors: list[float]) -> Any:
    """Return `spec` with its draws capped, and append each reduction factor to `factors`."""
    match spec:
        case ChoiceSpec(by=by, passed=passed, failed=failed):
            by, passed, failed = (_reduce_draws(part, factors) for part in (by, passed, failed))
            return replace(spec, by=by, passed=passed, failed=failed)
        case PerGroupSpec(groups=groups):
            return replace(spec, groups=tuple(_reduce_draws(group, factors) for group in groups))
        case MethodSpec(arguments=(("draws", draws),)) if draws > MAX_TIMED_RESAMPLES:
            factors.append(draws / MAX_TIMED_RESAMPLES)
            return replace(spec, arguments=(("draws", MAX_TIMED_RESAMPLES),))
        case RejectionSpec(options=options, n=n) if spec.is_simulated:
            draws = get_recorder(spec).draws
            max_draws = max(MAX_TIMED_VALUES // n, ceil(2 / (1 - options.level)))
            if draws > max_draws:
                factors.append(draws / max_draws)
                return replace(spec, options=replace(options, draws=max_draws))
    return spec


def _count_stored_replicates(
    reduced_cells: dict[Cell, Cell], dependencies: Dependencies, path: Path, max_count: int
) -> dict[Cell, int]:
    """Return each cell's replicates, up to `max_count`, in the checkpoint at `path`."""
    if not path.exists():
        return defaultdict(int)
    with open_checkpoint(path) as checkpoint:

        def count_replicates(cell: Cell, measure: Measure) -> int:
            key = dependencies.get_key(reduced_cells[cell], measure)
            accumulator, _ = checkpoint.load_latest(
                key, max_count, dependencies.are_files_unchanged
            )
            return accumulator.replicates

        return {c: min(count_replicates(c, m) for m in c.measures) for c in reduced_cells}


def _time_task(cell: Cell, measures: tuple[Measure, ...], start: int, dataset_count: int) -> float:
    return run_task(Task((Job(cell, measures),), start, start + dataset_count)).seconds


def _time_dataset(cell: Cell, measures: tuple[Measure, ...]) -> float:
    """Return the seconds that `measures` take per dataset of `cell`, without shared bands."""
    size = 1 if any(measure.is_slow for measure in measures) else cell.block_size
    start = UNCACHED_DATASET_INDEX
    _time_task(cell, measures, start, size)  # simulates the bands that folds share
    while True:
        start += size  # a block caches the results of the datasets that it has just tested
        seconds = _time_task(cell, measures, start, size)
        if size == cell.block_size:  # a full block may have simulated bands too
            return min(seconds, _time_task(cell, measures, start + size, size)) / size
        if seconds > MIN_TIMING_SECONDS:
            return seconds / size
        size = min(4 * size, cell.block_size)


def _time_shared_bands(cell: Cell, measure: Measure) -> float:
    """Return the seconds that `measure` takes to simulate one epoch's bands for `cell`."""
    if measure.is_slow:
        return 0.0
    cold_seconds = _time_task(cell, (measure,), UNCACHED_DATASET_INDEX, get_fold_count(cell.n))
    warm_seconds = _time_task(cell, (measure,), UNCACHED_DATASET_INDEX, get_fold_count(cell.n))
    return max(cold_seconds - warm_seconds, 0)


def _format_duration(seconds: float) -> str:
    for unit, unit_seconds in ("days", 86400), ("hours", 3600), ("minutes", 60):
        if seconds > 2 * unit_seconds:
            return f"{seconds / unit_seconds:.1f} {unit}"
    return f"{seconds:.1f} seconds"
