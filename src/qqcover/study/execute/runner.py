"""The scheduler that brings every cell to its replicate count, computing only what is missing."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import batched
from time import monotonic

from qqcover.study.config.plan import Cell, Measure, Plan
from qqcover.study.execute.checkpoint import FLUSH_INTERVAL_SECONDS, Checkpoint
from qqcover.study.execute.executor import TaskExecutor
from qqcover.study.execute.preflight import Dependencies
from qqcover.study.execute.replicates import MAX_ROWS_PER_TASK
from qqcover.study.execute.tasks import Job, Task, TaskResult
from qqcover.study.generate.blocks import FIRST_BLOCK_SIZE, floor_power_of_two
from qqcover.study.measures.accumulator import Accumulator
from qqcover.study.results.rates import Accumulators, compute_worst_mcse

logger = logging.getLogger("qqcover")

MAX_CELLS_PER_TASK = 16
MAX_REMAINING_TIME_FRACTION = 0.04  # for one task, so that the workers finish together
MIN_SECONDS_PER_MEASURE = 0.01  # in one task: 20 times the cost of merging its accumulator
MAX_TASK_SECONDS = 10.0  # which bounds the work that an interrupted run loses
WARMUP_SECONDS = 0.5  # until then tasks are too small to estimate the throughput


def iter_target_counts(plan: Plan) -> Iterator[int]:
    """Yield the replicate counts at which a cell of `plan` may stop, which no timing affects."""
    if plan.config.target_mcse:
        step = 0
        while (count := (3 if step % 2 else 2) * 512 << step // 2) < plan.replicates:
            yield count
            step += 1
    yield plan.replicates


class StudyRunner:
    """Split `plan` into tasks for `executor`, and merge their results into `checkpoint`.

    `on_progress` receives the computed and the planned number of values after each task.
    """

    def __init__(
        self,
        plan: Plan,
        executor: TaskExecutor,
        checkpoint: Checkpoint,
        dependencies: Dependencies,
        on_progress: Callable[[int, int], None],
    ) -> None:
        self.plan = plan
        self.executor = executor
        self.checkpoint = checkpoint
        self.dependencies = dependencies
        self.on_progress = on_progress
        self.accumulators: Accumulators = defaultdict(Accumulator)
        self.task_sizes: dict[int, int] = {}  # datasets per task, by n
        self.computed_value_count = 0
        self.planned_value_count = 0
        self.reused_value_count = 0
        self.computed_measures: set[tuple[Cell, Measure]] = set()
        self.keep_replicates = "replicates" in plan.config.keep
        self.kept_counts: dict[str, int] = {}  # datasets with stored per-dataset results, by key
        self.start_time = monotonic()

    def run(self) -> Accumulators:
        """Return the final accumulator of every cell and measure."""
        cells = self.plan.cells
        target_mcse = self.plan.config.target_mcse
        for target_count in iter_target_counts(self.plan):
            self.advance_cells(cells, target_count)
            if target_mcse:
                cells = [
                    cell
                    for cell in cells
                    if compute_worst_mcse(self.plan, cell, self.accumulators) > target_mcse
                ]
        if target_mcse and cells:
            logger.warning(
                f"{len(cells)} of {len(self.plan.cells)} cells reached the cap of "
                f"{self.plan.replicates:,} replicates before an mcse of {target_mcse:g}."
            )
        self.log_reuse()
        return self.accumulators

    def advance_cells(self, cells: list[Cell], target_count: int) -> None:
        """Bring every measure of `cells` to `target_count` replicates."""
        # Sweeping one measure's option gives the other measures equal keys; each key runs once.
        pairs_by_key: dict[str, list[tuple[Cell, Measure]]] = defaultdict(list)
        for cell in cells:
            for measure in cell.measures:
                pairs_by_key[self.dependencies.get_key(cell, measure)].append((cell, measure))
        missing: dict[tuple[int, int, int], dict[Cell, list[Measure]]] = defaultdict(dict)
        for key, ((cell, measure), *_) in pairs_by_key.items():
            start = self._restore_accumulator(key, cell, measure, target_count)
            if start < target_count:
                missing[cell.n, cell.block_size, start].setdefault(cell, []).append(measure)
                self.computed_measures.add((cell, measure))
                self.planned_value_count += (target_count - start) * cell.n

        def iter_tasks() -> Iterator[Task]:
            for (*_, start), measures_by_cell in missing.items():
                jobs = [Job(cell, tuple(measures)) for cell, measures in measures_by_cell.items()]
                for batch in batched(jobs, MAX_CELLS_PER_TASK, strict=False):
                    yield from self._split_into_tasks(batch, start, target_count)

        for task, result in self.executor.run_tasks(iter_tasks()):
            self._merge_result(task, result, target_count)
            self._update_task_size(task, result)
            self.checkpoint.flush_if_due()
            self.on_progress(self.computed_value_count, self.planned_value_count)
        for computed_pair, *duplicates in pairs_by_key.values():
            self.accumulators.update(dict.fromkeys(duplicates, self.accumulators[computed_pair]))

    def _restore_accumulator(self, key: str, cell: Cell, measure: Measure, max_count: int) -> int:
        """Load at most `max_count` replicates of `key` from the checkpoint; return the count."""
        is_current = self.dependencies.are_files_unchanged
        if self.keep_replicates:  # an accumulator is usable only with its per-dataset results
            if key not in self.kept_counts:
                self.kept_counts[key] = self.checkpoint.count_kept_replicates(key, is_current)
            max_count = min(max_count, self.kept_counts[key])
        stored, file_digests = self.checkpoint.load_latest(key, max_count, is_current)
        restored_count = stored.replicates - self.accumulators[cell, measure].replicates
        if restored_count > 0:
            self.accumulators[cell, measure] = stored
            self.dependencies.add_file_digests(file_digests)
            self.reused_value_count += restored_count * cell.n
        return self.accumulators[cell, measure].replicates

    def _merge_result(self, task: Task, result: TaskResult, target_count: int) -> None:
        self.dependencies.add_file_digests(result.file_digests)
        datasets = range(task.start, task.stop)
        for i, (cell, measures) in enumerate(task.jobs):
            for j, measure in enumerate(measures):
                total = self.accumulators[cell, measure] + result.accumulators[i][j]
                self.accumulators[cell, measure] = total
                has_user_code = bool(Job(cell, (measure,)).functions)
                file_digests = self.dependencies.file_digests if has_user_code else {}
                key = self.dependencies.get_key(cell, measure)
                self.checkpoint.put(key, total, task.stop == target_count, file_digests)
                if task.keep_replicates:
                    self.checkpoint.put_chunk(key, datasets, result.chunks[i][j], file_digests)
            self.computed_value_count += len(datasets) * cell.n * len(measures)

    def _update_task_size(self, task: Task, result: TaskResult) -> None:
        """Set the number of datasets in later tasks of the same n from the duration of `task`."""
        measure_count = sum(len(job.measures) for job in task.jobs)
        min_seconds = max(self.executor.min_task_seconds, MIN_SECONDS_PER_MEASURE * measure_count)
        target_seconds = min(min_seconds, MAX_TASK_SECONDS)
        if (elapsed_seconds := monotonic() - self.start_time) > WARMUP_SECONDS:
            remaining_ratio = self.planned_value_count / self.computed_value_count - 1
            allowed_seconds = MAX_REMAINING_TIME_FRACTION * elapsed_seconds * remaining_ratio
            target_seconds = max(target_seconds, min(allowed_seconds, FLUSH_INTERVAL_SECONDS))
        seconds = result.seconds
        if not self.executor.shares_memory:  # each task must amortize simulating its bands
            seconds -= result.band_seconds
            amortized_seconds = min(result.band_seconds, MAX_TASK_SECONDS - result.band_seconds)
            target_seconds = max(target_seconds, amortized_seconds)
        dataset_count = task.stop - task.start
        n = task.jobs[0].cell.n
        if dataset_count >= self.task_sizes.get(n, 0) or seconds > target_seconds:
            growth_factor = min(target_seconds / max(seconds, 1e-6), 8)
            self.task_sizes[n] = floor_power_of_two(dataset_count * growth_factor)

    def _split_into_tasks(self, jobs: tuple[Job, ...], start: int, stop: int) -> Iterator[Task]:
        """Yield tasks that cover datasets `start` to `stop - 1` of `jobs`, at the current size."""
        cell = jobs[0].cell
        measures = [measure for job in jobs for measure in job.measures]
        is_slow = any(measure.is_slow for measure in measures) or any(
            job.cell.source.is_slow for job in jobs
        )
        while start < stop:
            size = self.task_sizes.get(cell.n, 2)
            if self.keep_replicates:
                size = min(size, floor_power_of_two(MAX_ROWS_PER_TASK / len(measures)))
            # A block is generated in full, so only slow measures justify a smaller task.
            block_size = min(cell.block_size, max(floor_power_of_two(start), FIRST_BLOCK_SIZE))
            size = max(size, 1 if is_slow else block_size)
            task_stop = min(stop, start - start % size + size)
            yield Task(jobs, start, task_stop, keep_replicates=self.keep_replicates)
            start = task_stop

    def log_reuse(self) -> None:
        if not self.reused_value_count:
            return
        detail = "Nothing was left to compute."
        if self.computed_measures:
            cells = {cell for cell, _ in self.computed_measures}
            labels = ", ".join(sorted({repr(m.label) for _, m in self.computed_measures}))
            detail = f"The rest was for {labels} in {len(cells)} of {len(self.plan.cells)} cells."
        fraction = self.reused_value_count / (self.reused_value_count + self.computed_value_count)
        logger.warning(f"Reused {fraction:.1%} of the work. {detail}")
