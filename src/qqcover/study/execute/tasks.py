"""The task, which is the unit of work sent to a worker: a range of datasets for several cells."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from hashlib import blake2b
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

from qqcover.study.config.document import locate_errors
from qqcover.study.config.plan import Cell, Measure
from qqcover.study.config.specs import AnalysisSpec
from qqcover.study.config.user_code import UserFunction, in_preflight
from qqcover.study.execute.checksums import (
    add_block_checksum,
    add_result_checksum,
    compute_block_digest,
)
from qqcover.study.generate.blocks import iterate_blocks
from qqcover.study.generate.sources import DatasetBlock, get_source
from qqcover.study.measures.accumulator import Accumulator
from qqcover.study.measures.cache import build_timer
from qqcover.study.measures.recorders import get_recorder
from qqcover.study.user.file_tracking import FileDigests, get_file_tracker
from qqcover.version import library_version
lazy from qqcover.study.execute.replicates import serialize_rows

PRESENTATION_PACKAGES = "cli", "report"  # no result depends on their source


class Job(NamedTuple):
    """The `measures` to compute on the datasets of one `cell`."""

    cell: Cell
    measures: tuple[Measure, ...]

    @property
    def functions(self) -> list[UserFunction]:
        """The user functions that the cell's generator and the measures call."""
        specs = self.cell.source, *(measure.spec for measure in self.measures)
        return [function for spec in specs for function in spec.functions]


@dataclass(frozen=True)
class Task:
    """Datasets `start` to `stop - 1` of `jobs`, which share n, block size and simulated bands."""

    jobs: tuple[Job, ...]
    start: int
    stop: int
    is_preflight: bool = False
    keep_replicates: bool = False  # whether to return each dataset's results


class TaskResult(NamedTuple):
    """The output of one task. Nested lists are indexed by job, then by measure."""

    accumulators: list[list[Accumulator]]
    seconds: float
    band_seconds: float  # the part of `seconds` spent simulating bands that other tasks need too
    file_digests: FileDigests  # of the files that user functions have read
    block_digests: list[bytes]  # in a preflight, of each block that a user function generated
    chunks: list[list[bytes]]  # the serialized per-dataset results, if `keep_replicates`


@np.errstate(all="ignore")  # an overflow is counted as a failed dataset
def run_task(task: Task) -> TaskResult:
    """Generate the datasets of `task`, and accumulate each of its measures over them."""
    start_time = perf_counter()
    accumulators = [
        [Accumulator(task.stop - task.start) for _ in job.measures] for job in task.jobs
    ]
    build_timer.seconds = 0.0
    block_digests = []
    rows = defaultdict[tuple[Cell, Measure], list[dict[str, np.ndarray]]](list)
    with in_preflight.set(task.is_preflight):
        for datasets in iterate_blocks(task.start, task.stop, task.jobs[0].cell.block_size):
            offset = datasets.start
            subset = slice(max(task.start, offset) - offset, min(task.stop, datasets.stop) - offset)
            for (cell, measures), job_accumulators in zip(task.jobs, accumulators, strict=True):
                with locate_errors(cell.location):
                    block = get_source(cell.source).get_block(datasets)
                    if task.is_preflight and cell.source.functions:
                        block_digests.append(compute_block_digest(block))
                    if subset.start == 0:
                        add_block_checksum(block, job_accumulators)
                    for part in block.iterate_parts(subset):
                        for measure, accumulator in zip(measures, job_accumulators, strict=True):
                            if block.generated:
                                block.generated.is_last_reader = measure is measures[-1]
                            kept_rows = rows[cell, measure] if task.keep_replicates else None
                            _record_measure(measure, block, part, accumulator, kept_rows)
    functions = [function for job in task.jobs for function in job.functions]
    file_digests = get_file_tracker(functions[0].run_id).digests.copy() if functions else {}
    chunks = []
    if task.keep_replicates:
        for cell, measures in task.jobs:
            chunks.append([serialize_rows(rows[cell, measure]) for measure in measures])
    seconds = perf_counter() - start_time
    return TaskResult(
        accumulators, seconds, build_timer.seconds, file_digests, block_digests, chunks
    )


def _record_measure(
    measure: Measure,
    block: DatasetBlock,
    part: slice,
    accumulator: Accumulator,
    kept_rows: list[dict[str, np.ndarray]] | None,
) -> None:
    """Add `part` of `block` to `accumulator`, and its rows to `kept_rows` unless that is None."""
    with locate_errors(measure.location):
        recorder = get_recorder(measure.spec)
        recorder.record(block, part, accumulator)
        if kept_rows is not None:
            kept_rows.append(recorder.get_rows(block, part))
        if block.datasets[part.start] == 0 and isinstance(measure.spec, AnalysisSpec):
            add_result_checksum(recorder.get_rows(block, part), accumulator)


@cache
def compute_source_hash() -> str:
    """Return a hash of the source and the library versions that a study's results depend on."""
    package = Path(__file__).parents[2]
    paths = [
        path
        for path in sorted(package.rglob("*.py"), key=Path.as_posix)
        if path.relative_to(package).parts[0] not in PRESENTATION_PACKAGES
    ]
    sources = [path.read_text("utf-8") for path in paths]
    versions = [library_version(name) for name in ("numpy", "scipy", "numba", "statsmodels")]
    return blake2b(repr([sources, versions]).encode(), digest_size=8).hexdigest()
