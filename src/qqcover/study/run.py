"""`qqcover.run`: validate a config, compute its results, and save them."""

import logging
from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

# These load the numerical libraries, which an invalid config should not have to wait for.
lazy from joblib import cpu_count

from qqcover.errors import InputError
from qqcover.files import validate_outputs_are_not_inputs
from qqcover.study.config.document import read_document
from qqcover.study.config.inputs import Inputs
from qqcover.study.config.parameter import ParameterPlanner, has_solve
from qqcover.study.config.plan import Plan, make_plan
lazy from qqcover.report.progress import show_progress
lazy from qqcover.study.execute.checkpoint import Checkpoint, open_checkpoint
lazy from qqcover.study.execute.cluster import open_cluster_executor
lazy from qqcover.study.execute.executor import (
    TaskExecutor,
    open_local_executor,
    requires_processes,
)
lazy from qqcover.study.execute.preflight import Dependencies, run_preflight
lazy from qqcover.study.execute.runner import StudyRunner
lazy from qqcover.study.results import store
lazy from qqcover.study.results.provenance import create_provenance, create_work_table
lazy from qqcover.study.results.replicates import write_replicates
lazy from qqcover.study.results.study import REPORT_FILE, Study
lazy from qqcover.study.results.tables import make_tables
lazy from qqcover.study.solve import StudySolver

MAX_JOBS = 1024


def run(
    config: str | Path | Mapping[str, Any],
    *,
    out: str | Path | None = None,
    jobs: int | None = None,
    replicates: float | None = None,
    seed: int | None = None,
    scheduler: str | None = None,
    report: bool = False,
) -> Study:
    """Run a simulation study, and save its tables.

    Work that an earlier run left in `out` is reused, so the same call resumes a study or extends
    it. Earlier results that this run does not contain move to a subdirectory.

    Parameters
    ----------
    config : str, Path or dict
        A YAML file, or a dict with the same keys. Where a file names a function, a distribution
        or a table, a dict may hold the object itself: a function, a SciPy distribution or a
        DataFrame. The run works on a copy of it.
    out : str or Path, optional
        The directory for the results. By default it is results/NAME, from the config's name.
    jobs : int, optional
        The number of workers; by default, one for each core. It does not affect the results.
    replicates : int, optional
        The number of datasets in each cell, which overrides the config's.
    seed : int, optional
        The random seed, which overrides the config's.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then do the work.
    report : bool, default False
        Whether to write report.html too.

    Returns
    -------
    Study
        The saved tables, as DataFrames.

    Raises
    ------
    InputError
        If the config cannot be used.
    RunError
        If something else stopped the run. The work so far is saved.

    Examples
    --------
    The usual 95% band rejects about three normal samples of 20 in ten:

    >>> import qqcover, scipy.stats, tempfile
    >>> config = {
    ...     "n": 20,
    ...     "distributions": {
    ...         "normal": scipy.stats.norm(10, 2),
    ...         "cubed": lambda rng, size: rng.normal(size=size) ** 3,
    ...     },
    ...     "bands": {"usual": "se"},
    ... }
    >>> study = qqcover.run(config, out=tempfile.mkdtemp(), replicates=10_000)
    >>> study.rates.query("p == 1")[["distribution", "kind", "rate"]].round(1).values.tolist()
    [['normal', 'false_positive', 0.3], ['cubed', 'true_positive', 1.0]]
    """
    validate_jobs(jobs)
    plan, inputs, planner = _read_config(config, replicates, seed)
    directory = get_output_directory(plan, out)
    store.validate_output_directory(directory)
    with _open_executor(plan, jobs, scheduler) as executor:
        # A local preflight runs in this thread, so that Ctrl-C can interrupt compilation.
        preflight_executor = executor if scheduler else TaskExecutor()
        dependencies = run_preflight(plan, preflight_executor, inputs.reads)
        solver = StudySolver(planner, preflight_executor) if planner else None
        validate_outputs_are_not_inputs(
            [directory / name for name in store.RESULT_FILES],
            [*inputs.paths, *map(Path, dependencies.file_digests)],
        )
        with (
            store.lock_output_directory(directory),
            open_checkpoint(directory / store.CHECKPOINT_FILE) as checkpoint,
        ):
            plan, accumulators, tables = _compute_results(
                plan, solver, executor, checkpoint, dependencies
            )
            checkpoint.flush()
            report = report or (directory / REPORT_FILE).exists()  # an existing report is updated
            writer = partial(write_replicates, plan, accumulators, checkpoint, dependencies)
            study = store.save_results(
                directory,
                tables,
                create_work_table(accumulators, dependencies),
                inputs.texts,
                create_provenance(plan, inputs, dependencies, directory),
                writer if "replicates" in plan.config.keep else None,
            )
            if report:
                study.report()
    report_clause = f", and the report as {directory / REPORT_FILE}" if report else ""
    logging.getLogger("qqcover").info(f"Saved the results in {directory}{report_clause}.")
    return study


