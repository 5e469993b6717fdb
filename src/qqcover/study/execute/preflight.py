"""The preflight: a trial of a few datasets that validates a plan and derives its cache keys."""

from dataclasses import dataclass, field

from qqcover.errors import RunError
from qqcover.study.config.document import locate_errors
from qqcover.study.config.inputs import compute_text_digest
from qqcover.study.config.plan import Cell, Measure, Plan
from qqcover.study.execute.executor import TaskExecutor
from qqcover.study.execute.tasks import Job, Task, compute_source_hash
from qqcover.study.generate.sources import validate_source
from qqcover.study.measures.successes import require_some_success
from qqcover.study.user.file_tracking import FileDigests, compute_file_digest

PREFLIGHT_DATASET_COUNT = 4


@dataclass
class Dependencies:
    """The inputs that a study's results depend on, other than the config and the source code."""

    file_digests: FileDigests  # of the files that user functions have read in this run
    # Digests of what user functions returned in the preflight. They detect a change that is in no
    # file, such as one to an environment variable. The measure is None for a cell's generator.
    output_digests: dict[tuple[Cell, Measure | None], str] = field(default_factory=dict)
    _disk_digests: FileDigests = field(default_factory=dict)

    def get_key(self, cell: Cell, measure: Measure) -> str:
        """Return the checkpoint key. Equal keys give equal results if no data file has changed."""
        data_digest = self.output_digests.get((cell, None), "")
        result_digest = self.output_digests.get((cell, measure), "")
        spec_keys = cell.source.key + measure.spec.key
        return compute_source_hash() + spec_keys + data_digest + result_digest

    def add_file_digests(self, file_digests: FileDigests) -> None:
        """Merge `file_digests`, and raise RunError if a path already has a different digest."""
        for path, digest in file_digests.items():
            if self.file_digests.setdefault(path, digest) != digest:
                raise RunError(
                    f"{path}, which a function of yours reads, changed during the run or differs "
                    "between machines. Results from the two versions were not mixed; run it again."
                )

    def are_files_unchanged(self, file_digests: FileDigests) -> bool:
        """Return whether every file in `file_digests` still has that digest."""
        for path in file_digests.keys() - self.file_digests.keys() - self._disk_digests.keys():
            self._disk_digests[path] = compute_file_digest(path)
        return file_digests.items() <= (self._disk_digests | self.file_digests).items()


def run_preflight(plan: Plan, executor: TaskExecutor, file_digests: FileDigests) -> Dependencies:
    """Run each generator, measure and user function of `plan` once, so that errors surface early.

    `file_digests` holds the files that user code has already read while it was imported.
    """
    dependencies = Dependencies(file_digests)
    always_fails = {}
    for task, result in executor.run_tasks(_create_preflight_tasks(plan)):
        ((cell, measures),) = task.jobs
        dependencies.add_file_digests(result.file_digests)
        if cell.source.functions:
            data_digest = compute_text_digest(repr(result.block_digests))
            dependencies.output_digests.setdefault((cell, None), data_digest)
        for measure, accumulator in zip(measures, result.accumulators[0], strict=True):
            if measure.spec.functions:
                sums = [(name, array.tobytes()) for name, array in sorted(accumulator.sums.items())]
                dependencies.output_digests[cell, measure] = compute_text_digest(repr(sums))
                always_fails[cell, measure] = len(accumulator.failed) == PREFLIGHT_DATASET_COUNT
    require_some_success(always_fails)
    return dependencies


def _create_preflight_tasks(plan: Plan) -> list[Task]:
    """Return tasks that run each built-in measure once, and each user measure in every cell."""
    tasks = []
    seen = set[Measure]()
    for cell in plan.cells:
        with locate_errors(cell.location):
            validate_source(cell.source)
        user_defined = tuple(measure for measure in cell.measures if measure.spec.functions)
        built_in = tuple(m for m in cell.measures if m not in seen and m not in user_defined)
        seen.update(built_in)
        if built_in or cell.source.functions or cell.source.design:
            tasks.append(Task((Job(cell, built_in),), 0, 1, is_preflight=True))
        if user_defined:
            job = Job(cell, user_defined)
            tasks.append(Task((job,), 0, PREFLIGHT_DATASET_COUNT, is_preflight=True))
    return tasks