def compute_tables(config: Mapping[str, Any]) -> dict[str, Any]:
    """Run `config` in this thread, and return its tables by name without saving anything.

    Its functions are trusted and nothing is resumed, so there is no preflight.
    """
    plan, inputs, planner = _read_config(config, None, None)
    with (
        open_local_executor(1, use_processes=False) as executor,
        TemporaryDirectory() as directory,
        open_checkpoint(Path(directory, store.CHECKPOINT_FILE)) as checkpoint,
    ):
        solver = StudySolver(planner, None) if planner else None
        return _compute_results(plan, solver, executor, checkpoint, Dependencies(inputs.reads))[2]


def _compute_results(
    plan: Plan,
    solver: StudySolver | None,
    executor: TaskExecutor,
    checkpoint: Checkpoint,
    dependencies: Dependencies,
) -> tuple[Plan, Any, dict[str, Any]]:
    """Return `plan` with the cells that `solver` adds, its accumulators, and its tables."""
    with show_progress(plan.config.name) as on_progress:
        plan = solver.constant_plan if solver else plan
        runner = StudyRunner(plan, executor, checkpoint, dependencies, on_progress)
        solved_tables = {}
        if solver:
            plan, solved_tables["solutions"] = solver.run(runner)
        accumulators = runner.run()
    return plan, accumulators, make_tables(plan, accumulators) | solved_tables


def _open_executor(
    plan: Plan, jobs: int | None, scheduler: str | None
) -> AbstractContextManager[TaskExecutor]:
    if scheduler:
        return open_cluster_executor(scheduler)
    return open_local_executor(int(jobs or cpu_count()), requires_processes(plan))


def validate_jobs(jobs: int | None) -> None:
    """Raise InputError unless `jobs` is None or an integer from 1 to MAX_JOBS."""
    if jobs is not None and (isinstance(jobs, bool) or jobs not in range(1, MAX_JOBS + 1)):
        raise InputError(f"jobs must be an integer from 1 to {MAX_JOBS}, not {jobs!r}.")


def read_plan(
    config: str | Path | Mapping[str, Any], replicates: float | None, seed: int | None
) -> tuple[Plan, Inputs]:
    """Return the plan and inputs of `config`. `replicates` and `seed` override it unless None.

    The plan of a config with `solve` has the cells at its bounds.
    """
    plan, inputs, _ = _read_config(config, replicates, seed)
    return plan, inputs


def _read_config(
    config: str | Path | Mapping[str, Any], replicates: float | None, seed: int | None
) -> tuple[Plan, Inputs, ParameterPlanner | None]:
    document = read_document(config)
    overrides = read_document({"replicates": replicates, "seed": seed}).data
    inputs = Inputs(None, objects=document.objects)
    if document.path:
        inputs = Inputs(document.path.parent, paths=[document.path])
    planner = ParameterPlanner(document, inputs, **overrides) if has_solve(document) else None
    plan = planner.bounds_plan if planner else make_plan(document, inputs, **overrides)
    for key in "design", "coefficients":
        if getattr(plan.config, key) and not plan.config.has_built_in_data:
            with document.annotate_errors(key):
                raise InputError(f"a `generator` creates all its data, so it takes no {key}.")
    return plan, inputs, planner


def get_output_directory(plan: Plan, out: str | Path | None) -> Path:
    """Return `out`, or results/NAME for the config's name if `out` is None."""
    return Path("results", plan.config.name) if out is None else Path(out).expanduser()
